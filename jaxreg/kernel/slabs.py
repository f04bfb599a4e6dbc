"""Evaluate a smoother for an eager caller, a slab of queries at a time.

Slabs come in few sizes, so they share programs. They also leave room for threads and for Ctrl-C.
"""

from collections.abc import Callable, Iterable
from typing import Any

import jax
import numpy as np

from jaxreg._numerics import tiles
from jaxreg._numerics.host_memory import aligned_copy
from jaxreg._numerics.indexing import ceil_divide, round_up
from jaxreg.kernel import stages
from jaxreg.kernel.bookkeeping import is_eager
from jaxreg.kernel.evaluation import block_size, in_one_program
from jaxreg.kernel.lists import Lists, can_list
from jaxreg.kernel.local import N_RESULTS, Block, Local, Smoother, as_local, pull_in
from jaxreg.kernel.table import Copies

_FEW_QUERIES, _SHORTEST_SLAB = 8, 1024


def evaluate(smoother: Smoother, queries: Any, own: Any, with_variance: bool = False) -> Local:
    """Queries should be in spatial order. Those that are not finite are skipped, and give NaN.

    `own` is None, or the `Copies` that each query leaves out. An eager call on a CPU returns NumPy
    arrays.
    """
    run = InSlabs() if is_eager(smoother, queries, own) else in_one_program
    return run(smoother, queries, own, with_variance)


class InSlabs:
    """`evaluate` in NumPy arrays. One of these serves one fit, whose k-d tree it keeps."""

    def __init__(self) -> None:
        self._lists: Lists | None = None

    def n_workers(self, work: int) -> int:
        """Among how many to share about so many multiplications."""
        return 1

    def map(self, function: Callable[[int], Any], starts: range, n_workers: int) -> Iterable[Any]:
        """The results of the slabs at `starts`, in order."""
        return map(function, starts)

    def __call__(
        self, smoother: Smoother, queries: Any, own: Any, with_variance: bool = False
    ) -> Local:
        queries = np.asarray(queries)
        own = Copies.none(len(queries)) if own is None else Copies(*map(np.asarray, own))
        smoother = stages.for_programs(smoother)
        if not is_eager(smoother):
            return self._on_a_device(smoother, queries, own, with_variance)
        if self._lists is None and can_list(smoother):
            self._lists = Lists(smoother)
        with np.errstate(all="ignore"):
            return self._on_the_host(smoother, queries, own, with_variance)

    def _on_the_host(
        self, smoother: Smoother, queries: np.ndarray, own: Copies, with_variance: bool
    ) -> Local:
        points = np.ascontiguousarray(queries.T)
        is_real = np.isfinite(points).all(axis=0)
        found = np.zeros((N_RESULTS + len(points), len(queries)), queries.dtype)
        if not (n_real := int(np.count_nonzero(is_real))):
            return as_local(smoother, found, is_real)
        block = Block(points, pull_in(smoother.table, smoother.window, points), None, own)
        fit = stages.in_stages if self._lists is None else self._lists.evaluate
        # In spatial order the real queries come first, and slices are quicker than indices.
        real = None if is_real[:n_real].all() else np.flatnonzero(is_real)
        # Equal shares keep the workers busy, and whole blocks make results independent of them.
        n_workers, room = self.n_workers(stages.work(smoother, n_real)), stages.slab_size(smoother)
        n_slabs, step = (
            n_workers * ceil_divide(n_real, n_workers * room),
            block_size(smoother, room),
        )
        size = step * ceil_divide(n_real, step * n_slabs)

        def of_slab(start: int) -> tuple[Any, np.ndarray]:
            places = slice(start, min(start + size, n_real))
            chosen = places if real is None else real[places]
            slab = jax.tree.map(lambda values: values[..., chosen], block)
            return chosen, fit(smoother, slab, with_variance)

        for chosen, results in self.map(of_slab, range(0, n_real, size), n_workers):
            found[:, chosen] = results
        return as_local(smoother, found, is_real)

    def _on_a_device(
        self, smoother: Smoother, queries: np.ndarray, own: Copies, with_variance: bool
    ) -> Local:
        size = min(max(round_up(len(queries)), _SHORTEST_SLAB), tiles.for_backend().kernel_slab)
        size = size if len(queries) > _FEW_QUERIES else _FEW_QUERIES

        def of_slab(start: int) -> Local:
            rows = slice(start, start + size)
            points, n_real = aligned_copy(queries[rows], size), len(queries[rows])
            points[n_real:] = np.nan
            left_out = Copies(*(aligned_copy(values[rows], size) for values in own))
            found = jax.block_until_ready(in_one_program(smoother, points, left_out, with_variance))
            return Local(*(np.asarray(values)[:n_real] for values in found))

        n_workers = self.n_workers(stages.work(smoother, len(queries)))
        slabs = self.map(of_slab, range(0, len(queries), size), n_workers)
        return Local(*map(np.concatenate, zip(*slabs, strict=True)))
