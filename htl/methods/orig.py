"""Orig (Zhu et al.), which Dai et al. call Image Only and German Labels Only."""

from dataclasses import dataclass

from torch import Tensor

from htl.methods.encoding import Encoder, EncodingMethod
from htl.problem import Problem


@dataclass(kw_only=True)
class Orig(EncodingMethod):
    """The SVM on the labelled target instances alone."""

    def prepare(self, problem: Problem, tasks: Tensor) -> Encoder:
        return Encoder(problem.scaling)
