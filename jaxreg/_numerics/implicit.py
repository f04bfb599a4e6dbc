"""The one rule for differentiating a solver's result."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.sparse.linalg import gmres

from jaxreg._numerics.precision import sum_tolerance

_MOST_DENSE_UNKNOWNS = 3000
_MOST_ITERATIONS = 1000


def _known(exists: Array, equations: Callable[[Array], Array], root: Array) -> Array:
    """`root`, but batched wherever its derivative is, or `grad` of `vmap` would fail."""
    return jnp.where(exists & False, equations(root), root)


def as_root(equations: Callable[[Array], Array], root: Array, exists: Array) -> Array:
    """`root`, with the derivatives that keep `equations(root)` fixed, or NaN unless they `exist`.

    The unknowns should be scaled to about unit size.
    """

    def solve_linear(linear: Callable[[Array], Array], values: Array) -> Array:
        if len(root) <= _MOST_DENSE_UNKNOWNS:
            solution = jnp.linalg.solve(jax.jacfwd(linear)(jnp.zeros_like(root)), values)
        else:
            solution = gmres(
                linear, values, tol=sum_tolerance(root.dtype), restart=100, maxiter=100
            )[0]
        return solution * jnp.where(exists, 1, jnp.nan)

    return lax.custom_root(equations, root, partial(_known, exists), solve_linear)


def as_fixed_point(
    function: Callable[[Array], Array], point: Array, damping: Array, exists: Array
) -> Array:
    """The same for a `point` with many unknowns, which steps of `damping` to `function` reach."""

    def iterate(linear: Callable[[Array], Array], values: Array) -> Array:
        tolerance = 100 * sum_tolerance(point.dtype) * jnp.abs(values).max()

        def improve(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            error = values - linear(state[0])
            return state[0] + damping * error, jnp.abs(error).max(), state[2] + 1

        solution, error, _ = lax.while_loop(
            lambda state: (state[1] > tolerance) & (state[2] < _MOST_ITERATIONS),
            improve,
            (values, jnp.full((), jnp.inf, point.dtype), jnp.int32(0)),
        )
        return solution * jnp.where(exists & (error <= tolerance), 1, jnp.nan)

    return lax.custom_root(
        lambda x: x - function(x),
        point,
        partial(_known, exists & (damping > 0)),
        lambda linear, values: lax.custom_linear_solve(linear, values, iterate, iterate),
    )
