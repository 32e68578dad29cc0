"""HTLIC as a model of the bridge's tags given its images, under any loss."""

from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from htl.factorization import Cooccurrence, FactorOptions, Relation
from htl.factorization.forms import scale_of
from htl.methods.base import shared_fit
from htl.methods.htlic import CollectiveMethod, FactorRanker, Objective
from htl.methods.plus.base import FusedMethod
from htl.methods.plus.fusion import Hypothesis, Views
from htl.methods.plus.regression import Readout
from htl.methods.plus.selection import Split, choose, shrinkage_of, splits, trust_in
from htl.methods.ranking import Ranker
from htl.problem import Problem, holds_target_instances, scale
from htl.runtime.errors import InputError
from htl.runtime.monitor import monitor
from htl.sparse import Matrix, dense, entrywise, pack, reciprocal, scale_columns, take, unit_rows
from htl.sparse.gram import Corpus, Gram, squared_column_norms, with_scaled_columns
from htl.sparse.linalg import centred, cross_moment

if TYPE_CHECKING:
    from htl.factorization import CMF

KERNEL_COMPONENTS = 400
"""The height of U. The penalty damps later components, so they would add time and little else."""
MOST_DOCUMENTS = 100
"""A tag's column of F is scaled down to weigh as much as this many documents at most."""
COMMON_TAG_SHARE = 0.03
"""A tag on more of the bridge's rows has a larger penalty, so that few tags do not take up V."""
DOCUMENT_PENALTY = 0.1
"""W's share of the penalty, which is chosen for the bridge and would shrink the documents away."""
TRANSFERRED_VARIANCES = (0.15, 0.45, 1.5)
"""From a bridge that says little about a task's classes, to one that separates them."""
LEAST_REFERENCE_SHARE = 1e-3
"""A direction whose variance is under this share of the strongest one's is always damped."""


@dataclass
class BridgeFit:
    """The factorization of the whole bridge, and what its hidden rows said of it."""

    module: "CMF"
    phi: Readout
    features: Tensor
    """(l, c), phi of the bridge's instances."""
    tags: Matrix
    """(l, h), weighted by their rarity and at unit norm."""
    penalty: float
    trust: Tensor
    shrinkage: Tensor


