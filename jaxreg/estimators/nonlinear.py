"""Nonlinear regression."""

from collections.abc import Callable
from copy import copy
from dataclasses import replace
from itertools import compress
from typing import Any, Self

import jax
import numpy as np
from sklearn.exceptions import ConvergenceWarning

from jaxreg._numerics.indexing import round_up
from jaxreg._numerics.penalty import Penalty
from jaxreg._numerics.status import Status
from jaxreg.estimators._base import ManyTargets, check_integer
from jaxreg.estimators._columns import listed
from jaxreg.estimators._curve_groups import by_curve, solve_many
from jaxreg.estimators._kept_rows import may_keep_rows
from jaxreg.estimators._loss_settings import checked_loss, checked_scale
from jaxreg.estimators._nonlinear_inference import Rows, WithInference, of_curves
from jaxreg.estimators._numeric_base import Encoded
from jaxreg.estimators._runtime import (
    in_float64,
    padded,
    raise_on_failure,
    to_numpy,
    training_size,
)
from jaxreg.estimators._warnings import RankWarning, warn
from jaxreg.losses import PiecewiseLinear
from jaxreg.nonlinear import NonlinearFit, fitting, parameters
from jaxreg.nonlinear.parameters import Layout
from jaxreg.nonlinear.problem import Case, Task


class NonlinearRegression(ManyTargets, WithInference):
    """Fit `model(params, x)`, which predicts one row with `jax.numpy`.

    The objective is that of `RobustRegression`. Each column of a two-dimensional y is a curve of
    its own, and the attributes then have one entry per curve.

    Args:
        init: Starting values, as any pytree; or a function of X and one curve's y that gives them.
        loss, threshold, scale: As in `RobustRegression`.
        bounds: (lower, upper), or a dict of such pairs by name. Like `l1` and `l2`, a bound is a
            number, one value per parameter, or a pytree like `init` in which keys may be left out.
        fixed: The names of parameters that keep their starting values, or a pytree of flags.
        starts: A list of further starts. The best converged fit is kept.
        optimizer, batch_size: An optax optimiser in place of Levenberg-Marquardt, and the rows
            that each of its steps sees, drawn by `random_state`.

    Attributes:
        params_: In the shape of `init`. `param_names_` names its entries.
        converged_: Whether the objective is stationary at a point that is no plateau.
        stationarity_: The share of the residuals that a further step could explain.
        status_, n_iter_, scale_: A `Status`, the model's evaluations, and the residuals' scale.
    """

    def __init__(
        self,
        model: Callable[[Any, Any], Any],
        init: Any,
        loss: Any = "squared",
        bounds: Any = None,
        fixed: Any = None,
        *,
        threshold: float | None = None,
        scale: Any = "mad",
        l1: Any = 0.0,
        l2: Any = 0.0,
        starts: Any = None,
        max_iter: int | None = None,
        optimizer: Any = None,
        batch_size: int | None = None,
        random_state: Any = 0,
        n_jobs: int | None = -1,
        devices: Any = None,
    ) -> None:
        self.model = model
        self.init = init
        self.loss = loss
        self.bounds = bounds
        self.fixed = fixed
        self.threshold = threshold
        self.scale = scale
        self.l1 = l1
        self.l2 = l2
        self.starts = starts
        self.max_iter = max_iter
        self.optimizer = optimizer
        self.batch_size = batch_size
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.devices = devices

    @in_float64
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        data = self._encode_training(X, y, sample_weight)
        is_many, uses_optax = data.y.ndim == 2, (self.optimizer, self.batch_size) != (None, None)
        if is_many + uses_optax + (self.starts is not None) > 1:
            raise ValueError("Several curves, `starts` and `optimizer` do not combine. Use one.")
        layout, start = self._starting_values(data)
        task, case = self._prepare(data, layout, start)
        if uses_optax:
            from jaxreg.estimators._out_of_bag import draw_seed

            key = jax.random.key(draw_seed(self.random_state))
            found = fitting.descend(task, case, key, self.optimizer, self.batch_size, layout)
        elif start.ndim == 2:
            found = solve_many(task, case, self.n_jobs)
        else:
            found = fitting.solve(task, case)
        fit = to_numpy(fitting.as_fit(found, task, case, layout))
        fit = fit if self.starts is None else jax.tree.map(np.asarray, fit.best())
        _report(fit, data, layout.unravel(start.reshape(-1, layout.size)[0]), self.model)
        self._design = data.design
        has_inference = not (np.any(case.penalty[:2]) or isinstance(task.loss, PiecewiseLinear))
        self._loss = to_numpy(task.loss) if has_inference else None
        penalty = case.penalty if is_many else (np.atleast_2d(a)[0] for a in case.penalty)
        self._is_free = np.asarray(Penalty(*penalty).is_free(fit.theta))
        # The padded arrays are copies already.
        kept = (np.asarray(a)[: len(data.y)] for a in (case.X, np.asarray(case.y).T, case.weights))
        self._rows, self._by_covariance = Rows(*kept) if may_keep_rows() else None, {}
        self._show(fit)
        self._remember(data.design.columns)
        return self

    def curve(self, number: int) -> Self:
        """The model of one of many curves, with its own `summary` and intervals."""
        self._check_fitted()
        if np.ndim(self._fit.status) == 0:
            raise ValueError("This model has one curve. Use it as it is.")
        one = copy(self)
        fit, one._is_free, one._by_covariance = of_curves(
            (self._fit, self._is_free, self._by_covariance), number
        )
        one._rows = self._rows and self._rows._replace(y=self._rows.y[:, number])
        one._show(fit)
        return one

    def _show(self, fit: NonlinearFit) -> None:
        self._fit, self.param_names_ = fit, np.array(fit.layout.names, object)
        params = replace(fit, theta=fit.theta.copy()).params
        self.params_ = jax.tree.map(lambda a: a[()] if isinstance(a, np.ndarray) else a, params)
        is_single = np.ndim(fit.status) == 0
        self.converged_, self.stationarity_, self.n_iter_, self.scale_ = (
            a.item() if is_single else a.copy()
            for a in (fit.converged, fit.stationarity, fit.n_iter, fit.scale)
        )
        self.status_ = Status(int(fit.status)) if is_single else fit.status.copy()

    def _starting_values(self, data: Encoded) -> tuple[Layout, np.ndarray]:
        """A vector, or a matrix with one row for all curves or for each curve or start."""
        curves = data.y.reshape(len(data.y), -1).T
        is_rule = callable(self.init) and jax.tree_util.all_leaves([self.init])
        used = data.weights > 0
        starts = [self.init(data.X[used], y[used]) for y in curves] if is_rule else [self.init]
        starts += [] if self.starts is None else list(self.starts)
        layout = parameters.layout_of(starts[0])
        rows = [_vector(layout, start) for start in starts]
        if data.y.ndim == 1 and self.starts is None:
            return layout, rows[0]
        return layout, np.array(rows)

    def _prepare(self, data: Encoded, layout: Layout, start: np.ndarray) -> tuple[Task, Case]:
        n_rows, scale = len(data.y), checked_scale(self.scale)
        size = training_size(n_rows) if start.ndim == 1 else max(round_up(n_rows, 4), 16)
        y = padded(data.y, size) if data.y.ndim == 1 else by_curve(data.y, size, self.n_jobs)
        max_iter = (
            fitting.default_max_iter(self.optimizer) if self.max_iter is None else self.max_iter
        )
        task, case = fitting.prepare(
            self.model,
            layout,
            start,
            padded(data.X, size),
            y,
            padded(data.weights, size),
            self.l1,
            self.l2,
            checked_loss(self.loss, self.threshold),
            "mad" if scale is None else scale,
            self.bounds,
            self.fixed,
            check_integer("max_iter", max_iter, 1),
        )
        l1, l2, lower, upper = case.penalty
        for problem, is_wrong in {
            "l1 and l2 must be finite and not negative": ~(np.minimum(l1, l2) >= 0)
            | np.isinf(l1 + l2),
            "The bounds must have lower <= upper": ~(lower <= upper),
        }.items():
            if is_wrong.any():
                name = layout.names[np.nonzero(is_wrong)[-1][0]]
                raise ValueError(f"{problem}. Correct that for {name!r}.")
        if data.y.ndim == 1:
            return task, case
        start, penalty = jax.tree.map(
            lambda values: np.broadcast_to(values, (len(y), layout.size)), (start, case.penalty)
        )
        return task, case._replace(start=start, penalty=penalty)


