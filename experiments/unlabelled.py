"""What the unlabelled stage changes when half of the classes are cut to 15%. Prints a table.

python experiments/unlabelled.py --photos FOLDER... --texts FOLDER --webis FOLDER
"""

import argparse
from dataclasses import replace
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from htl import Problem, Protocol
from htl.data import Photos, Texts, Webis
from htl.evaluation import predict
from htl.features import build_problem
from htl.methods import TLRiskPlus
from htl.sparse import take

ROLES = {"bridge", "source"}


def scores(problem: Problem, labels: Tensor, protocol: Protocol) -> Tensor:
    """The accuracy and the mean recall over classes, in percent."""
    tasks = protocol.list_tasks(problem.classes, labels.bincount().tolist())
    episodes = protocol.draw(problem.classes, labels, labels.new_tensor(tasks))
    right = predict(TLRiskPlus(), problem, episodes) == episodes.labels[:, None]
    right, tested = (right & episodes.testing).float(), episodes.testing.float()
    members = F.one_hot(episodes.labels.clamp_min(0)).float()
    recalls = (right @ members) / (tested @ members)
    return 100 * torch.stack([(right.sum(2) / tested.sum(2)).mean(), recalls.nanmean()])


def row(name: str, problem: Problem, labels: Tensor, protocol: Protocol) -> None:
    cells, rows = [], torch.arange(len(labels), device=labels.device)
    for half in (0, 1):
        kept = rows[(labels % 2 != half) | (rows % 20 < 3)]
        data = replace(problem, target=take(problem.target, kept)), labels[kept]
        gain = scores(*data, replace(protocol, transductive=True)) - scores(*data, protocol)
        cells.append("{:+.1f}, {:+.1f}".format(*gain.tolist()))
    print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--photos", type=Path, nargs="*", default=[])
    parser.add_argument("--texts", type=Path, nargs="*", default=[], help="in German")
    parser.add_argument("--webis", type=Path)
    options = parser.parse_args()
    print("| Accuracy, mean recall | Even classes cut | Odd classes cut |\n| --- | --- | --- |")
    sets = [Photos(root=root) for root in options.photos]
    for data in [*sets, *(Texts(root=root, target_language="german") for root in options.texts)]:
        built = build_problem(data.read(ROLES))
        for ways in (2, "all"):
            row(f"`{Path(data.root).name}`, {ways} ways", *built, Protocol(shots=1, ways=ways))
    for pair in ("de-books", "de-dvd", "de-music", "jp-books") if options.webis else ():
        records = Webis(root=options.webis, pair=pair).read(ROLES)
        row(f"Webis {pair}", *build_problem(records, transductive=True), Protocol(training=0))
