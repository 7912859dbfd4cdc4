"""Several files' records as one stream, with compressed files inflated before their turn."""

import itertools
import weakref
from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from recmill import settings
from recmill.aliases import Stream
from recmill.tfrecord.deflate.ahead import reading_ahead
from recmill.tfrecord.records import Records, framed_bytes
from recmill.tfrecord.streams import are_many_open
from recmill.threads import closed_after, ordered_map

_ALONE_BYTES = 2 << 20  # inference and `head` want only the start
_AHEAD_BYTES = 64 << 20  # for all chains together
_MOST_FILES_AHEAD = 7

_chains: set[weakref.ref["_Chain"]] = set()


class FileScan(NamedTuple):
    """One file's records. Nothing of them has been read yet."""

    chunks: Stream[Records]
    is_worth_a_thread: bool  # as a compressed file is


def chain_scans(scans: Iterable[FileScan], count: int) -> Stream[Records]:
    """The records of `count` files, in order. An error comes after all the records before it.

    Once it is well into a compressed file, the next few are read on threads. Each reads only its
    share of a fixed amount of memory ahead, so small files gain the most.
    """
    size = 0
    with closed_after(scans) as files:
        for chunks, is_slow in files:
            count -= 1
            with closed_after(chunks):
                for records in chunks:
                    size += framed_bytes(records) if is_slow else 0
                    yield records
                    del records  # or two large records would be held while the next is read
                    if count and is_slow and size >= _ALONE_BYTES and _has_room():
                        yield from _Chain().read(chunks, files)
                        return


def _has_room() -> bool:
    return settings.threads() > 1 and not are_many_open()


class _Chain:
    def __init__(self) -> None:
        self._threads = min(settings.threads(), _MOST_FILES_AHEAD)
        self._open: deque[Stream[Records]] = deque()
        self._is_closed = False

    def read(self, first: Stream[Records], others: Iterator[FileScan]) -> Stream[Records]:
        _chains.add(weakref.ref(self, _chains.discard))
        files = enumerate(itertools.chain([first], (each.chunks for each in others)))
        begun = ordered_map(self._begin, map(self._note, files), self._threads, self._threads)
        try:
            for held, error, goes_on in begun:
                while held:
                    yield held.popleft()
                if error:
                    raise error
                if goes_on:
                    yield from self._open[0]
                self._open.popleft()
        finally:
            error, self._is_closed = None, True  # an error's traceback holds this frame
            _chains.discard(weakref.ref(self))
            begun.close()
            for chunks in list(self._open):
                with closed_after(chunks):
                    pass

    def _note(self, file: tuple[int, Stream[Records]]) -> tuple[int, Stream[Records]]:
        self._open.append(file[1])
        return file

    def _begin(
        self, file: tuple[int, Stream[Records]]
    ) -> tuple[deque[Records], Exception | None, bool]:
        """A file's first records, the error after them if there is one, and whether more follow."""
        (number, chunks), size = file, 0
        held: deque[Records] = deque()
        with reading_ahead():
            while number and not self._is_closed and size < self._share():
                try:
                    held.append(next(chunks))
                except StopIteration:
                    return held, None, False
                except Exception as error:
                    return held, error, False
                size += framed_bytes(held[-1])
                if origin := held[-1].origin:
                    size += 2 * origin.nbytes  # the buffers that matches grow in may be half empty
        return held, None, True

    def _share(self) -> int:
        return _AHEAD_BYTES // (self._threads + 1) // max(len(_chains), 1)
