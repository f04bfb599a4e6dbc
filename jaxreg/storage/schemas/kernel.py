"""Smoothers. They predict from their rows, so a file holds those, in the order they were given."""

from collections.abc import Mapping
from dataclasses import replace
from operator import itemgetter
from typing import Any
from weakref import WeakKeyDictionary

import jax
import numpy as np

from jaxreg._numerics.status import Status
from jaxreg.kernel import KernelFit, Noise, bandwidths, copies, distances, kernels
from jaxreg.kernel import table as tables
from jaxreg.kernel.extrapolation import Restraint
from jaxreg.kernel.local import Smoother
from jaxreg.kernel.neighbours import Window
from jaxreg.storage.documents import Document, Part
from jaxreg.storage.schemas import estimator
from jaxreg.storage.schemas.base import Schema, of_class, of_fields

_CAN_PREDICT = Status.OK, Status.NOT_CONVERGED, Status.CYCLING
_NOISE = {
    "sigma": "sigma",
    "effective degrees of freedom": "df",
    "residual degrees of freedom": "df_resid",
}

# The rows that each file's previous smoother wrote.
_latest_rows: WeakKeyDictionary[Any, Part] = WeakKeyDictionary()


def _write_fit(fit: KernelFit, writer: Any, n_rows: int | None = None) -> Document:
    """`n_rows` cuts off an estimator's padding. Fits that `vmap` stacked become nested lists."""
    smoother = fit.smoother
    shared = {"kernel": smoother.kernel, "metric": smoother.window.metric}

    def of_stack(fit: KernelFit) -> Any:
        if np.ndim(fit.status) == 0:
            return _write_one(fit, writer, n_rows)
        return [of_stack(jax.tree.map(itemgetter(k), fit)) for k in range(len(fit.status))]

    return shared | {"degree": smoother.degree, "fits": of_stack(jax.tree.map(np.asarray, fit))}


def _write_one(fit: KernelFit, writer: Any, n_rows: int | None) -> Document:
    table, window = fit.smoother.table, fit.smoother.window
    X, trust = (_in_data_order(table, values)[:n_rows] for values in (table.rows, table.trust))
    y, weights = (np.asarray(values)[:n_rows] for values in table.given)
    counted, precision = weights > 0, float(fit.smoother.restraint.precision)
    neighbours = {
        "count": window.n_neighbors,
        "column multipliers": window.stretch,
        "widening": window.radius,
    }
    return {
        "rows": _shared_rows(writer, X, y, counted | writer.rows),
        "has weight": counted,
        "weights": _compact(weights[counted]),
        "robustness weights": _compact(trust[counted]),
        "bandwidth": fit.bandwidth,
        "neighbours": None if window.n_neighbors is None else neighbours,
        "greatest variance": 1 / precision if precision else None,
        "iterations": int(fit.n_iter),
        "status": int(fit.status),
    }


def _in_data_order(table: tables.Table, values: Any) -> np.ndarray:
    """A table that is split over devices has an order, and padding, within each part."""
    order = table.order.reshape(np.size(table.n_rows), -1)
    parts = values.reshape(len(order), -1, *values.shape[1:])
    return np.concatenate([part[np.argsort(own)] for part, own in zip(parts, order, strict=True)])


def _compact(values: np.ndarray) -> np.ndarray:
    """Small whole numbers, such as a bootstrap's counts, take a byte and are compressed."""
    is_whole = np.all((values >= 0) & (values < 256) & (values == np.round(values)))
    return values.astype(np.uint8) if is_whole else values


def _shared_rows(writer: Any, X: np.ndarray, y: np.ndarray, wanted: np.ndarray) -> Part:
    """The `wanted` rows, in a part that the members of an ensemble share and so write once.

    A member that agrees with the previous one on the rows that both have adds its others to that
    one's part. The part is only written out when the whole document is complete.
    """
    part = _latest_rows.get(writer)
    if part is not None and len(part.fields["is written"]) == len(y):
        known, (known_X, known_y) = part.fields["is written"], _read_rows(part.fields)
        pairs = (X, known_X), (y, known_y)
        if all(
            a.dtype == b.dtype and np.array_equal(a[known & wanted], b[known & wanted])
            for a, b in pairs
        ):
            X, y = np.where(known[:, None], known_X, X), np.where(known, known_y, y)
            wanted = wanted | known
            part.fields.update({"is written": wanted, "X": X[wanted], "y": y[wanted]})
            return part
    part = Part("training rows", {"is written": wanted, "X": X[wanted], "y": y[wanted]})
    _latest_rows[writer] = part
    return part


