"""Trouble as data: compiled code cannot raise, so every fit carries a status."""

from enum import IntEnum

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxreg._numerics.bookkeeping import library_of
from jaxreg._numerics.compiling import compiled


class Status(IntEnum):
    """The values of a fit's `.status`. `Status(int(fit.status)).message` explains one."""

    OK = 0
    INVALID_X = 1
    INVALID_Y = 2
    INVALID_WEIGHTS = 3
    INVALID_SETTING = 4
    INVALID_FOLDS = 5
    TOO_MANY_NODES = 6
    TOO_MANY_ACTIVE = 7
    NOT_CONVERGED = 8
    RANK_DEFICIENT = 9
    CYCLING = 10
    PLATEAU = 11
    INVALID_START = 12
    NO_GRADIENT = 13
    NOT_AT_OPTIMUM = 14
    COLLAPSED_SCALE = 15

    @property
    def message(self) -> str:
        return _MESSAGES[self]


_MESSAGES = {
    Status.OK: "The fit succeeded.",
    Status.INVALID_X: (
        "X holds infinity, NaN where the model takes no gaps, or a level code outside 0 to "
        "n_levels - 1. Correct it, or give the row weight 0."
    ),
    Status.INVALID_Y: "y holds NaN or infinity. Drop those rows or give them weight 0.",
    Status.INVALID_WEIGHTS: "Weights must be finite and non-negative, and one must be positive.",
    Status.INVALID_SETTING: "A setting is NaN or out of range, or bounds are crossed. Correct it.",
    Status.INVALID_FOLDS: "Traced fold numbers must run from 0 to n_folds - 1.",
    Status.TOO_MANY_NODES: "The tree outgrew its node table. Raise max_nodes.",
    Status.TOO_MANY_ACTIVE: "Too many coefficients are non-zero. Raise max_active or l1.",
    Status.NOT_CONVERGED: "The fit did not reach its optimum. Raise max_iter, or add a penalty.",
    Status.RANK_DEFICIENT: (
        "The columns are collinear: predictions are right, but some coefficients are not unique. "
        "Drop a column or add an L2 penalty."
    ),
    Status.PLATEAU: (
        "The fit stopped where the predictions do not respond to some parameter. Start nearer the "
        "solution, or hold that parameter fixed."
    ),
    Status.INVALID_START: (
        "The model or its derivative is not finite at the start, or the model reads an index that "
        "is out of bounds. Change init, or correct the model."
    ),
    Status.NO_GRADIENT: (
        "The fit has no gradient here, as when ties leave it on a corner. Use a smooth loss, or "
        "add a small L2 penalty."
    ),
    Status.NOT_AT_OPTIMUM: (
        "Standard errors hold only at the optimum of a fit without a penalty or an active bound. "
        "Pass such a fit with its own data, weights, loss and intercept, or bootstrap with bagging."
    ),
    Status.COLLAPSED_SCALE: (
        "At least half of the rows are fitted exactly, as when y is mostly 0, so the residuals' "
        "scale has collapsed to 0 and gives no standard error or interval. Fix the scale with "
        "scale=, use least squares, or bootstrap with bagging."
    ),
    Status.CYCLING: (
        "The robustness weights go round in a cycle, so a few borderline rows are undecided. Set "
        "robust_iterations, or use 'bisquare'."
    ),
}


def flag(condition: ArrayLike, status: Status) -> Array:
    """`status` where `condition` holds, otherwise OK."""
    return library_of(condition).where(condition, np.int32(status), np.int32(Status.OK))


def first_failure(*statuses: Array) -> Array:
    """The first status that is not OK, among scalars or arrays of them."""
    # A chain of choices compiles to one kernel, where `argmax` would take three.
    *earlier, found = map(_first_in, statuses)
    for status in reversed(earlier):
        found = library_of(status, found).where(status != Status.OK, status, found)
    return found


def _first_in(statuses: Array) -> Array:
    statuses = library_of(statuses).ravel(statuses)
    if len(statuses) <= 1:
        return statuses.reshape(()) if len(statuses) else flag(False, Status.OK)
    places = lax.iota(jnp.int32, len(statuses))
    first = jnp.min(jnp.where(statuses != Status.OK, places, len(statuses) - 1))
    return lax.dynamic_index_in_dim(statuses, first, keepdims=False, allow_negative_indices=False)


@compiled
def data_status(y: Array, weights: Array, X: Array | None = None) -> Array:
    """Whether the data can be fitted. Rows of weight 0 may hold anything."""
    has_gaps = X is not None and jnp.any((weights > 0)[:, None] & ~jnp.isfinite(X))
    # One pass finds the worst row: unused, sound, with a bad y, or with a bad weight.
    unused, sound, bad_y, bad_weight = np.arange(4, dtype=np.int32)
    by_y = jnp.where(weights > 0, jnp.where(jnp.isfinite(y), sound, bad_y), unused)
    is_weight = jnp.isfinite(weights) & (weights >= 0)
    worst = jnp.max(jnp.where(is_weight, by_y, bad_weight), initial=unused)
    return first_failure(
        flag((worst == bad_weight) | (worst == unused), Status.INVALID_WEIGHTS),
        flag(worst == bad_y, Status.INVALID_Y),
        flag(has_gaps, Status.INVALID_X),
    )
