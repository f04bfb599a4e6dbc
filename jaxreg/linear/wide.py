"""Factorise a matrix with more columns than rows.

That pairs every row with every other, so devices swap their rows for a share of the columns.
"""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax
from jax.sharding import NamedSharding

from jaxreg._numerics.algebra import dot
from jaxreg._numerics.bookkeeping import library_of
from jaxreg._numerics.indexing import pad_rows
from jaxreg._numerics.sharding import SPLIT, SPLIT_LAST, WHOLE, Peers, mesh_of, on_shards


def by_columns(matrix: Array) -> Array:
    """The same matrix, split by columns if it was split by rows."""
    return _placed(matrix, mesh_of(matrix), SPLIT_LAST)


def _placed(matrix: Array, mesh: Any, placement: Any) -> Array:
    if mesh is None:
        return matrix
    return lax.with_sharding_constraint(matrix, NamedSharding(mesh, placement))


def row_products(matrix: Array) -> Array:
    """`matrix @ matrix.T`."""
    if (mesh := mesh_of(matrix)) is None:
        return dot(matrix, matrix.T)
    run = on_shards(lambda own: Peers(True).sum(dot(own.T, own)), mesh, SPLIT, WHOLE)
    return run(pad_rows(matrix.T, mesh.size))


def svd(matrix: Array) -> Any:
    """The thin one."""
    if mesh_of(matrix) is None or matrix.shape[1] <= len(matrix):
        return library_of(matrix).linalg.svd(matrix, full_matrices=False)
    basis, triangle = transposed_qr(matrix)
    left, values, right = jnp.linalg.svd(triangle.T)
    return _placed(left, mesh_of(matrix), WHOLE), values, dot(right, basis.T)


def transposed_qr(matrix: Array) -> Any:
    """The thin QR factorisation of `matrix.T`, from those of its shards."""
    if (mesh := mesh_of(matrix)) is None or matrix.shape[1] <= len(matrix):
        return jnp.linalg.qr(matrix.T)

    def of_shard(own: Array) -> tuple[Array, Array]:
        (basis, triangle), peers = jnp.linalg.qr(own), Peers(True)
        mix, common = jnp.linalg.qr(peers.joined(triangle))
        return dot(basis, mix.reshape(peers.size, len(triangle), -1)[peers.number]), common

    basis, triangle = on_shards(of_shard, mesh, SPLIT, (SPLIT, WHOLE))(
        pad_rows(matrix.T, mesh.size)
    )
    return basis[: matrix.shape[1]], triangle
