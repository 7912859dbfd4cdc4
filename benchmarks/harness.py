"""Timing, peak memory and the table of results."""

import functools
import gc
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

DATA = Path(os.environ.get("RECMILL_BENCH_DATA", "build/bench")).absolute()
OUT = DATA / f"out-{os.getpid()}"  # emptied before each timed run


@dataclass(frozen=True)
class Figure:
    """A measurement, with the target that it must reach or stay under, if it has one."""

    name: str
    value: float
    unit: str
    at_least: float | None = None
    at_most: float | None = None
    detail: str = ""

    @property
    def is_met(self):
        return (self.at_least is None or self.value >= self.at_least) and (
            self.at_most is None or self.value <= self.at_most
        )

    def __str__(self):
        bounds = {">=": self.at_least, "<=": self.at_most}
        target = " ".join(
            f"{sign} {bound:g}" for sign, bound in bounds.items() if bound is not None
        )
        verdict = "" if not target else "met" if self.is_met else "MISSED"
        return (
            f"{self.name:<36}{self.value:>9.3g} {self.unit:<5}{target:<9}{verdict:<7}{self.detail}"
        )


BENCHMARKS: dict[str, Callable[[], Iterator[Figure]]] = {}


def benchmark(function):
    """Registers a generator of Figures under its own name."""
    BENCHMARKS[function.__name__] = function
    return function


def evict(path):
    """Drops a file from the page cache."""
    with open(path, "rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


@functools.cache
def warm(path):
    """Caches a file as an earlier epoch does. Small writes leave pages that are slower to read."""
    evict(path)
    with open(path, "rb", buffering=0) as file:
        while file.read(4 << 20):
            pass


def seconds(job, runs=7, budget=6.0, before=None):
    """The best time of a job. Its last output stays in OUT, to be checked."""
    times = []
    while len(times) < runs and (len(times) < 2 or sum(times) < budget):
        gc.collect()
        shutil.rmtree(OUT, ignore_errors=True)
        OUT.mkdir(parents=True)
        if before:
            before()
        started = time.perf_counter()
        job()
        times.append(time.perf_counter() - started)
    return min(times)


def best_times(jobs, budget=2.5):
    """The best time of each job. They take turns, so all get the same runs on the same machine.

    A turn is two runs, since the first meets the caches and free memory that another job left.
    """
    rounds = []
    while len(rounds) < 2 or (len(rounds) < 5 and sum(map(sum, rounds)) < budget):
        rounds.append([seconds(job, runs=2) for job in jobs])
    return [min(times) for times in zip(*rounds, strict=True)]


def race(name, ours, theirs, target=None, peer="TensorFlow", check=None):
    """How many times as fast ours is. If `theirs` is a list of tunings, the quickest counts."""
    *their_times, our_time = best_times([*([theirs] if callable(theirs) else theirs), ours])
    if check:
        check()
    detail = f"{our_time:.3f} s; {peer} {min(their_times):.3f} s"
    return Figure(name, min(their_times) / our_time, "x", at_least=target, detail=detail)


def race_to_write(name, ours, theirs, target, check):
    """A race of `ours(sync=False)`, since TensorFlow never syncs. Also times the default."""
    figure = race(f"{name}, sync=False", lambda: ours(sync=False), theirs, target, check=check)
    durable = seconds(ours, runs=3)
    check()
    return replace(figure, detail=f"{figure.detail}; {durable:.3f} s with the default, sync=True")


def consume(items):
    """Runs through an iterable at the least cost."""
    for _ in items:
        pass


def drain(items):
    """Consumes an iterable, and returns how many items it had."""
    return sum(1 for _ in items)


def run_python(code):
    """Runs code in a new interpreter with `rm`, `np`, DATA and OUT at hand. Returns its output."""
    OUT.mkdir(parents=True, exist_ok=True)
    setup = f"import numpy as np, recmill as rm\nDATA, OUT = {str(DATA)!r}, {str(OUT)!r}\n"
    command = [sys.executable, "-c", setup + code]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def peak_megabytes(code):
    """The peak resident memory of a new interpreter that runs the code, imports included."""
    report = "\nprint(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    return int(run_python(code + report).split()[-1]) * 1024 / 1e6
