"""Regression trees (CART) with rpart's pruning, as pure JAX functions."""

from jaxreg.tree.binning import Binned, bin
from jaxreg.tree.fitting import fit, fit_unpruned
from jaxreg.tree.model import Tree
from jaxreg.tree.validation import CpTable, cp_table, cross_validate_pruning

__all__ = [
    "Binned",
    "CpTable",
    "Tree",
    "bin",
    "cp_table",
    "cross_validate_pruning",
    "fit",
    "fit_unpruned",
]
