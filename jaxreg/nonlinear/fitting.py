"""`nonlinear.fit` and `nonlinear.fit_many`."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreg import losses
from jaxreg._numerics.compiling import compiled, is_outermost
from jaxreg._numerics.inputs import (
    as_float,
    as_scale,
    as_training_data,
    in_one_dtype,
    is_on_host,
    is_traced,
    without_gradient,
)
from jaxreg._numerics.loops import repeat
from jaxreg._numerics.tracing import check_computed_indices, trace
from jaxreg.nonlinear import batches, parameters
from jaxreg.nonlinear.marquardt import State
from jaxreg.nonlinear.model import NonlinearFit, Solution, solution_of
from jaxreg.nonlinear.parameters import Layout, OfVector
from jaxreg.nonlinear.problem import Case, Task

Model = Callable[[Any, Array], Array]
MAX_ITER, MAX_OPTIMIZER_STEPS = 2000, 10_000
_MOST_PARAMETERS, _MOST_READ_ON_HOST = 2000, 1 << 16
_SQUARED = losses.Squared()
_solution_of = compiled(solution_of)


def fit(
    model: Model,
    init: Any,
    X: Any,
    y: Any,
    *,
    weights: Any = None,
    l1: Any = None,
    l2: Any = None,
    loss: Any = _SQUARED,
    scale: Any | Literal["mad"] = "mad",
    bounds: Any = None,
    fixed: Any = None,
    max_iter: Any = None,
    optimizer: Any = None,
    batch_size: int | None = None,
    key: Array | None = None,
) -> NonlinearFit:
    """Minimise sum(w s^2 loss(r / s)) / sum(w) + sum(l1 |b|) + sum(l2 b^2) / 2, from `init`.

    r is y - model(b, x), and `loss` and `scale` are as in `linear.fit`. The result is
    differentiable in the data, the settings, and whatever `model` closes over.

    Args:
        model: Predicts one row, with `jax.numpy`.
        init: Any pytree of numbers.
        l1, l2, bounds: Numbers, one value per parameter, or pytrees like `init`, in which keys
            may be left out. `bounds` is (lower, upper), or a dict of such pairs.
        fixed: The names of parameters that keep their starting values, or a pytree of flags.
        max_iter: The most steps of each attempt, or of the `optimizer`.
        optimizer: An optax optimiser, in place of Levenberg-Marquardt. With `batch_size`, each
            step sees that many rows, drawn by `key`.
    """
    X, y, weights = as_training_data(X, y, weights)
    if max_iter is None:
        max_iter = default_max_iter(optimizer)
    layout = parameters.layout_of(init)
    start = layout.ravel(init, jnp.result_type(X, y))
    task, case = prepare(
        model, layout, start, X, y, weights, l1, l2, loss, scale, bounds, fixed, max_iter
    )
    if optimizer is None and batch_size is None:
        found = solve(*without_gradient((task, case)))
    else:
        found = descend(
            without_gradient(task), without_gradient(case), key, optimizer, batch_size, layout
        )
    if is_traced(task, case):
        found = _differentiable(found, task, case)
    return as_fit(found, task, case, layout)


def fit_many(
    model: Model,
    inits: Any,
    X: Any,
    y: Any,
    *,
    weights: Any = None,
    l1: Any = None,
    l2: Any = None,
    loss: Any = _SQUARED,
    scale: Any | Literal["mad"] = "mad",
    bounds: Any = None,
    fixed: Any = None,
    max_iter: Any = MAX_ITER,
) -> NonlinearFit:
    """`fit` for many curves or many starts. Unlike under `vmap`, a slow fit holds up no other.

    Each leaf of `inits` has a first axis of one entry per fit, or of 1 for a common start. X, y
    and `weights` are shared, or have such an axis too.
    """
    X, y = as_float(X, "X"), as_float(y, "y")
    weights = jnp.ones(y.shape[-1:], y.dtype) if weights is None else as_float(weights, "weights")
    weights = weights.astype(y.dtype)
    layout = parameters.layout_of(inits, 1)
    leading = [np.shape(leaf)[:1] for leaf in jax.tree.leaves(inits) if not callable(leaf)]
    counts = [a.shape[:-ndim] for a, ndim in ((X, 2), (y, 1), (weights, 1)) if a.ndim > ndim]
    counts = sorted({*counts, *({*leading} - {(1,)})}) or [(1,)]
    n_rows = {X.shape[-2:-1], y.shape[-1:], weights.shape[-1:]}
    if (
        len(counts) > 1
        or len(counts[0]) != 1
        or len({*leading}) > 1
        or len(n_rows) > 1
        or not y.size
    ):
        raise ValueError(
            f"The shapes do not agree: X {X.shape}, y {y.shape}, weights {weights.shape}, and "
            f"inits starting with {leading}. Give X as ([fits,] rows, columns), y and weights as "
            "([fits,] rows), and every start with a first axis of the fits or of 1."
        )
    start = layout.ravel(inits, jnp.result_type(X, y), 1)
    start = (jnp if is_traced(start) else np).broadcast_to(start, (*counts[0], layout.size))
    task, case = prepare(
        model, layout, start, X, y, weights, l1, l2, loss, scale, bounds, fixed, max_iter
    )
    found = solve(*without_gradient((task, case)))
    if is_traced(task, case):
        found = jax.vmap(_differentiable, (0, None, batches.axes_of(case)))(found, task, case)
    return as_fit(found, task, case, layout)


def _differentiable(found: Solution, task: Task, case: Case) -> Solution:
    from jaxreg.nonlinear import gradients  # It needs equinox, which takes long to import.

    return gradients.differentiable(found, task, case)


def default_max_iter(optimizer: Any) -> int:
    return MAX_ITER if optimizer is None else MAX_OPTIMIZER_STEPS


def prepare(
    model: Model,
    layout: Layout,
    start: Any,
    X: Any,
    y: Any,
    weights: Any,
    l1: Any,
    l2: Any,
    loss: Any,
    scale: Any,
    bounds: Any,
    fixed: Any,
    max_iter: Any,
) -> tuple[Task, Case]:
    X, y, weights = in_one_dtype(X, y, weights)
    dtype, p = X.dtype, X.shape[-1]
    contract = f"model(params, x) must map one row x of shape ({p},) to one number"
    traced = trace(OfVector(model, layout), ((layout.size,), (p,)), dtype, contract)
    penalty = parameters.penalty_of(layout, start, l1, l2, bounds, fixed, dtype)
    if traced.program.has_computed_indices:
        first = jnp.clip(start, penalty.lower, penalty.upper)[..., None, :]
        check_computed_indices(traced, first, X, weights, contract)
    loss = losses.as_loss(loss, dtype)
    task = Task(
        traced,
        loss,
        as_scale(scale),
        max_iter,
        penalty.has_corners(),
        loss.redescends(dtype),
        uses_qr=False,
        mends=True,
    )
    case = Case(X, y, weights, start, penalty)
    # Traced data cannot choose a program, and gradients need the normal equations in any case.
    if is_outermost() and not is_traced(task, case) and _has_offset(X, weights):
        task = replace(task, uses_qr=True)
    return task, case


def _has_offset(X: Array, weights: Array) -> bool:
    """Whether a column, like one of timestamps, varies little for its size."""
    if X.size <= _MOST_READ_ON_HOST and is_on_host(X, weights):
        return bool(_offset_columns(np.asarray(X), np.asarray(weights), np))
    return bool(_offset_columns_on_device(X, weights))


def _offset_columns(X: Any, weights: Any, library: Any = jnp) -> Any:
    live = weights[..., None] > 0
    high = library.where(live, X, -np.inf).max(axis=-2)
    low = library.where(live, X, np.inf).min(axis=-2)
    return ((low < high) & (high - low < np.finfo(X.dtype).eps ** 0.2 * abs(high))).any()


_offset_columns_on_device = compiled(_offset_columns)


def solve(task: Task, case: Case) -> Solution:
    if case.start.shape[-1] > _MOST_PARAMETERS:
        raise ValueError(
            f"Levenberg-Marquardt takes up to {_MOST_PARAMETERS:,} parameters, and the model has "
            f"{case.start.shape[-1]:,}. Pass an optimizer, such as optax.adam(0.01)."
        )
    first = batches.start(task, case)

    def last_state(task: Task) -> State:
        return repeat(batches.goes_on, partial(batches.advance, task, case), first, (task, case))

    # Few models need their slopes mended, and the code for it is a fifth of the solver's.
    if case.start.ndim == 1 and not is_traced(first, task, case):
        state = last_state(replace(task, mends=False))
        if not state.needs_mending:
            return batches.finish(task, state)
    return batches.finish(task, last_state(task))


def descend(
    task: Task,
    case: Case,
    key: Array | None,
    optimizer: Any,
    batch_size: int | None,
    layout: Layout,
) -> Solution:
    from jaxreg.nonlinear import first_order  # It needs equinox too.

    if not hasattr(optimizer, "update"):
        raise ValueError(
            f"optimizer={optimizer!r} is invalid here. Give one such as optax.adam(0.01)."
        )
    if batch_size is not None and not (isinstance(batch_size, int) and batch_size > 0):
        raise ValueError(f"batch_size={batch_size!r} is invalid. Give a positive integer.")
    key = jax.random.key(0) if key is None else key
    method = first_order.Method(optimizer, batch_size, layout)
    return _solution_of(task, *first_order.minimise(task, case, key, method))


def as_fit(found: Solution, task: Task, case: Case, layout: Layout) -> NonlinearFit:
    return NonlinearFit(**vars(found), model=task.model, layout=layout, n_columns=case.X.shape[-1])
