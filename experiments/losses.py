"""Each built-in loss on a corpus alone: recall of hidden entries, and time. Prints a table.

python experiments/losses.py PHOTOS
python experiments/losses.py --memory
"""

import argparse
import resource
import time
from functools import partial

import torch
from torch import nn

from htl.data import Photos
from htl.evaluation import Holdout, Popularity, hold_out, measure_ranking
from htl.factorization import (
    BPR,
    WARP,
    Huber,
    InfoNCE,
    Logistic,
    Poisson,
    Relation,
    Softmax,
    Squared,
    Weighted,
    make_cmf,
    train,
)
from htl.features import build_problem
from htl.methods import HTLIC
from htl.methods.plus.selection import best_penalty
from htl.sparse import Sparse

LOSSES = Squared, Weighted, Huber, Logistic, Poisson, Softmax, InfoNCE, BPR, WARP
MEASURE = "corpus_recall_at_10"


def recall(holdout: Holdout, loss: nn.Module, penalty: float, iterations: int = 100) -> float:
    relations = {"F": {"loss": loss}}
    method = HTLIC(tradeoff=0, penalty=penalty, relations=relations, max_iterations=iterations)
    return measure_ranking(method.ranker(holdout.visible), holdout)[MEASURE].mean


def table(root: str) -> None:
    """The penalty is chosen in fits of 15 iterations, on entries hidden among the visible ones."""
    problem, _ = build_problem(Photos(root=root).read({"bridge", "corpus"}))
    holdout = hold_out(problem, 0.25)
    inner = hold_out(holdout.visible, 0.15, seed=1)
    popular = measure_ranking(Popularity(holdout.visible), holdout)[MEASURE].mean
    print(f"On {problem.device}, where popularity has {100 * popular:.1f}\n")
    print(f"| loss | penalty | recall@10 | seconds |\n|{' --- |' * 4}")
    for loss in LOSSES:
        penalty = best_penalty(256, partial(recall, inner, loss(), iterations=15))
        start = time.perf_counter()
        value, seconds = recall(holdout, loss(), penalty), time.perf_counter() - start
        cells = f"{penalty:.3g} | {100 * value:.1f} | {seconds:.1f}"
        print(f"| {loss.__name__} | {cells} |", flush=True)


def memory() -> None:
    """One iteration of the logistic loss, on an F of the size of Zhu et al.'s."""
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
    options = parser.parse_args()
    memory() if options.memory else table(options.photos)
