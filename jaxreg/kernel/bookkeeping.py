"""Run the light steps of a fit in NumPy where the data allow it, so that they compile nothing.

Sorting rows into tiles, moving a bandwidth and weighing residuals take a millisecond, and would
take a second to compile. Each such step is written once, with `xp` for NumPy or `jax.numpy`.
NumPy makes float64 of a float32 and an integer array, so counts are cast before they meet floats.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg._numerics import indexing, tiles
from jaxreg._numerics.compiling import compiled, is_outermost

Result = TypeVar("Result")
_NUMPY = np.ndarray, np.generic


def namespace(values: Any) -> Any:
    """NumPy for its own arrays, and otherwise `jax.numpy`."""
    return np if isinstance(values, _NUMPY) else jnp


def take(values: Any, index: Any) -> Any:
    """`values[index]` along the first axis, for indices known to be in range."""
    return values.take(index, axis=0) if namespace(values) is np else indexing.take(values, index)


def is_eager(*values: Any) -> bool:
    """Whether nothing is being traced, and `values` lie where NumPy's results would be put."""
    return _is_eager(_in_jax(jax.tree.leaves(values)))


def _in_jax(leaves: list[Any]) -> list[jax.Array]:
    return [a for a in leaves if not isinstance(a, _NUMPY) and isinstance(a, jax.Array)]


def _is_eager(arrays: list[jax.Array]) -> bool:
    if not is_outermost() or jax.default_backend() != "cpu" or tiles.for_backend().is_parallel:
        return False
    return not any(
        isinstance(a, jax.core.Tracer) or (a.committed and a.devices() != {jax.local_devices()[0]})
        for a in arrays
    )


def bookkeeping(
    function: Callable[..., Result], static: str | tuple[str, ...] = ()
) -> Callable[..., Result]:
    """`compiled`, except that an eager call gives `function` NumPy arrays, and gets them back."""
    program = compiled(function, static)

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Result:
        leaves, structure = jax.tree.flatten((args, kwargs))
        if not _is_eager(arrays := _in_jax(leaves)):
            return program(*args, **kwargs)
        if arrays:
            args, kwargs = jax.tree.unflatten(structure, map(_in_numpy, leaves))
        with np.errstate(all="ignore"):  # As in JAX, a status reports what went wrong.
            return function(*args, **kwargs)

    return call


def as_jax(values: Result) -> Result:
    """With JAX arrays in place of NumPy's, for a user to see. It compiles nothing."""
    return jax.tree.map(lambda a: jax.device_put(a) if namespace(a) is np else a, values)


def in_numpy_if_eager(values: Result) -> Result:
    return jax.tree.map(_in_numpy, values) if is_eager(values) else values


def _in_numpy(values: Any) -> Any:
    return np.asarray(values) if isinstance(values, jax.Array) else values
