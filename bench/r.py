"""Peers in R."""

import shutil
import subprocess
import tempfile
from pathlib import Path

import pandas as pd

from bench.definitions import Contender, Data, MissingPeerError, SelfTimed, Work

_SCRIPT = """
library({package})
both <- read.csv(commandArgs(TRUE)[1], stringsAsFactors = TRUE, na.strings = "")
train <- both[seq_len({n_train}), ]
test <- both[-seq_len({n_train}), ]
cores <- parallel::detectCores()
set.seed(0)
seconds <- system.time(model <- {{ {fit} }})[["elapsed"]]
cat(seconds, sqrt(mean(({predict} - test$y)^2)))
"""


def in_r(package: str, fit: str, predict: str) -> Contender:
    """Time the R expression `fit` on `train`. `predict` uses its value, `model`, on `test`."""

    def prepare(data: Data) -> Work:
        probe = ["Rscript", "-e", f"library({package})"]
        if not shutil.which("Rscript") or subprocess.run(probe, capture_output=True).returncode:
            raise MissingPeerError(f"R with its package {package}")
        script = _SCRIPT.format(package=package, n_train=len(data.y), fit=fit, predict=predict)
        parts = (
            pd.DataFrame(data.X).assign(y=data.y),
            pd.DataFrame(data.X_test).assign(y=data.y_test),
        )

        def run() -> SelfTimed:
            with tempfile.TemporaryDirectory() as folder:
                table, program = Path(folder, "data.csv"), Path(folder, "peer.R")
                pd.concat(parts).to_csv(table, index=False)
                program.write_text(script)
                output = subprocess.check_output(["Rscript", program, table], text=True)
            return SelfTimed(*map(float, output.split()))

        return Work(run, lambda result: result.error)

    return prepare
