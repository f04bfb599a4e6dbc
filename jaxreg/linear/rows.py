"""Weighted sums over rows, taken a cache-sized chunk at a time."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Protocol

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxreg._numerics.algebra import cross_products, dot
from jaxreg._numerics.bookkeeping import bookkeeping
from jaxreg._numerics.chunks import reduce_chunks
from jaxreg._numerics.compiling import compiled, materialize
from jaxreg._numerics.indexing import arange, take
from jaxreg._numerics.precision import binary_scales
from jaxreg._numerics.sharding import SPLIT, heaviest_row, mesh_of, on_shards

FRAME_ROWS = 32


class Chunk(NamedTuple):
    X: Any
    Y: Any  # (rows, targets)
    weights: Any


class Frame(NamedTuple):
    """The columns of [X Y] are summed as (value - origin) / unit.

    The origin is a row of the data, so offsets cost no digits and a constant column is exactly 0.
    """

    origin: Array
    unit: Array

    def measure(self, chunk: Chunk) -> Array:
        values = (jnp.hstack([chunk.X, chunk.Y]) - self.origin) * (1 / self.unit)
        return jnp.where(chunk.weights[:, None] > 0, values, 0)


class Moments(NamedTuple):
    """Of the columns of [X Y], in a frame."""

    weight: Array
    mean: Array
    cross: Array  # weighted sums of centred products, or only their diagonal


class Rows(Protocol):
    """Data that can be summed in chunks, from the device or from the host."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def Y(self) -> Any: ...

    @property
    def weights(self) -> Any: ...

    def with_target(self, Y: Any, weights: Any) -> "Rows": ...

    def whole(self) -> Chunk: ...

    def take(self, index: Any) -> Chunk: ...

    def map(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Join `function(chunk, *arguments)`, which has one entry per row."""

    def repeat(
        self, condition: Callable[[Any], Any], step: Callable[[Any], Any], state: Any
    ) -> Any:
        """A while loop whose steps may read these rows."""

    def frame(self) -> Frame: ...

    def reduce(
        self, function: Callable[..., Any], merge: Callable[[Any, Any], Any], *arguments: Any
    ) -> Any:
        """Merge `function(chunk, *arguments)` over the chunks, in order."""


class DeviceRows(NamedTuple):
    X: Array
    Y: Array
    weights: Array

    @property
    def shape(self) -> tuple[int, ...]:
        return self.X.shape

    def with_target(self, Y: Any, weights: Any) -> "DeviceRows":
        return DeviceRows(self.X, Y, weights)

    def whole(self) -> Chunk:
        return Chunk(*self)

    def take(self, index: Any) -> Chunk:
        return Chunk(*(values[index] for values in self))

    def map(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return function(self.whole(), *arguments)

    def repeat(
        self, condition: Callable[[Any], Any], step: Callable[[Any], Any], state: Any
    ) -> Any:
        return lax.while_loop(condition, step, state)

    def frame(self) -> Frame:
        def sample(rows: Chunk) -> Chunk:
            n_rows = len(rows.X)
            index = lax.argmax(rows.weights, 0, np.int32) + arange(min(FRAME_ROWS, n_rows))
            index = jnp.where(index < n_rows, index, index - n_rows)
            return Chunk(*(take(values, index) for values in rows))

        return frame_of(on_shards(sample, mesh_of(self.X), SPLIT, SPLIT)(self.whole()))

    def reduce(
        self, function: Callable[..., Any], merge: Callable[[Any, Any], Any], *arguments: Any
    ) -> Any:
        return reduce_chunks(
            lambda *parts: function(Chunk(*parts), *arguments), merge, self.whole(), self.shape[1]
        )


@compiled
def frame_of(sample: Chunk) -> Frame:
    """A frame at the heaviest row of a sample, in units that keep squares from overflowing.

    That row comes first, on each device that holds a part of the sample.
    """
    values = jnp.hstack([sample.X, sample.Y])
    origin = values[0] if mesh_of(values) is None else heaviest_row(values, sample.weights)
    sizes = jnp.where(sample.weights[:, None] > 0, values, 0)
    return Frame(origin, binary_scales(jnp.abs(sizes).max(axis=0)))


@partial(compiled, static="diagonal")
def moments(chunk: Chunk, frame: Frame, diagonal: bool = False) -> Moments:
    values, weight = materialize(frame.measure(chunk)), chunk.weights.sum()
    mean = dot(chunk.weights, values) / jnp.where(weight > 0, weight, 1)
    if diagonal:
        return Moments(weight, mean, dot(chunk.weights, materialize((values - mean) ** 2)))
    return Moments(weight, mean, cross_products((values - mean) * jnp.sqrt(chunk.weights)[:, None]))


@bookkeeping
def merged(a: Moments, b: Moments) -> Moments:
    weight, step = a.weight + b.weight, b.mean - a.mean
    share = b.weight / (weight + (weight == 0))
    weighted = a.weight * share * step
    cross = (weighted[:, None] if a.cross.ndim == 2 else weighted) * step
    cross += a.cross  # In place, if NumPy runs this.
    cross += b.cross
    return Moments(weight, a.mean + share * step, cross)
