"""statsmodels and SciPy behind `fit` and `predict`, and scikit-learn's way with text columns."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import narwhals as nw
import numpy as np
import statsmodels.api as sm
from scipy import optimize
from sklearn.base import BaseEstimator
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder


class _Peer(BaseEstimator):
    def __sklearn_is_fitted__(self) -> bool:
        return True


@dataclass(eq=False)
class Statsmodels(_Peer):
    kind: Any

    def fit(self, X: np.ndarray, y: np.ndarray) -> Self:
        self.result = self.kind(y, sm.add_constant(X, has_constant="add")).fit()
        return self

    def predict(self, X: np.ndarray) -> np.ndarray:
        return self.result.predict(sm.add_constant(X, has_constant="add"))

    def summary(self) -> Any:
        return self.result.summary()


OLS, RLM, QUANTILE = map(Statsmodels, (sm.OLS, sm.RLM, sm.QuantReg))


@dataclass(eq=False)
class Summarised(_Peer):
    """A fit with its printed table."""

    model: Any

    def fit(self, X: Any, y: np.ndarray) -> Self:
        str(self.model.fit(X, y).summary())
        return self


@dataclass
class CurveFit:
    model: Callable[..., Any]
    start: np.ndarray

    def fit(self, X: np.ndarray, y: np.ndarray) -> Self:
        self.params = optimize.curve_fit(lambda x, *b: self.model(b, x), X.T, y, self.start)[0]
        return self

    def predict(self, X: np.ndarray) -> np.ndarray:
        return self.model(self.params, X.T)


@dataclass
class LocalLinear:
    bandwidth: float

    def fit(self, X: np.ndarray, y: np.ndarray) -> Self:
        p = X.shape[1]
        self.smoother = sm.nonparametric.KernelReg(y, X, "c" * p, bw=[self.bandwidth] * p)
        return self

    def predict(self, X: np.ndarray) -> np.ndarray:
        return self.smoother.fit(X)[0]


@dataclass
class Lowess:
    span: float

    def fit(self, X: np.ndarray, y: np.ndarray) -> Self:
        self.curve = sm.nonparametric.lowess(y, X[:, 0], self.span)
        return self


def for_frame(peer: Any, X: Any, is_tree: bool) -> Any:
    text = nw.from_native(X).select(nw.selectors.string()).columns
    if not text and not isinstance(peer, Statsmodels | Summarised):
        return peer
    encoder = OrdinalEncoder() if is_tree else OneHotEncoder(drop="first", sparse_output=False)
    return make_pipeline(make_column_transformer((encoder, text), remainder="passthrough"), peer)


def name_of(peer: Any) -> str:
    inner = peer.model if isinstance(peer, Summarised) else peer
    name = (inner.kind if isinstance(inner, Statsmodels) else type(inner)).__name__
    return name + " on threads" * (getattr(peer, "n_jobs", None) == -1)
