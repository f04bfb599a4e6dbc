"""The base of kernels and metrics."""

import jax

from jaxreg._numerics.records import Record


class Choice(Record):
    """A pytree that equals its copies, so that `kernel.tricube` is still itself after `clone`."""

    def __eq__(self, other: object) -> bool:
        (own, kind), (others, other_kind) = jax.tree.flatten(self), jax.tree.flatten(other)
        is_alike = type(self) is type(other) and kind == other_kind  # type: ignore[operator]
        return is_alike and all(a is b for a, b in zip(own, others, strict=True))

    def __hash__(self) -> int:
        return hash(type(self))
