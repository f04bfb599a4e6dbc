"""The few classes of scikit-learn that a file can hold: splitters, and the baseline of a stack."""

from importlib import import_module
from typing import Any

from jaxreg.storage.documents import Document
from jaxreg.storage.schemas.base import Schema, attributes

SETTINGS = {
    "KFold": ("n_splits", "shuffle", "random_state"),
    "GroupKFold": ("n_splits", "shuffle", "random_state"),
    "ShuffleSplit": ("n_splits", "test_size", "train_size", "random_state"),
    "LeaveOneOut": (),
    "PredefinedSplit": ("test_fold",),
    "TimeSeriesSplit": ("n_splits", "max_train_size", "test_size", "gap"),
    "DummyRegressor": ("strategy", "constant", "quantile"),
}
FITTED = {
    "constant": "constant_",
    "number of targets": "n_outputs_",
    "number of columns": "n_features_in_",
    "column names": "feature_names_in_",
}


def _schema(name: str) -> Schema:
    def write(model: Any, _: Any) -> Document:
        return {
            "settings": {setting: getattr(model, setting) for setting in SETTINGS[name]},
            "fit": {key: getattr(model, attribute, None) for key, attribute in FITTED.items()},
        }

    def read(document: Document) -> Any:
        module = "sklearn.dummy" if name == "DummyRegressor" else "sklearn.model_selection"
        model = getattr(import_module(module), name)(**document["settings"])
        fitted = attributes(document["fit"], FITTED).items()
        vars(model).update({key: value for key, value in fitted if value is not None})
        return model

    def is_for(kind: type) -> bool:
        return kind.__name__ == name and kind.__module__.startswith("sklearn.")

    return Schema(is_for, write, read)


SCHEMAS = {name: _schema(name) for name in SETTINGS}
