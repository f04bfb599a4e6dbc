"""`python -m bench [job ...]`, `python -m bench first` and `python -m bench sweep`."""

import argparse
import json
import os
import sys
from pathlib import Path

from bench import report
from bench.jobs import JOBS
from bench.measure import OURS, measure


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m bench",
        description="Time jaxreg beside the installed peers. Keep the machine otherwise idle. "
        "`python -m bench first` times whole processes, and "
        "`python -m bench sweep` times every feature on other tables.",
        epilog="jobs:\n" + "\n".join(f"  {name:<24}{job.about}" for name, job in JOBS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("jobs", nargs="*", metavar="job", help="default: all")
    parser.add_argument("--peers", nargs="*", metavar="NAME", help="run only these peers")
    parser.add_argument(
        "--out", type=Path, default=Path("bench/results"), help="folder for the results"
    )
    parser.add_argument(
        "--device", choices=("cpu", "gpu"), default="cpu", help="for jaxreg and the GPU peers"
    )
    arguments = parser.parse_args()
    # Contenders start in processes of their own, which read these.
    os.environ["JAX_PLATFORMS"] = "cuda" if arguments.device == "gpu" else "cpu"
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    os.environ["JAXREG_CACHE_DIR"] = "off"  # so that a first call compiles
    usual = [name for name in JOBS if arguments.device == "gpu" or not name.startswith("gpu-")]
    if unknown := [name for name in arguments.jobs if name not in JOBS]:
        parser.error(f"unknown job {unknown[0]!r}; choose from {', '.join(JOBS)}")

    machine, summaries = report.hardware(), []
    arguments.out.mkdir(parents=True, exist_ok=True)
    for name in arguments.jobs or usual:
        job = JOBS[name]
        print(f"{name}: {job.about}", file=sys.stderr)
        peers = [peer for peer in job.peers if arguments.peers is None or peer in arguments.peers]
        ours, *others = measure(name, [OURS, *peers])
        summaries.append(report.summarise(name, job, ours, others))
        # Written after every job, so that an interrupted run keeps what it has.
        (arguments.out / "results.json").write_text(
            json.dumps({"hardware": machine, "jobs": summaries}, indent=2)
        )
        (arguments.out / "results.md").write_text(report.as_markdown(machine, summaries) + "\n")
    print(report.as_markdown(machine, summaries))


if __name__ == "__main__":
    if sys.argv[1:2] == ["sweep"]:
        from bench.sweep import run  # Its imports would add to the memory of the jobs' peers.

        run.main(sys.argv[2:])
    elif sys.argv[1:2] == ["first"]:
        from bench.first import run as first

        first.main(sys.argv[2:])
    else:
        main()
