"""`save` and `load`. `docs/saving.md` describes the file."""

import io
import json
import os
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

import jaxreg
from jaxreg.storage import archive, schemas
from jaxreg.storage.documents import RefusalError, from_json, to_json
from jaxreg.storage.reading import rebuild
from jaxreg.storage.writing import Writer

VERSION = 2
_METADATA = "jaxreg"
_DAMAGE = zipfile.BadZipFile, zlib.error, AttributeError, EOFError, LookupError, OSError, TypeError


def save(model: Any, path: str | os.PathLike[str], *, rows: bool = False) -> None:
    """Write a fitted estimator or a core fit. An old file is replaced whole or not at all.

    Args:
        rows: Keep the training rows, for diagnostics and other results per row. Without it a
            file holds rows only if the model predicts from them, as a kernel smoother does.
    """
    if schemas.for_class(type(model)) is None:
        raise TypeError(f"save takes a jaxreg estimator or fit, not a {type(model).__name__}.")
    if not getattr(model, "__sklearn_is_fitted__", lambda: True)():
        raise ValueError(f"This {type(model).__name__} is not fitted. Fit it before saving it.")
    arrays: dict[str, np.ndarray] = {}
    document = to_json(Writer(bool(rows)).write(model), arrays)
    content = {"version": VERSION, "written_by": jaxreg.__version__, "model": document}
    metadata = np.frombuffer(json.dumps(content, allow_nan=False).encode(), np.uint8)
    archive.write(Path(path), {_METADATA: metadata} | arrays)


def load(path: str | os.PathLike[str], **functions: Any) -> Any:
    """Read what `save` wrote. Files hold no code, so pass a `model`, `loss`, `kernel` or `metric`
    function again by that name."""
    with open(path, "rb") as file:
        try:
            source = file if file.seekable() else io.BytesIO(file.read())
            with np.lib.npyio.NpzFile(source, allow_pickle=False) as members:
                content = json.loads(members[_METADATA].tobytes())
                if content["version"] > VERSION:
                    raise RefusalError(
                        f"{path} has format {content['version']}, from jaxreg "
                        f"{content['written_by']}. This jaxreg reads formats up to {VERSION}. "
                        "Upgrade it."
                    )
                arrays = {name: members[name] for name in members if name != _METADATA}
            return rebuild(_document(content, arrays), functions)
        except RefusalError as error:
            raise ValueError(str(error)) from error.__cause__
        except (*_DAMAGE, ValueError) as error:
            raise ValueError(
                f"{path} is not a jaxreg model, or is damaged or cut short ({error}). Use a file "
                "that jaxreg.save or `jaxreg fit` wrote."
            ) from error


def _document(content: dict[str, Any], arrays: dict[str, np.ndarray]) -> Any:
    if content["version"] == VERSION:
        return from_json(content["model"], arrays)
    from jaxreg.storage import format_1

    return format_1.migrate(content["model"], arrays)
