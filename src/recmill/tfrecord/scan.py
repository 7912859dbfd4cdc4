"""Reading a file's records in order, with both CRCs checked."""

from collections import deque
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass

import numpy as np

from recmill import _native, remedies
from recmill.aliases import Int64s, Stream
from recmill.errors import CorruptRecordError, Place
from recmill.storage.protocol import File
from recmill.tfrecord.compressors import (
    COMPRESSORS,
    Compression,
    detect_compression,
    is_read_only,
    open_stream,
    starts_as_tfrecord,
    suspected_compressions,
)
from recmill.tfrecord.deflate.matches import MatchLog, Origin
from recmill.tfrecord.deflate.sound import read_compressed
from recmill.tfrecord.other_formats import diagnose_other_format, refuse_other_format
from recmill.tfrecord.records import FRAME_BYTES, HEADER_BYTES, Records, framed_bytes
from recmill.tfrecord.shared_scan import SharedScan, is_worth_sharing
from recmill.tfrecord.streams import BLOCK_BYTES, BrokenStreamError, ByteStream, ResumableStream

_NOTHING = memoryview(b"")
_TRIAL_BYTES = 4 << 20
PROBLEMS = {
    "length_crc": "the record's length fails its CRC",
    "data_crc": "the record's data fails its CRC",
    "misplaced": "the record is not where the index says; remove any stale .idx file",
}


@dataclass(frozen=True)
class Damage:
    """A stretch of a file that holds no sound record.

    `record` counts the sound records before it. In a compressed file, `offset` and `size` count
    inflated bytes, and leave out what no longer inflates.
    """

    path: str
    record: int
    offset: int
    size: int
    cause: str

    def __str__(self) -> str:
        place = Place(self.path, self.record, self.offset)
        return f"{place}: {self.cause} ({self.size} bytes passed over)"


class Chunk(Records):
    """Records that follow each other in one file, with the offset of each."""

    __slots__ = ("offsets",)

    def __init__(
        self,
        spans: _native.Spans,
        path: str,
        first: int,
        offsets: Int64s,
        origin: Origin | None = None,
    ) -> None:
        super().__init__(spans, lambda row: Place(path, first + row, int(offsets[row])), origin)
        self.offsets = offsets


def scan(
    file: File,
    on_damage: Callable[[Damage], None] | None = None,
    *,
    first: int = 0,
    start: int = 0,
    stop: int | None = None,
    compression: Compression | None = None,
    lists_matches: bool = False,
) -> Stream[Chunk]:
    """The records of a file, or of the byte range that starts with record `first`.

    Damage is a CorruptRecordError, raised after the records before it. With `on_damage`, it is
    reported to that instead, and reading goes on at the next sound record. A file that is
    certainly of another format is one stretch of damage, whatever frames lie inside it.

    With `lists_matches` and no `on_damage`, the records of a compressed file have an `origin`.
    """
    compression = compression or detect_compression(file.head)
    if on_damage is None:
        end = file.size if stop is None else stop
        if compression == "none" and is_worth_sharing(file, end - start, stop is not None):
            with closing(SharedScan(file, start, end)) as shared:
                first = yield from scan_shared(file, shared, first)
            if (start := shared.offset) == end:
                return
        can_list = COMPRESSORS[compression].open_listing and not file.is_pipe
        log = MatchLog(start) if lists_matches and can_list else None
        with closing(open_stream(file, compression, start, stop, log)) as stream:
            yield from _scan_strictly(file, stream, first, start, log)
    elif cause := diagnose_other_format(file):
        size = sum(map(len, read_compressed(file))) if file.is_pipe else file.size
        on_damage(Damage(file.path, 0, 0, size, cause))
    elif compression == "none":
        with closing(open_stream(file, compression, start, stop)) as stream:
            yield from _salvage(file, stream, first, start, on_damage)
    else:
        # Offsets after damage depend on what was recovered before, so always begin at the start.
        with closing(COMPRESSORS[compression].open_damaged(file, file.size)) as stream:
            yield from _between(_salvage(file, stream, 0, 0, on_damage), file, start, stop)


def scan_shared(file: File, shared: SharedScan, first: int) -> Generator[Chunk, None, int]:
    """The records up to any trouble, numbered from `first`. Returns the number of the next."""
    while run := shared.next_run():
        yield Chunk(run[0], file.path, first, run[1])
        first += len(run[0])
        del run  # or two large records would be held while the next is read
    return first


def _between(chunks: Stream[Chunk], file: File, start: int, stop: int | None) -> Stream[Chunk]:
    with closing(chunks):
        for chunk in chunks:
            low = int(chunk.offsets.searchsorted(start))
            high = len(chunk) if stop is None else int(chunk.offsets.searchsorted(stop))
            if low < high:
                first = chunk.locate(low).record or 0
                yield Chunk(chunk.spans.slice(low, high), file.path, first, chunk.offsets[low:high])
            if high < len(chunk):
                return


def sound_bytes(file: File) -> Stream[memoryview]:
    """A file's sound records at the offsets that `scan` gives them, with zeros between."""
    end = 0
    with closing(scan(file, lambda _: None)) as chunks:
        for chunk in chunks:
            ends = chunk.offsets + chunk.spans.sizes() + FRAME_BYTES
            cuts = ((chunk.offsets[1:] != ends[:-1]).nonzero()[0] + 1).tolist()
            for low, high in zip([0, *cuts], [*cuts, len(chunk)], strict=True):
                start = int(chunk.offsets[low])
                for at in range(end, start, BLOCK_BYTES):
                    yield memoryview(bytes(min(BLOCK_BYTES, start - at)))
                yield chunk.spans.slice(low, high).frames().data
                end = int(ends[high - 1])


