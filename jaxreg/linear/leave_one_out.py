"""Ridge's leave-one-out residuals in closed form: r / (1 - leverage)."""

from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import solve_triangular

from jaxreg._numerics.algebra import cholesky_with_diagonal, dot, identity
from jaxreg._numerics.compiling import ONE_CORE, compiled
from jaxreg._numerics.inputs import as_float, as_training_data, without_gradient
from jaxreg._numerics.penalty import Penalty
from jaxreg.linear.fitting import make_penalty
from jaxreg.linear.programs import whole_table
from jaxreg.linear.rows import Chunk, DeviceRows
from jaxreg.linear.scaling import Problem, Scaling, problem_of
from jaxreg.linear.wide import by_columns, row_products


class Smoother(NamedTuple):
    """Directions in which both the Gram matrix and the penalty are diagonal."""

    scaling: Scaling
    directions: Array  # (columns, directions)
    strength: Array  # of the data in each
    resistance: Array  # of the penalty in each, per unit of l2
    projection: Array  # (directions, targets)


def ridge_loo(
    X: Any,
    y: Any,
    l2: Any,
    *,
    weights: Any = None,
    penalty_factor: Any = None,
    intercept: bool = True,
) -> Array:
    """(rows, penalties) residuals of each row by the ridge fit without it. They carry no gradient.

    `l2` lists penalties as in `linear.fit`. The total penalty, l2 * sum(w), stays fixed when a row
    is left out.
    """
    X, y, weights = as_training_data(X, y, weights)
    unit = make_penalty(X, None, 1 if penalty_factor is None else penalty_factor, None)
    return _ridge_loo(*without_gradient((X, y, weights, unit, as_float(l2, "l2"))), intercept)


@whole_table
def _ridge_loo(
    X: Array, y: Array, weights: Array, unit: Penalty, l2: Array, intercept: Any
) -> Array:
    data, l2 = Chunk(X, y[:, None], weights), jnp.atleast_1d(l2)
    problem = problem_of(DeviceRows(*data), intercept)
    if problem.gram is None:
        return wide_residuals(problem, data.weights, unit, False, intercept, l2)[..., 0]
    return residuals(
        data, smoother(problem, unit, False, jnp.exp(jnp.log(l2).mean())), intercept, l2
    )[..., 0]


@partial(compiled, options=ONE_CORE, brief=1024)
def smoother(problem: Problem, unit: Penalty, standardize: Any, typical_l2: Any) -> Smoother:
    """Whitening by the Gram matrix plus a typical penalty copes with any units and any rank."""
    assert problem.gram is not None
    p = len(unit.l2)
    gram, penalty = problem.gram[:p, :p], problem.scaling.scaled_penalty(unit, 0, standardize).l2
    diagonal = (1 + typical_l2 * penalty) * (1 + 4 * p * jnp.finfo(gram.dtype).eps)
    lower = cholesky_with_diagonal(gram, diagonal)
    whiten = solve_triangular(lower, identity(p, gram.dtype), lower=True)
    directions = dot(whiten.T, jnp.linalg.eigh(dot(dot(whiten, gram), whiten.T))[1])
    strength = jnp.maximum(jnp.sum(directions * dot(gram, directions), axis=0), 0)
    return Smoother(
        problem.scaling,
        directions,
        strength,
        dot(penalty, directions**2),
        dot(directions.T, problem.gram[:p, p:]),
    )


@compiled
def residuals(chunk: Chunk, smoother: Smoother, intercept: Any, l2: Array) -> Array:
    """(rows, penalties, targets), and 0 for rows of weight 0."""
    scaling, p = smoother.scaling, len(smoother.directions)
    scaled = scaling.scaled(chunk)
    rotated = dot(scaled[:, :p], smoother.directions)
    total = smoother.strength[:, None] + smoother.resistance[:, None] * l2
    gain = jnp.where(total > 0, 1 / total, 0)
    fitted = jnp.tensordot(
        rotated, gain[..., None] * smoother.projection[:, None], 1, precision="highest"
    )
    leverage = (chunk.weights / scaling.weight)[:, None] * (intercept + dot(rotated**2, gain))
    left_out = (scaled[:, None, p:] - fitted) / (1 - leverage)[..., None] * scaling.spread[p:]
    return jnp.where(chunk.weights[:, None, None] > 0, left_out, 0)


@compiled
def wide_residuals(
    problem: Problem, weights: Array, unit: Penalty, standardize: Any, intercept: Any, l2: Array
) -> Array:
    """The same from the dual, where nearly exact fits leave r and 1 - leverage both tiny."""
    assert problem.design is not None
    scaling, p = problem.scaling, len(unit.l2)
    X, Y = problem.design[:, :p], problem.design[:, p:]
    penalty = scaling.scaled_penalty(unit, 0, standardize).l2
    root_share = jnp.sqrt(weights / scaling.weight)
    constant, stretched = root_share * intercept, X * jnp.where(penalty > 0, lax.rsqrt(penalty), 0)
    is_free = (penalty == 0) & (scaling.stretch[:p] > 0)

    def beside_free_columns() -> tuple[Array, Array]:
        sizes, basis = jnp.linalg.eigh(jnp.outer(constant, constant) + row_products(X * is_free))
        basis *= sizes <= len(X) * jnp.finfo(X.dtype).eps * sizes[-1]
        return basis, row_products(dot(basis.T, by_columns(stretched)))

    def beside_the_intercept() -> tuple[Array, Array]:
        """Householder's reflection of the constant onto the first axis."""
        normal, eye = constant.at[0].add(1), jnp.eye(len(X), dtype=X.dtype)
        basis = eye - jnp.outer(normal, normal / normal[0]) * intercept
        basis *= 1 - eye[0] * intercept
        return basis, dot(dot(basis.T, row_products(stretched)), basis)

    basis, kernel = lax.cond(is_free.any(), beside_free_columns, beside_the_intercept)
    strength, rotation = jnp.linalg.eigh(kernel)
    basis = dot(basis, rotation)
    kept = 1 / (jnp.maximum(strength, 0)[:, None] + l2)
    numerator = jnp.tensordot(
        basis, kept[..., None] * dot(basis.T, Y)[:, None], 1, precision="highest"
    )
    left_out = (
        numerator / (dot(basis**2, kept) * root_share[:, None])[..., None] * scaling.spread[p:]
    )
    return jnp.where(weights[:, None, None] > 0, left_out, 0)


@compiled
def error_sums(left_out: Array, weights: Array, mix: Array) -> Array:
    """Per penalty, the sums of w e and w e^2, where e mixes the targets' squared residuals."""
    errors = dot(left_out**2, mix)
    return jnp.stack([dot(weights, errors), dot(weights, errors**2)])


@partial(compiled, options=ONE_CORE)
def chunk_error_sums(
    chunk: Chunk, smoother: Smoother, intercept: Any, l2: Array, mix: Array
) -> Array:
    return error_sums(residuals(chunk, smoother, intercept, l2), chunk.weights, mix)
