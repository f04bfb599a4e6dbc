"""Kernel regression and loess."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any, Self

import jax
import numpy as np
from sklearn.exceptions import ConvergenceWarning

from jaxreg import kernel as core
from jaxreg._numerics.host_memory import aligned_copy
from jaxreg._numerics.inputs import check_choice
from jaxreg._numerics.status import Status
from jaxreg.estimators._base import check_flag, check_integer
from jaxreg.estimators._design import Design
from jaxreg.estimators._intervals import band_error, interval
from jaxreg.estimators._numeric_base import Encoded, NumericRegressor
from jaxreg.estimators._query_slabs import OnThreads
from jaxreg.estimators._runtime import in_float64, raise_on_failure, to_numpy, training_size
from jaxreg.estimators._warnings import SparseWindowWarning, warn
from jaxreg.kernel import KernelFit, Local, Noise, copies, distances, kernels
from jaxreg.kernel.local import Smoother
from jaxreg.kernel.table import Copies, spatial_order


@dataclass
class _Ready:
    """A fit on its device, and what evaluates it."""

    fit: KernelFit
    run: OnThreads

    @cached_property
    def with_copies(self) -> Smoother:
        """Only bands need them."""
        return copies.marked(self.fit.smoother)


class _Smoothing(NumericRegressor):
    degree: int
    n_jobs: int | None
    _fit: KernelFit
    _ready: _Ready

    def predict(self, X: Any) -> np.ndarray:
        return self._local(X).value

    def predict_slope(self, X: Any) -> np.ndarray:
        """The gradient of the local polynomial at each row, per encoded column."""
        if self.degree == 0:
            raise ValueError("A fit of degree 0 has no slope. Use degree 1 or 2.")
        return self._local(X).slope

    def predict_interval(
        self, X: Any, level: float = 0.95, kind: str = "prediction", sample_weight: Any = None
    ) -> np.ndarray:
        """Pointwise limits for the mean ("confidence"), or for a new y.

        A new row is like a typical training row, unless `sample_weight` gives its weight, in the
        unit of the training weights.
        """
        found, noise = self._local(X, with_variance=True), self._noise()
        if np.isnan(noise.sigma) and self.n_iter_ > 0:
            raise ValueError(
                "At least half of the rows are fitted exactly, as when y is mostly 0, so the "
                "residuals' scale has collapsed to 0 and gives no interval. Smooth more widely, "
                "or without robustness passes."
            )
        if np.isnan(noise.sigma):
            raise ValueError(
                "The fit passes through every row, so the noise is unknown. Smooth more widely."
            )
        se = self._fit.standard_error(found, noise) * self._bias_allowance
        error = band_error(kind, se, noise.sigma, self._relative_weights(sample_weight, X))
        return interval(found.value, error, noise.df_resid, level)

    @property
    def sigma_(self) -> float:
        return float(self._noise().sigma)

    @property
    def effective_df_(self) -> float:
        return float(self._noise().df)

    @in_float64
    def loo_error(self) -> float:
        """The weighted mean squared error of each row's fit without it and its copies."""
        self._check_fitted()
        fit, run = self._prepared()
        return float(fit.loo_error(run))

    def __getstate__(self) -> Any:
        return {name: value for name, value in super().__getstate__().items() if name != "_ready"}

    def _prepared(self) -> tuple[KernelFit, OnThreads]:
        """The fit on its device, and what evaluates it. Neither is saved."""
        if "_ready" not in vars(self):
            self._ready = _Ready(jax.device_put(self._fit, may_alias=True), OnThreads(self.n_jobs))
        self._ready.run.n_jobs = self.n_jobs
        return self._ready.fit, self._ready.run

    @in_float64
    def _noise(self) -> Noise:
        """Found on demand, so that `fit` does not pay for it."""
        self._check_fitted()
        if not self._known_noise:
            fit, run = self._prepared()
            self._known_noise.append(to_numpy(fit.noise(run)))
        return self._known_noise[0]

    @in_float64
    def _local(self, X: Any, with_variance: bool = False) -> Local:
        X = self._encoded(X).astype(float, copy=False)
        order = spatial_order(X, np.ones(len(X), bool))
        X = X[order]
        is_new = np.append(True, (X[1:] != X[:-1]).any(axis=1))
        place = np.empty(len(X), int)
        place[order] = np.cumsum(is_new) - 1
        fit, run = self._prepared()
        smoother = self._ready.with_copies if with_variance else fit.smoother
        found = run(smoother, X[is_new], Copies.none(is_new.sum()), with_variance)
        found = Local(*(values[place] for values in found))
        if np.isnan(found.value).any():
            raise ValueError(
                f"The metric or the kernel gives NaN at row {np.argmax(np.isnan(found.value))} of "
                "X, as for an index out of bounds. Correct the row or the function."
            )
        _warn_of_fallbacks(found, self._fit.smoother.degree)
        return found

    def _keep(self, data: Encoded, fit: KernelFit, run: OnThreads) -> None:
        status = Status(int(fit.status))
        if status in (Status.NOT_CONVERGED, Status.CYCLING):
            cause = "The robustness weights did not settle. Set robust_iterations, or smooth more."
            message = status.message if status == Status.CYCLING else cause
            warn(f"{type(self).__name__}: {message}", ConvergenceWarning)
        else:
            raise_on_failure(status)
        self._set_fit(data.design, fit, len(data.y))
        self._ready = _Ready(fit, run)
        self._remember(data.design.columns)

    def _set_fit(self, design: Design, fit: KernelFit, n_rows: int) -> None:
        """`fit` has padding after the first `n_rows`."""
        self.robust_weights_ = np.array(fit.robust_weights)[:n_rows]
        self._fit, self._design = to_numpy(fit), design
        self._known_noise: list[Noise] = []
        self._bias_allowance = 1.0
        self.n_iter_, self.converged_ = int(fit.n_iter), int(fit.status) == Status.OK


