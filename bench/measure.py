"""Measure one contender at one job, in a process of its own."""

import gc
import multiprocessing
import resource
import statistics
import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import psutil

from bench.definitions import MissingPeerError, SelfTimed
from bench.tree_jobs import JOBS

OURS = "jaxreg"
_SECONDS_OF_REPEATS = 3
_MOST_REPEATS = 25
_LONG_RUN = 10  # seconds; a peer has no compilation, so a first run this long is not repeated
_MEBIBYTE = 2**20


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
        return result.seconds if isinstance(result, SelfTimed) else time.perf_counter() - start, result

    resident = psutil.Process().memory_info().rss / _MEBIBYTE
    first, result = timed()
    peak = _peak_memory()
    memory = {} if isinstance(result, SelfTimed) else {"peak_mib": peak, "added_mib": peak - resident}
    error = work.error(result)
    del result
    repeats = [first] if contender != OURS and first > _LONG_RUN else []
    while sum(repeats) < _SECONDS_OF_REPEATS and len(repeats) < _MOST_REPEATS:
        repeats.append(timed()[0])
    return {"seconds": statistics.median(repeats), "first_seconds": first, "error": error, **memory}


def _peak_memory() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / _MEBIBYTE
