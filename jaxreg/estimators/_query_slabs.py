"""Evaluate a smoother at many queries, on threads."""

from typing import Any

import numpy as np

from jaxreg._numerics import tiles
from jaxreg.estimators._runtime import aligned_copy, compiled, map_in_order
from jaxreg.kernel import Local, local
from jaxreg.kernel.local import Smoother

_BLOCKS_PER_CALL = 16
_PAIRS_PER_THREAD = 1 << 20
_evaluate = compiled(local.evaluate, "with_variance")


def on_threads(
    n_jobs: int | None, smoother: Smoother, queries: Any, own: Any, with_variance: bool = False
) -> Local:
    """`local.evaluate` in calls of one size, which share a program and leave room for Ctrl-C."""
    queries, own = np.asarray(queries), np.asarray(own)
    size = _BLOCKS_PER_CALL * tiles.for_backend().kernel_queries

    def of_slab(start: int) -> Local:
        rows = slice(start, start + size)
        points, n_real = aligned_copy(queries[rows], size), len(queries[rows])
        points[n_real:] = np.nan
        found = _evaluate(
            smoother, points, aligned_copy(own[rows], size), with_variance=with_variance
        )
        return Local(*(np.asarray(values)[:n_real] for values in found))

    is_long = len(queries) > size and len(queries) * len(smoother.table.y) > _PAIRS_PER_THREAD
    slabs = map_in_order(of_slab, range(0, len(queries), size), n_jobs if is_long else 1)
    return Local(*map(np.concatenate, zip(*slabs, strict=True)))
