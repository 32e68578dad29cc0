"""The stages that fit a corpus until it recalls hidden entries as well as a specialist does."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import islice
from typing import Any

import peers
import torch

from htl.factorization import Softmax
from stages.corpora import Factors, Split, corpus, our_factors
from stages.search import TENTH_OF_A_POINT, plateau, remembered, until_level
from stages.timing import Case, Settings, Side

BEST_RANKING = {"loss": Softmax(), "penalties": [4, 8, 16, 32], "column_bias": True}
"""Our side of ``warp``. Of several penalties one is tuned. Further keys go to `htl.CMF`."""
_TUNING_DOCUMENTS, _TUNING_ITERATIONS = 20_000, 10
_PENALTY_WITHOUT_PEER = 30.0
_LEVEL = 0.005
"""Ours fails if its recall is further than this below the peer's plateau."""
_STOPS = 1, 2, 3, 5, 8, 13, 100


class Confidence(torch.nn.Module):
    """A user's own loss, which tells the fit nothing about itself."""

    def forward(self, prediction: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        return (1 + 4 * target) * (prediction - target) ** 2


@dataclass
class Specialist:
    """A peer, whose ``steps(matrix, penalty)`` yields its factors after each iteration."""

    package: str
    steps: Callable[..., Iterator[Factors]]
    penalties: Sequence[float]
    cap: int
    is_per_update: bool = False
    """Whether every update shrinks all factors, so that the penalty counts once for each entry."""

    def fit(self, matrix: Any, penalty: float, iterations: int) -> Factors:
        return next(self.steps(matrix, penalty, iterations))


IMPLICIT = Specialist("implicit", peers.als_steps, (1, 10, 30, 100, 300), 30)
LIGHTFM = Specialist("lightfm-next", peers.warp_steps, (0, 1e-5, 1e-4, 1e-3), 30, True)


def tuned(split: Split, fit: Callable[[Any, float], Factors], penalties: Sequence[float]) -> float:
    """The penalty with the best recall of entries that are hidden among the visible ones."""
    if len(penalties) == 1:
        return penalties[0]
    inner = Split.of(split.visible[:_TUNING_DOCUMENTS], seed=1)
    return max(penalties, key=lambda penalty: inner.recall(fit(inner.visible, penalty)))


def peer_penalty(peer: Specialist, split: Split) -> float:
    best = tuned(split, partial(peer.fit, iterations=_TUNING_ITERATIONS), peer.penalties)
    share = min(1, _TUNING_DOCUMENTS / split.visible.shape[0])
    return best * share if peer.is_per_update else best


def peer_curve(peer: Specialist, split: Split, penalty: float) -> list[float]:
    return until_level(map(split.recall, islice(peer.steps(split.visible, penalty), peer.cap)))


def _case(
    settings: Settings,
    split: Split,
    peer: Specialist,
    penalty: float,
    stops_early: bool = False,
    **model: Any,
) -> Case:
    @cache
    def search() -> tuple[float, list[float]]:
        chosen = remembered(settings, peer.package, peer_penalty)(peer, split)
        return chosen, remembered(settings, peer.package, peer_curve)(peer, split, chosen)

    def side(fit: Callable[[Any], Factors], note: str, is_whole: bool = False) -> Side:
        warm_up = None if is_whole else lambda: fit(split.visible[:500])
        return Side(lambda: fit(split.visible), warm_up, note=note)

    def others(ours: Factors) -> dict[str, Side]:
        chosen, curve = search()
        level, iterations = plateau(curve)
        if (goal := split.recall(ours)) < level:  # the peer need not do better than we do
            iterations = next(n for n, x in enumerate(curve, 1) if x >= goal - TENTH_OF_A_POINT)
        note = f"penalty {chosen:g}, {iterations} iterations"
        note += f"; no plateau within {peer.cap}" if len(curve) == peer.cap else ""
        return {peer.package: side(lambda matrix: peer.fit(matrix, chosen, iterations), note)}

    def check(own: Factors, theirs: dict[str, Factors]) -> tuple[bool, str]:
        mine, level = split.recall(own), plateau(search()[1])[0]
        return mine >= level - _LEVEL, (
            f"recall@10 {mine:.2%}, the peer's {split.recall(theirs[peer.package]):.2%}, "
            f"its plateau {level:.2%}, popularity {split.popularity():.2%}"
        )

    fit = partial(our_factors, settings=settings, penalty=penalty, **model)
    note = f"{type(model['loss']).__name__}, penalty {penalty:g}"
    if stops_early and settings.peers:
        goal = plateau(search()[1])[0] - TENTH_OF_A_POINT
        reaching = (n for n in _STOPS if split.recall(fit(split.visible, max_iterations=n)) >= goal)
        iterations = next(reaching, _STOPS[-1])
        fit, note = partial(fit, max_iterations=iterations), f"{note}, {iterations} iterations"
    return Case(side(fit, note, is_whole=True), others, check)


def own_loss(settings: Settings, name: str) -> Case:
    """Both sides minimise one objective, so ours takes the penalty that suits the peer."""
    split = corpus(settings, name)
    penalty = _PENALTY_WITHOUT_PEER
    if settings.peers:
        penalty = remembered(settings, IMPLICIT.package, peer_penalty)(IMPLICIT, split)
    return _case(settings, split, IMPLICIT, penalty, loss=Confidence())


def warp(settings: Settings, name: str, stops_early: bool = False) -> Case:
    split, model = corpus(settings, name), dict(BEST_RANKING)
    penalties = model.pop("penalties")
    penalty = tuned(split, lambda m, p: our_factors(m, settings, penalty=p, **model), penalties)
    return _case(settings, split, LIGHTFM, penalty, stops_early, **model)


def warp_stopped(settings: Settings, name: str) -> Case:
    """Not our default: like the peer, ours gets the fewest iterations that reach its plateau."""
    return warp(settings, name, stops_early=True)
