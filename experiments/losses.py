"""HTLIC under each built-in loss: accuracy, iterations and time. Prints a Markdown table.

python experiments/losses.py PHOTOS [--documents N]
python experiments/losses.py --memory
"""

import argparse
import resource
import time

import torch

from htl import evaluate
from htl.data import Photos
from htl.factorization import Huber, Logistic, Poisson, Proximal, Relation, make_cmf, train
from htl.features import build_problem
from htl.methods import HTLIC
from htl.problem.sampling import Sample
from htl.runtime.monitor import Monitor
from htl.sparse import Sparse

METHODS = {
    "loss=squared": HTLIC(),
    "loss=huber": HTLIC(loss=Huber()),
    "loss=poisson": HTLIC(loss=Poisson()),
    "loss=poisson loss.link=identity solver=prox": HTLIC(
        loss=Poisson("identity"), solver=Proximal()
    ),
    "F.loss=logistic": HTLIC(relations={"F": {"loss": Logistic()}}),
}


class Iterations(Monitor):
    def __init__(self) -> None:
        self.counts: list[int] = []

    def measure(self, name: str, values: torch.Tensor) -> None:
        self.counts += values.tolist() if name == "cmf_iterations" else []


def table(root: str, documents: int | None) -> None:
    problem, labels = build_problem(Photos(root=root).read({"bridge", "corpus"}))
    problem = problem.sampled(Sample(documents=documents))
    evaluate(HTLIC(max_iterations=1), problem, labels)  # imports and start-up stay out of the times
    print(f"On {problem.device}\n\n| loss | accuracy | iterations | seconds |\n|{' --- |' * 4}")
    for name, method in METHODS.items():
        start, listener = time.perf_counter(), Iterations()
        with listener.listening():
            accuracy = evaluate(method, problem, labels).accuracy
        iterations, seconds = (
            sum(listener.counts) / len(listener.counts),
            time.perf_counter() - start,
        )
        print(f"| `{name}` | {100 * accuracy:.1f} | {iterations:.0f} | {seconds:.1f} |", flush=True)


def memory() -> None:
    """One iteration of a loss that visits every zero, on an F of the size of Zhu et al.'s."""
    documents, tags, each = 279_500, 2_795, 65
    columns = torch.randint(tags // each, (documents, each)).add_(
        torch.arange(each) * (tags // each)
    )
    offsets, values = torch.arange(documents + 1) * each, torch.ones(documents * each)
    corpus = Sparse(offsets, columns.flatten(), values, (documents, tags))
    start = time.perf_counter()
    train(make_cmf([Relation("F", "W", "V", corpus, loss=Logistic())], rank=20), max_iterations=1)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9  # Linux counts in KiB
    print(
        f"{len(values):,} entries: {peak:.2f} GB at the peak, {time.perf_counter() - start:.0f} s"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    choice = parser.add_mutually_exclusive_group(required=True)
    choice.add_argument("photos", nargs="?")
    choice.add_argument("--memory", action="store_true")
    parser.add_argument("--documents", type=int)
    options = parser.parse_args()
    memory() if options.memory else table(options.photos, options.documents)
