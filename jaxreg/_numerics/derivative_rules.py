"""The derivative rules in a user's program, which JAX holds as Python functions, as programs."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend import core, linear_util


def full_precision() -> AbstractContextManager[Any]:
    """Products traced here by this thread avoid TF32, unless they name their own precision."""
    return jax.default_matmul_precision("highest")


def is_program(value: Any) -> bool:
    return hasattr(value, "eqns")


def opened(program: Any) -> tuple[Any, list[Any]]:
    """A jaxpr and its constants. Older versions of JAX have a closed kind and an open kind."""
    return getattr(program, "jaxpr", program), list(getattr(program, "consts", ()))


def run_step(step: Any, *operands: Any) -> list[Any]:
    """The results of one step of a program, for these `operands`."""
    inputs = [core.Var(operand.aval) for operand in step.invars]
    alone = jax.make_jaxpr(lambda: ())().jaxpr.replace(
        invars=inputs, outvars=step.outvars, eqns=[step.replace(invars=inputs)]
    )
    return jax.core.eval_jaxpr(alone, [], *operands)


def replaced(step: Any, function: Callable[..., list[Any]]) -> Any:
    """A step that applies `function`, which is jitted or has a rule, in place of `step`."""
    (new,) = jax.make_jaxpr(function)(*(operand.aval for operand in step.invars)).eqns
    return new.replace(invars=step.invars, outvars=step.outvars)


def rule_of(step: Any) -> tuple[Any, list[Any]]:
    """The jaxpr and the constants of a `custom_jvp` step's rule, with every argument moving."""
    n_arguments = len(step.invars) - step.params["num_consts"]
    with full_precision():
        return step.params["jvp_jaxpr_fun"].call_wrapped(*[False] * n_arguments)[:2]


def with_changed_rule(step: Any, change: Callable[[Any], Any]) -> Any:
    """A `custom_jvp` step whose rule goes through `change`, once a derivative is wanted."""
    old = step.params["jvp_jaxpr_fun"]

    def new(*is_still: bool) -> tuple[Any, ...]:
        with full_precision():
            rule, *rest = old.call_wrapped(*is_still)
        return change(rule), *rest

    thunk = linear_util.wrap_init(new, debug_info=old.debug_info)
    return step.replace(params=step.params | {"jvp_jaxpr_fun": thunk})


def in_forward_mode(step: Any) -> Any:
    """A `custom_vjp` step as a `custom_jvp` one, since the solvers differentiate both ways."""
    moving = [
        k
        for k, operand in enumerate(step.invars)
        if k >= step.params["num_consts"] and _is_float(operand.aval)
    ]

    @jax.custom_jvp
    def function(*operands: Array) -> list[Array]:
        return jax.core.eval_jaxpr(*opened(step.params["call_jaxpr"]), *operands)

    @function.defjvp
    def rule(operands: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Any, Any]:
        def floats(values: list[Array]) -> list[Array]:
            given = dict(enumerate(operands)) | dict(zip(moving, values, strict=True))
            return [result for result in run_step(step, *given.values()) if _is_float(result)]

        results = function(*operands)
        changes = iter(
            _pushed_forward(floats, *([a[k] for k in moving] for a in (operands, tangents)))
        )
        return results, [
            next(changes) if _is_float(result) else np.zeros(result.shape, jax.dtypes.float0)
            for result in results
        ]

    return replaced(step, function)


def _pushed_forward(function: Any, point: list[Array], direction: list[Array]) -> list[Any]:
    """The Jacobian times `direction`, for a `function` that has only a reverse rule."""
    results, pull_back = jax.vjp(function, point)
    try:
        return jax.linear_transpose(pull_back, results)((direction,))[0]
    except (NotImplementedError, AssertionError, ValueError, TypeError):
        # The rule is not visibly linear, as when a loop or a callback computes it.
        return [
            sum(
                jnp.tensordot(part, move, move.ndim)
                for part, move in zip(row, direction, strict=True)
            )
            for row in jax.jacrev(function)(point)
        ]


def _is_float(values: Any) -> bool:
    return jnp.issubdtype(values.dtype, jnp.inexact)
