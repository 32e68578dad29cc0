"""A classifier trained on all labelled instances, with all that it needs to label new ones."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from htl.data import Records
from htl.data.arrays import to_matrix
from htl.data.images import Photo
from htl.features import Backbone, TextFeatures, VisualWords
from htl.features.build import Extraction
from htl.features.featurizers import Featurizer, GivenFeatures, TextFeaturizer
from htl.methods import Labelled, Method, Predictor
from htl.models import storage
from htl.problem import Problem
from htl.runtime.cache import Cache
from htl.runtime.devices import block_budget, choose_device, spans
from htl.runtime.errors import InputError, listing
from htl.runtime.monitor import monitor
from htl.sparse import Matrix, row_cost, squared_norms, take
from htl.sparse.rows import Rows


def prepare_one(method: Method[Any], problem: Problem) -> Any:
    """The label-free state of the one task that holds every class."""
    return method.prepare(problem, torch.arange(len(problem.classes), device=problem.device)[None])


@torch.no_grad()
def fit_one(method: Method[Any], problem: Problem, labels: Tensor, state: Any = None) -> Predictor:
    """One episode of one task, trained on the target's rows whose label is not -1."""
    if len(problem.classes) < 2:
        raise InputError("a classifier needs at least 2 classes")
    rows = (labels >= 0).nonzero().T
    labelled = Labelled(Rows.of(problem.target, rows), labels[rows][None], len(problem.classes))
    return method.fit(state or prepare_one(method, problem), labelled)


def in_batches(function: Any, matrix: Matrix, outputs: int) -> Tensor:
    """Apply a function of (1, m, d) to the rows of (n, d), and join its results (..., m, k)."""
    rows = torch.arange(matrix.shape[0], device=matrix.device)
    batches = spans(len(rows), row_cost(matrix) + outputs + 4096, 8 * block_budget(matrix.device))
    with torch.no_grad():
        result = torch.cat([function(take(matrix, rows[None, span])) for span in batches], dim=-2)
    if not result.isfinite().all():
        raise InputError("the scores are not finite")
    return result.reshape(len(rows), -1)


@dataclass
class Model:
    classes: list[str]
    featurizer: Featurizer
    predictor: Predictor
    settings: dict[str, Any] = field(default_factory=dict)
    """What it was fitted with, for the record."""
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))

    def scores(self, instances: Any) -> Tensor:
        """(n, classes), for what it was fitted on: paths of images, texts, or a matrix."""
        if isinstance(self.featurizer, GivenFeatures):
            instances = to_matrix("the input", instances)
        elif isinstance(instances, str | Path) or not len(instances := list(instances)):
            raise InputError("give a list of one or more instances")
        elif not isinstance(self.featurizer, TextFeaturizer):
            instances = [
                each if isinstance(each, Photo) else Photo(Path(each), "") for each in instances
            ]
        elif not all(isinstance(each, str) for each in instances):
            raise InputError("this model takes a list of texts")
        features = self.featurizer(instances, self.device)
        if empty := (squared_norms(features) == 0).nonzero()[:, 0].tolist():
            is_photos = isinstance(instances, list) and isinstance(instances[0], Photo)
            names = [str(instances[at].path) if is_photos else f"input {at + 1}" for at in empty]
            monitor().note(f"The label is a guess where no feature is known: {listing(names)}.")
        return in_batches(self.predictor.scores, features, len(self.classes) ** 2)

    def predict(self, instances: Any) -> list[str]:
        return [self.classes[position] for position in self.scores(instances).argmax(1).tolist()]

    def save(self, path: Path | str) -> None:
        storage.write(Path(path), {k: v for k, v in vars(self).items() if k != "device"})


def load_model(path: Path | str, device: str | torch.device = "auto") -> Model:
    device = choose_device(device)
    return storage.read(Path(path), device, lambda content: Model(**content, device=device))


def fit_model(
    method: Method[Any],
    records: Records[Any],
    *,
    images: VisualWords | Backbone | None = None,
    text: TextFeatures | None = None,
    device: str | torch.device = "auto",
    cache: Cache | None = None,
    summarise: bool = False,
    changes: Sequence[Any] = (),
) -> Model:
    """Train on the whole target, less any fixed test set.

    Args:
        changes: functions from `Problem` to `Problem`, such as a control, to apply first.
    """
    extraction = Extraction(records, images, text, device, cache)
    problem, labels = extraction.problem(summarise)
    for change in changes:
        problem = change(problem)
    if records.training is not None:
        labels[records.training :] = -1
    predictor = fit_one(method, problem, labels)
    return Model(
        list(records.classes), extraction.featurizer(problem), predictor, device=problem.device
    )
