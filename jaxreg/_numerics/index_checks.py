"""Reads beyond the end of an array in a user's program, for which JAX takes the nearest entry."""

from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend import core

from jaxreg._numerics.derivative_rules import is_program, opened, replaced, run_step
from jaxreg._numerics.inputs import is_traced

_JAX_FOLDER = str(Path(jax.__file__).parent / "_src")


class OutOfBoundsError(IndexError, ValueError):
    """A user's function reads an entry that its array does not have."""


def is_unguarded_read(step: Any) -> bool:
    """Whether this is a user's `values[index]`, with an index not known to be in range.

    `values.at[index].get(mode="clip")` can give the very same step, so only the record of the
    calls that led to it tells them apart.
    """
    if step.primitive.name not in ("dynamic_slice", "gather"):
        return False
    if step.source_info.traceback is None:
        return False
    calls = step.source_info.traceback.raw_frames()[0]
    within_jax = takewhile(lambda code: code.co_filename.startswith(_JAX_FOLDER), calls)
    return any(code.co_name in ("_getitem", "__getitem__") for code in list(within_jax)[-3:])


def has_unguarded_reads(jaxpr: Any) -> bool:
    return any(
        is_unguarded_read(step) or any(has_unguarded_reads(inner) for inner in _inner(step))
        for step in jaxpr.eqns
    )


def check_fixed_indices(jaxpr: Any, known: dict[Any, Any], contract: str) -> bool:
    """Raise if an index that follows from the `known` values is out of range.

    Returns whether there are other indices, which only the data can settle.
    """
    makers = {name: step for step in jaxpr.eqns for name in step.outvars}

    def values_of(atoms: list[Any]) -> list[Any] | None:
        found = []
        for atom in atoms:
            if not isinstance(atom, core.Literal) and atom not in known and atom in makers:
                step = makers[atom]
                operands = values_of(step.invars)
                results = [None] * len(step.outvars)
                if operands is not None:
                    results = run_step(step, *operands)
                known.update(zip(step.outvars, results, strict=True))
            found.append(atom.val if isinstance(atom, core.Literal) else known.get(atom))
            if found[-1] is None or is_traced(found[-1]):
                return None
        return found

    has_others = False
    for step in jaxpr.eqns:
        if is_unguarded_read(step):
            indices = [values_of([atom]) for atom in step.invars[1:]]
            has_others |= None in indices
            for axis, index, last in _starts(step, [index and index[0] for index in indices]):
                if index is not None:
                    _refuse_outside(
                        np.asarray(index), last, step.invars[0].aval.shape, axis, contract
                    )
        for inner in filter(has_unguarded_reads, _inner(step)):
            body, constants = opened(inner)
            given = dict(zip(body.constvars, constants, strict=False))
            if step.primitive.name == "jit":
                for name, atom in zip(body.invars, step.invars, strict=True):
                    given[name] = (values_of([atom]) or [None])[0]
            has_others |= check_fixed_indices(body, given, contract)
    return has_others


def with_nan_outside(step: Any) -> Any:
    """A read that gives NaN where its index is out of range, so that it cannot pass unseen."""

    def read(values: Array, *indices: Array) -> list[Array]:
        if step.primitive.name == "gather":
            mode = {"mode": jax.lax.GatherScatterMode.FILL_OR_DROP, "fill_value": np.nan}
            return run_step(step.replace(params=step.params | mode), values, *indices)
        inside = [(index >= 0) & (index <= last) for _, index, last in _starts(step, indices)]
        return [jnp.where(jnp.all(jnp.stack(inside)), run_step(step, values, *indices)[0], jnp.nan)]

    has_nan = jnp.issubdtype(step.invars[0].aval.dtype, jnp.inexact)
    return replaced(step, jax.jit(read)) if has_nan else step


def _starts(step: Any, indices: Any) -> Iterator[tuple[int, Any, int]]:
    """Each indexed axis, where the read starts along it, and the last place where it may."""
    shape, sizes = step.invars[0].aval.shape, step.params["slice_sizes"]
    axes = range(len(shape))
    if step.primitive.name == "gather":
        axes = step.params["dimension_numbers"].start_index_map
        indices = [None if indices[0] is None else indices[0][..., k] for k in range(len(axes))]
    for axis, index in zip(axes, indices, strict=True):
        yield axis, index, shape[axis] - sizes[axis]


def _refuse_outside(
    index: np.ndarray, last: int, shape: tuple[int, ...], axis: int, contract: str
) -> None:
    for value in index[(index < 0) | (index > last)][:1]:
        written = value - shape[axis] if value < 0 else value  # JAX has added the length.
        raise OutOfBoundsError(
            f"{contract}, but its index {written} is out of bounds for axis {axis} of an array of "
            f"shape {shape}. Correct the index; counting starts at 0."
        )


def _inner(step: Any) -> Iterator[Any]:
    for setting in step.params.values():
        yield from filter(is_program, setting if isinstance(setting, tuple) else (setting,))
