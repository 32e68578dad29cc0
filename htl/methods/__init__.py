"""The published methods and their baselines."""

from htl.methods.base import Labelled, Method, Predictor
from htl.methods.encoding import Encoder, EncodingMethod, Projection
from htl.methods.htlic import HTLIC
from htl.methods.lowerbound import Lowerbound
from htl.methods.orig import Orig
from htl.methods.pca import PCA
from htl.methods.search_image import SearchImage
from htl.methods.tag import Tag
from htl.methods.tlrisk import TLRisk

__all__ = [
    "HTLIC",
    "PCA",
    "Encoder",
    "EncodingMethod",
    "Labelled",
    "Lowerbound",
    "Method",
    "Orig",
    "Predictor",
    "Projection",
    "SearchImage",
    "TLRisk",
    "Tag",
]
