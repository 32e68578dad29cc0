"""The published methods, their improved versions, and the baselines."""

from htl.methods.aplsa import APLSA
from htl.methods.base import Labelled, Method, Predictor
from htl.methods.cca import CCA
from htl.methods.encoding import Encoder, EncodingMethod, Projection
from htl.methods.htlic import HTLIC
from htl.methods.htlic_plus import HTLICPlus
from htl.methods.lowerbound import Lowerbound
from htl.methods.orig import Orig
from htl.methods.pca import PCA
from htl.methods.search_image import SearchImage
from htl.methods.tag import Tag
from htl.methods.tlrisk import TLRisk
from htl.methods.tlrisk_plus import TLRiskPlus

__all__ = [
    "APLSA",
    "CCA",
    "HTLIC",
    "PCA",
    "Encoder",
    "EncodingMethod",
    "HTLICPlus",
    "Labelled",
    "Lowerbound",
    "Method",
    "Orig",
    "Predictor",
    "Projection",
    "SearchImage",
    "TLRisk",
    "TLRiskPlus",
    "Tag",
]
