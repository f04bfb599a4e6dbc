"""Turn a column of any input into numbers, labels and gaps: X, y, weights and groups alike."""

from typing import Any

import numpy as np

from jaxreg._lazy import is_instance
from jaxreg.estimators._column_kinds import Column, Wanted


def read(values: Any, name: Any, wanted: Wanted = "either") -> tuple[Column, np.ndarray]:
    """What a series, array or list holds, and its (rows,) float64 values with NaN for each gap.

    A gap is NaN, None, null, NaT or a masked entry. Labels become codes from 0: levels keep a
    declared order and are otherwise sorted.

    Args:
        wanted: "numbers" takes text only where it spells a number. "labels" makes a level of
            every distinct value. "either" goes by the type of the values.
    """
    # Plain numbers hide no gaps and no labels, so a script that has only those never loads pandas.
    if type(values) is np.ndarray and values.dtype.kind in "biuf" and wanted != "labels":
        return Column(name), values.astype(np.float64, copy=False)
    from jaxreg.estimators import _series

    return _series.read(values, name, wanted)


def columns_of(table: Any) -> dict[Any, Any] | None:
    """The columns of a data frame of any library by name, or None for anything else."""
    if isinstance(table, np.ndarray | list | tuple):
        return None
    if is_instance(table, "pandas", "DataFrame") and table.columns.is_unique:
        return dict(table.items())
    import narwhals.stable.v2 as nw  # It refuses a name that two columns share.

    frame = nw.from_native(table, eager_only=True, pass_through=True)
    if not isinstance(frame, nw.DataFrame):
        return None
    return {series.name: series for series in frame.iter_columns()}
