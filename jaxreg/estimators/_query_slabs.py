"""Evaluate a smoother at many queries, on threads."""

from collections.abc import Callable, Iterable
from typing import Any

from jaxreg.estimators._threads import map_in_order, thread_count
from jaxreg.kernel.slabs import InSlabs

_WORK_PER_THREAD = 1 << 26  # multiplications, which take a millisecond or two


class OnThreads(InSlabs):
    """The slabs of one fit, shared among `n_jobs` threads where there is enough work."""

    def __init__(self, n_jobs: int | None) -> None:
        super().__init__()
        self.n_jobs = n_jobs

    def n_workers(self, work: int) -> int:
        return min(thread_count(self.n_jobs), max(work // _WORK_PER_THREAD, 1))

    def map(self, function: Callable[[int], Any], starts: range, n_workers: int) -> Iterable[Any]:
        return map_in_order(function, starts, n_workers)
