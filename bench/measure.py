"""Measure a job's contenders."""

import ctypes
import gc
import math
import multiprocessing
import statistics
import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from bench.definitions import MissingPeerError, SelfTimed, Work
from bench.jobs import JOBS

OURS = "jaxreg"
_FEWEST_TURNS, _MOST_TURNS, _SECONDS_OF_TURNS = 2, 7, 6
_LONG_RUN = 4  # seconds; a first run this long is not repeated, unless it compiled
_COMPILING = OURS, "the fit", "optimistix", "torch"


_work: Work  # of the contender that this process serves


def measure(job: str, contenders: list[str]) -> list[dict[str, Any]]:
    """Each contender gets a new process, so that its first call and its memory are its own.

    Their timed runs take turns, so that a drift in the machine's speed reaches all alike.
    """
    with ExitStack() as stack:
        spawn = multiprocessing.get_context("spawn")
        pools = {name: stack.enter_context(ProcessPoolExecutor(1, spawn)) for name in contenders}
        results = {
            name: pool.submit(_first_run, job, name).result() for name, pool in pools.items()
        }
        times: dict[str, list[float]] = {
            name: [] for name in contenders if "missing" not in results[name]
        }
        repeated = [
            name
            for name in times
            if name.startswith(_COMPILING) or results[name]["first_seconds"] < _LONG_RUN
        ]
        for turn in range(_MOST_TURNS):
            for name in repeated:
                times[name].append(pools[name].submit(_seconds).result())
            if turn + 1 >= _FEWEST_TURNS and sum(map(sum, times.values())) > _SECONDS_OF_TURNS:
                break
    for name, seconds in times.items():
        results[name]["seconds"] = statistics.median(seconds or [results[name]["first_seconds"]])
    return [{"contender": name, **result} for name, result in results.items()]


def _first_run(name: str, contender: str) -> dict[str, Any]:
    global _work
    warnings.simplefilter("ignore")
    job = JOBS[name]
    try:
        data = job.data()
        _work = (job.ours if contender == OURS else job.peers[contender])(data)
    except ModuleNotFoundError as error:
        return {"missing": f"the Python package {error.name}"}
    except MissingPeerError as error:
        return {"missing": str(error)}
    resident = reset_peak_memory()
    seconds, result = _timed()
    peak = peak_memory()
    found = {"first_seconds": seconds, "error": _work.error(result)}
    if isinstance(result, SelfTimed):
        return found
    del result
    found |= {"process_mib": peak, "added_mib": peak - resident}
    if contender == OURS:  # As with the time, compilation is counted apart.
        resident = reset_peak_memory()
        _work.run()
        found |= {"added_mib": peak_memory() - resident, "x_mib": 8 * data.X.size / 2**20}
    return found


def _timed() -> tuple[float, Any]:
    gc.collect()
    start = time.perf_counter()
    result = _work.run()
    return result.seconds if isinstance(result, SelfTimed) else time.perf_counter() - start, result


def _seconds() -> float:
    return _timed()[0]


def peak_memory() -> float:
    """MiB resident at most since the last reset. Only Linux can reset it, so elsewhere NaN."""
    if sys.platform != "linux":
        return math.nan
    status = Path("/proc/self/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) / 1024


def reset_peak_memory() -> float:
    if sys.platform == "linux":
        gc.collect()
        # Freed memory that the allocator kept would hide what the next call needs.
        getattr(ctypes.CDLL(None), "malloc_trim", int)(0)
        Path("/proc/self/clear_refs").write_text("5")
    return peak_memory()