def _padded(data: Encoded) -> dict[str, np.ndarray]:
    size = training_size(len(data.y))
    X, y, weights = (aligned_copy(a.astype(float, copy=False), size) for a in data[1:4])
    X[len(data.y) :] = X[np.argmax(weights)]  # A user's metric may not take a row of zeros.
    return {"X": X, "y": y, "weights": weights}


def _warn_of_fallbacks(found: Local, degree: int) -> None:
    n_widened = int(found.widened.sum())
    n_lowered = int(((found.degree < degree) & ~found.widened).sum())
    if n_widened or n_lowered:
        parts = [
            f"{n_widened:,} had an empty window and took the nearest rows" * bool(n_widened),
            f"{n_lowered:,} had a singular fit and took a lower degree" * bool(n_lowered),
        ]
        warn(
            f"Of {len(found.value):,} queries, {', and '.join(filter(None, parts))}. "
            "A wider bandwidth or more neighbours would avoid that.",
            SparseWindowWarning,
        )


def _named(name: str, choice: Any, known: Mapping[str, Any]) -> Any:
    if callable(choice):
        return choice
    check_choice(name, choice, tuple(known))
    return known[choice]


class KernelRegression(_Smoothing):
    """At a query q, fit a polynomial in x - q with weights w * kernel(metric(x, q) / h).

    Args:
        kernel: "gaussian", "quartic", "tricube", "epanechnikov", "uniform", or a function of u.
        bandwidth: h: a number, one per encoded column, or a dict by name.
        n_neighbors: Take for h the distance to this neighbour. With neither setting, each column's
            bandwidth is chosen by leave-one-out error.
        degree: 0 (Nadaraya-Watson), 1 (local linear) or 2.
        metric: "euclidean", "manhattan", or a function of two rows.
        robust: "bisquare" or "trim", to lower the weight of rows that fit badly.
        robust_iterations: The number of such passes. None means until the weights settle.
        residuals: "loo" judges each row by a fit without it and its copies; "fitted" by one with
            it, as R does.

    Attributes:
        bandwidth_: The bandwidth in use, or None with `n_neighbors`.
        robust_weights_: The factor on each row's weight, from 1 down to 0 for an outlier.
        sigma_: The deviation of the noise in a row of the mean weight.
        effective_df_: The trace of the smoother's matrix.
    """

    def __init__(
        self,
        kernel: Any = "gaussian",
        bandwidth: Any = None,
        n_neighbors: int | None = None,
        degree: int = 1,
        metric: Any = "euclidean",
        robust: Any = None,
        robust_iterations: int | None = None,
        residuals: Any = "loo",
        n_jobs: int | None = -1,
        devices: Any = None,
    ) -> None:
        self.kernel = kernel
        self.bandwidth = bandwidth
        self.n_neighbors = n_neighbors
        self.degree = degree
        self.metric = metric
        self.robust = robust
        self.robust_iterations = robust_iterations
        self.residuals = residuals
        self.n_jobs = n_jobs
        self.devices = devices

    @in_float64
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        data = self._encode_training(X, y, sample_weight)
        n_rows = np.count_nonzero(data.weights)
        if (
            self.n_neighbors is not None
            and check_integer("n_neighbors", self.n_neighbors, 1) > n_rows
        ):
            raise ValueError(
                f"n_neighbors={self.n_neighbors} is more than the rows of positive weight "
                f"(n_samples={n_rows}). Lower it."
            )
        shape = kernels.as_kernel(_named("kernel", self.kernel, kernels.BY_NAME), np.float64)
        if callable(self.kernel) and not kernels.is_valid(shape, np.float64):
            raise ValueError(
                "The kernel must be positive at 0, and finite and not negative beyond."
            )
        fit = core.fit(
            **_padded(data),
            bandwidth=self._given_bandwidth(data),
            n_neighbors=self.n_neighbors,
            kernel=shape,
            degree=self.degree,
            metric=_named("metric", self.metric, distances.BY_NAME),
            robust=self.robust,
            robust_iterations=self.robust_iterations,
            residuals=self.residuals,
            run=(run := OnThreads(self.n_jobs)),
        )
        self._keep(data, fit, run)
        if self.bandwidth is None and self.n_neighbors is None:
            # At the best bandwidth, squared bias is a known share of the variance.
            n_smoothed = np.sum(self.bandwidth_ < np.ptp(data.X[data.weights > 0], axis=0) / 2)
            self._bias_allowance = (1 + n_smoothed / (8 if self.degree == 2 else 4)) ** 0.5
        return self

    def _set_fit(self, design: Design, fit: KernelFit, n_rows: int) -> None:
        super()._set_fit(design, fit, n_rows)
        self.bandwidth_: Any = None if fit.bandwidth is None else np.array(fit.bandwidth)[()]

    def _given_bandwidth(self, data: Encoded) -> Any:
        if self.bandwidth is None:
            return None
        each = data.design.per_column(self.bandwidth, "bandwidth", np.nan)
        if not np.all((each > 0) & np.isfinite(each)):
            raise ValueError(
                f"bandwidth={self.bandwidth!r} is invalid. Give every column a positive, finite "
                "number, or None to choose them."
            )
        return each if np.ndim(self.bandwidth) or isinstance(self.bandwidth, Mapping) else each[0]


