"""The commands and their options. Heavy libraries load only once a command runs."""

import gc
import io
import math
import os
import re
import sys
import warnings
from contextlib import nullcontext
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from jaxreg.cli.catalogue import MODELS, unknown

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)

_TABLE, _TARGET = "A CSV, TSV, Excel or Parquet table.", "The column to predict."
Drop = Annotated[list[str] | None, typer.Option(help="A column to leave out. Can be repeated.")]
Category = Annotated[
    list[str] | None, typer.Option(help="A column to read as labels. Can be repeated.")
]
DecimalComma = Annotated[bool, typer.Option("--decimal-comma", help="Numbers are written as 1,5.")]
Encoding = Annotated[str, typer.Option(help="Such as cp1252, latin-1 or utf-16-be.")]
DateFormat = Annotated[str, typer.Option(help="How dates are written, such as %d/%m/%Y.")]
Skip = Annotated[int | None, typer.Option(min=0, help="The number of lines above the header.")]
Separator = Annotated[
    str | None, typer.Option(help="One character, tab or space. By default, the header's.")
]
Thousands = Annotated[
    str | None,
    typer.Option(help="The mark between thousands: a comma, point or apostrophe, space or none."),
]
Sheet = Annotated[str | None, typer.Option(help="The name of a workbook's sheet.")]
KeepRowNumbers = Annotated[
    bool, typer.Option("--keep-row-numbers", help="Use saved row numbers as a predictor.")
]


class Example(StrEnum):
    AMES = "ames"


@app.callback()
def jaxreg() -> None:
    """Classical regression on JAX."""


@app.command()
def compare(
    file: Annotated[Path | None, typer.Argument(help=_TABLE)] = None,
    target: Annotated[str | None, typer.Option(help=_TARGET)] = None,
    example: Annotated[Example | None, typer.Option(help="Use a built-in table.")] = None,
    drop: Drop = None,
    category: Category = None,
    keep_row_numbers: KeepRowNumbers = False,
    separator: Separator = None,
    decimal_comma: DecimalComma = False,
    thousands: Thousands = None,
    encoding: Encoding = "utf-8",
    date_format: DateFormat = "ISO8601",
    skip: Skip = None,
    sheet: Sheet = None,
    models: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAMES",
            help=f"Only these, with commas between: {', '.join(MODELS)}.",
        ),
    ] = None,
    time_limit: Annotated[
        float,
        typer.Option(
            min=0, metavar="SECONDS", help="Stop a model that needs longer. 0 sets no limit."
        ),
    ] = 60,
    all_levels: Annotated[
        bool, typer.Option("--all-levels", help="Never merge a large table's rare labels.")
    ] = False,
    folds: Annotated[int, typer.Option(min=2, help="The number of folds.")] = 10,
    seed: Annotated[
        int, typer.Option(min=0, max=2**31 - 1, help="Sets the folds and the bootstrap.")
    ] = 0,
    plots: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write pictures to this folder.")
    ] = None,
) -> None:
    """Cross-validate each model on the same folds, and rank them by RMSE."""
    from jaxreg.cli import workers

    if (file is None) == (example is None):
        raise ValueError("Give either a FILE with --target COLUMN, or --example ames.")
    if math.isnan(time_limit):
        raise ValueError("--time-limit nan is invalid. Give a number of seconds, or 0 for none.")
    asked = [name.strip() for names in models or [] for name in names.split(",")]
    for name in asked:
        if name not in MODELS:
            raise unknown(name)
    workers.start_importing()
    from jaxreg.cli import comparison, ranking, reading, tables
    from jaxreg.cli.source import Dialect

    _after_imports()
    dialect = Dialect(separator, decimal_comma, thousands, encoding, date_format, skip, sheet)
    drop, category = drop or [], category or []
    if file is None:
        from jaxreg.datasets import load_ames

        table, target = reading.from_frame(load_ames(), dialect), target or "Sale_Price"
    elif target is None:
        raise ValueError("Name the column to predict with --target COLUMN.")
    else:
        table = reading.read(file, dialect, [target], [*drop, *category])
    X, y, _, notes = tables.prepare(
        table, target, drop, category, keep_row_numbers=keep_row_numbers
    )
    if plots is not None:
        plots.mkdir(parents=True, exist_ok=True)
    _say(*notes)
    with workers.Workers() as pool:
        trial = comparison.Comparison(pool, X, y, folds, seed, asked, all_levels)
        _say(*trial.notes, "")
        rows = ranking.announce(trial.rows(time_limit or math.inf), trial.n_steps, _say)
        ranking.print_table(rows, _printable(target))
        _say(*ranking.notes(rows))
        if plots is not None:
            paths = " ".join(map(str, trial.write_plots(plots)))
            _say(f"Wrote {paths}" if paths else "None of these models has a picture.")


