"""The names of what a run measures, and which of them a sweeper may optimise."""

from collections.abc import Mapping
from typing import Any

from htl.runtime.errors import InputError

HOLDOUT_MEASURES = ("tags_map", "instances_map", "corpus_recall_at_10")
"""The ranking measures on what ``protocol.holdout`` hides. They read no test label."""
RETRIEVAL_MEASURES = ("target_query_map", "source_query_map")
"""The ranking measures on ``data.paired``. They read the test labels."""
RANKING_MEASURES = (*HOLDOUT_MEASURES, *RETRIEVAL_MEASURES)
CLASS_MEANS = ("balanced_accuracy", "macro_f1")
"""The measures of an episode in which every class counts alike."""
METRICS = ("accuracy", "error", *CLASS_MEANS, *RANKING_MEASURES)
"""The values of ``report.metric``."""
POPULARITY, VALIDATION = "popularity", "validation_accuracy"


def result_name(metric: str) -> str:
    """The key of ``results.json``, and the column of ``episodes.csv``, that a metric comes from."""
    return "accuracy" if metric == "error" else metric


def in_words(result: str) -> str:
    """A result's name in a caption or on an axis.

    Example:
        >>> [in_words(name) for name in ("balanced_accuracy", "macro_f1", "tags_map")]
        ['balanced accuracy', 'macro F1', 'tags_map']
    """
    return result if result in RANKING_MEASURES else result.replace("_", " ").replace("f1", "F1")


def sweeper_objective(hydra: Any, config: Mapping[Any, Any]) -> str | None:
    """The result that the sweeper optimises, which never reads a test label; None for a grid.

    Args:
        hydra: Hydra's own config.
        config: The sweep's or a job's config.
    """
    if hydra.sweeper._target_.endswith("BasicSweeper"):
        return None
    metric, protocol = config["report"]["metric"], config["protocol"]
    if metric in HOLDOUT_MEASURES:
        if not protocol["holdout"]:
            raise InputError(f"set protocol.holdout, to tune on report.metric={metric}")
        return metric
    if protocol["validation_classes"] is not None:
        return VALIDATION
    if metric in RETRIEVAL_MEASURES:
        fix = f"set protocol.validation_classes, or name one of {', '.join(HOLDOUT_MEASURES)}"
        raise InputError(f"report.metric={metric} reads test labels, so cannot be tuned on; {fix}")
    if not protocol["holdout"]:
        fix = "set protocol.validation_classes or protocol.holdout"
        raise InputError(f"{fix}, to avoid tuning on test labels")
    return HOLDOUT_MEASURES[0]
