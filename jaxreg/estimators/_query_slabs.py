"""Evaluate a smoother at many queries, on threads."""

from functools import partial
from typing import Any

import numpy as np

from jaxreg._numerics import tiles
from jaxreg._numerics.host_memory import aligned_copy
from jaxreg._numerics.indexing import round_up
from jaxreg.estimators._runtime import to_numpy
from jaxreg.estimators._threads import map_in_order
from jaxreg.kernel import Local, local
from jaxreg.kernel.lists import Lists, can_list
from jaxreg.kernel.local import Smoother
from jaxreg.kernel.table import Copies

_FEW_QUERIES, _SHORTEST_SLAB = 8, 1024
_PAIRS_PER_THREAD = 1 << 20


class OnThreads:
    """`local.evaluate` in calls of a few sizes, which share programs and leave room for Ctrl-C.

    One of these serves one fit, since it keeps that fit's lists of neighbours.
    """

    def __init__(self, n_jobs: int | None) -> None:
        self.n_jobs = n_jobs
        self._evaluate: Any = None

    def __call__(
        self, smoother: Smoother, queries: Any, own: Any, with_variance: bool = False
    ) -> Local:
        if self._evaluate is None:
            self._evaluate = (
                partial(Lists(smoother).evaluate, local.evaluate)
                if can_list(smoother)
                else local.evaluate
            )
        queries, own = np.asarray(queries), to_numpy(own)
        size = min(max(round_up(len(queries)), _SHORTEST_SLAB), tiles.for_backend().kernel_slab)
        size = size if len(queries) > _FEW_QUERIES else _FEW_QUERIES

        def of_slab(start: int) -> Local:
            rows = slice(start, start + size)
            points, n_real = aligned_copy(queries[rows], size), len(queries[rows])
            points[n_real:] = np.nan
            left_out = Copies(*(aligned_copy(values[rows], size) for values in own))
            found = self._evaluate(smoother, points, left_out, with_variance)
            return Local(*(values[:n_real] for values in to_numpy(found)))

        n_jobs = self.n_jobs if len(queries) * len(smoother.table.y) > _PAIRS_PER_THREAD else 1
        slabs = map_in_order(of_slab, range(0, len(queries), size), n_jobs)
        return Local(*map(np.concatenate, zip(*slabs, strict=True)))
