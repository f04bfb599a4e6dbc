import itertools

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from sklearn.compose import make_column_transformer
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OrdinalEncoder, PolynomialFeatures, StandardScaler

from jaxreg import plot
from jaxreg.estimators import (
    BaggedTrees,
    KernelRegression,
    LassoCV,
    LinearRegression,
    RegressionTree,
    RegressionTreeCV,
    RidgeCV,
)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture
def awkward(timber):
    """Long level lists, and text that matplotlib would read as broken mathematics."""
    X, y = timber
    labels = [f"$\\bad{{ a rather long label {k} $" for k in X["area"]]
    return X.assign(wood=labels, area=0.0).rename(columns={"age": "$\\frac{ age $"}), y


def test_tree_boxes_are_labelled_shaded_and_apart(awkward):
    model = RegressionTree(cp=0, min_samples_split=4).fit(*awkward)
    ax = plot.tree(model, max_leaves=8)
    ax.figure.canvas.draw()
    *boxes, note = ax.texts
    assert len(boxes) == 15
    assert f"7 of {model.get_n_leaves() - 1} splits" in note.get_text()
    assert boxes[0].get_text() == f"all rows\nn = 200\nmean {awkward[1].mean():.6g}"
    assert "more" in boxes[1].get_text()
    frames = [box.get_bbox_patch() for box in boxes]
    assert not any(
        a.get_window_extent().overlaps(b.get_window_extent())
        for a, b in itertools.combinations(frames, 2)
    )
    means = [float(box.get_text().split()[-1]) for box in boxes]
    assert np.corrcoef(means, [frame.get_facecolor()[0] for frame in frames])[0, 1] < -0.95


def test_curves_show_the_models_numbers(awkward):
    tuned, bagged = RegressionTreeCV().fit(*awkward), BaggedTrees(10, random_state=0).fit(*awkward)
    figure, axes = plt.subplots(2, 2)
    drawn = zip(
        (plot.cp_curve, plot.oob_curve, plot.importance, plot.tree),
        (tuned, bagged, bagged, tuned),
        strict=True,
    )
    for ax, (draw, model) in zip(axes.flat, drawn, strict=True):
        assert draw(model, ax=ax) is ax
    figure.canvas.draw()
    best = tuned.cp_table_.loc[tuned.cp_table_["xerror"].idxmin()]
    [line] = (line for line in axes[0, 0].lines if line.get_label() == "minimum + 1 SE")
    assert line.get_ydata()[0] == best["xerror"] + best["xstd"]
    assert_allclose(axes[0, 1].lines[0].get_ydata(), bagged.oob_curve_)
    shares = np.sort(bagged.feature_importances_)[::-1]
    assert_allclose([bar.get_width() for bar in axes[1, 0].patches], 100 * shares / shares[0])


def test_a_lone_root_and_the_wrong_model(awkward):
    stump = RegressionTree(cp=1).fit(*awkward)
    assert len(plot.tree(stump).texts) == 1
    with pytest.raises(TypeError, match="RegressionTreeCV"):
        plot.cp_curve(stump)
    with pytest.raises(TypeError, match="BaggedTrees"):
        plot.oob_curve(stump)


def test_linear_pictures(awkward):
    X, y = awkward[0].drop(columns="area"), awkward[1]
    lasso, plain = LassoCV().fit(X, y), LinearRegression().fit(X, y)
    ax = plot.coefficient_path(lasso, top=3)
    ax.figure.canvas.draw()
    assert len(ax.get_legend().get_texts()) == 3
    assert_allclose(plot.cv_curve(lasso).lines[0].get_ydata(), lasso.mse_path_.mean(axis=1))
    views = plot.diagnostics(plain)
    assert_allclose(views[0, 0].lines[0].get_ydata(), y - plain.predict(X), atol=1e-9)
    assert views[1, 1].lines[0].get_xdata().sum() == pytest.approx(plain.rank_ + 1)
    [line] = plot.loss_functions(lambda r: r**4, limit=2).lines
    assert line.get_ydata()[0] == 16
    assert len(plot.loss_functions().lines) == 6


def test_each_target_with_its_own_alpha_has_its_own_curve(timber):
    X, y = timber
    model = RidgeCV(alpha_per_target=True).fit(X, np.c_[y, np.cos(np.arange(200))])
    lines = plot.cv_curve(model).lines
    assert_allclose([line.get_ydata() for line in lines[::3]], model.cv_error_)
    assert_allclose([line.get_xdata()[0] for line in lines[2::3]], model.alpha_)


