"""Feed a NumPy table to the core in cache-sized chunks, so that it is never copied whole."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import chain
from typing import Any

import jax
import numpy as np

from jaxreg._numerics import loops, tiles
from jaxreg._numerics.chunks import chunk_rows
from jaxreg._numerics.compiling import ONE_CORE, compiled
from jaxreg._numerics.host_memory import aligned_copy, aligned_empty
from jaxreg.estimators._runtime import to_numpy, training_size
from jaxreg.estimators._threads import map_in_order
from jaxreg.estimators._windows import CHUNKS, Window, map_window, reduce_window, window_on
from jaxreg.linear.rows import FRAME_ROWS, Chunk, DeviceRows, Frame, frame_of
from jaxreg.linear.scaling import Problem, is_wide, problem_of

_FEW_CHUNKS = 4
_SMALL_TABLE = 1 << 15  # values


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

    @property
    def is_small(self) -> bool:
        """Whether a pass over the whole table takes no longer than starting a thread."""
        return self.X.size <= _SMALL_TABLE

    def subset(self, index: np.ndarray) -> "HostRows":
        return replace(self, index=index)

    def with_target(self, Y: Any, weights: Any) -> "HostRows":
        return replace(self, Y=np.asarray(Y), weights=np.asarray(weights))

    def with_spare_rows(self) -> "HostRows":
        """Y and the weights padded to a standard size, for a solver that works on them whole.

        X is not copied. Its chunks are padded as they are read.
        """
        size = training_size(len(self.X))
        return self.with_target(aligned_copy(self.Y, size), aligned_copy(self.weights, size))

    def take(self, index: Any) -> Chunk:
        """A spare row has the values of the last one."""
        return self.subset(np.minimum(np.asarray(index), len(self.X) - 1))._chunk(0, len(index))

    def repeat(
        self, condition: Callable[[Any], Any], step: Callable[[Any], Any], state: Any
    ) -> Any:
        return loops.repeat(condition, step, state, ())

    def serial(self) -> "HostRows":
        """For a caller that already runs on one of several threads."""
        return replace(self, n_jobs=1)

    def whole(self) -> Chunk:
        """All rows, padded to a standard size. Wide tables, whose rows are dear, get little."""
        n_rows = len(self.X)
        size = n_rows + -n_rows % 16
        if not is_wide(self.shape):
            size = training_size(n_rows)
        return self._chunk(0, size)

    def frame(self) -> Frame:
        return frame_of(replace(self, index=None)._chunk(int(np.argmax(self.weights)), FRAME_ROWS))

    def problem(self, intercept: bool) -> Problem:
        """`problem_of` these rows: if they are few, in one call."""
        if self.are_few(_FEW_CHUNKS * tiles.for_backend().host_values):
            return _problem_of_chunk(self.padded(), intercept)
        return problem_of(self, intercept)

    def are_few(self, most_values: int) -> bool:
        return self.n_rows * self.shape[1] <= most_values and not is_wide(self.shape)

    def padded(self) -> Chunk:
        """The rows in use, in a chunk of a standard size."""
        return self._chunk(0, training_size(self.n_rows))

    def reduce(
        self, function: Callable[..., Any], merge: Callable[[Any, Any], Any], *arguments: Any
    ) -> Any:
        def of_run(run: range) -> Any:
            if window := self._window(run):
                return jax.block_until_ready(reduce_window(window, arguments, function, merge))
            return reduce(merge, self._in_turn(run, function, arguments))

        return reduce(merge, map_in_order(of_run, self._runs(), self.n_jobs))

    def map(self, function: Callable[..., Any], *arguments: Any) -> np.ndarray:
        def of_run(run: range) -> Any:
            if window := self._window(run):
                return np.asarray(map_window(window, arguments, function))[: len(run)]
            return to_numpy(list(self._in_turn(run, function, arguments)))

        result, filled, size = None, 0, len(self.weights if self.index is None else self.index)
        for values in chain.from_iterable(map_in_order(of_run, self._runs(), self.n_jobs)):
            if result is None:
                result = aligned_empty((size, *values.shape[1:]), values.dtype)
            result[filled : filled + len(values)] = values[: size - filled]
            filled += len(values)
        assert result is not None
        result[self.n_rows :] = 0
        return result

    def _runs(self) -> list[range]:
        """The chunks' starts in fixed runs, so that sums do not depend on the number of threads."""
        starts = range(0, max(self.n_rows, 1), self._chunk_size())
        if len(starts) <= CHUNKS:
            return [starts]
        # No window reaches the table's ends.
        inner = [starts[1:-1][i : i + CHUNKS] for i in range(0, len(starts) - 2, CHUNKS)]
        return [starts[:1], *inner, starts[-1:]]

    def _window(self, run: range) -> Window | None:
        return window_on(Chunk(self.X, self.Y, self.weights), run) if self.index is None else None

    def _in_turn(self, run: range, function: Callable[..., Any], arguments: Any) -> Iterator[Any]:
        """A chunk is copied while the one before is worked on. Waiting keeps no more in memory."""
        result = None
        for start in run:
            chunk = self._chunk(start, run.step)
            jax.block_until_ready(result)
            result = function(chunk, *arguments)
            yield result

    def _chunk_size(self) -> int:
        # The folds of a small table get the size of the whole, so that any folds share a program.
        whole = training_size(len(self.X) if self.is_small else self.n_rows)
        usual = chunk_rows(self.shape[1], from_host=True)
        return whole if whole < 2 * usual else usual  # A second chunk would be mostly padding.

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
                part[:n_real] = values[rows][:n_real] if index is None else values[index]
            part[n_real:] = 0
            parts.append(part)
        return Chunk(*parts)


@partial(compiled, options=ONE_CORE)
def _problem_of_chunk(chunk: Chunk, intercept: Any) -> Problem:
    return problem_of(DeviceRows(*chunk), intercept)
