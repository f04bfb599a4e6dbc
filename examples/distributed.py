"""Fit in several processes, each of which loads only its own rows.

Run this twice, with 0 and with 1: python examples/distributed.py NUMBER [PROCESSES] [PORT]
On real machines, put the first one's address in place of the loopback address.
"""

import sys

import jax
import numpy as np

from jaxreg import devices, kernel, linear, tree

PATIENCE = 20  # seconds without a heartbeat, after which the others give up


def own_rows(number: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(number)
    X = rng.uniform(0, 3, size=(1000 + 7 * number, 3))
    return X, np.sin(X[:, 0]) + X[:, 1] + 0.1 * rng.normal(size=len(X))


def connect(number: int, n_processes: int, port: int) -> None:
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_cpu_collectives_implementation", "gloo")
    address = f"127.0.0.1:{port}"
    jax.distributed.initialize(
        address,
        n_processes,
        number,
        coordinator_bind_address=address,
        heartbeat_timeout_seconds=PATIENCE,
        shutdown_timeout_seconds=PATIENCE,
    )


def predictions(X: jax.Array, y: jax.Array, weights: jax.Array) -> list[float]:
    fits = (
        linear.fit(X, y, weights=weights, l1=0.01),
        kernel.fit(X, y, weights=weights, robust="bisquare"),
        tree.fit(X, y, weights=weights, missing="majority", max_bins=64),
    )
    return [float(fit.predict([[1.0, 2.0, 1.0]])[0]) for fit in fits]


def main(number: int, n_processes: int = 2, port: int = 45871) -> None:
    connect(number, n_processes, port)
    print("Predictions:", *predictions(*devices.shard_rows(*own_rows(number))))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
