"""The single-tree estimators against rpart's answers."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import root_mean_squared_error
from sklearn.model_selection import PredefinedSplit

from jaxreg.datasets import load_ames
from jaxreg.estimators import RegressionTree, RegressionTreeCV

pytestmark = pytest.mark.filterwarnings("ignore::jaxreg.estimators.UnseenLevelWarning")
FOLDER = Path(__file__).parent / "reference"
CASES = {case["id"]: case for case in json.loads((FOLDER / "tree.json").read_text())["cases"]}


def load(name):
    spec, params = CASES[name]["data"], CASES[name]["params"]
    table = load_ames() if spec["file"] == "ames.csv" else pd.read_csv(FOLDER / spec["file"])
    train = table["is_train"] if spec["train_column"] else ~table.index.isin(spec["test_rows"])
    y = np.log(table[spec["y"]]) if spec["log_y"] else table[spec["y"]]
    weights = table[spec["weights"]["column"]][train] if spec["weights"] else None
    names = "cp", "min_samples_split", "min_samples_leaf", "max_depth"
    settings = dict(
        zip(names, map(params.get, ("cp", "minsplit", "minbucket", "maxdepth")), strict=True)
    )
    X = table[spec["x"]]
    return settings, (X[train], y[train], weights), (X[~train], y[~train]), CASES[name]["expected"]


@pytest.mark.parametrize("name", ["ames_default", "ames_weighted_shallow", "mcycle"])
def test_tree_table_and_cross_validation(name):
    settings, training, (X_test, _), expected = load(name)
    model = RegressionTree(**settings).fit(*training)
    assert model.get_n_leaves() == expected["n_leaves"]
    assert_allclose(model.predict(X_test), expected["test_pred"], rtol=1e-10)
    gains = np.array(expected["importance_primary"])
    assert_allclose(model.feature_importances_, gains / gains.sum(), atol=1e-10)
    assert_allclose(model.cp_table_, pd.DataFrame(expected["exact_path"]), rtol=1e-9)

    tuned = RegressionTreeCV(cv=PredefinedSplit(CASES[name]["params"]["fold_ids"]), **settings)
    difference = tuned.fit(*training).cp_table_ - pd.DataFrame(expected["cp_table"])
    if training[2] is None:
        assert tuned.get_n_leaves() == expected["nsplit_1se"] + 1
    else:  # rpart's xstd reads weights as frequencies.
        difference.pop("xstd")
    # rpart only approximates the pruning of its fold trees, which can move one row.
    assert (difference.abs().max(axis=1) > 1e-9).sum() <= 1
    assert (
        tuned.set_params(select="min").fit(*training).get_n_leaves() == expected["nsplit_min"] + 1
    )


def test_ames_headline_figures():
    _, training, (X_test, y_test), _ = load("ames_default")
    model = RegressionTree().fit(*training)
    assert model.get_n_leaves() == 12
    assert root_mean_squared_error(y_test, model.predict(X_test)) == pytest.approx(
        39145.39, abs=0.01
    )


def test_surrogates_are_rparts():
    _, (X, y, _), _, expected = load("ames_default")
    model = RegressionTree().fit(X, y)
    found, by_count = (
        model.tree_.router.surrogates,
        model.nodes_.reset_index().set_index("count")["node"],
    )
    for node in (node for node in expected["nodes"] if "split" in node):
        index = by_count[node["n"]]
        names = [X.columns[j] for j in found.feature[index] if j >= 0]
        assert names == [rule["var"] for rule in node["surrogates"]]
        for rank, rule in enumerate(node["surrogates"]):
            if "threshold" in rule:
                assert found.threshold[index, rank] == pytest.approx(rule["threshold"])


@pytest.mark.exhaustive
def test_gaps_in_training_cost_no_accuracy():
    settings, training, (X_test, y_test), expected = load("airquality_missing")
    predicted = RegressionTree(**settings).fit(*training).predict(X_test)
    assert root_mean_squared_error(y_test, predicted) < 1.15 * expected["test_rmse"]


def test_each_cell_of_a_grid_equals_a_fit_of_its_own(ames):
    X, y, X_test, _ = ames
    grid = RegressionTreeCV(cp=0.003, min_samples_split=[59, 61, 150], max_depth=[3, None]).fit(
        X, y
    )
    assert len(grid.grid_) == 6
    for cell in grid.grid_.itertuples():
        depth = None if pd.isna(cell.max_depth) else int(cell.max_depth)
        alone = RegressionTreeCV(
            cp=0.003, min_samples_split=cell.min_samples_split, max_depth=depth
        )
        assert alone.fit(X, y).cp_table_["xerror"].min() == pytest.approx(cell.xerror, rel=1e-10)
    refit = RegressionTree(**grid.best_params_).fit(X, y)
    assert_allclose(refit.predict(X_test), grid.predict(X_test))
