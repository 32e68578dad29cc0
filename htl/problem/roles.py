"""The five roles as matrices on one device. They hold no target labels."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal, TypeVar, get_args

import torch
from torch import Tensor

from htl.problem.sampling import Sample
from htl.runtime.errors import InputError, check_choice, listing
from htl.sparse import (
    Matrix,
    as_matrix,
    distributions,
    entrywise,
    pack,
    take,
    unit_rows,
    value_range,
)
from htl.sparse.gram import Corpus, Gram, as_corpus

BridgeKind = Literal["dictionary", "tagged_targets", "tagged_sources", "paired"]
Scaling = Literal["sqrt", "unit", "none"]
Selection = Literal["relevant", "all"]
Value = TypeVar("Value")
_MOST_DERIVED = 24
"""How many results `Problem.derived` keeps. The oldest is dropped first."""


def scale(rows: Matrix, scaling: Scaling) -> Matrix:
    """Scale instances (..., d) for a classifier.

    ``sqrt`` is the square root of the L1-normalised counts, ``unit`` is an L2 norm of 1, and
    ``none`` leaves them as they are.
    """
    if scaling == "sqrt":
        return entrywise(distributions(rows), Tensor.sqrt_)
    return unit_rows(rows) if scaling == "unit" else rows


@dataclass(frozen=True)
class Bridge:
    """Co-occurrences of the two feature spaces, one to a row.

    The four kinds are those of Dai et al., section 2.4. A side of a row is either an instance (a
    bag of features, which counts as one in all) or a set of features (each counts as one).

    ==================  ===========  ===========  ===========
    kind                target side  source side  the paper's
    ==================  ===========  ===========  ===========
    ``dictionary``      features     features     p(y_t, y_s)
    ``tagged_targets``  instance     features     p(x_t, y_s)
    ``tagged_sources``  features     instance     p(y_t, x_s)
    ``paired``          instance     instance     p(x_t, x_s)
    ==================  ===========  ===========  ===========

    Args:
        target: (l, d), the rows in the target's feature space: HTLIC's Z.
        source: (l, h), the same rows in the source's feature space.
        kind: One of the four above.
        matches: (classes, l), true where a row holds one of a class's keywords.
        keywords: (h,), true for the source features that are part of a keyword.
        embeddings: (l, e), the source side as a text encoder embeds it.
        embeds_keywords: False if the keywords were removed from the texts before that.

    Example:
        >>> Bridge(target=torch.rand(1, 5), source=torch.tensor([[2.0, 0.0, 1.0]])).tags.tolist()
        [[1.0, 0.0, 1.0]]
    """

    target: Matrix
    source: Matrix
    kind: BridgeKind = "tagged_targets"
    matches: Tensor | None = None
    keywords: Tensor | None = None
    embeddings: Tensor | None = None
    embeds_keywords: bool = True

    def __post_init__(self) -> None:
        check_choice("kind", self.kind, get_args(BridgeKind))
        vars(self).update(target=as_matrix(self.target), source=as_matrix(self.source))

    @property
    def tags(self) -> Matrix:
        """HTLIC's T, (l, h): binary tags; or where the source side is documents, their weights."""
        is_weighted = holds_source_instances(self.kind)
        return self.source if is_weighted else entrywise(self.source, torch.sign)

    def of_rows(self, rows: Tensor) -> "Bridge":
        """The bridge with only these rows (n,), in their order."""
        return replace(
            self,
            target=take(self.target, rows),
            source=take(self.source, rows),
            matches=None if self.matches is None else self.matches[:, rows],
            embeddings=None if self.embeddings is None else self.embeddings[rows],
        )


def holds_target_instances(kind: BridgeKind) -> bool:
    return kind in ("tagged_targets", "paired")


def holds_source_instances(kind: BridgeKind) -> bool:
    return kind in ("tagged_sources", "paired")


@dataclass(frozen=True)
class Source:
    """Labelled documents in the source's feature space: L_s in Dai et al.

    Args:
        documents: (n, h), over the bridge's source features.
        labels: (n,), indices into `Problem.classes`.
        unbridged: (n,), each document's weight on words that the bridge lacks.
        shared: (n, d), the documents over the target's words, where both languages spell one alike.
        embeddings: (n, e), the documents as a text encoder embeds them.

    Example:
        >>> Source(torch.rand(4, 30), labels=torch.tensor([0, 1, 0, 1])).documents.shape
        torch.Size([4, 30])
    """

    documents: Matrix
    labels: Tensor
    unbridged: Tensor | None = None
    shared: Matrix | None = None
    embeddings: Tensor | None = None

    def __post_init__(self) -> None:
        shared = None if self.shared is None else as_matrix(self.shared)
        vars(self).update(documents=as_matrix(self.documents), shared=shared)


