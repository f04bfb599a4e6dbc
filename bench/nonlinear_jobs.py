"""Jobs for nonlinear regression, on the four-parameter logistic curve."""

import multiprocessing
import warnings
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
from joblib import cpu_count

from bench.definitions import Contender, Data, Job, Work

START = np.array([0.0, 1.0, 0.0, 1.0])
NOISE = 0.05
Fits = tuple[Any, ...]  # the parameters, and whether each fit converged


def logistic(params: Any, x: Any, library: Any = np) -> Any:
    return params[0] + (params[1] - params[0]) / (1 + library.exp((params[2] - x) / params[3]))


def curves(n_points: int, n_curves: int | None = None) -> Data:
    """The test targets are the curves without their noise."""
    rng = np.random.default_rng(0)
    X = np.linspace(-5, 5, n_points)[:, None]
    params = rng.uniform([-0.5, 1, -2, 0.4], [0.5, 3, 2, 1.5], (n_curves or 1, 4)).T
    exact = logistic(params, X) if n_curves else logistic(params, X)[:, 0]
    return Data(X, exact + NOISE * rng.normal(size=exact.shape), X, exact)


def excess(data: Data, found: Fits) -> float:
    """The mean squared residual over the noise's, plus the number of fits that failed."""
    params, converged = found
    fitted = logistic(np.reshape(params, (-1, 4)).T, data.X).reshape(data.y.shape)
    return float(np.mean((data.y - fitted) ** 2) / NOISE**2 + np.sum(~np.asarray(converged)))


def ours(data: Data) -> Work:
    import jax.numpy as jnp

    from jaxreg.estimators import NonlinearRegression

    def run() -> Fits:
        fit = NonlinearRegression(lambda params, x: logistic(params, x[0], jnp), START)
        return fit.fit(data.X, data.y).params_, fit.converged_

    return Work(run, partial(excess, data))


def _on_every_core(fit: Callable[..., Fits], data: Data) -> Work:
    """In processes, since SciPy gains nothing from threads and optimistix deadlocks on them."""
    x = data.X[:, 0]
    if data.y.ndim == 1:
        return Work(partial(fit, x, data.y[None]), partial(excess, data))
    pool = multiprocessing.get_context("spawn").Pool(cpu_count())

    def run() -> Fits:
        parts = pool.map(partial(fit, x), np.array_split(data.y.T, cpu_count()))
        return tuple(map(np.concatenate, zip(*parts, strict=True)))

    return Work(run, partial(excess, data))


@cache
def _optimistix(platform: str) -> Callable[..., Any]:
    import jax
    import jax.numpy as jnp
    import optimistix

    jax.config.update("jax_platforms", platform)
    jax.config.update("jax_enable_x64", True)
    solver: Any = optimistix.LevenbergMarquardt(rtol=1e-8, atol=1e-8)

    def fit(x: Any, y: Any) -> tuple[Any, Any]:
        found: Any = optimistix.least_squares(
            lambda params, _: logistic(params, x, jnp) - y, solver, START, throw=False
        )
        return found.value, found.result == optimistix.RESULTS.successful

    return jax.jit(jax.vmap(fit, (None, 0)))


def by_optimistix(x: np.ndarray, Y: np.ndarray, platform: str = "cpu") -> Fits:
    """In batches, so that few fits wait for a slow one."""
    size = 250 if platform == "cpu" else 50_000
    parts = [_optimistix(platform)(x, Y[first : first + size]) for first in range(0, len(Y), size)]
    return tuple(map(np.concatenate, zip(*parts, strict=True)))


def _by_scipy(x: np.ndarray, Y: np.ndarray) -> Fits:
    from scipy import optimize

    warnings.simplefilter("ignore")
    fits = [optimize.curve_fit(lambda x, *b: logistic(b, x), x, y, START)[0] for y in Y]
    return np.array(fits), np.ones(len(Y), bool)  # It raises otherwise.


def vmapped_optimistix(data: Data, platform: str = "cpu") -> Work:
    return Work(partial(by_optimistix, data.X[:, 0], data.y.T, platform), partial(excess, data))


curve_fit = partial(_on_every_core, _by_scipy)
ON_THE_CPU: dict[str, Contender] = {
    "optimistix": vmapped_optimistix,
    "optimistix in processes": partial(_on_every_core, by_optimistix),
    "SciPy": curve_fit,
}


JOBS = {
    "curves": Job(
        "10,000 four-parameter curves of 50 points",
        partial(curves, 50, 10_000),
        ours,
        ON_THE_CPU,
        target=2,
    ),
    "curve-large": Job(
        "One curve, 1,000,000 points",
        partial(curves, 1_000_000),
        ours,
        {"SciPy": curve_fit},
        target=3,
    ),
    "curve-small": Job("One curve, 500 points", partial(curves, 500), ours, {"SciPy": curve_fit}),
}