def test_a_curve_marks_outliers_and_shows_its_band():
    X = pd.DataFrame({"$x^$": np.linspace(0, 3, 100)})
    y = np.sin(X["$x^$"]) + 0.1 * np.cos(9 * np.arange(100)) + 5 * (np.arange(100) == 30)
    model = KernelRegression(bandwidth=0.3, robust="bisquare").fit(X, y)
    above, below = plot.curve_and_residuals(model, X, y)
    above.figure.canvas.draw()
    assert above.lines[1].get_ydata().tolist() == [y[30]]
    assert len(above.collections) == 1
    assert_allclose(below.lines[0].get_ydata(), y - model.predict(X))


@pytest.mark.parametrize("as_input", [pd.DataFrame, np.asarray])
def test_a_pipelines_curve_and_band_are_on_the_scale_of_x(timber, as_input):
    X, y = as_input(timber[0][["area"]]), timber[1]
    cubic = PolynomialFeatures(3, include_bias=False)
    model = make_pipeline(StandardScaler(), make_pipeline(cubic, LinearRegression())).fit(X, y)
    above, below = plot.curve_and_residuals(model, X, y)
    grid, drawn = above.lines[-1].get_data()
    peer = sm.OLS(y, np.vander(timber[0]["area"], 4)).fit()
    expected = peer.get_prediction(np.vander(grid, 4))
    assert_allclose(drawn, expected.predicted_mean)
    outline = above.collections[0].get_paths()[0].vertices
    assert_allclose(outline[1 : len(grid) + 1, 1], expected.conf_int()[:, 0])
    assert_allclose(below.lines[0].get_ydata(), peer.resid, atol=1e-6)
    assert below.get_xlabel() == ("area" if as_input is pd.DataFrame else "x0")


def test_a_model_without_a_band_still_has_a_curve(timber):
    X, y = timber
    model = make_pipeline(StandardScaler(), Ridge()).fit(X[["area"]], y)
    with pytest.warns(UserWarning, match="No confidence band.*Ridge has none"):
        assert not plot.curve(model, X, y).collections
    with pytest.raises(ValueError, match="one numeric column"):
        plot.curve(LinearRegression().fit(X, y), X, y)


def test_a_pipeline_shows_its_last_step_under_its_own_names(timber):
    def piped(last):
        encoder = (OrdinalEncoder(), ["wood"])
        columns = make_column_transformer(
            encoder, remainder="passthrough", verbose_feature_names_out=False
        )
        return make_pipeline(columns, last).fit(*timber)

    tree, bagged, lasso = map(piped, (RegressionTreeCV(), BaggedTrees(10), LassoCV()))
    assert plot.tree(tree).texts[1].get_text().startswith("area ")
    assert plot.importance(bagged).get_yticklabels()[0].get_text() == "area"
    assert plot.coefficient_path(lasso).get_legend().get_texts()[0].get_text() == "area"
    assert_allclose(plot.oob_curve(bagged).lines[0].get_ydata(), bagged[-1].oob_curve_)
    assert_allclose(plot.cv_curve(lasso).lines[0].get_ydata(), lasso[-1].cv_error_)
    assert plot.cp_curve(tree).lines[-1].get_xdata()[0] == tree[-1].get_n_leaves()
    search = GridSearchCV(piped(LinearRegression()), {}, cv=2).fit(*timber)
    residuals = timber[1] - search.predict(timber[0])
    assert_allclose(plot.diagnostics(search)[0, 0].lines[0].get_ydata(), residuals, atol=1e-9)


def test_partial_dependence_of_a_linear_model_is_its_coefficients(timber):
    model = LinearRegression().fit(*timber)
    [line] = plot.partial_dependence(model, timber[0], "age").lines
    assert_allclose(np.diff(line.get_ydata()) / np.diff(line.get_xdata()), model.coef_[1])
    ax = plot.partial_dependence(model, timber[0], "wood", n_curves=3)
    assert np.ptp(ax.lines[-1].get_xdata()) == pytest.approx(np.ptp([0, *model.coef_[2:]]))
    with pytest.raises(ValueError, match="closest names are age"):
        plot.partial_dependence(model, timber[0], "Age")
