"""Measuring accuracy on episodes, and rankings on hidden data. No method sees a test label."""

from htl.evaluation.episodes import Episodes, Protocol
from htl.evaluation.holdout import Holdout, hold_out
from htl.evaluation.measures import Evaluation
from htl.evaluation.ranking import Popularity, Queries, measure_ranking
from htl.evaluation.retrieval import measure_retrieval
from htl.evaluation.scoring import evaluate, predict

__all__ = [
    "Episodes",
    "Evaluation",
    "Holdout",
    "Popularity",
    "Protocol",
    "Queries",
    "evaluate",
    "hold_out",
    "measure_ranking",
    "measure_retrieval",
    "predict",
]
