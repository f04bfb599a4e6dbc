"""Refuse work that cannot fit in memory, before it starts."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath

import psutil


@cache
def _memory(root: Path = Path("/")) -> int:
    """The bytes that this process may use: the machine's, or fewer in a container."""
    limits = [int(psutil.virtual_memory().total)]
    for file in _limit_files(root):
        with suppress(OSError, ValueError):  # A group without a limit has no file, or says "max".
            limits.append(int(file.read_text()))
    return min(limits)


def _limit_files(root: Path) -> Iterator[Path]:
    """Where Linux keeps the limits of this process's control group and of those above it.

    A container may see its own group at the top of the tree, which is among these.
    """
    try:
        memberships = (root / "proc/self/cgroup").read_text().splitlines()
    except OSError:
        return
    for membership in memberships:
        _, controllers, name = membership.split(":", 2)
        group = PurePosixPath(name.lstrip("/"))
        for folder in (group, *group.parents):
            if not controllers:  # version 2
                yield root / "sys/fs/cgroup" / folder / "memory.max"
            elif "memory" in controllers.split(","):
                yield root / "sys/fs/cgroup" / controllers / folder / "memory.limit_in_bytes"


def refuse_if_too_large(n_bytes: float, what: str, remedy: str) -> None:
    if n_bytes > _memory():
        raise MemoryError(
            f"{what} would need about {n_bytes / 2**30:,.1f} GiB, and this machine or container "
            f"has {_memory() / 2**30:,.1f}. {remedy}"
        )
