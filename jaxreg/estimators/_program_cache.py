"""Keep a process that meets many shapes from running out of memory mappings.

XLA maps each compiled kernel separately, about 1,700 for one shape of tree. Linux allows 65,530 by
default, and XLA crashes at the limit.
"""

import gc
from pathlib import Path

import jax

_MAPPINGS, _LIMIT = Path("/proc/self/maps"), Path("/proc/sys/vm/max_map_count")
_MOST_SHARE = 0.6


def release_if_crowded() -> None:
    """Drop JAX's compiled programs, which it compiles again on demand."""
    if _LIMIT.exists() and _count_mappings() > _MOST_SHARE * int(_LIMIT.read_text()):
        jax.clear_caches()
        gc.collect()


def _count_mappings() -> int:
    return _MAPPINGS.read_bytes().count(b"\n")
