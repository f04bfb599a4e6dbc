"""Fitted linear models."""

from typing import Any

from jax import Array

from jaxreg._numerics.algebra import dot
from jaxreg._numerics.compiling import compiled
from jaxreg._numerics.inputs import as_queries
from jaxreg._numerics.records import Record


class LinearFit(Record):
    """intercept + X @ coef. With several targets, `coef` has one row for each.

    It is held as its `level` at the point `origin`, the columns' mean, so that large offsets in X
    cost predictions no digits.
    """

    coef: Any
    level: Any
    origin: Any
    scale: Any  # of the residuals, for a loss that has one; otherwise 1
    collinear: Any  # the columns whose coefficients the data do not identify
    rank: Any  # of the centred columns; only a fit without an L1 penalty or bounds finds it
    n_iter: Any
    status: Any

    @property
    def intercept(self) -> Any:
        return self.level - dot(self.coef, self.origin)

    def predict(self, X: Any) -> Array:
        return _predicted(self, as_queries(X, len(self.origin)))

    def at(self, X: Any) -> Any:
        """`predict` without its checks. It keeps NumPy arrays in NumPy."""
        return dot(X - self.origin, self.coef.T) + self.level


@compiled
def _predicted(fit: LinearFit, X: Array) -> Array:
    return fit.at(X)


class Path(LinearFit):
    """One fit per penalty: row i of `coef`, and column i of a prediction, belong to `alphas[i]`."""

    alphas: Any
