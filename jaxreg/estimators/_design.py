"""One-hot encode categorical columns for models that take only numbers."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from jaxreg._numerics.indexing import round_up
from jaxreg.estimators._columns import Columns, listed

Contrasts = Literal["always", "two levels", "never"]
UNSEEN = -1.0
_LARGEST_DESIGN = 8 << 30  # bytes
_FEWEST_PADDED = 32


@dataclass(frozen=True)
class Design:
    columns: Columns
    first_levels: tuple[int, ...]  # per column: 1 if its first level is the reference
    level_shares: tuple[np.ndarray | None, ...]  # of the training weight

    @property
    def sources(self) -> list[tuple[Any, str]]:
        """Each encoded column's source and its own name."""
        return [
            (column.name, name)
            for column, first in zip(self.columns.items, self.first_levels, strict=True)
            for name in (
                [f"{column.name}_{level}" for level in column.levels[first:]]
                if column.kind == "category"
                else [str(column.name)]
            )
        ]

    @property
    def width(self) -> int:
        if not self.columns.named:
            return len(self.level_shares)
        n_values = sum(1 if shares is None else len(shares) for shares in self.level_shares)
        return n_values - sum(self.first_levels)

    @property
    def names(self) -> list[str]:
        return [name for _, name in self.sources]

    def expand(self, codes: np.ndarray, *, pad: bool = False) -> np.ndarray:
        """A label that training never saw counts as the average level.

        Resamples lack different rare levels. `pad` adds columns of 0, so that they share programs.
        """
        if not self.columns.named or all(shares is None for shares in self.level_shares):
            return codes
        refuse_gaps(self.columns, codes)
        width = self.width
        if 8 * len(codes) * width > _LARGEST_DESIGN:
            longest = max(self.columns.items, key=lambda column: len(column.levels))
            raise MemoryError(
                f"One-hot encoding gives {len(codes):,} x {width:,} values, or "
                f"{len(codes) * width / 2**27:.0f} GiB. "
                f"Drop {longest.name!r}, which has {len(longest.levels):,} levels, or merge its "
                "rare ones."
            )
        matrix, start = np.zeros((len(codes), _padded_width(width) if pad else width)), 0
        for values, first, shares in zip(
            codes.T, self.first_levels, self.level_shares, strict=True
        ):
            if shares is None:
                matrix[:, start] = values
                start += 1
                continue
            block = matrix[:, start : start + len(shares[first:])]
            rows = np.flatnonzero(values >= first)
            block[rows, values[rows].astype(int) - first] = 1
            block[values == UNSEEN] = shares[first:]
            start += block.shape[1]
        return matrix

    def per_column(self, setting: Any, name: str, default: Any) -> np.ndarray:
        """A setting given once, per encoded column, or by the name of a column or of a level's."""
        if setting is None or isinstance(setting, float | int):
            return np.full(self.width, default if setting is None else setting, float)
        sources = self.sources
        if isinstance(setting, Mapping):
            if unknown := [
                key for key in setting if key not in {n for pair in sources for n in pair}
            ]:
                raise ValueError(
                    f"{name} names {listed(unknown)}, but the columns are {listed(self.names)}."
                )
            setting = [setting.get(own, setting.get(source)) for source, own in sources]
        if np.ndim(setting) == 0:
            setting = [setting] * len(sources)
        if np.shape(setting) != (len(sources),):
            raise ValueError(
                f"{name} has shape {np.shape(setting)}. "
                f"Give a number, one for each of the {len(sources)} encoded columns, or a dict "
                "by name."
            )
        return np.array([default if value is None else value for value in setting], float)


def _padded_width(width: int) -> int:
    return width if width < _FEWEST_PADDED else round_up(width, 8)


def learn(
    columns: Columns,
    codes: np.ndarray,
    weights: np.ndarray,
    *,
    contrasts: Contrasts,
    intercept: bool,
) -> Design:
    """`contrasts` says which columns drop their first level. One keeps it if there is no intercept.

    Two dummies for two levels would halve a ridge penalty, and leave a lasso's split arbitrary.
    """
    if not columns.named:
        return Design(columns, (0,) * len(columns.items), (None,) * len(columns.items))
    firsts: list[int] = []
    shares: list[np.ndarray | None] = []
    has_constant = intercept
    for column, values in zip(columns.items, codes.T, strict=True):
        is_category = column.kind == "category"
        drops = contrasts == "always" or (contrasts == "two levels" and len(column.levels) == 2)
        firsts.append(int(is_category and drops and has_constant))
        has_constant |= is_category
        known = values >= 0 if is_category else None
        shares.append(
            None
            if known is None
            else np.bincount(values[known].astype(int), weights[known], len(column.levels))
            / weights.sum()
        )
    return Design(columns, tuple(firsts), tuple(shares))


def refuse_gaps(columns: Columns, codes: np.ndarray) -> None:
    if not np.isfinite(codes).all():
        columns.refuse_infinity(codes)
        row, column = np.argwhere(np.isnan(codes))[0]
        raise ValueError(
            f"X contains NaN in column {columns.names[column]!r}, first at row {row}. "
            "Fill the gaps, as with SimpleImputer, or drop those rows. Only trees take gaps."
        )
