"""Call the core eagerly on many shapes, and watch the memory mappings of the process.

    python -m bench.shapes linear 1000

Linux allows 65,530 mappings by default, and XLA crashes at that limit. A third argument lowers
jaxreg's own limit, which shows sooner whether the count levels off.
"""

import os
import sys
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg import ensemble, kernel, linear, losses, nonlinear, selection, tree
from jaxreg._runtime import folder, table

CALLS: dict[str, Callable[[Any, Any], Any]] = {
    "linear": lambda X, y: linear.fit(X, y).predict(X),
    "huber": lambda X, y: linear.fit(X, y, loss=losses.Huber()).predict(X),
    "gradient": jax.grad(lambda X, y: linear.fit(X, y, l2=0.1).coef[0]),
    "curve": lambda X, y: nonlinear.fit(lambda b, x: jnp.tanh(b @ x), np.ones(3), X, y).predict(X),
    "kernel": lambda X, y: kernel.fit(X, y, bandwidth=1.0).predict(X),
    "bag": lambda X, y: ensemble.bag(jax.random.key(0), linear.fit, X, y, n_models=3).predict(X),
    "folds": lambda X, y: selection.cross_validate(linear.fit, X, y, np.arange(len(y)) % 3),
    "tree": lambda X, y: tree.fit(X, y).predict(X),
}


def main(name: str = "linear", n_shapes: str = "1000", limit: str | None = None) -> None:
    os.environ[folder.VARIABLE] = "off"  # Nobody will want these programs again.
    if limit is not None:
        table.MOST_MAPPINGS = int(limit)
    rng, most = np.random.default_rng(0), 0
    for number in range(1, int(n_shapes) + 1):
        X = rng.normal(size=(20 + number, 3))
        jax.block_until_ready(CALLS[name](X, np.tanh(X.sum(axis=1)) + rng.normal(size=len(X))))
        most = max(most, mappings := table.count_mappings())
        if number % max(int(n_shapes) // 10, 1) == 0:
            n_programs = len(jax.devices()[0].client.live_executables())
            print(
                f"{number} shapes: {n_programs} programs, {mappings} mappings, at most {most}",
                flush=True,
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
