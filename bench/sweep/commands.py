"""The sweep's cases for the command line. The first run has an empty store of programs."""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from bench.sweep.tables import TABLES
from bench.sweep.timing import Result, beside, seconds

SCRIPT = str(Path(__file__).with_name("scikit_learn_script.py"))
AMES = str(Path(__file__).parents[2] / "jaxreg" / "datasets" / "ames.csv")


def _case(labels: tuple[str, str, str], own: list[str], script: list[str], folder: str) -> Result:
    with tempfile.TemporaryDirectory() as cache:
        run = partial(
            subprocess.run,
            cwd=folder,
            env=os.environ | {"JAXREG_CACHE_DIR": cache},
            check=True,
            capture_output=True,
        )
        peer = "a scikit-learn script", seconds(partial(run, [sys.executable, SCRIPT, *script]))
        return beside(labels, partial(run, [sys.executable, "-m", "jaxreg", *own]), peer)


def measure(table_name: str, wanted: list[str] | None) -> list[Result]:
    with tempfile.TemporaryDirectory() as folder:
        if table_name == "Ames":
            own = ["compare", "--example", "ames"]
            return [_case(("Ames", "compare", "command"), own, ["compare", AMES], folder)]
        X, y = TABLES[table_name]()
        X.assign(target=y).to_csv(Path(folder, "a.csv"), index=False)
        results = []
        for model in wanted or ["linear", "lasso", "tree", "bagged-trees"]:
            for verb, own in {
                "fit": ["a.csv", "--target", "target", "--model", model, "--out", "model.npz"],
                "predict": ["model.npz", "a.csv", "--out", "b.csv"],
            }.items():
                labels = table_name, model, f"command {verb}"
                results.append(_case(labels, [verb, *own], [verb, "a.csv", model], folder))
        return results
