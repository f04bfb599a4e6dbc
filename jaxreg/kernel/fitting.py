"""`kernel.fit`, `kernel.loess` and `kernel.loo_error`."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxreg._numerics.compiling import compiled
from jaxreg._numerics.indexing import arange
from jaxreg._numerics.inputs import (
    as_float,
    as_training_data,
    check_choice,
    in_one_dtype,
    is_traced,
)
from jaxreg._numerics.medians import lowest_reaching
from jaxreg._numerics.precision import binary_scale, weighted_deviation
from jaxreg._numerics.sharding import mesh_of
from jaxreg._numerics.status import Status, data_status, first_failure, flag
from jaxreg._numerics.tracing import check_computed_indices
from jaxreg.kernel import bandwidths, copies, distances, kernels, polynomial, robustness, shards
from jaxreg.kernel import table as tables
from jaxreg.kernel.distances import Metric, Norm
from jaxreg.kernel.extrapolation import Restraint
from jaxreg.kernel.kernels import Kernel
from jaxreg.kernel.local import Smoother, evaluate
from jaxreg.kernel.model import KernelFit
from jaxreg.kernel.neighbours import Window
from jaxreg.kernel.residuals import Evaluate
from jaxreg.kernel.robustness import Robustness
from jaxreg.kernel.table import Table

MOST_TERMS = 256


def fit(
    X: Any,
    y: Any,
    *,
    weights: Any = None,
    bandwidth: Any = None,
    n_neighbors: Any = None,
    kernel: Callable[[Array], Array] = kernels.gaussian,
    degree: int = 1,
    metric: Callable[[Array, Array], Array] = distances.euclidean,
    robust: Literal["bisquare", "trim"] | None = None,
    robust_iterations: int | None = None,
    residuals: Literal["loo", "fitted"] = "loo",
    run: Evaluate = evaluate,
) -> KernelFit:
    """At a query q, fit a polynomial in x - q with weights w * kernel(metric(x, q) / h).

    The result is differentiable in the queries, X, y, the weights, the bandwidth, and whatever
    `kernel` and `metric` close over.

    Args:
        bandwidth: h, or one per column, by which the columns are divided.
        n_neighbors: Take for h the distance to this neighbour. With neither setting, bandwidths
            are chosen by leave-one-out error, and where the polynomial would mostly extrapolate
            noise it is drawn towards the window's mean.
        robust: Multiply each weight by a function of the row's residual e, and refit.
            "bisquare" is quartic(e / (6 median e)); "trim" keeps e up to its 95% quantile.
        robust_iterations: The number of such passes. None means until the weights settle.
        residuals: "loo" leaves each row and its copies out of its own fit; "fitted" does not,
            as in R.
        run: What evaluates the smoother. The estimators pass one that uses threads.
    """
    if bandwidth is not None and n_neighbors is not None:
        raise ValueError("Give bandwidth or n_neighbors, not both. With neither, one is chosen.")
    check_choice("residuals", residuals, ("loo", "fitted"))
    how = _robustness(robust, robust_iterations, leave_out=residuals == "loo")
    is_chosen = bandwidth is None and n_neighbors is None
    table, status = _table(X, y, weights, degree)
    dtype, p = table.y.dtype, table.X.shape[1]
    kernel, metric = kernels.as_kernel(kernel, dtype), distances.as_metric(metric, p, dtype)
    if isinstance(metric, distances.OwnMetric) and np.ndim(bandwidth) == 0:
        _check_indices(metric, X, y, weights)

    free = Restraint.none(dtype)

    def with_bandwidth(table: Table, bandwidth: Array, restraint: Restraint = free) -> Smoother:
        window = bandwidths.window_for(table, metric, bandwidth)._replace(metric=metric)
        return Smoother(table, window, kernel, restraint, degree)

    if n_neighbors is not None:
        window, is_valid = _neighbour_window(table, metric, n_neighbors)
        smoother = Smoother(table, window._replace(metric=metric), kernel, free, degree)
    else:
        bandwidth = as_float(1.0 if is_chosen else bandwidth, "bandwidth").astype(dtype)
        if bandwidth.shape not in ((), (p,)):
            raise ValueError(
                f"bandwidth has shape {bandwidth.shape}. Give a number, or one for each of {p} "
                "columns."
            )
        smoother, is_valid = with_bandwidth(table, bandwidth), _is_positive(bandwidth)
    smoother, status = _checked(smoother, status, is_valid)
    is_chosen = is_chosen and _may_be_valid(status)
    if is_chosen or (how and how.leave_out):
        smoother = copies.marked(smoother)
    if is_chosen:
        bandwidth, restraint = bandwidths.choose(smoother, run)
        smoother = with_bandwidth(smoother.table, bandwidth, restraint)
    if is_chosen and how:
        # The outliers had a say in the first choice, so choose again without them.
        rough = robustness.reweight(smoother, how._replace(n_passes=2), run)[0]
        bandwidth, restraint = bandwidths.choose(rough, run)
        smoother = with_bandwidth(smoother.table, bandwidth, restraint)
    return _finished(smoother, bandwidth, how, status, run)


def loo_error(X: Any, y: Any, **settings: Any) -> Array:
    """The weighted mean squared leave-one-out error of `fit(X, y, **settings)`."""
    return fit(X, y, **settings).loo_error()


def loess(
    X: Any,
    y: Any,
    *,
    weights: Any = None,
    span: Any = 0.75,
    degree: int = 2,
    robust_iterations: int = 0,
    normalize: bool = True,
    run: Evaluate = evaluate,
) -> KernelFit:
    """R's `loess` with `surface = "direct"`: the tricube over the nearest floor(span * n) rows.

    `normalize` divides each of several columns by its 10% trimmed deviation.
    """
    how = _robustness("bisquare", robust_iterations, leave_out=False)
    table, status = _table(X, y, weights, degree)
    window, is_valid = _span_window(table, span, bool(normalize) and table.X.shape[1] > 1)
    smoother = Smoother(table, window, kernels.tricube, Restraint.none(table.y.dtype), degree)
    smoother, status = _checked(smoother, status, is_valid)
    return _finished(smoother, None, how, status, run)


def _robustness(rule: Any, n_passes: Any, *, leave_out: bool) -> Robustness | None:
    if n_passes is not None and not (isinstance(n_passes, Integral) and int(n_passes) >= 0):
        raise ValueError(f"robust_iterations={n_passes!r} is invalid. Give a count of 0 or more.")
    if rule is None and n_passes:
        raise ValueError("robust_iterations needs a rule. Give robust='bisquare' or 'trim' too.")
    if rule is not None:
        check_choice("robust", rule, robustness.RULES)
    return (
        None
        if rule is None or n_passes == 0
        else Robustness(rule, None if n_passes is None else int(n_passes), leave_out)
    )


def _check_indices(metric: distances.OwnMetric, X: Any, y: Any, weights: Any) -> None:
    """Refuse a row at which the metric looks up an entry that does not exist."""
    if metric.function.program.has_computed_indices:
        X, _, weights = in_one_dtype(*as_training_data(X, y, weights))
        check_computed_indices(metric.function, X, X, weights, distances.CONTRACT)


def _table(X: Any, y: Any, weights: Any, degree: Any) -> tuple[Table, Array]:
    if not isinstance(degree, Integral) or degree not in (0, 1, 2):
        raise ValueError(f"degree={degree!r} is invalid. Give 0, 1 or 2.")
    X, y, weights = as_training_data(X, y, weights)
    if (n_terms := polynomial.n_terms(X.shape[1], int(degree))) > MOST_TERMS:
        raise ValueError(
            f"A polynomial of degree {degree} in {X.shape[1]} columns has {n_terms:,} terms, and "
            f"the limit is {MOST_TERMS}. Lower the degree, or use fewer columns."
        )
    data = in_one_dtype(X, y, weights)
    build = tables.build if mesh_of(X) is None else shards.build
    return build(data[0], data[1], data[2], int(degree)), data_status(data[1], data[2], data[0])


@compiled
def _is_positive(bandwidth: Array) -> Array:
    return jnp.all((bandwidth > 0) & jnp.isfinite(bandwidth))


def _checked(smoother: Smoother, status: Array, is_valid: Array) -> tuple[Smoother, Array]:
    level, status = _blanked(smoother.table.level, smoother.kernel, status, is_valid)
    return replace(smoother, table=replace(smoother.table, level=level)), status


@compiled
def _blanked(level: Array, kernel: Kernel, status: Array, is_valid: Array) -> tuple[Array, Array]:
    is_valid &= kernels.is_valid(kernel, level.dtype)
    status = first_failure(status, flag(~is_valid, Status.INVALID_SETTING))
    return jnp.where(status == Status.OK, level, jnp.nan), status


def _may_be_valid(status: Array) -> bool:
    return is_traced(status) or int(status) == Status.OK


def _finished(
    smoother: Smoother, bandwidth: Any, how: Robustness | None, status: Array, run: Evaluate
) -> KernelFit:
    n_iter: Any = 0
    if how and _may_be_valid(status):
        smoother, n_iter, settling = robustness.reweight(smoother, how, run)
        status = jnp.where(status == Status.OK, settling, status).astype(jnp.int32)
    return KernelFit(smoother, bandwidth, jnp.asarray(n_iter, jnp.int32), status)


@compiled
def _neighbour_window(table: Table, metric: Metric, n_neighbors: Any) -> tuple[Window, Array]:
    one, k = jnp.ones_like(table.level), jnp.asarray(n_neighbors)
    unit = binary_scale(table.spread) if isinstance(metric, Norm) else one
    window = Window(metric, jnp.ones_like(table.spread) / unit, one, k.astype(jnp.int32))
    return window, (k >= 1) & (k <= table.n_rows.sum()) & (k % 1 == 0)


@partial(compiled, static="normalize")
def _span_window(table: Table, span: Any, normalize: bool) -> tuple[Window, Array]:
    span, n = jnp.asarray(span, table.y.dtype), table.n_rows.sum()
    k = jnp.clip(jnp.floor(lax.stop_gradient(span) * n + 1e-5), jnp.minimum(2, n), n)
    window, _ = _neighbour_window(table, distances.euclidean, k)
    if normalize:
        counts = (table.weights > 0).astype(span.dtype)
        deviation = jax.vmap(_trimmed_deviation, (1, None, None))(table.rows, counts, (n + 9) // 10)
        # R refuses a column whose middle is constant. Here its range stands in.
        window = window._replace(stretch=1 / jnp.where(deviation > 0, deviation, table.spread))
    return window._replace(radius=jnp.sqrt(jnp.maximum(span, 1))), _is_positive(span)


def _trimmed_deviation(values: Array, counts: Array, n_cut: Array) -> Array:
    """Without the `n_cut` least and greatest. Rows tied at either end share what is left."""
    fixed, n_rows = lax.stop_gradient(values), counts.sum()
    above_least = jnp.where(counts > 0, fixed - jnp.where(counts > 0, fixed, jnp.inf).min(), 0)

    def among_first(count: Array) -> Array:
        last = lowest_reaching(above_least, counts, count)
        before, tied = counts * (above_least < last), counts * (above_least == last)
        return before + tied * (count - before.sum()) / jnp.maximum(tied.sum(), 1)

    ends = jax.vmap(among_first)(jnp.stack([n_rows - n_cut, n_cut]).astype(values.dtype))
    kept = jnp.maximum(ends[0] - ends[1], 0)
    varies = weighted_deviation(fixed, kept) > 0
    # A constant has no deviation to differentiate.
    safe = jnp.where(varies, values, arange(len(values))), jnp.where(varies, kept, 1)
    return varies * weighted_deviation(*safe)
