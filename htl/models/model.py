"""A classifier trained on all labelled instances, together with its feature extractor."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from htl.data import Records
from htl.data.images import Photo, PhotoList, load_grey
from htl.data.matrices import to_matrix
from htl.features import Backbone, TextEncoder, TextFeatures, VisualWords
from htl.features.build import Extraction
from htl.features.featurizers import BackboneFeaturizer, Featurizer, GivenFeatures, OfTexts
from htl.methods import Labelled, Method, Predictor
from htl.methods.base import unlabelled_rows
from htl.methods.namesakes import refuse_estimator
from htl.models import storage
from htl.problem import Problem
from htl.runtime.cache import Cache
from htl.runtime.devices import block_budget, choose_device, spans
from htl.runtime.errors import InputError, listing
from htl.runtime.monitor import monitor
from htl.sparse import Matrix, row_cost, row_peaks, take
from htl.sparse.rows import Rows


def prepare_one(method: Method[Any], problem: Problem) -> Any:
    """`Method.prepare` for the single task that holds every class."""
    return method.prepare(problem, torch.arange(len(problem.classes), device=problem.device)[None])


@torch.no_grad()
def fit_one(method: Method[Any], problem: Problem, labels: Tensor, state: Any = None) -> Predictor:
    """`Method.fit` for a single episode of the task that holds every class.

    Args:
        method: The method.
        problem: The matrices, with n target instances.
        labels: (n,), indices into ``problem.classes``, or -1 for an instance not to train on.
        state: The result of `prepare_one`, if it is already known.
    """
    if len(problem.classes) < 2:
        raise InputError("a classifier needs at least 2 classes")
    rows = (labels >= 0).nonzero().T
    training = Rows.of(problem.target, rows), labels[rows][None], len(problem.classes)
    labelled = Labelled(*training, unlabelled_rows(method, problem, labelled=rows))
    return method.fit(state or prepare_one(method, problem), labelled)


@torch.no_grad()
def in_batches(function: Callable[[Matrix], Tensor], matrix: Matrix, outputs: int) -> Tensor:
    """Apply a function to the rows of a matrix, in batches that fit in memory.

    Args:
        function: From (1, m, d) to (..., m, k), where the leading dimensions have the size 1.
        matrix: (n, d).
        outputs: Roughly how many floats the function makes for each row.

    Returns:
        (n, k).
    """
    rows = torch.arange(matrix.shape[0], device=matrix.device)
    batches = spans(len(rows), row_cost(matrix) + outputs + 4096, 8 * block_budget(matrix.device))
    result = torch.cat([function(take(matrix, rows[None, span])) for span in batches], dim=-2)
    if not result.isfinite().all():
        raise InputError("the scores are not finite; check the scale of the features")
    return result.reshape(len(rows), -1)


def probabilities_of(predictor: Predictor, scores: Tensor) -> Tensor | None:
    """`Predictor.probabilities` for a single episode's scores (n, classes)."""
    probabilities = predictor.probabilities(scores[None, None])
    return None if probabilities is None else probabilities[0, 0]


def _are_flat(photos: PhotoList) -> list[bool]:
    """Whether each picture is of one shade. A network gives features even to those."""
    batches = ([photo.path for photo in photos[span]] for span in spans(len(photos), 1, 256))
    greys = (grey for paths in batches for grey in load_grey(paths, 128))
    return [float(grey.max() - grey.min()) < 1.5 / 255 for grey in greys]


