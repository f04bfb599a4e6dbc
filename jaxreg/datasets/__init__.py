"""Example data. `NOTICE.md` in this folder gives its sources and their terms."""

from importlib.resources import files

import pandas as pd

__all__ = ["load_ames"]


def load_ames() -> pd.DataFrame:
    """2,930 house sales in Ames, Iowa, from 2006 to 2010 (De Cock, 2011).

    There are 80 predictors, the target `Sale_Price`, and the boolean `is_train`, which marks a
    70/30 split and is no predictor.
    """
    with files(__name__).joinpath("ames.csv").open("rb") as file:
        # "None" is a level here, not a gap.
        return pd.read_csv(file, keep_default_na=False, na_values=[""], dtype={"is_train": bool})
