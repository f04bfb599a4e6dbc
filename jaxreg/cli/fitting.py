"""The tasks that `jaxreg compare` gives its workers."""

from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxreg._numerics.blas import serial_blas
from jaxreg.cli.candidates import without_gaps
from jaxreg.cli.catalogue import MODELS
from jaxreg.estimators import _columns
from jaxreg.estimators._columns import Coded
from jaxreg.estimators._warnings import SimilarLevelWarning, gathered, on_resamples


def check(X: pd.DataFrame) -> Iterator[None]:
    """Give the warnings and errors that concern the table, and not one model."""
    columns, matrix = _columns.learn(X)
    columns.refuse_infinity(matrix)
    yield None


def held_out(
    name: str, seed: int, X: pd.DataFrame, y: np.ndarray, folds: np.ndarray, is_large: bool
) -> Iterator[np.ndarray]:
    """For each fold in turn, its rows' predictions by the model fitted to the other rows."""
    model, is_tree = MODELS[name].build(seed), MODELS[name].family == "tree"
    # Other workers need the cores, and only large factorisations gain by threads.
    blas = nullcontext() if is_large else serial_blas()
    with blas, gathered(SimilarLevelWarning), on_resamples():
        table = whole = Coded(*_columns.learn(X))
        for fold in range(folds.max() + 1):
            is_training = folds != fold
            if is_tree:
                table = whole.for_trees_on(is_training)
            elif np.isnan(whole.matrix).any():
                table = Coded(*_columns.learn(without_gaps(X, is_training)))
            # Weight 0 holds rows out, and keeps one shape, so that every fold shares a program.
            model.fit(table, y, is_training.astype(float))
            yield model.predict(Coded(table.columns, table.matrix[~is_training]))


def write_plots(
    tables: dict[str, pd.DataFrame], seed: int, y: np.ndarray, folder: Path
) -> Iterator[Path]:
    """Fit to all rows those of the models, each with its table, that have pictures, and draw."""
    import matplotlib

    matplotlib.use("agg")
    from jaxreg import plot

    drawings: dict[str, dict[str, Any]] = {
        "tree-cv": {"tree": plot.tree, "cp": plot.cp_curve},
        "bagged-trees": {"oob": plot.oob_curve, "importance": plot.importance},
        "lasso": {"lasso-path": plot.coefficient_path, "lasso-cv": plot.cv_curve},
        "linear": {"residuals": plot.diagnostics},
    }
    for name in filter(tables.__contains__, drawings):
        table = tables[name]
        if MODELS[name].family != "tree":
            table = without_gaps(table, np.ones(len(y), bool))
        with on_resamples():
            model = MODELS[name].build(seed).fit(table, y)
        for stem, draw in drawings[name].items():
            np.ravel(draw(model))[0].figure.savefig(path := folder / f"{stem}.png", dpi=120)
            yield path
