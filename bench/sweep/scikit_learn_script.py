"""What a scikit-learn user would write in place of `jaxreg fit`, `predict` and `compare`."""

import sys
from typing import Any

import joblib
import numpy as np
import pandas as pd
from sklearn import dummy, ensemble, linear_model, tree
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.model_selection import GridSearchCV, KFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler


def models(variance: float) -> dict[str, Any]:
    def after(encoder: Any, *steps: Any) -> Any:
        text = make_column_selector(dtype_exclude="number")
        encoding = make_column_transformer((encoder, text), remainder="passthrough")
        return make_pipeline(encoding, *steps)

    codes = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)
    one_hot = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    pruned = tree.DecisionTreeRegressor(
        min_samples_split=20, min_samples_leaf=7, ccp_alpha=0.01 * variance
    )
    grid = {"ccp_alpha": variance * np.geomspace(1e-4, 0.1, 10)}
    return {
        "mean": dummy.DummyRegressor(),
        "tree": after(codes, pruned),
        "tree-cv": after(codes, GridSearchCV(pruned, grid, cv=10)),
        "bagged-trees": after(codes, ensemble.RandomForestRegressor(n_jobs=-1)),
        "forest": after(codes, ensemble.RandomForestRegressor(max_features=1 / 3, n_jobs=-1)),
        "ridge": after(
            one_hot, StandardScaler(), linear_model.RidgeCV(np.geomspace(0.01, 1e5, 61))
        ),
        "lasso": after(one_hot, StandardScaler(), linear_model.LassoCV()),
        "linear": after(one_hot, linear_model.LinearRegression()),
        "robust": after(one_hot, StandardScaler(), linear_model.HuberRegressor()),
    }


def compare(X: pd.DataFrame) -> None:
    y, folds = X.pop("Sale_Price"), KFold(10, shuffle=True, random_state=0)
    X = X.drop(columns="is_train")
    held_out = pd.DataFrame(
        {k: cross_val_predict(one, X, y, cv=folds, n_jobs=-1) for k, one in models(y.var()).items()}
    )
    stack = linear_model.LinearRegression(positive=True, fit_intercept=False)
    held_out["stack"] = cross_val_predict(stack, held_out, y, cv=folds)
    print(held_out.sub(y, axis=0).pow(2).mean().pow(0.5).sort_values())


def main(verb: str, path: str, name: str = "") -> None:
    X = pd.read_csv(path, keep_default_na=False)
    if verb == "compare":
        compare(X)
    elif verb == "fit":
        y = X.pop("target")
        joblib.dump(models(y.var())[name].fit(X, y), "model.pkl")
    else:
        pd.Series(joblib.load("model.pkl").predict(X.drop(columns="target"))).to_csv("b.csv")


if __name__ == "__main__":
    main(*sys.argv[1:])
