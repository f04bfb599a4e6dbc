"""The one rule for differentiating a solver's result."""

from collections.abc import Callable
from functools import partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.sparse.linalg import gmres

from jaxreg._numerics.precision import sum_tolerance

Function = Callable[[Array], Array]
_MOST_DENSE_UNKNOWNS = 3000
_MOST_ITERATIONS = 1000


def as_root(equations: Function, root: Array, exists: Array, jacobian: Any = None) -> Array:
    """`root`, with the derivatives that keep `equations(root)` fixed, or NaN unless they `exist`.

    The unknowns should be scaled to about unit size. A caller that has a quick way to the
    equations' `jacobian` at the root may pass it.
    """
    return _attach(equations, root, exists, _solve_directly, jacobian)


def as_fixed_point(function: Function, point: Array, damping: Array, exists: Array) -> Array:
    """The same for a `point` with many unknowns, which steps of `damping` to `function` reach."""
    return _attach(lambda x: x - function(x), point, exists, _solve_by_steps, damping)


@jax.custom_jvp
def differentiable_if(values: Array, exists: Array) -> Array:
    """`values`, whose derivatives are NaN unless they `exist`."""
    return values


differentiable_if.defjvps(lambda slope, _, values, exists: slope * _or_nan(exists), None)


def _or_nan(exists: Array) -> Array:
    return jnp.where(exists, 1, jnp.nan)


def _solve_directly(linear: Function, values: Array, jacobian: Any) -> Array:
    if jacobian is None and len(values) > _MOST_DENSE_UNKNOWNS:

        def by_gmres(linear: Function, values: Array) -> Array:
            tolerance = sum_tolerance(values.dtype)
            found = gmres(linear, values, tol=tolerance, restart=100, maxiter=100)[0]
            error = jnp.linalg.norm(linear(found) - values)
            return found * _or_nan(error <= 1e3 * tolerance * jnp.linalg.norm(values))

        return lax.custom_linear_solve(linear, values, by_gmres, by_gmres)
    if jacobian is None:
        return jnp.linalg.solve(jax.jacfwd(linear)(jnp.zeros(len(values), values.dtype)), values)
    return lax.custom_linear_solve(
        linear,
        values,
        lambda _, values: jnp.linalg.solve(jacobian, values),
        lambda _, values: jnp.linalg.solve(jacobian.T, values),
    )


def _solve_by_steps(linear: Function, values: Array, damping: Array) -> Array:
    def iterate(linear: Function, values: Array) -> Array:
        tolerance = 100 * sum_tolerance(values.dtype) * jnp.abs(values).max()

        def improve(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            error = values - linear(state[0])
            return state[0] + damping * error, jnp.abs(error).max(), state[2] + 1

        solution, error, _ = lax.while_loop(
            lambda state: (state[1] > tolerance) & (state[2] < _MOST_ITERATIONS),
            improve,
            (values, jnp.full((), jnp.inf, values.dtype), jnp.int32(0)),
        )
        return solution * _or_nan(error <= tolerance)

    return lax.custom_linear_solve(linear, values, iterate, iterate)


def _attach(equations: Function, root: Array, exists: Array, solve: Any, aid: Any) -> Array:
    """Unlike `lax.custom_root`, this keeps second derivatives right inside `lax.scan`.

    A scan strips custom rules from what it has differentiated once, but not from inside a
    checkpoint. So one surrounds the rule, and another the rule's own use of the root.
    """
    traced = jax.make_jaxpr(equations)(root)

    def of_inputs(root: Array, inputs: list[Array]) -> Array:
        return jax.core.eval_jaxpr(traced.jaxpr, inputs, root)[0]

    known = lax.stop_gradient((root, exists, aid))
    return jax.checkpoint(partial(_root, equations=of_inputs, solve=solve))(traced.consts, known)


@eqx.filter_custom_jvp
def _root(inputs: list[Array], known: tuple[Any, ...], *, equations: Any, solve: Any) -> Array:
    # It must be batched wherever its derivative is, or `grad` of `vmap` would fail.
    root, exists, aid = known
    unused = equations(root, inputs) + sum(leaf.sum() for leaf in jax.tree.leaves(aid))
    return jnp.where(exists & False, unused, root)


@_root.def_jvp
def _by_the_equations(
    primals: tuple[Any, ...], tangents: tuple[Any, ...], *, equations: Any, solve: Any
) -> tuple[Array, Array]:
    inputs, (_, exists, aid) = primals
    root = jax.checkpoint(partial(_root, equations=equations, solve=solve))(*primals)
    change = eqx.filter_jvp(partial(equations, root), (inputs,), (tangents[0],))[1]
    if change is None:
        return root, jnp.zeros_like(root)
    linear = jax.linearize(lambda root: equations(root, inputs), root)[1]
    return root, -solve(linear, change, aid) * _or_nan(exists)
