"""What the files of all estimators share: their settings, and the columns they were fitted on."""

from collections.abc import Callable
from typing import Any

from jaxreg.storage.documents import Document
from jaxreg.storage.schemas.base import Schema


def schema(
    name: str,
    write_fit: Callable[[Any, Any], Document],
    restore: Callable[[Any, Document], None],
) -> Schema:
    """The schema of the estimator `name`, fitted or not.

    Args:
        write_fit: Gives the document of what a fit found, from the model and a `Writer`.
        restore: Puts that back into a model that has its settings and columns already.
    """

    def is_for(kind: type) -> bool:
        return kind.__name__ == name and kind.__module__.startswith("jaxreg.estimators")

    def write(model: Any, writer: Any) -> Document:
        settings = model.get_params(deep=False)
        document = {"settings": {key: writer.write(value, key) for key, value in settings.items()}}
        if requests := _requests(model):
            document["requests"] = requests
        if model.__sklearn_is_fitted__():
            document |= {"columns": _write_columns(model._columns), "fit": write_fit(model, writer)}
        return document

    def read(document: Document) -> Any:
        from jaxreg import estimators

        # A setting that is newer than the file takes its default.
        model = getattr(estimators, name)(**document["settings"])
        _restore_requests(model, document.get("requests", {}))
        if "fit" in document:
            model._remember(_read_columns(document["columns"]))
            restore(model, document["fit"])
        return model

    return Schema(is_for, write, read)


def set_present(model: Any, **values: Any) -> None:
    """Set those attributes that are not None, as `Writer.per_row` leaves them without rows."""
    vars(model).update({name: value for name, value in values.items() if value is not None})


def write_dummies(model: Any) -> Document:
    """How a model that takes only numbers encodes its levels."""
    design = model._design
    return {
        "drops first level": list(map(bool, design.first_levels)),
        "level shares": list(design.level_shares),
    }


def read_dummies(model: Any, document: Document) -> Any:
    from jaxreg.estimators._design import Design

    firsts = tuple(map(int, document["drops first level"]))
    return Design(model._columns, firsts, tuple(document["level shares"]))


def _write_columns(columns: Any) -> Document:
    return {
        "from a data frame": columns.named,
        "names": columns.names,
        "kinds": [column.kind for column in columns.items],
        "levels": [list(column.levels) for column in columns.items],
        "ordered": [bool(column.is_ordered) for column in columns.items],
        "weight": {"name": columns.weight_name, "mean": columns.mean_weight},
    }


def _read_columns(document: Document) -> Any:
    from jaxreg.estimators._column_kinds import Column
    from jaxreg.estimators._columns import Columns

    levels, weight = map(tuple, document["levels"]), document["weight"]
    items = tuple(map(Column, document["names"], document["kinds"], levels, document["ordered"]))
    return Columns(items, document["from a data frame"], weight["name"], weight["mean"])


def _requests(model: Any) -> Document:
    """What `set_fit_request` and `set_score_request` asked of scikit-learn's metadata routing."""
    if "_metadata_request" not in vars(model):
        return {}
    routing = model.get_metadata_routing()
    return {method: dict(getattr(routing, method).requests) for method in ("fit", "score")}


def _restore_requests(model: Any, requests: Document) -> None:
    import sklearn

    with sklearn.config_context(enable_metadata_routing=True):
        if requests:
            model.set_fit_request(**requests["fit"]).set_score_request(**requests["score"])
