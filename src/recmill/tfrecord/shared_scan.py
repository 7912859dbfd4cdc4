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
from recmill.threads import SharedWork, can_share_out

_RANGES_OF_A_DRAW = 4  # a loader takes about so many at once
_MOST_RANGES = 12

_Scanned: TypeAlias = tuple[_native.Spans, Int64s, int, int, int]  # from `RangeScanner.scan`


def is_worth_sharing(file: File, size: int, is_block: bool) -> bool:
    """Whether other threads would wait while this one read so many bytes of a plain file.

    A block of large records gains even alone: each piece is checked while it is in the CPU's cache.
    """
    is_local = file.storage.has_os_paths and not (file.storage.has_latency or file.is_pipe)
    is_long = size > streams.BLOCK_BYTES
    if not (is_local and is_long) or streams.are_many_open():
        return False
    return can_share_out() or (is_block and _starts_with_large_record(file))


def _starts_with_large_record(file: File) -> bool:
    return (_native.header_length(file.head) or 0) > streams.BLOCK_BYTES


class SharedScan:
    """Stops at any trouble. An ordinary scan from `offset` then finds it, and words the error."""

    def __init__(self, file: File, start: int, end: int) -> None:
        self.offset, self._end = start, end
        self._ahead: deque[tuple[int, SharedWork[_Scanned]]] = deque()  # each with where it stops
        self._largest = 0  # of the latest frames
        # For all open streams together, so that a mix of many holds no more than one does.
        self._ranges_ahead = min(_RANGES_OF_A_DRAW + settings.threads() // 2, _MOST_RANGES)
        self._scanner: _native.RangeScanner | None = None
        with suppress(_native.Fault):
            version = os.fsencode(file.path), file.size, file.modified_ns
            self._scanner = _native.RangeScanner(version, end, file.max_record_bytes)
        streams.note_open(self)

    def next_run(self) -> tuple[_native.Spans, Int64s] | None:
        """The next sound records and their offsets."""
        if self._scanner is None or self.offset == self._end:
            return None
        try:
            spans, offsets, _, self.offset, self._largest = self._scan(self._scanner)
        except _native.Fault:
            return None
        if not len(spans):
            return None
        while self._ahead and self._ahead[0][0] <= self.offset:
            self._ahead.popleft()
        self._share_more(self._scanner)
        return spans, offsets

    def close(self) -> None:
        """The file closes as soon as no thread is reading it."""
        self._scanner = None
        self._ahead.clear()
        streams.note_closed(self)

    def _scan(self, scanner: _native.RangeScanner) -> _Scanned:
        if self._ahead and (found := self._ahead[0][1].result())[2] == self.offset < found[3]:
            return found
        capacity = streams.block_bytes()
        stop = self._ahead[0][0] if self._ahead else self._stop_after(self.offset, capacity)
        return scanner.scan(self.offset, stop, capacity, is_at_frame=True)

    def _share_more(self, scanner: _native.RangeScanner) -> None:
        capacity = streams.block_bytes()
        # Among large records, looking for a header would read most bytes twice.
        if 2 * self._largest > capacity or not can_share_out():
            return
        most = self._ranges_ahead // max(streams.count_open(), 1)
        start = self._ahead[-1][0] if self._ahead else self.offset
        while len(self._ahead) < most and start < self._end:
            stop = self._stop_after(start, capacity)
            scan = functools.partial(scanner.scan, start, stop, capacity, False)
            self._ahead.append((stop, SharedWork(scan)))
            start = stop

    def _stop_after(self, start: int, capacity: int) -> int:
        """Leaves room for the last record, which reaches past the stop."""
        room = self._largest + capacity // 32
        return min(start + max(capacity - room, 1), self._end)
