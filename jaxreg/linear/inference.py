"""Standard errors and diagnostics of an unpenalised fit, as R's `lm` and `MASS::rlm` give them.

The work is done in a basis in which the weighted columns are orthonormal, so that no matrix is
inverted. A covariance V is held there as a root R, with V = R R'.
"""

from dataclasses import replace
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxreg._numerics.algebra import cross_products, dot
from jaxreg._numerics.bookkeeping import bookkeeping, library_of
from jaxreg._numerics.chunks import added
from jaxreg._numerics.compiling import compiled
from jaxreg._numerics.inputs import (
    as_training_data,
    check_choice,
    is_traced,
    without_gradient,
)
from jaxreg._numerics.medians import is_collapsed
from jaxreg._numerics.records import Record
from jaxreg._numerics.status import Status, first_failure, flag
from jaxreg.linear import direct, sufficient
from jaxreg.linear.direct import Spectrum
from jaxreg.linear.model import LinearFit
from jaxreg.linear.programs import whole_table
from jaxreg.linear.rows import Chunk, DeviceRows, Rows
from jaxreg.linear.scaling import Scaling, scaling_of
from jaxreg.linear.sufficient import Sufficient, has_tied_target, residual_sums, score
from jaxreg.losses import Loss, PiecewiseLinear, Squared, as_loss

# MacKinnon and White (1985) make up for residuals being smaller than errors by a power of
# 1 - leverage, or by rows over degrees of freedom.
_SANDWICHES = {"HC0": (0, False), "HC1": (0, True), "HC2": (1, False), "HC3": (2, False)}
COVARIANCES = "classical", *_SANDWICHES
_SQUARED = Squared()
_NEGLIGIBLE_STEP = 1e-3  # standard errors


class Inference(Record):
    """Coefficient arrays start with the intercept, whose entries are 0 if there is none."""

    covariance: Any  # NaN for a coefficient that the data do not identify
    se: Any
    f_statistic: Any  # the Wald test, by this covariance, that all slopes are 0
    sigma: Any  # for least squares, of a row of weight 1, as in R; otherwise the fit's scale
    df_resid: Any
    rank: Any  # with the intercept
    residuals: Any
    leverage: Any
    loo_residuals: Any  # exact for least squares; NaN where the leverage is 1
    rss: Any
    tss: Any  # about the mean, or about 0 without an intercept
    log_likelihood: Any
    origin: Any
    variance_root: Any
    status: Any

    def standard_error_at(self, X: Any) -> Any:
        """The standard error of the fitted mean at each row of X."""
        spread = dot(X - self.origin, self.variance_root[1:]) + self.variance_root[0]
        return (spread**2).sum(axis=1) ** 0.5

    def without_rows(self) -> "Inference":
        """The same without the results that have one value per row."""
        return replace(self, residuals=None, leverage=None, loo_residuals=None)


def infer(
    fit: LinearFit,
    X: Any,
    y: Any,
    *,
    weights: Any = None,
    loss: Any = _SQUARED,
    intercept: bool = True,
    cov: str = "classical",
) -> Inference:
    """Pass the data and settings that gave `fit`. The results carry no gradient.

    Weights are relative, and each row of positive weight is one observation. A fit that a penalty
    or a bound has moved, or whose robust scale has collapsed, has no standard errors. It raises a
    ValueError, and under `jit` gives NaN and says so in `status`.
    """
    check_choice("cov", cov, COVARIANCES)
    X, y, weights = as_training_data(X, y, weights)
    loss = as_loss(loss, X.dtype)
    if isinstance(loss, PiecewiseLinear):
        raise ValueError(
            "Standard errors need a smooth loss. Bootstrap the fit with ensemble.bag instead."
        )
    fit, X, y, weights, loss = without_gradient((fit, X, y, weights, loss))
    found = from_rows(fit, X, y, weights, loss, intercept, cov, True)
    refusals = Status.NOT_AT_OPTIMUM, Status.COLLAPSED_SCALE
    if not is_traced(found) and (status := Status(int(found.status))) in refusals:
        raise ValueError(status.message)
    return found


