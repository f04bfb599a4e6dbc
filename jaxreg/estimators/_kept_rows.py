"""Training rows that a model keeps for statistics that it finds on demand."""

import numpy as np

_COPIED_BYTES = 1 << 23
_SAMPLED = 1024


class KeptMatrix:
    """A copy of a small X. A large one is shared with the user, and checked for changes."""

    def __init__(self, X: np.ndarray) -> None:
        self._X = X.copy() if X.nbytes <= _COPIED_BYTES else X
        self._sample = self._sampled().copy()

    def _sampled(self) -> np.ndarray:
        X = self._X
        return X[:: max(len(X) // _SAMPLED, 1), :_SAMPLED] if X.nbytes > _COPIED_BYTES else X[:0]

    @property
    def values(self) -> np.ndarray:
        if not np.array_equal(self._sample, self._sampled(), equal_nan=True):
            raise ValueError("X was changed in place after the fit, and this needs it. Fit again.")
        return self._X