def likeliest_compression(file: File) -> Compression:
    """How a file is compressed, even if its first bytes are damaged."""
    detected = detect_compression(file.head)
    if is_read_only(detected) or starts_as_tfrecord(file.head) or diagnose_other_format(file):
        return detected

    def sound_size(compression: Compression) -> int:
        stream = COMPRESSORS[compression].open_damaged(file, min(file.size, _TRIAL_BYTES))
        size = 0
        with closing(stream), closing(_salvage(file, stream, 0, 0, lambda _: None)) as chunks:
            for chunk in chunks:
                size += framed_bytes(chunk)
                if size > _TRIAL_BYTES:
                    return _TRIAL_BYTES + 1
        return size

    choices: list[Compression] = [detected, *suspected_compressions(file.path), "none"]
    return max(dict.fromkeys(choices), key=sound_size)


def _scan_strictly(
    file: File, stream: ByteStream, record: int, offset: int, log: MatchLog | None
) -> Stream[Chunk]:
    kept, wanted = _NOTHING, HEADER_BYTES
    while True:
        try:
            buffer = stream.extend(kept, wanted)
        except BrokenStreamError as fault:
            raise _damaged(str(fault), Place(file.path, record, offset)) from None
        if not buffer:
            return
        is_at_end = len(buffer) == len(kept)
        spans, offsets, consumed, length, problem = _native.scan(
            buffer, offset, file.max_record_bytes
        )
        if consumed:
            origin = log.take(offsets, offset + consumed) if log else None
            yield Chunk(spans, file.path, record, offsets, origin)
            del origin
        record, offset, kept = record + len(spans), offset + consumed, buffer[consumed:]
        is_cut = is_at_end or (length and length + FRAME_BYTES > len(kept) + stream.to_come)
        if problem or is_cut:
            if offset == 0:
                refuse_other_format(file)
            cause = _describe(file, kept, offset, stream.to_come)
            raise _damaged(cause, Place(file.path, record, offset))
        # With the next header too, a run of large records is read with no copy.
        wanted = length + FRAME_BYTES + HEADER_BYTES
        del buffer, spans


def _salvage(
    file: File, stream: ByteStream, record: int, offset: int, report: Callable[[Damage], None]
) -> Stream[Chunk]:
    kept, wanted, in_step = _NOTHING, HEADER_BYTES, True
    sound_until = offset
    gaps: deque[range] = deque(maxlen=16)
    cause = broken = resumed = ""  # of the damage since `sound_until`

    def note(record: int, start: int, stop: int) -> None:
        nonlocal cause, broken, resumed
        causes = "; ".join(filter(None, [cause, broken, resumed]))
        cause = broken = resumed = ""
        gaps.append(range(start, stop))
        report(Damage(file.path, record, start, stop - start, causes))

    while True:
        fault = None
        try:
            # Doubling bounds how often a byte is scanned again.
            buffer = stream.extend(kept, max(wanted + HEADER_BYTES, 2 * len(kept)))
        except BrokenStreamError as error:
            buffer, fault = kept, error
        spans, offsets, consumed, wanted, in_step = _native.salvage(
            buffer, offset, stream.to_come, in_step, file.max_record_bytes
        )
        if len(spans):
            ends = offsets + spans.sizes() + FRAME_BYTES
            starts_due = np.concatenate([[sound_until], ends[:-1]])
            follows_damage = offsets != starts_due
            follows_damage[0] |= bool(broken)
            for row in follows_damage.nonzero()[0].tolist():
                start = int(starts_due[row])
                if not (cause or broken):
                    cause = _describe(file, buffer[start - offset :], start, None)
                note(record + row, start, int(offsets[row]))
            yield Chunk(spans, file.path, record, offsets)
            record, sound_until = record + len(spans), int(ends[-1])
        if sound_until < offset + consumed and not (cause or broken or fault):
            cause = _describe(file, buffer[sound_until - offset :], sound_until, stream.to_come)
        offset, kept = offset + consumed, buffer[consumed:]
        del buffer, spans
        if stream.to_come:
            continue
        if fault and isinstance(stream, ResumableStream):
            broken = broken or str(fault)
            if (place := stream.resume(sound_until, gaps)) is not None:
                resumed, in_step = f"it inflates again from compressed byte {place}", False
                continue
            resumed = ""
        # A failed checksum is news only if no record's CRC has failed.
        if not (gaps or cause or broken) and isinstance(stream, ResumableStream):
            broken = stream.checksum_fault
        if cause or broken:
            note(record, sound_until, offset)
        return


def _describe(file: File, rest: memoryview, offset: int, to_come: int | None) -> str:
    """What is wrong with the frame at the start of `rest`. No `to_come`: sound records follow."""
    length = _native.header_length(rest)
    if length is None:
        if offset == 0 and (cause := diagnose_other_format(file, or_likely=True)):
            return cause
        if len(rest) < HEADER_BYTES:
            return f"the file is cut, {len(rest)} bytes into a record's header"
        if offset == 0:
            return f"{PROBLEMS['length_crc']}: this is not a TFRecord, or its start is damaged"
        return PROBLEMS["length_crc"]
    if length + FRAME_BYTES > len(rest) + (to_come or 0):
        if to_come is not None:
            return f"the file is cut: it ends inside a record of {length} bytes"
        if length <= file.max_record_bytes:
            return f"a record of {length} bytes breaks off"
    if length > file.max_record_bytes:
        return (
            f"the record claims {length} bytes, over the limit of {file.max_record_bytes} "
            f"({remedies.RAISE_RECORD_LIMIT.python})"
        )
    return PROBLEMS["data_crc"]


def _damaged(cause: str, place: Place) -> CorruptRecordError:
    return CorruptRecordError(cause, place, kind="damaged", remedy=remedies.SKIP_DAMAGE.python)
