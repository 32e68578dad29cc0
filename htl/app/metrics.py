"""The names of what a run measures, and which of them a sweeper may optimise."""

from collections.abc import Mapping
from typing import Any

from htl.runtime.errors import InputError

HOLDOUT_MEASURES = ("tags_map", "instances_map", "corpus_recall_at_10")
"""The ranking measures on what ``protocol.holdout`` hides. They read no test label."""
RETRIEVAL_MEASURES = ("target_query_map", "source_query_map")
"""The ranking measures on ``data.paired``. They read the test labels."""
RANKING_MEASURES = (*HOLDOUT_MEASURES, *RETRIEVAL_MEASURES)
METRICS = ("accuracy", "error", *RANKING_MEASURES)
"""The values of ``report.metric``."""
POPULARITY, VALIDATION = "popularity", "validation_accuracy"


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
