"""`linear.fit` and `linear.path`."""

from dataclasses import replace
from functools import partial
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxreg import losses
from jaxreg._numerics.compiling import compiled
from jaxreg._numerics.indexing import arange
from jaxreg._numerics.inputs import (
    as_float,
    as_host_float,
    as_scale,
    as_target,
    as_training_matrix,
    in_one_dtype,
    is_traced,
    refuse_misaligned,
    without_gradient,
)
from jaxreg._numerics.penalty import Penalty
from jaxreg._numerics.status import Status, data_status, first_failure, flag
from jaxreg.linear import penalized, piecewise, reweighting, squared
from jaxreg.linear.direct import NEEDS_QR
from jaxreg.linear.model import LinearFit, Path
from jaxreg.linear.penalized import MAX_ITER
from jaxreg.linear.programs import whole_table
from jaxreg.linear.rows import Chunk, DeviceRows, Rows
from jaxreg.linear.scaling import problem_of
from jaxreg.linear.squared import Method
from jaxreg.losses import Loss, PiecewiseLinear, Squared

_SQUARED = Squared()


def fit(
    X: Any,
    y: Any,
    *,
    weights: Any = None,
    l1: Any = None,
    l2: Any = None,
    loss: Any = _SQUARED,
    scale: Any | Literal["mad"] = "mad",
    bounds: tuple[Any, Any] | None = None,
    intercept: bool = True,
    max_iter: Any = MAX_ITER,
    max_active: int | None = None,
) -> LinearFit:
    """Minimise sum(w s^2 loss(r / s)) / sum(w) + sum(l1 |b|) + sum(l2 b^2) / 2 within `bounds`.

    The result is differentiable in X, y, the weights, penalties, bounds, scale and the loss's
    parameters. The intercept is neither penalised nor bounded.

    Args:
        y: One value per row, or (rows, targets).
        l1, l2, bounds: Numbers, or one value per column. Either bound may be None.
        loss: One of `jaxreg.losses`, or a differentiable function of one residual.
        scale: s, or "mad" for the weighted median |r| / 0.6745, solved jointly. Squared and
            piecewise-linear losses ignore it.
        max_active: With more columns than rows, the room for non-zero coefficients. Outside `jit`
            it grows as needed.
    """
    X, Y, weights, is_single = _as_data(X, y, weights)
    penalty = make_penalty(X, l1, l2, bounds)
    loss = losses.as_loss(loss, X.dtype)
    scale = as_scale(scale)
    method = squared.method_for(X.shape, penalty, max_active, loss.redescends(X.dtype))
    arguments = X, Y, weights, penalty, loss, scale, intercept
    known = *without_gradient(arguments), max_iter
    # QR and the SVD double a program's size, and few tables need them.
    found = solve(*known, method=replace(method, has_qr=is_traced(known)))
    if is_traced(arguments):
        found = _differentiable(
            found,
            X,
            Y,
            weights,
            penalty,
            loss,
            scale,
            intercept,
        )
    return _single_target(found) if is_single else found


def path(
    X: Any,
    y: Any,
    *,
    weights: Any = None,
    l1_ratio: Any = 1.0,
    alphas: Any = None,
    penalty_factor: Any = None,
    bounds: tuple[Any, Any] | None = None,
    intercept: bool = True,
    max_iter: Any = MAX_ITER,
    max_active: int | None = None,
) -> Path:
    """Least-squares fits with l1 = alpha f l1_ratio and l2 = alpha f (1 - l1_ratio), warm-started.

    f is `penalty_factor`. By default there are 100 alphas, from the least that zeroes every
    penalised coefficient down to 1e-3 of it, or 1e-2 with more columns than rows. Gradients hold
    that grid fixed.
    """
    X, Y, weights, is_single = _as_data(X, y, weights)
    if not is_single:
        raise ValueError("A path has one target. Use jax.vmap for several.")
    factor = 1.0 if penalty_factor is None else _per_column(X, penalty_factor, "penalty_factor")
    unit = make_penalty(X, factor * l1_ratio, factor * (1 - l1_ratio), bounds)
    alphas = None if alphas is None else _as_alphas(alphas, X.dtype)
    arguments = X, Y, weights, unit, alphas, intercept
    has_free_columns = is_traced(factor) or not np.all(factor)

    def run(method: Method) -> Path:
        return _solve_path(
            *without_gradient(arguments),
            max_iter,
            max_active=method.max_active,
            has_free_columns=has_free_columns,
        )

    found = squared.as_needed(run, squared.method_for(X.shape, unit, max_active), X.shape[1])
    if not is_traced(arguments):
        return found
    alphas = found.alphas if alphas is None else alphas
    each = unit.times(alphas[:, None])
    return replace(
        _differentiable(found, X, Y, weights, each, _SQUARED, None, intercept), alphas=alphas
    )


