"""Several files' records as one stream, with compressed files inflated before their turn."""

import itertools
import math
import time
import weakref
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from queue import SimpleQueue
from typing import NamedTuple

from recmill import settings
from recmill.aliases import Stream
from recmill.tfrecord.deflate.ahead import count_in_turn, reading_ahead
from recmill.tfrecord.records import Records, framed_bytes
from recmill.tfrecord.streams import are_many_open
from recmill.threads import cancellable, closed_after, ordered_map

_ALONE_BYTES = 2 << 20  # inference and `head` want only the start
_AHEAD_BYTES = 64 << 20  # for all chains together
_IN_TURN_BYTES = 24 << 20  # comes off that for each other source of a mix, for its current file
_LEAST_GRANT = 4 << 20  # a piece, which is the least that is inflated
_FEWEST_FILES_AHEAD, _MOST_FILES_AHEAD = 2, 7
_LONGEST_WAIT = 0.05  # seconds for a file to end, which saves starting a thread for its rest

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
    has_more: bool
    error: Exception | None = None


@dataclass(slots=True)
class _Grant:
    """Permission to read so many bytes of a file before its turn."""

    size: int
    deadline: float = math.inf  # set once the reader waits for the file


class _Chain:
    """Reads as many files ahead as fit the memory whole. What does not fit is inflated in turn."""

    def __init__(self) -> None:
        self._threads = min(settings.threads(), _MOST_FILES_AHEAD)
        self._grants = deque([_Grant(0)])  # for the file that is due, and those after it
        self._unclaimed: SimpleQueue[_Grant] = SimpleQueue()
        self._open: deque[Stream[Records]] = deque()

    def read(self, first: Stream[Records], others: Iterator[FileScan]) -> Stream[Records]:
        _chains.add(weakref.ref(self, _chains.discard))
        self._open.append(first)
        self._grant_for_files_of(_AHEAD_BYTES)
        admitted = (self._admit(each.chunks) for each in others)
        files = itertools.chain([(first, self._grants[0])], admitted)
        begun = ordered_map(_begin, files, self._threads, self._threads)
        try:
            for held, size, has_more, error in begun:
                while held:
                    yield held.popleft()
                if error:
                    raise error
                self._grants[0].size = 0  # for other chains, while the rest is read in turn
                for records in self._open[0] if has_more else ():
                    size += _memory_of(records)
                    yield records
                    del records
                is_first = self._open.popleft() is first  # some of it was read before
                self._grants.popleft()
                self._grant_for_files_of(_AHEAD_BYTES if is_first else size)
                self._grants[0].deadline = time.monotonic() + _LONGEST_WAIT
        finally:
            error = None  # its traceback holds this frame
            _chains.discard(weakref.ref(self))
            for grant in self._grants:
                grant.size = 0
            self._wake()  # a cancel would not, if the garbage collector ran this inside the wait
            begun.close()
            for chunks in list(self._open):
                with closed_after(chunks):
                    pass

    def _grant_for_files_of(self, size: int) -> None:
        """Expects the next files to be a quarter larger, at most, than the last one.

        After a file of 12 MB, four of 15 MB fit in 64. So the one that is due and three more get
        16 MB each, as soon as earlier grants leave that much.
        """
        sharers = max(len(_chains), 1)
        total = _AHEAD_BYTES - _IN_TURN_BYTES * (max(count_in_turn(), sharers) - 1)
        budget = max(total, 0) // sharers
        fitting = budget // max(size + size // 4, _LEAST_GRANT)
        count = 1 + max(min(fitting - 1, self._threads), _FEWEST_FILES_AHEAD)
        share, chains = budget // count, filter(None, (each() for each in list(_chains)))
        left = total - sum(grant.size for each in chains for grant in list(each._grants))
        while len(self._grants) < count and _LEAST_GRANT <= share <= left:
            self._grant(share)
            left -= share
        if not self._grants:
            self._grant(0)

    def _grant(self, size: int) -> None:
        self._grants.append(grant := _Grant(size))
        self._unclaimed.put(grant)

    def _admit(self, chunks: Stream[Records]) -> tuple[Stream[Records], _Grant]:
        self._open.append(chunks)
        with cancellable(self._wake):
            return chunks, self._unclaimed.get()

    def _wake(self) -> None:
        self._unclaimed.put(_Grant(0))


def _begin(file: tuple[Stream[Records], _Grant]) -> _Start:
    chunks, grant = file
    held, size, latest = deque[Records](), 0, 0
    with reading_ahead():
        while size + latest < grant.size and not (held and time.monotonic() > grant.deadline):
            try:
                held.append(next(chunks))
            except StopIteration:
                grant.size = size
                return _Start(held, size, has_more=False)
            except Exception as error:
                return _Start(held, size, has_more=False, error=error)
            size += (latest := _memory_of(held[-1]))
    return _Start(held, size, has_more=True)


def _memory_of(records: Records) -> int:
    # The buffers that matches grow in may be half empty.
    return framed_bytes(records) + (2 * records.origin.nbytes if records.origin else 0)
