"""Steer XLA's compiler."""

from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

Values = TypeVar("Values")


def keeps_barriers() -> bool:
    """Older CPU compilers drop optimisation barriers before they fuse."""
    return jax.__version_info__ >= (0, 12) or jax.default_backend() != "cpu"


def materialize(values: Values) -> Values:
    """Write `values` to memory here, so that XLA does not recompute them inside their users."""
    if keeps_barriers():
        return lax.optimization_barrier(values)

    # Nothing fuses across a loop.
    def never_run(state: tuple[Array, Values]) -> tuple[Array, Values]:
        return ~state[0], jax.tree.map(jnp.zeros_like, state[1])

    hidden_false = lax.optimization_barrier(jnp.bool(False))
    return lax.while_loop(lambda state: state[0], never_run, (hidden_false, values))[1]
