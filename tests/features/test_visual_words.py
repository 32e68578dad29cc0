import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from PIL import Image
from sklearn.cluster import KMeans

from htl import InputError, load_model
from htl.data.images import Photo, load_grey
from htl.features import VisualWords, codebook
from htl.features.codebook import kmeans, nearest
from htl.features.keypoints import KeypointSIFT
from htl.runtime.cache import Cache

from helpers import SMALL

CPU = torch.device("cpu")


@pytest.fixture
def photos(toy_folder, tmp_path):
    """Of several shapes, one too thin for a descriptor."""
    sizes = [(128, 128), (128, 80), (128, 128), (70, 128), (128, 80), (128, 4)]
    for place, size in enumerate(sizes):
        with Image.open(toy_folder / f"bridge/{25 * place:03}.jpg") as image:
            image.crop((0, 0, *size)).save(tmp_path / f"{place}.jpg")
    return [Photo.at(path) for path in sorted(tmp_path.glob("*.jpg"))]


def test_kmeans_is_as_good_as_scikit_learns():
    points = torch.randn(3000, 8, generator=torch.Generator().manual_seed(0))
    centres = kmeans(points, 20, 30, seed=0)
    distances = torch.cdist(points.double(), centres.double())
    assert torch.equal(nearest(points, centres)[0], distances.argmin(1))
    assert distances.amin(1).square().sum() < 1.02 * KMeans(20, random_state=0).fit(points).inertia_


@pytest.mark.parametrize("in_integers", [False, True])
def test_rounded_vectors_get_their_nearest_centre_exactly(monkeypatch, in_integers):
    values = torch.rand(600, 128, generator=torch.Generator().manual_seed(0)) ** 3
    values[0], values[-1] = 0, 1
    monkeypatch.setattr(codebook, "has_byte_products", lambda _: in_integers)
    indices, distances = nearest(values[:560], values[560:], rounded=True)
    rounded = (255 * values).round().double()
    expected = torch.cdist(rounded[:560], rounded[560:]).square()
    assert (expected[range(560), indices] - expected.amin(1)).max() <= 2
    torch.testing.assert_close(255**2 * distances.double(), expected.amin(1), atol=3, rtol=0)
    assert (indices == nearest(values[:560], values[560:])[0]).float().mean() > 0.97


def test_eight_iterations_are_as_good_as_twice_as_many_plain_ones(monkeypatch):
    points = torch.randn(20_000, 16, generator=torch.Generator().manual_seed(0))

    def inertia(iterations):
        return torch.cdist(points, kmeans(points, 50, iterations, seed=0)).amin(1).square().sum()

    ours = inertia(8)
    monkeypatch.setattr(codebook, "_OVERSHOOT", 1)
    assert ours < min(inertia(10), 1.002 * inertia(16))


def test_empty_clusters_start_again():
    points = torch.cat([torch.zeros(500, 2), torch.eye(2) * 9, -torch.ones(1, 2)])
    assert len(kmeans(points, 4, 5, seed=0).unique(dim=0)) == 4


def test_histograms_of_mixed_sizes_equal_each_image_alone(photos):
    codebook = SMALL.codebook(photos, CPU)
    histograms = replace(SMALL, panorama_side=0, rounded=False).histograms(photos, codebook)
    for photo, histogram in zip(photos, histograms, strict=True):
        descriptors, usable = SMALL.descriptor(load_grey([photo.path], SMALL.longer_side)[0][None])
        words = torch.cdist(descriptors[usable].double(), codebook.double()).argmin(1)
        assert histogram.tolist() == torch.bincount(words, minlength=SMALL.words).tolist()
    assert [bool(row.any()) for row in histograms] == [True] * 5 + [False]