def from_rows(
    fit: LinearFit,
    X: Any,
    y: Any,
    weights: Any,
    loss: Loss,
    intercept: Any,
    cov: str,
    checks_optimum: bool = False,
) -> Inference:
    """`infer` on checked arrays. The four sandwich covariances share one compiled program."""
    return _from_rows(fit, X, y, weights, loss, intercept, _SANDWICHES.get(cov), checks_optimum)


def classical(fit: LinearFit, known: Sufficient, loss: Loss, intercept: Any) -> Inference:
    """The classical inference, without the results that have one value per row."""
    found = _spectrum(known)
    root = _classical_root(known, found, loss, intercept)
    return _inference(fit, known, found, root, loss, intercept)


def sandwiches(
    fit: LinearFit, known: Sufficient, rows: Rows, loss: Loss, intercept: Any
) -> dict[str, Inference]:
    """The same by each sandwich covariance, from one pass over the rows."""
    found, powers = _spectrum(known), np.arange(3)
    sums = rows.reduce(_meats_and_bread, added, fit, known.scaling, found, loss, intercept, powers)
    roots = {
        cov: _sandwich_root(known, found, *sums, power, by_df, intercept)
        for cov, (power, by_df) in _SANDWICHES.items()
    }
    return {
        cov: _inference(fit, known, found, root, loss, intercept) for cov, root in roots.items()
    }


def by_row(fit: LinearFit, known: Sufficient, rows: Rows, intercept: Any) -> Array:
    """(rows, 3): each row's residual, leverage and leave-one-out residual."""
    # Only a QR factorisation has the digits to tell a leverage of exactly 1.
    found = _spectrum(known._replace(triangle=sufficient.triangle(rows, known.scaling)))
    return rows.map(_by_row, fit, known.scaling, found, intercept)


@whole_table
def _from_rows(
    fit: LinearFit,
    X: Array,
    y: Array,
    weights: Array,
    loss: Loss,
    intercept: Any,
    sandwich: tuple[Any, Any] | None,
    checks_optimum: Any,
) -> Inference:
    rows = DeviceRows(X, y[:, None], weights)
    scaling = scaling_of(rows.whole(), rows.frame(), intercept)
    known = Sufficient(
        scaling,
        sufficient.triangle(rows, scaling),
        residual_sums(rows.whole(), scaling, fit, loss),
        has_tied_target(rows, loss),
    )
    found = _spectrum(known)
    if sandwich is None:
        root = _classical_root(known, found, loss, intercept)
    else:
        power, by_df = sandwich
        sums = rows.reduce(
            _meats_and_bread, added, fit, scaling, found, loss, intercept, power[None]
        )
        root = _sandwich_root(known, found, *sums, 0, by_df, intercept)

    basis, _ = _basis_and_leverage(rows.whole(), scaling, found, intercept)
    residuals, leverage, left_out = _by_row(rows.whole(), fit, scaling, found, intercept).T
    terms = weights / scaling.weight * score(jnp.where(weights > 0, residuals, 0), fit.scale, loss)
    is_off = checks_optimum & _is_off_optimum(fit, known, dot(terms, basis))
    return replace(
        _inference(fit, known, found, root, loss, intercept, is_off),
        residuals=residuals,
        leverage=leverage,
        loo_residuals=left_out,
    )


@compiled
def _by_row(
    chunk: Chunk, fit: LinearFit, scaling: Scaling, found: Spectrum, intercept: Any
) -> Array:
    leverage = _basis_and_leverage(chunk, scaling, found, intercept)[1]
    residuals = chunk.Y[:, 0] - fit.at(chunk.X)
    left_out = jnp.where(_is_exact(leverage), jnp.nan, residuals / (1 - leverage))
    return jnp.column_stack([residuals, leverage, left_out])


def _basis_and_leverage(
    chunk: Chunk, scaling: Scaling, found: Spectrum, intercept: Any
) -> tuple[Array, Array]:
    """The (rows, 1 + directions) rows in the orthonormal basis, and their leverages."""
    columns = dot(scaling.scaled(chunk)[:, : len(found.right)], found.right * found.inverse)
    basis = jnp.column_stack([jnp.ones_like(chunk.weights) * intercept, columns])
    return basis, chunk.weights / scaling.weight * jnp.sum(basis**2, axis=1)


def _is_exact(leverage: Array) -> Array:
    return leverage > 1 - 1e3 * jnp.finfo(leverage.dtype).eps


