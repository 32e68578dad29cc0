"""Telling which photos show the same picture, by their thumbnails."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from htl.data.images import Photo, load_images
from htl.runtime.cache import Cache, code_version
from htl.runtime.devices import spans
from htl.runtime.monitor import monitor

_SIDE, _COLOUR_SIDE, _INDEX_SIDE = 32, 8, 4
"""The side of a thumbnail's brightness, of its colour, and of the grid that it is looked up by."""
_CANDIDATES = 8
"""How many others each thumbnail is compared with, which keeps the time about linear."""
_MIN_CONTRAST = 2
"""A thumbnail whose grey levels have a lower standard deviation is too flat to be recognised."""
_MAX_SHIFT = 8
"""The largest root mean square difference between two copies on the grid, in grey levels."""
_MAX_ERROR = 0.2
"""The largest deviation between two copies over their contrast. JPEG quality 10 gives 0.15."""
_MAX_SPOT, _MAX_COLOUR = 30, 16
"""The largest difference in brightness and in colour at any one place, which an object exceeds."""
_RUN = 64
"""The mean number of thumbnails in an entry of the cache."""

Thumbnails = NDArray[np.uint8]
"""A row for each photo: its brightness, followed by its two channels of colour."""


def picture_groups(photos: Sequence[Photo], cache: Cache) -> list[int]:
    """A number for each photo, equal for those that differ only in quality, size or format.

    Args:
        photos: The photos. One that cannot be decoded raises `InputError`.
        cache: Keeps the thumbnails and the result.

    Example:
        >>> from pathlib import Path
        >>> from tempfile import TemporaryDirectory
        >>> with TemporaryDirectory() as folder:
        ...     paths = [Path(folder, name) for name in ("a.png", "b.jpg", "c.png")]
        ...     Image.radial_gradient("L").save(paths[0])
        ...     Image.radial_gradient("L").resize((100, 100)).save(paths[1])
        ...     Image.linear_gradient("L").save(paths[2])
        ...     picture_groups([Photo.at(path) for path in paths], Cache(Path(folder)))
        [0, 0, 1]
    """

    def find() -> list[int]:
        distinct = list(dict.fromkeys(photos))
        groups = dict(zip(distinct, _groups(_thumbnails(distinct, cache)), strict=True))
        return [groups[photo] for photo in photos]

    return cache.fetch("copies", _key(photos), find)


def _key(photos: Sequence[Photo]) -> object:
    return code_version("pillow", "simplejpeg"), [photo.digest for photo in photos]


def _runs(photos: Sequence[Photo]) -> Iterator[Sequence[Photo]]:
    """Split the photos where their digests say, so that lists that overlap share most runs."""
    ends = [end for end, photo in enumerate(photos[:-1], 1) if int(photo.digest, 16) % _RUN == 0]
    return (photos[start:end] for start, end in zip([0, *ends], [*ends, len(photos)], strict=True))


def _thumbnails(photos: Sequence[Photo], cache: Cache) -> Thumbnails:
    """The photos' thumbnails, cached."""

    def decode(run: Sequence[Photo]) -> torch.Tensor:
        return torch.from_numpy(np.stack(load_images(run, 2 * _SIDE, _thumbnail)))

    parts = []
    with monitor().progress("Copies, images", len(photos)) as advance:
        for run in _runs(photos):
            parts.append(cache.fetch("thumbnails", _key(run), partial(decode, run)).numpy())
            advance(len(run))
    return np.concatenate(parts)


def _thumbnail(image: Image.Image) -> Thumbnails:
    small = image.resize((_SIDE, _SIDE), Image.Resampling.BILINEAR).convert("RGB").convert("YCbCr")
    colour = np.asarray(small.reduce(_SIDE // _COLOUR_SIDE))[..., 1:]
    return np.concatenate([np.asarray(small)[..., 0], colour], axis=None)


def _groups(thumbnails: Thumbnails) -> list[int]:
    """A number for each thumbnail, equal for those that a chain of matches joins."""
    from scipy.sparse import coo_array  # a run with a warm cache need not import these
    from scipy.sparse.csgraph import connected_components

    pairs = _candidates(thumbnails)
    matches = np.zeros(len(pairs), bool)
    for span in spans(len(pairs), thumbnails.shape[1], 2**20):
        matches[span] = _match(*thumbnails[pairs[span].T].astype(np.float32))
    graph = coo_array((matches[matches], pairs[matches].T), shape=(len(thumbnails),) * 2)
    return connected_components(graph, directed=False)[1].tolist()


def _candidates(thumbnails: Thumbnails) -> NDArray[np.intp]:
    """Pairs (p, 2) of each thumbnail and the few that are nearest to it on a coarse grid."""
    from scipy.spatial import KDTree

    blocks = (_INDEX_SIDE, _SIDE // _INDEX_SIDE) * 2
    grids = thumbnails[:, : _SIDE**2].reshape(-1, *blocks).mean((2, 4)).reshape(len(thumbnails), -1)
    distances, nearest = KDTree(grids).query(
        grids, _CANDIDATES + 1, eps=2, distance_upper_bound=_MAX_SHIFT * _INDEX_SIDE
    )
    rows, ranks = np.isfinite(distances).nonzero()
    pairs = np.stack([rows, nearest[rows, ranks]], 1)
    return pairs[pairs[:, 0] != pairs[:, 1]]


def _match(first: NDArray[np.float32], second: NDArray[np.float32]) -> NDArray[np.bool_]:
    """Whether each row of the first thumbnails shows the same picture as that of the second."""
    grey, colour = np.split(first - second, [_SIDE**2], axis=1)
    contrast = np.minimum(first[:, : _SIDE**2].std(1), second[:, : _SIDE**2].std(1))
    return (
        (contrast >= _MIN_CONTRAST)
        & (grey.std(1) <= _MAX_ERROR * contrast)
        & (abs(grey).max(1) <= _MAX_SPOT)
        & (abs(colour).max(1) <= _MAX_COLOUR)
    )
