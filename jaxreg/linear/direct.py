"""Least squares and ridge: Cholesky, refined if need be, or QR when badly conditioned."""

from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.linalg import solve_triangular

from jaxreg._numerics.algebra import (
    branch,
    cholesky,
    cholesky_solve,
    cholesky_with_diagonal,
    diagonal_of,
    dot,
    inverse_diagonal,
)
from jaxreg._numerics.bookkeeping import library_of
from jaxreg._numerics.chunks import added
from jaxreg._numerics.compiling import ONE_CORE, compiled, is_outermost, materialize
from jaxreg._numerics.penalty import Penalty
from jaxreg._numerics.precision import sum_tolerance
from jaxreg._numerics.status import Status, flag
from jaxreg.linear import wide
from jaxreg.linear.model import LinearFit
from jaxreg.linear.rows import Chunk, Rows
from jaxreg.linear.scaling import Problem, Scaling, is_wide

# Below this variance inflation, the normal equations lose no more than about two digits.
_HARMLESS_INFLATION = 50
NEEDS_QR = np.int32(-1)  # a status that `squared.as_needed` answers, and that no user sees


class Spectrum(NamedTuple):
    """A thin SVD, in which directions at the level of rounding are zeroed."""

    left: Array
    inverse: Array  # of each singular value
    right: Array  # (columns, directions)

    @property
    def rank(self) -> Array:
        return (self.inverse > 0).sum(dtype=np.int32)

    @property
    def unidentified(self) -> Array:
        return 1 - (self.right**2).sum(axis=1) > jnp.finfo(self.right.dtype).eps ** 0.6


class _Solution(NamedTuple):
    z: Array  # (columns, targets), scaled
    collinear: Array
    rank: Array


class _Trial(NamedTuple):
    """The solution of the normal equations, and how far it can be trusted."""

    solution: _Solution
    lower: Array  # their Cholesky factor
    is_accurate: Array
    needs_qr: Array  # whether even a refinement would leave it inaccurate


def solve(
    rows: Rows,
    problem: Problem,
    penalty: Penalty,
    standardize: Any,
    has_qr: bool = True,
    is_rough: bool = False,
) -> LinearFit:
    """All targets share one factorisation. Of many solutions, this gives the shortest.

    Without `has_qr`, a badly conditioned problem is left unsolved, with the status `NEEDS_QR`.
    A fit that `is_rough` is not refined, so correlated columns may cost it half of its digits.
    """
    if problem.gram is None:
        return _solve_wide(problem, penalty, standardize, has_qr=has_qr)
    scaling = problem.scaling
    if not is_outermost():
        trial = _by_cholesky(problem, penalty, standardize)
    else:
        trial, fit = _with_fit(problem, penalty, standardize)
        if trial.is_accurate:
            return fit

    def refined() -> Array:
        products = rows.reduce(_residual_products, added, scaling, trial.solution.z)
        return _refined(scaling, penalty, standardize, trial, products)

    def by_cholesky() -> _Solution:
        z = branch(is_rough or trial.is_accurate, lambda: trial.solution.z, refined)
        return trial.solution._replace(z=z)

    def by_qr() -> _Solution:
        return _by_svd(scaling, triangle(rows, scaling), penalty, standardize)

    if not has_qr:
        return _result(scaling, by_cholesky(), penalty, trial.needs_qr)
    return _result(scaling, branch(trial.needs_qr, by_qr, by_cholesky), penalty)


def triangle(rows: Rows, scaling: Scaling) -> Array:
    """R of the QR factorisation of the design, from those of its chunks."""
    return rows.reduce(_chunk_triangle, merged_triangles, scaling)


def spectrum(matrix: Array, noise: Array) -> Spectrum:
    """For columns of about unit length, each known only to within its `noise`."""
    left, values, right = wide.svd(matrix)
    eps = jnp.finfo(matrix.dtype).eps
    kept = values > 32 * eps * max(matrix.shape) ** 0.5 * values[0] + 2 * dot(abs(right), noise)
    return Spectrum(left * kept, library_of(values).where(kept, 1 / values, 0), right.T * kept)