@app.command()
def fit(
    file: Annotated[Path, typer.Argument(help=_TABLE)],
    target: Annotated[str, typer.Option(help=_TARGET)],
    model: Annotated[
        str,
        typer.Option(help=f"{', '.join(MODELS)}, or an estimator's class name."),
    ] = "linear",
    out: Annotated[Path | None, typer.Option(help="Save the model to this file.")] = None,
    rows: Annotated[
        bool, typer.Option("--rows", help="Keep the training rows in the saved file.")
    ] = False,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="NAME=VALUE", help="A model's argument. Can be repeated."),
    ] = None,
    weight: Annotated[str | None, typer.Option(help="A column of row weights.")] = None,
    complete_rows: Annotated[
        bool, typer.Option("--complete-rows", help="Leave out rows with gaps.")
    ] = False,
    drop: Drop = None,
    category: Category = None,
    keep_row_numbers: KeepRowNumbers = False,
    separator: Separator = None,
    decimal_comma: DecimalComma = False,
    thousands: Thousands = None,
    encoding: Encoding = "utf-8",
    date_format: DateFormat = "ISO8601",
    skip: Skip = None,
    sheet: Sheet = None,
) -> None:
    """Fit one model, print its summary, and save it."""
    from jaxreg import storage
    from jaxreg.cli import models, reading, tables
    from jaxreg.cli.source import Dialect
    from jaxreg.estimators import show_progress

    estimator = models.build(model, settings or [])
    _after_imports()
    if rows and out is None:
        raise ValueError("--rows keeps the training rows in the saved file. Name one with --out.")
    _check_output(out, file)
    dialect = Dialect(separator, decimal_comma, thousands, encoding, date_format, skip, sheet)
    drop, category = drop or [], category or []
    table = reading.read(file, dialect, [target, *filter(None, [weight])], [*drop, *category])
    data = tables.prepare(table, target, drop, category, weight, complete_rows, keep_row_numbers)
    _say(*data.notes)
    with show_progress() if sys.stderr.isatty() else nullcontext():  # It imports rich.
        models.fit(estimator, data)
    if out is not None:
        storage.save(estimator, out, rows=rows)
    _say(models.describe(estimator))


@app.command()
def predict(
    model: Annotated[Path, typer.Argument(help="A file that `jaxreg fit` or jaxreg.save wrote.")],
    file: Annotated[Path, typer.Argument(help=_TABLE)],
    out: Annotated[Path | None, typer.Option(help="Write here, not to standard output.")] = None,
    level: Annotated[float, typer.Option(help="The share that the intervals cover.")] = 0.95,
    separator: Separator = None,
    decimal_comma: DecimalComma = False,
    thousands: Thousands = None,
    encoding: Encoding = "utf-8",
    date_format: DateFormat = "ISO8601",
    skip: Skip = None,
    sheet: Sheet = None,
) -> None:
    """Write one prediction per row as CSV, with intervals where the model has them."""
    from jaxreg import storage
    from jaxreg.cli import prediction
    from jaxreg.cli.source import Dialect

    if not 0 < level < 1:
        raise ValueError(f"--level {level:g} is invalid. Give a share such as 0.95.")
    _check_output(out, model, file)
    dialect = Dialect(separator, decimal_comma, thousands, encoding, date_format, skip, sheet)
    estimator = storage.load(model)
    _after_imports()
    predicted, notes = prediction.predict(estimator, file, dialect, level)
    _say(*notes, err=True)
    # Standard output turns \n into the system's line end itself, which would double Windows' \r.
    predicted.to_csv(out or sys.stdout, index=False, lineterminator=os.linesep if out else "\n")


def _after_imports() -> None:
    """Imports make many objects and little garbage, so `main` spares the collector their search."""
    if not gc.isenabled():
        gc.freeze()
        gc.enable()


def _printable(text: str) -> str:
    """A file's control characters are shown, since a terminal would obey them."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda found: repr(found[0])[1:-1], text)


def _say(*lines: str, err: bool = False) -> None:
    for line in lines:
        typer.echo(_printable(line), err=err)


def _check_output(out: Path | None, *inputs: Path) -> None:
    if out is None:
        return
    if out.exists() and any(path.exists() and out.samefile(path) for path in inputs):
        raise ValueError(f"--out would overwrite the input {out}. Choose another name.")
    if out.is_dir() or not out.parent.is_dir():
        raise ValueError(f"Cannot write {out}. Give --out a file in a folder that exists.")


def main() -> None:
    gc.disable()  # until `_after_imports`
    if isinstance(sys.stdout, io.TextIOWrapper):  # Its encoding may lack a label's letters.
        sys.stdout.reconfigure(errors="backslashreplace")
    shown: set[str] = set()

    def show_once(message: Any, *_: Any, **__: Any) -> None:
        if str(message) not in shown:
            shown.add(str(message))
            _say(f"Warning: {message}", err=True)

    warnings.showwarning = show_once
    try:
        app(prog_name="jaxreg")
    except (ValueError, OSError, MemoryError) as error:
        _say(f"Error: {' '.join(str(error).split())}", err=True)
        raise SystemExit(1) from None
    finally:
        gc.freeze()  # Collecting JAX's objects on the way out would take a third of a second.
