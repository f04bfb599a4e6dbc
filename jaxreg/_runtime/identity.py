"""Describe a value so that, in any process, only values that act alike get the same text.

The source's digest vouches for jaxreg's functions and classes, and the versions for those of JAX
and NumPy. Nothing vouches for a user's, so they cannot be described.
"""

import dataclasses
import sys
from enum import Enum
from functools import cache, partial
from types import CodeType, FunctionType, MethodType, NoneType
from typing import Any

import jax
import numpy as np
from jax.extend import core
from jax.sharding import AbstractMesh, Mesh, NamedSharding, PartitionSpec, Sharding

from jaxreg._runtime import internals, source

_PLAIN = NoneType, bool, int, float, complex, str, bytes, range, type(...)
_LIBRARIES = "builtins", "_operator", "math", "numpy", "jax", "jaxlib", "equinox"


class UnknownError(Exception):
    """A value cannot be identified outside this process."""


class Description:
    """Attributes:
    text: Equal only for values of the same types and contents.
    parts: The functions and instances that were met. Equal texts have matching lists.
    """

    def __init__(self, value: Any) -> None:
        self.parts: list[Any] = []
        try:
            self.text = self._of(value)
        except RecursionError as error:  # A closure may hold itself.
            raise UnknownError from error

    def _of(self, value: Any) -> str:
        kind = type(value)
        if kind in _PLAIN:
            return repr(value)
        if kind in (tuple, list):
            return self._joined(kind.__name__, *value)
        if kind is dict:
            return self._joined("dict", *value.items())
        if kind is frozenset and all(type(item) in _PLAIN for item in value):
            return self._joined("frozenset", *sorted(map(repr, value)))
        if isinstance(value, type):
            return _name_of(value)
        if (contents := _contents_of_library_value(value)) is not None:
            return self._joined(kind.__name__, *contents)
        self.parts.append(value)
        if kind is FunctionType and _is_own_code(value.__code__):
            return self._of_own_function(value)
        if kind is partial:
            return self._joined("partial", value.func, value.args, value.keywords)
        if kind is MethodType:
            return self._joined("method", value.__func__, value.__self__)
        if isinstance(value, Enum):
            return self._joined(_name_of(kind), value.name)
        if _package_of(kind) == "jaxreg" and hasattr(kind, "identity"):
            return self._joined(_name_of(kind), value.identity())
        if isinstance(value, tuple) and hasattr(kind, "_fields"):
            return self._joined(_name_of(kind), *value)
        if dataclasses.is_dataclass(kind):
            fields = (getattr(value, field.name) for field in dataclasses.fields(kind))
            return self._joined(_name_of(kind), *fields)
        return _name_of(value)

    def _joined(self, label: str, *values: Any) -> str:
        return f"{label}({','.join(map(self._of, values))})"

    def _of_own_function(self, function: FunctionType) -> str:
        code = function.__code__
        # Two lambdas may share a line, but not its columns.
        place = code.co_firstlineno, [*code.co_positions()] if code.co_name == "<lambda>" else None
        held = [cell.cell_contents for cell in function.__closure__ or ()]
        name = f"{function.__globals__['__name__']}.{code.co_qualname}"
        return self._joined(name, place, held, function.__defaults__, function.__kwdefaults__)


def _contents_of_library_value(value: Any) -> tuple[Any, ...] | None:
    """What tells apart the values of a type of NumPy's or JAX's; None for other types."""
    if isinstance(value, np.generic) and _package_of(type(value)) == "numpy":
        return value.dtype, value.tobytes()
    if isinstance(value, np.dtype):
        return (repr(value),)
    if isinstance(value, jax.tree_util.PyTreeDef):
        return value.node_data(), value.children()
    if isinstance(value, jax.core.ShapedArray):
        return value.shape, str(value.dtype), value.weak_type, repr(value), value.sharding
    if isinstance(value, jax.Device):
        return value.platform, value.device_kind, value.id
    if isinstance(value, NamedSharding):
        return value.mesh, value.spec, value.memory_kind
    if isinstance(value, Sharding) and len(value.device_set) == 1:
        return *value.device_set, value.memory_kind
    if isinstance(value, Mesh):
        return repr(value), value.devices.tolist()
    if isinstance(value, AbstractMesh | PartitionSpec):
        return (repr(value),)
    if isinstance(value, internals.AxisEnv):
        return (dict(value.axis_sizes),)
    if isinstance(value, core.Primitive) and value in _own_primitives_of_jax():
        return (value.name,)
    return None


@cache
def _own_primitives_of_jax() -> set[core.Primitive]:
    """These exclude callbacks and foreign calls, and a user's primitive of any name."""
    from jax.extend.core import primitives

    members = *vars(primitives).values(), *vars(jax.lax).values(), *vars(jax.lax.linalg).values()
    return {member for member in members if isinstance(member, core.Primitive)}


def _is_own_code(code: CodeType) -> bool:
    return code.co_filename in source.FILES


def _package_of(value: Any) -> str:
    return str(getattr(value, "__module__", None)).partition(".")[0]


def _name_of(value: Any) -> str:
    """For a class or function that one of the known modules holds under its own name."""
    if value is NoneType:
        return "NoneType"
    module = getattr(value, "__module__", None)
    name = getattr(value, "__qualname__", None) or getattr(value, "__name__", None)
    if isinstance(value, jax.numpy.ufunc):
        module = "jax.numpy"
    if isinstance(name, str) and str(module).partition(".")[0] in ("jaxreg", *_LIBRARIES):
        found = sys.modules.get(str(module))
        for part in name.split("."):
            found = getattr(found, part, None)
        # A user's replacement for one of jaxreg's functions may have copied its name.
        is_replaced = type(value) is FunctionType and _package_of(value) == "jaxreg"
        if found is value and not is_replaced:
            return f"{module}.{name}"
    raise UnknownError(type(value))
