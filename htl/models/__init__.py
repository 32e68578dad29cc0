"""Fitted classifiers: `Model`, which is saved as one file, and scikit-learn estimators."""

from htl.models.model import Model, fit_model, load_model

__all__ = ["Model", "fit_model", "load_model"]
