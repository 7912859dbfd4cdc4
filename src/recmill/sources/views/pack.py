"""Rows of one length, packed from lists of any."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from recmill.aliases import Int64s, Stream
from recmill.codec.column_types import ColumnType, schema_of_types, type_of_column
from recmill.codec.fitting import as_ragged
from recmill.codec.schema import Schema, pick_columns
from recmill.errors import Place, SchemaError, listing
from recmill.sources.rows import Rows
from recmill.sources.source import Source, read_runs
from recmill.sources.views.bounded_blocks import bounded_block_starts
from recmill.sources.views.pack_layout import PackLayout, Pieces
from recmill.sources.views.pack_rows import POSITION, SEGMENT, PackedRows, Table, join_pieces
from recmill.threads import Lazy, closed_after

_RUN_VALUES = 1 << 19


class _OpenLists(NamedTuple):
    """Decoded lists of the parent."""

    table: Table
    starts: Int64s  # of each list in the table


@dataclass(frozen=True)
class _List:
    """The LengthQuery for one column."""

    name: str
    survives_map = False

    def columns_of(self, source: Source) -> list[str]:
        return [self.name] * (self.name in source.column_types())


class Pack(Source):
    """Reads the parent's epoch 0. Without a `lookahead`, lists are split."""

    def __init__(
        self, parent: Source, length: int, columns: list[str] | None, lookahead: int | None
    ) -> None:
        self.parents = (parent,)
        self._length, self._lookahead = length, lookahead
        self._items = _item_types(parent, columns)
        self._input, self._layout = Lazy(self._narrow), Lazy(self._lay_out)

    def _narrow(self) -> Source:
        return self.parents[0].with_columns(list(self._items))

    def _lay_out(self) -> PackLayout:
        # Each column is measured, since a row that is empty in one would never be read.
        lengths, *others = (self.parents[0].list_lengths(_List(name)) for name in self._items)
        for other in others:
            for row in (lengths != other).nonzero()[0][:1]:
                sizes = (int(each[row]) for each in (lengths, *others))
                found = dict(zip(self._items, sizes, strict=True))
                raise SchemaError(
                    f"pack needs lists of one length in each row, not {found}", self._locate(row)
                )
        for row in (lengths > self._length).nonzero()[0][:1] if self._lookahead else ():
            name = next(iter(self._items))
            raise SchemaError(
                f"{name!r} has {lengths[row]} values in row {row}, and a packed row holds "
                f"{self._length}; cut it with map, or pass split=True",
                self._locate(row),
                name,
            )
        return PackLayout(lengths, self._length, self._lookahead)

    def _locate(self, row: int) -> Place:
        return self._input().fetch(np.array([row]), 0).load().locate(0)

    def __len__(self) -> int:
        return len(self._layout())

    def title(self) -> str:
        return f"pack({self._length})"

    def known_length(self) -> int | None:
        return len(self) if self._layout.is_ready else None

    def identity(self) -> object:
        return [
            "pack",
            self._length,
            self._lookahead,
            sorted(self._items),
            self.parents[0].identity(),
        ]

    def column_types(self) -> dict[str, ColumnType]:
        types = {**self._items, SEGMENT: ColumnType("int32"), POSITION: ColumnType("int32")}
        return {n: replace(t, shape=(self._length, *(t.shape or ()))) for n, t in types.items()}

    def schema(self) -> Schema:
        return schema_of_types(self.column_types())

    def varies_by_epoch(self) -> bool:
        return False

    def block_starts(self, block_bytes: int) -> Int64s:
        """A row lies in the block of its first list."""
        firsts = self._layout().first_lists(np.arange(len(self)))
        return np.unique(firsts.searchsorted(bounded_block_starts(self.parents[0], block_bytes)))

    def _open(self, rows: Rows, due: Int64s) -> _OpenLists:
        """The lists in these loaded rows of the parent, which have the lengths that are `due`."""
        batch, table = rows.decode(), []
        for name, item in self._items.items():
            lists = as_ragged(batch[name])
            assert lists is not None
            for row in (lists.row_lengths() != due).nonzero()[0][:1].tolist():
                cause = (
                    f"{name!r} has {len(lists[row])} values, but had {due[row]} when it was "
                    "measured; a map must always give the same result, and a manifest be current"
                )
                raise SchemaError(cause, rows.locate(row), name)
            if not len(lists.values):
                table.append(np.empty(0))
                continue
            found = type_of_column(lists.values)
            if found.ragged_rank or found.shape != item.shape or lists.dtype.kind in "OSU":
                place = rows.locate(int(due.nonzero()[0][0]))
                raise SchemaError(f"the values of {name!r} are {found}, not {item}", place, name)
            table.append(np.ascontiguousarray(lists.values))
        return _OpenLists(tuple(table), due.cumsum() - due)

    def fetch(self, positions: Int64s, epoch: int) -> Rows:
        """Copies the pieces out of a few lists at a time, so that long lists do not pile up."""
        layout = self._layout()
        counts, lists, starts, sizes = layout.pieces(positions)
        order, needed = lists.argsort(kind="stable"), np.unique(lists)
        by_list, sources, tables = lists[order], np.empty_like(lists), list[Table]()
        runs = layout.lengths[needed].cumsum() // (4 * _RUN_VALUES)
        for numbers in np.split(needed, np.diff(runs).nonzero()[0] + 1) if len(needed) else ():
            table, at = self._open(self._input().fetch(numbers, 0).load(), layout.lengths[numbers])
            own = order[slice(*by_list.searchsorted([numbers[0], numbers[-1] + 1]))]
            sources[own] = len(tables)
            starts[own] += at[numbers.searchsorted(lists[own])]
            if runs[-1]:
                table = join_pieces(table, starts[own], sizes[own])
                starts[own] = sizes[own].cumsum() - sizes[own]
            tables.append(table)
        return PackedRows(self._items, self._length, tables, Pieces(counts, sources, starts, sizes))

    def stream(self, epoch: int, start: int = 0, stop: int | None = None) -> Stream[Rows]:
        stop = self._end(stop)
        if start >= stop:
            return
        layout, step = self._layout(), max(_RUN_VALUES // self._length, 1)
        first = read = int(layout.first_lists(np.array([start]))[0])
        held = deque[_OpenLists]()  # the lists from `first` up to `read`
        with closed_after(
            read_runs(self._input(), read, layout.last_list(start, stop) + 1)
        ) as runs:
            for at in range(start, stop, step):
                pieces = layout.pieces(np.arange(at, min(at + step, stop)))
                while held and first + len(held[0].starts) <= pieces.lists[0]:
                    first += len(held.popleft().starts)
                last = int(pieces.lists.max())
                while read <= last:
                    rows = next(runs)
                    held.append(self._open(rows, layout.lengths[read : (read := read + len(rows))]))
                yield self._rows(held, pieces._replace(lists=pieces.lists - first))

    def _rows(self, held: Sequence[_OpenLists], pieces: Pieces) -> Rows:
        """The rows of pieces whose lists are numbered through all that are `held`."""
        tables, starts = zip(*held, strict=True)
        in_tables = pieces._replace(
            lists=np.cumsum(list(map(len, starts))).searchsorted(pieces.lists, "right"),
            starts=np.concatenate(starts)[pieces.lists] + pieces.starts,
        )
        return PackedRows(self._items, self._length, tables, in_tables)


def _item_types(parent: Source, columns: list[str] | None) -> dict[str, ColumnType]:
    """The type of one value of each packed column."""
    types = parent.column_types()
    names = (
        [name for name, each in types.items() if each.ragged_rank] if columns is None else columns
    )
    if not names:
        raise SchemaError(f"there is no list to pack; name some of {listing(types)} in columns=")
    items = {}
    for name, own in pick_columns(types, names).items():
        shape = own.shape if own.ragged_rank else own.shape[1:] if own.shape else None
        if shape is None or own.ragged_rank > 1 or own.dtype in (None, "bytes", "str"):
            raise SchemaError(f"pack takes lists of numbers, but {name!r} is {own}", feature=name)
        if name in (SEGMENT, POSITION):
            raise SchemaError(f"pack adds a column {name!r}; rename it with map", feature=name)
        items[name] = ColumnType(own.dtype, shape)
    return items
