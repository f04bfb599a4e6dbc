"""A digest of the code that this process runs.

Importing `jaxreg` notes the state of its files. If one changes afterwards, nobody can tell which
version the process holds, so it has no digest and leaves the store alone.
"""

import hashlib
import os
import sys
from functools import cache
from types import FunctionType, NoneType

ROOT = os.path.dirname(os.path.dirname(__file__))
_CONSTANTS = frozenset((NoneType, bool, int, float, str, range))


def _stamps(folder: str) -> dict[str, tuple[int, ...]]:
    found: dict[str, tuple[int, ...]] = {}
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.endswith(".py"):
                state = entry.stat()
                found[entry.path] = state.st_size, state.st_mtime_ns, state.st_ctime_ns
            elif entry.name != "__pycache__" and entry.is_dir():
                found |= _stamps(entry.path)
    return found


def _present_stamps() -> dict[str, tuple[int, ...]]:
    try:
        return _stamps(ROOT)
    except OSError:  # An archive or a frozen application has no files to read.
        return {}


_AT_IMPORT = _present_stamps()
FILES = _AT_IMPORT.keys()


def digest() -> str | None:
    """Of every source file's name and text, or None if they may differ from what was imported."""
    try:
        found = _digest_of_texts()
    except OSError:
        return None
    return found if _AT_IMPORT and _present_stamps() == _AT_IMPORT else None


@cache
def _digest_of_texts() -> str:
    total = hashlib.sha256()
    for path in sorted(_AT_IMPORT):
        with open(path, "rb", buffering=0) as file:
            total.update(os.fsencode(path.removeprefix(ROOT)) + b"\0" + file.read() + b"\0")
    return total.hexdigest()


def live_states() -> dict[str, str]:
    """A digest of each imported module's constants and functions, which a caller may replace."""
    return {
        name: _state_of(vars(module))
        for name, module in sys.modules.copy().items()
        if name.startswith("jaxreg.")
        and not name.startswith("jaxreg._runtime")
        and not hasattr(module, "__path__")  # A package gains names as they are used.
    }


def _state_of(members: dict[str, object]) -> str:
    state: list[object] = []
    for name, value in members.copy().items():
        if type(value) is FunctionType:
            state.append(value.__code__.co_qualname)
        elif type(value) in _CONSTANTS and name.isupper():
            state.append(value)
    return hashlib.sha256(repr(state).encode()).hexdigest()[:16]
