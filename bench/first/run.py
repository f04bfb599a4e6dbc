"""Time whole processes that fit 1,500 x 14 and predict, beside scikit-learn's.

A first run has an empty store of compiled programs. A later run has what the first one left there,
and a few more or fewer rows. Keep the machine otherwise idle.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from bench import report
from bench.first import tables
from bench.first.cases import CASES, ROWS, Case, Words

_ROOT = Path(__file__).parents[2]
_HEADER = (
    "Case",
    "Peer",
    "Peer (s)",
    "First run (s)",
    "Over the peer",
    "Target",
    "Later run (s)",
    "Over the peer",
    "Target",
)
# It leaves the bytecode of the libraries, and their files in the system's cache.
_WARM_UP = """
import pkgutil, jaxreg, jax.numpy, sklearn.ensemble, sklearn.compose, statsmodels.api, pyarrow.csv
for module in pkgutil.walk_packages(jaxreg.__path__, "jaxreg."):
    if not module.name.startswith(("jaxreg.__main__", "jaxreg.plot")):
        __import__(module.name)
jax.jit(jax.numpy.linalg.cholesky)(jax.numpy.eye(2))
"""


class Times(NamedTuple):
    """Seconds from the start of a process to its exit."""

    first: float
    peer: float
    later: float


def _seconds(words: Words, n_rows: int, folder: Path, store: Path) -> float:
    unwanted = "PYTHONDONTWRITEBYTECODE", "JAX_COMPILATION_CACHE_DIR"
    environment = {name: value for name, value in os.environ.items() if name not in unwanted}
    environment |= {
        "JAXREG_CACHE_DIR": str(store),
        "PYTHONPATH": os.pathsep.join(filter(None, [str(_ROOT), os.environ.get("PYTHONPATH")])),
        # The installed packages may have no bytecode, and no room for it.
        "PYTHONPYCACHEPREFIX": str(folder / "bytecode"),
    }
    command = [sys.executable, *(word.replace(ROWS, str(n_rows)) for word in words)]
    start = time.perf_counter()
    ended = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if ended.returncode:
        raise RuntimeError(f"{' '.join(command)}\nfailed with\n{ended.stderr}")
    return time.perf_counter() - start


def measure(case: Case, n_turns: int, folder: Path) -> Times:
    """The medians. Within a turn the peer runs between our two runs, so a drift reaches all."""
    for words in case.preparations:
        _seconds(words, tables.N_ROWS, folder, folder / "store")
    turns = []
    for turn in range(1 if case.is_long else n_turns):
        n_later = tables.OTHER_ROWS[turn % len(tables.OTHER_ROWS)]
        runs = (case.ours, tables.N_ROWS), (case.peer, tables.N_ROWS), (case.ours, n_later)
        with tempfile.TemporaryDirectory() as store:
            turns.append([_seconds(words, n_rows, folder, Path(store)) for words, n_rows in runs])
    return Times(*map(statistics.median, zip(*turns, strict=True)))


def cells(name: str, times: Times) -> tuple[str, ...]:
    """One row of the table. A ratio is our time over the peer's, so less is better."""
    row = [name, CASES[name].peer_name, f"{times.peer:.2f}"]
    for seconds, limit in zip((times.first, times.later), CASES[name].limits, strict=True):
        ratio = seconds / times.peer
        verdict = "met" if ratio <= limit else "MISSED"
        row += [f"{seconds:.2f}", f"{ratio:.2f}", f"{limit:g} {verdict}"]
    return tuple(row)


def main(words: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="python -m bench first", description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"default: all of {', '.join(CASES)}")
    parser.add_argument(
        "--table",
        choices=tables.TABLES,
        default="synthetic",
        help="ames has skewed and tied columns; compare always runs on the whole of it",
    )
    parser.add_argument("--turns", type=int, default=3, help="runs for each median; compare has 1")
    parser.add_argument("--out", type=Path, default=Path("bench/results"), help="for the results")
    arguments = parser.parse_args(words)
    if unknown := [name for name in arguments.cases if name not in CASES]:
        parser.error(f"unknown case {unknown[0]!r}; choose from {', '.join(CASES)}")
    if arguments.turns < 1:
        parser.error("--turns must be 1 or more")
    arguments.out.mkdir(parents=True, exist_ok=True)
    stem = arguments.out / f"first-{arguments.table}"
    machine, results = report.hardware() | {"table": arguments.table}, dict[str, Times]()
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        tables.write(arguments.table, folder)
        _seconds(("-c", _WARM_UP), tables.N_ROWS, folder, folder / "store")
        for name in arguments.cases or CASES:
            results[name] = measure(CASES[name], arguments.turns, folder)
            print(*cells(name, results[name]), sep=" | ", file=sys.stderr)
            # Written after every case, so that an interrupted run keeps what it has.
            text = report.as_table(machine, _HEADER, [cells(*pair) for pair in results.items()])
            stem.with_suffix(".md").write_text(text + "\n")
            times = {name: one._asdict() for name, one in results.items()}
            stem.with_suffix(".json").write_text(json.dumps({"hardware": machine, "cases": times}))
    print(text)
