"""The models that the commands know by name. Each is imported only when it is built."""

from typing import Any, Literal, NamedTuple

from jaxreg import estimators


class Entry(NamedTuple):
    title: str  # in the table of `compare`
    family: Literal["linear", "tree", "kernel"]
    estimator: str
    settings: dict[str, Any]

    def build(self, seed: int = 0) -> Any:
        model = getattr(estimators, self.estimator)(**self.settings)
        return model.set_params(random_state=seed) if hasattr(model, "random_state") else model


# The quickest come first, but for the forest: early on, it compiles what bagged trees need too.
# Unpenalised fits standardise inside their solvers.
MODELS = {
    "linear": Entry("Least squares", "linear", "LinearRegression", {}),
    "tree": Entry("Tree, cp = 0.01", "tree", "RegressionTree", {}),
    "ridge": Entry("Ridge", "linear", "RidgeCV", {"standardize": True}),
    "forest": Entry("Random forest", "tree", "BaggedTrees", {"max_features": 1 / 3}),
    "tree-cv": Entry("Tree, pruned by cross-validation", "tree", "RegressionTreeCV", {}),
    "lasso": Entry("Lasso", "linear", "LassoCV", {"standardize": True}),
    "elastic-net": Entry("Elastic net", "linear", "ElasticNetCV", {"standardize": True}),
    "robust": Entry("Huber", "linear", "RobustRegression", {}),
    "quantile": Entry("Median regression", "linear", "QuantileRegression", {}),
    "bagged-trees": Entry("Bagged trees", "tree", "BaggedTrees", {}),
    "kernel": Entry("Kernel regression", "kernel", "KernelRegression", {}),
    "loess": Entry("Loess", "kernel", "Loess", {}),
}


def unknown(name: str) -> ValueError:
    return ValueError(f"There is no model {name!r}. Choose from {', '.join(MODELS)}.")
