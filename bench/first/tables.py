"""The tables that the scripts read, as files in the folder where they run."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

from bench import data

N_ROWS = 1500
OTHER_ROWS = 1480, 1523, 1461, 1509, 1492  # for later runs, in turn
_MOST_ROWS = max(OTHER_ROWS)
_AMES_COLUMNS = [
    "Gr_Liv_Area",
    "Year_Built",
    "Lot_Area",
    "Lot_Frontage",
    "Year_Remod_Add",
    "Mas_Vnr_Area",
    "Total_Bsmt_SF",
    "First_Flr_SF",
    "Full_Bath",
    "TotRms_AbvGrd",
    "Fireplaces",
    "Garage_Cars",
    "Wood_Deck_SF",
    "Open_Porch_SF",
]


def _synthetic() -> tuple[np.ndarray, np.ndarray]:
    """Gaussian columns, of which three matter."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(_MOST_ROWS, len(_AMES_COLUMNS)))
    return X, np.exp(X[:, 0] / 2) + X[:, 1] + np.sin(X[:, 2]) + rng.normal(size=_MOST_ROWS) / 2


def _ames() -> tuple[np.ndarray, np.ndarray]:
    """House prices, with skewed, tied and correlated columns in their own units."""
    sales = data.ames()
    rows = np.random.default_rng(0).permutation(len(sales.y))[:_MOST_ROWS]
    return sales.X[_AMES_COLUMNS].to_numpy(float)[rows], sales.y[rows]


TABLES: dict[str, Callable[[], tuple[np.ndarray, np.ndarray]]] = {
    "synthetic": _synthetic,
    "ames": _ames,
}


def write(name: str, folder: Path) -> None:
    """Write `1500.npy` and `1500.csv`, and the same for the other numbers of rows.

    The last column is y. It has a standard deviation of 1, so that one penalty suits every table.
    """
    X, y = TABLES[name]()
    frame = pd.DataFrame(X).add_prefix("x").assign(target=y / y.std())
    for n_rows in (N_ROWS, *OTHER_ROWS):
        np.save(folder / f"{n_rows}.npy", np.ascontiguousarray(frame[:n_rows]))
        frame[:n_rows].to_csv(folder / f"{n_rows}.csv", index=False)
