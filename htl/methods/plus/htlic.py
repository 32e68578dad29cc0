"""HTLIC on what the pictures can predict of the tags, weighed against the pictures themselves."""

from dataclasses import dataclass

import torch
from torch import Tensor

from htl.factorization import Cooccurrence
from htl.methods.htlic import CollectiveMethod, bridge_tags
from htl.methods.plus.base import FusedMethod
from htl.methods.plus.fusion import Hypothesis, Views
from htl.methods.plus.regression import BridgeRegression, Readout, trust
from htl.problem import Problem, holds_target_instances
from htl.runtime.errors import InputError
from htl.runtime.monitor import monitor
from htl.sparse import (
    Matrix,
    pack,
    reciprocal,
    scale_columns,
    squared_lengths,
    take,
    unit_rows,
)
from htl.sparse.gram import Corpus, column_energies, with_scaled_columns
from htl.sparse.linalg import centred, principal_axes

_COMPONENTS = 256
_LEAST_ENERGY = 1000
"""The least squared norm of G, which keeps its factors well above the L2 penalty's threshold."""


@dataclass(kw_only=True)
class HTLICPlus(CollectiveMethod[Views], FusedMethod):
    """Eq. 1 with G as the covariance of whitened image components and tags, and F's columns even.

    The tag factor V gives each bridge image its coordinates, and a kernel regression predicts them
    from pictures. Each direction counts as much as it is predicted on held-out images.
    """

    lacks = ("sharpening", "shared_words")
    hypotheses = tuple(Hypothesis(transferred=variance) for variance in (0.05, 0.15, 0.45))

    def __post_init__(self) -> None:
        CollectiveMethod.__post_init__(self)
        FusedMethod.__post_init__(self)

    def footprint(self, problem: Problem, instances: int, ways: int) -> int:
        own = problem.need_bridge().target.shape[0] * (_COMPONENTS + 12 * self.rank)
        return super().footprint(problem, instances, ways) + own

    def prepare(self, problem: Problem, tasks: Tensor) -> Views:
        if not holds_target_instances(problem.need_bridge().kind):
            raise InputError("htlic_plus needs a bridge of target instances, and not a dictionary")
        rows = self.whole_bridge(problem, tasks)
        regression, tags = self.regression(problem, rows), self._tags(problem, rows)
        topics = _main_topics(tags)
        ridge = regression.choose_ridge(topics)
        belief = trust(regression.fit(topics[None], ridge)[1][0], topics)
        monitor().measure("bridge_trust", belief.expand(len(tasks)))

        if self.bridge == "all":
            own = torch.ones(1, len(rows), dtype=torch.bool, device=rows.device)
        else:
            own = problem.class_matches(tasks).any(1)[:, rows]
        index = pack(own)
        components = centred(regression.whitened(ridge, _COMPONENTS)[index], index >= 0)
        own_tags = take(tags, index)
        energy = Cooccurrence(components, own_tags).squared_norm
        sizes = (max(tags.shape[1], _LEAST_ENERGY) * reciprocal(energy)).sqrt().to(components.dtype)
        g = Cooccurrence(components * sizes[:, None, None], own_tags)

        def views(u: Tensor, v: Tensor) -> Views:
            readout = self._readout(regression, ridge, centred(tags @ v, own), own, tasks, belief)
            return self.views(problem, rows, readout)

        even = problem.derived("even corpora", lambda: problem.with_corpora(_even_columns))
        return self.factorize(even, tasks, g, rows[index[0][index[0] >= 0]], views)

    def _tags(self, problem: Problem, rows: Tensor) -> Matrix:
        """Rows of length 1, in which a tag that few documents hold counts for more."""
        tags = take(bridge_tags(problem), rows)
        if self.uses("document_idf") and problem.corpus is not None:
            holding = column_energies(problem.corpus)
            tags = scale_columns(
                tags, ((2 + problem.corpus.shape[0]) / (1 + holding)).log().clamp_min(0)
            )
        return unit_rows(tags)

    def _readout(
        self,
        regression: BridgeRegression,
        ridge: float,
        coordinates: Tensor,
        own: Tensor,
        tasks: Tensor,
        belief: Tensor,
    ) -> Readout:
        """Predicts the coordinates (tasks, l, rank), along their most predictable directions."""
        readout, left_out = regression.fit(coordinates, ridge)
        centre = (own[:, None, :].double() @ left_out) * reciprocal(own.sum(1).double())[
            :, None, None
        ]
        held_out = (left_out - centre) * own[..., None]
        agreement = held_out.mT @ coordinates.double()
        covariances, axes = torch.linalg.eigh(agreement + agreement.mT)
        variances = squared_lengths((held_out @ axes).mT)
        gains = torch.ones_like(variances)
        if self.uses("calibration"):
            gains = covariances.clamp_min(0) / 2 * reciprocal(variances)
            # The classes need ways - 1 directions. Weaker ones than those are damped further.
            explained = gains.square() * variances
            needed = explained.topk(min(tasks.shape[1] - 1, self.rank)).values[:, -1:]
            gains = (
                gains
                * (explained * reciprocal(needed.clamp_min(1e-3 * explained.amax(1, True))))
                .clamp_max(1)
                .sqrt()
            )
        total = (gains.square() * variances).sum(1, keepdim=True) / own.sum(1, keepdim=True)
        gains = gains * reciprocal(total).sqrt() * (belief if self.uses("calibration") else 1)
        return readout.then(centre, axes * gains[:, None, :])


def _main_topics(tags: Matrix) -> Tensor:
    """(l, 8): the rows' leading principal components, by which the bridge is judged."""
    everyone = torch.ones(1, tags.shape[0], dtype=torch.bool, device=tags.device)
    return (tags @ principal_axes(tags, everyone, 8, iterations=4))[0].double()


def _even_columns(corpus: Corpus) -> Corpus:
    """With each tag's column at length 1, so that common words do not fill V."""
    return with_scaled_columns(corpus, reciprocal(column_energies(corpus)).sqrt())
