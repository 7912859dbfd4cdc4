"""The limits of a container, and optional dependencies."""

import os

import pytest

from recmill import settings
from recmill.errors import MissingExtraError

V2 = "30 20 0:26 {root} {tree} rw,nosuid shared:4 - cgroup2 cgroup2 rw\n"
V1 = (
    "31 20 0:27 {root} {tree}/cpu rw - cgroup cgroup rw,cpu,cpuacct\n"
    "32 20 0:28 {root} {tree}/memory rw - cgroup cgroup rw,memory\n"
)
IN_V1 = "4:memory:/pod/job\n3:cpuset:/other\n2:cpu,cpuacct:/pod/job\n0::/\n"


@pytest.fixture
def limits(tmp_path, monkeypatch):
    """The threads and memory of a process in these cgroups, on a machine of 12 cores and 1 GiB."""

    def forget():
        settings._cpu_quotas.cache_clear()
        settings._memory_limits.cache_clear()

    def limits(groups, mounts, files, root="/"):
        (tmp_path / "cgroup").write_text(groups)
        (tmp_path / "mountinfo").write_text(mounts.format(root=root, tree=tmp_path))
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
        forget()
        with monkeypatch.context() as patch:
            patch.setattr(settings, "_PROCESS_FOLDER", str(tmp_path))
            patch.setattr(os, "sched_getaffinity", lambda _: range(12), raising=False)
            patch.setattr(os, "sysconf", lambda _: 1 << 15)
            return settings.threads(), settings.memory_bytes()

    monkeypatch.delenv("RECMILL_THREADS", raising=False)
    yield limits
    forget()


def test_v2_limits_and_those_of_parents_count(limits):
    files = {
        "pod/cpu.max": "250000 100000",
        "pod/job/cpu.max": "max 100000",
        "pod/memory.max": 9000,
        "pod/job/memory.max": "max",
    }
    assert limits("0::/pod/job\n", V2, files) == (3, 9000)
    assert limits("0::/pod/job\n", V2, {"pod/job/memory.high": 8000}) == (3, 8000)


@pytest.mark.parametrize(("root", "folder"), [("/", "pod/job"), ("/pod/job", ""), ("/else", "")])
def test_v1_limits_count_wherever_the_mount_starts(limits, root, folder):
    files = {
        f"cpu/{folder}/cpu.cfs_quota_us": 10_000,
        f"cpu/{folder}/cpu.cfs_period_us": 100_000,
        f"memory/{folder}/memory.limit_in_bytes": 7000,
    }
    assert limits(IN_V1, V1, files, root) == (1, 7000)


def test_without_limits_the_machine_counts(limits):
    files = {
        "cpu/cpu.cfs_quota_us": -1,
        "cpu/cpu.cfs_period_us": 100_000,
        "memory/memory.limit_in_bytes": 9223372036854771712,
    }
    assert limits(IN_V1, V1, files) == (12, 1 << 30)
    assert limits("odd\n", "odd\n\n" + V2, {"cpu.max": "1 0"}) == (12, 1 << 30)


def test_the_variable_overrides_a_quota(limits, monkeypatch):
    monkeypatch.setenv("RECMILL_THREADS", "5")
    assert limits("0::/\n", V2, {"cpu.max": "100000 100000"})[0] == 5


def test_a_pyarrow_that_refuses_numpy_1_gets_a_remedy(tmp_path, monkeypatch):
    said = "pyarrow requires NumPy 2.0 or newer, found 1.26.4"  # by pyarrow 26
    (tmp_path / "too_new.py").write_text(f"raise ImportError({said!r})")
    (tmp_path / "broken.py").write_text("raise ImportError('another fault')")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(
        MissingExtraError, match="CSV cannot start.*1.26.4; pip install 'pyarrow<26'"
    ):
        settings.require("too_new", "CSV", "arrow")
    with pytest.raises(ImportError, match="^another fault$"):
        settings.require("broken", "CSV", "arrow")
