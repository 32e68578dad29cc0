"""The published methods, their improved versions, and the baselines."""

from htl.methods.aplsa import APLSA
from htl.methods.asif import ASIF
from htl.methods.base import Labelled, Method, Predictor
from htl.methods.baselines import PCA, Lowerbound, Orig, SearchImage, Tag
from htl.methods.cca import CCA
from htl.methods.htlic import HTLIC
from htl.methods.linear import Centroid, Logistic, SourceOnly
from htl.methods.plus.htlic import HTLICPlus
from htl.methods.plus.propagation import Propagation
from htl.methods.plus.tlrisk import TLRiskPlus
from htl.methods.svm.encoding import Encoder, EncodingMethod, Projection
from htl.methods.tlrisk import TLRisk

__all__ = [
    "APLSA",
    "ASIF",
    "CCA",
    "HTLIC",
    "PCA",
    "Centroid",
    "Encoder",
    "EncodingMethod",
    "HTLICPlus",
    "Labelled",
    "Logistic",
    "Lowerbound",
    "Method",
    "Orig",
    "Predictor",
    "Projection",
    "Propagation",
    "SearchImage",
    "SourceOnly",
    "TLRisk",
    "TLRiskPlus",
    "Tag",
]
