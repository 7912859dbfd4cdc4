"""The inside of a Dataset: what every source of rows, and every view of one, provides.

A subclass needs only `__len__`, `fetch` and `identity`. The other methods have defaults that are
right for any source; overriding one only makes it faster.
"""

from abc import ABC, abstractmethod
from typing import Protocol

import numpy as np

from recmill import _native
from recmill.aliases import Batch, Int64s, Stream
from recmill.chunks import ChunkSizer, Cursor
from recmill.codec.column_types import ColumnType, type_of_column
from recmill.codec.columns import field_of
from recmill.codec.fitting import as_ragged
from recmill.codec.schema import Schema, pick_columns
from recmill.sources.rows import Deferred, Derived, Rows, join_rows
from recmill.storage.protocol import File
from recmill.tfrecord.records import framed_bytes
from recmill.tfrecord.scan import Damage
from recmill.threads import closed_after

_POSITIONS_PER_CHUNK = 16384
_RUN_BYTES = 2 << 20


class LengthQuery(Protocol):
    """Asks for the length of each row's lists."""

    @property
    def survives_map(self) -> bool:
        """Whether the lengths before a `map` stand for those after it."""

    def columns_of(self, source: "Source") -> list[str]:
        """The columns of a source that have that length."""


class Source(ABC):
    """An immutable, picklable sequence of rows, whose order may depend on the epoch."""

    parents: tuple["Source", ...] = ()

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def fetch(self, positions: Int64s, epoch: int) -> Rows:
        """The rows at these positions. Any thread may call it."""

    @abstractmethod
    def identity(self) -> object:
        """Plain data that differs if the rows or their order do. Saved states hold its hash."""

    def title(self) -> str:
        """What it is, in a word or two. Empty for a view that users do not know of."""
        if self.parents:
            return type(self).__name__.lower()
        count = len(self.files())
        return f"{count} file{'s' * (count != 1)}" if count else "memory"

    def known_length(self) -> int | None:
        """The length, if it takes no reading."""
        is_known = all(parent.known_length() is not None for parent in self.parents)
        return len(self) if is_known and (self.parents or not self.files()) else None

    def schema(self) -> Schema:
        """How the rows are, or would be, stored. A column like a parent's keeps its field."""
        fields = {name: field_of(name, column) for name, column in self.example().items()}
        types = self.column_types()
        for parent in self.parents:
            alike = (name for name, own in parent.column_types().items() if own == types.get(name))
            fields |= pick_columns(parent.schema(), list(alike))
        return fields

    def column_types(self) -> dict[str, ColumnType]:
        """What the columns of a batch look like."""
        return {name: type_of_column(column) for name, column in self.example().items()}

    def example(self) -> Batch:
        """A batch to learn the columns from."""
        return self.fetch(np.arange(min(len(self), 1)), 0).decode()

    def stream(self, epoch: int, start: int = 0, stop: int | None = None) -> Stream[Rows]:
        """The rows in order. Files override this to need no index and no copy in the cache."""
        return self.stream_by_position(epoch, start, stop)

    def stream_unread(self, epoch: int, start: int = 0) -> Stream[Rows]:
        """As `stream`, for threads that load the rows. Some may be `UnreadRows`."""
        return self.stream(epoch, start)

    def stream_by_position(
        self, epoch: int, start: int = 0, stop: int | None = None
    ) -> Stream[Rows]:
        """The rows in order, none of them read until it is loaded."""

        def fetch(positions: Int64s) -> Rows:
            return self.fetch(positions, epoch)

        stop = self._end(stop)
        for at in range(start, stop, _POSITIONS_PER_CHUNK):
            yield Deferred(fetch, _native.count_up(at, min(at + _POSITIONS_PER_CHUNK, stop)))

    def _end(self, stop: int | None) -> int:
        return len(self) if stop is None else min(stop, len(self))

    def first_stored(self) -> Stream[Rows]:
        """The rows as they are stored, if a shuffle has moved them. For a look at the first."""
        return self.stream(0)

    def list_lengths(self, query: LengthQuery) -> Int64s:
        """For each row of epoch 0. This makes a pass; sources that know better override it."""
        name, lengths = query.columns_of(self)[0], [np.zeros(0, np.int64)]
        for rows in read_runs(self.with_columns([name])):
            lists = as_ragged(rows.decode()[name])
            assert lists is not None
            lengths.append(lists.row_lengths())
        return np.concatenate(lengths)

    def block_starts(self, block_bytes: int) -> Int64s:
        """Positions, from 0 to the length, that cut the rows into runs that are cheap to stream."""
        return np.array([*range(0, len(self), _POSITIONS_PER_CHUNK), len(self)])

    def has_direct_access(self) -> bool:
        """Whether `fetch` reads only the rows that it is asked for."""
        return all(parent.has_direct_access() for parent in self.parents)

    def prefers_streaming(self) -> bool:
        """Whether `stream` reads far less than fetching the same rows would."""
        if self.parents:
            return any(parent.prefers_streaming() for parent in self.parents)
        return not self.has_direct_access()

    def jumps_are_slow(self) -> bool:
        """Whether fetching batches out of order reads far more than fetching them in order."""
        return any(parent.jumps_are_slow() for parent in self.parents)

    def varies_by_epoch(self) -> bool:
        """Whether a shuffle is in effect."""
        return any(parent.varies_by_epoch() for parent in self.parents)

    def has_whole_records(self) -> bool:
        """Whether each row is all of a stored record, so that copying its bytes writes the row."""
        return False

    def files(self) -> list[File]:
        """The files behind this."""
        return [file for parent in self.parents for file in parent.files()]

    def damage(self) -> list[Damage]:
        """What was skipped in the files behind this."""
        return list(dict.fromkeys(each for parent in self.parents for each in parent.damage()))

    def with_columns(self, columns: list[str]) -> "Source":
        """The same rows in the same order, with only these columns."""
        return _SomeColumns(self, columns)


