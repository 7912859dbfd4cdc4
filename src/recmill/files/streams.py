"""A file's bytes in order, inflated if need be."""

from contextlib import closing
from typing import Any, Protocol

from zlib_ng import zlib_ng

from recmill import _native
from recmill.files.sniff import WINDOW_BITS, Compression
from recmill.files.storage import File
from recmill.threads import Stream, read_ahead

BLOCK_BYTES = 2 << 20
MOST_INFLATION = 1032  # deflate's greatest ratio
_FIRST_REMOTE_BYTES = 512 << 10
_COMPRESSED_BLOCK_BYTES = 256 << 10


class BrokenStreamError(Exception):
    """The compressed stream ends early or does not inflate. All before the fault was delivered."""


class ByteStream(Protocol):
    """Bytes that are consumed in pieces of any size."""

    to_come: int  # no more than this many bytes remain

    def extend(self, kept: memoryview, wanted: int) -> memoryview:
        """`kept` followed by new bytes, at least `wanted` in all unless the stream ends first."""

    def close(self) -> None:
        """Releases the file."""


def open_stream(
    file: File, compression: Compression, start: int = 0, stop: int | None = None
) -> ByteStream:
    """Starts reading. The range counts inflated bytes."""
    if compression == "none":
        return _PlainStream(file, start, file.size if stop is None else stop)
    blocks = inflate(file, compression)
    if file.size > _COMPRESSED_BLOCK_BYTES:
        blocks = read_ahead(blocks)
    return InflatedStream(blocks, start, MOST_INFLATION * file.size if stop is None else stop)


class _PlainStream:
    def __init__(self, file: File, start: int, stop: int) -> None:
        self._reader = file.storage.open(file, start, stop)
        self.to_come = stop - start
        # Inference and `head` want only the start, which should not cost a large download.
        self._block_bytes = BLOCK_BYTES if file.storage.is_local else _FIRST_REMOTE_BYTES

    def extend(self, kept: memoryview, wanted: int) -> memoryview:
        if not self.to_come:
            return kept
        size = min(max(wanted, self._block_bytes), len(kept) + self.to_come)
        self._block_bytes = min(2 * self._block_bytes, BLOCK_BYTES)
        buffer = _native.allocate(size).data
        buffer[: len(kept)] = kept
        self._reader.read_into(buffer[len(kept) :])
        self.to_come -= size - len(kept)
        return buffer

    def close(self) -> None:
        self._reader.close()


class InflatedStream:
    """A ByteStream over a range of the bytes in `blocks`."""

    def __init__(self, blocks: Stream[bytes], start: int, stop: int) -> None:
        self._blocks = blocks
        self._to_skip = start
        self._fault: BrokenStreamError | None = None
        self.to_come = stop - start

    def extend(self, kept: memoryview, wanted: int) -> memoryview:
        pieces, size = [kept], len(kept)
        while size < wanted and self.to_come and not self._fault:
            try:
                block = memoryview(next(self._blocks))
            except StopIteration:
                self.to_come = 0
                break
            except BrokenStreamError as fault:
                self._fault = fault
                break
            pieces.append(block[self._to_skip : self._to_skip + self.to_come])
            self._to_skip = max(0, self._to_skip - len(block))
            self.to_come -= len(pieces[-1])
            size += len(pieces[-1])
        if size > len(kept):
            return _join(pieces, size)
        if self._fault:
            self.to_come = 0
            raise self._fault
        return kept

    def close(self) -> None:
        self._blocks.close()


def _join(pieces: list[memoryview], size: int) -> memoryview:
    if size <= 4 * BLOCK_BYTES:
        return _native.Spans.from_objects(pieces).join().data
    # Freeing each piece once it is copied keeps a huge record from being held twice.
    joined = _native.allocate(size).data
    while pieces:
        piece = pieces.pop()
        joined[size - len(piece) : size] = piece
        size -= len(piece)
    return joined


def inflate(file: File, compression: Compression) -> Stream[bytes]:
    """The inflated bytes of every member of a compressed file, in blocks of bounded size."""
    inflater = None
    with closing(file.storage.open(file, 0, file.size)) as reader:
        for offset in range(0, file.size, _COMPRESSED_BLOCK_BYTES):
            block = _native.allocate(min(_COMPRESSED_BLOCK_BYTES, file.size - offset)).data
            reader.read_into(block)
            data: bytes | memoryview = block
            is_full = False  # the inflater may hold more output even when it has no input left
            while data or is_full:
                is_new = inflater is None or inflater.eof
                if inflater is None or inflater.eof:
                    inflater = zlib_ng.decompressobj(WINDOW_BITS[compression])
                before = inflater.copy()
                try:
                    inflated = inflater.decompress(data, BLOCK_BYTES // 2)
                except zlib_ng.error as error:
                    yield (rescued := inflate_up_to_fault(before, data)[0])
                    reason = str(error).rpartition(": ")[2]
                    if is_new and not rescued and (offset or len(data) < len(block)):
                        reason = "other bytes follow its end"
                    raise BrokenStreamError(
                        f"the {compression} stream is damaged ({reason})"
                    ) from None
                yield inflated
                is_full = len(inflated) == BLOCK_BYTES // 2 and not inflater.eof
                data = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
    if inflater and not inflater.eof:
        raise BrokenStreamError(f"the file is cut: its {compression} stream has no end")


def inflate_up_to_fault(inflater: Any, data: bytes | memoryview) -> tuple[bytes, int]:
    """What inflates before the fault in `data`, and where the fault is."""
    # A call that fails returns nothing, so close in on the fault with ever smaller steps.
    pieces, at = [], 0
    for step in (4096, 64, 1):
        while at < len(data):
            trial = inflater.copy()
            try:
                pieces.append(trial.decompress(data[at : at + step]))
            except zlib_ng.error:
                break
            inflater, at = trial, at + step
    return b"".join(pieces), at
