"""`jaxreg predict`: apply a saved model to a file."""

import warnings
from inspect import signature
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import get_tags

from jaxreg.cli import reading, values
from jaxreg.cli.source import Dialect, Table, counted, place
from jaxreg.cli.tables import check_weights


def predict(
    model: Any, file: Path, dialect: Dialect, level: float
) -> tuple[pd.DataFrame, list[str]]:
    """One row for each of the file's, empty where the model cannot take its gaps, and notes."""
    if not hasattr(model, "feature_names_in_"):
        raise ValueError(
            "That model has no column names. Fit an estimator to a file or a data frame."
        )
    weight = _weight_name(model)
    table = reading.read(file, dialect, list(model.feature_names_in_), [weight] if weight else [])
    X = pd.DataFrame({column.name: _as_trained(table, column) for column in model._columns.items})
    usable = _usable_rows(model, X)
    X, notes = X[usable], list(table.notes)

    predicted = model.predict(X)
    if predicted.ndim == 2:
        result = pd.DataFrame(predicted, X.index).add_prefix("prediction_")
        return result.reindex(table.frame.index), notes
    result = pd.DataFrame({"prediction": predicted}, X.index)
    if hasattr(model, "predict_interval"):
        weights = pd.Series(np.nan, X.index)
        if weight is not None and weight in table.frame:
            weights = check_weights(values.numbers(table, weight)[usable], allow_gaps=True)
        try:
            result[["lower", "upper"]] = _limits(model, X, weights.to_numpy(), level)
        except ValueError as error:
            notes.append(f"There are no intervals. {error}")
        else:
            notes += _weight_notes(weight, weights) if weight else []
    return result.reindex(table.frame.index), notes


def _weight_name(model: Any) -> str | None:
    """The column that weighted the fit, if the model's intervals depend on a row's weight."""
    method = getattr(model, "predict_interval", None)
    takes_weights = method is not None and "sample_weight" in signature(method).parameters
    return getattr(model, "weight_name_", None) if takes_weights else None


def _as_trained(table: Table, column: Any) -> pd.Series:
    """A column read as it was in the fit, whatever its values look like in this file."""
    if column.kind == "category" and all(isinstance(level, str) for level in column.levels):
        return values.labels(table, column.name)
    # Labels that were numbers in a Python fit stay numbers.
    read = {"number": values.numbers, "date": values.dates}.get(column.kind, values.inferred)
    return read(table, column.name)


def _usable_rows(model: Any, X: pd.DataFrame) -> np.ndarray:
    is_known = X.notna().to_numpy()
    usable = is_known.any(axis=1) if get_tags(model).input_tags.allow_nan else is_known.all(axis=1)
    if not usable.any():
        raise ValueError("No row has the values that this model needs. Fill the gaps.")
    if not usable.all():
        count, first = counted((~usable).sum(), "row"), place(X, int(np.argmin(usable)))
        warnings.warn(f"Gaps leave {count} without a prediction, from {first}.", stacklevel=2)
    return usable


def _limits(model: Any, X: pd.DataFrame, weights: np.ndarray, level: float) -> np.ndarray:
    """Shape (n, 2). A row without a positive weight counts as a typical training row."""
    limits, has_weight = np.empty((len(X), 2)), weights > 0
    if has_weight.any():
        limits[has_weight] = model.predict_interval(
            X[has_weight], level=level, sample_weight=weights[has_weight]
        )
    if not has_weight.all():
        limits[~has_weight] = model.predict_interval(X[~has_weight], level=level)
    return limits


def _weight_notes(name: str, weights: pd.Series) -> list[str]:
    n_without = int((~(weights > 0)).sum())
    if not n_without:
        return [f"The intervals use the weights in {name!r}."]
    return [
        f"The intervals of {counted(n_without, 'row')} without a positive weight in {name!r} are "
        "those of a typical training row."
    ]