@compiled
def redundant_columns(gram: Array) -> Array:
    """Those that the columns before them explain all but exactly."""
    jitter = sum_tolerance(gram.dtype)
    pivots = diagonal_of(cholesky_with_diagonal(gram, 1 + jitter))
    return pivots**2 < jitter**0.7


@partial(compiled, options=ONE_CORE)
def _result(
    scaling: Scaling, found: _Solution, penalty: Penalty, is_unsolved: Any = False
) -> LinearFit:
    status = jnp.where(is_unsolved, NEEDS_QR, flag(found.collinear.any(), Status.RANK_DEFICIENT))
    return scaling.unscaled(
        found.z.T, penalty, collinear=found.collinear, rank=found.rank, status=status
    )


def _of_full_rank(scaling: Scaling, z: Array, penalty: Penalty) -> _Solution:
    constant = (scaling.stretch[: len(z)] == 0) & (penalty.l2 == 0)
    return _Solution(z, constant, jnp.sum(~constant, dtype=jnp.int32))


def _by_cholesky(problem: Problem, penalty: Penalty, standardize: Any) -> _Trial:
    scaling, gram, p = problem.scaling, problem.gram, len(penalty.l2)
    assert gram is not None
    l2 = scaling.scaled_penalty(penalty, 0, standardize).l2
    lower = cholesky_with_diagonal(gram[:p, :p], 1 + l2)
    z = cholesky_solve(lower, gram[:p, p:])
    inflation = inverse_diagonal(lower) * (1 + l2)
    above_noise = inflation * scaling.noise[:p] ** 2 < 1e-4
    # Comparisons with NaN are false, so a factorisation that has failed gets the worst grade.
    can_refine = above_noise & (inflation < jnp.finfo(z.dtype).eps ** -0.45)
    grade = jnp.min(can_refine.astype(jnp.int32) + (can_refine & (inflation < _HARMLESS_INFLATION)))
    is_invalid = (scaling.status(p) != Status.OK) | ~penalty.is_valid()
    solution = _of_full_rank(scaling, z, penalty)
    return _Trial(solution, lower, (grade == 2) | is_invalid, (grade == 0) & ~is_invalid)


@partial(compiled, options=ONE_CORE, brief=1024)
def _with_fit(problem: Problem, penalty: Penalty, standardize: Any) -> tuple[_Trial, LinearFit]:
    """The trial with its fit, so that the usual problem takes a single call."""
    trial = _by_cholesky(problem, penalty, standardize)
    return trial, _result(problem.scaling, trial.solution, penalty)


@compiled
def _residual_products(chunk: Chunk, scaling: Scaling, z: Array) -> Array:
    design = materialize(scaling.design(chunk))
    residuals = dot(design, jnp.vstack([-z, jnp.eye(z.shape[1], dtype=z.dtype)]))
    return dot(residuals.T, design).T[: len(z)]


@compiled
def _refined(
    scaling: Scaling, penalty: Penalty, standardize: Any, trial: _Trial, products: Array
) -> Array:
    l2, z = scaling.scaled_penalty(penalty, 0, standardize).l2, trial.solution.z
    return z + cholesky_solve(trial.lower, products - l2[:, None] * z)


@compiled
def _chunk_triangle(chunk: Chunk, scaling: Scaling) -> Array:
    return triangle_of(scaling.design(chunk))


@compiled
def triangle_of(design: Array) -> Array:
    # Square, so that the triangles of all chunks have one shape.
    n_missing = max(design.shape[1] - len(design), 0) * (not is_wide(design.shape))
    return jnp.linalg.qr(jnp.pad(design, ((0, n_missing), (0, 0))), mode="r")


@compiled
def merged_triangles(a: Array, b: Array) -> Array:
    return jnp.linalg.qr(jnp.vstack([a, b]), mode="r")


