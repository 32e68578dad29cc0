"""Small inputs that several test modules share."""

import json
from functools import partial
from pathlib import Path

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from htl import Bridge, Problem, Source
from htl.factorization import (
    BPR,
    L1,
    WARP,
    Exact,
    Huber,
    InfoNCE,
    Laplacian,
    Logistic,
    Poisson,
    Proximal,
    Softmax,
    Squared,
    TorchOptimizer,
    Weighted,
)
from htl.features import VisualWords
from htl.methods import (
    APLSA,
    ASIF,
    CCA,
    HTLIC,
    PCA,
    Centroid,
    HTLICPlus,
    Lowerbound,
    Orig,
    Propagation,
    SearchImage,
    Tag,
    TLRisk,
    TLRiskPlus,
)
from htl.methods import Logistic as LogisticRegression
from htl.methods.htlic import cooccurrence
from htl.translation import KL, NPCC

ROOT = Path(__file__).parents[1]
SMALL = VisualWords(words=32, longer_side=96, sample=4000, iterations=5)
SMALL_OVERRIDES = (
    "features.words=32",
    "features.longer_side=96",
    "features.sample=4000",
    "features.iterations=5",
)

# Users get float32, which takes other kernels than float64 does.
BOTH_PRECISIONS = pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=["32", "64"])

LOSSES = {
    "squared": Squared(),
    "huber": Huber(),
    "poisson": Poisson(),
    "poisson-identity": Poisson("identity"),
    "logistic": Logistic(),
    "weighted": Weighted(),
}
ROW_LOSSES = {
    "softmax": Softmax(),
    "infonce": InfoNCE(batch_rows=16),
    "infonce-learned": InfoNCE(0.5, learn_temperature=True),
    "bpr": BPR(),
    "warp": WARP(),
}

METHODS = {
    "orig": Orig(),
    "pca": PCA(rank=4),
    "pca-all": PCA(rank=4, bridge="all"),
    "tag": Tag(neighbours=5),
    "tag-all": Tag(neighbours=5, bridge="all"),
    "search_image": SearchImage(),
    "lowerbound": Lowerbound(),
    "htlic": HTLIC(rank=4),
    "htlic-all": HTLIC(rank=4, bridge="all", solver=Exact(), start="random", max_iterations=5),
    "htlic-cg": HTLIC(
        rank=3, max_iterations=2, loss=Huber(), factors={"V": {"regularizer": Laplacian()}}
    ),
    "htlic-prox": HTLIC(
        rank=3,
        max_iterations=2,
        solver=Proximal(),
        relations={"F": {"zeros": 0}},
        factors={"U": {"regularizer": L1(0.1)}},
    ),
    "htlic-adam": HTLIC(
        rank=3,
        max_iterations=2,
        loss=Poisson(),
        solver=TorchOptimizer(partial(torch.optim.SGD, lr=0.001), batch_rows=30),
    ),
    "tlrisk_plus": TLRiskPlus(),
    "htlic_plus": HTLICPlus(rank=4),
    "htlic_plus-all": HTLICPlus(rank=4, bridge="all", without="kernel"),
    "htlic-rows": HTLIC(
        rank=3,
        max_iterations=2,
        relations={
            "G": {"loss": InfoNCE(learn_temperature=True), "column_bias": True},
            "F": {"loss": Softmax(), "row_bias": True},
        },
    ),
    "propagation": Propagation(),
    "centroid": Centroid(),
    "logistic": LogisticRegression(),
    "asif": ASIF(),
    "asif-few": ASIF(kept_anchors=7, exponent=2),
    "cca": CCA(rank=4),
    "aplsa": APLSA(rank=4),
    "tlrisk": TLRisk(),
    "tlrisk-kl": TLRisk(dissimilarity=KL(), images_per_word=3, prior={"a": 1.1}),
    "tlrisk-npcc": TLRisk(dissimilarity=NPCC(), bridge="all", words_per_class=None),
}


def counts(*shape, density=0.5, seed=0):
    """Random float64 counts from 0 to 4."""
    generator = torch.Generator().manual_seed(seed)
    values = torch.randint(1, 5, shape, generator=generator)
    return (values * (torch.rand(shape, generator=generator) < density)).double()


def small_problem(kind="tagged_targets", sparse=False, device="cpu", dtype=torch.float64):
    """Four classes of unequal sizes, each with columns that it favours in both spaces."""

    def rows(labels, width, seed, as_sparse=True):
        favoured = torch.arange(width) % 4 == labels[:, None]
        matrix = counts(len(labels), width, density=0.4, seed=seed)
        matrix += favoured * counts(len(labels), width, seed=seed + 10)
        matrix = matrix.to(device, dtype)
        return matrix.to_sparse_coo() if as_sparse else matrix

    labels = torch.arange(4).repeat_interleave(torch.tensor([12, 15, 9, 14]))
    bridge_labels, source_labels = torch.arange(42) % 4, torch.arange(24) % 4
    matches = bridge_labels == torch.arange(4)[:, None]
    matches[0, 1], matches[:, 2] = True, False  # one row of two classes, and one of none
    bridge = Bridge(
        rows(bridge_labels, 14, 1, sparse), rows(bridge_labels, 18, 2), kind, matches.to(device)
    )
    source = Source(rows(source_labels, 18, 3), source_labels.to(device))
    corpus = (counts(60, 18, density=0.2, seed=4) > 0).to(device, dtype).to_sparse_coo()
    problem = Problem(tuple("abcd"), rows(labels, 14, 5, sparse), bridge, source, corpus)
    return problem, labels.to(device)


def assert_equal_to_naive(ours, expected):
    """Up to the rounding of our dtype, where the expected values are in float64."""
    tolerance = 1e-5 if ours.dtype == torch.float32 else 1e-9
    expected = torch.as_tensor(expected, dtype=torch.float64)
    torch.testing.assert_close(ours.double(), expected, rtol=tolerance, atol=tolerance)


def htlic_module(method, problem, tasks):
    return method.module(problem, cooccurrence(problem, problem.bridge_rows(tasks, method.bridge)))


def write_texts(folder, **files):
    """A tiny English-to-German data folder, with the given files in place of its own."""
    folder.mkdir(parents=True, exist_ok=True)
    sport = ["Der Ball im Tor", "Tor und Spiel", "Das Spiel mit dem Ball", "Ball, Tor, Rechner"]
    tech = ["Rechner im Netz", "Netz und Daten", "Daten auf dem Rechner", "Netz, Daten, Spiel"]
    rows = [f'sport,"{text}"' for text in sport] + [f'tech,"{text}"' for text in tech]
    tables = {
        "target": "\n".join(["label,text", *rows]),
        "bridge": "source,target\nball,Ball (m)\ngoal,Tor\ncomputer,Rechner[Noun]\nnetwork,Netz",
        "source": "label,text\nsport,goals and a ball today\ntech,computers in networks",
    }
    for name, content in (tables | files).items():
        (folder / f"{name}.csv").write_text(content, encoding="utf-8")
    return folder


def results(folder="run"):
    return json.loads(Path(folder, "results.json").read_text("utf-8"))


def events(folder="run"):
    return EventAccumulator(str(folder)).Reload()


def curve(folder, tag):
    return {event.step: event.value for event in events(folder).Scalars(tag)}
