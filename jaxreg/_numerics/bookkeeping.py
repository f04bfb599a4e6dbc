"""Arithmetic on the sums over a table's rows, which would take far longer to compile than to do.

Such a function is written once, for the arrays of either library. It then needs no program of its
own between two compiled calls, and is traced like any other inside one.
"""

from collections.abc import Callable, Iterable
from contextlib import nullcontext, suppress
from functools import wraps
from types import ModuleType
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreg._numerics.blas import serial_blas
from jaxreg._numerics.compiling import ONE_CORE, compiled, is_outermost
from jaxreg._numerics.inputs import is_on_host

Result = TypeVar("Result")

_OF_NUMPY = np.ndarray, np.generic
_MOST_VALUES = 1 << 18  # in any one array
_MOST_UNTHREADED = 4096  # values; BLAS starts no threads for products of such arrays


def library_of(*values: Any) -> ModuleType:
    """`jax.numpy` if any of them is a JAX array, and otherwise NumPy."""
    return jnp if _of_jax(values) else np


def _of_jax(values: Iterable[Any]) -> list[Array]:
    # Asking whether a value is a JAX array is the slower test.
    return [a for a in values if not isinstance(a, _OF_NUMPY) and isinstance(a, Array)]


def bookkeeping(function: Callable[..., Result]) -> Callable[..., Result]:
    """`compiled(function)`, but an outermost call on small arrays gets them in NumPy."""
    program = compiled(function, options=ONE_CORE)

    @wraps(function)
    def call(*arguments: Any) -> Result:
        if not is_outermost():
            return program(*arguments)
        leaves = jax.tree.leaves(arguments)
        largest, placed = max(getattr(leaf, "size", 1) for leaf in leaves), _of_jax(leaves)
        if largest <= _MOST_VALUES and (not placed or is_on_host(placed)):
            threads = serial_blas() if largest > _MOST_UNTHREADED else nullcontext()
            # Trouble shows as NaN alone. Where NumPy would raise instead, JAX gives the answer.
            with threads, np.errstate(all="ignore"), suppress(np.linalg.LinAlgError):
                on_host = jax.tree.map(np.asarray, arguments) if placed else arguments
                return function(*on_host)
        return program(*arguments)

    return call
