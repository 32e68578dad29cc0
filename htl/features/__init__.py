"""Feature extraction, which turns `Records` into the matrices of a `Problem`."""

from htl.features.backbones import Backbone
from htl.features.build import build_problem
from htl.features.sentences import TextEncoder
from htl.features.visual_words import VisualWords
from htl.features.weighting import TextFeatures

__all__ = ["Backbone", "TextEncoder", "TextFeatures", "VisualWords", "build_problem"]
