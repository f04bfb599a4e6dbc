"""The sums from which classical standard errors follow, so that they need no rows later."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxreg._numerics.algebra import (
    branch,
    cholesky_with_diagonal,
    cross_products,
    dot,
    inverse_diagonal,
)
from jaxreg._numerics.bookkeeping import bookkeeping
from jaxreg._numerics.chunks import added
from jaxreg._numerics.compiling import compiled
from jaxreg._numerics.medians import is_mostly_one_value
from jaxreg.linear import direct
from jaxreg.linear.model import LinearFit
from jaxreg.linear.rows import Chunk, Rows
from jaxreg.linear.scaling import Problem, Scaling
from jaxreg.losses import Loss, Squared

# Working from the Gram matrix may magnify rounding by this much, which leaves ten digits.
_MOST_MAGNIFICATION = 1e6
_REJECTED = 0.01  # a robustness weight so low that the row has no say in the fit


class ResidualSums(NamedTuple):
    """Over the rows of positive weight w, with residuals r and the loss's slope psi."""

    n_rows: Any
    log_weights: Any
    squares: Any  # of w r^2
    squared_scores: Any  # of w (s psi(r / s))^2, where s is the scale
    curvature: Any  # of w psi'(r / s)
    squared_curvature: Any
    rejected: (
        Any  # for a loss that redescends: of w z z' over the rows it rejects, z = [1, scaled x]
    )


class Sufficient(NamedTuple):
    scaling: Scaling
    triangle: Any  # (rows, p), with R'R the mean products of the scaled columns
    sums: ResidualSums
    is_tied: Any  # for a robust fit: whether y is mostly one value


def score(residuals: Array, scale: Any, loss: Loss) -> Array:
    """The loss's slope, in the units of y."""
    return residuals if isinstance(loss, Squared) else scale * loss.slope(residuals / scale)


@compiled
def residual_sums(chunk: Chunk, scaling: Scaling, fit: LinearFit, loss: Loss) -> ResidualSums:
    """Those of a fit with one target."""
    weights = chunk.weights
    r = jnp.where(weights > 0, chunk.Y[:, 0] - fit.at(chunk.X), 0)
    curvature = loss.curvature(r / fit.scale)
    terms = r**2, score(r, fit.scale, loss) ** 2, curvature, curvature**2
    rejected = None
    if loss.redescends(r.dtype):
        u = r / fit.scale
        is_rejected = jnp.abs(loss.slope(u)) < _REJECTED * loss.curvature(0 * u) * jnp.abs(u)
        rows = jnp.column_stack([jnp.ones_like(r), scaling.scaled(chunk)[:, :-1]])
        rejected = cross_products(rows * jnp.sqrt(weights * is_rejected)[:, None])
    squares, scores, curvatures, squared_curvatures = (jnp.sum(weights * a) for a in terms)
    return ResidualSums(
        *_counts(weights), squares, scores, curvatures, squared_curvatures, rejected
    )


def has_tied_target(rows: Rows, loss: Loss) -> Any:
    return not isinstance(loss, Squared) and is_mostly_one_value(rows.Y[:, 0], rows.weights)


def of_rows(rows: Rows, problem: Problem, fit: LinearFit, loss: Loss) -> Sufficient:
    """From the rows' least-squares `problem`. They are read again only where it lacks digits."""
    scaling, is_tied = problem.scaling, has_tied_target(rows, loss)

    def by_residuals() -> ResidualSums:
        return rows.reduce(residual_sums, added, scaling, fit, loss)

    if problem.design is not None:
        return Sufficient(
            scaling, _without_target(direct.triangle_of(problem.design)), by_residuals(), is_tied
        )
    factor, is_accurate, rss, is_rss_accurate = _from_gram(problem, fit)

    def by_gram() -> ResidualSums:
        total = scaling.weight
        return ResidualSums(*_counts(rows.weights), rss, rss, total, total, None)

    return Sufficient(
        scaling,
        branch(is_accurate, lambda: factor, lambda: triangle(rows, scaling)),
        branch(isinstance(loss, Squared) and is_rss_accurate, by_gram, by_residuals),
        is_tied,
    )


def triangle(rows: Rows, scaling: Scaling) -> Array:
    """`Sufficient.triangle`, by QR."""
    return _without_target(direct.triangle(rows, scaling))


@bookkeeping
def _without_target(triangle: Array) -> Array:
    return triangle[:, :-1]


def _counts(weights: Any) -> tuple[Any, Any]:
    """The rows of positive weight, and the sum of the weights' logarithms."""
    library = weights.__array_namespace__()
    n_rows = library.sum(weights > 0, dtype=library.int32)
    return n_rows, library.sum(library.log(library.where(weights > 0, weights, 1)))


@compiled
def _from_gram(problem: Problem, fit: LinearFit) -> tuple[Array, Array, Array, Array]:
    """The triangle and the residual sum of squares, each with whether it can be trusted."""
    assert problem.gram is not None
    scaling, gram, p = problem.scaling, problem.gram, len(fit.coef)
    lower = cholesky_with_diagonal(gram[:p, :p], 1)
    is_accurate = inverse_diagonal(lower).max() < _MOST_MAGNIFICATION
    contrast = jnp.append(-fit.coef * scaling.spread[:p] / scaling.spread[p], 1)
    unexplained = dot(contrast, dot(gram, contrast))
    return (
        jnp.pad(lower.T * (scaling.stretch[:p] > 0), ((0, 1), (0, 0))),
        is_accurate,
        unexplained * scaling.weight * scaling.spread[p] ** 2,
        dot(contrast, contrast) < _MOST_MAGNIFICATION * unexplained,
    )
