"""What the estimators that take only numbers share."""

from typing import Any, NamedTuple

import numpy as np

from jaxreg.estimators import _design
from jaxreg.estimators._base import Regressor
from jaxreg.estimators._design import UNSEEN, Contrasts, Design


class Encoded(NamedTuple):
    design: Design
    X: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    groups: np.ndarray | None


class NumericRegressor(Regressor):
    _design: Design

    def _encode_training(
        self,
        X: Any,
        y: Any,
        sample_weight: Any,
        groups: Any = None,
        *,
        contrasts: Contrasts = "never",
        intercept: bool = True,
        check_gaps: bool = True,
        pad: bool = False,
    ) -> Encoded:
        """Without `check_gaps`, the caller's own sums must find them."""
        columns, codes, y, weights, groups = self._check_training(
            X, y, sample_weight, groups, unseen=UNSEEN
        )
        design = _design.learn(columns, codes, weights, contrasts=contrasts, intercept=intercept)
        matrix = design.expand(codes, pad=pad)
        if check_gaps or not weights.all():  # Sums skip rows of weight 0.
            _design.refuse_gaps(columns, codes)
        return Encoded(design, matrix, y, weights, groups)

    def _encoded(self, X: Any, *, check_gaps: bool = True) -> np.ndarray:
        self._check_fitted()
        codes = self._columns.encode(X, type(self).__name__, unseen=UNSEEN)
        if check_gaps:
            _design.refuse_gaps(self._columns, codes)
        return self._design.expand(codes)
