"""Some of a source's rows, in the order of its first epoch."""

import numpy as np

from recmill.aliases import Int64s, Stream
from recmill.keys import digest
from recmill.sources.rows import Rows
from recmill.sources.source import LengthQuery, RowView, Source
from recmill.threads import closed_after


class Selection(RowView):
    """The rows at `picks`. A range costs no memory."""

    def __init__(self, parent: Source, picks: range | Int64s) -> None:
        self.parents = (parent,)
        self._picks = picks
        if isinstance(picks, range):
            self._is_ascending = picks.step > 0
        else:
            self._is_ascending = bool((picks[1:] >= picks[:-1]).all())

    def __len__(self) -> int:
        return len(self._picks)

    def _in_parent(self, positions: Int64s) -> Int64s:
        picks = self._picks
        if isinstance(picks, range):
            return picks.start + positions * picks.step
        return picks[positions]

    def _count_before(self, in_parent: Int64s) -> Int64s:
        picks = self._picks
        if isinstance(picks, range):
            return np.clip(-((picks.start - in_parent) // picks.step), 0, len(picks))
        return picks.searchsorted(in_parent)

    def fetch(self, positions: Int64s, epoch: int) -> Rows:
        return self.parents[0].fetch(self._in_parent(positions), 0)

    def stream(self, epoch: int, start: int = 0, stop: int | None = None) -> Stream[Rows]:
        stop = self._end(stop)
        if start >= stop:
            return
        if not self._is_ascending or self.has_direct_access():
            yield from self.stream_by_position(epoch, start, stop)
            return
        at = int(self._picks[start])
        with closed_after(self.parents[0].stream(0, at, int(self._picks[stop - 1]) + 1)) as chunks:
            for rows in chunks:
                end = min(int(self._count_before(np.array([at + len(rows)]))[0]), stop)
                if end > start:
                    yield rows.take(self._in_parent(np.arange(start, end)) - at)
                start, at = end, at + len(rows)

    def list_lengths(self, query: LengthQuery) -> Int64s:
        return self.parents[0].list_lengths(query)[self._in_parent(np.arange(len(self)))]

    def known_length(self) -> int | None:
        return len(self)

    def identity(self) -> object:
        picks, parent = self._picks, self.parents[0].identity()
        if isinstance(picks, range):
            return ["selection", [picks.start, picks.step, len(picks)], parent]
        return ["selection", digest(picks.data), parent]

    def block_starts(self, block_bytes: int) -> Int64s:
        if not self._is_ascending:
            return super().block_starts(block_bytes)
        return np.unique(self._count_before(self.parents[0].block_starts(block_bytes)))

    def varies_by_epoch(self) -> bool:
        return False

    def with_columns(self, columns: list[str]) -> Source:
        return Selection(self.parents[0].with_columns(columns), self._picks)


def as_picks(key: object, length: int) -> range | Int64s:
    """The positions that a slice, indices or a mask name."""
    if isinstance(key, slice):
        return range(length)[key]
    array = np.asarray(key)
    if array.ndim != 1 or (array.size and array.dtype.kind not in "biu"):
        hint = "; to pick columns, open the data with columns=" if array.dtype.kind in "SU" else ""
        raise TypeError(
            "a dataset takes an integer, a slice, a list of integers or a mask, not "
            f"{key!r:.60}{hint}"
        )
    if array.dtype == bool:
        if len(array) != length:
            raise IndexError(
                f"the mask has {len(array)} entries, but the dataset has {length} rows"
            )
        return array.nonzero()[0]
    for index in (int(array.min()), int(array.max())) if array.size else ():
        if not -length <= index < length:
            raise IndexError(f"index {index} is outside a dataset of {length} rows")
    picks = array.astype(np.int64)
    picks[picks < 0] += length
    return picks
