"""Plots of fitted estimators. Each takes `ax=` and returns it.

An estimator may be the last step of a scikit-learn pipeline, or the best one of a search. Splits
and coefficients are then those of the transformed columns; curves keep the scale of X.
"""

from jaxreg.plot._curves import cp_curve, importance, oob_curve
from jaxreg.plot._dependence import partial_dependence
from jaxreg.plot._fits import curve, curve_and_residuals
from jaxreg.plot._linear import coefficient_path, cv_curve, diagnostics, loss_functions, residuals
from jaxreg.plot._tree import tree

__all__ = [
    "coefficient_path",
    "cp_curve",
    "curve",
    "curve_and_residuals",
    "cv_curve",
    "diagnostics",
    "importance",
    "loss_functions",
    "oob_curve",
    "partial_dependence",
    "residuals",
    "tree",
]