@dataclass(kw_only=True)
class HTLICPlus(CollectiveMethod[Views], FusedMethod):
    """Fits the bridge's tags as ``T ~ phi(Z) U V^T + b`` beside the documents' ``F ~ W V^T + c``.

    phi is an image's kernel components, and ``phi(x) U`` are its transferred features. One fit
    serves all tasks. A Gaussian process then adds the target's labels, and expects a task's classes
    to differ along the directions in which the tags of its bridge rows do.

    Args:
        penalty: The weight of each factor's squared norm. By default it is chosen on hidden rows of
            the bridge, so that losses of different scales get a fair trial.
        bridge: The rows that give a task its directions: those ``relevant`` to it, or ``all``.
        without: Ingredients to switch off, for an ablation; docs/plus.md lists them.
        rank, tradeoff, start, max_iterations, tolerance, loss, solver, relations, factors, seed: As
            for `HTLIC`. The relation of the tags is named G here too.

    Example:
        >>> from htl import Protocol, evaluate
        >>> from htl.testing import example_problem
        >>> evaluate(HTLICPlus(rank=3), *example_problem(), Protocol(shots=1)).accuracy > 0.9
        True
    """

    penalty: float | None = None

    lacks = ("sharpening", "shared_words", "other_rows", "other_classes")
    kernel_width = 1.0
    hypotheses = tuple(Hypothesis(transferred=variance) for variance in TRANSFERRED_VARIANCES)

    def __post_init__(self) -> None:
        CollectiveMethod.__post_init__(self)
        FusedMethod.__post_init__(self)

    def objective(self, penalty: float) -> Objective:
        (g, f), factors = super().objective(penalty)
        g = g.replace(matrix="bridge_source", column_bias=True)
        return [g, f.replace(column_bias=True)], factors | {
            "W": FactorOptions(DOCUMENT_PENALTY * penalty)
        }

    def footprint(self, problem: Problem, instances: int, ways: int) -> int:
        bridge = problem.need_bridge().target.shape[0] * 8 * self.rank
        return super().footprint(problem, instances, ways) + bridge

    def prepare(self, problem: Problem, tasks: Tensor) -> Views:
        self.direct_view(problem)  # before the fit, which lowers the peak of memory
        fit = shared_fit(self, problem, partial(self._fit, problem, tasks))
        monitor().measure("bridge_trust", fit.trust.expand(len(tasks)))
        monitor().measure("penalty", fit.trust.new_full((len(tasks),), fit.penalty))
        loadings = fit.features @ fit.module.model.entries("U")[0]
        self.report(fit.module, problem, None, problem.whole_bridge(), loadings)
        return self._task_views(problem, tasks, fit)

    def ranker(self, problem: Problem) -> Ranker:
        """``phi(x) U V^T + b``, from the fit that classifies."""
        return _ranker(problem, shared_fit(self, problem, partial(self._fit, problem, None)))

    def _fit(self, problem: Problem, tasks: Tensor | None) -> BridgeFit:
        """Factorize the whole bridge. A watcher is shown the views of these tasks."""
        if not holds_target_instances(problem.need_bridge().kind):
            raise InputError("htlic_plus needs a bridge of target instances, and not a dictionary")
        is_signed, rows = not self.changed_objective()[0][0].is_nonnegative, problem.whole_bridge()
        key = "row features", is_signed, self.uses("kernel"), self.seed
        phi, features = problem.derived(key, partial(self._row_features, problem, is_signed))
        tags, weigh = take(problem.need_bridge().tags, rows), partial(self._weighted, problem)
        folds = splits(features, tags, self.seed, centre=is_signed)
        build = partial(self._trial_module, problem)
        choice = choose(build, folds, len(features), self.penalty, self.max_iterations)
        damped = problem.derived("damped corpora", lambda: problem.with_corpora(_damped))
        module = self._module(damped, features, tags, self.changed_objective(choice.penalty))
        trust, shrinkage = trust_in(choice.trials, weigh), shrinkage_of(choice.trials)
        fit = BridgeFit(module, phi, features, weigh(tags), choice.penalty, trust, shrinkage)
        state = None if tasks is None else partial(self._task_views, problem, tasks, fit)
        self.train(module, state, _ranker(problem, fit), iterations=choice.iterations)
        if choice.iterations < self.max_iterations and module.active.any():
            module.active.zero_()  # it has stopped where it was meant to
            monitor().note(
                f"The loss has parameters, so the fit stops at iteration {choice.iterations}, "
                "as later ones ranked hidden rows worse. With method.penalty given, it goes on."
            )
        return fit

    def _row_features(self, problem: Problem, is_signed: bool) -> tuple[Readout, Tensor]:
        """phi, and its values on the bridge: kernel components, or else similarities."""
        if is_signed:
            return self.regression(problem).components(KERNEL_COMPONENTS)
        phi = self.regression(problem).similarities(KERNEL_COMPONENTS)
        return phi, phi(problem.scaled_bridge(problem.whole_bridge()))

    def _module(
        self, problem: Problem, features: Tensor, tags: Matrix, objective: Objective
    ) -> "CMF":
        (g, *others), factors = objective
        if g.data == "bridge_source":
            g = g.replace(matrix=tags, features=features)
            others = [_in_units_of(g, each, features) for each in others]
            factors = factors | {"V": replace(factors["V"], row_weights=_commonness(tags))}
        cooccurrence = Cooccurrence(features[None], take(tags, _all_rows(tags)[None]))
        return self.module(problem, cooccurrence, ([g, *others], factors))

    def _trial_module(self, problem: Problem, split: Split, penalty: float) -> "CMF":
        """Of the split's tags alone."""
        (g, *_), factors = self.changed_objective(penalty)
        objective = [g], {name: factors[name] for name in ("V", "U")}
        return self._module(problem, split.features, split.tags, objective)

    def _weighted(self, problem: Problem, tags: Matrix) -> Matrix:
        """Rows of tags (l, h), weighted by their idf in the corpus, at unit norm."""
        if self.uses("document_idf") and problem.corpus is not None:
            frequencies = _frequencies(problem.corpus)
            # Add-one smoothing, so that a tag in no document and one in all have a positive weight.
            idf = ((2 + problem.corpus.shape[0]) / (1 + frequencies)).log().clamp_min(0)
            tags = scale_columns(tags, idf)
        return unit_rows(tags)

    def _task_views(self, problem: Problem, tasks: Tensor, fit: BridgeFit) -> Views:
        """``phi(x) U``, centred on each task's bridge rows, and stretched as their tags vary."""
        whole, model = problem.whole_bridge(), fit.module.model
        rows, directions = _all_rows(fit.tags)[None], self.rank
        if self.bridge != "all":
            rows = pack(problem.class_matches(tasks).any(1)[:, whole])
            directions = min(tasks.shape[1] - 1, self.rank)
        u, v, present = model.entries("U")[0], model.entries("V")[0], rows >= 0
        counts = present.sum(1)[:, None, None].clamp_min(1)
        embedded = dense(take(fit.features @ u, rows))
        # The fit has learned its own rows partly by heart, so new rows lie nearer to its origin.
        centre = fit.shrinkage.square() * embedded.sum(1, True) / counts
        coordinates = centred(dense(take(fit.tags @ v, rows)), present)
        variances, axes = torch.linalg.eigh(cross_moment(coordinates, coordinates))
        stretch = axes * variances.clamp_min(0).sqrt()[:, None, :]
        stretched = centred(embedded, present).double() @ stretch
        variances, axes = torch.linalg.eigh(cross_moment(stretched, stretched) / counts)
        variances = variances.clamp_min(0)
        gains, norm = torch.ones_like(variances), 1 / fit.shrinkage
        if self.uses("calibration"):
            # The classes need ways - 1 directions. Weaker ones than those are damped further.
            reference = variances[:, -directions, None]
            reference = reference.clamp_min(LEAST_REFERENCE_SHARE * variances[:, -1:])
            gains, norm = (variances * reciprocal(reference)).clamp_max(1), norm * fit.trust
        gains = norm * gains * reciprocal((gains.square() * variances).sum(1, True)).sqrt()
        transferred = fit.phi.then(u.new_zeros(1), u).then(centre, stretch @ axes * gains[:, None])
        return Views(problem.scaling, transferred, self.direct_view(problem))


