"""Format 1's smoothers, which held their rows in tiles, centred and scaled."""

from typing import Any

import numpy as np

from jaxreg.storage.documents import Document, Part
from jaxreg.storage.format_1 import records
from jaxreg.storage.format_1.records import Migration, Old, as_estimator, as_part

_COMPACT = {(2, 2): "quartic", (3, 3): "tricube", (2, 1): "epanechnikov", (2, 0): "uniform"}
_NOISE = {
    "sigma": "sigma",
    "effective degrees of freedom": "df",
    "residual degrees of freedom": "df_resid",
}


def _fit(old: Old, n_rows: int | None = None) -> Document:
    """`n_rows` cuts off an estimator's padding."""
    smoother, shape = old.smoother, np.shape(old.status)

    def of_stack(index: tuple[int, ...]) -> Any:
        if len(index) == len(shape):
            return _one_fit(old, index, n_rows)
        return [of_stack((*index, k)) for k in range(shape[len(index)])]

    shared = {"kernel": smoother.kernel, "metric": smoother.window.metric}
    return shared | {"degree": smoother.degree, "fits": of_stack(())}


def _one_fit(old: Old, index: tuple[int, ...], n_rows: int | None) -> Document:
    """`index` picks one of the fits that `vmap` stacked."""
    table, window = old.smoother.table, old.smoother.window

    def picked(values: Any) -> Any:
        return None if values is None else np.asarray(np.asarray(values)[index])

    # A table that was split over devices has an order, and padding, within each part.
    order = picked(table.order).reshape(picked(table.n_rows).size, -1)

    def in_data_order(values: np.ndarray) -> np.ndarray:
        parts = values.reshape(len(order), -1, *values.shape[1:])
        pairs = zip(parts, order, strict=True)
        return np.concatenate([part[np.argsort(own)] for part, own in pairs])[:n_rows]

    tiles = picked(table.X)
    X = in_data_order(tiles.swapaxes(1, 2).reshape(-1, tiles.shape[1]))
    y = in_data_order(picked(table.y) + picked(table.level))
    weights = in_data_order(picked(table.weights) * picked(table.top_weight))
    counted = weights > 0
    neighbours = {
        "count": picked(window.n_neighbors),
        "column multipliers": picked(window.stretch),
        "widening": picked(window.radius),
    }
    return {
        "rows": Part("training rows", {"is written": counted, "X": X[counted], "y": y[counted]}),
        "has weight": counted,
        "weights": weights[counted],
        "robustness weights": in_data_order(picked(table.trust))[counted],
        "bandwidth": picked(old.bandwidth),
        "neighbours": None if window.n_neighbors is None else neighbours,
        "greatest variance": None,
        "iterations": int(picked(old.n_iter)),
        "status": int(picked(old.status)),
    }


def _estimator(old: Old) -> Document:
    return _fit(old._fit, len(old.robust_weights_)) | {
        "dummies": records.dummies(old),
        "widening of the bands": float(old._bias_allowance),
    }


def _weights(old: Old) -> np.ndarray:
    table = old._fit.smoother.table
    return table.weights * table.top_weight


MIGRATIONS: dict[str, Migration] = {
    "kernel.KernelFit": lambda old: Part("kernel fit", _fit(old)),
    "kernel.Noise": as_part("noise of a smoother", _NOISE),
    "kernel.Gaussian": lambda _: Part("kernel", {"name": "gaussian"}),
    "kernel.Compact": lambda old: Part("kernel", {"name": _COMPACT[old.power, old.exponent]}),
    "kernel.Euclidean": lambda _: Part("metric", {"name": "euclidean"}),
    "kernel.Manhattan": lambda _: Part("metric", {"name": "manhattan"}),
    "kernel.OwnKernel": as_part("own kernel", {"function": "function"}),
    "kernel.OwnMetric": as_part("own metric", {"function": "function"}),
    "estimators.KernelRegression": as_estimator(_estimator, _weights),
    "estimators.Loess": as_estimator(_estimator, _weights),
}
