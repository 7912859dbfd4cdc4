"""The base of views whose rows are cut from the lists in their parent's rows."""

from abc import abstractmethod

import numpy as np

from recmill.aliases import Int64s, Stream
from recmill.chunks import ChunkSizer
from recmill.codec.column_types import empty_batch
from recmill.errors import warn
from recmill.sources.rows import Decoded, Joined, Rows
from recmill.sources.source import LengthQuery, Source, read_runs
from recmill.sources.views.bounded_blocks import bounded_block_starts
from recmill.threads import Lazy, closed_after

_RUN_BYTES = 16 << 20
_WORTH_A_WINDOW_BYTES, _WORTH_A_WINDOW_FACTOR = 256 << 20, 8


class _WasteMeter:
    """Says once that random access reads far more than it delivers."""

    def __init__(self, unit: str) -> None:
        self._unit = unit
        self._bytes = self._made = self._used = 0
        self._warn_once = Lazy(self._warn)

    def add(self, read_bytes: int, rows_made: int, rows_used: int) -> None:
        self._used += rows_used
        self._made += rows_made
        self._bytes += read_bytes
        if self._made > _WORTH_A_WINDOW_FACTOR * self._used and self._bytes > _WORTH_A_WINDOW_BYTES:
            self._warn_once()

    def _warn(self) -> None:
        warn(
            f"random access reads whole {self._unit}, about {self._made // self._used} rows for "
            "each that it delivers; shuffle(seed, window=...) reads each once an epoch"
        )


class Regrouped(Source):
    """Parent row i gives the rows from `starts[i]` up to `starts[i + 1]`, in epoch 0's order."""

    _unit: str  # what messages call the parent's rows

    def __init__(self, parent: Source, query: LengthQuery) -> None:
        self.parents = (parent,)
        self._input = parent  # or fewer of its columns
        self._length_query = query
        self._lengths, self._starts = Lazy(self._find_lengths), Lazy(self._find_starts)
        self._waste = _WasteMeter(self._unit)

    def _find_lengths(self) -> Int64s:
        return self.parents[0].list_lengths(self._length_query)

    @abstractmethod
    def _find_starts(self) -> Int64s: ...

    @abstractmethod
    def _regroup(self, numbers: Int64s, rows: Rows) -> Rows:
        """All that these loaded rows of the parent give."""

    def __len__(self) -> int:
        return int(self._starts()[-1])

    def stream(self, epoch: int, start: int = 0, stop: int | None = None) -> Stream[Rows]:
        starts = self._starts()
        stop = self._end(stop)
        if start >= stop:
            return
        low, high = int(starts.searchsorted(start, "right")) - 1, int(starts.searchsorted(stop))
        with closed_after(self._read_runs(low, high)) as runs:
            for numbers, rows in runs:
                made, first = self._regroup(numbers, rows), int(starts[numbers[0]])
                del rows
                yield made.slice(max(start - first, 0), min(stop - first, len(made)))

    def _read_runs(self, start: int, stop: int | None) -> Stream[tuple[Int64s, Rows]]:
        with closed_after(read_runs(self._input, start, stop)) as runs:
            for rows in runs:
                yield np.arange(start, start := start + len(rows)), rows

    def fetch(self, positions: Int64s, epoch: int) -> Rows:
        """Keeps only the rows that are asked for, so that large parents do not pile up."""
        if not len(positions):
            return Decoded(empty_batch(self.column_types()), positions)
        starts, order = self._starts(), positions.argsort(kind="stable")
        owners = starts.searchsorted(positions[order], "right") - 1
        left, sizer, parts = np.unique(owners), ChunkSizer(_RUN_BYTES, growth=16), []
        while len(left):
            numbers, left = left[: sizer.count], left[sizer.count :]
            rows = self._input.fetch(numbers, 0).load()
            made, sizes = self._regroup(numbers, rows), starts[numbers + 1] - starts[numbers]
            own = slice(*owners.searchsorted([numbers[0], numbers[-1] + 1]))
            shifts = (sizes.cumsum() - sizes - starts[numbers])[numbers.searchsorted(owners[own])]
            parts.append(Decoded.of(made.take(positions[order[own]] + shifts)))
            sizer.learn(len(numbers), max(rows.nbytes, made.nbytes))
            self._waste.add(rows.nbytes, len(made), len(parts[-1]))
        return Joined(parts, order.argsort())

    def block_starts(self, block_bytes: int) -> Int64s:
        return np.unique(self._starts()[bounded_block_starts(self.parents[0], block_bytes)])

    def known_length(self) -> int | None:
        return len(self) if self._starts.is_ready else None

    def has_direct_access(self) -> bool:
        return False

    def prefers_streaming(self) -> bool:
        return True

    def varies_by_epoch(self) -> bool:
        return False
