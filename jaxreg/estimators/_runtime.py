"""Run the core for an estimator: in float64, and on a few standard shapes."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

import jax
import numpy as np
from sklearn.base import BaseEstimator

from jaxreg._numerics.host_memory import aligned_copy
from jaxreg._numerics.indexing import round_up
from jaxreg._numerics.status import Status
from jaxreg.estimators import _placement

Function = TypeVar("Function", bound=Callable[..., Any])
Result = TypeVar("Result")

_WORTH_PLACING = 1 << 20  # bytes
_QUERY_SIZES = (16, 256, 1024, 4096, 16384, 65536)


def in_float64(function: Function) -> Function:
    """Wrap an estimator's method that runs the core."""

    @wraps(function)
    def scoped(*args: Any, **kwargs: Any) -> Any:
        with jax.enable_x64(True), _placement.on(_devices_of(args[0])):
            return function(*args, **kwargs)

    return cast(Function, scoped)


def _devices_of(owner: Any) -> Any:
    return vars(owner).get("devices") if isinstance(owner, BaseEstimator) else None


def to_numpy(tree: Result) -> Result:
    # Unlike the conversion, this wait obeys Ctrl-C.
    return jax.tree.map(np.asarray, jax.block_until_ready(tree))


def raise_on_failure(status: Any) -> None:
    for code in np.ravel(status).tolist():
        if code != Status.OK:
            raise ValueError(Status(code).message)


def padded(values: np.ndarray, n_rows: int) -> Any:
    """In float64, where a compiled program reads it without a copy."""
    result = aligned_copy(values.astype(np.float64, copy=False), n_rows)
    is_cheap = result.nbytes < _WORTH_PLACING and jax.default_backend() == "cpu"
    return result if is_cheap else jax.device_put(result, may_alias=True)


def training_size(n_rows: int) -> int:
    return max(round_up(n_rows, 1 if n_rows <= 2048 else 4 if n_rows <= 1 << 16 else 16), 256)


def map_query_blocks(function: Callable[[jax.Array, Any], Any], X: np.ndarray) -> np.ndarray:
    """Join `function(block, is_real)` over padded blocks of X."""
    size = next((size for size in _QUERY_SIZES if size >= len(X)), _QUERY_SIZES[-1])
    blocks = (X[start : start + size] for start in range(0, len(X), size))
    results = [
        np.asarray(function(padded(block, size), np.arange(size) < len(block)))[: len(block)]
        for block in blocks
    ]
    return np.concatenate(results)
