"""`kernel.fit`, `kernel.loess` and `kernel.loo_error`."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any, Literal

import numpy as np
from jax import Array

from jaxreg._numerics.inputs import (
    as_float,
    as_host_float,
    as_training_data,
    check_choice,
    in_one_dtype,
    is_traced,
    without_gradient,
)
from jaxreg._numerics.sharding import mesh_of
from jaxreg._numerics.status import Status, data_status
from jaxreg._numerics.tracing import check_computed_indices
from jaxreg.kernel import (
    bandwidths,
    copies,
    distances,
    kernels,
    polynomial,
    robustness,
    shards,
    summaries,
)
from jaxreg.kernel import table as tables
from jaxreg.kernel.bookkeeping import as_jax, bookkeeping, is_eager, namespace
from jaxreg.kernel.distances import Metric, Norm
from jaxreg.kernel.extrapolation import Restraint
from jaxreg.kernel.local import Smoother
from jaxreg.kernel.model import KernelFit
from jaxreg.kernel.neighbours import Window
from jaxreg.kernel.residuals import Evaluate
from jaxreg.kernel.robustness import Robustness
from jaxreg.kernel.slabs import evaluate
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
        bandwidth = _as_bandwidth(1.0 if is_chosen else bandwidth, dtype)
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
    window, is_valid = _span_window(table, span, normalize=bool(normalize) and table.X.shape[1] > 1)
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
    X, y, weights = _as_data(X, y, weights)
    if (n_terms := polynomial.n_terms(X.shape[1], int(degree))) > MOST_TERMS:
        raise ValueError(
            f"A polynomial of degree {degree} in {X.shape[1]} columns has {n_terms:,} terms, and "
            f"the limit is {MOST_TERMS}. Lower the degree, or use fewer columns."
        )
    data = in_one_dtype(X, y, weights)
    build = tables.build if mesh_of(X) is None else shards.build
    return build(data[0], data[1], data[2], int(degree)), _data_status(*data)


def _as_data(X: Any, y: Any, weights: Any) -> tuple[Any, Any, Any]:
    """`as_training_data`, except that an eager call's NumPy arrays stay in NumPy."""
    given = (X, y) if weights is None else (X, y, weights)
    is_plain = all(type(values) is np.ndarray for values in given) and is_eager()
    if not (is_plain and X.ndim == 2 and X.size and {a.shape for a in given[1:]} == {X.shape[:1]}):
        return as_training_data(X, y, weights)
    X, y = as_host_float(X, "X"), as_host_float(y, "y").copy()  # The table keeps y and the weights.
    weights = np.ones_like(y) if weights is None else as_host_float(weights, "weights")
    return X, y, weights.astype(y.dtype)


def _data_status(X: Array, y: Array, weights: Array) -> Any:
    """The program that names a fault is compiled only for data that may have one."""
    if is_eager(X, y, weights):
        is_finite, host_weights = (
            (np.isfinite(np.asarray(a)).all() for a in (X, y, weights)),
            np.asarray(weights),
        )
        if all(is_finite) and host_weights.min() >= 0 and host_weights.any():
            return np.int32(Status.OK)
    return data_status(y, weights, X)


def _as_bandwidth(given: Any, dtype: Any) -> Any:
    is_placed = isinstance(given, Array) or is_traced(given)
    return (as_float if is_placed else as_host_float)(given, "bandwidth").astype(dtype)


@bookkeeping
def _is_positive(values: Array) -> Array:
    return ((values > 0) & (values < np.inf)).all()


def _checked(smoother: Smoother, status: Array, is_valid: Array) -> tuple[Smoother, Array]:
    level = smoother.table.level
    level, status = _blanked(
        level, status, is_valid, kernels.is_valid(smoother.kernel, level.dtype)
    )
    return replace(smoother, table=replace(smoother.table, level=level)), status


@bookkeeping
def _blanked(level: Array, status: Array, is_valid: Any, has_kernel: Any) -> tuple[Array, Array]:
    xp = namespace(level)
    status = _first_failure(
        status, xp.where(is_valid & has_kernel, 0, Status.INVALID_SETTING.value)
    )
    return xp.where(status == Status.OK.value, level, xp.nan), status


@bookkeeping
def _first_failure(status: Array, later: Any) -> Array:
    return namespace(status).where(status == Status.OK.value, later, status).astype(np.int32)


def _may_be_valid(status: Array) -> bool:
    return is_traced(status) or int(status) == Status.OK


def _finished(
    smoother: Smoother, bandwidth: Any, how: Robustness | None, status: Array, run: Evaluate
) -> KernelFit:
    n_iter: Any = 0
    if how and _may_be_valid(status):
        smoother, n_iter, settling = robustness.reweight(smoother, how, run)
        status = _first_failure(status, settling)
    n_iter = np.int32(n_iter) if isinstance(n_iter, int) else n_iter
    return KernelFit(smoother, *as_jax((bandwidth, n_iter, status)))


@bookkeeping
def _neighbour_window(table: Table, metric: Metric, n_neighbors: Any) -> tuple[Window, Array]:
    xp = namespace(table.y)
    one, k = xp.ones_like(table.level), xp.asarray(n_neighbors)
    unit = summaries.binary_scale(table.spread) if isinstance(metric, Norm) else one
    window = Window(metric, xp.ones_like(table.spread) / unit, one, k.astype(np.int32))
    return window, (k >= 1) & (k <= table.n_rows.sum()) & (k % 1 == 0)


@partial(bookkeeping, static="normalize")
def _span_window(table: Table, span: Any, normalize: bool) -> tuple[Window, Array]:
    xp, dtype, count = namespace(table.y), table.y.dtype, table.n_rows.sum()
    span, n = xp.asarray(span, dtype), count.astype(dtype)
    k = xp.clip(xp.floor(without_gradient(span) * n + 1e-5), xp.minimum(2, n), n)
    window, _ = _neighbour_window(table, distances.euclidean, k)
    if normalize:
        deviation = _trimmed_deviations(table.rows.T.copy(), table.weights > 0, (count + 9) // 10)
        # R refuses a column whose middle is constant. Here its range stands in.
        window = window._replace(stretch=1 / xp.where(deviation > 0, deviation, table.spread))
    return window._replace(radius=xp.sqrt(xp.maximum(span, 1))), _is_positive(span)


def _trimmed_deviations(columns: Array, used: Array, n_cut: Array) -> Array:
    """Without the `n_cut` least and greatest. Rows tied at either end share what is left."""
    xp, dtype, fixed = namespace(columns), columns.dtype, without_gradient(columns)
    above_least = xp.where(used, fixed - xp.where(used, fixed, xp.inf).min(1, keepdims=True), 0)

    def among_first(count: Array) -> Array:
        last = summaries.nth_least(above_least, used, count)[:, None]
        before, tied = used & (above_least < last), used & (above_least == last)
        n_before, n_tied = (rows.sum(axis=1, keepdims=True, dtype=dtype) for rows in (before, tied))
        return before + tied * ((count.astype(dtype) - n_before) / xp.maximum(n_tied, 1))

    kept = xp.maximum(among_first(used.sum() - n_cut) - among_first(n_cut), 0)
    varies = summaries.deviation(fixed, kept) > 0
    # A constant has no deviation to differentiate.
    columns = xp.where(varies[:, None], columns, xp.arange(len(used), dtype=dtype))
    return varies * summaries.deviation(columns, xp.where(varies[:, None], kept, 1))
