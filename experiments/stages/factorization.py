"""The stages that minimise Eq. 1 of Zhu et al.: for one task, and for all."""

from dataclasses import replace
from functools import cache, partial
from typing import Any

import peers
import synthetic
import torch

from htl import Problem
from htl.methods import HTLIC
from htl.methods.htlic import cooccurrence
from htl.runtime.monitor import Monitor
from stages.search import fewest, iterating, remembered
from stages.timing import Case, Settings, Side

CMFREC_CAP = 30
_SLACK = 1e-4
"""cmfrec has reached our objective once it is within this share of it."""


@cache
def paper_size(settings: Settings) -> tuple[Problem, torch.Tensor]:
    return synthetic.problem(each=settings.scaled(300, 30), documents=settings.scaled(279_500, 500))


def pairs(problem: Problem) -> torch.Tensor:
    return torch.combinations(torch.arange(len(problem.classes)))


def our_objectives(problem: Problem, tasks: torch.Tensor, device: torch.device) -> list[float]:
    """Fit the tasks by default. `Problem.to` drops the Gram matrix that an earlier run left."""
    listener, found = Monitor(), {}
    listener.measure = found.__setitem__
    with listener.listening():
        HTLIC().prepare(problem.to(device), tasks.to(device))
    return found["cmf_objective"].tolist()


def matrices(problem: Problem, task: torch.Tensor) -> tuple[Any, Any]:
    """A task's G and F, in the forms that cmfrec takes."""
    g = cooccurrence(problem, problem.bridge_rows(task[None], "relevant")).entries[0]
    return g.numpy(), synthetic.to_scipy(problem.corpus).tocoo()


def cmfrec_iterations(settings: Settings, g: Any, f: Any, ours: float, cap: int) -> int | None:
    after = remembered(settings, "cmfrec", peers.objective_after)
    return fewest(lambda iterations: after(g, f, iterations) <= ours * (1 + _SLACK), cap)


def _case(settings: Settings, count: int | None) -> Case:
    """The first tasks, or all. cmfrec fits the first, as a fit takes it equally long for each."""
    problem, _ = paper_size(settings)
    tasks = pairs(problem)[:count]
    first = cache(partial(matrices, problem, tasks[0]))

    def others(objectives: list[float]) -> dict[str, Side]:
        iterations = cmfrec_iterations(settings, *first(), objectives[0], CMFREC_CAP)
        side = iterating(partial(peers.cmf, *first()), iterations, CMFREC_CAP)
        if len(tasks) > 1:
            note = f"{side.note}; extrapolated from 1 of {len(tasks)} tasks"
            side = replace(side, whole=lambda seconds, _: seconds * len(tasks), note=note)
        return {"cmfrec": side}

    def check(own: list[float], theirs: dict[str, Any]) -> tuple[bool, str]:
        gap = own[0] / peers.objective(*first(), *theirs["cmfrec"]) - 1
        return gap < 1e-3, f"our objective is {gap:+.3%} from cmfrec's"

    fit = partial(our_objectives, problem, device=settings.device)
    return Case(Side(partial(fit, tasks), partial(fit, tasks[:1])), others, check)


cmf, cmf_tasks = partial(_case, count=1), partial(_case, count=None)
