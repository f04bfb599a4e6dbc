"""Run the sweep, each table in a process of its own, and list the worst ratio first."""

import argparse
import json
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from bench import report
from bench.sweep import commands, library
from bench.sweep.tables import TABLES
from bench.sweep.timing import Result

_PARTS = {name: (library.measure, name) for name in TABLES} | {
    f"commands-{name}": (commands.measure, name) for name in ("Boston", "diamonds", "Ames")
}
_HEADER = "Ratio", "Table", "Feature", "Operation", "Warm (ms)", "First (s)", "Peer", "Peer (ms)"


def _cells(result: Result) -> tuple[str, ...]:
    warm, peer_warm = (f"{1000 * seconds:,.3f}" for seconds in (result.warm, result.peer_warm))
    return f"{result.ratio:.2f}", *result[:3], warm, f"{result.first:.2f}", result.peer, peer_warm


def main(words: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="python -m bench sweep", description=__doc__)
    parser.add_argument("tables", nargs="*", help=f"default: all of {', '.join(_PARTS)}")
    parser.add_argument("--features", nargs="*", metavar="NAME", help="time only these")
    parser.add_argument("--out", type=Path, default=Path("bench/results"), help="for the results")
    arguments = parser.parse_args(words)
    if unknown := [name for name in arguments.tables if name not in _PARTS]:
        parser.error(f"unknown table {unknown[0]!r}; choose from {', '.join(_PARTS)}")
    arguments.out.mkdir(parents=True, exist_ok=True)
    machine, results = report.hardware(), list[Result]()
    for name in arguments.tables or _PARTS:
        print(name, file=sys.stderr)
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            measure, table = _PARTS[name]
            results += pool.submit(measure, table, arguments.features).result()
        results.sort(key=lambda result: result.ratio)
        text = report.as_table(machine, _HEADER, list(map(_cells, results)))
        (arguments.out / "sweep.md").write_text(text + "\n")
        (arguments.out / "sweep.json").write_text(
            json.dumps({"hardware": machine, "cases": [one._asdict() for one in results]})
        )
    print(text)
