"""Penalised weighted least squares, by whichever solver suits it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from jaxreg._numerics.blas import blas_between_products
from jaxreg._numerics.inputs import is_traced
from jaxreg._numerics.penalty import Penalty
from jaxreg._numerics.status import Status
from jaxreg.linear import direct, penalized
from jaxreg.linear.model import LinearFit
from jaxreg.linear.rows import Rows
from jaxreg.linear.scaling import Problem

_LARGEST_WORKING_SET = 16384


@dataclass(frozen=True)
class Method:
    """The static settings of a fit."""

    has_corners: bool  # an L1 penalty or a bound
    max_active: int
    redescends: bool  # whether the loss needs a high-breakdown start


def method_for(
    shape: tuple[int, ...],
    penalty: Penalty,
    max_active: int | None = None,
    redescends: bool = False,
) -> Method:
    size = min(max_active or penalized.default_working_set(shape), shape[1])
    return Method(penalty.has_corners(), size, redescends)


def solve(
    rows: Rows,
    problem: Problem,
    penalty: Penalty,
    standardize: Any,
    method: Method,
    max_iter: Any,
    start: Any = None,
) -> LinearFit:
    if not method.has_corners and problem.gram is None:
        with blas_between_products(rows.shape[0]):
            return jax.block_until_ready(direct.solve(rows, problem, penalty, standardize))
    if not method.has_corners:
        return direct.solve(rows, problem, penalty, standardize)
    if start is None:
        p = rows.shape[1]
        start = np.zeros((len(problem.scaling.centre) - p, p), problem.scaling.centre.dtype)
    return with_enough_room(
        lambda size: penalized.solve(
            problem, penalty, standardize, start, max_iter, max_active=size
        ),
        method.max_active,
        rows.shape[1],
    )


def with_enough_room(run: Callable[[int], LinearFit], size: int, n_columns: int) -> LinearFit:
    """`run(size)`, and outside `jit` again with a larger working set until one is large enough."""
    most = min(n_columns, _LARGEST_WORKING_SET)
    while True:
        with blas_between_products(size):
            fit = run(size)
            if size >= most or is_traced(fit):
                return fit
            if int(jax.block_until_ready(fit.status)) != Status.TOO_MANY_ACTIVE:
                return fit
        size = min(2 * size, most)
