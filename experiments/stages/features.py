"""The stages that make features: SIFT, the codebook and counts of words."""

from functools import partial
from typing import Any

import numpy as np
import peers
import synthetic
import torch

from htl.features import VisualWords
from htl.features.batches import describe
from htl.features.codebook import kmeans, nearest
from htl.features.visual_words import count_words
from htl.features.words import Analyzer
from stages.search import fewest, iterating, remembered
from stages.timing import Case, Settings, Side, compare

SIFT = VisualWords()
FAISS_CAP = 40
_SLACK = 1e-3
"""faiss has reached our inertia once it is within this share of it."""


def pictures(count: int, width: int, height: int) -> list[torch.Tensor]:
    return [
        torch.from_numpy(np.array(synthetic.picture(width, height, n))) / 255 for n in range(count)
    ]


def sift(settings: Settings) -> Case:
    images = pictures(settings.scaled(200), 320, 240)
    arrays, few = [image.numpy() for image in images], images[:4]

    def first(places: list[int], descriptors: torch.Tensor, usable: torch.Tensor) -> Any:
        return None if places[0] else descriptors[0].clone()

    @torch.no_grad()
    def kornia() -> Any:
        return [SIFT.descriptor.kornia(image[None, None]) for image in few]

    def others(_: Any) -> dict[str, Side]:
        peers.vlfeat()
        part = {
            "whole": lambda seconds, _: seconds * len(images) / len(few),
            "note": f"extrapolated from {len(few)} images",
        }
        return {
            "VLFeat": Side(lambda: peers.dense_sift(arrays, len)),
            "OpenCV": Side(lambda: peers.opencv_sift(arrays[: len(few)]), **part),
            "kornia": Side(kornia, **part),
        }

    def check(own: Any, _: Any) -> tuple[bool, str]:
        # The two grids differ by a row and a column, and kornia orders a descriptor by angle first.
        mine = own[0][1].cpu().reshape(55, 75, 8, 16).mT.flatten(2)[:54, :74].flatten(0, 1)
        (theirs,) = peers.dense_sift(arrays[:1], peers.root_sift)
        cosine = float((mine * torch.from_numpy(theirs)).sum(1).mean())
        return cosine > 0.9, f"cosine {cosine:.3f} with VLFeat's descriptors"

    ours = Side(lambda: list(describe(SIFT.descriptor, images, settings.device, first)))
    return Case(ours, others, check)


def descriptors(settings: Settings) -> torch.Tensor:
    images, cpu = pictures(settings.scaled(540, 110), 192, 192), torch.device("cpu")
    described = describe(SIFT.descriptor, images, cpu, lambda _, own, usable: own[:, ::9].clone())
    return torch.cat([part.flatten(0, 1) for _, part in described])[: SIFT.sample].contiguous()


def inertia(points: torch.Tensor, centres: Any) -> float:
    centres = torch.as_tensor(centres).cpu()
    return float((points - centres[nearest(points, centres)[0]]).square().sum())


def our_codebook(points: torch.Tensor) -> torch.Tensor:
    return kmeans(points, SIFT.words, SIFT.iterations, SIFT.seed, SIFT.rounded)


def faiss_iterations(settings: Settings, points: torch.Tensor, ours: Any, kind: str) -> int | None:
    curve = remembered(settings, "faiss-cpu", peers.inertias)(points.numpy(), FAISS_CAP, kind)
    goal = inertia(points, ours) * (1 + _SLACK)
    return fewest(lambda iterations: curve[iterations] <= goal, FAISS_CAP)


def codebook(settings: Settings) -> Case:
    points = descriptors(settings)

    def others(ours: Any) -> dict[str, Side]:
        return {
            f"faiss {kind}": iterating(
                partial(peers.kmeans, points.numpy(), kind=kind),
                faiss_iterations(settings, points, ours, kind),
                FAISS_CAP,
            )
            for kind in peers.kinds_of_kmeans()
        }

    def check(own: Any, theirs: dict[str, Any]) -> tuple[bool, str]:
        least = min(inertia(points, fitted.centroids) for fitted in theirs.values())
        gap = inertia(points, own) / least - 1
        return gap < 0.01, f"our inertia is {gap:+.2%} from faiss's"

    return Case(Side(partial(our_codebook, points.to(settings.device))), others, check)


def text(settings: Settings) -> Case:
    topics, words = np.arange(settings.scaled(100_000)), synthetic.vocabulary(60_000)
    texts = synthetic.paragraphs(topics, 80, words, 0)

    def side(count: Any) -> Side:
        return Side(lambda: count(texts), lambda: count(texts[:2000]))

    def check(own: Any, theirs: dict[str, Any]) -> tuple[bool, str]:
        (peer,) = theirs.values()
        equal = own.matrix.shape == peer.shape and not (synthetic.to_scipy(own.matrix) != peer).nnz
        return equal, f"{peer.nnz:,} entries, {'all' if equal else 'not'} equal"

    return Case(
        side(lambda some: Analyzer("english").count(some)),
        lambda _: {"CountVectorizer": side(lambda some: peers.vectorizer().fit_transform(some))},
        check,
    )


def image_rate(settings: Settings) -> float:
    """Images a second, from decoded pixels on the host to histograms, in mixed sizes."""
    sizes = (192, 144), (144, 192), (192, 128), (192, 192)
    images = [image for size in sizes for image in pictures(25, *size)] * settings.scaled(40)
    centres = torch.rand(SIFT.words, 128, device=settings.device)

    def count(places: list[int], *both: torch.Tensor) -> torch.Tensor:
        return count_words(centres, *both, SIFT.rounded)

    ours = Side(lambda: list(describe(SIFT.descriptor, images, settings.device, count)))
    return len(images) / compare(ours, lambda _: {}, settings)[0].summary()["median"]
