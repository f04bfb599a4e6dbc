"""Bound the compiled programs of a process that meets many shapes.

XLA maps each CPU kernel separately, about 1,700 for one shape of tree. Linux allows 65,530 mappings
by default, and XLA crashes at the limit.
"""

import gc
from pathlib import Path

import jax
from jax.extend import backend

_MAPPINGS, _LIMIT = Path("/proc/self/maps"), Path("/proc/sys/vm/max_map_count")
_MOST_SHARE, _USUAL_LIMIT, _MOST_PROGRAMS = 0.6, 65_530, 2000
_n_checked = 0


def release_if_crowded() -> None:
    """Drop JAX's compiled programs, which it compiles again on demand."""
    global _n_checked
    n_programs = _count_programs()
    # Counting the mappings is slow, and only a new program adds many.
    if n_programs > _n_checked and _is_crowded(n_programs):
        jax.clear_caches()
        gc.collect()
        n_programs = _count_programs()
    _n_checked = n_programs


def _count_programs() -> int:
    return len(backend.get_backend().live_executables())


def _is_crowded(n_programs: int) -> bool:
    if n_programs > _MOST_PROGRAMS:
        return True
    return _LIMIT.exists() and (
        _count_mappings() > _MOST_SHARE * min(int(_LIMIT.read_text()), _USUAL_LIMIT)
    )


def _count_mappings() -> int:
    return _MAPPINGS.read_bytes().count(b"\n")
