import contextlib
import io
import os
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from typer.testing import CliRunner

from jaxreg import load
from jaxreg.cli import candidates
from jaxreg.cli.app import app
from jaxreg.datasets import load_ames
from jaxreg.estimators import LinearRegression, SimilarLevelWarning


def run(tmp_path, *arguments):
    environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path / "cache")}
    environment.pop("JAXREG_CACHE_DIR", None)
    command = [sys.executable, "-m", "jaxreg", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=environment)


def invoke(*arguments):
    """In this process, which has its programs compiled."""
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


@pytest.fixture
def table(timber):
    X, y = timber
    return X.assign(price=y.round(2))


def test_compare_ranks_models_and_draws(table, tmp_path):
    table = table.assign(is_train=table["price"] > 50, id=[f"lot {k}" for k in range(200)])
    table.loc[:4, "price"] = None
    table.loc[10, "area"] = table.loc[11, "wood"] = None
    table.rename(columns={"price": "[/price]"}).to_csv(tmp_path / "it's [1].csv", index=False)
    printed = invoke(
        "compare",
        tmp_path / "it's [1].csv",
        "--target",
        "[/price]",
        "--folds",
        3,
        "--time-limit",
        0,
        "--plots",
        tmp_path / "out",
    )
    for line in (
        "195 rows and 3 predictors",
        "5 rows without a target",
        "is_train",
        "identifiers: id",
        "in [/price]",
    ):
        assert line in printed
    rows = re.findall(r"^ +\d+ +(\S.*?) +([\d.]+) +[\d.]+ +[\d.]+ *$", printed, re.MULTILINE)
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


def test_a_mistake_gives_one_line(table, tmp_path):
    table.to_csv(tmp_path / "a.csv", index=False)
    result = run(tmp_path, "compare", tmp_path / "a.csv", "--target", "prize")
    assert result.returncode == 1
    assert result.stderr.splitlines()[-1].startswith(
        "Error: There is no column 'prize'. The closest names are 'price'"
    )
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [([], "either a FILE"), (["a.csv"], "--target"), (["nowhere.csv", "--target", "y"], "no file")],
)
def test_missing_arguments_are_named(arguments, message):
    assert message in str(CliRunner().invoke(app, ["compare", *arguments]).exception)


def test_gaps_are_filled_from_the_training_rows_alone():
    X = pd.DataFrame({"x": [1, 3, None, 100], "label": ["a", None, "b", "a"]})
    filled = candidates.without_gaps(X, np.array([True, True, True, False]))
    assert filled.to_dict("list") == {"x": [1, 3, 2, 100], "label": ["a", "(missing)", "b", "a"]}
    models, [note] = candidates.candidates(X, 3)
    assert "robust" not in models
    assert "3 columns need more rows" in note


def predicted(*arguments):
    return pd.read_csv(io.StringIO(invoke("predict", *arguments)), skip_blank_lines=False)


@pytest.mark.exhaustive
def test_fit_and_predict_in_new_processes(table, tmp_path):
    data, model = tmp_path / "a.csv", tmp_path / "model"
    table = table.assign(zip=["007", "7", "7.0", "12"] * 50, share=np.arange(200) % 3 + 1)
    table.to_csv(data, index=False)
    options = "--target", "price", "--category", "zip", "--weight", "share", "--out", model
    assert "zip_7.0" in run(tmp_path, "fit", data, *options).stdout
    # On their own, these labels would be read as the number 7.
    new = table[table["zip"] == "007"].head(4).assign(area=[5, None, 15, 20])
    new[["zip", "wood", "age", "area"]].to_csv(data, index=False)
    result = run(tmp_path, "predict", model, data)
    assert "Warning: Gaps leave 1 row without a prediction, from line 3.\n" in result.stderr
    fitted = LinearRegression().fit(
        table.drop(columns=["price", "share"]), table["price"], table["share"]
    )
    found = pd.read_csv(io.StringIO(result.stdout))
    assert_allclose(found.dropna()["prediction"], fitted.predict(new.dropna()))
    assert_allclose(found.loc[[0, 2, 3], ["lower", "upper"]], fitted.predict_interval(new.dropna()))
    if sys.platform == "linux":
        assert any((tmp_path / "cache" / "jaxreg" / "programs").iterdir())


