"""Penalised weighted least squares, by whichever solver suits it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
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
    has_qr: bool = True  # whether the program holds the solver for badly conditioned columns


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
        return _solve_wide(rows, problem, penalty, standardize, method)
    if not method.has_corners:
        return direct.solve(rows, problem, penalty, standardize, method.has_qr)
    if start is None:
        p = rows.shape[1]
        start = np.zeros((len(problem.scaling.centre) - p, p), problem.scaling.centre.dtype)
    return as_needed(
        lambda method: penalized.solve(
            problem, penalty, standardize, start, max_iter, max_active=method.max_active
        ),
        replace(method, has_qr=True),
        rows.shape[1],
    )


def _solve_wide(
    rows: Rows, problem: Problem, penalty: Penalty, standardize: Any, method: Method
) -> LinearFit:
    def run(method: Method) -> LinearFit:
        with blas_between_products(rows.shape[0]):
            fit = direct.solve(rows, problem, penalty, standardize, method.has_qr)
            return jax.block_until_ready(fit)  # type: ignore[no-any-return]

    if is_traced(problem, penalty) or not np.all(np.asarray(penalty.l2)):
        return run(method)
    return as_needed(run, replace(method, has_qr=False), rows.shape[1])  # type: ignore[no-any-return]


def as_needed(run: Callable[[Method], Any], method: Method, n_columns: int) -> Any:
    """`run(method)`, and outside `jit` again until the method suffices for the data.

    A method may lack the solver for badly conditioned columns, or room in its working set.
    """
    most = min(n_columns, _LARGEST_WORKING_SET)
    while True:
        with blas_between_products(method.max_active):
            fit = run(method)
            if is_traced(fit) or (method.has_qr and method.max_active >= most):
                return fit
            status = int(jax.block_until_ready(fit.status))
        if status == direct.NEEDS_QR:
            method = replace(method, has_qr=True)
        elif status == Status.TOO_MANY_ACTIVE and method.max_active < most:
            method = replace(method, max_active=min(2 * method.max_active, most))
        else:
            return fit
