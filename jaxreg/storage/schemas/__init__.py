"""One schema for each kind of part that a file can hold. Their names and fields are the format.

A family's module has a dict `SCHEMAS`. A schema's `write(model, writer)` returns a document, in
which models, losses and traced functions may stand as they are; pass a user's function through
`writer.write(function, role)` to name it. Its `read(document)` gets them back rebuilt, runs in
JAX's 64-bit mode, and returns NumPy arrays. `estimator.schema` adds what all estimators share.

A core fit is read without scikit-learn, so these modules import the estimators only inside
functions.
"""

from collections.abc import Iterator
from functools import cache
from importlib import import_module

from jaxreg.storage.schemas.base import Schema

# Each module imports its family. So those whose words occur in a name are searched first.
_MODULES = {
    "functions": ("loss", "function", "traced"),
    "trees": ("tree", "cp table"),
    "nonlinear": ("nonlinear", "parameters", "vector"),
    "kernel": ("kernel", "loess", "metric", "smoother", "training rows"),
    "linear": ("linear", "ridge", "lasso", "elastic", "robust", "quantile"),
    "ensembles": ("bagg", "stack", "selection"),
    "scikit_learn": ("fold", "split", "leave", "dummy"),
}


def _all(wanted: str) -> Iterator[tuple[str, Schema]]:
    """Every schema, starting with the family that the `wanted` name suggests."""
    text = wanted.lower()
    for module in sorted(_MODULES, key=lambda one: not any(word in text for word in _MODULES[one])):
        yield from import_module(f"{__name__}.{module}").SCHEMAS.items()


@cache
def named(name: str) -> Schema:
    for known, schema in _all(name):
        if known == name:
            return schema
    raise KeyError(name)


def for_class(kind: type) -> tuple[str, Schema] | None:
    """The name and schema of exactly this class. A subclass may hold more than they know of."""
    if not kind.__module__.startswith(("jaxreg.", "sklearn.")):
        return None
    known = _all(f"{kind.__module__}.{kind.__name__}")
    return next(((name, schema) for name, schema in known if schema.is_for(kind)), None)
