"""Fitted classifiers: one that is saved whole, and estimators in scikit-learn's manner."""

from htl.models.model import Model, fit_model, load_model

__all__ = ["Model", "fit_model", "load_model"]