@pytest.mark.parametrize(
    ("name", "setting", "shown", "n_columns"),
    [
        ("lasso", "select=1se", "Chosen alpha", 1),
        ("robust", "loss=bisquare", "Std. Error", 3),
        ("robust", "l2=1e-6", "(Intercept)", 1),
        ("kernel", "degree=1", "Bandwidths", 3),
        ("tree", "cp=0.001", "area", 1),
        ("bagged-trees", "n_estimators=20", "Out-of-bag", 3),
    ],
)
def test_each_kind_of_model_is_described_and_applied(
    table, tmp_path, name, setting, shown, n_columns
):
    data, model = tmp_path / "a.csv", tmp_path / "model"
    table.to_csv(data, index=False)
    assert shown in invoke(
        "fit", data, "--target", "price", "--model", name, "--set", setting, "--out", model
    )
    found = predicted(model, data)
    assert found.shape == (200, n_columns)
    assert np.corrcoef(found["prediction"], table["price"])[0, 1] > 0.97


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--model", "forrest"], "Choose from linear"),
        (["--set", "alfa=1"], "fit_intercept"),
        (["--model", "lasso", "--set", "eps=small"], "wrong type"),
        (["--weight", "wood"], "Choose a numeric one"),
        (["--out", "a.csv"], "overwrite the input"),
        (["--out", "nowhere/model"], "folder that exists"),
        (["--rows"], "Name one with --out"),
        ([], "'area' has gaps.*--complete-rows"),
    ],
)
def test_mistakes_in_fit_are_named(table, tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    table.assign(area=table["area"].where(bool(options) | (table.index > 0))).to_csv(
        "a.csv", index=False
    )
    with pytest.raises(ValueError, match=message):
        invoke("fit", "a.csv", "--target", "price", *options)


def test_intervals_use_the_weights_in_the_file(table, tmp_path):
    data, model = tmp_path / "a.csv", tmp_path / "model"
    X, weights = table.drop(columns="price"), np.linspace(500, 2000, 200)
    table.assign(w=weights).to_csv(data, index=False)
    invoke("fit", data, "--target", "price", "--weight", "w", "--out", model)
    design = sm.add_constant(pd.get_dummies(X, drop_first=True, dtype=float))
    peer = sm.WLS(table["price"], design, weights).fit()
    expected = peer.get_prediction(design, weights=weights).conf_int(obs=True)
    assert_allclose(predicted(model, data)[["lower", "upper"]], expected)

    table.to_csv(data, index=False)
    typical = predicted(model, data)[["lower", "upper"]].to_numpy()
    assert np.ptp(typical, axis=1).mean() == pytest.approx(np.ptp(expected, axis=1).mean(), rel=0.2)
    table.assign(W=[None, 0, *weights[2:]]).to_csv(data, index=False)
    assert_allclose(predicted(model, data)[["lower", "upper"]], [*typical[:2], *expected[2:]])


def test_training_rows_are_saved_only_on_request(table, tmp_path):
    data, model = tmp_path / "a.csv", tmp_path / "model"
    table.to_csv(data, index=False)
    invoke("fit", data, "--target", "price", "--out", model)
    with pytest.raises(ValueError, match="rows=True"):
        load(model).diagnostics()
    invoke("fit", data, "--target", "price", "--out", model, "--rows")
    rows = load(model).diagnostics()
    assert_allclose(rows["fitted"] + rows["residual"], table["price"])


def test_two_spellings_of_a_label_are_shown(table, tmp_path):
    table.replace({"wood": {"pine": "Oak"}}).to_csv(tmp_path / "a.csv", index=False)
    with pytest.warns(SimilarLevelWarning, match="'Oak'.*'oak'"):
        invoke("fit", tmp_path / "a.csv", "--target", "price")


def test_a_model_without_intervals_predicts_and_says_why(table, tmp_path):
    data, model = tmp_path / "a.csv", tmp_path / "model"
    table.to_csv(data, index=False)
    options = "--target", "price", "--model", "robust", "--set", "l2=1e-6", "--out", model
    assert "There are no standard errors" in invoke("fit", data, *options)
    result = CliRunner().invoke(app, ["predict", str(model), str(data)])
    assert re.match("There are no intervals.*penalty", result.stderr)
    assert len(result.stdout.splitlines()) == 201
    with pytest.raises(ValueError, match="--level 95"):
        invoke("predict", model, data, "--level", 95)


def test_standard_output_on_windows_ends_each_line_once(table, tmp_path, monkeypatch):
    data, model = tmp_path / "a.csv", tmp_path / "model"
    table.to_csv(data, index=False)
    invoke("fit", data, "--target", "price", "--out", model)
    console = io.TextIOWrapper(io.BytesIO(), newline="\r\n", write_through=True)
    monkeypatch.setattr(os, "linesep", "\r\n")
    with contextlib.redirect_stdout(console):
        app(["predict", str(model), str(data)], standalone_mode=False)
    written = console.buffer.getvalue()
    assert written.count(b"\r") == written.count(b"\r\n") == 201


def test_a_terminal_is_not_given_a_files_control_characters(table, tmp_path):
    table.replace({"wood": {"yew": "yew\x1b[2J"}}).to_csv(tmp_path / "a.csv", index=False)
    printed = invoke("fit", tmp_path / "a.csv", "--target", "price")
    assert r"wood_yew\x1b[2J" in printed


AMES_COLUMNS = ["Gr_Liv_Area", "Latitude", "Mas_Vnr_Type", "Central_Air", "Sold", "Sale_Price"]
WAYS = {
    "semicolons": ({"sep": ";", "decimal": ","}, ["--decimal-comma"], "decimal-comma"),
    "windows": ({"sep": "\t", "lineterminator": "\r\n", "encoding": "utf-8-sig"}, [], None),
    "latin-1": ({"encoding": "latin-1"}, ["--encoding", "latin-1"], "--encoding"),
    "utf-16": ({"encoding": "utf-16", "sep": "\t"}, [], None),
    "dates": ({"date_format": "%d/%m/%Y"}, ["--date-format", "%d/%m/%Y"], "--date-format"),
    "title": ({}, [], None),
    "padded title": ({}, [], None),
    "blank rows": ({"na_rep": "NA"}, [], None),
    "xlsx": ({}, [], None),
    "parquet": ({}, [], None),
}


@pytest.mark.parametrize("way", WAYS)
def test_ames_however_it_is_saved(way, tmp_path):
    ames = load_ames().replace({"Mas_Vnr_Type": {"Stone": "Grès"}})
    dates = pd.to_datetime(
        ames[["Year_Sold", "Mo_Sold"]].set_axis(["year", "month"], axis=1).assign(day=2)
    )
    ames = ames.assign(Sold=dates, Sale_Price=ames["Sale_Price"].mask(ames.index == 9))[
        AMES_COLUMNS
    ]
    (saved, options, hint), data, model = WAYS[way], tmp_path / "a.csv", tmp_path / "model"
    ames.to_csv(data, index=False, **saved)
    if way == "parquet":
        data = tmp_path / "a.parquet"
        ames.to_parquet(data)
    elif way == "xlsx":
        data = tmp_path / "a.xlsx"
        ames.to_excel(data)
    elif "title" in way:
        data.write_bytes(
            (b"Sales\n\n" if way == "title" else b"Sales,,,,,\n,,,,,\n") + data.read_bytes()
        )
    elif way == "blank rows":
        data.write_bytes(data.read_bytes().replace(b"\n", b"\n\n", 40) + b"\n\n")
    if hint:
        with pytest.raises(ValueError, match=hint):
            invoke("fit", data, "--target", "Sale_Price")
    assert "2,929 rows" in invoke("fit", data, "--target", "Sale_Price", "--out", model, *options)
    X, y = ames.drop(columns="Sale_Price"), ames["Sale_Price"]
    expected = LinearRegression().fit(X[y.notna()], y.dropna()).predict(X)
    assert_allclose(predicted(model, data, *options)["prediction"], expected)
