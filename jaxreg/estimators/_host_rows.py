"""Feed a NumPy table to the core in cache-sized chunks, so that it is never copied whole."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import jax
import numpy as np

from jaxreg.estimators._runtime import aligned_empty, map_in_order, thread_count, training_size
from jaxreg.linear.rows import FRAME_ROWS, Chunk, Frame, chunk_rows, frame_of

_CHUNKS_PER_TASK = 8


@dataclass(frozen=True)
class HostRows:
    X: np.ndarray
    Y: np.ndarray
    weights: np.ndarray
    n_jobs: int | None = -1
    index: np.ndarray | None = None  # the rows to use, if not all

    @property
    def shape(self) -> tuple[int, ...]:
        """Of the whole table, so that all of its subsets are solved alike."""
        return self.X.shape

    @property
    def n_rows(self) -> int:
        return len(self.X if self.index is None else self.index)

    def subset(self, index: np.ndarray) -> "HostRows":
        return replace(self, index=index)

    def serial(self) -> "HostRows":
        """For a caller that already runs on one of several threads."""
        return replace(self, n_jobs=1)

    def whole(self) -> Chunk:
        """All rows, padded to a standard size. Wide tables, whose rows are dear, get little."""
        n_rows, n_columns = self.shape
        size = n_rows + -n_rows % 16 if n_columns > n_rows else training_size(n_rows)
        return self._chunk(0, size)

    def frame(self) -> Frame:
        return frame_of(replace(self, index=None)._chunk(int(np.argmax(self.weights)), FRAME_ROWS))

    def reduce(
        self, function: Callable[..., Any], merge: Callable[[Any, Any], Any], *arguments: Any
    ) -> Any:
        return reduce(
            merge,
            self._map_runs(lambda chunks: reduce(merge, (function(c, *arguments) for c in chunks))),
        )

    def map(self, function: Callable[..., Any], *arguments: Any) -> np.ndarray:
        """Join a result that has one entry per row."""
        runs = self._map_runs(
            lambda chunks: np.concatenate([function(c, *arguments) for c in chunks])
        )
        return np.concatenate(list(runs))[: self.n_rows]

    def _map_runs(self, function: Callable[[Iterator[Chunk]], Any]) -> Iterator[Any]:
        """Runs of chunks are fixed, so that sums do not depend on the number of threads."""
        size = min(chunk_rows(self.shape[1]), training_size(self.shape[0]))
        starts = range(0, max(self.n_rows, 1), size)
        runs = [starts[i : i + _CHUNKS_PER_TASK] for i in range(0, len(starts), _CHUNKS_PER_TASK)]

        def of_run(run: range) -> Any:
            return jax.block_until_ready(function(self._chunk(start, size) for start in run))

        return map_in_order(of_run, runs, min(thread_count(self.n_jobs), len(runs)))

    def _chunk(self, start: int, size: int) -> Chunk:
        rows = slice(start, start + size)
        parts = []
        for values in (self.X, self.Y, self.weights):
            part = aligned_empty((size, *values.shape[1:]), np.float64)
            taken = values[rows if self.index is None else self.index[rows]]
            part[: len(taken)] = taken
            part[len(taken) :] = 0
            parts.append(part)
        return Chunk(*parts)
