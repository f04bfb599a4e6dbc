"""Folds, cross-validation, tuning and influence for any fit."""

from jaxreg.selection.attribution import Influence, influence
from jaxreg.selection.folds import kfold
from jaxreg.selection.tuning import Tuned, tune
from jaxreg.selection.validation import CrossValidation, cross_validate

__all__ = ["CrossValidation", "Influence", "Tuned", "cross_validate", "influence", "kfold", "tune"]
