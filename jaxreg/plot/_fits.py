"""Pictures of a fitted curve in one column."""

import warnings
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from sklearn.utils.validation import check_is_fitted

from jaxreg.plot._style import BLUE, GREY, ORANGE, axes, shortened

_N_POINTS = 400
_LOW_WEIGHT = 0.5


def curve(
    model: Any,
    X: Any,
    y: Any,
    *,
    kind: str | None = "confidence",
    level: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """The training rows, the fit, and its band of this `kind`, or none.

    Rows whose robustness weight is below a half are marked.
    """
    x, name = _single_column(model, X)
    y, grid = np.asarray(y, float), np.linspace(x.min(), x.max(), _N_POINTS)[:, None]
    queries = pd.DataFrame(grid, columns=[name]) if model._columns.named else grid
    weights = getattr(model, "robust_weights_", np.ones(0))
    is_low = weights < _LOW_WEIGHT if len(weights) == len(x) else np.zeros(len(x), bool)
    ax = axes(ax)
    _scatter(ax, x[~is_low], y[~is_low])
    if is_low.any():
        ax.plot(x[is_low], y[is_low], "x", color=ORANGE, ms=5, label="down-weighted")
    ax.plot(grid, model.predict(queries), color=BLUE, label="fit")
    if kind is not None:
        with warnings.catch_warnings(action="ignore"):  # `predict` has given them.
            low, high = model.predict_interval(queries, level=level, kind=kind).T
        label = f"{100 * level:g}% {kind} band"
        ax.fill_between(grid[:, 0], low, high, color=BLUE, alpha=0.2, lw=0, label=label)
    ax.set_xlabel(shortened(str(name), 60), parse_math=False)
    ax.legend(edgecolor="none")
    return ax


def curve_and_residuals(model: Any, X: Any, y: Any, *, ax: Any = None, **band: Any) -> np.ndarray:
    """`curve` above its residuals, on an array of two axes."""
    if ax is None:
        ax = plt.subplots(
            2, sharex=True, height_ratios=(3, 1), figsize=(7, 5.5), layout="constrained"
        )[1]
    above, below = curve(model, X, y, ax=ax[0], **band), axes(ax[1])
    _scatter(below, _single_column(model, X)[0], np.asarray(y, float) - model.predict(X))
    below.axhline(0, color=BLUE, lw=1)
    below.set_xlabel(above.get_xlabel(), parse_math=False)
    below.set_ylabel("Residual")
    above.set_xlabel("")
    return ax


def _single_column(model: Any, X: Any) -> tuple[np.ndarray, Any]:
    check_is_fitted(model)
    first, *others = model._columns.items
    if others or first.kind != "number":
        raise ValueError("A curve needs a model of one numeric column. Use partial_dependence.")
    return model._columns.encode(X, type(model).__name__)[:, 0], first.name


def _scatter(ax: Axes, x: np.ndarray, y: np.ndarray) -> None:
    ax.plot(x, y, "o", color=GREY, ms=3, mew=0, alpha=0.6, rasterized=len(x) > 5000)
