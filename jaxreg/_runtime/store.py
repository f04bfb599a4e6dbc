"""Keep programs between processes, under a key that covers all that went into them."""

import hashlib
import json
import logging
from collections.abc import Callable
from typing import Any

import jax

from jaxreg._runtime import environment, folder, packing, source
from jaxreg._runtime.identity import Description
from jaxreg._runtime.packing import Executable

_log = logging.getLogger("jaxreg")


def load_or_build(name: str, recipe: Any, build: Callable[[], Executable]) -> Executable:
    """`recipe` holds the function, the arguments' types and all else that `build` depends on.

    No failure of the store may fail a fit, so any exception of its own costs only a compilation.
    """
    try:
        place = _place_of(recipe)
    except Exception as error:
        _log.debug("%s cannot be identified: %r", name, error)
        place = None
    if place is None:
        return build()
    files, key, given = place
    if (content := files.read(key)) is not None:
        try:
            executable = packing.unpack(_if_current(content), given)
        except Exception as error:
            _log.debug("%s cannot be loaded: %r", name, error)
        else:
            _log.debug("Loaded %s", name)
            return executable
    executable = build()
    try:
        content = packing.pack(executable, given)
    except Exception as error:
        _log.debug("%s cannot be stored: %r", name, error)
    else:
        if source.digest() is not None:  # Tracing may have imported a file that was just edited.
            files.write(key, json.dumps(source.live_states()).encode() + b"\n" + content)
    return executable


def _place_of(recipe: Any) -> tuple[folder.Folder, str, list[Any]] | None:
    """The folder, the key, and the objects of the recipe that a result may refer to."""
    # Processes may compile together, and one that loaded instead would leave the others waiting.
    if jax.process_count() > 1 or (files := folder.chosen()) is None:
        return None
    if (code := source.digest()) is None:
        return None
    description = Description((recipe, environment.settings()))
    text = "\n".join((code, environment.installation(), description.text))
    return files, hashlib.sha256(text.encode()).hexdigest(), description.parts


def _if_current(entry: bytes) -> bytes:
    """The program of an entry, unless a module was patched here or in the process that wrote it.

    This cannot be a part of the key, since two processes seldom import the same modules.
    """
    header, _, content = entry.partition(b"\n")
    then = json.loads(header)
    for name, state in source.live_states().items():
        if then.get(name, state) != state:
            raise ValueError(f"{name} was patched.")
    return content
