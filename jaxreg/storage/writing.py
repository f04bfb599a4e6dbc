"""Turn a model into JSON and arrays."""

import datetime
import decimal
import math
import sys
from inspect import isfunction
from typing import Any

import jax
import numpy as np

from jaxreg._numerics.status import Status
from jaxreg._numerics.tracing import Traced
from jaxreg.nonlinear.parameters import Layout, OfVector
from jaxreg.storage import catalogue

# What a user supplies goes by the name of the setting that it fills.
NEEDED = "model", "loss", "kernel", "metric"
ONLY_FOR_REFITS = "init", "optimizer", "cv", "devices"
_SAME_AS = {"params": "init", "layout": "init", "starts": "init", "l1": "init", "l2": "init"}


class Writer:
    """A value is JSON as it is, or a dict whose first key says what it is."""

    def __init__(self) -> None:
        self.arrays: dict[str, np.ndarray] = {}
        self._stored: dict[int, tuple[str, Any]] = {}
        self._supplied: dict[str, list[Any]] = {}

    def encode(self, value: Any, role: str | None = None) -> Any:
        kind = type(value)
        if value is None or kind in (bool, int, str) or (kind is float and math.isfinite(value)):
            return value
        if kind in (float, decimal.Decimal):
            return {kind.__name__: str(value)}
        if kind in (list, tuple, set, frozenset):
            return {kind.__name__: [self.encode(item, role) for item in value]}
        if kind is dict:
            return {"dict": [[self.encode(part, role) for part in pair] for pair in value.items()]}
        if isinstance(value, np.ndarray | np.generic | jax.Array):
            return self._array(value)
        is_plain_part = isinstance(value, Layout | OfVector | Traced) or isfunction(value)
        if not is_plain_part and (tag := catalogue.tag_of(kind)):
            fields = value._asdict() if hasattr(value, "_asdict") else value.__getstate__() or {}
            return {
                "class": tag,
                "fields": {
                    name: self.encode(item, _role(name, role)) for name, item in fields.items()
                },
            }
        return self._special(value, role)

    def _array(self, value: Any) -> Any:
        if value.dtype == object:
            return {"objects": [self.encode(item) for item in value.ravel()], "shape": value.shape}
        if id(value) not in self._stored:
            self._stored[id(value)] = f"a{len(self.arrays)}", value
            self.arrays[self._stored[id(value)][0]] = np.asarray(value)
        kind = "jax" if isinstance(value, jax.Array) else "array"
        return {"scalar" if isinstance(value, np.generic) else kind: self._stored[id(value)][0]}

    def _special(self, value: Any, role: str | None) -> Any:
        pandas: Any = sys.modules.get("pandas")
        if isinstance(value, Status):
            return {"status": int(value)}
        if isinstance(value, range):
            return {"range": [value.start, value.stop, value.step]}
        if isinstance(value, bytes):
            return {"bytes": value.hex()}
        if isinstance(value, datetime.date | datetime.time):
            return {type(value).__name__: value.isoformat()}
        if isinstance(value, np.random.RandomState):
            return {"random_state": self.encode(value.get_state())}
        if isinstance(value, Layout):
            return {"layout": self.encode(value.unravel(np.zeros(value.size)), "init")}
        if isinstance(value, Traced):
            function, shapes, dtype = value.program.source
            parts = [function, shapes, np.dtype(dtype).name, value.constants, value.fingerprint()]
            return {"traced": [self.encode(part, role) for part in parts]}
        if isinstance(value, OfVector):
            return {"of_vector": [self.encode(value.model, "model"), self.encode(value.layout)]}
        if pandas and isinstance(value, pandas.DataFrame):
            columns = {name: column.to_numpy() for name, column in value.items()}
            return {"frame": [self.encode(columns), self.encode(value.index.to_numpy())]}
        if pandas and isinstance(value, pandas.Series):
            return self._array(value.to_numpy())
        if pandas and isinstance(value, pandas.Interval):
            return {"interval": self.encode([value.left, value.right, value.closed])}
        if pandas and isinstance(value, pandas.Period):
            return {"period": [str(value), value.freqstr]}
        return self._of_the_user(value, role)

    def _of_the_user(self, value: Any, role: str | None) -> Any:
        leaves, structure = jax.tree.flatten(value)
        if role == "init" and not (len(leaves) == 1 and leaves[0] is value):
            numbers = [leaf if not callable(leaf) else None for leaf in leaves]
            return {"like": self._name("init", structure), "leaves": self.encode(numbers)}
        if role in ONLY_FOR_REFITS or (role in NEEDED and callable(value)):
            return {"supplied": self._name(role, value), "is_needed": role in NEEDED}
        raise TypeError(
            f"A {type(value).__module__}.{type(value).__name__} cannot be saved without pickle. "
            "Use jaxreg's own estimators and plain labels, or joblib.dump."
        )

    def _name(self, role: str, value: Any) -> str:
        known = self._supplied.setdefault(role, [])
        if value not in known:
            known.append(value)
        number = known.index(value) + 1
        return role if number == 1 else f"{role}_{number}"


def _role(field: str, outer: str | None) -> str | None:
    name = _SAME_AS.get(field.strip("_"), field.strip("_"))
    return name if name in NEEDED + ONLY_FOR_REFITS else outer
