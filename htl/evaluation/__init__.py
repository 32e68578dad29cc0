"""Drawing episodes and measuring accuracy. It keeps the test labels from the methods."""

from htl.evaluation.episodes import Episodes, Protocol
from htl.evaluation.scoring import Evaluation, evaluate, predict

__all__ = ["Episodes", "Evaluation", "Protocol", "evaluate", "predict"]
