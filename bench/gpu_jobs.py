"""Jobs of a size for a GPU, beside peers on the CPU's cores and on the GPU."""

import os
from functools import partial
from typing import Any

import numpy as np

from bench import kernel_jobs, linear_jobs, nonlinear_jobs, tree_jobs
from bench.data import friedman, linear, waves
from bench.definitions import Data, Job, Work, fitting, model

_PAIRS_PER_STEP = 1 << 27


def _platform() -> str:
    return os.environ.get("JAX_PLATFORMS", "cpu")


def _torch() -> tuple[Any, Any]:
    """The library, and a function that puts an array on the chosen device."""
    import torch

    return torch, partial(torch.as_tensor, device=_platform())


def torch_smoother(data: Data) -> Work:
    torch, place = _torch()

    def predict(data: Data) -> np.ndarray:
        X, queries = (place(a) / kernel_jobs.BANDWIDTH for a in (data.X, data.X_test))
        values = place(np.column_stack([data.y, np.ones(len(X))]))
        blocks = queries.split(max(_PAIRS_PER_STEP // len(X), 1))
        sums = torch.cat(
            [torch.cdist(block, X).square_().mul_(-0.5).exp_() @ values for block in blocks]
        )
        return (sums[:, 0] / sums[:, 1]).cpu().numpy()

    return kernel_jobs.smoothing(predict)(data)


def torch_least_squares(data: Data) -> Work:
    torch, place = _torch()

    def predict(data: Data) -> np.ndarray:
        X, y = place(data.X), place(data.y)
        centred = X - X.mean(0)
        coef = torch.linalg.solve(centred.T @ centred, centred.T @ y)
        return ((place(data.X_test) - X.mean(0)) @ coef + y.mean()).cpu().numpy()

    return kernel_jobs.smoothing(predict)(data)


FORESTS = tree_jobs.forests(100, 8)
JOBS = {
    "gpu-bag": Job(
        "100 bagged trees of depth 8, 1,000,000 x 50",
        partial(friedman, 1_000_000, 50),
        fitting(FORESTS["jaxreg"]),
        {
            "LightGBM": fitting(FORESTS["lightgbm"]),
            "XGBoost on the GPU": fitting(lambda: FORESTS["xgboost"]().set_params(device="cuda")),
            "cuML": fitting(
                model("cuml.ensemble.RandomForestRegressor", max_depth=8, max_features=1.0)
            ),
        },
        target={"LightGBM": 10, "XGBoost on the GPU": 2, "cuML": 2},
    ),
    "gpu-ols": Job(
        "Least squares, 1,000,000 x 500",
        partial(linear, 1_000_000, 500, 50),
        linear_jobs.ours("LinearRegression"),
        {"torch": torch_least_squares, "cuML": fitting(model("cuml.LinearRegression"))},
        target=2,
    ),
    "gpu-lasso-cv": Job(
        "Lasso, 100 penalties, 10 folds, 1,000,000 x 500",
        partial(linear, 1_000_000, 500, 50),
        linear_jobs.ours("LassoCV", cv=10),
        {"scikit-learn": linear_jobs.in_sklearn("LassoCV", cv=10, n_jobs=-1)},
        target=20,
    ),
    "gpu-kernel": Job(
        "Gaussian Nadaraya-Watson, 1,000,000 x 100,000, 3 columns",
        partial(waves, 1_000_000, 3, 100_000),
        kernel_jobs.NADARAYA_WATSON,
        {
            "KeOps": kernel_jobs.keops,
            "KeOps on the GPU": partial(kernel_jobs.keops, backend="GPU"),
            "torch": torch_smoother,
        },
        target={"KeOps": 100, "KeOps on the GPU": 2, "torch": 2},
    ),
    "gpu-curves": Job(
        "1,000,000 four-parameter curves of 50 points",
        partial(nonlinear_jobs.curves, 50, 1_000_000),
        nonlinear_jobs.ours,
        {
            **nonlinear_jobs.ON_THE_CPU,
            "optimistix on the GPU": partial(nonlinear_jobs.vmapped_optimistix, platform="cuda"),
        },
        target={**dict.fromkeys(nonlinear_jobs.ON_THE_CPU, 100), "optimistix on the GPU": 2},
    ),
}
