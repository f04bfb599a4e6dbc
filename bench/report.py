"""Turn measurements into ratios and a table."""

import platform
import subprocess
import sys
from importlib.metadata import PackageNotFoundError, version
from typing import Any

import cpuinfo
import joblib
import psutil

from bench.definitions import Job

_PACKAGES = (
    "jax",
    "numpy",
    "scikit-learn",
    "scikit-learn-intelex",
    "xgboost",
    "xgboost-cpu",
    "lightgbm",
    "statsmodels",
    "pykeops",
    "fastlowess",
    "scikit-misc",
    "scipy",
    "optimistix",
)
_HEADER = (
    "Job",
    "Contender",
    "Time (s)",
    "First call (s)",
    "Error",
    "Peak added (MiB)",
    "Process peak (MiB)",
    "Ratio",
)


def hardware() -> dict[str, Any]:
    # Asked in another process, so that this one holds no accelerator memory.
    ask = "import jax; print(jax.devices()[0].device_kind)"
    return {
        "cpu": cpuinfo.get_cpu_info().get("brand_raw"),
        "cores": joblib.cpu_count(),
        "memory_gib": round(psutil.virtual_memory().total / 2**30),
        "jax_device": subprocess.check_output([sys.executable, "-c", ask], text=True).strip(),
        "python": platform.python_version(),
        **{name: found for name in _PACKAGES if (found := _version(name))},
    }


def _version(package: str) -> str | None:
    try:
        return version(package)
    except PackageNotFoundError:
        return None


def summarise(
    name: str, job: Job, ours: dict[str, Any], peers: list[dict[str, Any]]
) -> dict[str, Any]:
    """A ratio is a peer's time over ours. A plain target applies to the fastest peer."""
    peers = [
        peer if "missing" in peer else peer | {"ratio": peer["seconds"] / ours["seconds"]}
        for peer in peers
    ]
    ratios = {peer["contender"]: peer["ratio"] for peer in peers if "ratio" in peer}
    targets: dict[str, Any] = job.target if isinstance(job.target, dict) else {}
    if ratios and job.target and not targets:
        targets = {min(ratios, key=ratios.__getitem__): job.target}
    checks = [
        {"what": f"{ratios[peer]:.2f}x {peer}; target {target}x", "met": ratios[peer] >= target}
        for peer, target in targets.items()
        if peer in ratios
    ]
    sizes = {peer["contender"]: peer.get("added_mib") for peer in peers}
    sizes |= {"X": ours.get("x_mib"), "1 GiB": 1024}
    if job.memory_target and sizes.get(job.memory_target[0]):
        base, limit = job.memory_target
        share = ours["added_mib"] / sizes[base]
        checks.append(
            {"what": f"memory {share:.2f} of {base}'s; limit {limit}", "met": share <= limit}
        )
    return {"job": name, "about": job.about, "results": [ours, *peers], "checks": checks}


def as_table(machine: dict[str, Any], header: tuple[str, ...], body: list[tuple[str, ...]]) -> str:
    rows = [header, ("---",) * len(header), *body]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    table = [f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows]
    return "\n".join([", ".join(f"{name} {value}" for name, value in machine.items()), "", *table])


def as_markdown(machine: dict[str, Any], summaries: list[dict[str, Any]]) -> str:
    rows = [
        (summary["job"], *_cells(result))
        for summary in summaries
        for result in summary["results"]
        if "missing" not in result
    ]
    verdicts = (line for summary in summaries for line in _verdicts(summary))
    return "\n".join([as_table(machine, _HEADER, rows), "", *verdicts])


def _cells(result: dict[str, Any]) -> list[str]:
    formats = {
        "seconds": ".3g",
        "first_seconds": ".3g",
        "error": ".7g",
        "added_mib": ".0f",
        "process_mib": ".0f",
        "ratio": ".2f",
    }
    return [
        result["contender"],
        *(format(result[k], spec) if k in result else "" for k, spec in formats.items()),
    ]


def _verdicts(summary: dict[str, Any]) -> list[str]:
    lines = [
        f"{r['contender']} was left out: it needs {r['missing']}"
        for r in summary["results"]
        if "missing" in r
    ]
    lines += [f"{c['what']} {'met' if c['met'] else 'MISSED'}" for c in summary["checks"]]
    return [f"- {summary['job']}: {line}" for line in lines]
