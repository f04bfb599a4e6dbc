"""Losses of a residual r = y - prediction. Their parameters may be traced.

Wherever a loss is taken, a differentiable function of one residual, written with `jax.numpy`,
works too.
"""

from collections.abc import Callable
from numbers import Real
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreg._numerics.compiling import compiled
from jaxreg._numerics.inputs import is_traced
from jaxreg._numerics.records import Record
from jaxreg._numerics.tracing import Traced, trace

__all__ = ["Absolute", "Bisquare", "EpsilonInsensitive", "Huber", "Loss", "Quantile", "Squared"]


class Loss(Record):
    """The base of all losses. Two of one kind are equal if their parameters are."""

    def __eq__(self, other: object) -> bool:
        (own, kind), (theirs, other_kind) = jax.tree.flatten(self), jax.tree.flatten(other)
        return kind == other_kind and all(map(np.array_equal, own, theirs))  # type: ignore[operator]

    def __hash__(self) -> int:
        return hash(tuple(jax.tree.leaves(self)))

    def __call__(self, r: Array) -> Array:
        raise NotImplementedError

    def slope(self, r: Array) -> Array:
        return jax.jvp(self.__call__, (r,), (jnp.ones_like(r),))[1]

    def curvature(self, r: Array) -> Array:
        return jax.jvp(self.slope, (r,), (jnp.ones_like(r),))[1]

    def weight(self, r: Array) -> Array:
        """The curvature of a parabola that stands in for the loss near each residual."""
        secant = jnp.where(r == 0, 0, jnp.abs(self.slope(r) / r))
        factor = jnp.fmax(secant, jnp.nan_to_num(self.curvature(r), posinf=0))
        return jnp.maximum(
            factor, jnp.finfo(r.dtype).eps * jnp.where(factor.any(), factor.max(), 1)
        )

    def is_valid(self) -> Any:
        return True

    def redescends(self, dtype: Any) -> bool:
        """Whether the slope falls back for large residuals, or under `jit` may do so.

        Such a loss has local optima, so its fit depends on the start.
        """
        if is_traced(self):
            return True
        with jax.core.eval_context():
            slopes = np.asarray(_slopes(self, _RESIDUALS.astype(dtype))) * np.sign(_RESIDUALS)
        steepest = np.fmax.accumulate(slopes, axis=1)
        return bool(np.any((steepest > 0) & (slopes < 0.9 * steepest)))


_RESIDUALS = np.outer([1, -1], np.geomspace(1e-3, 1e4, 128))


@compiled
def _slopes(loss: Loss, residuals: Array) -> Array:
    return loss.slope(residuals)


class Squared(Loss):
    """r^2 / 2."""

    def redescends(self, dtype: Any) -> bool:
        return False

    def __call__(self, r: Array) -> Array:
        return r**2 / 2

    def slope(self, r: Array) -> Array:
        return r

    def weight(self, r: Array) -> Array:
        return jnp.ones_like(r)


class Reweighting(Loss):
    """A loss that lies below each parabola through 0 that touches it, so reweighting descends."""

    threshold: Any

    def weight(self, r: Array) -> Array:
        """slope(r) / r."""
        raise NotImplementedError

    def slope(self, r: Array) -> Array:
        return r * self.weight(r)

    def is_valid(self) -> Any:
        return self.threshold > 0


class Huber(Reweighting):
    """r^2 / 2 up to the threshold, and linear beyond."""

    threshold: Any = 1.345

    def __call__(self, r: Array) -> Array:
        inner = jnp.clip(r, -self.threshold, self.threshold)
        return inner * (r - inner / 2)

    def weight(self, r: Array) -> Array:
        return self.threshold / jnp.maximum(jnp.abs(r), self.threshold)

    def redescends(self, dtype: Any) -> bool:
        return False


class Bisquare(Reweighting):
    """Tukey's c^2 / 6 * (1 - (1 - (r / c)^2)^3), constant beyond the threshold c. Not convex."""

    threshold: Any = 4.685

    def __call__(self, r: Array) -> Array:
        share = jnp.minimum((r / self.threshold) ** 2, 1)
        return self.threshold**2 / 6 * share * (3 - 3 * share + share**2)

    def weight(self, r: Array) -> Array:
        return (1 - jnp.clip(r / self.threshold, -1, 1) ** 2) ** 2

    def redescends(self, dtype: Any) -> bool:
        return True


class PiecewiseLinear(Loss):
    """A sum of hinges."""

    @property
    def hinges(self) -> list[tuple[Any, Any, Any]]:
        """Each hinge's corner, and its cost per unit of r above and below that."""
        raise NotImplementedError

    def __call__(self, r: Array) -> Array:
        costs = [jnp.maximum(up * (r - at), down * (at - r)) for at, up, down in self.hinges]
        return sum(costs[1:], costs[0])

    def redescends(self, dtype: Any) -> bool:
        return False


class Absolute(PiecewiseLinear):
    """|r|."""

    @property
    def hinges(self) -> list[tuple[Any, Any, Any]]:
        return [(0.0, 1.0, 1.0)]


class Quantile(PiecewiseLinear):
    """r * (quantile - [r < 0])."""

    quantile: Any = 0.5

    @property
    def hinges(self) -> list[tuple[Any, Any, Any]]:
        return [(0.0, self.quantile, 1 - self.quantile)]

    def is_valid(self) -> Any:
        return (self.quantile > 0) & (self.quantile < 1)


class EpsilonInsensitive(PiecewiseLinear):
    """max(|r| - epsilon, 0)."""

    epsilon: Any = 0.1

    @property
    def hinges(self) -> list[tuple[Any, Any, Any]]:
        return [(self.epsilon, 1.0, 0.0), (-self.epsilon, 0.0, 1.0)]

    def is_valid(self) -> Any:
        return self.epsilon >= 0


class OwnLoss(Loss):
    function: Traced

    def __call__(self, r: Array) -> Array:
        return self.function.elementwise(r)


def as_loss(loss: Loss | Callable[[Array], Array], dtype: Any) -> Loss:
    if isinstance(loss, type) or not callable(loss):
        raise ValueError(
            f"loss={loss!r} is invalid. Give one such as losses.Huber(), or a function."
        )
    if isinstance(loss, OwnLoss):
        return loss
    if isinstance(loss, Huber | Bisquare | Quantile | EpsilonInsensitive):
        _check_one_number(*next(iter(vars(loss).items())))
    if isinstance(loss, Loss):
        return jax.tree.map(lambda value: _library_of(value).asarray(value, dtype), loss)
    return OwnLoss(trace(loss, ((),), dtype, "The loss must map one residual to one number"))


def _library_of(value: Any) -> Any:
    """A plain number stays in NumPy, since each eager JAX operation on it would be compiled."""
    return jnp if isinstance(value, Array) else np


def _check_one_number(name: str, value: Any) -> None:
    is_array = isinstance(value, np.ndarray | Array)
    if isinstance(value, Real) or (is_array and value.shape == () and value.dtype.kind in "fiu"):
        return
    shown = f"an array of shape {value.shape}" if is_array and value.shape else repr(value)
    raise ValueError(
        f"The loss's {name} must be one number, not {shown}. For several values, fit one model "
        "for each."
    )
