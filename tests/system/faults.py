"""Runs one job many times in forked children, each time with a fault: `faults.py JOB FAULT...`."""

import contextlib
import errno
import fcntl
import functools
import gc
import itertools
import json
import os
import re
import resource
import shutil
import signal
import sys
import tempfile
import threading
import time
import traceback
import warnings
from pathlib import Path
from unittest import mock

import compressed
import numpy as np
import tfds_by_hand as hand
import wire

import recmill as rm
from recmill.engines.local import LocalEngine
from recmill.jobs.index import write_idx_files
from recmill.storage import holder, local, local_lock
from recmill.storage.companions import MANIFEST_NAME
from recmill.storage.pipes import PipePath
from recmill.summaries.report.job import write_report
from recmill.tfrecord import streams

OPTIONS = {"overwrite": True}
MOST_STEPS = 1000


def write_to(path):
    return lambda: rm.write(path, {"id": np.arange(40), "x": -1}, **OPTIONS)


def split(outputs, seed=0):
    return lambda: rm.split("in/d@2", dict.fromkeys(outputs, 0.5), seed, **OPTIONS)


def merge_from_a_pipe():
    reading, writing = os.pipe()
    with open(reading, "rb"):
        with open(writing, "wb") as pipe:
            pipe.write(Path("in/d-00001-of-00002").read_bytes())
        rm.merge(PipePath.of("standard input", reading), "out/one", **OPTIONS)


def write_packed_steps():
    episodes = rm.open("in", {"id": rm.Fixed("int64"), "x": rm.VarLen("int64")})
    steps = episodes.shuffle(1, window=1).steps("x", {"x": [0, 1]})
    rm.write("out/one", steps.pack(7, ["x"]), **OPTIONS)


# Each job, and a rival that writes other records to the same output.
JOBS = {
    "write": (
        lambda: rm.write("out/d.gz", iter(rm.open("in")), shards=2, **OPTIONS),
        write_to("out/d@4.gz"),
    ),
    "merge": (lambda: rm.merge("in", "out/one", **OPTIONS), write_to("out/one")),
    "merge in place": (lambda: rm.merge("in/d@2", "in/d", 3, **OPTIONS), write_to("in/d@2")),
    "add_field": (lambda: rm.add_field("in", "out", {"new": 1}, **OPTIONS), write_to("out/d@2")),
    "add_field in place": (
        lambda: rm.add_field("in", "in", lambda b: {"id": b["id"] + 1}, replace=True, **OPTIONS),
        write_to("in/d@2"),
    ),
    "edit in place": (
        lambda: rm.edit("in", "in", rename={"id": "x", "x": "id"}, **OPTIONS),
        write_to("in/d@2"),
    ),
    "edit of TFDS in place": (
        lambda: rm.edit("in", "in", None, {"id": "x", "x": "id"}, lambda b: b["id"] > 3, **OPTIONS),
        write_to("in/d@2"),
    ),
    "repair": (lambda: rm.repair("in", "out", **OPTIONS), write_to("out/d@3")),
    "split": (split(["out/one", "out/deep/two"]), split(["out/deep/two", "out/one"], seed=1)),
    "split in place": (split(["in/d@2", "out/one"]), write_to("in/d@2")),
    "shuffle": (
        lambda: rm.shuffle("in", "out/d.gz", shards=2, **OPTIONS),
        write_to("out/d@2.gz"),
    ),
    "shuffle in place": (lambda: rm.shuffle("in", "in/d@2", **OPTIONS), write_to("in/d@2")),
    "convert": (lambda: rm.convert("in", "out/one.jsonl", **OPTIONS), write_to("out/one.jsonl")),
    "index": (lambda: write_idx_files("in", **OPTIONS), write_to("in/d-00001-of-00002.idx")),
    "manifest": (lambda: rm.manifest("in", "out/one", **OPTIONS), write_to("out/one")),
    "merge, listed": (
        lambda: rm.merge("in", "out/one@2", manifest=True, **OPTIONS),
        lambda: rm.write("out/one@3", {"id": np.arange(40)}, manifest=True, **OPTIONS),
    ),
    "report": (
        lambda: write_report("in", "out/one", **OPTIONS),
        write_to("out/one"),
    ),
    "manifest beside": (
        lambda: rm.manifest("in"),
        lambda: rm.write("in/d@3", {"id": np.arange(40)}, manifest=True, **OPTIONS),
    ),
    "edit of listed gzip in place": (
        lambda: rm.edit("in", "in", rename={"id": "x", "x": "id"}, manifest=True, **OPTIONS),
        write_to("in/d@2"),
    ),
    "add_field of zstd partitions": (
        lambda: rm.add_field("in/*/d-*", "out", {"new": 1}, **OPTIONS),
        write_to("out/p=1/d@2"),
    ),
    "add_field of TFDS": (
        lambda: rm.add_field("in", "out", {"new": 1}, **OPTIONS),
        write_to("out/d@2"),
    ),
    "merge from a pipe": (merge_from_a_pipe, write_to("out/one")),
    "write of packed steps": (write_packed_steps, write_to("out/one")),
    "write of a diff": (
        lambda: rm.write("out/one", [repr(rm.diff("in", "in")).encode()], **OPTIONS),
        write_to("out/one"),
    ),
    "build": (
        lambda: rm.build("out/d.gz", range(4), lambda n: {"id": n}, shards=2, **OPTIONS),
        write_to("out/d@2.gz"),
    ),
}
CHANGES = [
    *(
        (local.LocalStorage, name)
        for name in ("create", "replace", "link", "remove", "make_folder", "sync_folder")
    ),
    *((local._LocalWriter, name) for name in ("write", "finish")),
]


