"""A small synthetic data set, drawn into the cache and read back as any folder of photographs."""

import random
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from htl.data.files import file_digest
from htl.data.images import Photo
from htl.data.layouts import ROLES
from htl.data.photos import Photos, write_layout
from htl.data.records import Records
from htl.runtime.cache import Cache
from htl.runtime.monitor import monitor

_SIDE = 128
_TARGET_PER_CLASS, _BRIDGE_PER_CLASS, _SOURCE_PER_CLASS, _CORPUS = 30, 40, 40, 1000
_WORDS = {
    "checks": "checks chessboard tiles squares plaid gingham".split(),
    "dots": "dots spots polka ladybird bubbles freckles".split(),
    "rings": "rings circles ripples target onion concentric".split(),
    "stripes": "stripes zebra lines bands barcode pinstripe".split(),
}
_FILLER = """picture pattern fabric wall morning holiday bright dark old new small large photo
market garden street paper design window summer winter museum print close""".split()


@dataclass(kw_only=True)
class Toy:
    """Four patterns among clutter, with noisy tags and documents about them."""

    cache: Cache = field(default_factory=Cache)
    corpora: Mapping[str, Path | str] | None = None
    classes: Sequence[str] | None = None

    def folder(self) -> Path:
        return self.cache.folder("toy", file_digest(Path(__file__)), _write)

    def read(self, roles: Collection[str] = ROLES) -> Records[Photo]:
        monitor().note("The toy set is synthetic: its accuracies say nothing about real data.")
        return Photos(root=self.folder(), corpora=self.corpora, classes=self.classes).read(roles)


def _pattern(label: str, rng: random.Random) -> NDArray[np.float64]:
    """Values from -1 to 1, at a random place, tilt and scale."""
    y, x = np.mgrid[:_SIDE, :_SIDE] - np.array([rng.uniform(32, 96) for _ in "yx"])[:, None, None]
    tilt, frequency = rng.uniform(-0.6, 0.6), 2 * np.pi / rng.uniform(12, 26)
    u = frequency * (x * np.cos(tilt) + y * np.sin(tilt))
    v = frequency * (y * np.cos(tilt) - x * np.sin(tilt))
    waves = {
        "checks": np.sin(u) * np.sin(v),
        "dots": np.cos(u) + np.cos(v) - 1,
        "rings": np.sin(np.hypot(u, v)),
        "stripes": np.sin(u),
    }
    return np.tanh(4 * waves[label])


def _draw(label: str, path: Path, rng: random.Random) -> None:
    """The class's pattern, partly hidden by a patch of any pattern and by noise."""
    from PIL import Image

    canvas = _pattern(label, rng)
    top, left = rng.randrange(64), rng.randrange(64)
    patch = np.s_[top : top + 64, left : left + 64]
    canvas[patch] = _pattern(rng.choice(list(_WORDS)), rng)[patch]
    noise = np.random.default_rng(rng.getrandbits(32)).normal(size=(_SIDE, _SIDE, 1))
    colour = np.array([rng.uniform(30, 70) for _ in "rgb"])
    pixels = 128 + colour * canvas[..., None] + 14 * noise
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(path, quality=90)


def _text(label: str, length: int, rng: random.Random) -> str:
    """Words of the class, filler, and now and then a word of a random class."""
    pools = [_WORDS[label], _FILLER, _WORDS[rng.choice(list(_WORDS))]]
    return " ".join(rng.choice(pool) for pool in rng.choices(pools, [5, 5, 1], k=length))


def _write(folder: Path) -> None:
    rng = random.Random(0)
    bridge: list[tuple[str, str]] = []
    for label in _WORDS:
        for number in range(_TARGET_PER_CLASS):
            _draw(label, folder / "target" / label / f"{number:02}.jpg", rng)
        for _ in range(_BRIDGE_PER_CLASS):
            name = f"bridge/{len(bridge):03}.jpg"
            _draw(label, folder / name, rng)
            bridge.append((name, _text(label, 8, rng)))
    source = [(label, _text(label, 30, rng)) for label in list(_WORDS) * _SOURCE_PER_CLASS]
    keywords = {label: " ".join(words[:3]) for label, words in _WORDS.items()}
    corpus = [_text(label, 12, rng) for label in rng.choices(list(_WORDS), k=_CORPUS)]
    write_layout(folder, bridge, source, keywords, corpus)
