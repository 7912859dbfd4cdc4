"""Files' rows with the columns that their folders' names give."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from recmill.aliases import Batch, Int64s, Stream
from recmill.codec.absence import Absences
from recmill.codec.batch import take_batch
from recmill.codec.column_types import ColumnType, types_of_schema
from recmill.codec.decode import Decoder
from recmill.codec.encode import RowEncoder
from recmill.codec.schema import Field, Fixed, Schema, VarLen, pick_columns
from recmill.errors import Place, SchemaError
from recmill.keys import digest
from recmill.sources.rows import Joined, Rows
from recmill.sources.source import LengthQuery, Source
from recmill.storage.partitions import Partition
from recmill.tfrecord.catalog import Catalog
from recmill.tfrecord.records import Records
from recmill.threads import Lazy, closed_after

_WHOLE = re.compile(rb"[-+]?[0-9]{1,19}")


@dataclass(frozen=True, eq=False)
class PartitionTable:
    """The partition columns, with a row for each file."""

    schema: Schema
    batch: Batch
    absences: Absences  # the null partitions
    declared: frozenset[str]  # the names that the user has asked for
    digest: str

    @staticmethod
    def of(paths: Sequence[str], partitions: Sequence[Partition], given: Schema) -> PartitionTable:
        """A column is text, unless it has a `given` field."""
        schema: Schema = {}
        for name in partitions[0]:
            has_null = any(each[name] is None for each in partitions)
            schema[name] = given.get(name) or Fixed("str", default="" if has_null else None)
        encoder = RowEncoder()
        for path, partition in zip(paths, partitions, strict=True):
            encoder.add({n: _parse(n, partition[n], field, path) for n, field in schema.items()})
        records = Records(encoder.take(), lambda row: Place(paths[row]))
        batch, absences = Decoder(schema).decode_with_absences(records)
        values = digest(ascii(partitions).encode())
        return PartitionTable(schema, batch, absences, frozenset(given), values)

    def pick(self, columns: list[str]) -> PartitionTable:
        """Those of the columns that it has."""
        schema = {name: self.schema[name] for name in columns if name in self.schema}
        absences = {name: mask for name, mask in self.absences.items() if name in schema}
        batch = pick_columns(self.batch, list(schema))
        return PartitionTable(schema, batch, absences, frozenset(schema), self.digest)


def _parse(name: str, text: bytes | None, field: Field, path: str) -> object:
    if not isinstance(field, Fixed | VarLen) or field.shape:
        cause = f"the partition {name!r} is one value, so give it Fixed(kind), not {field}"
        raise SchemaError(cause, feature=name)
    if text is None and isinstance(field, Fixed) and field.default is None:
        cause = f"the partition {name!r} is null here; give it a default, or read it as VarLen"
        raise SchemaError(cause, Place(path), name, kind="missing")
    if text is None or field.kind in ("str", "bytes"):
        return text
    is_whole = _WHOLE.fullmatch(text) and -(2**63) <= int(text) < 2**63
    if is_whole and (field.kind == "int64" or field.cast):
        return int(text)
    if (field.kind == "float32" or field.cast) and b"_" not in text:
        with contextlib.suppress(ValueError, FloatingPointError), np.errstate(over="raise"):
            narrow = np.float32(number := float(text))
            if field.kind == "float32" or float(narrow) == number:
                return narrow
    shown = text.decode(errors="replace")
    cause = f"the partition {name!r} is {shown!r}, which is no {field.kind}; read it as 'str'"
    raise SchemaError(cause, Place(path), name, kind="kind")


class Partitioned(Source):
    """`stored` has a row for each record of the catalog. `order` names all columns, if given."""

    def __init__(
        self, stored: Source, catalog: Catalog, table: PartitionTable, order: list[str] | None
    ) -> None:
        self.parents = (stored,)
        self._catalog, self._table, self._order = catalog, table, order
        self._numbers = {file.path: number for number, file in enumerate(catalog.files)}
        self._ends, self._schema = Lazy(self._count), Lazy(self._join_schemas)

    def _count(self) -> Int64s:
        return np.cumsum(self._catalog.counts())

    def _join_schemas(self) -> Schema:
        stored = self.parents[0].schema()
        for name in sorted(stored.keys() & self._table.schema.keys() - self._table.declared):
            raise SchemaError(
                f"{name!r} is both a partition and a feature of the records; name it in overrides= "
                "to read the folders' values, or use a glob without partitions=True to read the "
                "records'",
                feature=name,
            )
        joined = stored | self._table.schema
        return {name: joined[name] for name in self._order or joined if name in joined}

    def __len__(self) -> int:
        return len(self.parents[0])

    def fetch(self, positions: Int64s, epoch: int) -> Rows:
        files = self._ends().searchsorted(positions, "right")
        return _PartitionedRows(self, self.parents[0].fetch(positions, epoch), files)

    def stream(self, epoch: int, start: int = 0, stop: int | None = None) -> Stream[Rows]:
        with closed_after(self.parents[0].stream(epoch, start, stop)) as chunks:
            for rows in filter(len, chunks):  # a chunk never spans two files
                number = self._numbers[str(rows.locate(0).path)]
                yield _PartitionedRows(self, rows, np.full(len(rows), number))

    def extend(self, batch: Batch, absences: Absences, files: Int64s) -> tuple[Batch, Absences]:
        """Adds the partition columns to rows from these files."""
        table = self._table
        batch = batch | take_batch(table.batch, files)
        absences = {name: mask for name, mask in absences.items() if name not in table.schema}
        nulls = {name: mask[files] for name, mask in table.absences.items()}
        return {name: batch[name] for name in self._schema()}, absences | nulls

    def title(self) -> str:
        return f"partitions({', '.join(self._table.schema)})"

    def identity(self) -> object:
        return ["partitions", self._table.digest, self.parents[0].identity()]

    def schema(self) -> Schema:
        return self._schema()

    def column_types(self) -> dict[str, ColumnType]:
        return types_of_schema(self._schema())

    def block_starts(self, block_bytes: int) -> Int64s:
        return self.parents[0].block_starts(block_bytes)

    def list_lengths(self, query: LengthQuery) -> Int64s:
        if self._table.schema.keys() & query.columns_of(self):
            return super().list_lengths(query)
        return self.parents[0].list_lengths(query)

    def with_columns(self, columns: list[str]) -> Source:
        table = self._table.pick(columns)
        stored = self.parents[0].with_columns([n for n in columns if n not in table.schema])
        return Partitioned(stored, self._catalog, table, columns)


class _PartitionedRows(Rows):
    def __init__(self, source: Partitioned, stored: Rows, files: Int64s) -> None:
        self._source, self._stored, self._files = source, stored, files

    def __len__(self) -> int:
        return len(self._files)

    def take(self, picks: Int64s) -> Rows:
        return _PartitionedRows(self._source, self._stored.take(picks), self._files[picks])

    def slice(self, start: int, stop: int) -> Rows:
        stored = self._stored.slice(start, stop)
        return _PartitionedRows(self._source, stored, self._files[start:stop])

    def merge(self, parts: Sequence[_PartitionedRows]) -> Rows | None:
        if any(part._source is not self._source for part in parts):
            return None
        stored = Joined([part._stored for part in parts]).load()
        return _PartitionedRows(self._source, stored, np.concatenate([p._files for p in parts]))

    def decode(self) -> Batch:
        return self._source.extend(self._stored.decode(), {}, self._files)[0]

    def decode_with_absences(self, lenient: bool = False) -> tuple[Batch, Absences]:
        return self._source.extend(*self._stored.decode_with_absences(lenient), self._files)

    @property
    def nbytes(self) -> int:
        return self._stored.nbytes + self._files.nbytes

    def locate(self, row: int) -> Place:
        return self._stored.locate(row)