@dataclass
class Model:
    """A fitted classifier of images, texts or feature vectors, from `fit_model` or `load_model`.

    Args:
        classes: The classes' names, in the order of the scores.
        featurizer: Turns instances into the d target features.
        predictor: Scores those features.
        settings: A record of how the model was fitted. It is saved, and has no other effect.
        device: Where the predictor's tensors are.

    Example:
        >>> from htl.methods import Orig
        >>> from htl.testing import example_problem
        >>> problem, labels = example_problem()
        >>> predictor = fit_one(Orig(), problem, labels)
        >>> model = Model(list(problem.classes), GivenFeatures.of(problem), predictor)
        >>> model.predict(problem.target[:3]), model.scores(problem.target).shape
        (['a', 'b', 'c'], torch.Size([60, 3]))
    """

    classes: list[str]
    featurizer: Featurizer
    predictor: Predictor
    settings: dict[str, Any] = field(default_factory=dict)
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))

    def scores(self, instances: Any, names: Sequence[str] | None = None) -> Tensor:
        """Score n instances for every class.

        Args:
            instances: Of the kind that the model was fitted on: a list of paths of images, a list
                of texts, or a matrix (n, d).
            names: What the note on instances without features calls them. By default an image's
                path, or an instance's number.

        Returns:
            (n, classes). The highest score wins, and scores are not probabilities. An instance
            without features (a flat picture, a text of unknown words, a row of zeros) has NaN.
        """
        if isinstance(self.featurizer, GivenFeatures):
            instances = to_matrix("the input", instances)
        elif isinstance(instances, str | Path) or not len(instances := list(instances)):
            raise InputError("give a list of one or more instances")
        elif not isinstance(self.featurizer, OfTexts):
            instances = [x if isinstance(x, Photo) else Photo(Path(x), "") for x in instances]
            names = names or [str(photo.path) for photo in instances]
        elif not all(isinstance(each, str) for each in instances):
            raise InputError("this model was fitted on texts; give a list of strings")
        features = self.featurizer(instances, self.device)
        is_empty = row_peaks(features) == 0
        if isinstance(self.featurizer, BackboneFeaturizer):
            is_empty |= is_empty.new_tensor(_are_flat(instances))
        if empty := is_empty.nonzero()[:, 0].tolist():
            which = listing(names[row] if names else f"input {row + 1}" for row in empty)
            count = f"{len(empty):,} of {len(is_empty):,} inputs"
            monitor().note(f"No label for {count}, where no feature is known: {which}.")
        scores = in_batches(self.predictor.scores, features, len(self.classes) ** 2)
        return scores.masked_fill(is_empty[:, None], torch.nan)

    def labels(self, scores: Tensor) -> list[str | None]:
        """The name of the best class in each row of `scores`, or None where they are NaN."""
        best = zip(scores.argmax(1).tolist(), scores.isnan().any(1).tolist(), strict=True)
        return [None if is_empty else self.classes[index] for index, is_empty in best]

    def predict(self, instances: Any) -> list[str | None]:
        """Each instance's best class, or None if it has no features. Takes what `scores` takes."""
        return self.labels(self.scores(instances))

    def predict_proba(self, instances: Any) -> Tensor:
        """The classes' probabilities (n, classes), with NaN where `scores` has it.

        Raises:
            InputError: If the method has none, or the model is from a file of format 1.
        """
        if (probabilities := probabilities_of(self.predictor, self.scores(instances))) is None:
            raise InputError("this model has no probabilities; fit one with a _plus method")
        return probabilities

    def save(self, path: Path | str) -> None:
        """Write one file for `load_model`. Raises `InputError` if it would hold your own class."""
        storage.write(Path(path), {k: v for k, v in vars(self).items() if k != "device"})


def load_model(path: Path | str, device: str | torch.device = "auto") -> Model:
    """Read a model file. Loading runs no code from the file.

    Args:
        path: A file that `Model.save` or ``htl-fit`` wrote, on any device.
        device: ``auto``, ``cpu``, ``cuda`` or ``cuda:N``.

    Returns:
        The model, on that device.

    Example:
        >>> from tempfile import TemporaryDirectory
        >>> from htl.methods import Orig
        >>> problem = Problem(("cat", "dog"), torch.eye(2))
        >>> predictor = fit_one(Orig(), problem, labels=torch.tensor([0, 1]))
        >>> with TemporaryDirectory() as folder:
        ...     Model(["cat", "dog"], GivenFeatures.of(problem), predictor).save(f"{folder}/m.pt")
        ...     load_model(f"{folder}/m.pt").predict(torch.eye(2))
        ['cat', 'dog']
    """
    device = choose_device(device)
    return storage.read(Path(path), device, lambda content: Model(**content, device=device))


def fit_model(
    method: Method[Any],
    records: Records[Any],
    *,
    images: VisualWords | Backbone | None = None,
    text: TextFeatures | None = None,
    text_encoder: TextEncoder | None = None,
    device: str | torch.device = "auto",
    cache: Cache | None = None,
    summarise: bool = False,
    changes: Sequence[Callable[[Problem], Problem]] = (),
) -> Model:
    """Extract features, and train on all target instances except a fixed test set.

    The records' unlabelled instances reach the method as `Problem.unlabelled`.

    Args:
        method: A method of `htl.methods`, or your own.
        records: The data, from a data set's ``read(method.roles)``.
        images: The features of images. By default `VisualWords()`.
        text: The features of texts. By default `TextFeatures()`.
        text_encoder: As for `build_problem`. A model of texts holds a copy of it.
        device: ``auto``, ``cpu``, ``cuda`` or ``cuda:N``.
        cache: Where extracted features are kept. By default `Cache()`.
        summarise: Whether a large corpus may be replaced by its Gram matrix.
        changes: Functions to apply to the problem before training, such as a control.

    Returns:
        A model over all the classes.

    Example:
        >>> import numpy as np
        >>> from tempfile import TemporaryDirectory
        >>> from htl.data import Features
        >>> from htl.methods import Orig
        >>> with TemporaryDirectory() as folder:
        ...     np.savez(f"{folder}/pets.npz", x=np.eye(2), y=["cat", "dog"])
        ...     data = Features(root=folder, target="pets.npz:x", labels="pets.npz:y")
        ...     model = fit_model(Orig(), data.read(Orig().roles))
        >>> model.predict(np.array([[0.1, 0.9]]))
        ['dog']
    """
    refuse_estimator(method)
    if method.needs_labels and records.training == 0:
        raise InputError(f"{type(method).__name__} needs labelled target instances")
    extraction = Extraction(records, images, text, text_encoder, device, cache)
    problem, labels = extraction.problem(summarise)
    for change in changes:
        problem = change(problem)
    if records.training is not None:
        labels[records.training :] = -1
    predictor, featurizer = fit_one(method, problem, labels), extraction.featurizer(problem)
    return Model(list(records.classes), featurizer, predictor, device=problem.device)