@dataclass(frozen=True)
class Problem:
    """All that a method may read. Matrices are dense, or sparse in any torch layout.

    A problem is frozen, because it keeps what methods derive from it. `dataclasses.replace` makes
    a changed one.

    Args:
        classes: The classes' names.
        target: (n, d), the instances to classify, without their labels.
        bridge: Ties the target's d features to the source's h.
        source: Labelled documents.
        corpus: (k, h), unlabelled documents: HTLIC's F.
        scaling: How instances are scaled for a classifier: ``sqrt``, ``unit`` or ``none``.
        source_words: The names of the source features, for showing what was learned.
        target_words: The names of the target features.
        corpora: Further corpora by name.
        sample: Which of its bridge rows a task gets. Set it with `sampled`.
        unlabelled: (u, d), further instances in the target's space, which are never tested.
        embedded: e, if the target's last e features are embeddings in the space of the source's.

    Example:
        >>> problem = Problem(("cat", "dog"), torch.rand(9, 5), corpus=torch.rand(20, 3))
        >>> replace(problem, scaling="unit").target.shape
        torch.Size([9, 5])
    """

    classes: tuple[str, ...]
    target: Matrix
    bridge: Bridge | None = None
    source: Source | None = None
    corpus: Corpus | None = None
    scaling: Scaling = "sqrt"
    source_words: Sequence[str] = ()
    target_words: Sequence[str] = ()
    corpora: Mapping[str, Corpus] = field(default_factory=dict)
    sample: Sample = field(default_factory=Sample)
    unlabelled: Matrix | None = None
    embedded: int = 0

    def __post_init__(self) -> None:
        check_choice("scaling", self.scaling, get_args(Scaling))
        vars(self).update(
            target=as_matrix(self.target),
            corpus=None if self.corpus is None else as_corpus(self.corpus),
            unlabelled=None if self.unlabelled is None else as_matrix(self.unlabelled),
            corpora={name: as_corpus(matrix) for name, matrix in self.corpora.items()},
        )
        self._check("target", self.target)
        if self.unlabelled is not None:
            self._check("unlabelled", self.unlabelled, width=self.target.shape[1])
        words = None
        if self.bridge is not None:
            self._check("bridge.target", self.bridge.target, width=self.target.shape[1])
            self._check("bridge.source", self.bridge.source, height=self.bridge.target.shape[0])
            height, words = self.bridge.source.shape
            shape = (len(self.classes), height)
            if self.bridge.matches is not None and self.bridge.matches.shape != shape:
                raise InputError(f"bridge.matches must have the shape {shape}")
        if self.source is not None:
            self._check("source.documents", self.source.documents, width=words)
            self.check_labels("source.labels", self.source.labels, self.source.documents.shape[0])
        self._check_embeddings()
        if self.corpus is not None:
            self._check("corpus", self.corpus, width=words)
        for name, matrix in self.corpora.items():
            self._check(f"corpora.{name}", matrix, width=words)

    def _check_embeddings(self) -> None:
        width = self.embedded or None
        if self.bridge is not None and (embeddings := self.bridge.embeddings) is not None:
            self._check("bridge.embeddings", embeddings, self.bridge.target.shape[0], width)
            width = embeddings.shape[1]
        if self.source is not None and (embeddings := self.source.embeddings) is not None:
            self._check("source.embeddings", embeddings, len(self.source.labels), width)

    def _check(
        self, name: str, matrix: Corpus, height: int | None = None, width: int | None = None
    ) -> None:
        shape = tuple(matrix.shape)
        if len(shape) != 2 or 0 in shape or shape != (height or shape[0], width or shape[1]):
            wanted = f"({height or 'rows'}, {width or 'columns'})"
            raise InputError(f"{name} has the shape {shape}, where {wanted} is needed")
        if matrix.dtype not in (torch.float32, torch.float64):
            raise InputError(f"{name} holds {matrix.dtype}, where float32 or float64 is needed")
        if (matrix.device, matrix.dtype) != (self.device, self.target.dtype):
            raise InputError(f"{name} differs from the target in its device or dtype")
        if isinstance(matrix, Gram):
            return
        least, most = value_range(matrix)
        if not (math.isfinite(least) and math.isfinite(most)):
            raise InputError(f"{name} holds an infinite or NaN value")
        holds_instances = name.endswith(("target", "unlabelled"))
        if self.scaling == "sqrt" and holds_instances and least < 0:
            raise InputError(f"{name} holds a negative value, which the scaling sqrt cannot take")
        if self.scaling == "none" and holds_instances and max(-least, most) > 1e12:
            raise InputError(f"{name} holds a value beyond 1e12; use the scaling unit or sqrt")

    def check_labels(self, name: str, labels: Tensor, count: int) -> None:
        """Refuse labels that are not ``count`` indices into `classes`, with each class in use."""
        if labels.shape != (count,) or labels.dtype != torch.int64:
            raise InputError(f"{name} must be an int64 tensor of the shape ({count},)")
        if labels.unique().tolist() != list(range(len(self.classes))):
            raise InputError(f"{name} must use each of 0 to {len(self.classes) - 1}, and no other")

    @property
    def device(self) -> torch.device:
        return self.target.device

    def to(self, device: torch.device) -> "Problem":
        """A problem with all its matrices on the device."""

        def moved(part: Any) -> Any:
            if isinstance(part, Bridge | Source | Problem):
                return replace(part, **{f.name: moved(getattr(part, f.name)) for f in fields(part)})
            if isinstance(part, dict):
                return {name: moved(matrix) for name, matrix in part.items()}
            return part.to(device) if hasattr(part, "to") else part

        return moved(self)

    def with_corpora(self, change: Callable[[Corpus], Corpus]) -> "Problem":
        """A problem with the function applied to its corpus and to each further one."""
        corpus = None if self.corpus is None else change(self.corpus)
        return replace(self, corpus=corpus, corpora={k: change(v) for k, v in self.corpora.items()})

    def sampled(self, sample: Sample) -> "Problem":
        """A problem with a random subset of the documents, the tags and each task's bridge rows."""
        if replace(sample, seed=0) == self.sample == Sample():
            return self
        if sample.tags and self.bridge is not None and self.bridge.embeddings is not None:
            raise InputError("sample.tags takes no tags out of embeddings; use text_encoder=none")
        bridge = self.bridge and replace(self.bridge, source=sample.of_tags(self.bridge.source))
        return replace(self.with_corpora(sample.of_corpus), bridge=bridge, sample=sample)

    def derived(self, key: Hashable, compute: Callable[[], Value]) -> Value:
        """``compute()``, cached under the key. It may depend on nothing else but this problem."""
        kept = vars(self).setdefault("_derived", {})
        if key not in kept:
            if len(kept) >= _MOST_DERIVED:
                del kept[next(iter(kept))]
            kept[key] = compute()
        return kept[key]

    def need_counts(self, method: str) -> None:
        """Refuse negative values, on behalf of a method that reads features as probabilities."""
        bridge = self.need_bridge()
        matrices = [
            self.target,
            bridge.target,
            bridge.source,
            *([self.source.documents] if self.source else []),
        ]
        if any(value_range(matrix)[0] < 0 for matrix in matrices):
            raise InputError(
                f"{method} reads features as probabilities, and these have negative values; "
                "tlrisk_plus and htlic_plus take them, with a bridge of instances"
            )

    def need_source(self) -> Source:
        """The source, or an `InputError` if there is none."""
        if self.source is None:
            raise InputError(
                "this method reads labelled source documents, and the problem has none"
            )
        return self.source

    def need_bridge(self) -> Bridge:
        """The bridge, or an `InputError` if there is none."""
        if self.bridge is None:
            raise InputError("this method reads a bridge, and the problem has none")
        return self.bridge

    def scaled_bridge(self, rows: Tensor) -> Matrix:
        """HTLIC's Z, (tasks, l, d): each task's bridge rows, scaled as the target instances are."""
        return take(scale(self.need_bridge().target, self.scaling), rows)

    def class_matches(self, tasks: Tensor) -> Tensor:
        """(tasks, ways, l), true where a bridge row holds a keyword of a task's class."""
        matches = self.need_bridge().matches
        if matches is None:
            raise InputError(
                "this method selects bridge rows by class, and needs their labels or keywords"
            )
        used = tasks.unique()
        if unmatched := used[~matches[used].any(-1)].tolist():
            raise InputError(
                f"no bridge row holds a keyword of {listing(self.classes[c] for c in unmatched)}; "
                "give keywords in keywords.csv, or use the whole bridge (method.bridge=all)"
            )
        return matches[tasks]

    def whole_bridge(self) -> Tensor:
        """The bridge rows (l,) of a fit that serves all tasks."""
        return self.bridge_rows(torch.empty(0, device=self.device), "all")[0]

    def bridge_rows(self, tasks: Tensor, selection: Selection) -> Tensor:
        """Each task's bridge rows (tasks, n), padded with -1; or (1, l) for ``all``."""
        if selection == "all":
            height = self.need_bridge().target.shape[0]
            wanted = torch.ones(1, height, dtype=torch.bool, device=self.device)
        else:
            wanted = self.class_matches(tasks).any(1)
        return pack(self.sample.of_bridge(wanted))
