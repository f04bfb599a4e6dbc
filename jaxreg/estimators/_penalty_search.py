"""Choose a penalty by its held-out error, on a grid that grows until the best is inside it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jaxreg._numerics.resampling import select_simplest
from jaxreg._numerics.status import Status
from jaxreg.estimators._base import check_integer
from jaxreg.linear.model import LinearFit

_MOST_DECADES = 16
_SAME_ERROR = 1e-7  # a relative difference that counts as none
# Errors from moments are rounded at about 1e-15 of the largest. Ties are judged well above that,
# so that rounding does not choose the penalty.
_NO_ERROR = 1e-12


class Curve(NamedTuple):
    """Errors along descending alphas. `detail` has further arrays with one row per alpha."""

    alphas: np.ndarray
    error: np.ndarray
    standard_error: np.ndarray
    detail: dict[str, np.ndarray]

    def best(self, rule: str = "min") -> int:
        return int(select_simplest(self.error, self.standard_error, rule))

    def first_tied(self) -> int:
        """The strongest penalty whose error is the least, but for rounding."""
        negligible = _NO_ERROR * self.error[np.isfinite(self.error)].max(initial=0)
        return int(np.argmax(self.error <= self.error.min() * (1 + _SAME_ERROR) + negligible))

    def levelled(self) -> "Curve":
        """The curve with such ties made exact, so that the strongest of them is the best."""
        return self._replace(error=np.maximum(self.error, self.error[self.first_tied()]))

    def rows(self, index: Any) -> "Curve":
        detail = {name: values[index] for name, values in self.detail.items()}
        return Curve(self.alphas[index], self.error[index], self.standard_error[index], detail)


def _joined(a: Curve, b: Curve) -> Curve:
    detail = {name: np.concatenate([a.detail[name], b.detail[name]]) for name in a.detail}
    alphas, error, spread = (np.concatenate(pair) for pair in zip(a[:3], b[:3], strict=True))
    return Curve(alphas, error, spread, detail)


def given_alphas(alphas: Any) -> np.ndarray:
    values = np.atleast_1d(np.asarray(alphas, float))
    if values.ndim != 1 or not len(values) or not np.all((values >= 0) & np.isfinite(values)):
        raise ValueError(f"alphas={alphas!r} is invalid. Give a count, or penalties of 0 or more.")
    return np.sort(values)[::-1]


def search(
    evaluate: Callable[[np.ndarray], Curve],
    top: float,
    ratio: float,
    n_alphas: Any,
    *,
    extend_up: bool,
    reach: float = np.inf,
) -> Curve:
    """Start from `top` down to `ratio * top`, and add as many again wherever the best is at an end.

    It goes down to `reach` in any case. Where the error only levels off, the grid stops there,
    and ties go to the stronger penalty.
    """
    n_alphas = check_integer("alphas", n_alphas, 1)
    curve = evaluate(top * np.geomspace(1, ratio, n_alphas))
    steps = ratio ** (np.arange(1, n_alphas + 1) / max(n_alphas - 1, 1))

    while (
        extend_up
        and curve.error[0] < curve.error[1:].min(initial=np.inf) * (1 - _SAME_ERROR)
        and curve.alphas[0] < top * 10**_MOST_DECADES
    ):
        curve = _joined(evaluate(curve.alphas[0] / steps[::-1]), curve)
    n_first = len(curve.alphas)
    margin = max(n_alphas // 10, 1)
    while (
        curve.first_tied() >= len(curve.alphas) - margin or curve.alphas[-1] > reach
    ) and curve.alphas[-1] > top / 10**_MOST_DECADES:
        curve = _joined(curve, evaluate(curve.alphas[-1] * steps))
    return curve.rows(slice(max(n_first, curve.first_tied() + 1 + 2 * margin))).levelled()


def fold_curve(alphas: np.ndarray, errors: np.ndarray, **detail: np.ndarray) -> Curve:
    """From (alphas, folds) errors."""
    n_folds = errors.shape[1]
    spread = errors.std(axis=1) / np.sqrt(max(n_folds - 1, 1))
    return Curve(alphas, errors.mean(axis=1), spread, detail | {"by_fold": errors})


def worst_status(fits: list[LinearFit]) -> Any:
    return next(
        (fit.status for fit in fits if fit.status not in (Status.OK, Status.RANK_DEFICIENT)),
        Status.OK,
    )
