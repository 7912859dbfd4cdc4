"""Reading a plain local file in order, while several threads read and check its ranges.

A range holds the records that begin in it. Its thread cannot know where the first one begins, so it
takes the first bytes that look like a header. That guess counts only if the records before it end
exactly there. If they do not, the range is read again from where they do.
"""

import functools
import os
from collections import deque
from contextlib import suppress
from typing import TypeAlias

from recmill import _native, settings
from recmill.aliases import Int64s
from recmill.storage.protocol import File
from recmill.tfrecord import streams
from recmill.threads import SharedWork, current_draw

_MOST_RANGES = 12  # for all open streams together, so that a mix of many holds no more than one
_LINE_BYTES = 64  # the system copies faster from the start of a cache line

_Scanned: TypeAlias = tuple[_native.Spans, Int64s, int, int, int]  # from `RangeScanner.scan`


def is_worth_sharing(file: File, size: int, is_block: bool) -> bool:
    """Whether other threads would wait while this one read so many bytes of a plain file.

    A block of large records gains even alone: each piece is checked while it is in the CPU's cache.
    """
    is_long = size > streams.BLOCK_BYTES
    if not (is_on_own_disk(file) and is_long) or streams.are_many_open():
        return False
    return current_draw() is not None or (is_block and first_length(file) > streams.BLOCK_BYTES)


def is_on_own_disk(file: File) -> bool:
    """Whether it is an ordinary file that is read with no wait for a network."""
    return file.storage.has_os_paths and not (file.storage.has_latency or file.is_pipe)


def first_length(file: File) -> int:
    """The length of a plain file's first record, or 0 if its header is damaged."""
    return _native.header_length(file.head) or 0


class SharedScan:
    """Stops at any trouble. An ordinary scan from `offset` then finds it, and words the error."""

    def __init__(self, file: File, start: int, end: int) -> None:
        self.offset, self._end = start, end
        self._ahead: deque[tuple[int, SharedWork[_Scanned] | None]] = deque()  # with their stops
        self._largest = first_length(file)  # of the latest frames
        self._readers = max(settings.threads() // 2, 1)  # the others decode
        self._draw: int | None = None
        self._taken = self._taken_before = 1  # the ranges of this draw, and of the one before
        self.scanner: _native.RangeScanner | None = None
        with suppress(_native.Fault):
            version = os.fsencode(file.path), file.size, file.modified_ns
            self.scanner = _native.RangeScanner(version, end, file.max_record_bytes)
        streams.note_open(self)

    def next_run(self) -> tuple[_native.Spans, Int64s] | None:
        """The next sound records and their offsets."""
        if self.scanner is None or self.offset == self._end:
            return None
        try:
            spans, offsets, _, self.offset, self._largest = self._scan(self.scanner)
        except _native.Fault:
            return None
        while self._ahead and self._ahead[0][0] <= self.offset:
            self._ahead.popleft()
        return (spans, offsets) if len(spans) else None

    def close(self) -> None:
        """The file closes as soon as no thread is reading it."""
        self.scanner = None
        self._ahead.clear()
        streams.note_closed(self)

    def _scan(self, scanner: _native.RangeScanner) -> _Scanned:
        capacity = streams.block_bytes()
        if not self._ahead:
            self._ahead.append((self._stop_after(self.offset, capacity), None))
        # Among large records, looking for a header would read most bytes twice.
        if 2 * self._largest <= capacity and (draw := current_draw()) is not None:
            self._share_more(scanner, capacity, self._count_wanted(draw))
        stop, work = self._ahead[0]
        if work and (found := work.result())[2] == self.offset < found[3]:
            return found
        return scanner.scan(self.offset, stop, capacity, is_at_frame=True)

    def _count_wanted(self, draw: int) -> int:
        """Enough ranges for the next draw. More would push each other out of the CPU cache."""
        if draw != self._draw:
            self._draw, self._taken_before, self._taken = draw, self._taken, 0
        self._taken += 1
        wanted = max(self._taken, self._taken_before) + self._readers
        return min(wanted, _MOST_RANGES // max(streams.count_open(), 1))

    def _share_more(self, scanner: _native.RangeScanner, capacity: int, count: int) -> None:
        """Offers ranges to other threads, until `count` of them follow the next one."""
        while len(self._ahead) <= count and (start := self._ahead[-1][0]) < self._end:
            stop = self._stop_after(start, capacity)
            scan = functools.partial(scanner.scan, start, stop, capacity, False)
            self._ahead.append((stop, SharedWork(scan)))

    def _stop_after(self, start: int, capacity: int) -> int:
        """Leaves room for the last record, which reaches past the stop."""
        room = self._largest + capacity // 32
        stop = start + capacity - room
        return min(max(stop - stop % _LINE_BYTES, start + 1), self._end)
