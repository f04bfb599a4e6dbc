"""Turn a file of format 1 into the document that format 2 would hold.

Format 1 wrote out the attributes of its classes. They are read here as inert records, so none of
those classes is needed. A family's module has a dict `MIGRATIONS` by the old tags. A record that
is left within a migration's result, such as a loss or a member, is migrated in turn.

The tables of fields here name format 1's attributes, which never change. That is why they are not
shared with the schemas, whose tables follow today's classes.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxreg.storage.documents import Part, map_values
from jaxreg.storage.format_1 import ensembles, kernel, linear, records, trees
from jaxreg.storage.format_1.records import Old

_MIGRATIONS = linear.MIGRATIONS | kernel.MIGRATIONS | trees.MIGRATIONS | ensembles.MIGRATIONS


def migrate(model: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    """`model` is the JSON under that key, and `arrays` are the other members."""
    return _migrated(records.decode(model, arrays))


def _migrated(value: Any) -> Any:
    part = _MIGRATIONS[value.tag](value) if isinstance(value, Old) else value
    return Part(part.kind, map_values(_migrated, part.fields)) if isinstance(part, Part) else part
