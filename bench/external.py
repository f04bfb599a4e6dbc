"""Peers that run in another program: R, or Python in an environment of its own."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

from bench.definitions import Contender, Data, MissingPeerError, SelfTimed, Work, rmse

Error = Callable[[Data, np.ndarray], float]

_R = """
suppressMessages(library({package}))
folder <- commandArgs(TRUE)[1]
{read}
cores <- parallel::detectCores()
set.seed(0)
seconds <- system.time(model <- {{ {fit} }})[["elapsed"]]
writeBin(c(seconds, as.double({result})), file.path(folder, "out"))
"""
_R_FRAME = """
both <- read.csv(file.path(folder, "table"), stringsAsFactors = TRUE, na.strings = "")
train <- both[seq_len({n}), ]
test <- both[-seq_len({n}), ]
"""
_R_MATRIX = """
both <- matrix(readBin(file.path(folder, "table"), "double", {size}), ncol = {p} + 1, byrow = TRUE)
x <- both[seq_len({n}), -1]
y <- both[seq_len({n}), 1]
x_test <- both[-seq_len({n}), -1]
"""
_PYTHON = """
import os, sys, time, numpy as np, {package}
both = np.fromfile(os.path.join(sys.argv[1], "table")).reshape(-1, {p} + 1)
x, y = np.asfortranarray(both[:{n}, 1:]), both[:{n}, 0].copy()
times = []
for cores in (1, os.cpu_count()):
    start = time.perf_counter()
    model = {fit}
    times.append(time.perf_counter() - start)
np.append(min(times), {result}).tofile(os.path.join(sys.argv[1], "out"))
"""


def test_rmse(data: Data, predicted: np.ndarray) -> float:
    return rmse(predicted, data.y_test)


def in_r(package: str, fit: str, result: str, error: Error = test_rmse) -> Contender:
    """Time the R expression `fit`, whose value is `model`, and score the numbers in `result`.

    A data frame arrives as `train` and `test`; an array as `x`, `y` and `x_test`.
    """

    def prepare(data: Data) -> Work:
        _require(["Rscript", "-e", f"library({package})"], f"R with its package {package}")
        (n, p), n_test = data.X.shape, len(data.y_test)
        read = _R_FRAME if isinstance(data.X, pd.DataFrame) else _R_MATRIX
        read = read.format(n=n, p=p, size=(n + n_test) * (p + 1))
        return _work(
            "Rscript", _R.format(package=package, read=read, fit=fit, result=result), data, error
        )

    return prepare


def in_own_python(package: str, fit: str, result: str, error: Error) -> Contender:
    """The same for a Python package, in the interpreter that `<PACKAGE>_PYTHON` names."""

    def prepare(data: Data) -> Work:
        variable = f"{package.upper()}_PYTHON"
        python = os.environ.get(variable, "")
        _require([python, "-c", f"import {package}"], f"{variable} set to a Python with {package}")
        n, p = data.X.shape
        return _work(
            python, _PYTHON.format(package=package, n=n, p=p, fit=fit, result=result), data, error
        )

    return prepare


def _require(probe: list[str], what: str) -> None:
    if not shutil.which(probe[0]) or subprocess.run(probe, capture_output=True).returncode:
        raise MissingPeerError(what)


def _work(program: str, script: str, data: Data, error: Error) -> Work:
    def run() -> SelfTimed:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            if isinstance(data.X, pd.DataFrame):
                both = pd.concat([data.X.assign(y=data.y), data.X_test.assign(y=data.y_test)])
                both.to_csv(folder / "table", index=False)
            else:
                np.column_stack(
                    [np.append(data.y, data.y_test), np.vstack([data.X, data.X_test])]
                ).tofile(folder / "table")
            (folder / "script").write_text(script)
            subprocess.run(
                [program, folder / "script", folder], check=True, stdout=subprocess.DEVNULL
            )
            output = np.fromfile(folder / "out")
        return SelfTimed(float(output[0]), error(data, output[1:]))

    return Work(run, lambda result: result.error)
