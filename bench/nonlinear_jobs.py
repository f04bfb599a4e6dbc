"""Jobs for nonlinear regression, on the four-parameter logistic curve."""

from functools import partial
from typing import Any

import numpy as np

from bench.definitions import Data, Job, Work

START = np.array([0.0, 1.0, 0.0, 1.0])
NOISE = 0.05


def logistic(params: Any, x: Any, library: Any = np) -> Any:
    return params[0] + (params[1] - params[0]) / (1 + library.exp((params[2] - x) / params[3]))


def curves(n_points: int, n_curves: int | None = None) -> Data:
    """The test targets are the curves without their noise."""
    rng = np.random.default_rng(0)
    X = np.linspace(-5, 5, n_points)[:, None]
    params = rng.uniform([-0.5, 1, -2, 0.4], [0.5, 3, 2, 1.5], (n_curves or 1, 4)).T
    exact = logistic(params, X) if n_curves else logistic(params, X)[:, 0]
    return Data(X, exact + NOISE * rng.normal(size=exact.shape), X, exact)


def excess(data: Data, found: tuple[np.ndarray, Any]) -> float:
    """The mean squared residual over the noise's, plus the number of fits that failed."""
    params, converged = found
    fitted = logistic(np.reshape(params, (-1, 4)).T, data.X).reshape(data.y.shape)
    return float(np.mean((data.y - fitted) ** 2) / NOISE**2 + np.sum(~np.asarray(converged)))


def ours(data: Data) -> Work:
    import jax.numpy as jnp

    from jaxreg.estimators import NonlinearRegression

    def run() -> tuple[np.ndarray, Any]:
        fit = NonlinearRegression(lambda params, x: logistic(params, x[0], jnp), START)
        return fit.fit(data.X, data.y).params_, fit.converged_

    return Work(run, partial(excess, data))


def vmapped_optimistix(data: Data) -> Work:
    """In batches, so that few fits wait for a slow one. On several threads it deadlocks."""
    import jax
    import jax.numpy as jnp
    import optimistix

    jax.config.update("jax_enable_x64", True)
    solver: Any = optimistix.LevenbergMarquardt(rtol=1e-8, atol=1e-8)

    @jax.jit
    @jax.vmap
    def fit(y: Any) -> tuple[Any, Any]:
        found: Any = optimistix.least_squares(
            lambda params, _: logistic(params, data.X[:, 0], jnp) - y, solver, START, throw=False
        )
        return found.value, found.result == optimistix.RESULTS.successful

    def run() -> tuple[np.ndarray, ...]:
        parts = [fit(y) for y in np.split(data.y.T, 40)]
        return tuple(map(np.concatenate, zip(*parts, strict=True)))

    return Work(run, partial(excess, data))


def curve_fit(data: Data) -> Work:
    from scipy import optimize

    def run() -> tuple[np.ndarray, bool]:
        targets, x = data.y.reshape(len(data.y), -1).T, data.X[:, 0]
        fits = [optimize.curve_fit(lambda x, *b: logistic(b, x), x, y, START)[0] for y in targets]
        return np.array(fits), True  # It raises otherwise.

    return Work(run, partial(excess, data))


JOBS = {
    "curves": Job(
        "10,000 four-parameter curves of 50 points",
        partial(curves, 50, 10_000),
        ours,
        {"optimistix": vmapped_optimistix, "SciPy": curve_fit},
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
