"""Feed a NumPy table to the core in cache-sized chunks, so that it is never copied whole."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any

import jax
import numpy as np

from jaxreg._numerics import loops
from jaxreg._numerics.chunks import chunk_rows
from jaxreg._numerics.compiling import ONE_CORE, compiled
from jaxreg.estimators._runtime import aligned_empty, training_size
from jaxreg.estimators._threads import map_in_order
from jaxreg.linear.rows import FRAME_ROWS, Chunk, DeviceRows, Frame, frame_of
from jaxreg.linear.scaling import Problem, is_wide, problem_of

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

    def with_target(self, Y: Any, weights: Any) -> "HostRows":
        return replace(self, Y=np.asarray(Y), weights=np.asarray(weights))

    def take(self, index: Any) -> Chunk:
        return self.subset(np.asarray(index))._chunk(0, len(index))

    def repeat(
        self, condition: Callable[[Any], Any], step: Callable[[Any], Any], state: Any
    ) -> Any:
        return loops.repeat(condition, step, state, ())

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

    def problem(self, intercept: bool) -> Problem:
        """`problem_of` these rows: if they are few, in one call."""
        if self._chunk_size() < self.n_rows or is_wide(self.shape):
            return problem_of(self, intercept)
        return _problem_of_chunk(self._chunk(0, self._chunk_size()), intercept)

    def reduce(
        self, function: Callable[..., Any], merge: Callable[[Any, Any], Any], *arguments: Any
    ) -> Any:
        return reduce(
            merge,
            self._map_runs(lambda chunks: reduce(merge, _in_turn(function, chunks, arguments))),
        )

    def map(self, function: Callable[..., Any], *arguments: Any) -> np.ndarray:
        result, filled = None, 0
        for run in self._map_runs(lambda chunks: list(_in_turn(function, chunks, arguments))):
            for values in map(np.asarray, run):
                if result is None:
                    result = aligned_empty((self.n_rows, *values.shape[1:]), values.dtype)
                result[filled : filled + len(values)] = values[: self.n_rows - filled]
                filled += len(values)
        assert result is not None
        return result

    def _map_runs(self, function: Callable[[Iterator[Chunk]], Any]) -> Iterator[Any]:
        """Runs of chunks are fixed, so that sums do not depend on the number of threads."""
        size = self._chunk_size()
        starts = range(0, max(self.n_rows, 1), size)
        runs = [starts[i : i + _CHUNKS_PER_TASK] for i in range(0, len(starts), _CHUNKS_PER_TASK)]

        def of_run(run: range) -> Any:
            return function(self._chunk(start, size) for start in run)

        return map_in_order(of_run, runs, self.n_jobs)

    def _chunk_size(self) -> int:
        return min(chunk_rows(self.shape[1], from_host=True), training_size(self.n_rows))

    def _chunk(self, start: int, size: int) -> Chunk:
        rows = slice(start, start + size)
        index = None if self.index is None else self.index[rows]
        n_real = len(self.X[rows] if index is None else index)
        parts = []
        for values in (self.X, self.Y, self.weights):
            part = aligned_empty((size, *values.shape[1:]), np.float64)
            if index is not None and values.dtype == part.dtype and values.flags.c_contiguous:
                np.take(values, index, axis=0, out=part[:n_real], mode="clip")
            else:
                part[:n_real] = values[rows if index is None else index]
            part[n_real:] = 0
            parts.append(part)
        return Chunk(*parts)


def _in_turn(
    function: Callable[..., Any], chunks: Iterator[Chunk], arguments: tuple[Any, ...]
) -> Iterator[Any]:
    """A chunk is copied while the one before is worked on. Waiting keeps no more in memory."""
    result = None
    for chunk in chunks:
        jax.block_until_ready(result)
        result = function(chunk, *arguments)
        yield result


@partial(compiled, options=ONE_CORE)
def _problem_of_chunk(chunk: Chunk, intercept: Any) -> Problem:
    return problem_of(DeviceRows(*chunk), intercept)
