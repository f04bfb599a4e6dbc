"""Where a linear estimator's statistics come from: its rows, sums taken in the fit, or a file."""

import zlib
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np

from jaxreg.estimators._host_rows import HostRows
from jaxreg.estimators._kept_rows import NeedsRowsError
from jaxreg.estimators._runtime import in_float64, raise_on_failure, to_numpy
from jaxreg.linear import Inference, LinearFit, inference, sufficient
from jaxreg.linear.scaling import Problem
from jaxreg.linear.sufficient import Sufficient
from jaxreg.losses import Loss

_COPIED_BYTES = 1 << 23


@dataclass
class Statistics:
    """Each is found when first asked for, so that `fit` does not pay for it."""

    fit: LinearFit  # of one target
    loss: Loss
    intercept: bool
    kept: HostRows | None = None
    fingerprint: list[int] | None = None  # of a kept X that is shared with the user
    sums: Sufficient | None = None
    by_covariance: dict[str, Inference] = field(default_factory=dict)
    known_singular_values: np.ndarray | None = None

    def keep(self, rows: HostRows, is_own: bool, problem: Problem | None) -> None:
        """Keep `rows`. A large X stays the user's, so what must outlast an edit is summed now.

        Args:
            is_own: Whether no one else holds X.
            problem: The rows' least-squares problem, if the fit has it at hand.
        """
        is_shared = not is_own and rows.X.nbytes > _COPIED_BYTES
        X = rows.X if is_own or is_shared else rows.X.copy()
        self.kept = HostRows(X, rows.Y.copy(), rows.weights.copy())
        if is_shared:
            problem = problem or rows.problem(self.intercept)
            self.sums = to_numpy(
                sufficient.of_rows(rows.with_spare_rows(), problem, self.fit, self.loss)
            )
            self.fingerprint = _fingerprint(rows, problem)

    def rows(self, what: str) -> HostRows:
        """The training rows, or an error that says that `what` needs them."""
        if self.kept is None:
            raise NeedsRowsError(what)
        if self._is_edited():
            raise ValueError(
                f"X was changed in place after the fit. {what} needs it, so fit again."
            )
        return self.kept

    def __getstate__(self) -> dict[str, Any]:
        """A pickle has its own copy of X, and another machine may round the sums otherwise."""
        return vars(self) | {"fingerprint": None, "kept": None if self._is_edited() else self.kept}

    @in_float64
    def _is_edited(self) -> bool:
        if self.kept is None or self.fingerprint is None:
            return False
        return self.fingerprint != _fingerprint(self.kept, self.kept.problem(self.intercept))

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

    def by_row(self, rows: HostRows) -> np.ndarray:
        """(rows, 3): each row's residual, leverage and leave-one-out residual."""
        return np.asarray(inference.by_row(self.fit, self._sums(), rows, self.intercept))

    def singular_values(self) -> np.ndarray:
        """Of the centred columns, with each row multiplied by the root of its weight."""
        if self.known_singular_values is None:
            scaling, triangle, *_ = self._sums()
            factor = triangle * scaling.spread[:-1] * scaling.weight**0.5
            values = np.linalg.svd(np.asarray(factor), compute_uv=False)
            self.known_singular_values = values[: self.kept.n_rows if self.kept else None]
        return self.known_singular_values

    def _sums(self) -> Sufficient:
        if self.sums is None:
            rows = self.rows("This statistic")
            problem = rows.problem(self.intercept)
            found = sufficient.of_rows(rows.with_spare_rows(), problem, self.fit, self.loss)
            self.sums = to_numpy(found)
        return self.sums


def _fingerprint(rows: HostRows, problem: Problem) -> list[int]:
    """Checksums of the columns' means and products, which a fit has anyway and an edit moves.

    Those are summed in a fixed order, so the same X gives the same bits. They skip rows of weight
    0, which are added here.
    """
    parts = *jax.tree.leaves(to_numpy(problem)), rows.X[rows.weights == 0]
    return [zlib.crc32(np.ravel(values).data) for values in parts]
