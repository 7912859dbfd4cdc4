"""Long records that are counted now, and read later by the thread that decodes them.

Fewer buffers then share the CPU's cache, and no record is read while other threads wait their turn.
"""

import weakref
from contextlib import closing, suppress
from dataclasses import dataclass

from recmill import _native
from recmill.aliases import Int64s, Stream
from recmill.storage.protocol import File
from recmill.tfrecord.records import Records
from recmill.tfrecord.scan import Chunk, scan, scan_shared
from recmill.tfrecord.shared_scan import SharedScan, first_length, is_worth_sharing

_LONG_BYTES = 256 << 10  # on average. For shorter ones, the headers cost more than is gained.
_LEAST_FIRST_SHARE = 1 / 4  # of that, for the first record. Most files then need no look.
_HEADERS_AT_ONCE = 64
_MOST_BYTES_AT_ONCE = 8 << 20  # the pool keeps no very large buffers
_MOST_OPEN = 64  # runs, each of which may keep a file open. A process may get only 256.

_open_runs: set[weakref.ref["UnreadRecords"]] = set()


@dataclass(frozen=True, eq=False)
class UnreadRecords:
    """Records whose headers are sound. The file stays open until they are dropped."""

    file: File
    scanner: _native.RangeScanner
    first: int
    bounds: list[int]  # the offset of each, and the end of the last

    def __post_init__(self) -> None:
        _open_runs.add(weakref.ref(self, _open_runs.discard))

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def read(self, rows: Int64s) -> Records:
        """The records at these positions, with their CRCs checked. Any thread may call it."""
        if not (wanted := rows.tolist()):
            return Records(_native.Spans.from_objects([]))
        low, high = min(wanted), max(wanted) + 1
        records = Records.concat(list(self._chunks(low, high)))
        return records if wanted == [*range(low, high)] else records.take(rows - low)

    def _chunks(self, at: int, high: int) -> Stream[Chunk]:
        file, bounds, stop = self.file, self.bounds, self.bounds[high]
        with suppress(_native.Fault):
            while at < high:
                capacity = min(stop - bounds[at], _MOST_BYTES_AT_ONCE)
                spans, offsets, _, end, _ = self.scanner.scan(bounds[at], stop, capacity, True)
                if not 0 < len(spans) <= high - at or end != bounds[at + len(spans)]:
                    break
                yield Chunk(spans, file.path, self.first + at, offsets)
                at += len(spans)
        if at < high:  # an ordinary scan words the error
            first = self.first + at
            rest = list(scan(file, first=first, start=bounds[at], stop=stop, compression="none"))
            if sum(map(len, rest)) != high - at:
                raise file.changed(first, bounds[at])
            yield from rest


def scan_unread(file: File) -> Stream[Chunk | UnreadRecords]:
    """As `scan` of a plain file, but leaves its first records unread as long as that pays.

    It pays while they are long, and their headers are in the page cache. A disk would have to seek
    to each header, and then again to each record.
    """
    first = start = 0
    starts_long = first_length(file) >= _LEAST_FIRST_SHARE * _LONG_BYTES
    if starts_long and len(_open_runs) < _MOST_OPEN and is_worth_sharing(file, file.size, False):
        with closing(SharedScan(file, 0, file.size)) as shared:
            while scanner := shared.scanner:
                bounds = scanner.skim(shared.offset, _HEADERS_AT_ONCE)
                count = len(bounds) - 1
                if not count or bounds[-1] - bounds[0] < count * _LONG_BYTES:
                    break
                yield UnreadRecords(file, scanner, first, bounds)
                first, shared.offset = first + count, bounds[-1]
                if count < _HEADERS_AT_ONCE:
                    break
            first = yield from scan_shared(file, shared, first)
        if (start := shared.offset) == file.size:
            return
    yield from scan(file, first=first, start=start, compression="none")