def _vector(layout: Layout, start: Any) -> np.ndarray:
    if jax.tree.structure(start) != layout.structure:
        raise ValueError(f"The start {start!r} is not shaped like init. Give each the same form.")
    return layout.ravel(start, np.float64)


def _report(fit: NonlinearFit, data: Encoded, start: Any, model: Any) -> None:
    """Raise if nothing could be fitted, and otherwise warn of each kind of trouble."""
    statuses = np.atleast_1d(fit.status)
    if np.all(statuses == Status.INVALID_START):
        values = np.asarray(jax.vmap(model, (None, 0))(start, data.X)).ravel()
        bad = np.flatnonzero(~np.isfinite(values) & (data.weights > 0))
        where = f" At row {bad[0]} it gives {values[bad[0]]}." if len(bad) else ""
        raise ValueError(Status.INVALID_START.message + where)
    for status in map(Status, np.unique(statuses[statuses != Status.OK]).tolist()):
        affected = statuses == status
        flags = np.atleast_2d(fit.unidentified)[affected].any(axis=0)
        names = listed(list(compress(fit.layout.names, flags)), 12)
        message = {
            Status.NOT_CONVERGED: "The fit is not stationary. Start nearer, bound the parameters, "
            "or raise max_iter.",
            Status.RANK_DEFICIENT: f"The data do not identify {names}. Hold one of them fixed, or "
            "simplify the model.",
            Status.PLATEAU: f"{status.message} That concerns {names}.",
            Status.INVALID_START: status.message,
        }.get(status)
        if message is None:
            raise_on_failure(status)
        share = f"{affected.sum():,} of {len(affected):,} curves: " * bool(np.ndim(fit.status))
        kind = RankWarning if status == Status.RANK_DEFICIENT else ConvergenceWarning
        warn(f"NonlinearRegression: {share}{message}", kind)
