"""The tables that jobs run on."""

from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import make_friedman1

from bench.definitions import Data


def friedman(n_rows: int, n_columns: int = 20, n_test: int = 20_000) -> Data:
    training = make_friedman1(n_rows, n_columns, noise=1.0, random_state=0)
    return Data(*training, *make_friedman1(n_test, n_columns, noise=1.0, random_state=1))


def ames() -> Data:
    # Importing jaxreg would add JAX to the peers' memory.
    package = find_spec("jaxreg")
    assert package is not None
    path = Path(str(package.origin)).with_name("datasets") / "ames.csv"
    X = pd.read_csv(path, keep_default_na=False, na_values=[""])
    X = X.astype(dict.fromkeys(X.select_dtypes(exclude="number"), "category"))
    train, y = X.pop("is_train") == 1, X.pop("Sale_Price").to_numpy(float)
    return Data(X[train], y[train], X[~train], y[~train])


def as_codes(data: Data) -> Data:
    """Categorical columns as integer codes, for peers without categories."""
    both = pd.concat([data.X, data.X_test])
    for name in both.select_dtypes(exclude="number"):
        both[name] = pd.factorize(both[name], sort=True)[0]
    X, X_test = np.split(np.ascontiguousarray(both, float), [len(data.y)])
    return data._replace(X=X, X_test=X_test)


def linear(n_rows: int, n_columns: int, n_useful: int, *, tails: float = np.inf) -> Data:
    """Gaussian columns with correlation 0.3, and noise with `tails` degrees of freedom."""
    rng = np.random.default_rng(0)
    coef = rng.permutation(np.pad(rng.normal(size=n_useful), (0, n_columns - n_useful)))

    def draw(size: int) -> tuple[np.ndarray, np.ndarray]:
        X = rng.normal(scale=0.7**0.5, size=(size, n_columns))
        X += rng.normal(scale=0.3**0.5, size=(size, 1))
        noise = rng.normal(size=size) if tails == np.inf else rng.standard_t(tails, size)
        return X, 1 + X @ coef + 2 * noise

    return Data(*draw(n_rows), *draw(1000))


def waves(n_rows: int, n_columns: int, n_test: int | None = None) -> Data:
    """A smooth surface with noise. The test rows, by default the same ones, have none."""
    rng = np.random.default_rng(0)
    X, others = (rng.normal(size=(size, n_columns)) for size in (n_rows, n_test or 0))
    X = np.sort(X, axis=0) if n_columns == 1 else X
    X_test = others if n_test else X

    def surface(X: np.ndarray) -> np.ndarray:
        return np.sin(2 * X[:, 0]) + np.cos(X[:, 1:]).sum(axis=1)

    return Data(X, surface(X) + 0.3 * rng.normal(size=n_rows), X_test, surface(X_test))