def state():
    """A build's ledger is left out: it outlasts the build, and has random names."""
    return {name: data for name, data in wire.tree(Path(".")).items() if ".build" not in name}


def visible(tree):
    """The files that readers look at."""
    return {
        name: data
        for name, data in tree.items()
        if data is not False and "/." not in name.removesuffix(f"/{MANIFEST_NAME}")
    }


def make_shards_here(engine, start, queue, *_):
    """Stands in for a build's processes, so that faults reach its workers' steps too."""
    maker = start()
    while queue.waiting:
        shard = queue.waiting.popleft()
        queue.finish(shard, maker.make(queue.order(shard), lambda _: None))


@functools.cache
def first_files():
    rm.write("in/d", {"id": np.arange(300), "x": np.arange(300) % 7}, shards=2)
    for old in ("one", "one.jsonl", "d@3.gz"):
        rm.write(f"out/{old}", [b"old"] * 3)
    return visible(state())


def add_tfds_metadata():
    """The job then also replaces two small files, adds one and removes one."""
    split = {"name": "d", "filepathTemplate": "{SPLIT}-{SHARD_X_OF_Y}", "shardLengths": [150] * 2}
    features = hand.group(id=hand.tensor("int64"), x={"classLabel": {"numClasses": "7"}})
    files = first_files()
    files["in/dataset_info.json"] = json.dumps({"name": "d", "splits": [split]}).encode()
    files["in/features.json"] = json.dumps(features).encode()
    files["in/x.labels.txt"] = "\n".join("abcdefg").encode()


def make_listed_gzip():
    """An edit then reuses the matches that the kernel finds, and replaces the manifest."""
    rm.merge("in/d@2", "in/d@2", compression="gzip", manifest=True, **OPTIONS)
    first_files().update(visible(state()))


def make_zstd_partitions():
    files = first_files()
    for number in range(2):
        name = f"d-0000{number}-of-00002"
        files[f"in/p={number}/{name}"] = compressed.compress("zstd", files.pop(f"in/{name}"), 3000)


