"""Train a neural feature map end to end through a ridge fit.

python examples/neural_features.py [STEPS]
"""

import sys
from typing import Any

import jax
import jax.numpy as jnp
import optax

from jaxreg import linear


def features(layer: Any, X: Any) -> Any:
    return jnp.tanh(X @ layer["weights"] + layer["bias"])


def held_out_error(layer: Any, X: Any, y: Any) -> Any:
    """The head is solved exactly on one half of the rows, and scored on the other."""
    half = len(y) // 2
    head = linear.fit(features(layer, X[:half]), y[:half], l2=1e-3)
    return jnp.mean((head.predict(features(layer, X[half:])) - y[half:]) ** 2)


def main(n_steps: int) -> None:
    def draw(key: Any) -> tuple[Any, Any]:
        values = jax.random.normal(key, (512, 9))
        return values[:, :8], jnp.sin(values[:, 0] * 2 + values[:, 1]) + 0.1 * values[:, 8]

    optimizer = optax.adam(0.03)

    @jax.jit
    def step(layer: Any, memory: Any, key: Any) -> tuple[Any, Any, Any]:
        error, slopes = jax.value_and_grad(held_out_error)(layer, *draw(key))
        updates, memory = optimizer.update(slopes, memory)
        return optax.apply_updates(layer, updates), memory, error

    first, *keys = jax.random.split(jax.random.key(0), n_steps + 1)
    start = 0.3 * jax.random.normal(first, (9, 16))
    layer = {"weights": start[:8], "bias": start[8]}
    memory, errors = optimizer.init(layer), []
    for key in keys:
        layer, memory, error = step(layer, memory, key)
        errors.append(error)
    print(f"Held-out error before: {errors[0]:.3f}, after: {errors[-1]:.3f}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 1000)
