"""The only classes that a file can hold. Their tags and fields are part of the format."""

from collections.abc import Iterator
from functools import cache

from jaxreg import ensemble, kernel, linear, losses, nonlinear, selection, tree
from jaxreg._numerics.penalty import Penalty
from jaxreg._numerics.sharding import Peers


def _tagged(family: str, *classes: type) -> dict[str, type]:
    return {f"{family}.{kind.__name__}": kind for kind in classes}


@cache
def _core() -> dict[str, type]:
    from jaxreg.kernel import distances, kernels, local, neighbours, table
    from jaxreg.tree import model, routing

    return {
        **_tagged("linear", linear.LinearFit, linear.Path, linear.Inference, Penalty),
        **_tagged("nonlinear", nonlinear.NonlinearFit),
        **_tagged("kernel", kernel.KernelFit, kernel.Noise, local.Smoother, neighbours.Window),
        **_tagged("kernel", table.Table, table.Tile, kernels.Gaussian, kernels.Compact),
        **_tagged("kernel", kernels.OwnKernel, distances.Euclidean, distances.Manhattan),
        **_tagged("kernel", distances.OwnMetric, Peers),
        **_tagged("tree", tree.Tree, tree.CpTable, model.Nodes, routing.Router, routing.Surrogates),
        **_tagged("ensemble", ensemble.Bagged, ensemble.Stacked),
        **_tagged("selection", selection.CrossValidation, selection.Influence, selection.Tuned),
        **_tagged("losses", losses.Squared, losses.Huber, losses.Bisquare, losses.Absolute),
        **_tagged("losses", losses.Quantile, losses.EpsilonInsensitive, losses.OwnLoss),
    }


@cache
def _estimators() -> dict[str, type]:
    from sklearn import model_selection as folds
    from sklearn.dummy import DummyRegressor

    from jaxreg import estimators
    from jaxreg.estimators import _columns, _design, _forest_statistics, _kept_rows, _numeric_base

    public = (getattr(estimators, name) for name in estimators.__all__)
    return {
        **_tagged("estimators", *(kind for kind in public if hasattr(kind, "fit"))),
        **_tagged("data", _columns.Column, _columns.Columns, _design.Design, _numeric_base.Encoded),
        **_tagged("data", _forest_statistics.Forest, _kept_rows.KeptMatrix),
        **_tagged("sklearn", DummyRegressor, folds.KFold, folds.GroupKFold, folds.ShuffleSplit),
        **_tagged("sklearn", folds.LeaveOneOut, folds.PredefinedSplit, folds.TimeSeriesSplit),
    }


def _tables() -> Iterator[dict[str, type]]:
    """A core fit is read without importing scikit-learn."""
    yield _core()
    yield _estimators()


def tag_of(kind: type) -> str | None:
    return next((tag for table in _tables() for tag, known in table.items() if known is kind), None)


def class_of(tag: str) -> type:
    for table in _tables():
        if tag in table:
            return table[tag]
    raise KeyError(tag)
