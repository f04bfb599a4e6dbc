"""Limit the threads of the BLAS behind XLA's factorisations on a CPU."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from threading import Lock
from typing import Any

_BRIEF_ORDERS = range(64, 1281)  # Smaller ones start no threads, and larger ones gain by them.
_limits: list[Any] = []
_limits_lock = Lock()


@cache
def _libraries() -> Any:
    import scipy.linalg  # noqa: F401  JAX would load it only at its first factorisation.
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


@contextmanager
def serial_blas() -> Iterator[None]:
    """BLAS threads spin while they wait, which on busy cores turns seconds into minutes.

    The limit is the whole process's, so the last caller to leave lifts it.
    """
    with _limits_lock:
        _limits.append(None if _limits else _libraries().limit(limits=1, user_api="blas"))
    try:
        yield
    finally:
        with _limits_lock:
            if limit := _limits.pop():
                limit.restore_original_limits()


def blas_between_products(order: int) -> AbstractContextManager[None]:
    """For factorisations of this order that alternate with XLA's products, which need the cores."""
    return serial_blas() if order in _BRIEF_ORDERS else nullcontext()
