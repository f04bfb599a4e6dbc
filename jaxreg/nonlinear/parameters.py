"""A pytree of parameters as one vector, with a name and settings for each entry."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import accumulate
from numbers import Real
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg._numerics.inputs import is_traced
from jaxreg._numerics.penalty import Penalty, sides


@dataclass(frozen=True)
class Layout:
    """Entries are in `ravel_pytree` order. Leaves that are not numbers are carried along."""

    structure: Any
    labels: tuple[str, ...]
    shapes: tuple[tuple[int, ...] | None, ...]  # None for a leaf that is carried
    carried: tuple[Any, ...]

    @property
    def size(self) -> int:
        return sum(math.prod(shape) for shape in self.shapes if shape is not None)

    @property
    def entries(self) -> list[tuple[str, str]]:
        """Each entry's leaf and its own name."""
        return [
            (label, f"{label}[{', '.join(map(str, index))}]" if index else label)
            for label, shape in zip(self.labels, self.shapes, strict=True)
            if shape is not None
            for index in np.ndindex(shape)
        ]

    @property
    def names(self) -> list[str]:
        return [name for _, name in self.entries]

    def ravel(self, params: Any, dtype: Any, n_batch_axes: int = 0) -> Any:
        library: Any = jnp if is_traced(params) else np
        leaves = [
            library.asarray(leaf, dtype)
            for leaf, shape in zip(jax.tree.leaves(params), self.shapes, strict=True)
            if shape is not None
        ]
        return library.concatenate([a.reshape(*a.shape[:n_batch_axes], -1) for a in leaves], -1)

    def unravel(self, flat: Any) -> Any:
        """Leading axes of `flat` lead every leaf."""
        sizes = [0 if shape is None else math.prod(shape) for shape in self.shapes]
        leaves = [
            other
            if shape is None
            else flat[..., end - size : end].reshape((*flat.shape[:-1], *shape))
            for shape, other, size, end in zip(
                self.shapes, self.carried, sizes, accumulate(sizes), strict=True
            )
        ]
        return self.structure.unflatten(leaves)

    def per_entry(self, setting: Any, name: str, default: Any, dtype: Any) -> Any:
        """From a number, a vector, a pytree like the parameters, or a dict by name."""
        library: Any = jnp if is_traced(setting) else np
        values: Any = np.full(self.size, default, dtype)
        if setting is None:
            return values
        if _is_number(setting) and np.shape(setting) in ((), (self.size,)):
            return library.broadcast_to(library.asarray(setting, dtype), (self.size,))
        is_flat = isinstance(setting, list | tuple) and len(setting) == self.size
        if is_flat and all(item is None or np.shape(item) == () for item in setting):
            return library.asarray([default if item is None else item for item in setting], dtype)
        for path, leaf in jax.tree.leaves_with_path(setting):
            place = self.find(_label(path), name)
            given = library.asarray(leaf, dtype).ravel()
            if len(given) not in (1, len(place)):
                raise ValueError(
                    f"{name} has {len(given)} values for {_label(path)!r}. Give 1 or {len(place)}."
                )
            if library is np:
                values[place] = given
            else:
                values = jnp.asarray(values).at[place].set(given)
        return values

    def find(self, label: str, setting: str) -> np.ndarray:
        """The entries of a name, of a leaf, or of all leaves below a key."""
        found = [
            k
            for k, (leaf, name) in enumerate(self.entries)
            if label in (leaf, name) or leaf.startswith((f"{label}.", f"{label}["))
        ]
        if not found:
            raise ValueError(
                f"{setting} names {label!r}, but the parameters are {', '.join(self.names[:12])}."
            )
        return np.array(found)


def layout_of(init: Any, n_batch_axes: int = 0) -> Layout:
    paths_and_leaves, structure = jax.tree.flatten_with_path(init)
    leaves = [leaf for _, leaf in paths_and_leaves]
    layout = Layout(
        structure,
        tuple(_label(path) for path, _ in paths_and_leaves),
        tuple(np.shape(leaf)[n_batch_axes:] if _is_number(leaf) else None for leaf in leaves),
        tuple(None if _is_number(leaf) else leaf for leaf in leaves),
    )
    if layout.size == 0:
        raise ValueError(f"init={init!r} holds no number. Give a starting value per parameter.")
    return layout


def penalty_of(
    layout: Layout, start: Any, l1: Any, l2: Any, bounds: Any, fixed: Any, dtype: Any
) -> Penalty:
    """A fixed parameter has both of its bounds at its `start`, which may hold many."""
    lower, upper = sides(bounds)
    penalty = Penalty(
        layout.per_entry(l1, "l1", 0, dtype),
        layout.per_entry(l2, "l2", 0, dtype),
        layout.per_entry(lower, "bounds", -np.inf, dtype),
        layout.per_entry(upper, "bounds", np.inf, dtype),
    )
    library: Any = jnp if is_traced(start, penalty) else np
    is_fixed = _fixed_entries(layout, fixed)
    lower, upper = (library.where(is_fixed, start, bound) for bound in penalty[2:])
    return Penalty(*library.broadcast_arrays(penalty.l1, penalty.l2, lower, upper))


def _fixed_entries(layout: Layout, fixed: Any) -> np.ndarray:
    leaves = jax.tree.leaves(sorted(fixed) if isinstance(fixed, set | frozenset) else fixed)
    if all(isinstance(leaf, str) for leaf in leaves):
        is_fixed = np.zeros(layout.size, bool)
        for name in leaves:
            is_fixed[layout.find(name, "fixed")] = True
        return is_fixed
    if not all(np.asarray(leaf).dtype == bool for leaf in leaves):
        raise ValueError(
            f"fixed={fixed!r} is invalid. Give names, or True and False in the shape of init. "
            "Fixed parameters keep their values in init."
        )
    return layout.per_entry(fixed, "fixed", False, bool)


def _is_number(leaf: Any) -> bool:
    return isinstance(leaf, Real | np.bool_ | np.ndarray | jax.Array)


def _label(path: tuple[Any, ...]) -> str:
    parts = [
        f"[{key.idx}]" if hasattr(key, "idx") else f".{jax.tree_util.keystr((key,), simple=True)}"
        for key in path
    ]
    label = "".join(parts)
    return label[1:] if label.startswith(".") else f"params{label}"


@dataclass(frozen=True)
class OfVector:
    """A model as a function of the vector. Unlike a closure, it can be pickled."""

    model: Callable[[Any, Any], Any]
    layout: Layout

    def __call__(self, flat: Any, x: Any) -> Any:
        return self.model(self.layout.unravel(flat), x)
