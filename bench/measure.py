"""Measure one contender at one job, in a process of its own."""

import ctypes
import gc
import math
import multiprocessing
import statistics
import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from bench.definitions import MissingPeerError, SelfTimed
from bench.tree_jobs import JOBS

OURS = "jaxreg"
_SECONDS_OF_REPEATS = 3
_MOST_REPEATS = 25
_LONG_RUN = 10  # seconds; a peer has no compilation, so a first run this long is not repeated


def measure(job: str, contender: str) -> dict[str, Any]:
    """A new process makes the first call a true first call, and the peak memory its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return {"contender": contender, **pool.submit(_measure_here, job, contender).result()}


def _measure_here(name: str, contender: str) -> dict[str, Any]:
    warnings.simplefilter("ignore")
    job = JOBS[name]
    try:
        work = (job.ours if contender == OURS else job.peers[contender])(job.data())
    except ModuleNotFoundError as error:
        return {"missing": f"the Python package {error.name}"}
    except MissingPeerError as error:
        return {"missing": str(error)}

    def timed() -> tuple[float, Any]:
        gc.collect()
        start = time.perf_counter()
        result = work.run()
        return result.seconds if isinstance(
            result, SelfTimed
        ) else time.perf_counter() - start, result

    resident = _reset_peak_memory()
    first, result = timed()
    peak = _peak_memory()
    memory = (
        {} if isinstance(result, SelfTimed) else {"process_mib": peak, "added_mib": peak - resident}
    )
    test_error = work.error(result)
    del result
    if contender == OURS:  # As with the time, compilation is counted apart.
        resident = _reset_peak_memory()
        work.run()
        memory["added_mib"] = _peak_memory() - resident
    repeats = [first] if contender != OURS and first > _LONG_RUN else []
    while sum(repeats) < _SECONDS_OF_REPEATS and len(repeats) < _MOST_REPEATS:
        repeats.append(timed()[0])
    return {
        "seconds": statistics.median(repeats),
        "first_seconds": first,
        "error": test_error,
        **memory,
    }


def _peak_memory() -> float:
    """MiB resident at most since the last reset. Only Linux can reset it, so elsewhere NaN."""
    if sys.platform != "linux":
        return math.nan
    status = Path("/proc/self/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) / 1024


def _reset_peak_memory() -> float:
    if sys.platform == "linux":
        gc.collect()
        # Freed memory that the allocator kept would hide what the next call needs.
        getattr(ctypes.CDLL(None), "malloc_trim", int)(0)
        Path("/proc/self/clear_refs").write_text("5")
    return _peak_memory()
