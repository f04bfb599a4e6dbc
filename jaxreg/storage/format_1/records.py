"""Read format 1's JSON, and migrate what all of its estimators share."""

import unicodedata
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from jaxreg.storage.documents import COLLECTIONS, Document, Part, built

_FUNCTION = "function", "argument shapes", "precision", "outside values", "values at fixed points"


class Old:
    """An object of format 1: its `tag`, and its old `fields`, which read as attributes too."""

    def __init__(self, tag: str, fields: dict[str, Any]) -> None:
        self.tag, self.fields = tag, fields

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name not in self.fields:
            raise AttributeError(f"{self.tag} lacks {name}")
        return self.fields[name]


Migration = Callable[[Old], Any]


def decode(node: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    """A value is JSON's own, or an object whose first key gives its kind."""
    if isinstance(node, list):
        return [decode(item, arrays) for item in node]
    if not isinstance(node, dict):
        return node
    kind, content = next(iter(node.items()))
    content = decode(content, arrays)
    match kind:
        case "class":
            return Old(content, {name: decode(one, arrays) for name, one in node["fields"].items()})
        case "array" | "jax":
            return arrays[content]
        case "scalar":
            return arrays[content][()]
        case "objects":
            return np.fromiter(content, object, len(content)).reshape(node["shape"])
        case "status":
            return content
        case "layout":
            return Part("form of the parameters", {"zeros": content})
        case "of_vector":
            return Part("model of a vector", {"model": content[0], "form": content[1]})
        case "traced":
            return Part("function", dict(zip(_FUNCTION, content, strict=True)))
        case "supplied":
            return Part("supplied", {"name": content, "needed": node["is_needed"]})
        case "like":
            values = decode(node["leaves"], arrays)
            return Part("supplied form", {"name": content, "values": values})
    return COLLECTIONS[kind](content) if kind in COLLECTIONS else built(kind, content)


def renamed(old: Old, fields: Mapping[str, str]) -> Document:
    """`fields` has each old attribute by its new name."""
    return {name: old.fields[attribute] for name, attribute in fields.items()}


def as_part(kind: str, fields: Mapping[str, str]) -> Migration:
    """The migration of an object whose fields only change their names."""
    return lambda old: Part(kind, renamed(old, fields))


def as_estimator(
    fit_of: Callable[[Old], Document], weights_of: Callable[[Old], Any] = lambda old: None
) -> Migration:
    """The migration of an estimator, fitted or not.

    Args:
        fit_of: Gives the document of what its fit found.
        weights_of: Gives its training weights, where the file has them.
    """

    def migration(old: Old) -> Part:
        name = old.tag.removeprefix("estimators.")
        settings = {key: one for key, one in old.fields.items() if "_" not in (key[0], key[-1])}
        if name in ("Lasso", "LassoCV"):
            del settings["l1_ratio"]
        document: Document = {"settings": settings}
        if "_columns" in old.fields:
            document |= {"columns": _columns(old._columns, weights_of(old)), "fit": fit_of(old)}
        return Part(name, document)

    return migration


def dummies(old: Old) -> Document:
    """Of an estimator that takes only numbers."""
    return {
        "drops first level": list(map(bool, old._design.first_levels)),
        "level shares": list(old._design.level_shares),
    }


def kept_matrix(old: Old) -> np.ndarray | None:
    """The X of a `data.KeptMatrix`, or None if its sample shows an edit after the fit."""
    X, sample = old._X, old._sample
    now = X[:: max(len(X) // 1024, 1), :1024] if len(sample) else sample
    return X if np.array_equal(sample, now, equal_nan=True) else None


def _columns(old: Old, weights: np.ndarray | None) -> Document:
    mean = 1.0 if weights is None else float(weights.sum() / np.count_nonzero(weights))
    return {
        "from a data frame": old.named,
        "names": [column.name for column in old.items],
        "kinds": [column.kind for column in old.items],
        "levels": [_normalised(column.levels) for column in old.items],
        "ordered": [False] * len(old.items),
        "weight": {"name": None, "mean": mean},
    }


def _normalised(levels: tuple[Any, ...]) -> list[Any]:
    """Labels are now matched in Unicode's composed form. Two levels must not become one."""
    composed = (unicodedata.normalize("NFC", a) if isinstance(a, str) else a for a in levels)
    known = set(levels)
    return [old if new in known else new for old, new in zip(levels, composed, strict=True)]
