import os
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from jaxreg.cli import candidates, tables
from jaxreg.cli.app import app


def run(tmp_path, *arguments):
    environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path / "cache")}
    environment.pop("JAX_COMPILATION_CACHE_DIR", None)
    command = [sys.executable, "-m", "jaxreg", "compare", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=environment)


@pytest.fixture
def table(timber):
    X, y = timber
    return X.assign(price=y.round(2))


def test_compare_ranks_models_and_draws(table, tmp_path):
    table = table.assign(is_train=table["price"] > 50, id=[f"lot {k}" for k in range(200)])
    table.loc[:4, "price"] = None
    table.loc[10, "area"] = table.loc[11, "wood"] = None
    table.rename(columns={"price": "[/price]"}).to_csv(tmp_path / "it's [1].csv", index=False)
    result = run(
        tmp_path,
        tmp_path / "it's [1].csv",
        "--target",
        "[/price]",
        "--folds",
        3,
        "--plots",
        tmp_path / "out",
    )
    assert result.returncode == 0, result.stderr
    for line in (
        "195 rows and 3 predictors",
        "5 rows without a target",
        "is_train",
        "identifiers: id",
        "in [/price]",
    ):
        assert line in result.stdout
    rows = re.findall(r"^ +\d+ +(\S.*?) +([\d.]+) +[\d.]+ +[\d.]+ *$", result.stdout, re.MULTILINE)
    errors = [float(error) for _, error in rows]
    assert errors == sorted(errors)
    assert rows[-1][0] == "Mean (baseline)"
    assert errors[-1] == pytest.approx(table["price"].std(), rel=0.02)
    assert errors[0] < errors[-1] / 4
    best = {"Least squares", "Ridge", "Lasso", "Huber", "Kernel regression", "Stack of these"}
    assert {name for name, _ in rows[:6]} == best
    assert {"tree", "cp", "oob", "importance", "lasso-path", "lasso-cv", "residuals"} <= {
        path.stem for path in (tmp_path / "out").iterdir()
    }
    if sys.platform == "linux":
        assert any((tmp_path / "cache" / "jaxreg" / "jax").iterdir())


def test_a_mistake_gives_one_line(table, tmp_path):
    table.to_csv(tmp_path / "a.csv", index=False)
    result = run(tmp_path, tmp_path / "a.csv", "--target", "Price")
    assert result.returncode == 1
    assert result.stderr.splitlines()[-1].startswith(
        "Error: There is no column 'Price'. The closest names are 'price'"
    )
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [([], "either a FILE"), (["a.csv"], "--target"), (["nowhere.csv", "--target", "y"], "no file")],
)
def test_missing_arguments_are_named(arguments, message):
    assert message in str(CliRunner().invoke(app, ["compare", *arguments]).exception)


@pytest.mark.parametrize(
    "saved",
    [
        {"sep": ";", "decimal": ","},
        {"sep": "\t", "lineterminator": "\r\n"},
        {"encoding": "utf-8-sig", "na_rep": "NA"},
    ],
)
def test_files_as_people_save_them(table, tmp_path, saved):
    table = table.replace({"wood": {"oak": "None"}})
    table.loc[7, "area"] = None
    table.to_csv(tmp_path / "a.csv", index=False, **saved)
    found = tables.read(tmp_path / "a.csv", encoding="utf-8", decimal_comma="decimal" in saved)
    pd.testing.assert_frame_equal(found, table, check_dtype=False)


@pytest.mark.parametrize("value", ["12,5", "?", "$40"])
def test_numbers_never_become_categories_silently(table, value):
    table = table.astype({"area": str})
    table.loc[150, "area"] = value
    with pytest.raises(ValueError, match=f"'area' is mostly numbers, but '{re.escape(value)}'"):
        tables.prepare(table, "price", [], [])
    assert tables.prepare(table, "price", [], ["area"])[0]["area"].dtype == "category"


def test_a_total_row_is_refused(table):
    table.loc[200, "price"] = table["price"].sum()
    with pytest.raises(ValueError, match="total of the others"):
        tables.prepare(table, "price", [], [])


def test_gaps_are_filled_from_the_training_rows_alone():
    X = pd.DataFrame({"x": [1, 3, None, 100], "label": ["a", None, "b", "a"]})
    filled = candidates.without_gaps(X, np.array([True, True, True, False]))
    assert filled.to_dict("list") == {"x": [1, 3, 2, 100], "label": ["a", "(missing)", "b", "a"]}
    models, [note] = candidates.candidates(X, 3, seed=0)
    assert "Huber" not in models
    assert "3 columns need more rows" in note
