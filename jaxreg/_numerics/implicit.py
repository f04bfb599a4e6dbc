"""The one rule for differentiating a solver's result."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.sparse.linalg import gmres

from jaxreg._numerics.precision import sum_tolerance

_MOST_DENSE_UNKNOWNS = 3000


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

    return lax.custom_root(equations, root, lambda _, known: known, solve_linear)
