"""Turn the arguments of core functions into floating-point arrays of matching shapes."""

from itertools import combinations
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreg._numerics.host_memory import to_device
from jaxreg._numerics.records import Record
from jaxreg._numerics.sharding import on_row_mesh

# Rounding to float32 may move a value by this share of its column's range.
_NARROWING_TOLERANCE = 1e-3


def is_traced(*values: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(values))


def without_gradient(values: Any) -> Any:
    return jax.lax.stop_gradient(values) if is_traced(values) else values


def is_on_host(*values: Any) -> bool:
    """Whether NumPy can read all of them where they are."""
    arrays = [leaf for leaf in jax.tree.leaves(values) if isinstance(leaf, Array)]
    if is_traced(arrays) or jax.default_backend() != "cpu":
        return False
    return all(len(array.sharding.device_set) == 1 for array in arrays)


def as_float(values: Any, name: str) -> Array:
    """`values` as float32 or float64. An array that is on a device stays there."""
    if isinstance(values, list) and is_traced(values):
        values = jnp.asarray(values)
    if not isinstance(values, Array):
        return to_device(as_host_float(values, name))
    dtype = _float_type(values, name)
    is_ready = values.dtype == dtype and not jax.typeof(values).weak_type
    return on_row_mesh(values if is_ready else jnp.asarray(values, dtype))


def as_host_float(values: Any, name: str) -> np.ndarray:
    """The same in NumPy, refusing data that float32 would collapse."""
    values = as_numbers(values, name)
    dtype = _float_type(values, name)
    if dtype == np.float32 and values.dtype != np.float32:
        _refuse_collapse(values.astype(np.float64), name)
    return values.astype(dtype, copy=False)


def as_numbers(values: Any, name: str) -> np.ndarray:
    """A plain array in which masked entries and NaT are NaN, and dates and durations are days.

    Dates count from 1970, so the unit in which NumPy holds them makes no difference.
    """
    if isinstance(values, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(values), np.nan, as_numbers(values.data, name))
    values = np.asarray(values)
    if values.dtype.kind == "M":
        values = values - np.datetime64(0, "D")
    if values.dtype.kind != "m":
        return values
    if np.datetime_data(values.dtype)[0] in ("Y", "M"):
        raise ValueError(f"{name} counts months or years, which vary in length. Pass numbers.")
    return values / np.timedelta64(1, "D")


def _float_type(values: Any, name: str) -> Any:
    if np.issubdtype(values.dtype, np.complexfloating):
        raise ValueError(f"{name} is complex. Pass real numbers.")
    return np.float32 if values.dtype == np.float32 else jax.dtypes.canonicalize_dtype(np.float64)


def _refuse_collapse(values: np.ndarray, name: str) -> None:
    values = np.ma.masked_invalid(np.atleast_1d(values))
    if values.size == 0:
        return
    with np.errstate(over="ignore"):
        moved = abs(values.astype(np.float32) - values).max(axis=0)
    spread = values.ptp(axis=0)
    if np.ma.filled((spread > 0) & (moved > _NARROWING_TOLERANCE * spread), False).any():
        raise ValueError(
            f"{name} holds values that float32 cannot tell apart, and JAX's 64-bit mode is off. "
            "Call jax.config.update('jax_enable_x64', True), centre and rescale the values, "
            "or use jaxreg.estimators."
        )


def refuse_misaligned(**inputs: Any) -> None:
    """Rows are paired by position, which is wrong if only one pandas object was sorted."""
    indexes = [(name, values.index) for name, values in inputs.items() if hasattr(values, "iloc")]
    for (first, a), (second, b) in combinations(indexes, 2):
        is_comparable = len(a) == len(b) and a.nlevels == b.nlevels
        if is_comparable and not a.equals(b) and a.isin(b).all() and b.isin(a).all():
            raise ValueError(
                f"{first} and {second} have the same index labels in different orders, so their "
                f"rows would be paired wrongly. Pass {second}.loc[{first}.index] to pair them by "
                f"label, or {second}.to_numpy() to pair them by position."
            )


def as_matrix(X: Any) -> Array:
    X = as_float(X, "X")
    if X.ndim != 2:
        raise ValueError(
            f"X must have shape (rows, columns), not {X.shape}. For one column, pass X[:, None]."
        )
    return X


def as_training_matrix(X: Any) -> Array:
    X = as_matrix(X)
    if X.size == 0:
        raise ValueError(f"X is empty: its shape is {X.shape}. Pass at least one row and column.")
    return X


def as_queries(X: Any, n_columns: int) -> Array:
    X = as_matrix(X)
    if X.shape[1] != n_columns:
        raise ValueError(f"X has {X.shape[1]} columns, but the fit has {n_columns}.")
    return X


def as_model_input(X: Any) -> Any:
    """X as a matrix, unless it is a family's own prepared table, such as `tree.bin` returns."""
    return X if isinstance(X, Record) else as_matrix(X)


def as_row_values(values: Any, name: str, n_rows: int) -> Array:
    values = as_float(values, name)
    if values.shape != (n_rows,):
        raise ValueError(
            f"{name} has shape {values.shape}, but X has {n_rows} rows. Pass one value per row."
        )
    return values


def as_target(y: Any, weights: Any, n_rows: int) -> tuple[Array, Array]:
    """The target and the weights, which default to 1, in the target's dtype."""
    y = as_row_values(y, "y", n_rows)
    if weights is None:
        return y, jnp.ones_like(y)
    return y, _in_dtype(as_row_values(weights, "weights", n_rows), y.dtype)


def as_training_data(X: Any, y: Any, weights: Any) -> tuple[Array, Array, Array]:
    """X of shape (rows, columns), and y and the weights of shape (rows,)."""
    refuse_misaligned(X=X, y=y, weights=weights)
    X = as_training_matrix(X)
    return X, *as_target(y, weights, len(X))


def as_model_data(X: Any, y: Any, weights: Any) -> tuple[Any, Array, Array]:
    """The same for any family's fit, so X may be a table that it has prepared."""
    refuse_misaligned(X=X, y=y, weights=weights)
    X = as_model_input(X)
    return X, *as_target(y, weights, X.shape[0])


def in_one_dtype(*arrays: Any) -> list[Any]:
    dtype = np.result_type(*(values.dtype for values in arrays))
    return [_in_dtype(values, dtype) for values in arrays]


def _in_dtype(values: Any, dtype: Any) -> Any:
    """`astype` takes its time even when there is nothing to do."""
    return values if values.dtype == dtype else values.astype(dtype)


def as_scale(scale: Any) -> Any:
    """A given scale of the residuals, or None for "mad"."""
    if not isinstance(scale, str):
        return scale
    check_choice("scale", scale, ("mad",))
    return None


def check_choice(name: str, value: Any, choices: tuple[Any, ...]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(
            f"{name}={value!r} is unknown. Choose from {', '.join(map(repr, choices))}."
        )