# What a job with these words in its name gets as its input.
INPUTS = {
    "TFDS": add_tfds_metadata,
    "listed gzip": make_listed_gzip,
    "zstd partitions": make_zstd_partitions,
}


def reset():
    files = first_files()
    for name in ("in", "out"):
        shutil.rmtree(name, ignore_errors=True)
        os.mkdir(name)
    for name, data in files.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_bytes(data)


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
    """Makes `fault` happen just before the numbered call of any of the methods, from now on."""
    calls, lock = itertools.count(), threading.Lock()

    def wrapped(method):
        def call(*arguments, **options):
            with lock:
                is_due = next(calls) == number
            if is_due:
                fault()
            return method(*arguments, **options)

        return call

    for owner, name in methods:
        setattr(owner, name, wrapped(getattr(owner, name)))
    return lambda: next(calls) > number


def check_recovery(job, before, after, is_clean):
    """Each file is old or complete, a mix of the two cannot be read, and a rerun ends the job."""
    now = state()
    shown, old, new = map(visible, (now, before, after))
    has_journal = any(name.endswith((".journal", ".spare")) for name in now)
    assert all(data in (before.get(name), after.get(name)) for name, data in shown.items())
    assert all(name in shown for name in old if name in after)
    if shown == old:
        assert not is_clean or now == before or has_journal
    elif shown != new:
        assert has_journal
    if shown != new or has_journal:  # an in-place job that has finished would be applied again
        job()
        assert state() == after, state().keys() ^ after.keys()


def sweep(job, after, methods, fault, check):
    for number in range(MOST_STEPS):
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


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def kill(job, before, after):
    def check(code):
        assert code == -signal.SIGKILL
        check_recovery(job, before, after, is_clean=False)

    return sweep(job, after, CHANGES, die, check)


@contextlib.contextmanager
def without_flock(on_another_node):
    def refuse(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    with contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch.object(fcntl, "flock", refuse))
        if on_another_node:  # where each node grants it, and knows nothing of the others' processes
            stack.enter_context(mock.patch.object(fcntl, "flock", return_value=None))
            stack.enter_context(mock.patch.object(holder, "_machine", str))
            stack.enter_context(
                mock.patch.object(local_lock, "_is_on_own_disk", return_value=False)
            )
        yield


def kill_without_flock(job, before, after):
    with without_flock(on_another_node=False):
        return kill(job, before, after)


def hidden_files():
    """In an order that the random parts of their names do not change."""
    found = (path for path in Path(".").glob("**/.*/*") if path.is_file())
    return sorted(found, key=lambda path: re.sub("[0-9a-f]{16}", "", str(path)))


