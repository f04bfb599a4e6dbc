"""The commands and their options. Heavy libraries load only once a command runs."""

import gc
import os
import sys
import warnings
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console

from jaxreg.cache import enable_cache

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)

_TABLE, _TARGET = "A CSV, TSV or Parquet table.", "The column to predict."
Drop = Annotated[list[str] | None, typer.Option(help="A column to leave out. Can be repeated.")]
Category = Annotated[
    list[str] | None, typer.Option(help="A column to read as labels. Can be repeated.")
]
DecimalComma = Annotated[bool, typer.Option("--decimal-comma", help="Numbers are written as 1,5.")]
Encoding = Annotated[str, typer.Option(help="utf-8, utf-16 or latin-1.")]
DateFormat = Annotated[str, typer.Option(help="How dates are written, such as %d/%m/%Y.")]
Skip = Annotated[int | None, typer.Option(min=0, help="The number of lines above the header.")]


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
    decimal_comma: DecimalComma = False,
    encoding: Encoding = "utf-8",
    date_format: DateFormat = "ISO8601",
    skip: Skip = None,
    folds: Annotated[int, typer.Option(min=2, help="The number of folds.")] = 10,
    seed: Annotated[
        int, typer.Option(min=0, max=2**31 - 1, help="Sets the folds and the bootstrap.")
    ] = 0,
    plots: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write pictures to this folder.")
    ] = None,
) -> None:
    """Cross-validate each model on the same folds, and rank them by RMSE."""
    from jaxreg.cli import comparison, reading, tables

    if (file is None) == (example is None):
        raise ValueError("Give either a FILE with --target COLUMN, or --example ames.")
    if file is None:
        from jaxreg.datasets import load_ames

        table, target = load_ames(), target or "Sale_Price"
        table = table.astype({name: object for name in category or [] if name in table})
    elif target is None:
        raise ValueError("Name the column to predict with --target COLUMN.")
    else:
        dialect = reading.Dialect(encoding, decimal_comma, date_format, skip)
        table = reading.read(file, dialect, category or [])
    X, y, _, notes = tables.prepare(table, target, drop or [], category or [])
    if plots is not None:
        plots.mkdir(parents=True, exist_ok=True)
    # Users' text must not be read as markup.
    console = Console(markup=False, highlight=False, emoji=False)
    console.print(*notes, sep="\n", soft_wrap=True)
    scores, notes = comparison.cross_validate(X, y, folds, seed)
    console.print(comparison.as_table(scores, target), *notes, sep="\n")
    if plots is not None:
        console.print("Wrote", *comparison.write_plots(X, y, seed, plots), soft_wrap=True)


@app.command()
def fit(
    file: Annotated[Path, typer.Argument(help=_TABLE)],
    target: Annotated[str, typer.Option(help=_TARGET)],
    model: Annotated[
        str,
        typer.Option(
            help="linear, ridge, lasso, elastic-net, robust, quantile, kernel, loess, tree, "
            "tree-cv, bagged-trees, forest, or an estimator's class name."
        ),
    ] = "linear",
    out: Annotated[Path | None, typer.Option(help="Save the model to this file.")] = None,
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
    decimal_comma: DecimalComma = False,
    encoding: Encoding = "utf-8",
    date_format: DateFormat = "ISO8601",
    skip: Skip = None,
) -> None:
    """Fit one model, print its summary, and save it."""
    from jaxreg import storage
    from jaxreg.cli import models, reading, tables
    from jaxreg.estimators import show_progress

    estimator = models.build(model, settings or [])
    _check_output(out, file)
    dialect = reading.Dialect(encoding, decimal_comma, date_format, skip)
    table = reading.read(file, dialect, category or [])
    data = tables.prepare(table, target, drop or [], category or [], weight, complete_rows)
    typer.echo("\n".join(data.notes))
    with show_progress():
        models.fit(estimator, data)
    if out is not None:
        storage.save(estimator, out)
    typer.echo(models.describe(estimator))


@app.command()
def predict(
    model: Annotated[Path, typer.Argument(help="A file that `jaxreg fit` or jaxreg.save wrote.")],
    file: Annotated[Path, typer.Argument(help=_TABLE)],
    out: Annotated[Path | None, typer.Option(help="Write here, not to standard output.")] = None,
    level: Annotated[float, typer.Option(help="The share that the intervals cover.")] = 0.95,
    decimal_comma: DecimalComma = False,
    encoding: Encoding = "utf-8",
    date_format: DateFormat = "ISO8601",
    skip: Skip = None,
) -> None:
    """Write one prediction per row as CSV, with intervals where the model has them."""
    from jaxreg import storage
    from jaxreg.cli import models, reading

    _check_output(out, model, file)
    estimator = storage.load(model)
    dialect = reading.Dialect(encoding, decimal_comma, date_format, skip)
    table = reading.read(file, dialect, models.label_columns(estimator))
    models.predictions(estimator, table, level).to_csv(out or sys.stdout, index=False)


def _check_output(out: Path | None, *inputs: Path) -> None:
    if out is None:
        return
    if out.exists() and any(path.exists() and out.samefile(path) for path in inputs):
        raise ValueError(f"--out would overwrite the input {out}. Choose another name.")
    if out.is_dir() or not out.parent.is_dir():
        raise ValueError(f"Cannot write {out}. Give --out a file in a folder that exists.")


def main() -> None:
    if os.environ.get("JAX_COMPILATION_CACHE_DIR") != "":
        enable_cache()
    shown: set[str] = set()

    def show_once(message: Any, *_: Any, **__: Any) -> None:
        if str(message) not in shown:
            shown.add(str(message))
            typer.echo(f"Warning: {message}", err=True)

    warnings.showwarning = show_once
    try:
        app(prog_name="jaxreg")
    except (ValueError, OSError, MemoryError) as error:
        typer.echo(f"Error: {' '.join(str(error).split())}", err=True)
        raise SystemExit(1) from None
    finally:
        gc.freeze()  # Collecting JAX's objects on the way out would take a third of a second.
