"""Episodes and accuracy. Only this package sees the target's labels."""

from htl.evaluation.episodes import Episodes, Protocol
from htl.evaluation.scoring import Evaluation, evaluate, predict

__all__ = ["Episodes", "Evaluation", "Protocol", "evaluate", "predict"]
