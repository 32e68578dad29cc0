"""The calibration error of the improved methods, without and with the unlabelled stage.

python experiments/calibration.py --photos FOLDER... --texts FOLDER...

It prints a table. A set of photos or texts is cut to the half of its target instances on which no
constant of the probabilities was chosen.
"""

import argparse
from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from pathlib import Path

import torch
from torch import Tensor

from htl import Problem, Protocol, evaluate
from htl.data import Photos, Texts
from htl.features import build_problem
from htl.methods import HTLICPlus, Propagation, TLRiskPlus
from htl.methods.base import sharing_fits
from htl.sparse import take

METHODS = {"tlrisk_plus": TLRiskPlus(), "htlic_plus": HTLICPlus(), "propagation": Propagation()}


def cells(problem: Problem, labels: Tensor, name: str, ways: int) -> Iterator[str]:
    for shots in (1, 16) if METHODS[name].needs_labels else (0, 1, 16):
        protocol = Protocol(shots=shots, ways=ways, repeats=30 if shots else 1)
        results = (
            evaluate(METHODS[name], problem, labels, replace(protocol, transductive=stage))
            for stage in (False, True)
        )
        yield "{:.3f} ({:.3f})".format(*(result.calibration_error for result in results))


def print_rows(data: Photos | Texts, names: list[str]) -> None:
    problem, labels = build_problem(
        data.read(frozenset().union(*(METHODS[n].roles for n in names)))
    )
    half = torch.arange(1, len(labels), 2, device=labels.device)
    problem, labels = replace(problem, target=take(problem.target, half)), labels[half]
    with sharing_fits():
        for name, ways in product(names, (2, len(problem.classes))):
            row = ["", *cells(problem, labels, name, ways)][-3:]
            print(
                f"| `{name}` | `{Path(data.root).name}`, {ways} | {' | '.join(row)} |", flush=True
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--photos", type=Path, nargs="*", default=[])
    parser.add_argument("--texts", type=Path, nargs="*", default=[], help="in German")
    options = parser.parse_args()
    print("| Method | Set, classes | 0 labels | 1 | 16 |\n| --- | --- | --- | --- | --- |")
    for root in options.photos:
        print_rows(Photos(root=root), list(METHODS))
    for root in options.texts:
        print_rows(Texts(root=root, target_language="german"), ["tlrisk_plus", "propagation"])