def cut(path):
    os.truncate(path, path.stat().st_size // 2)


def spoil(number):
    """Loses or cuts a hidden file in the numbered way, and returns how many ways there were."""
    files = hidden_files()
    # A link to an old file is that file, so is not cut.
    ways = [(Path.unlink, path) for path in files]
    ways += [(cut, path) for path in files if path.suffix != ".old"]
    for how, path in ways[number : number + 1]:
        how(path)
    return len(ways)


def at_each_step_in_each_way(attempt):
    """`attempt(step, number)` returns how many ways the step has, or None past the last step."""
    runs = 0
    for step in range(MOST_STEPS):
        if (ways := attempt(step, 0)) is None:
            return runs
        number = 0
        while (number := number + 1) < ways:
            ways = attempt(step, number) or 0
        runs += ways
    raise AssertionError("the job never ran to its end")


@contextlib.contextmanager
def in_memory():
    """Thousands of runs would mostly wait for a disk's journal."""
    parent = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
    with tempfile.TemporaryDirectory(dir=parent) as folder, contextlib.chdir(folder):
        yield


@in_memory()
def hidden_file_lost(job, before, after):
    """At each step, each hidden file goes or is cut. The job does all its work or none."""

    def attempt(step, number):
        """Forking for each would take minutes."""
        ways = []
        reset()
        with contextlib.ExitStack() as undo:
            for owner, name in CHANGES:
                undo.callback(setattr, owner, name, getattr(owner, name))
            at_call(step, CHANGES, lambda: ways.append(spoil(number)))
            try:
                job()
            except (OSError, rm.RecmillError):
                assert (number < sum(ways), state()) == (True, before), (step, number)
                job()
        assert state() == after, (step, number)
        return ways[0] if ways else None

    return at_each_step_in_each_way(attempt)


def hidden_file_lost_after_a_kill(job, before, after):
    """The rerun finishes the renames, or else undoes them and does the work again."""

    def attempt(step, number):
        def work():
            at_call(step, CHANGES, die)
            job()

        reset()
        if in_child(work) == 0:
            return None
        has_spare = any(path.suffix == ".spare" for path in hidden_files())
        if not has_spare or visible(state()) in (visible(before), visible(after)):
            return 0
        ways = spoil(number)
        job()
        assert visible(state()) == visible(after), (step, number)
        return ways

    return at_each_step_in_each_way(attempt)


def second_job(job, before, after, rival):
    """A rival starts at each step. The outcome is that of running them one after the other."""

    def outcome_of(*jobs):
        reset()
        for each in jobs:
            each()
        return state()

    outcomes = {
        0: [outcome_of(job, rival), outcome_of(rival, job)],
        1: [outcome_of(rival)],  # which replaced the job's inputs
    }

    def both():
        can_go_on, sleep = threading.Event(), time.sleep

        def run_rival():
            try:
                rival()
            except BaseException:
                traceback.print_exc()
                os._exit(98)
            can_go_on.set()

        def start():
            thread.start()
            can_go_on.wait()

        thread = threading.Thread(target=run_rival)
        time.sleep = lambda seconds: (can_go_on.set(), sleep(seconds))  # it waits for its turn
        happened = at_call(number, CHANGES, start)
        try:
            job()
        finally:
            if thread.ident:
                thread.join()
        return 0 if happened() else 7

    for number in range(MOST_STEPS):
        reset()
        if (code := in_child(both)) == 7:
            return number
        assert state() in outcomes[code], (number, code)
        first = "in/d-00000-of-00002"
        assert code == 0 or outcomes[1][0].get(first) != before.get(first)
    raise AssertionError("the job never ran to its end")


def second_job_without_flock(job, before, after, rival):
    runs = 0
    for on_another_node in (False, True):
        with without_flock(on_another_node):
            runs += second_job(job, before, after, rival)
    return runs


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
    return sweep(job, after, [change for change in CHANGES if change[1] != "remove"], fail, check)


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
    victim = next(name for name in before if name.endswith("/d-00001-of-00002"))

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
            assert now | {victim: b""} in [outcome | {victim: b""} for outcome in outcomes]

    outcomes = [after]
    # A job that reads metadata first may find the shard already cut, between two records.
    for change in (replace, shrink) if "in/features.json" in before else (replace,):
        reset()
        change()
        job()
        outcomes.append(state())
    streams.BLOCK_BYTES = 4000
    reads = [(local._LocalReader, "read_into")]
    return sum(sweep(job, after, reads, change, check) for change in (shrink, replace))


def main(name, faults):
    warnings.simplefilter("ignore", rm.RecmillWarning)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        os.chmod(folder, 0o755)
        # No fault here is a power cut, and syncing takes most of the time.
        os.fsync = lambda _: None
        first_files()
        for words in filter(name.__contains__, INPUTS):
            INPUTS[words]()
        reset()
        before = state()
        LocalEngine.run_workers = make_shards_here
        job, rival = JOBS[name]
        job()
        after = state()
        assert after != before
        gc.freeze()  # or each child would copy the pages that a collection touches
        for fault in faults:
            run = globals()[fault]
            run = functools.partial(run, rival=rival) if fault.startswith("second") else run
            print(run(job, before, after))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:])
