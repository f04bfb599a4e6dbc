"""A document is what a file says of a model: plain values, arrays and parts, nested in any way.

Here it is turned into JSON and named arrays, and back. `docs/saving.md` describes both.
"""

import datetime
import decimal
import math
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

Document = dict[str, Any]

_LONGEST_INLINE = 32  # values of an array; a member of the archive costs more than so many
COLLECTIONS: dict[str, Callable[[Any], Any]] = {
    kind.__name__: kind for kind in (list, tuple, set, frozenset)
}


@dataclass(frozen=True)
class Part:
    """A model, or a piece of one, by the name of its schema."""

    kind: str
    fields: Document


class RefusalError(Exception):
    """The file is sound, but cannot be loaded like this."""


def map_values(function: Callable[[Any], Any], value: Any) -> Any:
    """Apply `function` to whatever `value` holds within plain lists, tuples and dicts."""
    if type(value) is dict:
        return {key: map_values(function, item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map_values(function, item) for item in value)
    return value if value is None or type(value) in (str, int, float, bool) else function(value)


def is_plain(value: Any) -> bool:
    """Whether a document can hold this as it is."""
    return isinstance(value, Part | np.ndarray | np.generic | set | frozenset) or (
        _as_arguments(value) is not None
    )


def to_json(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    """What JSON lacks becomes an object whose first key starts with $. It adds to `arrays`."""
    kind = type(value)
    if value is None or kind in (bool, int, str) or (kind is float and math.isfinite(value)):
        return value
    if kind is Part:
        return {"$part": value.kind, "fields": to_json(value.fields, arrays)}
    if kind is dict and all(type(key) is str and key[:1] != "$" for key in value):
        return {key: to_json(item, arrays) for key, item in value.items()}
    if kind is dict:
        return {"$dict": to_json([list(pair) for pair in value.items()], arrays)}
    if kind in COLLECTIONS.values():
        items = [to_json(item, arrays) for item in value]
        return items if kind is list else {f"${kind.__name__}": items}
    if isinstance(value, np.ndarray | np.generic):
        return _array_to_json(value, arrays)
    if (found := _as_arguments(value)) is None:
        raise TypeError(
            f"A {kind.__module__}.{kind.__name__} cannot be saved without pickle. "
            "Use jaxreg's own estimators and plain labels, or joblib.dump."
        )
    return {f"${found[0]}": to_json(found[1], arrays)}


def from_json(node: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    """The inverse of `to_json`."""
    if isinstance(node, list):
        return [from_json(item, arrays) for item in node]
    if not isinstance(node, dict):
        return node
    tag, content = next(iter(node.items()), ("", None))
    if tag[:1] != "$":
        return {key: from_json(item, arrays) for key, item in node.items()}
    kind, content = tag[1:], from_json(content, arrays)
    match kind:
        case "part":
            return Part(content, from_json(node["fields"], arrays))
        case "array":
            return arrays[content]
        case "scalar":
            return from_json(node[tag], arrays)[()]
        case "values":
            return np.fromiter(content, node["dtype"], len(content)).reshape(node["shape"])
    return built(kind, content)


def built(kind: str, arguments: Any) -> Any:
    """A collection, label or setting from its kind and the arguments that make it."""
    if kind in _PLAIN:
        return _PLAIN[kind](arguments)
    import pandas as pd

    builders: dict[str, Callable[[], Any]] = {
        "frame": lambda: pd.DataFrame(*arguments),
        "interval": lambda: pd.Interval(*arguments),
        "period": lambda: pd.Period(*arguments),
        "Timestamp": lambda: pd.Timestamp(arguments),
        "Timedelta": lambda: pd.Timedelta(arguments),
    }
    return builders[kind]()


def _random_state(state: Any) -> np.random.RandomState:
    generator = np.random.RandomState()
    generator.set_state(state)
    return generator


_PLAIN: dict[str, Callable[[Any], Any]] = {
    **COLLECTIONS,
    "dict": dict,
    "float": float,
    "Decimal": decimal.Decimal,
    "range": lambda parts: range(*parts),
    "bytes": bytes.fromhex,
    "date": datetime.date.fromisoformat,
    "time": datetime.time.fromisoformat,
    "datetime": datetime.datetime.fromisoformat,
    "timedelta": lambda parts: datetime.timedelta(*parts),
    "random_state": _random_state,
}


def _as_arguments(value: Any) -> tuple[str, Any] | None:
    """What `built` takes, or None for a value of another kind."""
    pandas: Any = sys.modules.get("pandas")
    if isinstance(value, float | decimal.Decimal):
        return "float" if isinstance(value, float) else "Decimal", str(value)
    if pandas and isinstance(value, pandas.Timestamp):
        return "Timestamp", value.isoformat()
    if pandas and isinstance(value, pandas.Timedelta):
        return "Timedelta", value.to_timedelta64()
    for kind in (datetime.datetime, datetime.date, datetime.time):
        if isinstance(value, kind):
            return kind.__name__, value.isoformat()
    if isinstance(value, datetime.timedelta):
        return "timedelta", [value.days, value.seconds, value.microseconds]
    if isinstance(value, range):
        return "range", [value.start, value.stop, value.step]
    if isinstance(value, bytes):
        return "bytes", value.hex()
    if isinstance(value, np.random.RandomState):
        return "random_state", value.get_state()
    if pandas and isinstance(value, pandas.DataFrame):
        columns = {name: column.to_numpy() for name, column in value.items()}
        return "frame", [columns, value.index.to_numpy()]
    if pandas and isinstance(value, pandas.Interval):
        return "interval", [value.left, value.right, value.closed]
    if pandas and isinstance(value, pandas.Period):
        return "period", [str(value), value.freqstr]
    return None


def _array_to_json(value: np.ndarray | np.generic, arrays: dict[str, np.ndarray]) -> Any:
    if isinstance(value, np.generic):
        return {"$scalar": _array_to_json(np.asarray(value), arrays)}
    if value.dtype == object or (value.dtype.kind in "biuf" and value.size <= _LONGEST_INLINE):
        values = to_json(value.ravel().tolist(), arrays)
        return {"$values": values, "dtype": value.dtype.name, "shape": value.shape}
    # The members of an ensemble may share an array, which is then written once.
    name = next((name for name, known in arrays.items() if known is value), f"a{len(arrays)}")
    arrays[name] = value
    return {"$array": name}
