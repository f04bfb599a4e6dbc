"""One schema for each kind of part that a file can hold. Their names and fields are the format.

A family's module has a dict `SCHEMAS`. A schema's `write(model, writer)` returns a document, in
which models, losses and traced functions may stand as they are; pass a user's function through
`writer.write(function, role)` to name it. Its `read(document)` gets them back rebuilt, runs in
JAX's 64-bit mode, and returns NumPy arrays. `estimator.schema` adds what all estimators share.

A core fit is read without scikit-learn, so these modules import the estimators only inside
functions.
"""

from collections.abc import Iterator
from importlib import import_module

from jaxreg.storage.schemas.base import Schema

_MODULES = "functions", "linear", "nonlinear", "kernel", "trees", "ensembles", "scikit_learn"


def _all() -> Iterator[tuple[str, Schema]]:
    for module in _MODULES:
        yield from import_module(f"{__name__}.{module}").SCHEMAS.items()


def named(name: str) -> Schema:
    for known, schema in _all():
        if known == name:
            return schema
    raise KeyError(name)


def for_class(kind: type) -> tuple[str, Schema] | None:
    """The name and schema of exactly this class. A subclass may hold more than they know of."""
    return next(((name, schema) for name, schema in _all() if schema.is_for(kind)), None)
