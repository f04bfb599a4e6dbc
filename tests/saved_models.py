"""One small model per family. `python -m tests.saved_models` writes those of the current format."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

import jaxreg
from jaxreg import estimators as est
from jaxreg.storage.files import VERSION

FOLDER = Path(__file__).parent / "saved"
k = np.arange(40)
FRAME = pd.DataFrame({"size": k % 13 * 0.5, "wood": np.array(["oak", "pine", "yew"])[k % 3]})
X = np.column_stack([k % 13 * 0.5, k % 7])
Y = np.exp(X[:, 0] / 4) + k % 3 + np.cos(k) / 3


def growth(params, x):
    return params["level"] + jnp.exp(params["rate"] * x[0])


START = {"level": 0, "rate": 0.1}
ESTIMATORS = {
    "least-squares": est.LinearRegression(),
    "lasso": est.LassoCV(alphas=5),
    "robust": est.RobustRegression(),
    "nonlinear": est.NonlinearRegression(growth, START),
    "kernel": est.KernelRegression(bandwidth=2.0, robust="bisquare", robust_iterations=1),
    "tree": est.RegressionTreeCV(min_samples_split=8, cv=3),
    "bagged-trees": est.BaggedTrees(3, random_state=0),
    "ensembles": est.Stacking([est.Bagging(est.Ridge(), 2, 0), est.Lasso(0.1)], cv=2),
}
CORE = {
    "core-linear": lambda: jaxreg.ensemble.bag(
        jax.random.key(0), jaxreg.linear.fit, X, Y, n_models=2
    ),
    "core-nonlinear": lambda: jaxreg.nonlinear.fit(growth, START, X, Y),
    "core-kernel": lambda: jaxreg.kernel.loess(X, Y),
    "core-tree": lambda: jaxreg.tree.fit(X, Y, min_samples_split=8),
}


def functions_for(name):
    return {"model": growth} if "nonlinear" in name else {}


def answers(name, model):
    """All that a user can ask of the model, so that the whole file is checked."""
    if name in CORE:
        return np.asarray(model.predict(X[:5]))
    parts = [model.predict(FRAME[:5])]
    if hasattr(model, "predict_interval"):
        parts.append(model.predict_interval(FRAME[:5]).ravel())
    return np.concatenate(parts)


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    folder = FOLDER / f"format-{VERSION}"
    folder.mkdir(parents=True, exist_ok=True)
    for name in ESTIMATORS | CORE:
        model = CORE[name]() if name in CORE else ESTIMATORS[name].fit(FRAME, Y)
        jaxreg.save(model, folder / f"{name}.npz")
        np.savetxt(folder / f"{name}.txt", answers(name, model))
