"""Least squares and ridge: Cholesky, refined if need be, or QR when badly conditioned."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import solve_triangular

from jaxreg._numerics.algebra import branch, cholesky, cholesky_solve, dot
from jaxreg._numerics.chunks import added
from jaxreg._numerics.compiling import compiled
from jaxreg._numerics.penalty import Penalty
from jaxreg._numerics.precision import sum_tolerance
from jaxreg._numerics.status import Status, flag
from jaxreg.linear import wide
from jaxreg.linear.model import LinearFit
from jaxreg.linear.rows import Chunk, Rows
from jaxreg.linear.scaling import Problem, Scaling, is_wide

# Below this variance inflation, the normal equations lose no more than about two digits.
_HARMLESS_INFLATION = 50


class Spectrum(NamedTuple):
    """A thin SVD, in which directions at the level of rounding are zeroed."""

    left: Array
    inverse: Array  # of each singular value
    right: Array  # (columns, directions)

    @property
    def rank(self) -> Array:
        return jnp.sum(self.inverse > 0, dtype=jnp.int32)

    @property
    def unidentified(self) -> Array:
        return 1 - jnp.sum(self.right**2, axis=1) > jnp.finfo(self.right.dtype).eps ** 0.6


def solve(rows: Rows, problem: Problem, penalty: Penalty, standardize: Any) -> LinearFit:
    """All targets share one factorisation. Of many solutions, this gives the shortest."""
    if problem.gram is None:
        return _solve_wide(problem, penalty, standardize)
    fit, z, lower, is_accurate, can_refine = _by_cholesky(problem, penalty, standardize)

    def refine() -> LinearFit:
        gradient = rows.reduce(_residual_products, added, problem.scaling, z)
        return _refined(problem.scaling, penalty, standardize, z, lower, gradient)

    def by_qr() -> LinearFit:
        return _by_svd(problem.scaling, triangle(rows, problem.scaling), penalty, standardize)

    return branch(is_accurate, lambda: fit, lambda: branch(can_refine, refine, by_qr))


def triangle(rows: Rows, scaling: Scaling) -> Array:
    """R of the QR factorisation of the design, from those of its chunks."""
    return rows.reduce(_chunk_triangle, merged_triangles, scaling)


def spectrum(matrix: Array, noise: Array) -> Spectrum:
    """For columns of about unit length, each known only to within its `noise`."""
    left, values, right = wide.svd(matrix)
    eps = jnp.finfo(matrix.dtype).eps
    kept = values > 32 * eps * max(matrix.shape) ** 0.5 * values[0] + 2 * dot(jnp.abs(right), noise)
    return Spectrum(left * kept, jnp.where(kept, 1 / values, 0), right.T * kept)


@compiled
def redundant_columns(gram: Array) -> Array:
    """Those that the columns before them explain all but exactly."""
    jitter = sum_tolerance(gram.dtype)
    pivots = jnp.diagonal(cholesky(jnp.fill_diagonal(gram, 1 + jitter, inplace=False)))
    return pivots**2 < jitter**0.7


def _result(
    scaling: Scaling, z: Array, penalty: Penalty, collinear: Array, rank: Array
) -> LinearFit:
    status = flag(collinear.any(), Status.RANK_DEFICIENT)
    return scaling.unscaled(z.T, penalty, collinear=collinear, rank=rank, status=status)


def _full_rank_result(scaling: Scaling, z: Array, penalty: Penalty) -> LinearFit:
    constant = (scaling.stretch[: len(z)] == 0) & (penalty.l2 == 0)
    return _result(scaling, z, penalty, constant, jnp.sum(~constant, dtype=jnp.int32))


@compiled
def _by_cholesky(problem: Problem, penalty: Penalty, standardize: Any) -> tuple[Any, ...]:
    scaling, gram, p = problem.scaling, problem.gram, len(penalty.l2)
    assert gram is not None
    l2 = scaling.scaled_penalty(penalty, 0, standardize).l2
    lower = cholesky(jnp.fill_diagonal(gram[:p, :p], 1 + l2, inplace=False))
    z = cholesky_solve(lower, gram[:p, p:])
    inverse = solve_triangular(lower, jnp.eye(p, dtype=z.dtype), lower=True)
    inflation = jnp.sum(inverse**2, axis=0) * (1 + l2)
    fit = _full_rank_result(scaling, z, penalty)
    above_noise = jnp.max(inflation * scaling.noise[:p] ** 2) < 1e-4
    is_accurate = above_noise & (inflation.max() < _HARMLESS_INFLATION)
    can_refine = above_noise & (inflation.max() < jnp.finfo(z.dtype).eps ** -0.45)
    is_invalid = (scaling.status(p) != Status.OK) | ~penalty.is_valid()
    return fit, z, lower, is_accurate | is_invalid, can_refine


@compiled
def _residual_products(chunk: Chunk, scaling: Scaling, z: Array) -> Array:
    design, p = scaling.design(chunk), len(z)
    return dot(design[:, :p].T, design[:, p:] - dot(design[:, :p], z))


@compiled
def _refined(
    scaling: Scaling, penalty: Penalty, standardize: Any, z: Array, lower: Array, products: Array
) -> LinearFit:
    l2 = scaling.scaled_penalty(penalty, 0, standardize).l2
    return _full_rank_result(
        scaling, z + cholesky_solve(lower, products - l2[:, None] * z), penalty
    )


@compiled
def _chunk_triangle(chunk: Chunk, scaling: Scaling) -> Array:
    return triangle_of(scaling.design(chunk))


def triangle_of(design: Array) -> Array:
    # Square, so that the triangles of all chunks have one shape.
    n_missing = max(design.shape[1] - len(design), 0) * (not is_wide(design.shape))
    return jnp.linalg.qr(jnp.pad(design, ((0, n_missing), (0, 0))), mode="r")


@compiled
def merged_triangles(a: Array, b: Array) -> Array:
    return jnp.linalg.qr(jnp.vstack([a, b]), mode="r")


@compiled
def _by_svd(scaling: Scaling, factor: Array, penalty: Penalty, standardize: Any) -> LinearFit:
    p = len(penalty.l2)
    l2 = scaling.scaled_penalty(penalty, 0, standardize).l2
    length = jnp.sqrt(1 + l2)
    matrix = jnp.vstack([factor[:, :p], jnp.diag(jnp.sqrt(l2))]) / length
    found = spectrum(matrix, scaling.noise[:p] / length)
    z = _shortest(found, jnp.pad(factor[:, p:], ((0, p), (0, 0))), scaling.spread[:p] * length)
    z *= ((scaling.stretch[:p] > 0) / length)[:, None]
    return _result(scaling, z, penalty, found.unidentified, found.rank)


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


@compiled
def _solve_wide(problem: Problem, penalty: Penalty, standardize: Any) -> LinearFit:
    """Ridge by its dual, which has one unknown per row, after removing the unpenalised columns."""
    scaling, p = problem.scaling, len(penalty.l2)
    assert problem.design is not None
    X, Y = wide.by_columns(problem.design[:, :p]), problem.design[:, p:]
    l2 = scaling.scaled_penalty(penalty, 0, standardize).l2
    is_free = (l2 == 0) & (scaling.stretch[:p] > 0)
    root = jnp.where(l2 > 0, lax.rsqrt(l2), 0)

    def ridge(X: Array, Y: Array) -> Array:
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
        return root[:, None] * lax.cond(is_mild, by_cholesky, by_svd)

    def with_free_columns() -> LinearFit:
        found = spectrum(X * is_free, scaling.noise[:p])

        def ridge_on_the_rest() -> Array:
            x, y = (a - dot(found.left, dot(found.left.T, a)) for a in (X, Y))
            return ridge(wide.by_columns(x), y)

        z = lax.cond(
            jnp.any(l2 > 0), ridge_on_the_rest, lambda: jnp.zeros((p, Y.shape[1]), X.dtype)
        )
        z += is_free[:, None] * _shortest(found, Y - dot(X, z), scaling.spread[:p])
        rank = found.rank + jnp.sum(l2 > 0, dtype=jnp.int32)
        return _result(scaling, z, penalty, found.unidentified & (penalty.l2 == 0), rank)

    return lax.cond(
        is_free.any(), with_free_columns, lambda: _full_rank_result(scaling, ridge(X, Y), penalty)
    )
