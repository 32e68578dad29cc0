import pytest
import torch

from htl.data.images import load_grey
from htl.features.keypoints import KeypointSIFT


@pytest.fixture
def image(toy_folder):
    return load_grey([toy_folder / "target/dots/00.jpg"], 97)[0]


def matched_share(first, second):
    return (torch.cdist(first, second).amin(1) < 0.2).float().mean()


def test_descriptors_survive_a_rotation_and_flat_images_have_none(image):
    descriptors, real = KeypointSIFT()(torch.stack([image, image.rot90(), torch.ones_like(image)]))
    assert real[0].sum() > 20
    assert not real[2].any()
    assert matched_share(descriptors[0, real[0]], descriptors[1, real[1]]) > 0.7


@pytest.mark.gpu
def test_cuda_finds_the_cpus_keypoints_and_repeats_itself(image):
    on_cpu, on_cuda, again = (KeypointSIFT()(image[None].to(d)) for d in ("cpu", "cuda", "cuda"))
    assert matched_share(on_cpu[0][on_cpu[1]], on_cuda[0][on_cuda[1]].cpu()) > 0.95
    torch.testing.assert_close(on_cuda, again, rtol=0, atol=0)
