"""`jaxreg fit` and `jaxreg predict`: build a model by name, describe it, and apply it."""

import ast
import warnings
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import get_tags

from jaxreg import estimators as known
from jaxreg.cli import tables

_BY_NAME: dict[str, tuple[Any, dict[str, Any]]] = {
    "linear": (known.LinearRegression, {}),
    "ridge": (known.RidgeCV, {"standardize": True}),
    "lasso": (known.LassoCV, {"standardize": True}),
    "elastic-net": (known.ElasticNetCV, {"standardize": True}),
    "robust": (known.RobustRegression, {}),
    "quantile": (known.QuantileRegression, {}),
    "kernel": (known.KernelRegression, {}),
    "loess": (known.Loess, {}),
    "tree": (known.RegressionTree, {}),
    "tree-cv": (known.RegressionTreeCV, {}),
    "bagged-trees": (known.BaggedTrees, {"random_state": 0}),
    "forest": (known.BaggedTrees, {"random_state": 0, "max_features": 1 / 3}),
}
_CLASSES = [kind for kind, _ in _BY_NAME.values()] + [known.Ridge, known.Lasso, known.ElasticNet]
_N_SHOWN = 20


def build(name: str, settings: list[str]) -> Any:
    choices: dict[str, Any] = _BY_NAME | {kind.__name__: (kind, {}) for kind in _CLASSES}
    if name not in choices:
        raise ValueError(f"There is no model {name!r}. Choose from {', '.join(_BY_NAME)}.")
    model = choices[name][0](**choices[name][1])
    for setting in settings:
        key, equals, text = setting.partition("=")
        if not equals or key not in model.get_params():
            raise ValueError(
                f"--set {setting} is invalid. Give NAME=VALUE, with a name from "
                f"{', '.join(model.get_params())}."
            )
        model.set_params(**{key: _value(text)})
    return model


def _value(text: str) -> Any:
    try:
        return ast.literal_eval(text.title() if text in ("true", "false", "none") else text)
    except (ValueError, SyntaxError):
        return text


def fit(model: Any, data: tables.Training) -> None:
    has_gaps = data.X.isna().any()
    if has_gaps.any() and not get_tags(model).input_tags.allow_nan:
        raise ValueError(
            f"Column {has_gaps.idxmax()!r} has gaps, which only trees take. Use --complete-rows or "
            "--drop, or fill them."
        )
    try:
        model.fit(data.X, data.y, sample_weight=data.weights)
    except TypeError as error:
        raise ValueError(f"A value in --set has the wrong type: {error}") from None


def describe(model: Any) -> str:
    lines = [" ".join(repr(model).split())]
    if hasattr(model, "export_text"):
        lines.append(model.export_text())
    elif hasattr(model, "oob_rmse_"):
        shares = pd.Series(model.feature_importances_, model.feature_names_in_)
        lines += [f"Out-of-bag RMSE: {model.oob_rmse_:,.6g}", "Shares of the fall in SSE:"]
        lines.append(shares.nlargest(_N_SHOWN).to_string(float_format="{:.3f}".format))
    elif hasattr(model, "effective_df_"):
        if getattr(model, "bandwidth_", None) is not None:
            lines += ["Bandwidths:", pd.Series(model.bandwidth_, model._design.names).to_string()]
        lines.append(
            f"Residual standard error: {model.sigma_:.4g}, effective degrees of freedom: "
            f"{model.effective_df_:.1f}, leave-one-out RMSE: {model.loo_error() ** 0.5:.4g}"
        )
    elif _has_inference(model):
        lines.append(repr(model.summary()))
    else:
        coef = pd.Series([model.intercept_, *model.coef_], ["(Intercept)", *model.coef_names_])
        lines += [f"Chosen alpha: {model.alpha_:.6g}"] if hasattr(model, "alpha_") else []
        lines += [coef[coef != 0].to_string(), f"{(coef[1:] == 0).sum():,} coefficients are 0."]
    return "\n".join(lines)


def _has_inference(model: Any) -> bool:
    return hasattr(model, "predict_interval") and getattr(model, "_statistics", True) is not None


def label_columns(model: Any) -> list[str]:
    """The columns to read as text. Labels that were numbers in a Python fit stay numbers."""
    if not hasattr(model, "feature_names_in_"):
        raise ValueError(
            "That model has no column names. Fit an estimator to a file or a data frame."
        )
    columns = model._columns.items
    return [c.name for c in columns if c.levels and all(isinstance(v, str) for v in c.levels)]


def predictions(model: Any, table: pd.DataFrame, level: float) -> pd.DataFrame:
    """One row per row of `table`, which is empty where the model cannot take its gaps."""
    tables.require_columns(table, model.feature_names_in_)
    X = table[model.feature_names_in_]
    for column in model._columns.items:
        if column.kind != "category":
            tables.refuse_misread(X[column.name])
    is_known = X.notna()
    takes_gaps = get_tags(model).input_tags.allow_nan
    usable = (is_known.any(axis=1) if takes_gaps else is_known.all(axis=1)).to_numpy()
    if not usable.any():
        raise ValueError("No row has the values that this model needs. Fill the gaps.")
    if not usable.all():
        count, first = (~usable).sum(), np.argmin(usable) + 1
        warnings.warn(
            f"{count:,} rows have gaps and no prediction, from row {first}.", stacklevel=2
        )
    values = model.predict(X[usable])
    names = (
        ["prediction"] if values.ndim == 1 else [f"prediction_{k}" for k in range(values.shape[1])]
    )
    if _has_inference(model) and values.ndim == 1:
        values = np.column_stack([values, model.predict_interval(X[usable], level=level)])
        names += ["lower", "upper"]
    return pd.DataFrame(values, table.index[usable], names).reindex(table.index)
