"""The members of a gzip, zlib or bare deflate file, inflated in order."""

from typing import TypeAlias

from recmill import _native
from recmill.aliases import Int64s, Stream
from recmill.tfrecord.deflate.ahead import is_reading_ahead
from recmill.tfrecord.deflate.matches import MatchLog
from recmill.tfrecord.deflate.wrappers import OWN_BLOCK_BYTES, Wrapper
from recmill.tfrecord.streams import Block, inflated_block_bytes

_FIRST_PIECE_BYTES = 64 << 10
_FIRST_GUESS_OF_RATIO = 5
_HEADER_STEP = 1 << 10
_LONGEST_HEADER = 128 << 10

Piece: TypeAlias = tuple[memoryview, Int64s | None]  # as `Inflater.inflate` gives it


class NotPlainlySoundError(Exception):
    """The file is damaged or very odd. All that was delivered is right."""


class Members:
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
        self.stored = 0  # the deflate data that gave those up to `offset`

    @property
    def is_whole(self) -> bool:
        """Whether it stands between members."""
        return not (self._inflater or self._held or self._trailer)

    @property
    def member_bytes(self) -> int:
        """How far the latest member has been inflated."""
        return self.offset - self._member_start

    def size_next_read(self, stored: int) -> int:
        """Enough for nearly one whole piece, since Python's work for a piece is the same for any.

        Reads grow slowly if the reader may want only the file's start.
        """
        piece = inflated_block_bytes() * 7 // 8
        ratio = self.offset / self.stored if self.offset and self.stored else _FIRST_GUESS_OF_RATIO
        return int(piece / ratio if self._wants_all else min(piece / ratio, stored))

    def feed(self, stored: Block, ahead: _native.DecodedBlocks | None = None) -> Stream[memoryview]:
        """What the next bytes inflate to. `ahead` is what another thread decoded of them."""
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
                piece, used = inflater.inflate(data, wanted, ahead)
                if inflater.is_damaged:
                    raise NotPlainlySoundError
                flushed_at = inflater.flushed_at
                self.has_own_blocks = flushed_at > 0 and flushed_at % OWN_BLOCK_BYTES == 0
                is_full = len(piece[0]) >= wanted and not inflater.has_ended
                self.stored += used
                yield self._note(*piece)
                if inflater.has_ended:
                    self._end()
            data = data[used:]

    def pass_over(self, piece: Piece, stored: int) -> memoryview | None:
        """Takes the next blocks as they inflated alone, unless one before them is unfinished."""
        if not (self._inflater and self._inflater.is_between_blocks):
            return None
        self._inflater.pass_over(piece[0])
        self.stored += stored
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
        self._trailer = self._wrapper.trailer(self._checksum, self.member_bytes)
