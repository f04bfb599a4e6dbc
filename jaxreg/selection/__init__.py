"""Folds, cross-validation, tuning and influence for any fit."""

from typing import TYPE_CHECKING

from jaxreg import _lazy

if TYPE_CHECKING:
    from jaxreg.selection.attribution import Influence as Influence
    from jaxreg.selection.attribution import influence as influence
    from jaxreg.selection.folds import kfold as kfold
    from jaxreg.selection.tuning import Tuned as Tuned
    from jaxreg.selection.tuning import tune as tune
    from jaxreg.selection.validation import CrossValidation as CrossValidation
    from jaxreg.selection.validation import cross_validate as cross_validate
else:
    __getattr__, __dir__, __all__ = _lazy.exports(
        __name__,
        {
            "attribution": ["Influence", "influence"],
            "folds": ["kfold"],
            "tuning": ["Tuned", "tune"],
            "validation": ["CrossValidation", "cross_validate"],
        },
    )
