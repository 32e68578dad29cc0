"""Seconds for each estimator and loss to fit and predict, on tiny inputs and on very wide ones.

    python experiments/estimators.py [--only INPUT]

Each fits three labelled instances of every class, and labels the whole target. A loss is put on
HTLIC's F, cut to 2,000 documents, for three iterations.
"""

import argparse
import time

import synthetic

import htl
from htl.factorization import Huber, Logistic, Poisson, Squared

NAMES = "Orig PCA Tag SearchImage CCA APLSA TLRisk HTLIC TLRiskPlus HTLICPlus".split()
ESTIMATORS = {name: (getattr(htl, name), {}) for name in NAMES} | {
    loss.__name__: (htl.HTLIC, {"max_iterations": 3, "relations": {"F": {"loss": loss()}}})
    for loss in (Squared, Huber, Poisson, Logistic)
}


def times(sizes: dict[str, int]) -> str:
    problem, labels = synthetic.problem(**sizes)
    known, found = slice(3 * len(problem.classes)), []
    data = {
        "bridge_target": problem.bridge.target.numpy(),
        "bridge_source": synthetic.to_scipy(problem.bridge.source),
        "bridge_labels": labels.numpy(),
        "bridge_kind": "tagged_targets",
        "source": synthetic.to_scipy(problem.source.documents),
        "source_labels": problem.source.labels.numpy(),
        "corpus": synthetic.to_scipy(problem.corpus),
    }
    for name, (kind, settings) in ESTIMATORS.items():
        own = data | settings | ({"corpus": data["corpus"][:2000]} if settings else {})
        start = time.perf_counter()
        kind(**own).fit(problem.target[known], labels[known]).predict(problem.target)
        found.append(f"{name} {time.perf_counter() - start:.2f}")
    return ", ".join(found)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--only", choices=synthetic.WIDE, action="append")
    inputs = parser.parse_args().only or synthetic.WIDE
    times(synthetic.WIDE["tiny"])  # imports stay out of the times
    for name in inputs:
        print(f"{name}: {times(synthetic.WIDE[name])}", flush=True)
