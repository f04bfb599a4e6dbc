"""Jobs for kernel regression. Each times a fit and its predictions."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from bench.data import waves
from bench.definitions import Contender, Data, Job, Work, model, rmse
from bench.external import in_r
from bench.gradient_jobs import in_core

BANDWIDTH, SPAN = 0.3, 0.1


def smoothing(predict: Callable[[Data], np.ndarray]) -> Contender:
    return lambda data: Work(lambda: predict(data), lambda found: rmse(found, data.y_test))


def estimator(path: str, **settings: Any) -> Contender:
    def prepare(data: Data) -> Work:
        make = model(path, **settings)
        make()  # Imports are not timed.
        return smoothing(lambda data: make().fit(data.X, data.y).predict(data.X_test))(data)

    return prepare


ours = partial(estimator, "jaxreg.estimators.KernelRegression")
our_loess = partial(estimator, "jaxreg.estimators.Loess")


def keops(data: Data, backend: str = "CPU") -> Work:
    if backend == "CPU":
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    from pykeops.numpy import LazyTensor

    def predict(data: Data) -> np.ndarray:
        queries, rows = (LazyTensor(a / BANDWIDTH) for a in (data.X_test[:, None], data.X[None]))
        values = LazyTensor(np.column_stack([data.y, np.ones(len(data.y))])[None])
        sums = ((-queries.sqdist(rows) / 2).exp() * values).sum(axis=1, backend=backend)
        return sums[:, 0] / sums[:, 1]

    predict(Data(*(a[:10] for a in data)))  # It compiles too.
    return smoothing(predict)(data)


def fastlowess(data: Data) -> Work:
    from fastlowess import Lowess

    settings = {"delta": 0.0, "boundary_policy": "noboundary", "scaling_method": "mar"}
    return smoothing(
        lambda data: Lowess(fraction=SPAN, iterations=3, **settings).fit(data.X[:, 0], data.y).y
    )(data)


def statsmodels_lowess(data: Data) -> Work:
    from statsmodels.nonparametric.smoothers_lowess import lowess

    return smoothing(lambda data: lowess(data.y, data.X[:, 0], SPAN, return_sorted=False))(data)


def statsmodels_linear(bandwidth: float | None) -> Contender:
    def prepare(data: Data) -> Work:
        from statsmodels.nonparametric.kernel_regression import KernelReg

        p = data.X.shape[1]
        setting = "cv_ls" if bandwidth is None else [bandwidth] * p
        return smoothing(
            lambda data: KernelReg(data.y, data.X, "c" * p, bw=setting).fit(data.X_test)[0]
        )(data)

    return prepare


def scikit_misc(data: Data) -> Work:
    from skmisc.loess import loess

    def predict(data: Data) -> np.ndarray:
        # It reads the values column by column, whatever the array's layout.
        columns_first = data.X.T.reshape(data.X.shape)
        fit = loess(columns_first, data.y, span=SPAN, surface="direct")
        fit.fit()
        return fit.outputs.fitted_values

    return smoothing(predict)(data)


LOWESS = our_loess(span=SPAN, degree=1, robust_iterations=3)
NADARAYA_WATSON = ours(bandwidth=BANDWIDTH, degree=0)

JOBS = {
    "nadaraya-watson": Job(
        "Gaussian Nadaraya-Watson, 20,000 x 3",
        partial(waves, 20_000, 3),
        NADARAYA_WATSON,
        {"KeOps": keops},
        target=2,
    ),
    "lowess": Job(
        "Exact LOWESS, 20,000 points, span 0.1, 3 passes",
        partial(waves, 20_000, 1),
        LOWESS,
        {
            "fastlowess": fastlowess,
            "statsmodels": statsmodels_lowess,
            "R": in_r("stats", f"lowess(x, y, f = {SPAN}, delta = 0)", "model$y"),
        },
        target=4,
    ),
    "lowess-large": Job(
        "The same at 200,000 points",
        partial(waves, 200_000, 1),
        LOWESS,
        {"fastlowess": fastlowess},
        target=10,
    ),
    "local-linear": Job(
        "Gaussian local linear, 5,000 x 3",
        partial(waves, 5000, 3),
        ours(bandwidth=BANDWIDTH),
        {"statsmodels": statsmodels_linear(BANDWIDTH)},
    ),
    "loess": Job(
        "Loess of degree 2, span 0.1, 3,000 x 2",
        partial(waves, 3000, 2),
        our_loess(span=SPAN),
        {"scikit-misc": scikit_misc},
    ),
    "neighbours": Job(
        "The mean of 20 neighbours, 20,000 x 3",
        partial(waves, 20_000, 3),
        ours(kernel="uniform", n_neighbors=20, degree=0),
        {
            "scikit-learn": estimator(
                "sklearn.neighbors.KNeighborsRegressor", n_neighbors=20, n_jobs=-1
            )
        },
    ),
    "bandwidth-search": Job(
        "Local linear with leave-one-out bandwidths, 1,000 x 2",
        partial(waves, 1000, 2, 1000),
        ours(),
        {"statsmodels": statsmodels_linear(None)},
    ),
    **{
        f"kernel-{name}": Job(
            f"Nadaraya-Watson {name}, 100,000 x 100,000, 3 columns",
            partial(waves, 100_000, 3, 100_000),
            contender,
            memory_target=("1 GiB", 1),
        )
        for name, contender in (
            ("prediction", NADARAYA_WATSON),
            ("gradient", in_core("kernel", True)),
        )
    },
}
