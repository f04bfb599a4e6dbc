"""Check what comes with each row of X: its target, its weight and its group."""

from contextlib import suppress
from numbers import Real
from typing import Any

import numpy as np
from sklearn.exceptions import DataConversionWarning

from jaxreg.estimators import _values
from jaxreg.estimators._warnings import warn


def checked_target(y: Any, n_rows: int, *, many: bool) -> np.ndarray:
    """y as (rows,) finite numbers or, if there may be `many` targets, perhaps (rows, targets)."""
    return _finite_numbers(y, "y", n_rows, "Drop those rows.", many)


def checked_weights(sample_weight: Any, n_rows: int) -> np.ndarray:
    """(rows,) weights, none negative and some positive. A number is every row's weight."""
    if sample_weight is None:
        return np.ones(n_rows)
    if isinstance(sample_weight, Real):
        sample_weight = np.full(n_rows, sample_weight)
    weights = _finite_numbers(sample_weight, "sample_weight", n_rows, "Give those rows weight 0.")
    if (weights < 0).any():
        raise ValueError(
            f"sample_weight is negative at row {np.argmax(weights < 0)}. Give weights of 0 or more."
        )
    if not weights.any():
        raise ValueError("Every sample_weight is zero. Give at least one row a positive weight.")
    return weights


def checked_groups(groups: Any, n_rows: int) -> np.ndarray | None:
    """(rows,) group numbers from 0, in the order of the labels."""
    if groups is None:
        return None
    columns, shape = _columns_and_shape(groups)
    _check_shape("groups", shape, n_rows)
    if type(columns[0]) is np.ndarray and columns[0].dtype.kind in "biu":  # These have no gaps.
        return np.unique(columns[0], return_inverse=True)[1].astype(np.int32)
    codes = _values.read(columns[0], "groups", "labels")[1]
    if np.isnan(codes).any():
        raise ValueError(
            f"groups has gaps, first at row {np.argmax(np.isnan(codes))}. Give every row a label."
        )
    return codes.astype(np.int32)


def _columns_and_shape(values: Any) -> tuple[Any, tuple[int, ...]]:
    if (frame := _values.columns_of(values)) is not None:
        return list(frame.values()), values.shape
    if isinstance(values, list | tuple) and len(types := set(map(type, values))) == 1:
        with suppress(OverflowError):
            values = np.array(values, types.pop()) if types <= {int, float} else values
    # Left to choose a dtype, NumPy would turn a gap in a list of text into the text "nan".
    if isinstance(values, np.matrix) or not hasattr(values, "shape"):
        values = np.asarray(values, object if isinstance(values, list | tuple) else None)
    shape = values.shape
    return (values.T if len(shape) == 2 else [values]), shape


def _check_shape(name: str, shape: tuple[int, ...], n_rows: int, many: bool = False) -> None:
    if shape not in ((n_rows,), (n_rows, max(shape[-1], 1) if many and shape else 1)):
        raise ValueError(
            f"{name} has shape {shape}, but X has {n_rows} rows. Pass one value per row."
        )


def _finite_numbers(
    given: Any, name: str, n_rows: int, remedy: str, many: bool = False
) -> np.ndarray:
    columns, shape = _columns_and_shape(given)
    _check_shape(name, shape, n_rows, many)
    if type(given) is np.ndarray and given.dtype.kind in "biuf":
        values = given.astype(np.float64, copy=False)
    else:
        try:
            parts = [_values.read(column, name, "numbers")[1] for column in columns]
        except (ValueError, TypeError) as error:
            raise ValueError(f"{name} must hold one number per row: {error}") from None
        values = parts[0] if len(shape) == 1 else np.column_stack(parts)
    if values.ndim == 2 and not many:
        warn(
            f"A column-vector {name} was passed when a 1d array was expected. Pass {name}.ravel().",
            DataConversionWarning,
        )
        values = values[:, 0]
    if not np.isfinite(values).all():
        bad = np.nonzero(~np.isfinite(values))[0]
        what = "NaN" if np.isnan(values[bad[0]]).any() else "infinity"
        raise ValueError(
            f"{name} contains {what} at row {bad[0]}; {len(bad)} of its values are gaps or not "
            f"finite. {remedy}"
        )
    return values