def test_a_descriptor_of_your_own_is_not_clipped_to_eight_bits(photos):
    class Signed(type(SMALL.descriptor)):
        def __call__(self, *arguments):
            descriptors, valid = super().__call__(*arguments)
            return -descriptors, valid

    own, plain = replace(SMALL, descriptor=Signed()), replace(SMALL, rounded=False)
    found, expected = (each.histograms(photos, each.codebook(photos, CPU)) for each in (own, plain))
    assert torch.equal(found, expected)


def test_the_cache_follows_content_and_settings(photos, tmp_path, monkeypatch):
    calls, real = [], VisualWords.histograms
    monkeypatch.setattr(VisualWords, "histograms", lambda *a: calls.append(1) or real(*a))

    def extractions(words, group):
        calls.clear()
        words.extract([group], photos, Cache(tmp_path / "cache"), CPU)
        return len(calls)

    assert extractions(SMALL, photos[:2]) == 1
    moved = Photo.at(shutil.copy(photos[0].path, tmp_path / "moved.jpg"))
    assert extractions(SMALL, [moved, photos[1]]) == 0
    shutil.copy(photos[3].path, moved.path)
    assert extractions(SMALL, [Photo.at(moved.path), photos[1]]) == 1
    assert (
        extractions(replace(SMALL, descriptor=replace(SMALL.descriptor, cell=4)), photos[:2]) == 1
    )


def test_too_few_descriptors_are_refused(photos):
    with pytest.raises(InputError, match=r"too few for features\.words=32"):
        replace(SMALL, panorama_side=0).codebook(photos[-1:], CPU)


def strip(toy_folder, path, size):
    """A photo of this size, tiled with one of the toy set."""
    tile, image = Image.open(toy_folder / "bridge/050.jpg"), Image.new("RGB", size)
    for offset in range(0, max(size), 128):
        image.paste(tile, (offset, 0) if size[0] > size[1] else (0, offset))
    image.save(path)
    return Photo.at(path)


@pytest.mark.parametrize("size", [(1500, 100), (100, 1500), (20_000, 30)], ids=str)
@pytest.mark.parametrize("descriptor", [SMALL.descriptor, KeypointSIFT(keypoints=20)], ids=type)
def test_a_panorama_has_features(descriptor, size, toy_folder, tmp_path):
    panorama = strip(toy_folder, tmp_path / "panorama.png", size)
    assert replace(SMALL, descriptor=descriptor).histograms([panorama], torch.eye(128)).sum() >= 10


def test_only_panoramas_without_features_change(photos, toy_folder, tmp_path):
    Image.new("L", (900, 50), 99).save(tmp_path / "flat.png")
    photos += [
        strip(toy_folder, tmp_path / "wide.png", (512, 128)),
        Photo.at(tmp_path / "flat.png"),
    ]
    codebook = SMALL.codebook(photos, CPU)
    before = replace(SMALL, panorama_side=0).histograms(photos, codebook)
    after = SMALL.histograms(photos, codebook)
    assert (before != after).any(1).tolist() == [False] * 5 + [True, False, False]
    assert after.any(1).tolist() == [True] * 7 + [False]


def test_a_model_of_format_1_still_finds_nothing_in_a_panorama(toy_folder, tmp_path):
    model = load_model(Path(__file__).parents[1] / "models/format_1/photos_htlic.pt", "cpu")
    assert not model.featurizer([strip(toy_folder, tmp_path / "a.png", (1500, 100))], CPU).any()


def test_a_photo_that_changes_after_hashing_does_not_reach_the_cache(photos, tmp_path):
    cache, first = Cache(tmp_path / "cache"), photos[0]
    original = first.path.read_bytes()
    shutil.copy(photos[1].path, first.path)
    with pytest.raises(InputError, match="has changed"):
        SMALL.extract([[first]], photos[1:], cache, CPU)
    first.path.write_bytes(original)
    expected = SMALL.histograms([first], SMALL.codebook(photos[1:], CPU))
    assert torch.equal(SMALL.extract([[first]], photos[1:], cache, CPU)[0], expected)
