"""Ensembles of any fit."""

from jaxreg.ensemble.bagging import Bagged, bag
from jaxreg.ensemble.bootstrap import bootstrap_counts
from jaxreg.ensemble.stacking import Stacked, stack

__all__ = ["Bagged", "Stacked", "bag", "bootstrap_counts", "stack"]
