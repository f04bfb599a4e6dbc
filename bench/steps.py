"""`python -m bench.steps`: the kernels that each job launches at a GPU's tile sizes, on a CPU.

They should follow depth and iterations, and so barely grow with four times the rows.
"""

import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp

from bench.data import friedman, linear, waves
from bench.nonlinear_jobs import START, curves, logistic
from jaxreg import kernel, losses, nonlinear, tree
from jaxreg import linear as linear_fits
from jaxreg._numerics import tiles

SIZES = 5000, 20_000


def many_curves(X: Any, y: Any) -> Any:
    return nonlinear.fit_many(lambda b, x: logistic(b, x[0], jnp), START[None], X, y.T)


TALL, FRIEDMAN = partial(linear, n_columns=50, n_useful=20, tails=3), partial(friedman, n_test=1)
JOBS: dict[str, tuple[Any, Any]] = {
    "depth-8 tree": (partial(tree.fit_unpruned, max_depth=8), FRIEDMAN),
    "full tree": (tree.fit_unpruned, FRIEDMAN),
    "least squares": (linear_fits.fit, TALL),
    "lasso path": (linear_fits.path, TALL),
    "Huber": (partial(linear_fits.fit, loss=losses.Huber()), TALL),
    "quantile": (partial(linear_fits.fit, loss=losses.Quantile(0.75)), TALL),
    "Nadaraya-Watson": (
        lambda X, y: kernel.fit(X, y, bandwidth=0.3, degree=0).predict(X),
        partial(waves, n_columns=3),
    ),
    "LOWESS": (
        partial(kernel.loess, span=0.1, degree=1, robust_iterations=3),
        partial(waves, n_columns=1),
    ),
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
    for name, (function, make_data) in JOBS.items():
        counts = (launches(function, *make_data(size)[:2]) for size in SIZES)
        print(name, *(f"{count:,}" for count in counts), sep=" | ", flush=True)


if __name__ == "__main__":
    main()