def _all_rows(matrix: Matrix) -> Tensor:
    return torch.arange(matrix.shape[0], device=matrix.device)


def _ranker(problem: Problem, fit: BridgeFit) -> Ranker:
    return FactorRanker(fit.module.model, lambda x: fit.phi(scale(x, problem.scaling)))


def _in_units_of(g: Relation, other: Relation, like: Tensor) -> Relation:
    """The other relation, weighted as if its loss had the scale of G's, as the penalty does."""
    own, wanted = (
        scale_of(each.loss.to(like.device), g.operator.shape[2], like) for each in (other, g)
    )
    return other.replace(weight=other.weight * wanted / own)


def _commonness(tags: Matrix) -> Tensor:
    """(h, 1): the weight of each tag's penalty, in proportion to its rows if it is common."""
    shares = _frequencies(tags) / tags.shape[0]
    shares = shares.clamp_min(COMMON_TAG_SHARE)
    return (shares / shares.min())[:, None]


def _damped(corpus: Corpus) -> Corpus:
    """With the columns of common words scaled down, so that they do not dominate V."""
    shares = _frequencies(corpus).clamp_max(MOST_DOCUMENTS) * reciprocal(
        squared_column_norms(corpus)
    )
    return with_scaled_columns(corpus, shares.sqrt())


def _frequencies(corpus: Corpus) -> Tensor:
    """(h,): the number of rows that hold each tag."""
    return squared_column_norms(
        corpus if isinstance(corpus, Gram) else entrywise(corpus, torch.sign)
    )
