"""Inflating a sound file with recmill's own kernel, which can list matches and share out blocks."""

from collections.abc import Callable, Iterator
from contextlib import closing

from recmill import _native, settings
from recmill.aliases import Stream
from recmill.storage.protocol import File
from recmill.tfrecord import streams
from recmill.tfrecord.deflate.ahead import count_in_turn, wants_no_threads
from recmill.tfrecord.deflate.matches import MatchLog
from recmill.tfrecord.deflate.members import Members, NotPlainlySoundError
from recmill.tfrecord.deflate.parallel import OwnBlocks, inflate_any_blocks
from recmill.tfrecord.deflate.wrappers import OWN_BLOCK_BYTES, Wrapper
from recmill.threads import closed_after

COMPRESSED_BLOCK_BYTES = 256 << 10
_MOST_THREADS = 8  # one stream's reader cannot keep up with more
_MOST_GUESSING_THREADS = 4  # the same, if it must copy the matches
_MOST_GUESSED_BYTES = 960 << 10  # a thread's stretch; it holds up to six times as much once decoded
_LONG_READ_BYTES = 16 << 20  # as that of a large file, and not of a window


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
    members, is_guessing = Members(wrapper, log), False

    def size_next_read(stored: int) -> int:
        size = max(members.size_next_read(stored), COMPRESSED_BLOCK_BYTES)
        return min(size, _MOST_GUESSED_BYTES) if is_guessing else size

    with closed_after(read_compressed(file, size_next_read)) as stored:
        for data in stored:
            yield from members.feed(data)
            if members.has_own_blocks:
                if (threads := _spare_threads(members.offset)) > 1:
                    yield from OwnBlocks(members).inflate(stored, threads)
            elif (threads := _guessing_threads(members, file.size)) > 1:
                is_guessing = True
                yield from inflate_any_blocks(members, _while_alone(stored), threads)
                is_guessing = False
    if not members.is_whole:
        raise NotPlainlySoundError


def _spare_threads(offset: int) -> int:
    """Each thread holds a few blocks, so a file that may only be waiting its turn gets none."""
    count = max(streams.count_open(), 1)
    if wants_no_threads() or (count > 1 and offset < _LONG_READ_BYTES):
        return 0
    return min(settings.threads() // count, _MOST_THREADS)


def _guessing_threads(members: Members, size: int) -> int:
    """Guessing adds work, so it is for a long member that alone keeps its reader waiting."""
    is_long = members.member_bytes > OWN_BLOCK_BYTES and size - members.stored > _MOST_GUESSED_BYTES
    if not (is_long and _is_alone()) or members.lists_matches or wants_no_threads():
        return 0
    return min(settings.threads(), _MOST_GUESSING_THREADS)


def _is_alone() -> bool:
    return count_in_turn() <= 1 and not streams.are_many_open()


def _while_alone(stored: Iterator[memoryview]) -> Stream[memoryview]:
    """A mix opens its other files only after the first has begun."""
    while _is_alone() and (data := next(stored, None)) is not None:
        yield data