def make_penalty(X: Any, l1: Any, l2: Any, bounds: tuple[Any, Any] | None) -> Penalty:
    if bounds is not None and (not isinstance(bounds, tuple | list) or len(bounds) != 2):
        raise ValueError(f"bounds={bounds!r} is invalid. Give (lower, upper).")
    given = l1, l2, *(bounds or (None, None))
    names, defaults = ("l1", "l2", "the lower bound", "the upper bound"), (0, 0, -np.inf, np.inf)
    return Penalty(
        *(
            _per_column(X, default if value is None else value, name)
            for value, default, name in zip(given, defaults, names, strict=True)
        )
    )


def single_target(found: LinearFit) -> LinearFit:
    return replace(
        found, coef=found.coef[0], level=found.level[0], scale=found.scale.reshape(-1)[0]
    )


_single_target = compiled(single_target)


def _per_column(X: Any, values: Any, name: str) -> Any:
    library: Any = jnp if is_traced(values) else np
    values = library.asarray(values, X.dtype)
    if values.shape not in ((), X.shape[1:]):
        raise ValueError(
            f"{name} has shape {values.shape}. "
            f"Give a number, or one for each of {X.shape[1]} columns."
        )
    return library.broadcast_to(values, X.shape[1:])


def _as_alphas(alphas: Any, dtype: Any) -> Any:
    if is_traced(alphas):
        return jnp.atleast_1d(as_float(alphas, "alphas")).astype(dtype)
    return np.atleast_1d(as_host_float(alphas, "alphas")).astype(dtype)


def _as_data(X: Any, y: Any, weights: Any) -> tuple[Array, Array, Array, bool]:
    refuse_misaligned(X=X, y=y, weights=weights)
    X, y = as_training_matrix(X), as_float(y, "y")
    _, weights = as_target(y[:, 0] if y.ndim == 2 and y.size else y, weights, len(X))
    X, y, weights = in_one_dtype(X, y, weights)
    return X, y, weights, y.ndim == 1


def _checked(found: Any, Y: Array, weights: Array, settings_are_valid: Any) -> Any:
    invalid = first_failure(
        data_status(Y.sum(axis=1), weights),
        flag(~settings_are_valid, Status.INVALID_SETTING),
        flag(found.status == Status.INVALID_X, Status.INVALID_X),
    )
    coef, level = (jnp.where(invalid == Status.OK, a, jnp.nan) for a in (found.coef, found.level))
    return replace(found, coef=coef, level=level, status=first_failure(invalid, found.status))


def solve_rows(
    rows: Rows,
    penalty: Penalty,
    loss: Loss,
    scale: Any,
    intercept: Any,
    max_iter: Any,
    *,
    method: Method,
) -> LinearFit:
    """Only squared loss takes several targets at once."""
    if isinstance(loss, Squared):
        return squared.solve(rows, problem_of(rows, intercept), penalty, False, method, max_iter)
    if isinstance(loss, PiecewiseLinear):
        return piecewise.solve(rows, penalty, loss, intercept, max_iter, method)
    return reweighting.solve(rows, penalty, loss, scale, intercept, max_iter, method)


def solve(X: Any, *arguments: Any, method: Method) -> LinearFit:
    """`_solve` with the same arguments, and outside `jit` again if the `method` falls short."""
    return squared.as_needed(
        lambda method: _solve(X, *arguments, method=method), method, X.shape[1]
    )


