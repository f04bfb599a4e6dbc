"""Result tables that become data frames when first read, since pandas is slow to import."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd


def as_frame(table: Any) -> "pd.DataFrame":
    """From a dictionary of columns, or a list of rows."""
    import pandas as pd

    return table if isinstance(table, pd.DataFrame) else pd.DataFrame(table)


class LateFrame:
    """A fitted attribute that may be set to anything that `as_frame` takes."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __set__(self, model: Any, table: Any) -> None:
        vars(model)[self._name] = table

    def __get__(self, model: Any, owner: type | None = None) -> Any:
        if model is None:
            return self
        if self._name not in vars(model):
            raise AttributeError(f"{type(model).__name__} has no {self._name} until it is fitted.")
        frame = vars(model)[self._name] = as_frame(vars(model)[self._name])
        return frame
