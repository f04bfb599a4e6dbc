"""The file on disk: a NumPy `.npz` archive that replaces an older one whole or not at all."""

import os
import secrets
import stat
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

import numpy as np


def write(path: Path, arrays: dict[str, np.ndarray]) -> None:
    """Write each array as a member. Floats hardly compress, so only the others are deflated."""
    try:
        with _replacing(path) as file, zipfile.ZipFile(file, "w", compresslevel=1) as archive:
            for name, values in arrays.items():
                is_float = values.dtype.kind == "f"
                archive.compression = zipfile.ZIP_STORED if is_float else zipfile.ZIP_DEFLATED
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.lib.format.write_array(member, values, allow_pickle=False)
    except OSError as error:
        raise type(error)(f"Cannot write {path}: {error.strerror}.") from None


@contextmanager
def _replacing(path: Path) -> Iterator[IO[bytes]]:
    """A draft that takes the place, owner and permissions of `path` once it is complete."""
    old = path.stat() if path.exists() else None
    if old and not stat.S_ISREG(old.st_mode):  # A pipe or a device is written to, not replaced.
        with path.open("wb") as file:
            yield _Stream(file)  # type: ignore[misc]
        return
    path = path.resolve()
    draft = path.with_name(f".{secrets.token_hex(8)}.part")
    try:
        draft.touch(0o600 if old else 0o666, exist_ok=False)
        with draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if old:
            for owner in ((-1, old.st_gid), (old.st_uid, -1)):
                with suppress(AttributeError, OSError):  # Not every system or user may do this.
                    os.chown(draft, *owner)
            draft.chmod(stat.S_IMODE(old.st_mode))
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


class _Stream:
    """Hides `seek` and `tell`, which a device such as /dev/null accepts but does not honour."""

    def __init__(self, file: IO[bytes]) -> None:
        self.write, self.flush = file.write, file.flush
