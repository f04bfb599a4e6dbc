"""`python -m bench.growth`: time and memory at ten times the size, and over many shapes."""

import sys
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import pandas as pd
import psutil

from bench.measure import peak_memory, reset_peak_memory
from bench.sweep.tables import Table, correlated, levels, uneven
from bench.sweep.timing import warm_seconds
from jaxreg import estimators as est

Case = Callable[[int], tuple[Any, Table]]


def in_rows(model: Any, n_rows: int, n_columns: int = 8) -> Case:
    def case(times: int) -> tuple[Any, Table]:
        X, y = uneven(n_rows * times, 8)
        return model, Table(X[:, :n_columns].copy(), y)

    return case


def in_columns(model: Any, n_rows: int, n_columns: int) -> Case:
    return lambda times: (model, correlated(n_rows, n_columns * times))


def in_levels(model: Any) -> Case:
    return lambda times: (model, levels(20_000, 50 * times))


NEIGHBOURS = est.KernelRegression("uniform", n_neighbors=10, degree=0)
CASES: dict[str, Case] = {
    "Least squares, 100,000 rows": in_rows(est.LinearRegression(), 100_000),
    "LassoCV, 100,000 rows": in_rows(est.LassoCV(), 100_000),
    "Huber, 200,000 rows": in_rows(est.RobustRegression(), 200_000),
    "Quantile, 200,000 rows": in_rows(est.QuantileRegression(), 200_000),
    "Loess, 20,000 rows": in_rows(est.Loess(0.3, 1), 20_000, 1),
    "Neighbours, 20,000 rows": in_rows(NEIGHBOURS, 20_000, 3),
    "10 bagged trees, 50,000 rows": in_rows(est.BaggedTrees(10), 50_000),
    "Least squares, 50 columns": in_columns(est.LinearRegression(), 20_000, 50),
    "Wide lasso, 2,000 columns": in_columns(est.Lasso(0.1), 200, 2000),
    "10 bagged trees, 10 columns": in_columns(est.BaggedTrees(10), 20_000, 10),
    "Ridge, 50 levels": in_levels(est.Ridge()),
    "A tree, 50 levels": in_levels(est.RegressionTree()),
    "10 bagged trees, 50 levels": in_levels(est.BaggedTrees(10)),
    "20 bagged trees": lambda times: (est.BaggedTrees(20 * times), uneven(20_000, 8)),
}


def fit_and_predict(model: Any, table: Table) -> None:
    model.fit(*table).predict(table.X)


def cost(model: Any, table: Table) -> tuple[float, float]:
    """Warm seconds, and the MiB that a warm call adds."""
    run = partial(fit_and_predict, model, table)
    run()
    resident = reset_peak_memory()
    run()
    return warm_seconds(run), peak_memory() - resident


def many_shapes() -> None:
    for n_columns in range(5, 305):
        fit_and_predict(est.Lasso(0.1), correlated(400, n_columns))
        if n_columns % 25 == 4:
            print(f"{n_columns - 4} shapes: {psutil.Process().memory_info().rss / 2**20:,.0f} MiB")


def main() -> None:
    warnings.simplefilter("ignore")
    if sys.argv[1:] == ["shapes"]:
        return many_shapes()
    rows = {name: (*cost(*case(1)), *cost(*case(10))) for name, case in CASES.items()}
    table = pd.DataFrame(rows, ["s", "MiB", "s at 10x", "MiB at 10x"]).T
    print(table.assign(growth=table["s at 10x"] / table["s"]).round(3).to_string())


if __name__ == "__main__":
    main()