class RowView(Source):
    """A view that picks, moves or joins its parents' rows, and changes no value in them."""

    def __len__(self) -> int:
        return len(self.parents[0])

    def schema(self) -> Schema:
        return self.parents[0].schema()

    def column_types(self) -> dict[str, ColumnType]:
        return self.parents[0].column_types()

    def has_whole_records(self) -> bool:
        return all(parent.has_whole_records() for parent in self.parents)


class _SomeColumns(Source):
    def __init__(self, parent: Source, columns: list[str]) -> None:
        self.parents, self._types = (parent,), pick_columns(parent.column_types(), columns)

    def __len__(self) -> int:
        return len(self.parents[0])

    def _pick(self, batch: Batch) -> Batch:
        return {name: batch[name] for name in self._types}

    def fetch(self, positions: Int64s, epoch: int) -> Rows:
        return Derived(self._pick, [self.parents[0].fetch(positions, epoch)])

    def stream(self, epoch: int, start: int = 0, stop: int | None = None) -> Stream[Rows]:
        with closed_after(self.parents[0].stream(epoch, start, stop)) as chunks:
            for rows in chunks:
                yield Derived(self._pick, [rows])

    def identity(self) -> object:
        return self.parents[0].identity()

    def column_types(self) -> dict[str, ColumnType]:
        return self._types

    def schema(self) -> Schema:
        return pick_columns(self.parents[0].schema(), self._types)

    def list_lengths(self, query: LengthQuery) -> Int64s:
        return self.parents[0].list_lengths(query)


def read_runs(source: Source, start: int = 0, stop: int | None = None) -> Stream[Rows]:
    """Epoch 0 as loaded runs of a few megabytes."""
    sizer = ChunkSizer(_RUN_BYTES, most=16384, growth=64)
    with Cursor(source.stream(0, start, stop)) as cursor:
        while cursor.has(1):
            rows = join_rows(cursor.pull(min(sizer.count, cursor.held))).load()
            sizer.learn(len(rows), framed_bytes(rows))
            yield rows
