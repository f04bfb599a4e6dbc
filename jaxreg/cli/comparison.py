"""`jaxreg compare`: cross-validate the models in the workers, and score each as it finishes."""

from collections.abc import Iterator, Sequence
from importlib import import_module
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
import pandas as pd

from jaxreg.cli.candidates import candidates
from jaxreg.cli.catalogue import MODELS
from jaxreg.cli.ranking import Row
from jaxreg.cli.workers import Event, Task, Workers
from jaxreg.estimators._blending import blend
from jaxreg.estimators._dealing import shuffled_folds

_BASELINE, _STACK = "Mean (baseline)", "Stack of these"
# A model is stopped early if even at its best pace it would need this many times the limit.
_HOPELESS = 2


class Comparison:
    """The models' errors on the same shuffled folds of one table."""

    def __init__(
        self,
        workers: Workers,
        X: pd.DataFrame,
        y: np.ndarray,
        n_folds: int,
        seed: int,
        asked: Sequence[str] = (),
        all_levels: bool = False,
    ) -> None:
        if n_folds > len(y):
            raise ValueError(
                f"{n_folds} folds need as many rows, but there are {len(y)}. Lower --folds."
            )
        self._workers, self._X, self._y, self._n_folds, self._seed = workers, X, y, n_folds, seed
        self._folds = shuffled_folds(len(y), n_folds, np.random.RandomState(seed))
        self._models, self.notes = candidates(X, int(np.sum(self._folds > 0)), asked, all_levels)
        self.n_steps = len(self._models) * n_folds
        self._held_out: dict[str, np.ndarray] = {}  # (rows,) predictions, by a finished model

    def rows(self, time_limit: float) -> Iterator[Row | None]:
        """The baseline, each model as it ends, and their stack. None marks one fold's end."""
        y, folds = self._y, self._folds
        import_module("scipy.optimize")  # for the stack, while the workers are still importing
        self._workers.results(_task("check", self._X))
        baseline = np.array([y[folds != fold].mean() for fold in range(self._n_folds)])[folds]
        yield Row(_BASELINE, 0, *_rmse(baseline, y))
        yield from self._model_rows(time_limit)
        if len(self._held_out) > 1:
            # In a fixed order, so that the shares do not depend on which model finished first.
            finished = filter(self._held_out.__contains__, MODELS)
            members = {MODELS[name].title: self._held_out[name] for name in finished}
            yield self._stack_row({_BASELINE: baseline} | members)

    def write_plots(self, folder: Path) -> list[Path]:
        """Draw the models that finished."""
        tables = {name: self._models[name].X for name in self._held_out}
        arguments = tables, self._seed, self._y, folder.resolve()
        return [
            folder / path.name for path in self._workers.results(_task("write_plots", *arguments))
        ]

    def _model_rows(self, time_limit: float) -> Iterator[Row | None]:
        tasks = []
        for name, (X, is_large) in self._models.items():
            task = _task("held_out", name, self._seed, X, self._y, self._folds, is_large)
            tasks.append(task._replace(name=name, family=MODELS[name].family, is_large=is_large))
        done: dict[str, list[Event]] = {name: [] for name in self._models}  # an event for each fold
        errors = []
        for event in self._workers.run(tasks, time_limit):
            name, folds_done = event.task, done[event.task]
            title, seconds = MODELS[name].title, event.seconds
            if event.kind == "result":
                folds_done.append(event)
                yield None
                if (needed := self._least_seconds(folds_done)) > _HOPELESS * time_limit:
                    self._workers.stop(name)
                    yield self._stopped(title, seconds, len(folds_done), time_limit, needed)
            elif event.kind == "stopped":
                yield self._stopped(title, seconds, len(folds_done), time_limit)
            elif event.kind == "failed":
                errors.append(event.value)
                yield Row(title, seconds, outcome="failed", note=f"{title} failed: {event.value}")
            else:
                self._held_out[name] = predictions = np.empty_like(self._y)
                for fold, one in enumerate(folds_done):
                    predictions[self._folds == fold] = one.value
                yield Row(title, seconds, *_rmse(predictions, self._y))
        if len(errors) == len(tasks):
            raise errors[0]

    def _least_seconds(self, folds_done: list[Event]) -> float:
        """An unfinished model's time at the pace of its quickest fold, or 0 if it is too soon.

        The first fold says nothing of the pace, since it compiles.
        """
        n_left, ends = self._n_folds - len(folds_done), [event.seconds for event in folds_done]
        return ends[-1] + n_left * np.diff(ends).min() if len(ends) > 1 and n_left else 0

    def _stopped(
        self, title: str, seconds: float, n_done: int, time_limit: float, needed: float = 0
    ) -> Row:
        need = f"about {needed:,.0f} s," if needed else "more than"
        note = (
            f"{title} was stopped after {n_done} of {self._n_folds} folds: it needs {need} "
            f"{'over ' * bool(needed)}the --time-limit of {time_limit:g} s."
        )
        return Row(title, seconds, outcome="stopped", note=note)

    def _stack_row(self, members: dict[str, np.ndarray]) -> Row:
        """Each fold is blended by shares from the other folds, so no model is fitted again."""
        start, columns = perf_counter(), np.column_stack(list(members.values()))
        blended = np.empty_like(self._y)
        for fold in range(self._n_folds):
            is_held_out = self._folds == fold
            blended[is_held_out] = columns[is_held_out] @ blend(columns, self._y, ~is_held_out)
        shares = blend(columns, self._y, np.ones_like(self._y))
        ranked = sorted(zip(shares, members, strict=True), reverse=True)
        parts = "; ".join(f"{title} {share:.2f}" for share, title in ranked if share > 0)
        note = f"The stack's weights: {parts}."
        return Row(_STACK, perf_counter() - start, *_rmse(blended, self._y), note=note)


def _task(function: str, *arguments: Any) -> Task:
    return Task(function, f"jaxreg.cli.fitting:{function}", arguments)


def _rmse(predictions: np.ndarray, y: np.ndarray) -> tuple[float, float]:
    """The RMSE and, by the delta method, its standard error."""
    loss = (y - predictions) ** 2
    rmse = float(loss.mean() ** 0.5)
    return rmse, float(loss.std(ddof=1) / len(y) ** 0.5 / (2 * rmse)) if rmse else 0.0
