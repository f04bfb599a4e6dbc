"""Spread rows over devices and processes. The core's functions follow that placement."""

from typing import Any

import jax
import numpy as np
from jax import Array
from jax.experimental import multihost_utils
from jax.sharding import NamedSharding

from jaxreg._numerics.indexing import ceil_divide
from jaxreg._numerics.inputs import as_host_float, refuse_misaligned
from jaxreg._numerics.sharding import SPLIT, row_mesh

__all__ = ["shard_queries", "shard_rows"]


def shard_rows(X: Any, y: Any, weights: Any = None, devices: Any = None) -> tuple[Array, ...]:
    """X, y and weights in equal parts on `devices`, by default all, filled up with weight 0.

    Under `jax.distributed`, each process passes just its own rows, in any number.
    """
    refuse_misaligned(X=X, y=y, weights=weights)
    X, y = as_host_float(X, "X"), as_host_float(y, "y")
    weights = np.ones(len(y), y.dtype) if weights is None else as_host_float(weights, "weights")
    if not len(X) == len(y) == len(weights):
        raise ValueError(
            f"X, y and weights have {len(X)}, {len(y)} and {len(weights)} rows. Give each as many."
        )
    return _sharded((X, y, weights), devices)


def shard_queries(X: Any, devices: Any = None) -> Array:
    """X in equal parts, filled up with zeros. Cut the predictions back to its length."""
    return _sharded((as_host_float(X, "X"),), devices)[0]


def _sharded(arrays: tuple[np.ndarray, ...], devices: Any) -> tuple[Array, ...]:
    mesh = row_mesh(jax.devices() if devices is None else devices)
    n_own, n_local = len(arrays[0]), len(mesh.local_devices)
    size = ceil_divide(n_own, n_local)
    if n_local < mesh.size:
        size = int(multihost_utils.process_allgather(np.int32(size)).max())

    def placed(values: np.ndarray) -> Array:
        filled = np.pad(values, [(0, size * n_local - n_own)] + [(0, 0)] * (values.ndim - 1))
        shape = size * mesh.size, *values.shape[1:]
        return jax.make_array_from_process_local_data(NamedSharding(mesh, SPLIT), filled, shape)

    return tuple(map(placed, arrays))
