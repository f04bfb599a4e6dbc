"""Turn a model into a document, each part by its schema."""

import sys
from typing import Any

import jax
import numpy as np

from jaxreg.storage import schemas
from jaxreg.storage.documents import Part, is_plain, map_values

# What a user supplies again at load goes by the name of the setting that it fills.
NEEDED = "model", "loss", "kernel", "metric"
ONLY_FOR_REFITS = "init", "optimizer", "cv", "devices"
_LIKE_INIT = "starts", "l1", "l2", "bounds", "fixed"


class Writer:
    """Writes one file's models.

    Attributes:
        rows: Whether the user asked to keep the training rows.
    """

    def __init__(self, rows: bool = False) -> None:
        self.rows = rows
        self._supplied: dict[str, list[Any]] = {}

    def write(self, value: Any, role: str | None = None) -> Any:
        """`value` with a `Part` in place of each model, loss or function within it.

        Args:
            role: The setting that `value` fills, which names any code of the user's in it.
        """
        role = "init" if role in _LIKE_INIT else role
        return map_values(lambda item: self._item(item, role), value)

    def per_row(self, model: Any, name: str) -> Any:
        """An attribute with a value per training row, or None unless rows are kept."""
        return getattr(model, name, None) if self.rows else None

    def _item(self, value: Any, role: str | None) -> Any:
        pandas: Any = sys.modules.get("pandas")
        if isinstance(value, jax.Array) or (pandas and isinstance(value, pandas.Series)):
            return np.asarray(value)
        if is_plain(value):
            return value
        if (found := schemas.for_class(type(value))) is not None:
            name, schema = found
            return Part(name, self.write(schema.write(value, self), role))
        return self._of_the_user(value, role)

    def _of_the_user(self, value: Any, role: str | None) -> Any:
        leaves, structure = jax.tree.flatten(value)
        if role == "init" and not (len(leaves) == 1 and leaves[0] is value):
            numbers = [None if callable(leaf) else leaf for leaf in leaves]
            fields = {"name": self._name(role, structure), "values": self.write(numbers)}
            return Part("supplied form", fields)
        if role in ONLY_FOR_REFITS or (role in NEEDED and callable(value)):
            return Part("supplied", {"name": self._name(role, value), "needed": role in NEEDED})
        return value  # `to_json` refuses it.

    def _name(self, role: str, value: Any) -> str:
        known = self._supplied.setdefault(role, [])
        if value not in known:
            known.append(value)
        number = known.index(value) + 1
        return role if number == 1 else f"{role}_{number}"
