"""Reading a file's records in order, with both CRCs checked."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass

from recmill import _native
from recmill.errors import CorruptRecordError, Place
from recmill.files.records import Int64s, Records
from recmill.files.sniff import detect_compression, looks_like
from recmill.files.storage import File
from recmill.files.streams import BrokenStreamError, ByteStream, open_stream
from recmill.threads import Stream

HEADER_BYTES = 12
FRAME_BYTES = 16
NOT_A_TFRECORD = "this is not a TFRecord"

_REMEDY = 'pass on_error="skip" to read past it, or run `recmill repair`'
_NOTHING = memoryview(b"")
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

    def __init__(self, spans: _native.Spans, path: str, first: int, offsets: Int64s) -> None:
        super().__init__(spans, lambda row: Place(path, first + row, int(offsets[row])))
        self.offsets = offsets


def scan(
    file: File,
    on_damage: Callable[[Damage], None] | None = None,
    *,
    first: int = 0,
    start: int = 0,
    stop: int | None = None,
) -> Stream[Chunk]:
    """The records of a file, or of the byte range that starts with record `first`.

    Damage is a CorruptRecordError, raised after the records before it. With `on_damage`, it is
    reported to that instead, and reading goes on at the next sound record.
    """
    with closing(open_stream(file, detect_compression(file.head), start, stop)) as stream:
        if on_damage is None:
            yield from _scan_strictly(file, stream, first, start)
        else:
            yield from _salvage(file, stream, first, start, on_damage)


def _scan_strictly(file: File, stream: ByteStream, record: int, offset: int) -> Stream[Chunk]:
    kept, wanted = _NOTHING, HEADER_BYTES
    while True:
        try:
            buffer = stream.extend(kept, wanted)
        except BrokenStreamError as fault:
            raise CorruptRecordError(
                f"{fault}; {_REMEDY}", Place(file.path, record, offset)
            ) from None
        if not buffer:
            return
        is_at_end = len(buffer) == len(kept)
        spans, offsets, consumed, length, problem = _native.scan(
            buffer, offset, file.max_record_bytes
        )
        if consumed:
            yield Chunk(spans, file.path, record, offsets)
        record, offset, kept = record + len(spans), offset + consumed, buffer[consumed:]
        is_cut = is_at_end or (length and length + FRAME_BYTES > len(kept) + stream.to_come)
        if problem or is_cut:
            cause = _diagnose(file, kept, offset, stream.to_come)
            raise CorruptRecordError(cause, Place(file.path, record, offset))
        # With the next header too, a run of large records is read with no copy.
        wanted = length + FRAME_BYTES + HEADER_BYTES
        del buffer, spans


def _salvage(
    file: File, stream: ByteStream, record: int, offset: int, report: Callable[[Damage], None]
) -> Stream[Chunk]:
    kept, wanted, in_step = _NOTHING, HEADER_BYTES, True
    sound_until, cause, broken = offset, "", ""
    while True:
        try:
            # Doubling bounds how often a byte is scanned again.
            buffer = stream.extend(kept, max(wanted + HEADER_BYTES, 2 * len(kept)))
        except BrokenStreamError as fault:
            buffer, broken = kept, str(fault)
        spans, offsets, consumed, wanted, in_step = _native.salvage(
            buffer, offset, stream.to_come, in_step, file.max_record_bytes
        )

        def cause_at(start: int, buffer: memoryview = buffer, base: int = offset) -> str:
            return _describe(file, buffer[start - base :], start, stream.to_come)

        ends = offsets + spans.sizes() + FRAME_BYTES
        if len(spans):
            starts_due = ends.copy()
            starts_due[0], starts_due[1:] = sound_until, ends[:-1]
            for row in (offsets != starts_due).nonzero()[0].tolist():
                start = int(starts_due[row])
                size = int(offsets[row]) - start
                report(Damage(file.path, record + row, start, size, cause or cause_at(start)))
                cause = ""
            yield Chunk(spans, file.path, record, offsets)
            record, sound_until = record + len(spans), int(ends[-1])
        if sound_until < offset + consumed and not cause:
            cause = cause_at(sound_until)
        offset, kept = offset + consumed, buffer[consumed:]
        if not stream.to_come:
            if broken or cause:
                cause = "; ".join(filter(None, [cause, broken]))
                report(Damage(file.path, record, sound_until, offset - sound_until, cause))
            return


def _describe(file: File, rest: memoryview, offset: int, to_come: int) -> str:
    """What is wrong with the frame at the start of `rest`."""
    length = _native.header_length(rest)
    if length is None:
        if offset == 0 and (kind := looks_like(bytes(rest[:1024]))):
            return f"{NOT_A_TFRECORD}: it looks like {kind}"
        if len(rest) < HEADER_BYTES:
            return f"the file is cut, {len(rest)} bytes into a record's header"
        if offset == 0:
            return f"{PROBLEMS['length_crc']}: this is not a TFRecord, or its start is damaged"
        return PROBLEMS["length_crc"]
    if length + FRAME_BYTES > len(rest) + to_come:
        return f"the file is cut: it ends inside a record of {length} bytes"
    if length > file.max_record_bytes:
        return (
            f"the record claims {length} bytes, over the limit of {file.max_record_bytes} "
            "(max_record_bytes=, or RECMILL_MAX_RECORD_BYTES, raises it)"
        )
    return PROBLEMS["data_crc"]


def _diagnose(file: File, rest: memoryview, offset: int, to_come: int) -> str:
    cause = _describe(file, rest, offset, to_come)
    return cause if cause.startswith(NOT_A_TFRECORD) else f"{cause}; {_REMEDY}"
