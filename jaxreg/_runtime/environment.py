"""What shapes a program apart from its function and arguments: libraries, hardware, settings."""

import os
import platform
import sys
from functools import cache
from importlib.util import find_spec
from typing import Any

import jax
import jaxlib
import numpy as np

from jaxreg._runtime import internals

_LIBRARIES = "jax", "jaxlib", "numpy", "scipy", "equinox", "optax"
# Settings that only report or cache. Any other, known or not, is taken to change programs.
_BYSTANDERS = "cache", "jax_log", "jax_debug_log", "jax_explain", "jax_traceback_filtering"
_CHANGING_FIELDS = "processor", "cpu mhz", "bogomips", "core id", "apicid", "initial apicid"


def settings() -> tuple[Any, ...]:
    """JAX's configuration as this thread sees it."""
    values = jax.config.values
    names = sorted(name for name in values if not any(word in name for word in _BYSTANDERS))
    return [(name, values[name]) for name in names], internals.trace_context()


@cache
def installation() -> str:
    """The libraries and the machine, which stay as they are for the life of a process."""
    versions = sys.version, jax.__version__, jaxlib.__version__, np.__version__
    client = jax.devices()[0].client
    devices = [
        (device.id, device.device_kind, getattr(device, "compute_capability", None))
        for device in jax.devices()
    ]
    backend = client.platform, client.platform_version, devices, internals.compiler_flags()
    return repr((versions, [*map(_stamp, _LIBRARIES)], backend, _processor(), _core_count()))


def _stamp(library: str) -> tuple[int, int] | None:
    """Tells installations apart without the time that importing one, or its metadata, takes."""
    spec = find_spec(library)
    if spec is None or spec.origin is None:
        return None
    state = os.stat(spec.origin)
    return state.st_size, state.st_mtime_ns


def _processor() -> list[str]:
    """The model and features of the first core. Where they cannot be read, the machine's name."""
    lines = []
    try:
        with open("/proc/cpuinfo", encoding="ascii", errors="replace") as file:
            while line := file.readline().strip():
                if not line.lower().startswith(_CHANGING_FIELDS):
                    lines.append(line)
    except OSError:
        pass
    if any(line.lower().startswith(("flags", "features")) for line in lines):
        return [platform.machine(), *lines]
    features = np._core._multiarray_umath.__cpu_features__  # type: ignore[attr-defined]
    return [platform.machine(), platform.system(), platform.node(), repr(features)]


def _core_count() -> int | None:
    """XLA splits a kernel into as many tasks."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