@bookkeeping
def _spectrum(known: Sufficient) -> Spectrum:
    return direct.spectrum(known.triangle, known.scaling.noise[: known.triangle.shape[1]])


def _residual_df(known: Sufficient, found: Spectrum, intercept: Any) -> Array:
    """NaN if there are none."""
    xp = library_of(found.inverse)
    df = known.sums.n_rows - found.rank - intercept
    return xp.where(df > 0, df, np.nan).astype(found.inverse.dtype)


@bookkeeping
def _classical_root(known: Sufficient, found: Spectrum, loss: Loss, intercept: Any) -> Array:
    xp = library_of(found.inverse)
    sums, total = known.sums, known.scaling.weight
    size = xp.sqrt(sums.squared_scores / total / _residual_df(known, found, intercept))
    if not isinstance(loss, Squared):
        # Huber's (1981) correction for the variation in the loss's curvature.
        mean = sums.curvature / total
        variation = (sums.squared_curvature / total / mean**2 - 1) / (sums.n_rows - 1)
        size *= (1 + (found.rank + intercept) * variation) / mean
    if sums.rejected is None:
        return size * xp.eye(len(found.inverse) + 1, dtype=size.dtype)
    return size * _without_rejected_rows(sums.rejected / total, found, intercept)


def _without_rejected_rows(rejected: Array, found: Spectrum, intercept: Any) -> Array:
    """Widen the directions whose information comes from rows that the loss has rejected.

    R's formula takes the rejected rows to be spread like the others. One with a mistyped x can
    hold nearly all of X'X, and would then vouch for a slope in which it has no say. A direction
    that keeps a quarter of its due stays as in R, and one that keeps an eighth is corrected fully.
    """
    xp = library_of(rejected)
    whiten = xp.pad(found.right * found.inverse, (1, 0))
    whiten = xp.where(np.indices(whiten.shape).any(axis=0), whiten, intercept)  # at [0, 0]
    lost, directions = xp.linalg.eigh(dot(whiten.T, dot(rejected, whiten)))
    kept = xp.maximum(1 - lost, np.finfo(lost.dtype).eps) / (1 - rejected[0, 0])
    return directions / xp.sqrt(xp.minimum(xp.maximum(kept, 7 * kept - 0.75), 1))


@compiled
def _meats_and_bread(
    chunk: Chunk,
    fit: LinearFit,
    scaling: Scaling,
    found: Spectrum,
    loss: Loss,
    intercept: Any,
    powers: Array,
) -> tuple[Array, Array | None]:
    """With b a row of the basis and h its leverage: the sums of (w psi)^2 b b' / (1 - h)^power for
    each power, and of w psi' b b'. The last is the identity for least squares, and then None."""
    basis, leverage = _basis_and_leverage(chunk, scaling, found, intercept)
    r = jnp.where(chunk.weights > 0, chunk.Y[:, 0] - fit.at(chunk.X), 0)
    share, kept = chunk.weights / scaling.weight, jnp.where(_is_exact(leverage), 1, 1 - leverage)
    terms = share * score(r, fit.scale, loss) / scaling.spread[-1]

    def meat(power: Array) -> Array:
        return cross_products(basis * (terms / jnp.sqrt(kept**power))[:, None])

    meats = lax.map(meat, powers)
    if isinstance(loss, Squared):
        return meats, None
    return meats, dot(basis.T * (share * loss.curvature(r / fit.scale)), basis)


@bookkeeping
def _sandwich_root(
    known: Sufficient,
    found: Spectrum,
    meats: Array,
    bread: Array | None,
    which: Any,
    by_df: Any,
    intercept: Any,
) -> Array:
    xp = library_of(meats)
    df = _residual_df(known, found, intercept)
    variances, directions = xp.linalg.eigh(
        meats[which] * xp.where(by_df, known.sums.n_rows / df, 1)
    )
    root = directions * xp.sqrt(xp.maximum(variances, 0)) * known.scaling.spread[-1]
    if bread is not None:
        root = xp.linalg.solve(bread + xp.diag(~bread.any(axis=0)), root)
    return xp.where(df > 0, root, np.nan)


