"""Fit 10,000 dose-response curves at once.

python examples/curves.py [CURVES]
"""

import sys
from typing import Any

import jax
import numpy as np

from jaxreg.estimators import NonlinearRegression


def response(params: Any, log_dose: Any) -> Any:
    share = jax.nn.sigmoid((log_dose[0] - params["middle"]) / params["width"])
    return params["low"] + (params["high"] - params["low"]) * share


def main(n_curves: int) -> None:
    rng = np.random.default_rng(0)
    log_dose, middle = np.linspace(-5, 5, 40)[:, None], rng.uniform(-2, 2, n_curves)
    y = 2 / (1 + np.exp(middle - log_dose)) + 0.05 * rng.normal(size=(40, n_curves))

    start = {"low": 0, "high": 1, "middle": 0, "width": 1}
    model = NonlinearRegression(response, start).fit(log_dose, y)
    print(f"{model.converged_.sum():,} of {n_curves:,} converged")
    print(f"Median error of the midpoints: {np.median(abs(model.params_['middle'] - middle)):.3f}")
    print(model.curve(0).summary())


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 10_000)
