"""A file's bytes in order, in pieces of any size."""

import weakref
from collections.abc import Iterable
from typing import Protocol, TypeAlias, runtime_checkable

from recmill import _native
from recmill.aliases import Stream
from recmill.storage.protocol import File

Block: TypeAlias = bytes | memoryview  # a view reaches to the end of its buffer

BLOCK_BYTES = 2 << 20
_FIRST_REMOTE_BYTES = 512 << 10
_SHORT_RANGE_BYTES = 1 << 20
_FEW_STREAMS = 16  # as many as a job has threads
_BYTES_OF_ALL_STREAMS = 16 << 20
_LEAST_BLOCK_BYTES = 64 << 10

_open_streams: set[weakref.ref[object]] = set()


def note_open(stream: object) -> None:
    """Counts a stream until it is closed or dropped."""
    _open_streams.add(weakref.ref(stream, _open_streams.discard))


def note_closed(stream: object) -> None:
    """Stops counting it."""
    _open_streams.discard(weakref.ref(stream))


def count_open() -> int:
    """How many streams this process is reading."""
    return len(_open_streams)


def are_many_open() -> bool:
    """Whether so many streams are open, as in a large mix, that they must share what they use."""
    return len(_open_streams) > _FEW_STREAMS


def block_bytes() -> int:
    """How much a stream reads at once: 2 MiB among 16 streams, 512 KiB among 32, and so on."""
    return min(_share_of_bytes(), BLOCK_BYTES) if are_many_open() else BLOCK_BYTES


def inflated_block_bytes() -> int:
    """The most that a stream inflates at once: 4 MiB among 4 streams, 2 MiB among 8, and so on."""
    return min(_share_of_bytes(), 2 * BLOCK_BYTES)


def _share_of_bytes() -> int:
    # The pool rounds sizes up to a power of two.
    return max(_BYTES_OF_ALL_STREAMS >> (len(_open_streams) - 1).bit_length(), _LEAST_BLOCK_BYTES)


class BrokenStreamError(Exception):
    """The compressed stream ends early or does not inflate. All before the fault was delivered."""


class ByteStream(Protocol):
    """Bytes that are consumed in pieces of any size."""

    to_come: int  # no more than this many bytes remain

    def extend(self, kept: memoryview, wanted: int) -> memoryview:
        """`kept` followed by new bytes, at least `wanted` in all unless the stream ends first."""

    def close(self) -> None:
        """Releases the file."""


@runtime_checkable
class ResumableStream(ByteStream, Protocol):
    """Inflated bytes that can go on after damage."""

    checksum_fault: str

    def resume(self, sound_until: int, gaps: Iterable[range]) -> int | None:
        """After a BrokenStreamError, goes on if it can, and says from which compressed byte."""


class PlainStream:
    """A ByteStream over a range of the bytes as they are stored."""

    def __init__(self, file: File, start: int, stop: int | None) -> None:
        # A short remote range arrives as one piece, so cutting it would only add work.
        self._is_one_block = (
            file.storage.has_latency and stop is not None and stop - start <= _SHORT_RANGE_BYTES
        )
        stop = file.size if stop is None else stop
        self._reader = file.storage.open(file, start, stop)
        self._file, self._offset = file, start
        self.to_come = stop - start
        # Inference and `head` want only the start, which should not cost a large download.
        self._block_bytes = _FIRST_REMOTE_BYTES if file.storage.has_latency else BLOCK_BYTES
        note_open(self)

    def extend(self, kept: memoryview, wanted: int) -> memoryview:
        if not self.to_come:
            return kept
        usual = _SHORT_RANGE_BYTES if self._is_one_block else min(self._block_bytes, block_bytes())
        size = min(max(wanted, usual), len(kept) + self.to_come)
        self._block_bytes = min(2 * self._block_bytes, BLOCK_BYTES)
        if self._file.is_pipe:
            first = self._offset - len(kept)
            size = self._file.arrived(first + size, max(first + wanted, self._offset + 1)) - first
            self.to_come = min(self.to_come, self._file.size - self._offset)
        buffer = _native.allocate_view(size)
        buffer[: len(kept)] = kept
        self._reader.read_into(buffer[len(kept) :])
        self._offset += size - len(kept)
        self.to_come -= size - len(kept)
        return buffer

    def close(self) -> None:
        note_closed(self)
        self._reader.close()


class InflatedStream:
    """A ByteStream over a range of the bytes in `blocks`."""

    def __init__(self, blocks: Stream[Block], start: int, stop: int) -> None:
        self._blocks = blocks
        self._to_skip = start
        self._fault: BrokenStreamError | None = None
        self.to_come = stop - start
        note_open(self)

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
            # Even an empty view would keep its block, and so all that is skipped, in memory.
            if piece := block[self._to_skip : self._to_skip + self.to_come]:
                pieces.append(piece)
            self._to_skip = max(0, self._to_skip - len(block))
            self.to_come -= len(piece)
            size += len(piece)
        is_one_block = len(pieces) == 2 and len(pieces[1]) == len(block)  # an empty one may follow
        if is_one_block and (both := _look_back(block, kept)):
            return both
        if size > len(kept):
            return _join(pieces, size)
        if self._fault:
            self.to_come = 0
            raise self._fault
        return kept

    def close(self) -> None:
        note_closed(self)
        self._blocks.close()


def _look_back(block: memoryview, kept: memoryview) -> memoryview | None:
    """`kept` and `block` with no copy, if the inflater left that much history before the block."""
    whole = memoryview(block.obj)
    start = len(whole) - len(block) - len(kept)
    if whole.readonly or start < 0 or whole[start : start + len(kept)] != kept:
        return None
    return whole[start:]


def _join(pieces: list[memoryview], size: int) -> memoryview:
    if size <= 4 * BLOCK_BYTES:
        return _native.Spans.from_objects(pieces).join().data
    # Freeing each piece once it is copied keeps a huge record from being held twice.
    joined = _native.allocate_view(size)
    while pieces:
        piece = pieces.pop()
        joined[size - len(piece) : size] = piece
        size -= len(piece)
    return joined
