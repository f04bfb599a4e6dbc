"""Time one operation beside its peers."""

import statistics
import time
from collections.abc import Callable
from typing import Any, NamedTuple

_SECONDS, _MOST_TURNS = 0.3, 100


class Result(NamedTuple):
    table: str
    feature: str
    operation: str
    first: float  # seconds
    warm: float
    peer: str
    peer_warm: float

    @property
    def ratio(self) -> float:
        return self.peer_warm / self.warm


def seconds(run: Callable[[], Any]) -> float:
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


def warm_seconds(run: Callable[[], Any], first: float = 0) -> float:
    """A `first` run that was slow for another reason than compilation is not repeated."""
    times = [first if first > _SECONDS else seconds(run)]
    while sum(times) < _SECONDS and len(times) < _MOST_TURNS:
        times.append(seconds(run))
    return statistics.median(times)


def fastest(peers: dict[str, Callable[[], Any]]) -> tuple[str, float]:
    times = {name: warm_seconds(run, seconds(run)) for name, run in peers.items()}
    return min(times.items(), key=lambda item: item[1])


def beside(labels: tuple[str, str, str], run: Callable[[], Any], peer: tuple[str, float]) -> Result:
    return Result(*labels, seconds(run), warm_seconds(run), *peer)
