"""The package's imports, its documents' code, its example and its benchmarks."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from bench import report
from bench.definitions import Job

ROOT = Path(__file__).parent.parent
PAGES = [
    path
    for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    if "```python" in path.read_text()
]


def test_importing_the_core_loads_no_heavy_library():
    heavy = {"sklearn", "pandas", "matplotlib", "pyarrow"}
    code = f"import sys, jaxreg; print(*{heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""


@pytest.mark.filterwarnings("ignore::jaxreg.estimators.UnseenLevelWarning")
@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
@pytest.mark.exhaustive
def test_documented_code_runs_and_prints_what_it_says(page, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code = "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
    exec(compile(code, str(page), "exec"), {})
    printed, promised = (
        capsys.readouterr().out.splitlines(),
        re.findall(r"^print\(.*\)  # (.*)$", code, re.MULTILINE),
    )
    assert promised
    assert set(promised) <= set(printed)


@pytest.mark.exhaustive
def test_the_ames_example(capsys, monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "argv", ["ames.py", str(tmp_path)])
    runpy.run_path(str(ROOT / "examples" / "ames.py"))
    assert "default tree: 39,145.39" in capsys.readouterr().out
    assert len(list(tmp_path.glob("*.png"))) == 4


def test_the_report_uses_the_fastest_peer_and_names_a_missing_one():
    job = Job("", None, None, target=2, memory_target=("slow", 0.5))
    ours = {"contender": "jaxreg", "seconds": 2.0, "added_mib": 10}
    peers = [
        {"contender": "slow", "seconds": 10.0, "added_mib": 40},
        {"contender": "fast", "seconds": 3.0},
        {"contender": "absent", "missing": "R"},
    ]
    text = report.as_markdown({}, [report.summarise("job", job, ours, peers)])
    assert "1.50x fast; target 2x MISSED" in text
    assert "memory 0.25 of slow's; limit 0.5 met" in text
    assert "absent was left out: it needs R" in text


def test_the_api_reference_is_current():
    page = runpy.run_path(str(ROOT / "docs" / "api.py"))["page"]()
    assert (ROOT / "docs" / "api.md").read_text(encoding="utf-8") == page, "Run docs/api.py."
