"""Inflating one member on several threads."""

from collections.abc import Iterator

from recmill import _native
from recmill.aliases import Stream
from recmill.tfrecord.deflate.members import Members, Piece
from recmill.tfrecord.deflate.wrappers import OWN_BLOCK_BYTES
from recmill.tfrecord.streams import Block
from recmill.threads import closed_after, ordered_map

_LEAST_OWN_BLOCK = 1000  # deflated
_MOST_OWN_BLOCK = OWN_BLOCK_BYTES * 9 // 8
_MOST_MISSES = 8


def inflate_any_blocks(
    members: Members, stored: Iterator[memoryview], threads: int
) -> Stream[memoryview]:
    """Each thread guesses where a block starts in its stretch, and decodes from there.

    That counts only if the blocks before it end at that very bit. The stream's own thread then
    copies the matches, which may reach back into what the guessing thread did not have. After
    many misses in a row, as in data that did not compress, only some stretches are tried.
    """
    misses = 0

    def decode(stretch: tuple[int, memoryview]) -> tuple[memoryview, _native.DecodedBlocks | None]:
        number, data = stretch
        is_worth_trying = misses < _MOST_MISSES or number % _MOST_MISSES == 0
        return data, _native.decode_ahead(data) if is_worth_trying else None

    with closed_after(ordered_map(decode, enumerate(stored), threads, threads + 1)) as decoded:
        for data, blocks in decoded:
            misses = 0 if blocks else misses + 1
            yield from members.feed(data, blocks)
            del data, blocks


class OwnBlocks:
    """Inflates the stretches between flush markers on several threads.

    A marker may be mere data, and another writer's blocks may refer to earlier ones. Such a stretch
    does not inflate alone, or does not start between blocks, and is then inflated in its turn.
    """

    def __init__(self, members: Members) -> None:
        self._members = members
        self._misses = 0

    def inflate(self, stored: Iterator[memoryview], threads: int) -> Stream[memoryview]:
        """The rest of the file."""
        with closed_after(ordered_map(self._try_alone, self._cut(stored), threads)) as tried:
            for data, piece in tried:
                if piece and (inflated := self._members.pass_over(piece, len(data))) is not None:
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

    def _try_alone(self, stretch: tuple[list[memoryview], bool]) -> tuple[Block, Piece | None]:
        parts, has_marker = stretch
        data = _native.Spans.from_objects(parts).join().data
        if not has_marker:
            return data, None
        return data, _native.inflate_alone(data, OWN_BLOCK_BYTES, self._members.lists_matches)