def _is_off_optimum(fit: LinearFit, known: Sufficient, gradient: Array) -> Array:
    """Whether the loss alone would move the fit by more than rounding and a negligible step."""
    scaling, sums, eps = known.scaling, known.sums, jnp.finfo(gradient.dtype).eps
    standard_error = jnp.sqrt(sums.squared_scores / scaling.weight / sums.n_rows)
    sizes = jnp.append(jnp.abs(fit.coef), 1) * (scaling.stretch > 0)
    rounding = dot(sizes, eps**0.6 * scaling.spread + 4 * eps * jnp.abs(scaling.anchor))
    rounding += 4 * eps * jnp.abs(fit.level)
    return jnp.linalg.norm(gradient) > _NEGLIGIBLE_STEP * standard_error + rounding


def _wald(estimate: Array, root: Array, is_live: Array) -> Array:
    """b' V^-1 b over the number of `is_live` coefficients, or NaN if their V is singular."""
    xp = library_of(root)
    size = xp.linalg.norm(root * is_live[:, None], axis=1).max()
    both = is_live & is_live[:, None]
    scaled = xp.where(both, dot(root / size, root.T / size), xp.diag(~is_live))
    variances, directions = xp.linalg.eigh(scaled)
    statistic = xp.sum(dot(estimate / size, directions) ** 2 / variances) / is_live.sum()
    is_regular = variances[0] > len(root) * 16 * np.finfo(root.dtype).eps
    of_exact_fit = xp.where(estimate.any(), np.inf, np.nan)
    return xp.where(size == 0, of_exact_fit, xp.where(is_regular, statistic, np.nan))


@bookkeeping
def _inference(
    fit: LinearFit,
    known: Sufficient,
    found: Spectrum,
    root: Array,
    loss: Loss,
    intercept: Any,
    is_off_optimum: Any = False,
) -> Inference:
    """Carry a covariance's root from the orthonormal basis back to the data's units."""
    xp = library_of(root)
    (scaling, _, sums, is_tied), p, is_plain = known, len(fit.coef), isinstance(loss, Squared)
    spread, varies, is_live = scaling.spread[:p], scaling.stretch[:p] > 0, found.inverse > 0
    in_basis = xp.where(is_live, dot(fit.coef * spread * varies, found.right) / found.inverse, 0)
    sizes = xp.linalg.norm(in_basis), xp.abs(fit.level), xp.sqrt(sums.squares / scaling.weight)
    has_collapsed = not is_plain and is_collapsed(fit.scale, *sizes, is_tied)
    status = first_failure(
        flag(has_collapsed, Status.COLLAPSED_SCALE),
        flag(is_off_optimum, Status.NOT_AT_OPTIMUM),
    )
    root = xp.where(status == Status.OK, root, np.nan)

    slopes = dot(found.right * found.inverse, root[1:]) / spread[:, None] * varies[:, None]
    at_anchor = root[0] * intercept - dot(scaling.anchor_offset[:p], slopes)
    coefficients = xp.vstack([at_anchor - dot(scaling.anchor[:p], slopes), slopes])
    # The intercept is identified only if the collinear columns' means obey their relation too.
    centre = (scaling.anchor + scaling.anchor_offset)[:p] / spread * varies * found.unidentified
    outside = centre - dot(found.right, dot(centre, found.right))
    escapes = xp.linalg.norm(outside) > 1e-6 * xp.linalg.norm(centre)
    is_unknown = xp.append(escapes, found.unidentified)
    coefficients = xp.where(is_unknown[:, None], np.nan, coefficients)

    n, rss = sums.n_rows, sums.squares
    return Inference(
        covariance=dot(coefficients, coefficients.T),
        se=xp.linalg.norm(coefficients, axis=1),
        f_statistic=_wald(in_basis, root[1:], is_live),
        sigma=xp.sqrt(rss / _residual_df(known, found, intercept)) if is_plain else fit.scale,
        df_resid=n - found.rank - intercept,
        rank=found.rank + intercept,
        residuals=None,
        leverage=None,
        loo_residuals=None,
        rss=rss,
        tss=scaling.weight * (scaling.spread[p] * (scaling.stretch[p] > 0)) ** 2,
        log_likelihood=(sums.log_weights - n * (xp.log(2 * np.pi * rss / n) + 1)) / 2,
        origin=scaling.anchor[:p],
        variance_root=xp.vstack([at_anchor, slopes]),
        status=first_failure(scaling.status(p), status),
    )
