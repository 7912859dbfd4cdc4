"""Inflating a sound file with recmill's own kernel, which can list matches and share out blocks."""

from collections.abc import Callable, Iterator
from contextlib import closing
from typing import TypeAlias

from recmill import _native, settings
from recmill.aliases import Int64s, Stream
from recmill.storage.protocol import File
from recmill.tfrecord import streams
from recmill.tfrecord.deflate.ahead import is_reading_ahead
from recmill.tfrecord.deflate.matches import MatchLog
from recmill.tfrecord.deflate.wrappers import OWN_BLOCK_BYTES, Wrapper
from recmill.tfrecord.streams import Block, inflated_block_bytes
from recmill.threads import closed_after, ordered_map

COMPRESSED_BLOCK_BYTES = 256 << 10
_FIRST_PIECE_BYTES = 64 << 10
_HEADER_STEP = 1 << 10
_FIRST_GUESS_OF_RATIO = 5
_LONGEST_HEADER = 128 << 10
_LEAST_OWN_BLOCK = 1000  # deflated
_MOST_OWN_BLOCK = OWN_BLOCK_BYTES * 9 // 8
_MOST_THREADS = 8  # one stream's reader cannot keep up with more
_MOST_MISSES = 8
_LONG_READ_BYTES = 16 << 20  # as that of a large file, and not of a window

_Piece: TypeAlias = tuple[memoryview, Int64s | None]  # as `Inflater.inflate` gives it


class NotPlainlySoundError(Exception):
    """The file is damaged or very odd. All that was delivered is right."""


def read_compressed(file: File, wanted: Callable[[int], int] | None = None) -> Stream[memoryview]:
    """A file's bytes as they are stored. `wanted` gets how many were read, and sizes the next."""
    offset = 0
    with closing(file.storage.open(file, 0, file.size)) as reader:
        while offset < file.size:
            most = min(wanted(offset) if wanted else COMPRESSED_BLOCK_BYTES, streams.block_bytes())
            size = file.arrived(offset + most, offset + 1) - offset
            block = _native.allocate_view(size)
            reader.read_into(block)
            offset += size
            yield block


def inflate_sound(file: File, wrapper: Wrapper, log: MatchLog | None) -> Stream[memoryview]:
    """The inflated bytes of every member, in blocks of bounded size."""
    members = _Members(wrapper, log)
    with closed_after(read_compressed(file, members.size_next_read)) as stored:
        for data in stored:
            yield from members.feed(data)
            if members.has_own_blocks and (threads := _spare_threads(members.offset)) > 1:
                yield from _OwnBlocks(members).inflate(stored, threads)
    if not members.is_whole:
        raise NotPlainlySoundError


