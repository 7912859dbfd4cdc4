"""The matches that compressed input is made of, on their way from its inflater to a sink."""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from recmill.aliases import Int64s

# The offset at which each inflated piece starts, and its matches.
PieceMatches: TypeAlias = list[tuple[int, Int64s]]


class Origin(NamedTuple):
    """Where some records lay in one compressed file, and the matches there."""

    offsets: Int64s
    pieces: PieceMatches
    log: "MatchLog"

    @property
    def nbytes(self) -> int:
        """The size of the matches, which can exceed that of the records."""
        return sum(matches.nbytes for _, matches in self.pieces)

    def pick(self, rows: Int64s | slice) -> "Origin":
        """That of some of the records."""
        return self._replace(offsets=self.offsets[rows])


def join_origins(origins: Sequence[Origin | None]) -> Origin | None:
    """That of one run after another, if all are of one file."""
    known = [origin for origin in origins if origin]
    if len(known) < len(origins) or len({origin.log for origin in known}) != 1:
        return None
    pieces = {start: matches for origin in known for start, matches in origin.pieces}
    offsets = np.concatenate([origin.offsets for origin in known])
    return Origin(offsets, sorted(pieces.items()), known[0].log)


class MatchLog:
    """An inflater adds to it, perhaps on another thread, and a scan from `start` takes from it."""

    def __init__(self, start: int) -> None:
        self._start = start
        self._pieces: deque[tuple[int, int, Int64s]] = deque()

    def add(self, start: int, stop: int, matches: Int64s) -> None:
        """Notes the matches of a range, before its bytes are handed on."""
        if stop > self._start:
            self._pieces.append((start, stop, matches))

    def take(self, offsets: Int64s, end: int) -> Origin:
        """The origin of the next records, which reach up to `end`."""
        found = []
        while self._pieces and self._pieces[0][0] < end:
            start, stop, matches = self._pieces[0]
            found.append((start, matches))
            if stop > end:
                break
            self._pieces.popleft()
        return Origin(offsets, found, self)
