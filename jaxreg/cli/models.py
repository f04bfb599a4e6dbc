"""`jaxreg fit`: build a model by name, fit it and describe it."""

import ast
from typing import Any

import pandas as pd
from sklearn.utils import get_tags

from jaxreg import estimators
from jaxreg.cli import tables
from jaxreg.cli.catalogue import MODELS, unknown
from jaxreg.cli.source import counted, place

_CLASSES = {entry.estimator for entry in MODELS.values()} | {"Ridge", "Lasso", "ElasticNet"}
_N_SHOWN = 20


def build(name: str, settings: list[str]) -> Any:
    if name not in MODELS and name not in _CLASSES:
        raise unknown(name)
    model = MODELS[name].build() if name in MODELS else getattr(estimators, name)()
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
        name = has_gaps.idxmax()
        raise ValueError(
            f"Column {name!r} has gaps, from {place(data.X, data.X[name].isna().argmax())}, and "
            "only trees take them. Use --complete-rows or --drop, or fill them."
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
    else:
        lines.append(_coefficients(model))
    return "\n".join(lines)


def _coefficients(model: Any) -> str:
    """With standard errors where the fit has them, and otherwise with the reason why not."""
    lines = []
    if hasattr(model, "summary"):
        try:
            return repr(model.summary())
        except ValueError as error:
            lines.append(f"There are no standard errors. {error}")
    coef = pd.Series([model.intercept_, *model.coef_], ["(Intercept)", *model.coef_names_])
    chosen = [f"Chosen alpha: {model.alpha_:.6g}"] if hasattr(model, "alpha_") else []
    n_zero = int((coef.iloc[1:] == 0).sum())
    zeros = [f"Not shown: {counted(n_zero, 'coefficient')} of 0."] if n_zero else []
    return "\n".join([*chosen, coef[coef != 0].to_string(), *zeros, *lines])
