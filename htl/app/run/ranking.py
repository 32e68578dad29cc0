"""A run's ranking measures: those of its method and of popularity, and their file."""

from pathlib import Path
from typing import Any

from torch import Tensor

from htl.app.components import Components
from htl.app.metrics import HOLDOUT_MEASURES, POPULARITY
from htl.app.results import QUERIES, csv_text, write_text
from htl.data import Records
from htl.evaluation import Holdout, Popularity, Queries, measure_ranking, measure_retrieval
from htl.evaluation.ranking import rows_in
from htl.methods.ranking import Ranker
from htl.problem import Problem

Measures = dict[str, Queries]


def run_ranking(
    components: Components,
    records: Records[Any],
    problem: Problem,
    labels: Tensor,
    holdout: Holdout | None,
    folder: Path,
) -> dict[str, Any]:
    """Measure the rankings, write ``ranking.csv``, and return ``ranking`` for ``results.json``."""
    paired = records.matrices.paired if records.matrices else None

    def measure(ranker: Ranker) -> Measures:
        measures = measure_ranking(ranker, holdout) if holdout else {}
        if paired is not None and components.retrieves:
            tested = slice(records.training or 0, len(labels))
            instances = rows_in(problem.target, tested)
            measures |= measure_retrieval(ranker, problem, instances, paired, labels[tested])
        return measures

    ranker = components.method.ranker(problem)
    measures, popularity = {} if ranker is None else measure(ranker), measure(Popularity(problem))
    rows = (
        (name, *row)
        for name, queries in measures.items()
        for row in zip(
            queries.ids.tolist(),
            queries.values.tolist(),
            popularity[name].values.tolist(),
            strict=True,
        )
    )
    write_text(folder / QUERIES, csv_text(("measure", "query", "value", POPULARITY), rows))
    counts = {name: len(queries.ids) for name, queries in measures.items()}
    return _means(measures) | {POPULARITY: _means(popularity), "queries": counts}


def _means(measures: Measures) -> dict[str, Any]:
    return dict.fromkeys(HOLDOUT_MEASURES) | {name: each.mean for name, each in measures.items()}
