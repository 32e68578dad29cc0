"""A small synthetic data set, generated into the cache and read as a folder of `Photos`."""

import random
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from htl.data.files import file_digest
from htl.data.images import Photo
from htl.data.photos import Photos, write_layout
from htl.data.records import Records
from htl.runtime.cache import Cache
from htl.runtime.monitor import monitor

_SIDE = 128
"""The height and width of an image, in pixels."""
_TARGET_PER_CLASS, _BRIDGE_PER_CLASS, _SOURCE_PER_CLASS, _CORPUS_SIZE = 30, 40, 40, 1000
"""How many instances, bridge rows, source documents and corpus documents there are."""
_WORDS = {
    "checks": "checks chessboard tiles squares plaid gingham".split(),
    "dots": "dots spots polka ladybird bubbles freckles".split(),
    "rings": "rings circles ripples target onion concentric".split(),
    "stripes": "stripes zebra lines bands barcode pinstripe".split(),
}
"""The words of each class. The first three are its keywords."""
_FILLER = """picture pattern fabric wall morning holiday bright dark old new small large photo
market garden street paper design window summer winter museum print close""".split()
"""Words that belong to no class."""


@dataclass(kw_only=True)
class Toy:
    """Synthetic images of four patterns, with noisy tags and documents about them.

    There are 120 target instances, 160 bridge rows, 160 source documents and a corpus of 1,000.
    `read` returns their `Records`.

    Args:
        cache: Where the files are generated on first use.
        corpora: Further corpora by name.
        classes: The classes to read. None reads all.

    Example:
        >>> from tempfile import TemporaryDirectory
        >>> with TemporaryDirectory() as folder:
        ...     records = Toy(cache=Cache(Path(folder))).read()
        >>> records.classes, len(records.target)
        (('checks', 'dots', 'rings', 'stripes'), 120)
    """

    cache: Cache = field(default_factory=Cache)
    corpora: Mapping[str, Path | str] | None = None
    classes: Sequence[str] | None = None

    def folder(self) -> Path:
        """The data set's root, which is generated if it is not in the cache."""
        return self.cache.folder("toy", file_digest(Path(__file__)), _write)

    def read(self, roles: Collection[str] | None = None) -> Records[Photo]:
        """Read the target and the given roles, as `DataSet.read` does."""
        monitor().note("The toy set is synthetic: its accuracies say nothing about real data.")
        photos = Photos(
            root=self.folder(), corpora=self.corpora, classes=self.classes, cache=self.cache
        )
        return photos.read(roles)


def _pattern(label: str, rng: random.Random) -> NDArray[np.float64]:
    """The class's pattern (side, side) from -1 to 1, with a random centre, angle and period."""
    y, x = np.mgrid[:_SIDE, :_SIDE] - np.array([rng.uniform(32, 96) for _ in "yx"])[:, None, None]
    angle, frequency = rng.uniform(-0.6, 0.6), 2 * np.pi / rng.uniform(12, 26)
    u = frequency * (x * np.cos(angle) + y * np.sin(angle))
    v = frequency * (y * np.cos(angle) - x * np.sin(angle))
    waves = {
        "checks": np.sin(u) * np.sin(v),
        "dots": np.cos(u) + np.cos(v) - 1,
        "rings": np.sin(np.hypot(u, v)),
        "stripes": np.sin(u),
    }
    return np.tanh(4 * waves[label])


def _draw(label: str, path: Path, rng: random.Random) -> None:
    """Save an image of the class's pattern, with a patch of a random pattern and with noise."""
    canvas = _pattern(label, rng)
    top, left = rng.randrange(64), rng.randrange(64)
    patch = np.s_[top : top + 64, left : left + 64]
    canvas[patch] = _pattern(rng.choice(list(_WORDS)), rng)[patch]
    noise = np.random.default_rng(rng.getrandbits(32)).normal(size=(_SIDE, _SIDE, 1))
    colour = np.array([rng.uniform(30, 70) for _ in "rgb"])
    pixels = 128 + colour * canvas[..., None] + 14 * noise
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(path, quality=90)


def _text(label: str, word_count: int, rng: random.Random) -> str:
    """A text of the class's words, filler words, and a few words of one random class."""
    pools = [_WORDS[label], _FILLER, _WORDS[rng.choice(list(_WORDS))]]
    return " ".join(rng.choice(pool) for pool in rng.choices(pools, [5, 5, 1], k=word_count))


def _write(folder: Path) -> None:
    """Generate the images and the tables in the folder."""
    rng = random.Random(0)
    bridge: list[tuple[str, str]] = []
    for label in _WORDS:
        for index in range(_TARGET_PER_CLASS):
            _draw(label, folder / "target" / label / f"{index:02}.jpg", rng)
        for _ in range(_BRIDGE_PER_CLASS):
            name = f"bridge/{len(bridge):03}.jpg"
            _draw(label, folder / name, rng)
            bridge.append((name, _text(label, 8, rng)))
    source = [(label, _text(label, 30, rng)) for label in list(_WORDS) * _SOURCE_PER_CLASS]
    keywords = {label: " ".join(words[:3]) for label, words in _WORDS.items()}
    corpus = [_text(label, 12, rng) for label in rng.choices(list(_WORDS), k=_CORPUS_SIZE)]
    write_layout(folder, bridge, source, keywords, corpus)
