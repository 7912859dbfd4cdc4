"""Globs that match folders, and jobs that keep them."""

import itertools
import os
from pathlib import Path

import pytest
import wire

import recmill as rm
from recmill.storage.local import LocalStorage

TREE = ["y=1/m=1/part", "y=1/m=2/part", "y=2/m=1/part"]
JOBS = {
    "add_field": lambda *places, **options: rm.add_field(*places, {"new": 1}, **options),
    "edit": lambda *places, **options: rm.edit(*places, rename={"id": "key"}, **options),
    "repair": rm.repair,
}


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def make(folder, names=TREE):
    for number, name in enumerate(names):
        rm.write(f"{folder}/{name}", {"id": [number]}, sync=False)


def ids(paths):
    return [row["id"] for row in rm.open(paths)]


def test_a_glob_reads_folders_only_if_it_matches_no_data_file():
    make("t", ["a/part", "b/part", "_temporary/part", "_SUCCESS"])
    assert ids("t/*") == ids("t/[ab]") == [0, 1]
    make("t", ["top"])
    assert (ids("t/*"), ids("t/*/")) == ([0], [0, 1])
    make("t/a/deep", ["part"])
    with pytest.warns(rm.RecmillWarning, match="'deep' of t/. were left out"):
        assert ids("t/?") == [0, 1]
    make("u")
    with pytest.raises(FileNotFoundError, match=r"use a glob with \*\*"):
        ids("u/y=*")


@pytest.mark.parametrize("name", ["README.md", "LICENSE"])
def test_a_readme_beside_folders_is_no_data_file(name):
    make("t", ["a/part", "b/part"])
    Path("t", name).write_text("Two rows, one in each folder.\n")
    assert ids("t/*") == [0, 1]
    assert rm.repair("t/*", "out").paths == ["out/a/part", "out/b/part"]
    rm.write(f"t/{name}", {"id": [7]}, overwrite=True)
    assert ids("t/*") == [7]


@pytest.mark.parametrize("job", JOBS)
@pytest.mark.parametrize(
    "paths", ["t/*/*/*", "t/**", "./t/y=*/m=*/", "t/../t/*/*", [f"t/{name}" for name in TREE]]
)
def test_outputs_keep_their_relative_paths(job, paths):
    make("t")
    assert JOBS[job](paths, "out").paths == [f"out/{name}" for name in TREE]
    assert JOBS[job](paths, "t", overwrite=True).paths == [f"t/{name}" for name in TREE]
    assert wire.tree(Path("t")) == wire.tree(Path("out"))


def test_some_partitions():
    make("t")
    assert rm.repair("t/y=[2]/*", "out").paths == ["out/y=2/m=1/part"]
    assert rm.repair("t/y=1/m=*", "one").paths == ["one/m=1/part", "one/m=2/part"]
    for output in ("t", "t/y=1"):
        found = rm.repair("t/y=1/m=*", output, overwrite=True).paths
        assert found == ["t/y=1/m=1/part", "t/y=1/m=2/part"]
    assert rm.repair("t/y=2/*", ".", overwrite=True).paths == ["./m=1/part"]


def test_files_of_distinct_names_go_into_one_folder():
    make("t", ["a/one", "b/two"])
    assert rm.repair("t/*/*", "out").paths == ["out/one", "out/two"]
    make("u", ["dt=1/one", "dt=2/two"])
    with pytest.warns(rm.RecmillWarning, match=r"2 partitions .* as in dt=\*"):
        assert rm.repair("u/**", "flat").paths == ["flat/one", "flat/two"]
    assert rm.repair("u/dt=*", "kept").paths == ["kept/dt=1/one", "kept/dt=2/two"]


@pytest.mark.parametrize("names", [["y=1/m=1/one"], ["y=1/m=1/one", "y=2/m=1/two"]])
def test_a_job_that_only_looks_in_place_says_so(names):
    make("t", names)
    assert rm.repair("t/y=1/m=1/*", "t/y=1/m=1", overwrite=True).paths == ["t/y=1/m=1/one"]
    assert rm.repair("t/y=*/m=*", "t", overwrite=True).paths == [f"t/{name}" for name in names]
    with pytest.warns(rm.RecmillWarning, match=r"records twice; .* as in m=\*"):
        rm.repair("t/**", "t", overwrite=True)
    assert len(ids("t/**")) == 2 * len(names)


def test_a_table_in_a_bucket(root):
    make(f"{root}t")
    rm.add_field(f"{root}t/y=*/m=*/", f"{root}t", {"new": 1}, overwrite=True)
    assert rm.edit(f"{root}t/**", f"{root}out", drop=["id"]).paths == [
        f"{root}out/{name}" for name in TREE
    ]
    assert rm.open(f"{root}out", partitions=True)[1] == {"new": 1, "y": "1", "m": "2"}


@pytest.mark.filterwarnings("ignore::recmill.RecmillWarning")
@pytest.mark.parametrize(
    ("paths", "names"), [("{}/*/*", TREE), ("{}/**", ["part", "a/part", "b/part"])]
)
def test_a_rerun_finishes_a_tree_that_was_killed_at_any_rename(paths, names):
    def job(folder):
        add = lambda batch: {"id": batch["id"] + 10}  # noqa: E731
        rm.add_field(paths.format(folder), folder, add, replace=True, overwrite=True, sync=False)

    def die_at(moment):
        calls, replace = itertools.count(), LocalStorage.replace
        LocalStorage.replace = lambda *a: os._exit(9) if next(calls) == moment else replace(*a)

    for moment in itertools.count():
        make(folder := f"t{moment}", names)
        if not (child := os.fork()):
            try:
                die_at(moment)
                job(folder)
            finally:
                os._exit(0)
        if not os.waitpid(child, 0)[1]:
            break
        job(folder)
        assert sorted(ids(f"{folder}/**")) == [10, 11, 12]
        assert not list(Path(folder).rglob("*.journal"))
    assert moment >= 6


def test_more_folders_than_the_limit_on_open_files(python):
    make("t", [f"dt={day}/part" for day in range(70)])
    source = """
import resource, recmill as rm
resource.setrlimit(resource.RLIMIT_NOFILE, (64, 200))
print(rm.repair("t/dt=*", "t", overwrite=True, sync=False).records)
resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
try:
    rm.repair("t/dt=*", "out")
except rm.ArgumentError as error:
    print(error)
"""
    count, error = python(source).splitlines()
    assert count == "70"
    assert "ulimit -n" in error
