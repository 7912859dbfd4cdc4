"""Cutting streams of rows or records into runs, and choosing how long a run should be."""

import itertools
import math
import sys
from collections import deque
from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass
from typing import Any, Generic, Protocol, Self, TypeVar

from recmill.aliases import Stream
from recmill.threads import closed_after


class Sliceable(Protocol):
    """A run of rows or records."""

    def __len__(self) -> int: ...

    @property
    def nbytes(self) -> int: ...

    def slice(self, start: int, stop: int) -> Any: ...


_Item = TypeVar("_Item")
_Run = TypeVar("_Run", bound=Sliceable)


class Cursor(Generic[_Run]):
    """Cuts a stream into runs of any size. An error waits behind the rows before it."""

    def __init__(self, chunks: Iterable[_Run]) -> None:
        self._chunks = iter(chunks)
        self._held: deque[_Run] = deque()
        self._used = 0  # of the first chunk held
        self.held = 0
        self.error: Exception | None = None

    def ready(self, wanted: int, most_bytes: float = math.inf) -> int:
        """How many of the next `wanted` rows there are, reading about `most_bytes` at most."""
        while self.held < wanted and not self.error and most_bytes > 0:
            try:
                chunk = next(self._chunks)
            except StopIteration:
                break
            except Exception as error:
                self.error = error
                break
            if count := len(chunk):
                self._held.append(chunk)
                self.held += count
            if most_bytes != math.inf:
                most_bytes -= chunk.nbytes
        return min(wanted, self.held)

    def has(self, wanted: int) -> bool:
        """Whether so many rows are left. If an error is the cause that they are not, raises it."""
        if self.ready(wanted) < wanted:
            self.raise_error()
        return self.held >= wanted

    def raise_error(self) -> None:
        """Raises the error that cut the stream short, if one did."""
        if self.error:
            try:
                raise self.error
            finally:
                self.error = None

    def pull(self, count: int) -> list[_Run]:
        """The next rows, which must be `ready`, in one piece for each chunk that they lie in."""
        pieces = []
        self.held -= count
        while count:
            chunk = self._held[0]
            length = len(chunk)
            start, stop = self._used, min(length, self._used + count)
            pieces.append(chunk if stop - start == length else chunk.slice(start, stop))
            count, self._used = count - (stop - start), stop
            if stop == length:
                self._held.popleft()
                self._used = 0
        return pieces

    def replace_next(self, most: int, change: Callable[[_Run], _Run]) -> None:
        """Changes the next rows, as far as they are held. An error ends the stream before them."""
        count = min(most, self.held)
        try:
            pieces = list(map(change, self.pull(count)))
        except Exception as error:
            self._held.clear()
            self._used, self.held, self.error = 0, 0, error
            return
        if self._used:
            self._held[0] = self._held[0].slice(self._used, len(self._held[0]))
        self._held.extendleft(reversed(pieces))
        self._used, self.held = 0, self.held + count

    def take(self, count: int) -> Stream[_Run]:
        """The next rows, or all that are left, reading no further than it must."""
        while count and self.has(1):
            taken = min(count, self.held)
            count -= taken
            yield from self.pull(taken)

    def close(self) -> None:
        """Releases the stream's files and threads."""
        if isinstance(self._chunks, Generator):
            self._chunks.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def gather(
    items: Iterable[_Item], size_of: Callable[[_Item], int], target: int
) -> Stream[list[_Item]]:
    """Consecutive items in lists that just reach the `target` size."""
    held, size = [], 0
    with closed_after(items) as each:
        for item in each:
            held.append(item)
            size += size_of(item)
            del item  # so that a consumer who empties the list frees the items
            if size >= target:
                yield held
                held, size = [], 0
    if held:
        yield held


@dataclass
class ChunkSizer:
    """How many rows make about `target` bytes, judged by the last chunk.

    Rows may grow, so `count` starts at 1 and rises by at most `growth` times at each step.
    """

    target: int
    most: int = sys.maxsize
    growth: int = sys.maxsize
    count: int = 1

    def learn(self, rows: int, size: int) -> int:
        """Notes that so many rows took `size` bytes, and returns the new `count`."""
        self.count = max(1, min(self.target * rows // max(size, 1), self.growth * rows, self.most))
        return self.count


def even_counts(total: int, parts: int) -> list[int]:
    """Sizes that differ by at most one, the larger first."""
    return [total // parts + (part < total % parts) for part in range(parts)]


def even_ranges(total: int, parts: int) -> list[range]:
    """The positions that each of the even parts takes."""
    bounds = [0, *itertools.accumulate(even_counts(total, parts))]
    return [range(start, stop) for start, stop in itertools.pairwise(bounds)]