@partial(whole_table, static="method")
def _solve(
    X: Array,
    Y: Array,
    weights: Array,
    penalty: Penalty,
    loss: Loss,
    scale: Any,
    intercept: Any,
    max_iter: Any,
    *,
    method: Method,
) -> LinearFit:
    """The fit of each column of Y, without gradients."""
    Y = Y.reshape(len(X), -1)
    weights = weights / jnp.where(weights.max() > 0, weights.max(), 1)

    def of_target(y: Array) -> LinearFit:
        return solve_rows(
            DeviceRows(X, y[:, None], weights),
            penalty,
            loss,
            scale,
            intercept,
            max_iter,
            method=method,
        )

    if isinstance(loss, Squared) or Y.shape[1] == 1:
        found = solve_rows(
            DeviceRows(X, Y, weights), penalty, loss, scale, intercept, max_iter, method=method
        )
    else:
        each = lax.map(of_target, Y.T)
        origin = each.origin[0]
        level = jax.vmap(lambda fit: fit.at(origin[None])[0, 0])(each)
        needs_qr = jnp.any(each.status == NEEDS_QR)
        status = jnp.where(needs_qr, NEEDS_QR, first_failure(each.status))
        found = LinearFit(
            each.coef[:, 0],
            level,
            origin,
            each.scale,
            each.collinear.any(axis=0),
            each.rank.min(),
            each.n_iter.max(),
            status,
        )
    return _checked(
        found, Y, weights, penalty.is_valid() & loss.is_valid() & (scale is None or scale > 0)
    )


@partial(whole_table, static=("max_active", "has_free_columns"))
def _solve_path(
    X: Array,
    Y: Array,
    weights: Array,
    unit: Penalty,
    alphas: Array | None,
    intercept: Any,
    max_iter: Any,
    *,
    max_active: int,
    has_free_columns: bool,
) -> Path:
    Y = Y[:, None]
    problem = problem_of(DeviceRows(X, Y, weights), intercept)
    if alphas is None:
        top = penalized.largest_alpha(
            problem, unit, False, max_active=max_active, has_free_columns=has_free_columns
        )
        alphas = top * jnp.geomspace(1, 1e-2 if X.shape[1] > len(X) else 1e-3, 100, dtype=X.dtype)
    found = penalized.solve_path(
        problem, unit, False, alphas, jnp.zeros_like(unit.l1), max_iter, max_active=max_active
    )
    found = _checked(found, Y, weights, unit.is_valid())
    return Path(**vars(found), alphas=alphas)


@compiled
def _differentiable(
    found: Any,
    X: Array,
    Y: Array,
    weights: Array,
    penalties: Penalty,
    loss: Loss,
    scale: Any,
    intercept: Any,
) -> Any:
    """`penalties` has a row for each row of coefficients, and Y a column, or else just one."""
    from jaxreg.linear import gradients  # It needs equinox, which takes long to import.

    Y = Y.reshape(len(X), -1)
    problem = problem_of(DeviceRows(*lax.stop_gradient((X, Y, weights))), intercept)
    targets = arange(len(found.coef)) % Y.shape[1]
    scales = jnp.broadcast_to(found.scale, found.level.shape)

    def one(row: tuple[Any, ...]) -> tuple[Array, ...]:
        coef, level, found_scale, target, penalty = row
        fit = LinearFit(coef, level, found.origin, found_scale, None, None, None, found.status)
        fit = gradients.differentiable(
            fit, Chunk(X, Y, weights), problem, target, penalty, loss, scale, intercept
        )
        return fit.coef, fit.level, fit.scale

    penalties = jax.tree.map(lambda a: jnp.broadcast_to(a, found.coef.shape), penalties)
    rows = found.coef, found.level, scales, targets, penalties
    if len(targets) == 1:  # A loop is dear to differentiate, even of one step.
        coef, level, scales = (a[None] for a in one(jax.tree.map(lambda a: a[0], rows)))
    else:
        coef, level, scales = lax.map(one, rows)
    return replace(
        found, coef=coef, level=level, scale=found.scale if isinstance(loss, Squared) else scales
    )
