"""How any model's predictions depend on one column."""

import difflib
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from jaxreg.plot._style import BLUE, GREY, axes, shortened

_N_POINTS, _MOST_LEVELS, _MOST_ROWS = 40, 20, 500


def partial_dependence(
    model: Any, X: Any, column: Any, *, n_curves: int = 0, ax: Axes | None = None
) -> Axes:
    """The mean prediction as `column`, a name or a position, is set to each value in turn.

    `model` is anything with `predict`. The mean is over up to 500 evenly spaced rows of X, and
    `n_curves` of them are drawn too. Of labels, the 20 commonest are shown.
    """
    frame = nw.from_native(X, eager_only=True, pass_through=True)
    is_frame = isinstance(frame, nw.DataFrame)
    if is_frame and not isinstance(X, pd.DataFrame):
        X = pd.DataFrame({series.name: series.to_numpy() for series in frame.iter_columns()})
    table = X if is_frame else pd.DataFrame(np.asarray(X, float))
    name = _name_of(table, column)
    known, is_numeric = table[name].dropna(), table[name].dtype.kind in "iufmM"
    if known.empty:
        raise ValueError(f"Column {name!r} is empty. Choose another.")
    if is_numeric:
        grid = known.quantile(
            np.linspace(0.01, 0.99, _N_POINTS), interpolation="nearest"
        ).drop_duplicates()
    else:
        grid = known.drop_duplicates()
        grid = grid[grid.isin(known.value_counts().index[:_MOST_LEVELS])]
    rows = np.unique(np.linspace(0, len(table) - 1, _MOST_ROWS).astype(int))
    varied = table.iloc[np.tile(rows, len(grid))].reset_index(drop=True)
    varied[name] = grid.repeat(len(rows)).reset_index(drop=True)
    predicted = model.predict(varied if is_frame else varied.to_numpy())
    curves = np.asarray(predicted).reshape(len(grid), len(rows))

    ax, mean, label = (
        axes(ax),
        curves.mean(axis=1),
        shortened(str(name if is_frame else f"x{name}"), 60),
    )
    shown = curves[:, np.linspace(0, len(rows) - 1, n_curves).astype(int)]
    if is_numeric:
        ax.plot(grid, shown, color=GREY, lw=0.5, alpha=0.4)
        ax.plot(grid, mean, color=BLUE, lw=2)
        ax.set_xlabel(label, parse_math=False)
        ax.set_ylabel("Mean prediction")
        return ax
    places = np.argsort(np.argsort(mean))
    ax.plot(shown, places, "|", color=GREY, alpha=0.4)
    ax.plot(mean, places, "o", color=BLUE)
    ax.set_yticks(places, [shortened(str(level), 40) for level in grid], parse_math=False)
    ax.set_ylabel(label, parse_math=False)
    ax.set_xlabel("Mean prediction")
    ax.grid(axis="y", alpha=0.3)
    return ax


def _name_of(table: pd.DataFrame, column: Any) -> Any:
    if column in table:
        return column
    if isinstance(column, int) and 0 <= column < table.shape[1]:
        return table.columns[column]
    nearest = difflib.get_close_matches(str(column), list(map(str, table.columns)), cutoff=0)
    raise ValueError(f"X has no column {column!r}. The closest names are {', '.join(nearest)}.")
