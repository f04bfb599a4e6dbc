"""What `jaxreg compare` prints: a line for each model as it ends, and then their ranking."""

import math
from collections.abc import Callable, Iterable
from typing import Literal, NamedTuple

from rich import box
from rich.console import Console
from rich.progress import Progress
from rich.table import Table

from jaxreg.cli.catalogue import MODELS

_TITLE_WIDTH = max(len(entry.title) for entry in MODELS.values())


class Row(NamedTuple):
    model: str
    seconds: float
    rmse: float = math.inf  # if the model did not finish
    standard_error: float = math.inf
    outcome: Literal["finished", "stopped", "failed"] = "finished"
    note: str = ""


def announce(rows: Iterable[Row | None], n_steps: int, say: Callable[[str], None]) -> list[Row]:
    """Say each row as it arrives, and return them all. Each None is a step of the progress bar."""
    console, arrived = Console(stderr=True), []
    # Left to itself, the bar would send what is printed to standard error.
    bar = Progress(console=console, transient=True, redirect_stdout=False)
    task = bar.add_task("Fitting", total=n_steps)
    try:
        for row in rows:
            if row is None:
                bar.advance(task)
                continue
            arrived.append(row)
            if console.is_terminal:
                bar.stop()
            say(_line(row))
            if console.is_terminal:
                bar.start()
    finally:
        if console.is_terminal:
            bar.stop()
    say("")
    return arrived


def _line(row: Row) -> str:
    spec = _number_format([row])
    result = {
        "finished": f"RMSE {row.rmse:>8{spec}}   SE {row.standard_error:>7{spec}}",
        "stopped": "stopped by --time-limit",
        "failed": "failed",
    }[row.outcome]
    return f"{row.model:<{_TITLE_WIDTH}}   {result:<26} {row.seconds:6.1f} s"


def _number_format(rows: list[Row]) -> str:
    """One that gives the smallest error four digits."""
    smallest = min((row.rmse for row in rows if 0 < row.rmse < math.inf), default=1)
    decimals = 3 - math.floor(math.log10(smallest))
    return f",.{max(decimals, 0)}f" if decimals <= 8 else ".3e"


def _ranked(rows: list[Row]) -> list[Row]:
    return sorted(rows, key=lambda row: (row.rmse, row.standard_error, row.model))


def print_table(rows: list[Row], target: str) -> None:
    table = Table("Rank", "Model", title=f"Cross-validated error in {target}", box=box.SIMPLE_HEAD)
    for heading in ("RMSE", "SE", "Time (s)"):
        table.add_column(heading, justify="right")
    spec = _number_format(rows)
    for rank, row in enumerate(_ranked(rows), 1):
        cells = "", row.model, str(row.outcome), ""
        if row.outcome == "finished":
            cells = str(rank), row.model, format(row.rmse, spec), format(row.standard_error, spec)
        table.add_row(*cells, f"{row.seconds:.1f}")
    # Users' text must not be read as markup.
    Console(markup=False, highlight=False, emoji=False).print(table)


def notes(rows: list[Row]) -> list[str]:
    return [row.note for row in _ranked(rows) if row.note]
