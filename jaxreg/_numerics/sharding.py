"""Rows split over devices. A mesh with the one axis `ROWS` marks them, under `jit` too."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

ROWS = "rows"
SPLIT: Any = PartitionSpec(ROWS)
SPLIT_LAST: Any = PartitionSpec(None, ROWS)
WHOLE: Any = PartitionSpec()


def mesh_of(rows: Any) -> Any:
    """The mesh over which `rows` can be worked on in parts, or None."""
    if not isinstance(rows, Array):
        return None
    mesh = jax.typeof(rows).sharding.mesh
    is_ours = mesh.axis_names == (ROWS,) and not mesh.manual_axes
    return mesh if is_ours and mesh.size > 1 and len(rows) % mesh.size == 0 else None


def on_row_mesh(values: Array) -> Array:
    """An array from another mesh, on one that is named as here."""
    mesh = jax.typeof(values).sharding.mesh
    if mesh.size <= 1 or mesh.manual_axes or (mesh.axis_names == (ROWS,) and mesh.auto_axes):
        return values
    if not isinstance(values, jax.core.Tracer):
        sharding: Any = values.sharding
        spec = SPLIT if values.ndim and len(values) % mesh.size == 0 else WHOLE
        return jax.device_put(values, NamedSharding(row_mesh(sharding.mesh.devices), spec))
    if mesh.explicit_axes:
        raise ValueError(
            "Under jit, jaxreg takes no mesh with explicit axes. Place the data with "
            "jaxreg.devices.shard_rows."
        )
    return values


def row_mesh(devices: Any) -> Mesh:
    return Mesh(np.ravel(devices), (ROWS,))


def on_shards(function: Callable[..., Any], mesh: Any, inputs: Any, outputs: Any) -> Any:
    """`function` on each device's part, or as it is without a mesh."""
    if mesh is None:
        return function
    return jax.shard_map(function, mesh=mesh, in_specs=inputs, out_specs=outputs, check_vma=False)


class Peers(NamedTuple):
    """Combine values with the other shards' inside `on_shards`. Alone, nothing is done."""

    exist: bool

    @staticmethod
    def over(mesh: Any) -> "Peers":
        """Inside `on_shards` with this mesh. It ignores a caller's own `shard_map`."""
        return Peers(mesh is not None)

    @property
    def size(self) -> int:
        return lax.axis_size(ROWS) if self.exist else 1

    @property
    def number(self) -> Any:
        return lax.axis_index(ROWS) if self.exist else 0

    def sum(self, values: Any) -> Any:
        return lax.psum(values, ROWS) if self.exist else values

    def sum_before(self, values: Array) -> Array:
        """Over the shards that come before this one."""
        if not self.exist:
            return jnp.zeros_like(values)
        return jnp.cumsum(lax.all_gather(values, ROWS), axis=0)[self.number] - values

    def joined(self, values: Any) -> Any:
        """Every shard's, end to end."""
        return lax.all_gather(values, ROWS, tiled=True) if self.exist else values

    def max(self, values: Any) -> Any:
        return lax.pmax(lax.stop_gradient(values), ROWS) if self.exist else values

    def min(self, values: Any) -> Any:
        return lax.pmin(lax.stop_gradient(values), ROWS) if self.exist else values

    def first(self, values: Array, has_them: Array) -> Array:
        """From the first shard that has them, or 0."""
        if not self.exist:
            return values
        chosen = self.min(jnp.where(has_them, self.number, self.size))
        return self.sum(jnp.where(self.number == chosen, values, 0))

    def rows_at(self, arrays: Any, index: Array, is_here: Array) -> Any:
        """Rows of `arrays`, each from the shard on which it `is_here`, or 0."""
        index = jnp.where(is_here, index, 0)
        return self.sum(jax.tree.map(lambda a: jnp.where(is_here, a[index].T, 0).T, arrays))


def heaviest_row(values: Array, weights: Array) -> Array:
    """`values[argmax(weights)]`, for which XLA would gather split rows."""
    peers = Peers.over(mesh := mesh_of(values))

    def of_shard(values: Array, weights: Array) -> Array:
        index = jnp.argmax(weights)
        return peers.first(values[index], weights[index] == peers.max(weights[index]))

    return on_shards(of_shard, mesh, SPLIT, WHOLE)(values, weights)


def lowest_places(values: Array, count: int) -> tuple[Array, Array]:
    """Where the `count` least of (kinds, rows) values are."""
    peers = Peers.over(mesh := mesh_of(values[0]))

    def of_shard(values: Array) -> tuple[Array, Array]:
        n_rows = values.shape[1]
        negated, index = lax.top_k(-values.ravel(), min(count, values.size))
        kind, row = jnp.divmod(index, n_rows)
        if not peers.exist:
            return kind, row
        negated, kind, row = peers.joined((negated, kind, row + peers.number * n_rows))
        best = lax.top_k(negated, count)[1]
        return kind[best], row[best]

    return on_shards(of_shard, mesh, SPLIT_LAST, WHOLE)(values)
