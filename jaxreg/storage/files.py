"""The file: arrays, and one more that holds JSON. `docs/saving.md` describes it."""

import json
import os
import secrets
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

import jaxreg
from jaxreg.storage import catalogue
from jaxreg.storage.reading import Reader, RefusalError
from jaxreg.storage.writing import Writer

VERSION = 1
_METADATA = "jaxreg"


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a fitted estimator or a core fit. An old file is replaced whole or not at all."""
    if catalogue.tag_of(type(model)) is None:
        raise TypeError(f"save takes a jaxreg estimator or fit, not a {type(model).__name__}.")
    if not getattr(model, "__sklearn_is_fitted__", lambda: True)():
        raise ValueError(f"This {type(model).__name__} is not fitted. Fit it before saving it.")
    writer = Writer()
    content = {"version": VERSION, "written_by": jaxreg.__version__, "model": writer.encode(model)}
    metadata = np.frombuffer(json.dumps(content, allow_nan=False).encode(), np.uint8)
    path = Path(path).resolve()
    draft = path.with_name(f".{secrets.token_hex(8)}.part")
    try:
        with draft.open("xb") as file:
            np.savez(file, **{_METADATA: metadata}, **writer.arrays)  # type: ignore[arg-type]
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        raise type(error)(f"Cannot write {path}: {error.strerror}.") from None
    finally:
        draft.unlink(missing_ok=True)


def load(path: str | os.PathLike[str], **functions: Any) -> Any:
    """Read what `save` wrote. Files hold no code, so pass a `model`, `loss`, `kernel` or `metric`
    function again by that name."""
    with open(path, "rb") as file:
        try:
            arrays = np.lib.npyio.NpzFile(file, allow_pickle=False)
            content = json.loads(arrays[_METADATA].tobytes())
            if content["version"] > VERSION:
                raise RefusalError(
                    f"{path} has format {content['version']}, from jaxreg {content['written_by']}. "
                    f"This jaxreg reads formats up to {VERSION}. Upgrade it."
                )
            return Reader(arrays, functions).read(content["model"])
        except RefusalError as error:
            raise ValueError(str(error)) from error.__cause__
        except (zipfile.BadZipFile, EOFError, LookupError, OSError, TypeError, ValueError) as error:
            raise ValueError(
                f"{path} is not a jaxreg model, or is damaged or cut short ({error}). Use a file "
                "that jaxreg.save or `jaxreg fit` wrote."
            ) from error