def _spare_threads(offset: int) -> int:
    """Each thread holds a few blocks, so a file that may only be waiting its turn gets none."""
    count = max(streams.count_open(), 1)
    if is_reading_ahead() or (count > 1 and offset < _LONG_READ_BYTES):
        return 0
    return min(settings.threads() // count, _MOST_THREADS)


class _Members:
    """Inflates one member after another, and checks what stands around each."""

    def __init__(self, wrapper: Wrapper, log: MatchLog | None) -> None:
        self.lists_matches = log is not None
        self.has_own_blocks = False
        self._wrapper, self._log = wrapper, log
        self._wants_all = is_reading_ahead()
        self._inflater: _native.Inflater | None = None
        self._held = b""  # the start of a header
        self._trailer = b""  # what is still due of one
        self._checksum = self._member_start = self.offset = 0

    @property
    def is_whole(self) -> bool:
        return not (self._inflater or self._held or self._trailer)

    def size_next_read(self, stored: int) -> int:
        """Enough for nearly one whole piece, since Python's work for a piece is the same for any.

        Reads grow slowly if the reader may want only the file's start.
        """
        piece = inflated_block_bytes() * 7 // 8
        fitting = piece * stored // self.offset if self.offset else piece // _FIRST_GUESS_OF_RATIO
        return max(fitting if self._wants_all else min(fitting, stored), COMPRESSED_BLOCK_BYTES)

    def feed(self, stored: Block) -> Stream[memoryview]:
        data = memoryview(stored)
        is_full = False  # the inflater may hold more output even when it has no input left
        while data or is_full:
            if self._trailer:
                if not self._trailer.startswith(found := data[: len(self._trailer)]):
                    raise NotPlainlySoundError
                self._trailer, used = self._trailer[len(found) :], len(found)
            elif (inflater := self._inflater) is None:
                used = self._begin(data[:_HEADER_STEP])
            else:
                wanted = self._size_next_piece()
                piece, used = inflater.inflate(data, wanted)
                if inflater.is_damaged:
                    raise NotPlainlySoundError
                flushed_at = inflater.flushed_at
                self.has_own_blocks = flushed_at > 0 and flushed_at % OWN_BLOCK_BYTES == 0
                is_full = len(piece[0]) >= wanted and not inflater.has_ended
                yield self._note(*piece)
                if inflater.has_ended:
                    self._end()
            data = data[used:]

    def pass_over(self, piece: _Piece) -> memoryview | None:
        """Takes the next blocks as they inflated alone, unless one before them is unfinished."""
        if not (self._inflater and self._inflater.is_between_blocks):
            return None
        self._inflater.pass_over(piece[0])
        return self._note(*piece)

    def _begin(self, data: memoryview) -> int:
        """Returns how much of `data` is header."""
        head, held = self._held + data, len(self._held)
        size = self._wrapper.header_size(head)
        if size is None or size > _LONGEST_HEADER:
            raise NotPlainlySoundError
        self._held = head if size > len(head) else b""
        if not self._held:
            self._inflater = _native.Inflater(self.lists_matches)
            self._checksum, self._member_start = self._wrapper.first_checksum, self.offset
        return min(size, len(head)) - held

    def _size_next_piece(self) -> int:
        # With its history and a record's start, a piece should still fit the pool's size.
        most = inflated_block_bytes() * 15 // 16
        return most if self._wants_all else min(max(2 * self.offset, _FIRST_PIECE_BYTES), most)

    def _note(self, inflated: memoryview, matches: Int64s | None) -> memoryview:
        self._checksum = self._wrapper.add_to_checksum(inflated, self._checksum)
        start, self.offset = self.offset, self.offset + len(inflated)
        if self._log and matches is not None:
            self._log.add(start, self.offset, matches)
        return inflated

    def _end(self) -> None:
        self._inflater = None
        self._trailer = self._wrapper.trailer(self._checksum, self.offset - self._member_start)


class _OwnBlocks:
    """Inflates the stretches between flush markers on several threads.

    A marker may be mere data, and another writer's blocks may refer to earlier ones. Such a stretch
    does not inflate alone, or does not start between blocks, and is then inflated in its turn.
    """

    def __init__(self, members: _Members) -> None:
        self._members = members
        self._misses = 0

    def inflate(self, stored: Iterator[memoryview], threads: int) -> Stream[memoryview]:
        with closed_after(ordered_map(self._try_alone, self._cut(stored), threads)) as tried:
            for data, piece in tried:
                if piece and (inflated := self._members.pass_over(piece)) is not None:
                    self._misses = max(0, self._misses - 1)
                    yield inflated
                else:
                    self._misses += 1
                    yield from self._members.feed(data)

    def _cut(self, stored: Iterator[memoryview]) -> Stream[tuple[list[memoryview], bool]]:
        """Stretches in parts, and whether each ends in a marker."""
        held: list[memoryview] = []
        for data in stored:
            while self._misses < _MOST_MISSES:
                skipped = max(0, _LEAST_OWN_BLOCK - sum(map(len, held)))
                if not (end := _native.find_flush_end(data[skipped:])):
                    break
                yield [*held, data[: skipped + end]], True
                held, data = [], data[skipped + end :]
            held.append(data)
            if sum(map(len, held)) > _MOST_OWN_BLOCK or self._misses >= _MOST_MISSES:
                yield held, False
                held = []
        yield held, False

    def _try_alone(self, stretch: tuple[list[memoryview], bool]) -> tuple[Block, _Piece | None]:
        parts, has_marker = stretch
        data = _native.Spans.from_objects(parts).join().data
        if not has_marker:
            return data, None
        return data, _native.inflate_alone(data, OWN_BLOCK_BYTES, self._members.lists_matches)
