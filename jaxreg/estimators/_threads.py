"""Spread tasks over the cores, or over the devices in use."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from operator import length_hint
from typing import TypeVar

import jax
import joblib
import numpy as np

from jaxreg._numerics.blas import serial_blas
from jaxreg.estimators import _placement
from jaxreg.estimators._progress import tracked

Item = TypeVar("Item")
Result = TypeVar("Result")

_core_count = cache(joblib.cpu_count)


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
        with serial_blas():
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
