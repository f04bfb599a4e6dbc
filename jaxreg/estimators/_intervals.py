"""Student intervals for estimates, means and new observations."""

from numbers import Real
from typing import Any

import numpy as np

from jaxreg._numerics.inputs import check_choice


def tails(level: float) -> np.ndarray:
    """The shares below an interval's two limits."""
    if not isinstance(level, Real) or not 0 < level < 1:
        raise ValueError(f"level={level!r} is invalid. Give a share between 0 and 1, such as 0.95.")
    return np.array([1 - level, 1 + level]) / 2


def interval(centre: np.ndarray, se: np.ndarray, df: Any, level: float) -> np.ndarray:
    from scipy.special import stdtrit  # The quantiles of t. scipy.stats is slow to import.

    return centre[:, None] + np.outer(se, stdtrit(df, tails(level)))


def band_error(kind: str, se: np.ndarray, sigma: Any, relative_weights: Any) -> np.ndarray:
    """The mean's standard error, or with it that of a new y.

    `sigma` is the noise of a typical training row. A row of k times its weight has 1 / k of its
    variance.
    """
    check_choice("kind", kind, ("prediction", "confidence"))
    if kind == "confidence":
        return se
    with np.errstate(divide="ignore"):
        return np.hypot(se, sigma / np.sqrt(relative_weights))
