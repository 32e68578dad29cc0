"""The parts of TLRisk (Dai et al. 2008): the translator and the dissimilarities."""

from htl.translation.dissimilarities import KL, NCOS, NPCC, Dissimilarity
from htl.translation.translator import Translator

__all__ = ["KL", "NCOS", "NPCC", "Dissimilarity", "Translator"]
