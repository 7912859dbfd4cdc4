"""Runs one job many times in forked children, each time with a fault: `faults.py JOB FAULT...`."""

import contextlib
import errno
import itertools
import os
import resource
import shutil
import signal
import sys
import tempfile
import threading
import traceback
import warnings
from pathlib import Path

import numpy as np
import wire

import recmill as rm
from recmill.files import local, streams
from recmill.jobs.index import write_idx_files

OPTIONS = {"overwrite": True}
JOBS = {
    "write": lambda: rm.write("out/d.gz", iter(rm.open("in")), shards=2, **OPTIONS),
    "merge": lambda: rm.merge("in", "out/one", **OPTIONS),
    "merge in place": lambda: rm.merge("in/d@2", "in/d", shards=3, **OPTIONS),
    "add_field": lambda: rm.add_field("in", "out", {"new": 1}, **OPTIONS),
    "add_field in place": lambda: rm.add_field(
        "in", "in", lambda batch: {"id": batch["id"] + 1}, replace=True, **OPTIONS
    ),
    "edit in place": lambda: rm.edit("in", "in", rename={"id": "x", "x": "id"}, **OPTIONS),
    "repair": lambda: rm.repair("in", "out", **OPTIONS),
    "split": lambda: rm.split("in", {"out/one": 0.5, "out/deep/two": 0.5}, **OPTIONS),
    "shuffle": lambda: rm.shuffle("in", "out/d.gz", shards=2, **OPTIONS),
    "convert": lambda: rm.convert("in", "out/one.jsonl", **OPTIONS),
    "index": lambda: write_idx_files("in", **OPTIONS),
}
CHANGES = [
    *(
        (local.LocalStorage, name)
        for name in ("create", "replace", "remove", "make_folder", "sync_folder")
    ),
    *((local._LocalWriter, name) for name in ("write", "finish")),
]


def state():
    return wire.tree(Path("."))


def reset():
    for name in ("in", "out"):
        shutil.rmtree(name, ignore_errors=True)
    rm.write("in/d", {"id": np.arange(300), "x": np.arange(300) % 7}, shards=2, sync=False)
    for old in ("one", "one.jsonl", "d@3.gz"):
        rm.write(f"out/{old}", [b"old"] * 3, sync=False)


def in_child(work):
    """The exit code of a forked child that does the work."""
    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    try:
        os._exit(work() or 0)
    except (OSError, rm.RecmillError):
        os._exit(1)
    except BaseException:
        traceback.print_exc()
        os._exit(99)


def at_call(number, methods, fault):
    """Makes `fault` happen just before the numbered call of any of the methods."""
    calls, lock = itertools.count(), threading.Lock()

    def wrapped(method):
        def call(*arguments, **options):
            with lock:
                if next(calls) == number:
                    fault()
            return method(*arguments, **options)

        return call

    for owner, name in methods:
        setattr(owner, name, wrapped(getattr(owner, name)))
    return lambda: next(calls) > number


def check_recovery(job, before, after, is_clean):
    """Each file is old or complete, a mix of the two cannot be read, and a rerun ends the job."""
    now = state()
    visible = {name: data for name, data in now.items() if data is not False and "/." not in name}
    assert all(data in (before.get(name), after.get(name)) for name, data in visible.items())
    assert all(name in visible for name in before if before[name] is not False and name in after)
    old, new = (
        {name: data for name, data in tree.items() if data is not False} for tree in (before, after)
    )
    if visible == old:
        assert not is_clean or now == before or any("journal" in name for name in now)
    elif visible != new:
        assert any("journal" in name for name in now)
    is_done = visible == new and not any("journal" in name for name in now)
    if not is_done:  # an in-place job that has finished would be applied again
        job()
        assert state() == after, state().keys() ^ after.keys()


def sweep(job, before, after, methods, fault, check):
    for number in range(1000):
        reset()

        def work(number=number):
            happened = at_call(number, methods, fault)
            job()
            return 0 if happened() else 7

        code = in_child(work)
        if code == 7:
            assert state() == after
            return number
        check(code)
    raise AssertionError("the job never ran to its end")


def kill(job, before, after):
    def check(code):
        assert code == -signal.SIGKILL
        check_recovery(job, before, after, is_clean=False)

    return sweep(job, before, after, CHANGES, lambda: os.kill(os.getpid(), signal.SIGKILL), check)


def full_disk(job, before, after):
    def fail():
        raise OSError(errno.ENOSPC, "No space left on device")

    def check(code):
        assert code in (0, 1)  # a failure to tidy up afterwards is no failure of the job
        check_recovery(job, before, after, is_clean=True)

    def limited():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (40, 40))
        job()

    reset()
    assert in_child(limited) == 1
    check(1)
    return sweep(
        job, before, after, [change for change in CHANGES if change[1] != "remove"], fail, check
    )


def read_only(job, before, after):
    def unprivileged():
        if os.getuid() == 0:
            os.setuid(65534)
        try:
            job()
        except PermissionError:
            return 5
        return 0

    reset()
    for folder in ("in", "out"):
        os.chmod(folder, 0o555)
    code = in_child(unprivileged)
    for folder in ("in", "out"):
        os.chmod(folder, 0o755)
    assert (code, state()) == (5, before)
    return 1


def changing_input(job, before, after):
    victim = "in/d-00001-of-00002"

    def shrink():
        os.truncate(victim, len(before[victim]) // 2)

    def replace():
        Path(".other").write_bytes(
            wire.frames(*[wire.example(id=wire.ints(5), x=wire.ints(5))] * 150)
        )
        os.replace(".other", victim)

    def check(code):
        """The job fails and changes nothing, or wrote what the whole old or new file gives."""
        now = state()
        if code == 1:
            assert now | {victim: b""} == before | {victim: b""}
        else:
            assert code == 0
            assert now | {victim: b""} in (after | {victim: b""}, with_other | {victim: b""})

    reset()
    replace()
    job()
    with_other = state()
    streams.BLOCK_BYTES = 4000
    reads = [(local._LocalReader, "read_into")]
    return sum(sweep(job, before, after, reads, change, check) for change in (shrink, replace))


def main(name, faults):
    warnings.simplefilter("ignore", rm.RecmillWarning)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        os.chmod(folder, 0o755)
        reset()
        before = state()
        JOBS[name]()
        after = state()
        assert after != before
        for fault in faults:
            print(globals()[fault](JOBS[name], before, after))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:])
