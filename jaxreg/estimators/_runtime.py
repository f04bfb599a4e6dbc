"""Run the core for an estimator: in float64, on a few standard shapes, on every core."""

import math
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache, wraps
from operator import length_hint
from typing import Any, TypeVar, cast

import jax
import joblib
import numpy as np
from sklearn.base import BaseEstimator

from jaxreg._numerics.indexing import round_up
from jaxreg._numerics.status import Status
from jaxreg._numerics.tracing import Traced
from jaxreg.estimators import _placement
from jaxreg.estimators._program_cache import release_if_crowded
from jaxreg.estimators._progress import tracked

Function = TypeVar("Function", bound=Callable[..., Any])
Item = TypeVar("Item")
Result = TypeVar("Result")

_ALIGNMENT = 64  # bytes; JAX reads host memory so aligned without copying it
_LONG_ENOUGH_TO_COMPILE = 0.4  # seconds; quicker calls skip the check
_QUERY_SIZES = (16, 256, 1024, 4096, 16384, 65536)
_CPU_OPTIONS = {
    "xla_cpu_prefer_vector_width": 512,
    "xla_llvm_disable_expensive_passes": True,
    # Estimators give each core its own task, and splitting small kernels only adds hand-overs.
    # The tree rewrite turns short vectorised reductions into scalar ones.
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner,tree_reduction_rewriter",
}


def in_float64(function: Function) -> Function:
    """Wrap an estimator's method that runs the core."""

    @wraps(function)
    def scoped(*args: Any, **kwargs: Any) -> Any:
        start = time.perf_counter()
        with jax.enable_x64(True), _placement.on(_devices_of(args[0])):
            result = function(*args, **kwargs)
        if time.perf_counter() - start > _LONG_ENOUGH_TO_COMPILE:
            release_if_crowded()
        return result

    return cast(Function, scoped)


def _devices_of(owner: Any) -> Any:
    return vars(owner).get("devices") if isinstance(owner, BaseEstimator) else None


def compiled(function: Function, *static: str) -> Function:
    """`jax.jit` with the options that only an outermost call may set."""

    @cache
    def with_options(is_tuned: bool) -> Callable[..., Any]:
        options = _CPU_OPTIONS if is_tuned and jax.default_backend() == "cpu" else None
        return jax.jit(function, static_argnames=static, compiler_options=options)

    return cast(
        Function, lambda *args, **kwargs: with_options(_bears_wide_vectors(args))(*args, **kwargs)
    )


def _bears_wide_vectors(arguments: Any) -> bool:
    """Older compilers get the arctangent wrong in 512-bit vectors."""
    if jax.__version_info__ >= (0, 12, 2):
        return True
    parts = jax.tree.leaves(arguments, is_leaf=lambda part: isinstance(part, Traced))
    return not any(isinstance(part, Traced) and part.program.uses("atan") for part in parts)


def to_numpy(tree: Result) -> Result:
    # Unlike the conversion, this wait obeys Ctrl-C.
    return jax.tree.map(np.asarray, jax.block_until_ready(tree))


def raise_on_failure(status: Any) -> None:
    for code in np.unique(status):
        if code != Status.OK:
            raise ValueError(Status(int(code)).message)


def aligned_empty(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    n_bytes = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.empty(n_bytes + _ALIGNMENT, np.uint8)
    skip = -memory.ctypes.data % _ALIGNMENT
    return memory[skip : skip + n_bytes].view(dtype).reshape(shape)


def aligned_copy(values: np.ndarray, n_rows: int | None = None) -> np.ndarray:
    """A copy that JAX can read in place, filled up to `n_rows` with zeros."""
    shape = values.shape if n_rows is None else (n_rows, *values.shape[1:])
    result = aligned_empty(shape, values.dtype)
    result[: len(values)] = values
    result[len(values) :] = 0
    return result


def padded(values: np.ndarray, n_rows: int) -> jax.Array:
    return jax.device_put(
        aligned_copy(values.astype(np.float64, copy=False), n_rows), may_alias=True
    )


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


def map_in_order(
    function: Callable[[Item], Result], items: Iterable[Item], n_jobs: int | None
) -> Generator[Result, None, None]:
    """`map` on threads, since one compiled loop uses one core. Few results wait at a time."""
    n_threads = max(thread_count(n_jobs), len(_placement.in_use()))
    n_threads = min(n_threads, max(length_hint(items, n_threads), 1))
    return tracked(
        map(function, items) if n_threads == 1 else _on_threads(function, items, n_threads), items
    )


def _on_threads(
    function: Callable[[Item], Result], items: Iterable[Item], n_threads: int
) -> Generator[Result, None, None]:
    devices = _placement.in_use() or [jax.config.jax_default_device]  # type: ignore[attr-defined]

    def scoped(number: int, item: Item) -> Result:
        with jax.enable_x64(True), jax.default_device(devices[number % len(devices)]):
            return function(item)

    pool = ThreadPoolExecutor(n_threads)
    pending: deque[Future[Result]] = deque()
    try:
        for number, item in enumerate(items):
            pending.append(pool.submit(scoped, number, item))
            if len(pending) > n_threads + n_threads // 2:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)  # Ctrl-C need not wait for running tasks.


def thread_count(n_jobs: int | None) -> int:
    if n_jobs is None:
        return 1
    if not isinstance(n_jobs, int | np.integer) or n_jobs == 0:
        raise ValueError(
            f"n_jobs={n_jobs!r} is invalid. Give a number of threads, or -1 for all cores."
        )
    return int(n_jobs) if n_jobs > 0 else max(_core_count() + 1 + int(n_jobs), 1)


_core_count = cache(joblib.cpu_count)
