"""Replace any number of rows by a few that give the same least-squares fits."""

from collections.abc import Iterable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreg._numerics.chunks import chunk_rows
from jaxreg._numerics.compiling import compiled
from jaxreg._numerics.inputs import as_host_float, as_numbers


def compress(batches: Iterable[tuple[Any, ...]]) -> tuple[Array, Array, Array]:
    """X, y and weights of 2 (columns + 1) rows, with the batches' weight, means and covariances.

    Any fit or path under squared loss gives the same on them as on all rows. Each batch is (X, y)
    or (X, y, weights), and is read a chunk at a time, so it may be a memory-mapped array.
    """
    origin: Any = None
    triangle: Any = None
    for X, y, *given in batches:
        weights = given[0] if given else np.broadcast_to(1, len(y))
        if np.ndim(X) != 2 or np.shape(y) != (len(X),) or np.shape(weights) != (len(X),):
            raise ValueError(
                f"A batch has X of shape {np.shape(X)} and y of shape {np.shape(y)}. Give each as "
                "(X, y) or (X, y, weights), with one y and one weight per row."
            )
        size = chunk_rows(np.shape(X)[1], from_host=True)
        for start in range(0, len(X), size):
            parts = (as_numbers(a[start : start + size], "A batch") for a in (X, y, weights))
            chunk = as_host_float(np.column_stack([next(parts), next(parts)]), "A batch")
            counts = np.asarray(next(parts), chunk.dtype)
            if origin is None and counts.any():
                origin = chunk[np.argmax(counts)].copy()
                triangle = np.zeros((len(origin) + 1,) * 2, chunk.dtype)
            if origin is None:
                continue
            if chunk.shape[1] != len(origin):
                raise ValueError(
                    f"The batches have {len(origin) - 1} and {np.shape(X)[1]} columns."
                )
            spare = 0, size - len(chunk)
            rows = np.pad(chunk, (spare, (0, 0))), np.pad(counts, spare)
            triangle = _with_rows(triangle, origin, *rows).block_until_ready()
    if origin is None:
        raise ValueError("The batches hold no row of positive weight. Was the iterator used up?")
    return _as_rows(triangle, origin)


@compiled
def _with_rows(triangle: Array, origin: Array, values: Array, weights: Array) -> Array:
    """R of the QR factorisation of sqrt(w) [1, X y - origin]."""
    rows = jnp.column_stack([jnp.ones_like(weights), values - origin]) * jnp.sqrt(weights)[:, None]
    return jnp.linalg.qr(
        jnp.vstack([triangle, jnp.where(weights[:, None] == 0, 0, rows)]), mode="r"
    )


@compiled
def _as_rows(triangle: Array, origin: Array) -> tuple[Array, Array, Array]:
    root, size = triangle[0, 0], len(origin)
    steps = triangle[1:, 1:] * (size**0.5 / root)
    rows = origin + (triangle[0, 1:] / root + jnp.vstack([steps, -steps]))
    return rows[:, :-1], rows[:, -1], jnp.full(2 * size, root**2 / (2 * size))
