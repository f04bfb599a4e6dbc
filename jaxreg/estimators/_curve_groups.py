"""Fit many curves in groups of one size, which share a program, on threads."""

import jax
import numpy as np

from jaxreg._numerics import tiles
from jaxreg._numerics.algebra import MOST_ELIMINATED
from jaxreg._numerics.host_memory import aligned_empty
from jaxreg._numerics.indexing import round_up
from jaxreg.estimators._runtime import to_numpy
from jaxreg.estimators._threads import map_in_order
from jaxreg.nonlinear import batches, fitting
from jaxreg.nonlinear.model import Solution
from jaxreg.nonlinear.problem import Case, Task

_CURVES_PER_TASK, _CURVES_IN_CACHE = 1 << 15, 1 << 9


def by_curve(Y: np.ndarray, size: int, n_jobs: int | None) -> np.ndarray:
    """One row per column of Y, filled up to `size` with zeros."""
    curves = aligned_empty((Y.shape[1], size), Y.dtype)

    def fill(first: int) -> None:
        for start in range(first, min(first + _CURVES_PER_TASK, len(curves)), _CURVES_IN_CACHE):
            some = slice(start, start + _CURVES_IN_CACHE)
            curves[some, : len(Y)], curves[some, len(Y) :] = Y[:, some].T, 0

    list(map_in_order(fill, range(0, len(curves), _CURVES_PER_TASK), n_jobs))
    return curves


def solve_many(task: Task, case: Case, n_jobs: int | None) -> Solution:
    n_fits, n_parameters = case.start.shape
    per_call = tiles.for_backend().curve_tiles * batches.lane_count(case)
    size = n_fits if n_fits < 4 else round_up(min(n_fits, per_call))

    def of_group(first: int) -> Solution:
        index = np.arange(first, first + size)
        rows = slice(first, first + size) if index[-1] < n_fits else np.minimum(index, n_fits - 1)
        group = batches.some_of(case, lambda values: values[rows])
        # A start of NaN ends a spare fit at once.
        group = group._replace(start=np.where(index[:, None] < n_fits, group.start, np.nan))
        return to_numpy(fitting.solve(task, jax.device_put(group)))

    # Batched LAPACK calls wait on XLA's own threads, and deadlock if each of those makes one.
    uses_lapack = task.is_hinged or task.uses_qr or n_parameters > MOST_ELIMINATED
    groups = map_in_order(of_group, range(0, n_fits, size), 1 if uses_lapack else n_jobs)
    return jax.tree.map(lambda *parts: np.concatenate(parts)[:n_fits], *groups)
