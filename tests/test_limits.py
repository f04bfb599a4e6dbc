"""The memory limit is the tightest of the machine's and its control groups'."""

import psutil
import pytest

from jaxreg.estimators._limits import _memory

GIB = 2**30
NO_LIMIT_IN_VERSION_1 = 9223372036854771712


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/", {"memory.max": GIB}, GIB),
        ("0::/jobs/7", {"jobs/7/memory.max": "max", "jobs/memory.max": GIB}, GIB),
        ("0::/jobs/7", {"jobs/7/memory.max": GIB // 2, "jobs/memory.max": GIB}, GIB // 2),
        ("4:memory:/docker/ab\n3:cpu:/\n0::/", {"memory/memory.limit_in_bytes": GIB}, GIB),
        ("4:memory:/jobs", {"memory/jobs/memory.limit_in_bytes": GIB}, GIB),
        ("4:memory:/", {"memory/memory.limit_in_bytes": NO_LIMIT_IN_VERSION_1}, None),
        ("0::/", {"memory.max": "max"}, None),
        (None, {}, None),
    ],
)
def test_a_containers_limit_counts(tmp_path, membership, files, expected):
    contents = {f"sys/fs/cgroup/{name}": limit for name, limit in files.items()}
    contents |= {"proc/self/cgroup": membership} if membership else {}
    for name, content in contents.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    assert _memory(tmp_path) == (expected or psutil.virtual_memory().total)
