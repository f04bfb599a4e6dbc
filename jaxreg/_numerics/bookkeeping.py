"""Arithmetic on a few numbers per column, which NumPy finishes sooner than XLA is called.

Such a function is written once, for the arrays of either library. It then needs no program of its
own between two compiled calls, and is traced like any other inside one.
"""

from collections.abc import Callable
from functools import wraps
from types import ModuleType
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreg._numerics.compiling import compiled, is_outermost
from jaxreg._numerics.inputs import is_on_host

Result = TypeVar("Result")

_MOST_VALUES = 4096  # in any one array


def library_of(*values: Any) -> ModuleType:
    """`jax.numpy` if any of them is a JAX array, and otherwise NumPy."""
    return jnp if any(isinstance(value, Array) for value in values) else np


def bookkeeping(function: Callable[..., Result]) -> Callable[..., Result]:
    """`compiled(function)`, but an outermost call on small arrays gets them in NumPy."""
    program = compiled(function)

    @wraps(function)
    def call(*arguments: Any) -> Result:
        leaves, structure = jax.tree.flatten(arguments)
        is_small = all(getattr(leaf, "size", 1) <= _MOST_VALUES for leaf in leaves)
        if not (is_small and is_outermost() and is_on_host(leaves)):
            return program(*arguments)
        with np.errstate(all="ignore"):  # Like JAX, it reports trouble by NaN alone.
            return function(*structure.unflatten(map(np.asarray, leaves)))

    return call
