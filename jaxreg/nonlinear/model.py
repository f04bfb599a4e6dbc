"""A fitted nonlinear model."""

from dataclasses import replace
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreg._numerics.compiling import compiled
from jaxreg._numerics.inputs import as_queries
from jaxreg._numerics.records import Record, static
from jaxreg._numerics.status import Status
from jaxreg._numerics.tracing import Traced
from jaxreg.nonlinear import jacobian, steps
from jaxreg.nonlinear.marquardt import Outcome
from jaxreg.nonlinear.parameters import Layout
from jaxreg.nonlinear.problem import Task, Units


class Solution(Record):
    """With many fits, every array has one row for each."""

    theta: Any  # the parameters as one vector
    scale: Any  # of the residuals, for a loss that has one; otherwise 1
    objective: Any
    stationarity: Any  # the share of the residuals that a further step could explain
    unidentified: Any  # per entry of `theta`
    n_iter: Any
    status: Any


def solution_of(
    task: Task, units: Units, outcome: Outcome, n_iter: Array, diagnoses: bool = True
) -> Solution:
    """Only a fit that is known to be OK can do without `diagnoses`."""
    point, status = outcome.point, outcome.status
    usable = Status.OK, Status.NOT_CONVERGED, Status.RANK_DEFICIENT, Status.PLATEAU
    is_valid = jnp.any(status == jnp.array(usable, jnp.int32))
    is_open = jnp.zeros(point.z.shape, bool)
    if diagnoses:
        is_open = steps.unidentified(units, point) & (status != Status.OK)
        is_open |= steps.is_faint(units, point) & (status == Status.PLATEAU)
    return Solution(
        jnp.where(is_valid, point.z * units.parameter, jnp.nan),
        point.scale * units.y if task.is_reweighted else jnp.ones_like(point.scale),
        point.objective * (units.y if task.is_hinged else units.y**2),
        outcome.stationarity,
        is_open,
        n_iter,
        status,
    )


class NonlinearFit(Solution):
    """A fitted model, or many of them along a first axis."""

    model: Traced
    layout: Layout = static()
    n_columns: int = static()

    @property
    def params(self) -> Any:
        return self.layout.unravel(self.theta)

    @property
    def converged(self) -> Any:
        return (self.status == Status.OK) | (self.status == Status.RANK_DEFICIENT)

    def predict(self, X: Any) -> Array:
        """With many fits, the result has shape (fits, rows)."""
        return predictions(self.model, self.theta, self._checked(X))

    def jacobian(self, X: Any) -> Array:
        """The (rows, parameters) derivatives of one fit's predictions."""
        return _jacobian(self.model, self.theta, self._checked(X))

    def select(self, index: Any) -> "NonlinearFit":
        """One or some of many fits."""
        arrays = {name: getattr(self, name)[index] for name in Solution.__dataclass_fields__}
        return replace(self, **arrays)

    def best(self) -> "NonlinearFit":
        """Of fits from several starts, the converged one with the least objective."""
        library: Any = np if isinstance(self.objective, np.ndarray) else jnp
        objective = library.nan_to_num(self.objective, nan=np.inf)
        counts = self.converged | ~self.converged.any()
        return self.select(library.argmin(library.where(counts, objective, np.inf)))

    def _checked(self, X: Any) -> Array:
        return as_queries(X, self.n_columns).astype(self.theta.dtype)


@compiled
def predictions(model: Traced, theta: Array, X: Array) -> Array:
    return jnp.vectorize(lambda one: jacobian.values(model, one, X), signature="(p)->(n)")(theta)


@compiled
def _jacobian(model: Traced, theta: Array, X: Array) -> Array:
    return jacobian.mended(model, theta, X, jacobian.values_and_slopes(model, theta, X)[1]).T
