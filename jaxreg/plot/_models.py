"""Reach the estimator that a plot shows, inside a scikit-learn pipeline or search."""

from typing import Any

from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted


def unwrapped(model: Any) -> tuple[Pipeline | None, Any]:
    """The steps that transform X, if there are any, and the estimator that follows them."""
    steps: list[Any] = []
    while isinstance(model, Pipeline) or hasattr(model, "best_estimator_"):
        if isinstance(model, Pipeline):
            steps += [step for _, step in model.steps[:-1] if step not in (None, "passthrough")]
            model = model[-1]
        else:
            model = model.best_estimator_
    named = [(f"step{k}", step) for k, step in enumerate(steps)]
    return Pipeline(named) if steps else None, model


def fitted(model: Any, attribute: str, remedy: str) -> tuple[Any, Any]:
    """The final estimator, and its `attribute`."""
    _, estimator = unwrapped(model)
    check_is_fitted(estimator)
    value = getattr(estimator, attribute, None)
    if value is None:
        raise TypeError(f"{type(estimator).__name__} has no {attribute}. {remedy}")
    return estimator, value


def pipeline_names(model: Any) -> dict[str, str]:
    """What a pipeline calls the columns that its estimator knows only as x0, x1 and so on."""
    transforms, estimator = unwrapped(model)
    if transforms is None or hasattr(estimator, "feature_names_in_"):
        return {}
    try:
        return {f"x{j}": str(name) for j, name in enumerate(transforms.get_feature_names_out())}
    except AttributeError:  # A step such as a FunctionTransformer need not name its output.
        return {}
