"""The store's files: private, written atomically, checked when read, and bounded in size.

Nothing here raises. An entry that cannot be read or written costs a compilation.
"""

import hashlib
import logging
import os
import re
import tempfile
from contextlib import suppress
from functools import cache

VARIABLE = "JAXREG_CACHE_DIR"
MOST_BYTES = 1 << 30
_OFF = "", "0", "off"
# The folder may be one in which the user keeps other things.
_OWN_NAME = re.compile(r"[0-9a-f]{64}\.(program|\w+\.partial)")
_CHECKSUM_BYTES = 32


def chosen() -> "Folder | None":
    """The folder that the environment names, unless it is turned off or unfit to hold code."""
    path = os.environ.get(VARIABLE)
    if path is not None and path.lower() in _OFF:
        return None
    try:
        path = os.path.abspath(os.path.expanduser(path or _default()))
        os.makedirs(path, mode=0o700, exist_ok=True)
        is_private = _is_private(os.stat(path))
    except (OSError, RuntimeError):  # The second means that the user has no home.
        return None
    return _folder_at(path) if is_private else _refuse(path)


def _default() -> str:
    import platformdirs

    return os.path.join(platformdirs.user_cache_dir("jaxreg"), "programs")


@cache
def _refuse(path: str) -> None:
    logging.getLogger("jaxreg").warning(
        f"jaxreg keeps no compiled programs in {path}, because another user can write there. "
        f"Make it yours alone (chmod 700), or set {VARIABLE} to another folder or to 'off'."
    )


def _is_private(state: os.stat_result) -> bool:
    if not hasattr(os, "geteuid"):  # Windows has access lists, which these bits do not reflect.
        return True
    return state.st_uid == os.geteuid() and not state.st_mode & 0o022


class Folder:
    """Bytes under keys of 64 hexadecimal digits."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._room = 0  # The bytes that may be written before the folder is measured again.

    def read(self, key: str) -> bytes | None:
        try:
            with open(self._path_of(key), "rb") as file:
                # Of the open file, since the folder could be swapped after its own check.
                if not _is_private(os.fstat(file.fileno())):
                    return None
                checksum, content = file.read(_CHECKSUM_BYTES), file.read()
        except OSError:
            return None
        if checksum != _checksum(key, content):
            return None
        with suppress(OSError):
            os.utime(self._path_of(key))  # Marks it as recently used.
        return content

    def write(self, key: str, content: bytes) -> None:
        size, spare = _CHECKSUM_BYTES + len(content), MOST_BYTES // 8
        if size > spare:
            return
        with suppress(OSError):
            if size > self._room:
                self._trim(MOST_BYTES - spare)
                self._room = spare
            self._room -= size
            descriptor, draft = tempfile.mkstemp(".partial", f"{key}.", self.path)
            try:
                with open(descriptor, "wb") as file:
                    file.write(_checksum(key, content) + content)
                os.replace(draft, self._path_of(key))
            except BaseException:
                os.unlink(draft)
                raise

    def _path_of(self, key: str) -> str:
        return os.path.join(self.path, f"{key}.program")

    def _trim(self, most_bytes: int) -> None:
        """Delete the least recently used files. Another process may be doing the same."""
        files = []
        for name in filter(_OWN_NAME.fullmatch, os.listdir(self.path)):
            with suppress(OSError):
                state = os.stat(path := os.path.join(self.path, name))
                files.append((state.st_mtime_ns, state.st_size, path))
        for _, size, path in sorted(files, reverse=True):
            most_bytes -= size
            if most_bytes < 0:
                with suppress(OSError):
                    os.unlink(path)


_folder_at = cache(Folder)


def _checksum(key: str, content: bytes) -> bytes:
    """It covers the key, so that an entry under another's name is refused too."""
    return hashlib.sha256(key.encode() + content).digest()
