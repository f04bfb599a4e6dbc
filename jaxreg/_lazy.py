"""Import a module only when it is used, since imports are most of a small script's time."""

import sys
from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from jaxreg._runtime.garbage import collected_later


def exports(
    package: str, names: Mapping[str, Sequence[str]], modules: Sequence[str] = ()
) -> tuple[Callable[[str], Any], Callable[[], list[str]], list[str]]:
    """The `__getattr__`, `__dir__` and `__all__` of a package that imports each name at first use.

    The package repeats the imports under `TYPE_CHECKING`, for type checkers and editors.

    Args:
        names: The public names that each of the package's modules holds.
        modules: The modules that `import *` brings too. Any other is an attribute all the same.
    """
    home_of = {name: module for module, held in names.items() for name in held}
    public = sorted([*home_of, *modules])
    own = vars(sys.modules[package])

    def get(name: str) -> Any:
        if name in home_of:
            with collected_later():
                own[name] = getattr(import_module(f"{package}.{home_of[name]}"), name)
            return own[name]
        if name.isidentifier() and not name.startswith("__") and find_spec(f"{package}.{name}"):
            return import_module(f"{package}.{name}")
        raise AttributeError(f"module {package!r} has no attribute {name!r}")

    def listing() -> list[str]:
        from pkgutil import iter_modules

        on_disk = (one.name for one in iter_modules(own["__path__"]) if one.name[0] != "_")
        return sorted({*own, *public, *on_disk})

    return get, listing, public


def is_instance(value: Any, module: str, name: str) -> bool:
    """`isinstance(value, module.name)` without the import: an instance implies a loaded module."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))
