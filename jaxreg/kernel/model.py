"""A fitted kernel regression, and what follows from it."""

from typing import Any

import numpy as np
from jax import Array

from jaxreg._numerics.inputs import as_queries, is_traced, without_gradient
from jaxreg._numerics.medians import NORMAL_MAD, is_collapsed
from jaxreg._numerics.records import Record
from jaxreg._numerics.status import Status
from jaxreg.kernel import copies, shards
from jaxreg.kernel import table as tables
from jaxreg.kernel.bookkeeping import as_jax, bookkeeping, in_numpy_if_eager, is_eager, namespace
from jaxreg.kernel.local import Local, Smoother
from jaxreg.kernel.residuals import Evaluate, at_rows, in_data_order, residuals
from jaxreg.kernel.slabs import evaluate
from jaxreg.kernel.summaries import median, median_magnitude, root_mean_square
from jaxreg.kernel.table import Table


class Noise(Record):
    """With L the matrix that maps y to the fitted values, and weights taken as precisions."""

    sigma: Any  # of a typical row: one of the mean weight among those of positive weight
    df: Any  # the effective degrees of freedom: the trace of L
    df_resid: Any  # the expected weighted sum of squared residuals over sigma^2, copies once


class KernelFit(Record):
    """The training rows and settings from which each prediction is computed."""

    smoother: Smoother
    bandwidth: Any  # None with `n_neighbors`
    n_iter: Any  # robustness passes
    status: Any

    def predict(self, X: Any) -> Array:
        return self.local(X).value

    def local(self, X: Any, *, with_variance: bool = False) -> Local:
        """Each query's value and slope, and whether its fit had to fall back."""
        rows = self.smoother.table.X
        X = as_queries(X, rows.shape[1])
        smoother = self._with_copies() if with_variance else self._usable()
        if len(X) and is_eager(smoother, X):
            queries = np.asarray(X).astype(rows.dtype, copy=False)
            order = tables.spatial_order(queries, np.isfinite(queries).all(axis=1))
            found = evaluate(smoother, queries[order], None, with_variance)
            found = as_jax(Local(*(tables.in_data_order(order, values) for values in found)))
        else:
            found = shards.in_any_order(smoother, X.astype(rows.dtype), with_variance)
        return found._replace(value=self._guarded(found.value), slope=self._guarded(found.slope))

    def _guarded(self, values: Array) -> Array:
        if not is_traced(values):
            return as_jax(values)
        from jaxreg._numerics.implicit import differentiable_if  # It is slow to import.

        return differentiable_if(values, self.status == Status.OK)

    def _usable(self) -> Smoother:
        table = self.smoother.table
        is_stranded = shards.is_split(table) and not shards.is_in_place(table)
        return copies.marked(shards.joined(self.smoother)) if is_stranded else self.smoother

    def _with_copies(self) -> Smoother:
        """They are looked for on demand, since predictions do not depend on them."""
        return copies.marked(self._usable())

    @property
    def robust_weights(self) -> Array:
        """The factor on each row's weight: 1 for a row that fits, down to 0 for an outlier."""
        smoother = self._usable()
        return as_jax(in_data_order(smoother.table, smoother.table.trust))

    def loo_predictions(self, run: Evaluate = evaluate) -> Array:
        """Each row's value with that row and its copies left out; NaN for a row of weight 0."""
        smoother = self._with_copies()
        return self._guarded(in_data_order(smoother.table, at_rows(smoother, run, True).value))

    def loo_error(self, run: Evaluate = evaluate) -> Array:
        """The weighted mean squared leave-one-out error."""
        smoother = self._with_copies()
        return self._guarded(_mean_square(smoother.table, at_rows(smoother, run, True).value))

    def noise(self, run: Evaluate = evaluate) -> Noise:
        """After robustness passes, sigma comes from the median residual. It has no gradient.

        It is NaN if the fit passes through every row, or a robust one through most of them.
        """
        fixed = without_gradient(self._with_copies())
        found = at_rows(fixed, run, False, with_variance=True)
        return as_jax(_noise(fixed.table, found, self.n_iter))

    def standard_error(self, found: Local, noise: Noise) -> Any:
        """Of the values in `local(X, with_variance=True)`."""
        # A fit and its loaded copy then add up their weights in the same library.
        table = in_numpy_if_eager(self.smoother.table)
        return noise.sigma * (found.variance * table.mean_weight) ** 0.5


@bookkeeping
def _mean_square(table: Table, fitted: Array) -> Array:
    squares = table.weights * residuals(table, fitted) ** 2
    return squares.sum() / table.weights.sum() + 0 * table.level


@bookkeeping
def _noise(table: Table, found: Local, n_robust_passes: Any) -> Noise:
    xp, used, dtype = namespace(table.y), table.weights > 0, table.y.dtype
    counts, scaled = used.astype(dtype), residuals(table, found.value) * table.weights**0.5
    leverage = xp.where(used & (table.trust > 0), found.leverage * table.weights * table.trust, 0)
    own_share = leverage * table.copies.n_copies.astype(dtype)
    df_resid = xp.sum(xp.where(used, 1 - 2 * own_share + table.weights * found.variance, 0))
    by_median = median_magnitude(scaled, used) / NORMAL_MAD
    by_mean = root_mean_square(scaled, counts)
    y_spread = median_magnitude(table.y - median(table.y, used), used)
    has_collapsed = is_collapsed(
        by_median / table.mean_weight**0.5,
        y_spread,
        abs(table.level),
        by_mean / table.mean_weight**0.5,
        y_spread == 0,  # which says that y is mostly one value
    )
    size = xp.where(n_robust_passes > 0, xp.where(has_collapsed, xp.nan, by_median), by_mean)
    has_freedom = df_resid > np.finfo(dtype).eps ** 0.5 * counts.sum()
    sigma = size * xp.sqrt(counts.sum() / (df_resid * table.mean_weight))
    df_resid *= table.n_observations / counts.sum()
    return Noise(xp.where(has_freedom, sigma, xp.nan), leverage.sum(), df_resid)
