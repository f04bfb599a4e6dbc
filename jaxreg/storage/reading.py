"""Rebuild a model from what `writing` made of it."""

import datetime
import decimal
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg._numerics.status import Status
from jaxreg._numerics.tracing import Traced, trace
from jaxreg.nonlinear.parameters import OfVector, layout_of
from jaxreg.storage import catalogue

_FROM_TEXT: dict[str, Callable[[Any], Any]] = {
    "float": float,
    "Decimal": decimal.Decimal,
    "status": Status,
    "range": lambda parts: range(*parts),
    "bytes": bytes.fromhex,
    "date": datetime.date.fromisoformat,
    "time": datetime.time.fromisoformat,
    "datetime": datetime.datetime.fromisoformat,
}
_COLLECTIONS = {kind.__name__: kind for kind in (list, tuple, set, frozenset)}


class RefusalError(Exception):
    """The file is sound, but cannot be loaded like this."""


class Reader:
    def __init__(self, arrays: Mapping[str, np.ndarray], supplied: dict[str, Any]) -> None:
        self._file, self._supplied = arrays, supplied
        self._arrays: dict[str, np.ndarray] = {}
        self._used: set[str] = set()
        self._is_estimator = False

    def read(self, root: Any) -> Any:
        # Estimators compute in float64 whatever JAX's mode, so they keep NumPy arrays.
        self._is_estimator = root["class"].startswith("estimators.")
        model = self._decode(root)
        if unused := sorted(self._supplied.keys() - self._used):
            raise RefusalError(f"This model takes no {unused[0]}= at load. Leave it out.")
        return model

    def _decode(self, node: Any) -> Any:
        if not isinstance(node, dict):
            return node
        kind, content = next(iter(node.items()))
        if kind in _FROM_TEXT:
            return _FROM_TEXT[kind](content)
        if kind in _COLLECTIONS:
            return _COLLECTIONS[kind](map(self._decode, content))
        match kind:
            case "dict":
                return {self._decode(key): self._decode(value) for key, value in content}
            case "array" | "scalar" | "jax":
                return self._array(kind, content)
            case "objects":
                items = np.fromiter(map(self._decode, content), object, len(content))
                return items.reshape(node["shape"])
            case "class":
                fields = {name: self._decode(value) for name, value in node["fields"].items()}
                return _instance(catalogue.class_of(content), fields)
            case "random_state":
                generator = np.random.RandomState()
                generator.set_state(self._decode(content))
                return generator
            case "layout":
                return layout_of(self._decode(content))
            case "of_vector":
                return OfVector(*map(self._decode, content))
            case "traced":
                return _traced(*map(self._decode, content))
            case "supplied":
                return self._of_the_user(content, node["is_needed"])
            case "like":
                return _like(self._of_the_user(content, True), self._decode(node["leaves"]))
        return self._of_pandas(kind, content)

    def _array(self, kind: str, name: str) -> Any:
        if name not in self._arrays:
            self._arrays[name] = self._file[name]
        values = self._arrays[name]
        if kind != "jax" or self._is_estimator:
            return values[()] if kind == "scalar" else values
        if jax.dtypes.canonicalize_dtype(values.dtype) != values.dtype:
            raise RefusalError(
                "This fit has 64-bit values, which JAX would now narrow. Call "
                "jax.config.update('jax_enable_x64', True) before loading it."
            )
        return jnp.asarray(values)

    def _of_pandas(self, kind: str, content: Any) -> Any:
        import pandas as pd

        builders: dict[str, Callable[[], Any]] = {
            "frame": lambda: pd.DataFrame(*map(self._decode, content)),
            "interval": lambda: pd.Interval(*self._decode(content)),
            "period": lambda: pd.Period(*content),
            "Timestamp": lambda: pd.Timestamp(content),
        }
        return builders[kind]()

    def _of_the_user(self, name: str, is_needed: bool) -> Any:
        self._used.add(name)
        if is_needed and name not in self._supplied:
            raise RefusalError(
                f"This model was fitted with your own {name}, and files hold no code. Pass it "
                f"again: jaxreg.load(path, {name}=...)."
            )
        return self._supplied.get(name, f"<not saved: pass {name}= to load>")


def _instance(kind: Any, fields: dict[str, Any]) -> Any:
    if issubclass(kind, tuple):
        return kind(**fields)
    made: Any = object.__new__(kind)
    made.__dict__.update(fields)
    return made


def _like(template: Any, numbers: list[Any]) -> Any:
    leaves, structure = jax.tree.flatten(template)
    if len(leaves) != len(numbers):
        raise RefusalError("init has another form than in the fit. Pass one of the same form.")
    pairs = zip(leaves, numbers, strict=True)
    return jax.tree.unflatten(
        structure, [leaf if number is None else number for leaf, number in pairs]
    )


def _traced(
    function: Any, shapes: Any, dtype: str, constants: list[Any], fingerprint: np.ndarray
) -> Traced:
    """Trace the function again, with the outside values that it had in the fit."""
    mistake = "A function passed to load differs from the one that was fitted. Pass that one."
    with jax.enable_x64(dtype == "float64" or jax.config.read("jax_enable_x64")):
        try:
            fresh = trace(function, shapes, np.dtype(dtype), "")
        except ValueError as error:
            raise RefusalError(mistake) from error
        layouts = ([(a.shape, a.dtype) for a in arrays] for arrays in (constants, fresh.constants))
        candidates = [Traced(constants, fresh.program)] * (next(layouts) == next(layouts))
        for traced in (*candidates, fresh):
            tolerance = np.finfo(dtype).eps ** 0.6
            if np.allclose(traced.fingerprint(), fingerprint, tolerance, 0, equal_nan=True):
                return traced
    raise RefusalError(mistake)
