"""`python -m bench.steps [job ...]`: kernels launched at a GPU's tile sizes, counted on a CPU.

They should follow depth and iterations, and so barely grow with four times the rows.
"""

import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bench.data import friedman, linear, waves
from bench.nonlinear_jobs import START, curves, logistic
from jaxreg import ensemble, kernel, losses, nonlinear, tree
from jaxreg import linear as linear_fits
from jaxreg._numerics import tiles
from jaxreg.estimators import BaggedTrees, LassoCV

SIZES = 5000, 20_000


def many_curves(X: Any, y: Any) -> Any:
    return nonlinear.fit_many(lambda b, x: logistic(b, x[0], jnp), START[None], X, y.T)


def one_curve(X: Any, y: Any) -> Any:
    return nonlinear.fit(lambda b, x: logistic(b, x[0], jnp), START, X, y)


def smoothing(X: Any, y: Any, **settings: Any) -> Any:
    return kernel.fit(X, y, **settings).predict(X)


def pruning(X: Any, y: Any) -> Any:
    return tree.cross_validate_pruning(X, y, np.arange(len(y)) % 2, cp=0.0, max_depth=8)


def forest(X: Any, y: Any) -> Any:
    return BaggedTrees(100, max_depth=8, random_state=0).fit(X, y).oob_rmse_


@jax.jit
def core_forest(X: Any, y: Any) -> Any:
    """Under `jit`, so that X is sorted and binned on the device, as it is on a GPU."""
    fit = partial(tree.fit_unpruned, max_depth=8)
    return ensemble.bag(jax.random.key(0), fit, tree.bin(X), y, n_models=100).predict(X)


TALL, FRIEDMAN = partial(linear, n_columns=50, n_useful=20, tails=3), partial(friedman, n_test=1)
LINE, PLANE, SPACE = (partial(waves, n_columns=count) for count in (1, 2, 3))
JOBS: dict[str, tuple[Any, Any]] = {
    "depth-8 tree": (partial(tree.fit_unpruned, max_depth=8), FRIEDMAN),
    "full tree": (tree.fit_unpruned, FRIEDMAN),
    "100 bagged trees": (forest, FRIEDMAN),
    "the same in the core, and predicted": (core_forest, FRIEDMAN),
    "pruning by two folds": (pruning, FRIEDMAN),
    "least squares": (linear_fits.fit, TALL),
    "lasso path": (linear_fits.path, TALL),
    "lasso by ten folds": (lambda X, y: LassoCV(cv=10).fit(X, y).coef_, TALL),
    "wide lasso path": (linear_fits.path, lambda size: linear(size // 100, size // 4, 10)),
    "Huber": (partial(linear_fits.fit, loss=losses.Huber()), TALL),
    "quantile": (partial(linear_fits.fit, loss=losses.Quantile(0.75)), TALL),
    "Nadaraya-Watson": (partial(smoothing, bandwidth=0.3, degree=0), SPACE),
    "local linear": (partial(smoothing, bandwidth=0.3), SPACE),
    "neighbours": (
        jax.jit(partial(smoothing, n_neighbors=20, kernel=kernel.uniform, degree=0)),
        SPACE,
    ),
    "loess": (lambda X, y: kernel.loess(X, y).predict(X), PLANE),
    "LOWESS": (partial(kernel.loess, span=0.1, degree=1, robust_iterations=3), LINE),
    "bandwidth search": (kernel.fit, PLANE),
    "one curve": (one_curve, curves),
    "curves": (many_curves, partial(curves, 50)),
}


def launches(function: Any, X: Any, y: Any) -> int:
    jax.block_until_ready(function(X, y))
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = 0
    with tempfile.TemporaryDirectory() as folder:
        with jax.profiler.trace(folder, profiler_options=options):
            jax.block_until_ready(function(X, y))
        profile = jax.profiler.ProfileData.from_file(str(next(Path(folder).rglob("*.xplane.pb"))))
    events = (event for plane in profile.planes for line in plane.lines for event in line.events)
    return sum("hlo_op" in dict(event.stats) for event in events)


def main() -> None:
    jax.config.update("jax_enable_x64", True)
    tiles.for_backend = lambda: tiles.GPU
    print("Job", *(f"{size:,} rows" for size in SIZES), sep=" | ")
    for name in sys.argv[1:] or JOBS:
        function, make_data = JOBS[name]
        counts = (launches(function, *make_data(size)[:2]) for size in SIZES)
        print(name, *(f"{count:,}" for count in counts), sep=" | ", flush=True)


if __name__ == "__main__":
    main()
