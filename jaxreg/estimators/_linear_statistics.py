"""Where a linear estimator's statistics come from: its rows, sums taken in the fit, or a file."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

import jax
import numpy as np

from jaxreg.estimators._host_rows import HostRows
from jaxreg.estimators._kept_rows import KeptMatrix, NeedsRowsError, checksum
from jaxreg.estimators._runtime import in_float64, raise_on_failure, to_numpy
from jaxreg.linear import Inference, LinearFit, inference, sufficient
from jaxreg.linear.scaling import Problem
from jaxreg.linear.sufficient import Sufficient
from jaxreg.losses import Loss


@dataclass
class Statistics:
    """Each is found when first asked for, so that `fit` does not pay for it."""

    fit: LinearFit  # of one target
    loss: Loss
    intercept: bool
    kept: tuple[KeptMatrix, np.ndarray, np.ndarray] | None = None  # X, (rows, 1) y and weights
    by_covariance: dict[str, Inference] = field(default_factory=dict)
    known_singular_values: np.ndarray | None = None
    sums: Sufficient | None = None

    def keep(self, rows: HostRows, is_own: bool, problem: Problem | None) -> None:
        """Keep `rows`. A large X stays the user's, so what must outlast an edit is summed now.

        Args:
            is_own: Whether no one else holds X.
            problem: The rows' least-squares problem, if the fit has it at hand.
        """
        Y, weights = rows.Y.copy(), rows.weights.copy()
        if is_own or not KeptMatrix.would_share(rows.X):
            self.kept = KeptMatrix(rows.X, is_own), Y, weights
            return
        problem = problem or rows.problem(self.intercept)
        self.sums = to_numpy(sufficient.of_rows(rows, problem, self.fit, self.loss))
        fingerprint = partial(_fingerprint, Y, weights, self.intercept)
        self.kept = KeptMatrix(rows.X, False, fingerprint, fingerprint(rows.X, problem)), Y, weights

    def rows(self, what: str) -> HostRows:
        if self.kept is None:
            raise NeedsRowsError(what)
        return HostRows(self.kept[0].values, *self.kept[1:])

    def inference(self, cov: str) -> Inference:
        """Without the results that have one value per row."""
        known, arguments = self.by_covariance, (self.loss, self.intercept)
        if "classical" not in known:
            known["classical"] = to_numpy(inference.classical(self.fit, self._sums(), *arguments))
        raise_on_failure(known["classical"].status)
        if cov not in known:
            rows = self.rows(f"The {cov} covariance")
            known |= to_numpy(inference.sandwiches(self.fit, self._sums(), rows, *arguments))
        return known[cov]

    def by_row(self, rows: HostRows) -> Inference:
        """The classical inference with those results, padded."""
        X, Y, weights = rows.whole()
        found = inference.from_rows(
            self.fit, X, Y[:, 0], weights, self.loss, self.intercept, "classical"
        )
        raise_on_failure(found.status)
        return to_numpy(found)

    def singular_values(self) -> np.ndarray:
        """Of the centred columns, with each row multiplied by the root of its weight."""
        if self.known_singular_values is None:
            scaling, triangle, _ = self._sums()
            factor = triangle * scaling.spread[:-1] * scaling.weight**0.5
            assert self.kept is not None
            values = np.linalg.svd(np.asarray(factor), compute_uv=False)
            self.known_singular_values = values[: len(self.kept[1])]
        return self.known_singular_values

    def _sums(self) -> Sufficient:
        if self.sums is None:
            rows = self.rows("This statistic")
            found = sufficient.of_rows(rows, rows.problem(self.intercept), self.fit, self.loss)
            self.sums = to_numpy(found)
        return self.sums


@in_float64
def _fingerprint(
    Y: np.ndarray, weights: np.ndarray, intercept: bool, X: np.ndarray, problem: Any = None
) -> list[Any]:
    """The means and products of the columns, which a fit has anyway and which any edit moves.

    They are summed in a fixed order, so the same X gives the same bits. They skip rows of weight 0.
    """
    problem = problem or HostRows(X, Y, weights).problem(intercept)
    sums = (np.atleast_2d(values) for values in jax.tree.leaves(to_numpy(problem)))
    return [*map(checksum, sums), checksum(X[weights == 0])]
