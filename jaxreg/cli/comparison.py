"""`jaxreg compare`: cross-validate the models, rank them, and draw them."""

import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from rich import box
from rich.console import Console
from rich.progress import Progress
from rich.table import Table
from sklearn.model_selection import KFold

from jaxreg.cli.candidates import candidates, without_gaps
from jaxreg.estimators._runtime import in_float64
from jaxreg.estimators._warnings import on_resamples
from jaxreg.estimators.stacking import blend
from jaxreg.selection.validation import squared_error


class Score(NamedTuple):
    rmse: float
    standard_error: float
    seconds: float
    model: str


def cross_validate(
    X: pd.DataFrame, y: np.ndarray, n_folds: int, seed: int
) -> tuple[list[Score], list[str]]:
    """The scores, best first, and notes on the stack and on the models left out."""
    if n_folds > len(y):
        raise ValueError(
            f"{n_folds} folds need as many rows, but there are {len(y)}. Lower --folds."
        )
    folds = list(KFold(n_folds, shuffle=True, random_state=seed).split(y))
    models, notes = candidates(X, len(folds[0][0]), seed)
    scores, held_out = [], {}
    with (
        Progress(console=Console(stderr=True), transient=True) as progress,
        on_resamples(),
    ):
        task = progress.add_task("", total=len(models) * n_folds)
        for name, (model, takes_gaps) in models.items():
            progress.update(task, description=name)
            predictions, start = np.empty_like(y), time.perf_counter()
            for _, test in folds:
                # Weight 0 holds rows out, and keeps one shape, so that every fold shares a program.
                weights = np.ones(len(y))
                weights[test] = 0
                table = X if takes_gaps else without_gaps(X, weights > 0)
                predictions[test] = model.fit(table, y, weights).predict(table.iloc[test])
                progress.advance(task)
            scores.append(Score(*_rmse(predictions, y), time.perf_counter() - start, name))
            held_out[name] = predictions
    stack, weights_note = _stack(held_out, y, folds)
    return sorted([*scores, stack]), [weights_note, *notes]


@in_float64
def _stack(
    held_out: dict[str, np.ndarray], y: np.ndarray, folds: list[tuple[np.ndarray, np.ndarray]]
) -> tuple[Score, str]:
    """Each fold is blended by weights from the other folds, so no model is fitted again."""
    members, start = np.column_stack(list(held_out.values())), time.perf_counter()
    predictions = np.empty_like(y)
    for train, test in folds:
        predictions[test] = members[test] @ blend(members, y, np.bincount(train, minlength=len(y)))
    shares = sorted(zip(blend(members, y, np.ones(len(y))), held_out, strict=True), reverse=True)
    parts = "; ".join(f"{name} {share:.2f}" for share, name in shares if share > 0)
    score = Score(*_rmse(predictions, y), time.perf_counter() - start, "Stack of these")
    return score, f"The stack's weights: {parts}."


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

    drawings: dict[str, dict[str, Any]] = {
        "Tree, pruned by cross-validation": {"tree": plot.tree, "cp": plot.cp_curve},
        "Bagged trees": {"oob": plot.oob_curve, "importance": plot.importance},
        "Lasso": {"lasso-path": plot.coefficient_path, "lasso-cv": plot.cv_curve},
        "Least squares": {"residuals": plot.diagnostics},
    }
    paths = []
    for name, (model, takes_gaps) in candidates(X, len(X), seed)[0].items():
        if name in drawings:
            with on_resamples():
                model.fit(X if takes_gaps else without_gaps(X, np.ones(len(X), bool)), y)
            for stem, draw in drawings[name].items():
                paths.append(folder / f"{stem}.png")
                np.ravel(draw(model))[0].figure.savefig(paths[-1], dpi=120)
    return paths
