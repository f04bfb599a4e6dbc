"""The base of results and of other immutable pytrees."""

from dataclasses import dataclass, field
from typing import Any, dataclass_transform

import jax


def static(**options: Any) -> Any:
    """Marks a field that is part of the program, and no array."""
    return field(metadata={"static": True}, **options)


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(static,))
class Record:
    """A frozen dataclass that JAX knows.

    An `equinox.Module` takes ten times as long to make or to call, which a small fit would feel.
    """

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_dataclass(dataclass(frozen=True, eq=False, repr=False)(cls))

    def __repr__(self) -> str:
        import equinox as eqx

        return eqx.tree_pformat(self)
