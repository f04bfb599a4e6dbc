"""What the tree estimators share: their settings and binned data."""

from typing import Any, NamedTuple

import jax
import numpy as np

from jaxreg._numerics.host_memory import aligned_copy
from jaxreg._numerics.indexing import ceil_divide, round_up
from jaxreg._numerics.inputs import check_choice
from jaxreg.estimators._base import Regressor, Training, check_integer, check_non_negative
from jaxreg.estimators._columns import Columns
from jaxreg.estimators._runtime import padded, training_size
from jaxreg.tree import binning, fitting
from jaxreg.tree.binning import Binned, MaxBins
from jaxreg.tree.grow.plan import Limits
from jaxreg.tree.layout import STRIP
from jaxreg.tree.model import NO_LIMIT
from jaxreg.tree.stages import MISSING_RULES, Missing

_SMALLEST_TABLE = 2048


class Sample(NamedTuple):
    """Training data on the device, padded with rows of weight 0."""

    bins: Binned
    y: jax.Array
    weights: jax.Array


class TreeRegressor(Regressor):
    max_bins: MaxBins
    missing: Missing

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _check_queries(self, X: Any) -> tuple[np.ndarray, bool]:
        """The matrix, and whether routing must allow for gaps, as it always does with levels."""
        self._check_fitted()
        matrix = self._columns.encode(X, type(self).__name__)
        has_levels = self._columns.named and any(unordered_levels(self._columns))
        return matrix, _has_gaps(self._columns, matrix) or has_levels

    @property
    def _missing_rule(self) -> np.int32:
        return np.int32(MISSING_RULES.index(self.missing))

    def _sample(self, training: Training, max_bins: MaxBins) -> Sample:
        check_choice("missing", self.missing, MISSING_RULES)
        has_gaps = _has_gaps(training.columns, training.X)
        n_levels = unordered_levels(training.columns)
        if has_gaps:
            # A label that only rows of weight 0 carry became a gap. Routing by levels handles that
            # anyway, and resamples of one table then share a program.
            gaps, is_numeric = np.isnan(training.X), np.array(n_levels) == 0
            has_gaps = bool(gaps[:, is_numeric].any() or gaps[training.weights > 0].any())
        size = training_size(len(training.y))
        X, y, weights = (
            padded(values, size) for values in (training.X, training.y, training.weights)
        )
        used = aligned_copy(training.weights > 0, size)
        return Sample(binning.bin_checked(X, used, n_levels, max_bins, has_gaps), y, weights)


def unordered_levels(columns: Columns) -> tuple[int, ...]:
    """The core's `n_levels`. Ordered levels are cut like numbers, by their codes."""
    return tuple(
        with_spare_levels(len(column.levels))
        if column.kind == "category" and not column.is_ordered
        else 0
        for column in columns.items
    )


def with_spare_levels(n_levels: int) -> int:
    """Spare levels cost nothing, and let similar tables share a compiled program."""
    return round_up(ceil_divide(n_levels + 1, STRIP), 4) * STRIP - 1


def _has_gaps(columns: Columns, matrix: np.ndarray) -> bool:
    if has_gaps := not np.isfinite(matrix).all():
        columns.refuse_infinity(matrix)
    return has_gaps


def checked_limits(cp: Any, max_depth: Any, min_split: Any, min_leaf: Any) -> Limits:
    """The settings, in fixed dtypes so that no value recompiles."""
    cp, *sizes, _ = fitting.make_limits(
        check_non_negative("cp", cp),
        None if max_depth is None else check_integer("max_depth", max_depth, 0),
        check_integer("min_samples_split", min_split, 1),
        None if min_leaf is None else check_integer("min_samples_leaf", min_leaf, 1),
    )
    depth, split, leaf = (np.int32(min(size, NO_LIMIT // 4)) for size in sizes)
    return Limits(np.float64(min(cp, 1e100)), depth, split, leaf, None)


def table_size(n_nodes: Any, capacity: int = NO_LIMIT, steps_per_doubling: int = 1) -> int:
    """The rows to keep of a node table, of which the first `n_nodes` are in use."""
    return min(max(round_up(int(np.max(n_nodes)), steps_per_doubling), _SMALLEST_TABLE), capacity)


def shares(gains: np.ndarray) -> np.ndarray:
    return gains / gains.sum() if gains.any() else gains
