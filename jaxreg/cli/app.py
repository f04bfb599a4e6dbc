"""The commands and their options. Heavy libraries load only once a command runs."""

import os
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import jax
import platformdirs
import typer
from rich.console import Console

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


class Example(StrEnum):
    AMES = "ames"


@app.callback()
def jaxreg() -> None:
    """Classical regression on JAX."""


@app.command()
def compare(
    file: Annotated[Path | None, typer.Argument(help="A CSV, TSV or Parquet table.")] = None,
    target: Annotated[str | None, typer.Option(help="The column to predict.")] = None,
    example: Annotated[Example | None, typer.Option(help="Use a built-in table.")] = None,
    drop: Annotated[
        list[str] | None, typer.Option(help="A column to leave out. Can be repeated.")
    ] = None,
    category: Annotated[
        list[str] | None, typer.Option(help="A column to read as labels. Can be repeated.")
    ] = None,
    decimal_comma: Annotated[
        bool, typer.Option("--decimal-comma", help="Numbers are written as 1,5.")
    ] = False,
    encoding: Annotated[str, typer.Option(help="utf-8, utf-16 or latin-1.")] = "utf-8",
    folds: Annotated[int, typer.Option(min=2, help="The number of folds.")] = 10,
    seed: Annotated[
        int, typer.Option(min=0, max=2**31 - 1, help="Sets the folds and the bootstrap.")
    ] = 0,
    plots: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write pictures to this folder.")
    ] = None,
) -> None:
    """Cross-validate each model on the same folds, and rank them by RMSE."""
    from jaxreg.cli import comparison, tables

    if (file is None) == (example is None):
        raise ValueError("Give either a FILE with --target COLUMN, or --example ames.")
    if file is None:
        from jaxreg.datasets import load_ames

        table, target = load_ames(), target or "Sale_Price"
    elif target is None:
        raise ValueError("Name the column to predict with --target COLUMN.")
    else:
        table = tables.read(file, encoding=encoding, decimal_comma=decimal_comma)
    X, y, notes = tables.prepare(table, target, drop or [], category or [])
    if plots is not None:
        plots.mkdir(parents=True, exist_ok=True)
    # Users' text must not be read as markup.
    console = Console(markup=False, highlight=False, emoji=False)
    console.print(*notes, sep="\n", soft_wrap=True)
    scores, notes = comparison.cross_validate(X, y, folds, seed)
    console.print(comparison.as_table(scores, target), *notes, sep="\n")
    if plots is not None:
        console.print("Wrote", *comparison.write_plots(X, y, seed, plots), soft_wrap=True)


def main() -> None:
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        jax.config.update(
            "jax_compilation_cache_dir", str(platformdirs.user_cache_path("jaxreg") / "jax")
        )
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    try:
        app(prog_name="jaxreg")
    except (ValueError, OSError, MemoryError) as error:
        typer.echo(f"Error: {error}", err=True)
        raise SystemExit(1) from None
