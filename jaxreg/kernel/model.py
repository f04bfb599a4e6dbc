"""A fitted kernel regression, and what follows from it."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg._numerics.compiling import compiled
from jaxreg._numerics.inputs import as_queries, is_on_host, is_traced
from jaxreg._numerics.medians import NORMAL_MAD, is_collapsed, median, median_magnitude
from jaxreg._numerics.precision import root_mean_square
from jaxreg._numerics.records import Record
from jaxreg._numerics.status import Status
from jaxreg.kernel import copies, shards
from jaxreg.kernel.lists import Lists, can_list
from jaxreg.kernel.local import Local, Smoother, evaluate
from jaxreg.kernel.residuals import Evaluate, at_rows, in_data_order, residuals
from jaxreg.kernel.table import Copies, Table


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
        X = as_queries(X, rows.shape[1]).astype(rows.dtype)
        smoother = self._with_copies() if with_variance else self._usable()
        if len(X) and is_on_host(X) and can_list(smoother):
            own = Copies.none(len(X))
            found = Lists(smoother).evaluate(_in_any_order, smoother, X, own, with_variance)
            found = jax.tree.map(jnp.asarray, found)
        else:
            found = shards.in_any_order(smoother, X, with_variance)
        return found._replace(value=self._guarded(found.value), slope=self._guarded(found.slope))

    def _guarded(self, values: Array) -> Array:
        if not is_traced(values):
            return values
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
        return in_data_order(smoother.table, smoother.table.trust)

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
        fixed = lax.stop_gradient(self._with_copies())
        return _noise(fixed.table, at_rows(fixed, run, False, with_variance=True), self.n_iter > 0)

    def standard_error(self, found: Local, noise: Noise) -> Any:
        """Of the values in `local(X, with_variance=True)`."""
        return noise.sigma * (found.variance * self.smoother.table.mean_weight) ** 0.5


def _in_any_order(smoother: Smoother, X: Any, own: Any, with_variance: bool) -> Local:
    return shards.in_any_order(smoother, X, with_variance)


@compiled
def _mean_square(table: Table, fitted: Array) -> Array:
    return jnp.average(residuals(table, fitted) ** 2, weights=table.weights) + 0 * table.level


@compiled
def _noise(table: Table, found: Local, is_robust: Any) -> Noise:
    used = table.weights > 0
    counts, scaled = used.astype(table.y.dtype), residuals(table, found.value) * table.weights**0.5
    leverage = jnp.where(used & (table.trust > 0), found.leverage * table.weights * table.trust, 0)
    own_share = leverage * table.copies.n_copies
    df_resid = jnp.sum(jnp.where(used, 1 - 2 * own_share + table.weights * found.variance, 0))
    by_median, by_mean = (
        median_magnitude(scaled, counts) / NORMAL_MAD,
        root_mean_square(scaled, counts),
    )
    y_spread = median_magnitude(table.y - median(table.y, counts), counts)
    has_collapsed = is_collapsed(
        by_median / table.mean_weight**0.5,
        y_spread,
        jnp.abs(table.level),
        by_mean / table.mean_weight**0.5,
        y_spread == 0,  # which says that y is mostly one value
    )
    size = jnp.where(is_robust, jnp.where(has_collapsed, jnp.nan, by_median), by_mean)
    has_freedom = df_resid > jnp.finfo(size.dtype).eps ** 0.5 * counts.sum()
    sigma = size * jnp.sqrt(counts.sum() / (df_resid * table.mean_weight))
    df_resid *= table.n_observations / counts.sum()
    return Noise(jnp.where(has_freedom, sigma, jnp.nan), leverage.sum(), df_resid)
