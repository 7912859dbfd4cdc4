"""Several files' records as one stream, with compressed files inflated before their turn."""

import itertools
import weakref
from collections import deque
from collections.abc import Iterable, Iterator
from queue import SimpleQueue
from typing import NamedTuple

from recmill import settings
from recmill.aliases import Stream
from recmill.tfrecord.deflate.ahead import reading_ahead
from recmill.tfrecord.records import Records, framed_bytes
from recmill.tfrecord.streams import are_many_open
from recmill.threads import cancellable, closed_after, ordered_map

_ALONE_BYTES = 2 << 20  # inference and `head` want only the start
_AHEAD_BYTES = 64 << 20  # for all chains together
_FEWEST_FILES_AHEAD, _MOST_FILES_AHEAD = 2, 7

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


class _Start(NamedTuple):
    """A file's first records, and the error after them if there is one."""

    held: deque[Records]
    size: int
    goes_on: bool
    error: Exception | None = None


class _Chain:
    """Reads as many files ahead as fit the memory whole. What does not fit is inflated in turn."""

    def __init__(self) -> None:
        self._threads = min(settings.threads(), _MOST_FILES_AHEAD)
        self._files_ahead = _FEWEST_FILES_AHEAD
        self._permits: SimpleQueue[None] = SimpleQueue()
        self._permitted = 0  # of all files so far
        self._open: deque[Stream[Records]] = deque()
        self._is_closed = False

    def read(self, first: Stream[Records], others: Iterator[FileScan]) -> Stream[Records]:
        _chains.add(weakref.ref(self, _chains.discard))
        self._open.append(first)
        self._permit_after(0)
        files = itertools.chain([None], (self._admit(each.chunks) for each in others))
        begun = ordered_map(self._begin, files, self._threads, self._threads)
        try:
            for number, (held, size, goes_on, error) in enumerate(begun):
                while held:
                    yield held.popleft()
                if error:
                    raise error
                if goes_on:
                    yield from self._open[0]
                self._open.popleft()
                fitting = 0 if goes_on else self._budget() // (size + size // 4 + 1) - 1
                self._files_ahead = max(min(fitting, self._threads), _FEWEST_FILES_AHEAD)
                self._permit_after(number + 1)
        finally:
            error, self._is_closed = None, True  # an error's traceback holds this frame
            _chains.discard(weakref.ref(self))
            begun.close()
            for chunks in list(self._open):
                with closed_after(chunks):
                    pass

    def _permit_after(self, due: int) -> None:
        while self._permitted < due + self._files_ahead:
            self._permitted += 1
            self._permits.put(None)

    def _admit(self, chunks: Stream[Records]) -> Stream[Records]:
        self._open.append(chunks)
        with cancellable(lambda: self._permits.put(None)):
            self._permits.get()
        return chunks

    def _begin(self, chunks: Stream[Records] | None) -> _Start:
        """None is the first file, which has a thread of its own already."""
        held, size = deque[Records](), 0
        with reading_ahead():
            while chunks and not self._is_closed and size < self._share():
                try:
                    held.append(next(chunks))
                except StopIteration:
                    return _Start(held, size, goes_on=False)
                except Exception as error:
                    return _Start(held, size, goes_on=False, error=error)
                size += framed_bytes(held[-1])
                if origin := held[-1].origin:
                    size += 2 * origin.nbytes  # the buffers that matches grow in may be half empty
        return _Start(held, size, goes_on=True)

    def _share(self) -> int:
        return self._budget() // (self._files_ahead + 1)

    @staticmethod
    def _budget() -> int:
        return _AHEAD_BYTES // max(len(_chains), 1)
