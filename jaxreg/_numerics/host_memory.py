"""NumPy arrays that JAX's CPU backend reads where they lie."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg._numerics.compiling import is_outermost

ALIGNMENT = 64  # bytes
_WORTH_ALIGNING = 1 << 16  # bytes


def misalignment(values: np.ndarray) -> int:
    return values.__array_interface__["data"][0] % ALIGNMENT


def aligned_empty(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    n_bytes = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.empty(n_bytes + ALIGNMENT, np.uint8)
    skip = -misalignment(memory) % ALIGNMENT
    return memory[skip : skip + n_bytes].view(dtype).reshape(shape)


def aligned_copy(values: np.ndarray, n_rows: int | None = None) -> np.ndarray:
    """A copy that JAX can read in place, filled up to `n_rows` with zeros."""
    shape = values.shape if n_rows is None else (n_rows, *values.shape[1:])
    result = aligned_empty(shape, values.dtype)
    result[: len(values)] = values
    result[len(values) :] = 0
    return result


def to_device(values: np.ndarray) -> jax.Array:
    """`jnp.asarray`, whose own copy is several times slower than NumPy's, which has huge pages."""
    is_copied = values.nbytes >= _WORTH_ALIGNING and (
        misalignment(values) or not values.flags.c_contiguous
    )
    if is_copied and is_outermost() and jax.default_backend() == "cpu":
        return jax.device_put(aligned_copy(values), may_alias=True)
    return jnp.asarray(values)
