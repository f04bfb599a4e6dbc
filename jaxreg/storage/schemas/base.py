"""What a schema is."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from jaxreg.storage.documents import Document


class Schema(NamedTuple):
    is_for: Callable[[type], bool]
    write: Callable[[Any, Any], Document]  # of the model and a `Writer`
    read: Callable[[Document], Any]


def of_class(
    kind: type, write: Callable[[Any, Any], Document], read: Callable[[Document], Any]
) -> Schema:
    return Schema(lambda other: other is kind, write, read)


def of_fields(kind: type, fields: Mapping[str, str]) -> Schema:
    """For a class whose constructor takes its attributes. `fields` has their names in files."""
    return of_class(
        kind,
        lambda model, _: described(model, fields),
        lambda document: kind(**attributes(document, fields)),
    )


def described(model: Any, fields: Mapping[str, str]) -> Document:
    """The model's attributes, by their names in files."""
    return {name: getattr(model, attribute) for name, attribute in fields.items()}


def attributes(document: Document, fields: Mapping[str, str]) -> dict[str, Any]:
    """The inverse of `described`."""
    return {attribute: document[name] for name, attribute in fields.items()}
