"""How much of a loader's CPU time only one thread at a time can spend."""

import functools
import gc
import threading
import time
from queue import SimpleQueue
from typing import NamedTuple
from unittest import mock

from recmill import _native, threads
from recmill.tfrecord.deflate.wrappers import Wrapper


class Shares(NamedTuple):
    """Of `seconds` of CPU time."""

    gil: float
    lock: float  # without the GIL
    seconds: float

    @property
    def serial(self):
        """Under either."""
        return self.gil + self.lock


class _FreeTime(threading.local):
    """The CPU time of a thread's calls that let go of the GIL: kernels, checksums and waits."""

    own_ns = 0

    def __init__(self, spans):
        self._spans = spans  # of all threads

    def counting(self, call):
        def counted(*arguments):
            started = time.thread_time_ns()
            try:
                return call(*arguments)
            finally:
                self._spans.append(spent := time.thread_time_ns() - started)
                self.own_ns += spent

        return counted

    def so_far(self):
        return self.own_ns + _native.kernel_ns(this_thread=True)


class _TimedTurn(threads._Turn):
    """An `ordered_map`'s lock, which adds up the free time that is spent under it."""

    held_ns = 0

    def __init__(self, free, turns):
        super().__init__()
        self._free = free
        turns.append(self)

    def acquire(self):
        super().acquire()
        self.held_ns -= self._free.so_far()

    def release(self):
        self.held_ns += self._free.so_far()
        super().release()


def measure(job):
    """The Shares of one run.

    All time counts as under the GIL, but that in recmill's kernels, which read the files, in
    zlib-ng's checksum, and in waiting for another thread. So NumPy counts even where it has let go.

    The loader has one lock. A compressed file has its own once the loader waits for it, and those
    count as one, since the loader waits for one file after another. The busier of the two counts.
    A file that is inflated before its turn is under no lock, however few can be at once.
    """
    spans, turns = [], []
    free = _FreeTime(spans)
    wait_for_item, checksum = free.counting(SimpleQueue.get), Wrapper.add_to_checksum
    timed_checksum = property(lambda wrapper: free.counting(checksum.__get__(wrapper)))

    class TimedQueue(SimpleQueue):
        def get(self):
            return wait_for_item(self) if self.empty() else super().get()

    gc.collect()
    with (
        mock.patch.object(threads, "_Turn", functools.partial(_TimedTurn, free, turns)),
        mock.patch.object(threads, "SimpleQueue", TimedQueue),
        mock.patch.object(Wrapper, "add_to_checksum", timed_checksum),
    ):
        _native.time_kernels(True)
        try:
            kernels, total = -_native.kernel_ns(), -time.process_time_ns()
            job()
            kernels, total = kernels + _native.kernel_ns(), total + time.process_time_ns()
        finally:
            _native.time_kernels(False)
    loaders, *others = (turn.held_ns for turn in turns)  # the others begin in the loader's draws
    under_gil = total - kernels - sum(spans)
    return Shares(under_gil / total, max(loaders, sum(others)) / total, total / 1e9)


def median(job, runs=9):
    """Those of the run with the median serial share, after one to warm up."""
    job()
    return sorted((measure(job) for _ in range(runs)), key=lambda each: each.serial)[runs // 2]
