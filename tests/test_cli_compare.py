"""How `jaxreg compare` chooses its models, runs them in other processes, and stops them."""

import itertools
import os
import re
import subprocess
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
from numpy.testing import assert_allclose
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import KFold, cross_val_predict
from typer.testing import CliRunner

from jaxreg import RegressionTree
from jaxreg.cli import fitting
from jaxreg.cli.app import app
from jaxreg.cli.candidates import candidates
from jaxreg.cli.comparison import Comparison
from jaxreg.cli.workers import Event, Task, Workers
from jaxreg.estimators import UnseenLevelWarning


@pytest.fixture
def compare(timber, tmp_path):
    X, y = timber
    X.assign(price=y).to_csv(tmp_path / "a.csv", index=False)
    words = ["compare", str(tmp_path / "a.csv"), "--target", "price"]
    return lambda *more: CliRunner().invoke(app, [*words, *more], catch_exceptions=False).stdout


def test_the_chosen_models_are_announced_and_then_ranked(compare, timber):
    announced, ranked = compare("--models", "linear", "--seed", "3").split("Cross-validated")
    rows = re.findall(r"^(\S.*?) +RMSE +([\d.]+) +SE +([\d.]+)", announced, re.MULTILINE)
    assert [row[0] for row in rows] == ["Mean (baseline)", "Least squares"]
    (X, y), folds = timber, KFold(10, shuffle=True, random_state=3)
    for (_, rmse, se), peer in zip(rows, (DummyRegressor(), LinearRegression()), strict=True):
        loss = (y - cross_val_predict(peer, pd.get_dummies(X), y, cv=folds)) ** 2
        expected = loss.mean() ** 0.5
        assert float(rmse) == pytest.approx(expected, rel=1e-3)
        assert float(se) == pytest.approx(pd.Series(loss).sem() / (2 * expected), rel=2e-2)
    assert re.search(r"1 +Least squares.*\n +2 +Mean", ranked)


def test_a_model_that_is_out_of_time_says_so_in_its_row(compare):
    printed = compare("--models", "forest", "--models", "loess,tree", "--time-limit", "1e-6")
    for title in ("Random forest", "Loess", "Tree, cp = 0.01"):
        assert re.search(rf"^{title} +stopped by --time-limit", printed, re.MULTILINE)
        assert re.search(rf"^ +{title} +stopped", printed, re.MULTILINE)
        assert f"{title} was stopped after 0 of 10 folds" in printed
    assert "Stack" not in printed


def test_an_unknown_model_is_named(compare):
    with pytest.raises(ValueError, match=r"no model 'forrest'\. Choose from linear"):
        compare("--models", "tree,forrest")


def test_rows_reach_a_pipe_and_no_code_is_run_from_the_folder_of_the_data(compare, tmp_path):
    for name in ("multiprocessing", "pandas", "jax"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit(9)")
    words = "-P -m jaxreg compare a.csv --target price --models forest --folds 200"
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}
    environment.pop("PYTHONUNBUFFERED", None)
    with subprocess.Popen(
        [sys.executable, *words.split()], cwd=tmp_path, env=environment, stdout=subprocess.PIPE
    ) as command:
        assert any(line.startswith(b"Mean (baseline)") for line in command.stdout)
        command.kill()
        # The pipe closes only once the workers have followed the command.
        assert b"Random forest" not in command.stdout.read()


class Scripted:
    """Workers whose events are given."""

    def __init__(self, *events):
        self.events, self.stopped = events, []
        self.stop = self.stopped.append

    def results(self, task):
        return []

    def run(self, tasks, time_limit):
        return iter(self.events)


def rows_of(workers, timber, names):
    return list(filter(None, Comparison(workers, *timber, 10, 0, names).rows(time_limit=60)))[1:]


def test_a_hopeless_model_is_stopped_early_but_not_for_its_compilation(timber):
    ends = {"tree": [50, 51], "ridge": [16, 31]}
    workers = Scripted(*(Event(name, "result", None, end) for name in ends for end in ends[name]))
    [row] = rows_of(workers, timber, list(ends))
    assert workers.stopped == ["ridge"]
    assert "after 2 of 10 folds: it needs about 151 s" in row.note


def test_a_failure_is_a_row_unless_every_model_fails(timber):
    workers = Scripted(Event("loess", "failed", ValueError("Too few rows."), 0))
    [row] = rows_of(workers, timber, ["loess", "tree"])
    assert (row.outcome, row.note) == ("failed", "Loess failed: Too few rows.")
    with pytest.raises(ValueError, match="Too few rows"):
        rows_of(workers, timber, ["loess"])


def endless():
    yield os.getpid()
    while True:
        time.sleep(1)


def troubled(how):
    warnings.warn("Mind the gap.", UnseenLevelWarning, stacklevel=1)
    yield how
    if how == "dies":
        os._exit(3)
    raise np.linalg.LinAlgError("Singular.")


def task(function, *arguments, **more):
    return Task(function.__name__, f"{__name__}:{function.__name__}", arguments)._replace(**more)


def test_results_arrive_while_a_task_runs_and_stopping_ends_its_process():
    large = [task(endless, name=name, is_large=True) for name in "ab"]
    with Workers() as workers:
        events = workers.run(large)
        first = next(events)
        assert psutil.pid_exists(first.value)
        workers.stop("a")
        assert not psutil.pid_exists(first.value)
        second = next(events)
    assert (first.task, second.task) == ("a", "b")
    assert not psutil.pid_exists(second.value)


def test_a_workers_death_error_and_warning_reach_the_command():
    with Workers() as workers:
        with pytest.raises(OSError, match="ended with status 3"):
            workers.results(task(troubled, "dies"))
        with pytest.warns(UnseenLevelWarning), pytest.raises(ValueError, match="Singular"):
            workers.results(task(troubled, "raises"))


def test_only_a_large_tables_rare_labels_are_merged_and_never_for_trees():
    labels = [*np.repeat(np.arange(100), 60), *np.repeat(np.arange(100, 2100), 3), None]
    X = pd.DataFrame({"plane": pd.Categorical(labels), "x": 1.0})
    models, notes = candidates(X, 10_000)
    merged = models["ridge"].X["plane"]
    assert merged.value_counts().to_dict() == {"(rare)": 6000} | {str(k): 60 for k in range(100)}
    assert merged.isna().sum() == 1
    assert "commonest 100 of the 2,100 levels of 'plane'" in notes[-1]
    assert models["forest"].X is X
    assert candidates(X[5000:7000], 1800)[0]["ridge"].X["plane"].nunique() > 300

    models = candidates(X, 10_000, all_levels=True)[0]
    assert models["ridge"].X["plane"].nunique() == 2100
    runs = itertools.groupby(models.values(), lambda model: model.is_large)
    assert [is_large for is_large, _ in runs] == [False, True]


@pytest.mark.filterwarnings("ignore::jaxreg.estimators.UnseenLevelWarning")
def test_a_trees_folds_predict_as_fits_to_their_own_rows(timber):
    (X, y), folds = timber, np.arange(200) % 2
    X = X.assign(wood=X["wood"].mask((folds == 0) & (X["age"] > 15), "ash"))
    for fold, found in enumerate(fitting.held_out("tree", 0, X, y, folds, False)):
        alone = RegressionTree().fit(X, y, folds != fold)
        assert_allclose(found, alone.predict(X[folds == fold]))
