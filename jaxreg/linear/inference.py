"""Standard errors and diagnostics of an unpenalised fit, as R's `lm` and `MASS::rlm` give them."""

from functools import partial
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxreg._numerics.algebra import dot
from jaxreg._numerics.chunks import reduce_chunks
from jaxreg._numerics.compiling import compiled
from jaxreg._numerics.inputs import as_target, as_training_matrix, check_choice
from jaxreg._numerics.records import Record
from jaxreg.linear import direct
from jaxreg.linear.model import LinearFit
from jaxreg.linear.rows import DeviceRows
from jaxreg.linear.scaling import scaling_of
from jaxreg.losses import Loss, PiecewiseLinear, Squared, as_loss

COVARIANCES = "classical", "HC0", "HC1", "HC2", "HC3"
_SQUARED = Squared()


class Inference(Record):
    """Coefficient arrays start with the intercept, whose entries are 0 if there is none."""

    covariance: Any  # NaN for a coefficient that the data do not identify
    se: Any
    sigma: Any
    df_resid: Any
    rank: Any  # with the intercept
    residuals: Any
    leverage: Any
    loo_residuals: Any  # exact for least squares; NaN where the leverage is 1
    rss: Any
    tss: Any
    log_likelihood: Any
    origin: Any
    variance_root: Any

    def standard_error_at(self, X: Any) -> Any:
        """The standard error of the fitted mean at each row of X."""
        spread = dot(X - self.origin, self.variance_root[1:]) + self.variance_root[0]
        return (spread**2).sum(axis=1) ** 0.5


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

    For least squares weights are precisions; for another loss they count cases.
    """
    check_choice("cov", cov, COVARIANCES)
    X = as_training_matrix(X)
    y, weights = as_target(y, weights, len(X))
    loss = as_loss(loss, X.dtype)
    if isinstance(loss, PiecewiseLinear):
        raise ValueError(
            "Standard errors need a smooth loss. Bootstrap the fit with ensemble.bag instead."
        )
    return _infer(*lax.stop_gradient((fit, X, y, weights, loss)), intercept, cov=cov)


@partial(compiled, static="cov")
def _infer(
    fit: LinearFit, X: Array, y: Array, weights: Array, loss: Loss, intercept: Any, *, cov: str
) -> Inference:
    rows, p, used = DeviceRows(X, y[:, None], weights), X.shape[1], weights > 0
    scaling = scaling_of(rows.whole(), rows.frame(), intercept)
    found = direct.spectrum(direct.triangle(rows, scaling)[:, :p], scaling.noise[:p])
    whiten, total = found.right * found.inverse, weights.sum()
    # In this basis the columns are orthonormal, so no matrix is ever inverted.
    basis = jnp.column_stack(
        [jnp.ones_like(y) * intercept, dot(scaling.scaled(rows.whole())[:, :p], whiten)]
    )
    leverage = weights / total * jnp.sum(basis**2, axis=1)
    residuals = y - fit.at(X)
    r = jnp.where(used, residuals, 0)
    rank, rss = found.rank + intercept, jnp.sum(weights * r**2)
    is_plain = isinstance(loss, Squared)
    n = used.sum() if is_plain else total
    df = jnp.where(n > rank, n - rank, jnp.nan)
    score = r if is_plain else fit.scale * loss.slope(r / fit.scale)
    curvature = loss.curvature(r / fit.scale)
    exactly_fitted = leverage > 1 - 1e3 * jnp.finfo(y.dtype).eps

    if cov == "classical":
        # Huber's correction for the variation in curvature, which is 1 for least squares.
        mean = jnp.sum(weights * curvature) / total
        variance = jnp.sum(weights * (curvature - mean) ** 2) / (n - 1)
        correction = 1 if is_plain else (1 + rank * variance / (n * mean**2)) / mean
        root = (
            jnp.eye(basis.shape[1], dtype=y.dtype)
            * jnp.sqrt(jnp.sum(weights * score**2) / df / total)
            * correction
        )
    else:
        per_case = leverage if is_plain else leverage / jnp.maximum(weights, 1)
        kept = jnp.where(exactly_fitted, 1, 1 - per_case)
        inflation = n / df if cov == "HC1" else kept ** {"HC0": 0, "HC2": -1, "HC3": -2}[cov]
        terms = (weights if is_plain else jnp.sqrt(weights)) * score * jnp.sqrt(inflation) / total
        root = reduce_chunks(
            lambda basis, terms: direct.triangle_of(basis * terms[:, None]),
            direct.merged_triangles,
            (basis, terms),
            basis.shape[1],
        ).T
        if not is_plain:
            bread = dot(basis.T * (weights * curvature / total), basis)
            root = jnp.linalg.solve(bread + jnp.diag(~basis.any(axis=0)), root)

    slopes = dot(whiten, root[1:]) / scaling.spread[:p, None] * (scaling.stretch[:p, None] > 0)
    at_anchor = root[0] * intercept - dot(scaling.anchor_offset[:p], slopes)
    coefficients = jnp.vstack([at_anchor - dot(scaling.anchor[:p], slopes), slopes])
    centre = (
        (scaling.anchor + scaling.anchor_offset)[:p]
        / scaling.spread[:p]
        * (scaling.stretch[:p] > 0)
        * found.unidentified
    )
    escapes = jnp.linalg.norm(
        centre - dot(found.right, dot(centre, found.right))
    ) > 1e-6 * jnp.linalg.norm(centre)
    coefficients = jnp.where(
        jnp.append(escapes, found.unidentified)[:, None], jnp.nan, coefficients
    )

    log_weights = jnp.sum(jnp.log(jnp.where(used, weights, 1)))
    return Inference(
        covariance=dot(coefficients, coefficients.T),
        se=jnp.linalg.norm(coefficients, axis=1),
        sigma=jnp.sqrt(rss / df) if is_plain else fit.scale,
        df_resid=n - rank,
        rank=rank,
        residuals=residuals,
        leverage=leverage,
        loo_residuals=jnp.where(exactly_fitted, jnp.nan, residuals / (1 - leverage)),
        rss=rss,
        tss=total * (scaling.spread[p] * (scaling.stretch[p] > 0)) ** 2,
        log_likelihood=(log_weights - n * (jnp.log(2 * jnp.pi * rss / n) + 1)) / 2,
        origin=scaling.anchor[:p],
        variance_root=jnp.vstack([at_anchor, slopes]),
    )