class Loess(_Smoothing):
    """R's `loess` with a direct surface. With degree 1 and three iterations it is `lowess`.

    Args:
        span: The share of rows in each window. Above 1, the window is all rows and widens further.
        robust_iterations: Bisquare passes. R's `family = "symmetric"` takes 3.
        normalize: Divide each of several columns by its 10% trimmed deviation.

    Attributes:
        robust_weights_, sigma_, effective_df_: As in `KernelRegression`.
    """

    def __init__(
        self,
        span: float = 0.75,
        degree: int = 2,
        robust_iterations: int = 0,
        normalize: bool = True,
        n_jobs: int | None = -1,
        devices: Any = None,
    ) -> None:
        self.span = span
        self.degree = degree
        self.robust_iterations = robust_iterations
        self.normalize = normalize
        self.n_jobs = n_jobs
        self.devices = devices

    @in_float64
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        if not isinstance(self.span, Real) or not 0 < self.span < np.inf:
            raise ValueError(f"span={self.span!r} is invalid. Give a positive share, such as 0.75.")
        data = self._encode_training(X, y, sample_weight)
        fit = core.loess(
            **_padded(data),
            span=float(self.span),
            degree=self.degree,
            robust_iterations=check_integer("robust_iterations", self.robust_iterations, 0),
            normalize=check_flag("normalize", self.normalize),
            run=(run := OnThreads(self.n_jobs)),
        )
        self._keep(data, fit, run)
        return self
