"""Pictures of linear fits."""

from typing import Any

import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from scipy import stats

from jaxreg import losses
from jaxreg._numerics.inputs import check_choice
from jaxreg.linear import Path
from jaxreg.plot._models import fitted, pipeline_names
from jaxreg.plot._style import BLUE, GREY, ORANGE, axes, shortened

_RESIDUAL_VIEWS = "fitted", "qq", "scale", "leverage"
_N_NAMED_ROWS = 3


def coefficient_path(model: Any, *, top: int = 8, ax: Axes | None = None) -> Axes:
    """Each coefficient against alpha, for a `LassoCV`, an `ElasticNetCV` or a `linear.path`.

    An estimator's are per standard deviation of their columns. The `top` largest are named.
    """
    if isinstance(model, Path):
        alphas, coef = np.asarray(model.alphas), np.asarray(model.coef)
        names, label = [f"x{j}" for j in range(coef.shape[1])], "Coefficient"
    else:
        renamed = pipeline_names(model)
        model, path = fitted(model, "coef_path_", "Pass a LassoCV or an ElasticNetCV.")
        alphas, coef = model.path_alphas_, path * model.column_sd_
        names = [renamed.get(name, name) for name in model.coef_names_]
        label = "Coefficient per standard deviation"
    ax = axes(ax, (8, 4.5))
    chosen = getattr(model, "alpha_", alphas.min())
    order = np.argsort(-np.abs(coef[np.argmin(np.abs(alphas - chosen))]), kind="stable")
    others = [j for j in order[top:] if coef[:, j].any()]
    ax.plot(alphas, coef[:, others], color="#c4c4c4", lw=0.7)
    lines = ax.plot(alphas, coef[:, order[:top]])
    legend = ax.legend(
        lines,
        [shortened(names[j], 30) for j in order[:top]],
        fontsize=8,
        loc="upper left",
        bbox_to_anchor=(1, 1),
        frameon=False,
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
    if hasattr(model, "alpha_"):
        ax.axvline(chosen, color=GREY, ls=":", lw=1)
    ax.set(xscale="log", xlabel="alpha", ylabel=label)
    return ax


def cv_curve(model: Any, *, ax: Axes | None = None) -> Axes:
    """The held-out error against alpha, with the one-standard-error line.

    Where each target has an alpha of its own, each has a curve in a colour of its own.
    """
    model, errors = fitted(model, "cv_error_", "Pass a RidgeCV, a LassoCV or an ElasticNetCV.")
    errors, spreads = np.atleast_2d(errors, model.cv_error_se_)
    ax, alphas, is_single = axes(ax), model.path_alphas_, len(errors) == 1
    for k, (error, spread) in enumerate(zip(errors, spreads, strict=True)):
        chosen, best = np.ravel(model.alpha_)[k], error.argmin()
        colour, mark = (BLUE, ORANGE) if is_single else (f"C{k}", f"C{k}")
        label = "cross-validated ± 1 SE" if is_single else f"target {k} ± 1 SE"
        ax.plot(alphas, error, color=colour, label=label)
        ax.fill_between(alphas, error - spread, error + spread, color=colour, alpha=0.2, lw=0)
        label = "minimum + 1 SE" if k == 0 else ""
        ax.axhline(error[best] + spread[best], color=mark, ls="--", lw=1, label=label)
        ax.axvline(chosen, color=mark, ls=":", lw=1, label=f"chosen: {chosen:.3g}")
    ax.set(xscale="log", xlabel="alpha", ylabel="Held-out squared error")
    ax.legend(edgecolor="none")
    return ax


def residuals(model: Any, kind: str = "fitted", *, ax: Axes | None = None) -> Axes:
    """One of R's views of the residuals: "fitted", "qq", "scale" or "leverage".

    The three most extreme rows are marked with their positions.
    """
    check_choice("kind", kind, _RESIDUAL_VIEWS)
    model, _ = fitted(model, "diagnostics", "Pass a LinearRegression or a RobustRegression.")
    rows = model.diagnostics()
    rows = rows[(rows["weight"] > 0) & (np.isfinite(rows["standardized"]) | (kind == "fitted"))]
    standardized = rows["standardized"]
    normal = stats.norm.ppf((standardized.rank(method="first") - 0.5) / len(rows))
    x, y, x_label, y_label = {
        "fitted": (rows["fitted"], rows["residual"], "Fitted value", "Residual"),
        "qq": (normal, standardized, "Normal quantile", "Standardised residual"),
        "scale": (
            rows["fitted"],
            standardized.abs() ** 0.5,
            "Fitted value",
            "√|standardised residual|",
        ),
        "leverage": (rows["leverage"], standardized, "Leverage", "Standardised residual"),
    }[kind]
    ax = axes(ax)
    ax.plot(x, y, "o", color=BLUE, ms=3, mew=0, alpha=0.6, rasterized=len(rows) > 5000)
    if kind == "qq":
        ax.axline((0, 0), slope=1, color=GREY, lw=1)
    elif kind != "scale":
        ax.axhline(0, color=GREY, lw=1)
    extreme = rows["cooks_distance"] if kind == "leverage" else y.abs()
    for place in np.argsort(-extreme.to_numpy())[:_N_NAMED_ROWS]:
        point = np.asarray(x)[place], np.asarray(y)[place]
        ax.annotate(
            str(rows.index[place]),
            point,
            (4, 0),
            textcoords="offset points",
            va="center",
            fontsize=8,
            color=ORANGE,
        )
    ax.locator_params(axis="x", nbins=5)
    ax.set(xlabel=x_label, ylabel=y_label)
    return ax


def diagnostics(model: Any, *, ax: Any = None) -> np.ndarray:
    """All four views of `residuals`, on an array of four axes."""
    if ax is None:
        ax = plt.subplots(2, 2, figsize=(10, 7.5), layout="constrained")[1]
    for kind, one in zip(_RESIDUAL_VIEWS, np.ravel(ax), strict=True):
        residuals(model, kind, ax=one)
    return ax


def loss_functions(*chosen: Any, limit: float = 6.0, ax: Axes | None = None) -> Axes:
    """Losses against the residual, from `-limit` to `limit`. By default, the built-in ones."""
    chosen = chosen or (
        losses.Squared(),
        losses.Absolute(),
        losses.Huber(),
        losses.Bisquare(),
        losses.Quantile(0.8),
        losses.EpsilonInsensitive(1.0),
    )
    r = jnp.linspace(-limit, limit, 601)
    ax, heights = axes(ax), []
    for loss in chosen:
        values = np.asarray(losses.as_loss(loss, r.dtype)(r))
        is_object = isinstance(loss, losses.Loss)
        label = (
            f"{type(loss).__name__}({', '.join(f'{v:g}' for v in vars(loss).values())})"
            if is_object
            else getattr(loss, "__name__", "function")
        )
        ax.plot(r, values, label=label)
        heights.append(values.max())
    ax.set(xlabel="Residual", ylabel="Loss", ylim=(0, 1.2 * float(np.median(heights))))
    ax.legend(edgecolor="none")
    return ax