def _read_rows(document: Document) -> tuple[np.ndarray, np.ndarray]:
    """X and y. A row that was not written repeats another, as a user's metric may not take 0."""
    is_written, X, y = document["is written"], document["X"], document["y"]
    if not len(y):
        return np.zeros((len(is_written), X.shape[1]), X.dtype), np.zeros(len(is_written), y.dtype)
    index = np.maximum(np.cumsum(is_written) - 1, 0)
    return X[index], y[index]


def _read_fit(document: Document, size: int | None = None) -> KernelFit:
    """`size` is the number of rows to pad to."""

    def of_stack(fits: Any) -> KernelFit:
        if isinstance(fits, dict):
            return jax.tree.map(np.asarray, _read_one(fits, document, size))
        return jax.tree.map(lambda *each: np.stack(each), *map(of_stack, fits))

    # The constants of a user's functions are stacked already.
    fit = of_stack(document["fits"])
    window = fit.smoother.window._replace(metric=document["metric"])
    return replace(fit, smoother=replace(fit.smoother, window=window, kernel=document["kernel"]))


def _read_one(fit: Document, shared: Document, size: int | None) -> KernelFit:
    """Without its kernel and metric."""
    (X, y), counted, degree = fit["rows"], fit["has weight"], shared["degree"]
    size = size or len(y)
    weights, trust = np.zeros(size, y.dtype), np.ones(size, y.dtype)
    weights[: len(y)][counted] = fit["weights"]
    trust[: len(y)][counted] = fit["robustness weights"]
    index = np.minimum(np.arange(size), len(y) - 1)
    table = tables.build(X[index], y[index], weights, degree)
    if np.any(trust != 1):
        trust = np.pad(trust[np.asarray(table.order)], (0, len(table.y) - size), constant_values=1)
        table = tables.trusting(table, trust)
    if fit["status"] not in _CAN_PREDICT:
        table = replace(table, level=table.level * np.nan)

    if (near := fit["neighbours"]) is None:
        window = bandwidths.window_for(table, shared["metric"], fit["bandwidth"])
    else:
        window = Window(
            shared["metric"], near["column multipliers"], near["widening"], near["count"]
        )
    absent: Any = None
    smoother = Smoother(
        table, window._replace(metric=absent), absent, Restraint.none(y.dtype), degree
    )
    if (variance := fit["greatest variance"]) is not None:
        smoother = copies.marked(smoother)
        most_copies = np.asarray(smoother.table.copies.n_copies).max()
        smoother = replace(smoother, restraint=Restraint(y.dtype.type(1 / variance), most_copies))
    return KernelFit(
        smoother, fit["bandwidth"], np.int32(fit["iterations"]), np.int32(fit["status"])
    )


def _write_estimator(model: Any, writer: Any) -> Document:
    return _write_fit(model._fit, writer, len(model.robust_weights_)) | {
        "dummies": estimator.write_dummies(model),
        "widening of the bands": float(model._bias_allowance),
    }


def _restore_estimator(model: Any, document: Document) -> None:
    from jaxreg.estimators._runtime import training_size

    n_rows = len(document["fits"]["has weight"])
    fit = _read_fit(document, training_size(n_rows))
    model._set_fit(estimator.read_dummies(model, document["dummies"]), fit, n_rows)
    model._bias_allowance = document["widening of the bands"]


def _by_name(known: Mapping[str, Any]) -> Schema:
    return Schema(
        {type(one) for one in known.values()}.__contains__,
        lambda given, _: {"name": next(name for name, one in known.items() if one == given)},
        lambda document: known[document["name"]],
    )


def _of_the_user(kind: type, role: str) -> Schema:
    return of_class(
        kind,
        lambda own, writer: {"function": writer.write(own.function, role)},
        lambda document: kind(document["function"]),
    )


SCHEMAS = {
    "kernel fit": of_class(KernelFit, _write_fit, _read_fit),
    "training rows": Schema(lambda _: False, lambda part, _: part.fields, _read_rows),
    "noise of a smoother": of_fields(Noise, _NOISE),
    "kernel": _by_name(kernels.BY_NAME),
    "metric": _by_name(distances.BY_NAME),
    "own kernel": _of_the_user(kernels.OwnKernel, "kernel"),
    "own metric": _of_the_user(distances.OwnMetric, "metric"),
    **{
        name: estimator.schema(name, _write_estimator, _restore_estimator)
        for name in ("KernelRegression", "Loess")
    },
}
