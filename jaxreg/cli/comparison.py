"""`jaxreg compare`: cross-validate the models, rank them, and draw them."""

import time
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from rich import box
from rich.console import Console
from rich.progress import Progress
from rich.table import Table
from sklearn.dummy import DummyRegressor
from sklearn.model_selection import KFold

from jaxreg.estimators import BaggedTrees, RegressionTree, RegressionTreeCV, UnseenLevelWarning
from jaxreg.estimators._runtime import in_float64
from jaxreg.selection.validation import squared_error


class Score(NamedTuple):
    rmse: float
    standard_error: float
    seconds: float
    model: str


def models(seed: int) -> dict[str, Any]:
    return {
        "Mean (baseline)": DummyRegressor(),
        "Tree, cp = 0.01": RegressionTree(),
        "Tree, pruned by cross-validation": RegressionTreeCV(random_state=seed),
        "Bagged trees": BaggedTrees(random_state=seed),
        "Random forest": BaggedTrees(max_features=1 / 3, random_state=seed),
    }


def cross_validate(X: pd.DataFrame, y: np.ndarray, n_folds: int, seed: int) -> list[Score]:
    if n_folds > len(y):
        raise ValueError(
            f"{n_folds} folds need as many rows, but there are {len(y)}. Lower --folds."
        )
    folds = list(KFold(n_folds, shuffle=True, random_state=seed).split(y))
    X = X.astype({name: "category" for name in X if X[name].dtype.kind == "O"})
    candidates, scores = models(seed), []
    with (
        Progress(console=Console(stderr=True), transient=True) as progress,
        warnings.catch_warnings(),
    ):
        # Rare labels are bound to fall outside some fold's training rows.
        warnings.simplefilter("ignore", UnseenLevelWarning)
        task = progress.add_task("", total=len(candidates) * n_folds)
        for name, model in candidates.items():
            progress.update(task, description=name)
            predictions, start = np.empty_like(y), time.perf_counter()
            for _, test in folds:
                # Weight 0 holds rows out, and keeps one shape, so that every fold shares a program.
                weights = np.ones(len(y))
                weights[test] = 0
                predictions[test] = model.fit(X, y, sample_weight=weights).predict(X.iloc[test])
                progress.advance(task)
            scores.append(Score(*_rmse(predictions, y), time.perf_counter() - start, name))
    return sorted(scores)


@in_float64
def _rmse(predictions: np.ndarray, y: np.ndarray) -> tuple[float, float]:
    """The RMSE and, by the delta method, its standard error."""
    mse, standard_error = map(float, squared_error(predictions, y, np.ones_like(y)))
    return mse**0.5, standard_error / (2 * mse**0.5) if mse else 0.0


def as_table(scores: list[Score], target: str) -> Table:
    table = Table("Rank", "Model", title=f"Cross-validated error in {target}", box=box.SIMPLE_HEAD)
    for heading in ("RMSE", "SE", "Time (s)"):
        table.add_column(heading, justify="right")
    smallest = min((score.rmse for score in scores if score.rmse > 0), default=1)
    decimals = 3 - int(np.floor(np.log10(smallest)))
    spec = f",.{max(decimals, 0)}f" if decimals <= 8 else ".3e"
    for rank, score in enumerate(scores, 1):
        numbers = (
            format(score.rmse, spec),
            format(score.standard_error, spec),
            f"{score.seconds:.1f}",
        )
        table.add_row(str(rank), score.model, *numbers)
    return table


def write_plots(X: pd.DataFrame, y: np.ndarray, seed: int, folder: Path) -> list[Path]:
    """Fit to all rows and draw."""
    import matplotlib

    matplotlib.use("agg")
    from jaxreg import plot

    pruned = RegressionTreeCV(random_state=seed).fit(X, y)
    bagged = BaggedTrees(random_state=seed).fit(X, y)
    pictures = {
        folder / "tree.png": plot.tree(pruned),
        folder / "cp.png": plot.cp_curve(pruned),
        folder / "oob.png": plot.oob_curve(bagged),
        folder / "importance.png": plot.importance(bagged),
    }
    for path, ax in pictures.items():
        figure: Any = ax.figure
        figure.savefig(path, dpi=120)
    return list(pictures)
