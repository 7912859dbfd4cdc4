"""How much of a loader's CPU time only one thread at a time can spend."""

import gc
import os
import time
from queue import SimpleQueue
from typing import NamedTuple
from unittest import mock

from recmill import _native, threads
from recmill.tfrecord.deflate.wrappers import Wrapper


class Shares(NamedTuple):
    """Of `seconds` of CPU time. A thread may hold the lock while another holds the GIL."""

    gil: float
    lock: float
    seconds: float

    @property
    def serial(self):
        """Its inverse bounds the cores that the loader can use."""
        return max(self.gil, self.lock)


class _TimedTurn(threads._Turn):
    """An `ordered_map`'s lock, which adds up the CPU time that is spent under it."""

    held_ns = 0

    def acquire(self):
        super().acquire()
        self.held_ns -= time.thread_time_ns()

    def release(self):
        self.held_ns += time.thread_time_ns()
        super().release()


def measure(job):
    """The Shares of one run.

    All time counts as under the GIL, but that in recmill's kernels, in reading a file, in zlib-ng's
    checksum, and in waiting for another thread. So NumPy counts even where it has let go.

    The loader has one lock. A compressed file has its own once the loader waits for it, and those
    count as one, since the loader waits for one file after another.
    """
    free_spans, turns = [], []

    def free(call):
        def timed(*arguments):
            started = time.thread_time_ns()
            try:
                return call(*arguments)
            finally:
                free_spans.append(time.thread_time_ns() - started)

        return timed

    def make_turn():
        turns.append(turn := _TimedTurn())
        return turn

    wait_for_item, checksum = free(SimpleQueue.get), Wrapper.add_to_checksum
    timed_checksum = property(lambda wrapper: free(checksum.__get__(wrapper)))

    class TimedQueue(SimpleQueue):
        def get(self):
            return wait_for_item(self) if self.empty() else super().get()

    gc.collect()
    with (
        mock.patch.object(threads, "_Turn", make_turn),
        mock.patch.object(threads, "SimpleQueue", TimedQueue),
        mock.patch.object(os, "preadv", free(os.preadv)),
        mock.patch.object(Wrapper, "add_to_checksum", timed_checksum),
    ):
        _native.time_kernels(True)
        try:
            kernels, total = -_native.kernel_ns(), -time.process_time_ns()
            job()
            kernels, total = kernels + _native.kernel_ns(), total + time.process_time_ns()
        finally:
            _native.time_kernels(False)
    loaders, *others = (turn.held_ns for turn in turns)
    under_gil = total - kernels - sum(free_spans)
    return Shares(under_gil / total, max(loaders, sum(others)) / total, total / 1e9)


def median(job, runs=9):
    """Those of the run with the median serial share, after one to warm up."""
    job()
    return sorted((measure(job) for _ in range(runs)), key=lambda each: each.serial)[runs // 2]
