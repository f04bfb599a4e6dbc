"""Ensembles of any fit."""

from jaxreg.ensemble.bagging import Bagged, bag, bootstrap_counts

__all__ = ["Bagged", "bag", "bootstrap_counts"]
