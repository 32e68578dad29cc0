"""The stages that classify the episodes of Zhu et al.'s Table 2: the SVM and TLRisk."""

from dataclasses import replace
from typing import Any

import numpy as np
import peers
import synthetic
import torch

from htl import Problem, Protocol
from htl.evaluation import Episodes, predict
from htl.evaluation.scoring import task_batches
from htl.methods import Orig, TLRisk
from htl.problem import scale
from htl.sparse import dense
from htl.translation import KL, NCOS, NPCC
from stages.factorization import pairs, paper_size
from stages.timing import Case, Settings, Side


def drawn(settings: Settings, device: torch.device) -> tuple[Problem, Episodes]:
    problem, labels = paper_size(settings)
    tasks = pairs(problem)[: settings.scaled(171, 4)].to(device)
    episodes = Protocol(total_shots=5).draw(problem.classes, labels.to(device), tasks)
    return replace(problem, corpus=None), episodes


def as_arrays(episodes: Episodes) -> list[tuple[Any, ...]]:
    """For each task its classes, its instances, their labels, and the masks of those that train."""
    parts = episodes.tasks, episodes.members, episodes.labels, episodes.training
    return list(zip(*(part.cpu().numpy() for part in parts), strict=True))


def predictions(method: Any, problem: Problem, episodes: Episodes) -> torch.Tensor:
    """(tasks, repeats, instances), made in the batches that `evaluate` would choose."""
    tasks, repeats, instances = episodes.training.shape
    spans = task_batches(method, problem, tasks, instances, ways=2, repeats=repeats)
    parts = {name: part for name, part in vars(episodes).items() if torch.is_tensor(part)}
    batches = (replace(episodes, **{n: part[span] for n, part in parts.items()}) for span in spans)
    return torch.cat([predict(method, problem, batch) for batch in batches])


def same_predictions(own: torch.Tensor, theirs: dict[str, Any]) -> tuple[bool, str]:
    share = min(
        (own[: len(each)].cpu().numpy() == np.array(each)).mean() for each in theirs.values()
    )
    return bool(share >= 0.995), f"{share:.2%} of predictions equal"


def svm(settings: Settings) -> Case:
    problem, episodes = drawn(settings, settings.device)
    x, on_device = scale(problem.target, "sqrt").numpy(), problem.to(settings.device)
    tasks = as_arrays(episodes)
    few = tasks[:16]

    def others(_: Any) -> dict[str, Side]:
        return {
            "SVC": Side(lambda: peers.svm_tasks(x, tasks), note="in processes, by its coef_"),
            "SVC.predict": Side(
                lambda: peers.svm_tasks(x, few, plain=True),
                whole=lambda seconds, _: seconds * len(tasks) / len(few),
                note=f"in threads; extrapolated from {len(few)} tasks",
            ),
        }

    return Case(Side(lambda: predictions(Orig(), on_device, episodes)), others, same_predictions)


def tlrisk(settings: Settings) -> Case:
    problem, episodes = drawn(settings, settings.device)
    bridge, source, tasks = problem.bridge, problem.source, as_arrays(episodes)
    words = torch.zeros(len(problem.classes), source.documents.shape[1])
    words.index_add_(0, source.labels, dense(source.documents))
    z, matches, words, x = (
        a.numpy() for a in (bridge.target, bridge.matches, words, problem.target)
    )
    t = synthetic.to_scipy(bridge.source)

    def ours() -> torch.Tensor:
        fresh = problem.to(settings.device)
        methods = (TLRisk(dissimilarity=d, words_per_class=None) for d in (KL(), NCOS(), NPCC()))
        return torch.stack([predictions(method, fresh, episodes) for method in methods], 1)

    peer = Side(lambda: peers.tlrisk(z, t, matches, words, x, tasks))
    return Case(Side(ours), lambda _: {"NumPy": peer}, same_predictions)
