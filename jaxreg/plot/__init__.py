"""Plots of fitted estimators. Each takes `ax=` and returns it."""

from jaxreg.plot._curves import cp_curve, importance, oob_curve
from jaxreg.plot._tree import tree

__all__ = ["cp_curve", "importance", "oob_curve", "tree"]