@partial(compiled, options=ONE_CORE)
def _by_svd(scaling: Scaling, factor: Array, penalty: Penalty, standardize: Any) -> _Solution:
    p = len(penalty.l2)
    l2 = scaling.scaled_penalty(penalty, 0, standardize).l2
    length = jnp.sqrt(1 + l2)
    matrix = jnp.vstack([factor[:, :p], jnp.diag(jnp.sqrt(l2))]) / length
    found = spectrum(matrix, scaling.noise[:p] / length)
    z = _shortest(found, jnp.pad(factor[:, p:], ((0, p), (0, 0))), scaling.spread[:p] * length)
    z *= ((scaling.stretch[:p] > 0) / length)[:, None]
    return _Solution(z, found.unidentified, found.rank)


def _shortest(found: Spectrum, targets: Array, spread: Array) -> Array:
    """The least-squares z that is shortest in the data's units, as z / spread."""
    wanted = found.inverse[:, None] * dot(found.left.T, targets)
    plain = dot(found.right, wanted)

    def in_units() -> Array:
        weights = (spread / spread.max())[:, None]
        order = jnp.argsort(found.inverse == 0, stable=True)
        q, r = wide.transposed_qr((weights * found.right[:, order]).T)
        r += jnp.diag(found.inverse[order] == 0)
        z = weights * dot(q, solve_triangular(r, wanted[order], trans="T"))
        # Very unequal units blur which solution is shortest, but must not spoil the fit.
        z += dot(found.right, wanted - dot(found.right.T, z))
        return jnp.where(jnp.abs(z).max() <= 1e4 * jnp.abs(plain).max(), z, plain)

    return lax.cond(found.rank < len(spread), in_units, lambda: plain)


@partial(compiled, static="has_qr")
def _solve_wide(problem: Problem, penalty: Penalty, standardize: Any, *, has_qr: bool) -> LinearFit:
    """Ridge by its dual, which has one unknown per row, after removing the unpenalised columns."""
    scaling, p = problem.scaling, len(penalty.l2)
    assert problem.design is not None
    X, Y = wide.by_columns(problem.design[:, :p]), problem.design[:, p:]
    l2 = scaling.scaled_penalty(penalty, 0, standardize).l2
    is_free = (l2 == 0) & (scaling.stretch[:p] > 0)
    root = jnp.where(l2 > 0, lax.rsqrt(l2), 0)

    def ridge(X: Array, Y: Array) -> tuple[Array, Array]:
        """The solution, and whether the dual is so well conditioned that it needs no SVD."""
        kernel = wide.row_products(X * root)

        def by_cholesky() -> Array:
            return dot(
                (X * root).T, cholesky_solve(cholesky(kernel + jnp.eye(len(X), dtype=X.dtype)), Y)
            )

        def by_svd() -> Array:
            left, values, right = wide.svd(X * root)
            values *= values > jnp.finfo(X.dtype).eps * values[0] * len(X) ** 0.5
            return dot(right.T * (values / (1 + values**2)), dot(left.T, Y))

        is_mild = jnp.trace(kernel) < jnp.finfo(X.dtype).eps ** -0.5
        return root[:, None] * branch(not has_qr or is_mild, by_cholesky, by_svd), is_mild

    def with_free_columns() -> _Solution:
        found = spectrum(X * is_free, scaling.noise[:p])

        def ridge_on_the_rest() -> Array:
            x, y = (a - dot(found.left, dot(found.left.T, a)) for a in (X, Y))
            return ridge(wide.by_columns(x), y)[0]

        z = lax.cond(
            jnp.any(l2 > 0), ridge_on_the_rest, lambda: jnp.zeros((p, Y.shape[1]), X.dtype)
        )
        z += is_free[:, None] * _shortest(found, Y - dot(X, z), scaling.spread[:p])
        rank = found.rank + jnp.sum(l2 > 0, dtype=jnp.int32)
        return _Solution(z, found.unidentified & (penalty.l2 == 0), rank)

    if not has_qr:
        z, is_mild = ridge(X, Y)
        return _result(
            scaling, _of_full_rank(scaling, z, penalty), penalty, is_free.any() | ~is_mild
        )
    found = lax.cond(
        is_free.any(), with_free_columns, lambda: _of_full_rank(scaling, ridge(X, Y)[0], penalty)
    )
    return _result(scaling, found, penalty)
