"""Pictures of a fitted curve in one column."""

import warnings
from inspect import signature
from typing import Any

import matplotlib.pyplot as plt
import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from sklearn.utils.validation import check_is_fitted

from jaxreg._numerics.inputs import check_choice
from jaxreg.plot._models import unwrapped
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

    Rows whose robustness weight is below a half are marked. `model` is anything with `predict`
    that was fitted to one numeric column; if it has no such band, a warning says why.
    """
    if kind is not None:
        check_choice("kind", kind, ("confidence", "prediction"))
    x, name = _single_column(model, X)
    y, grid = _flat(y), np.linspace(np.nanmin(x), np.nanmax(x), _N_POINTS)[:, None]
    queries = pd.DataFrame(grid, columns=[name]) if hasattr(model, "feature_names_in_") else grid
    weights = getattr(unwrapped(model)[1], "robust_weights_", np.ones(0))
    is_low = weights < _LOW_WEIGHT if len(weights) == len(x) else np.zeros(len(x), bool)
    ax = axes(ax)
    _scatter(ax, x[~is_low], y[~is_low])
    if is_low.any():
        ax.plot(x[is_low], y[is_low], "x", color=ORANGE, ms=5, label="down-weighted")
    ax.plot(grid, model.predict(queries), color=BLUE, label="fit")
    if kind is not None and (band := _band(model, queries, kind, level)) is not None:
        low, high = band.T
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
    _scatter(below, _single_column(model, X)[0], _flat(y) - _flat(model.predict(X)))
    below.axhline(0, color=BLUE, lw=1)
    below.set_xlabel(above.get_xlabel(), parse_math=False)
    below.set_ylabel("Residual")
    above.set_xlabel("")
    return ax


def _band(model: Any, queries: Any, kind: str, level: float) -> np.ndarray | None:
    """Shape (points, 2). A pipeline's band is its last step's, at the transformed points."""
    transforms, estimator = unwrapped(model)
    reason = f"{type(estimator).__name__} has none."
    if hasattr(estimator, "predict_interval"):
        has_kinds = "kind" in signature(estimator.predict_interval).parameters
        if has_kinds or kind == "prediction":
            points = queries if transforms is None else transforms.transform(queries)
            options = {"kind": kind} if has_kinds else {}
            try:
                return estimator.predict_interval(points, level=level, **options)
            except ValueError as error:
                reason = str(error)
    warnings.warn(f"No {kind} band is drawn. {reason} kind=None asks for none.", stacklevel=3)
    return None


def _single_column(model: Any, X: Any) -> tuple[np.ndarray, str]:
    """The values and the name of the one column that `model` takes."""
    check_is_fitted(model)
    names = list(getattr(model, "feature_names_in_", []))
    frame = nw.from_native(X, eager_only=True, pass_through=True)
    if isinstance(frame, nw.DataFrame):
        frame = frame[:, names] if names else frame
        names, values = frame.columns, frame.to_numpy()
        is_numeric = all(dtype.is_numeric() for dtype in frame.schema.values())
    else:
        values = np.asanyarray(X)
        is_numeric = values.dtype.kind in "biufO"
    if not is_numeric or values.shape[1:] != (1,):
        raise ValueError("A curve needs a model of one numeric column. Use partial_dependence.")
    return _flat(values), names[0] if names else "x0"


def _flat(values: Any) -> np.ndarray:
    return np.ma.asarray(values, float).filled(np.nan).ravel()


def _scatter(ax: Axes, x: np.ndarray, y: np.ndarray) -> None:
    ax.plot(x, y, "o", color=GREY, ms=3, mew=0, alpha=0.6, rasterized=len(x) > 5000)
