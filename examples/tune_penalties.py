"""Tune one ridge penalty for each of 100 columns by gradient, where five columns matter.

python examples/tune_penalties.py [STEPS]
"""

import sys
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg import linear, selection
from jaxreg.estimators import RidgeCV


def ridge(log_penalties: Any, X: Any, y: Any, weights: Any = None) -> Any:
    return linear.fit(X, y, weights=weights, l2=jnp.exp(log_penalties))


def main(n_steps: int) -> None:
    rng = np.random.default_rng(0)
    X, X_test = rng.normal(size=(150, 100)), rng.normal(size=(2000, 100))
    y, y_test = (
        rows[:, :5] @ [3, -2, 2, 1, -1] + rng.normal(size=len(rows)) for rows in (X, X_test)
    )

    folds = selection.kfold(jax.random.key(0), len(y), n_folds=5)
    tuned = selection.tune(ridge, np.zeros(100), X, y, folds, n_steps=n_steps)
    one, each = (
        np.mean((model.predict(X_test) - y_test) ** 2)
        for model in (RidgeCV().fit(X, y), ridge(tuned.settings, X, y))
    )
    print(f"Test error with one penalty: {one:.3f}, with one per column: {each:.3f}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 50)
