"""Folds and cross-validation for any fit."""

from jaxreg.selection.folds import kfold
from jaxreg.selection.validation import CrossValidation, cross_validate

__all__ = ["CrossValidation", "cross_validate", "kfold"]
