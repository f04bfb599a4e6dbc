"""Refuse work that cannot fit in memory, before it starts."""

from functools import cache

import psutil


@cache
def _memory() -> int:
    return int(psutil.virtual_memory().total)


def refuse_if_too_large(n_bytes: float, what: str, remedy: str) -> None:
    if n_bytes > _memory():
        raise MemoryError(
            f"{what} would need about {n_bytes / 2**30:,.0f} GiB, and this machine has "
            f"{_memory() / 2**30:,.0f}. {remedy}"
        )
