import pytest
import torch
from kornia.feature import DenseSIFTDescriptor
from torch.testing import assert_close

from htl.features.batches import describe
from htl.features.sift import DenseSIFT


@pytest.mark.parametrize(("cell", "stride"), [(8, 4), (4, 4), (6, 4), (5, 1), (3, 6)])
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_the_fast_path_equals_kornia(cell, stride, device):
    images = torch.rand(2, 61, 74, generator=torch.Generator().manual_seed(0))
    images[1, :, :50] = 0.5
    stock = DenseSIFTDescriptor(spatial_bin_size=cell, stride=stride, padding=0)
    expected = stock(images[:, None]).flatten(2).mT.detach()
    descriptors, _ = DenseSIFT(cell=cell, stride=stride)(images.to(device))
    assert not descriptors.requires_grad
    assert_close(descriptors.cpu(), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize(("cell", "stride"), [(8, 4), (6, 4), (5, 1), (3, 6), (1, 2)])
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_padded_images_give_their_own_descriptors(cell, stride, device):
    generator, sift = torch.Generator().manual_seed(0), DenseSIFT(cell=cell, stride=stride)
    images = [torch.rand(side, 81 - side, generator=generator) for side in [2, *range(33, 49)]]
    batches = list(describe(sift, images, torch.device(device), lambda _, *both: both))
    assert len(batches) <= 4 < len(images)
    for places, (descriptors, usable) in batches:
        for place, own, used in zip(places, descriptors, usable, strict=True):
            alone, textured = sift(images[place][None])
            assert_close(own[used].cpu(), alone[textured], atol=1e-4, rtol=0)


def test_flat_patches_are_marked():
    noise = torch.rand(64, 64, generator=torch.Generator().manual_seed(0))
    _, textured = DenseSIFT()(torch.stack([noise, 0.5 + noise / 1000]))
    assert textured[0].all()
    assert not textured[1].any()


def test_an_image_smaller_than_a_patch_has_no_descriptor():
    assert DenseSIFT()(torch.rand(1, 9, 200))[0].shape == (1, 0, 128)
