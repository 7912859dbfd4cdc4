"""TFRecord files as a source of rows."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Literal, TypeAlias

import numpy as np

from recmill import _native, settings
from recmill.aliases import Int64s, Stream
from recmill.codec import schema as fields
from recmill.codec.column_types import ColumnType, types_of_schema
from recmill.codec.decode import Decoder, absent_list_error
from recmill.codec.encode import key_of
from recmill.codec.infer import find_absent, infer_schema, schema_of_summary, survey_of
from recmill.codec.lengths import StoredList
from recmill.codec.overrides import apply_overrides, warn_of_misspelt
from recmill.codec.schema import Schema, SchemaLike, as_names, pick_columns, required_lists
from recmill.codec.summary import Summary, merge_summaries
from recmill.errors import Place, RecmillError, SchemaError
from recmill.keys import digest
from recmill.sources.rows import Encoded, RecordDecoder, Rows, UnreadRows
from recmill.sources.schemas import as_schema
from recmill.sources.source import LengthQuery, Source
from recmill.sources.stored_lengths import stored_lengths
from recmill.storage.protocol import File
from recmill.tfrecord.catalog import Catalog
from recmill.tfrecord.records import Records
from recmill.tfrecord.sample import listed_summaries, sample
from recmill.tfrecord.scan import Damage
from recmill.tfrecord.unread import UnreadRecords
from recmill.threads import Lazy, closed_after

Infer: TypeAlias = Literal["sample", "all"]


def infers_from_all(infer: Infer) -> bool:
    """Checks the `infer` argument."""
    return settings.one_of(("sample", "all"), "infer", infer) == "all"


class CatalogSource(Source):
    """A row for each record of some files. A subclass says how to decode them."""

    catalog: Catalog
    decoder: Callable[[], RecordDecoder]

    def __len__(self) -> int:
        return len(self.catalog)

    def fetch(self, positions: Int64s, epoch: int) -> Rows:
        return Encoded(self.catalog.take(positions), self.decoder)

    def stream(self, epoch: int, start: int = 0, stop: int | None = None) -> Stream[Rows]:
        with closed_after(self.catalog.stream(start, stop)) as chunks:
            for records in chunks:
                yield Encoded(records, self.decoder)

    def stream_unread(self, epoch: int, start: int = 0) -> Stream[Rows]:
        with closed_after(
            self.catalog.stream(start) if start else self.catalog.stream_unread()
        ) as runs:
            for run in runs:
                if isinstance(run, UnreadRecords):
                    fetch = functools.partial(self._read, run)
                    yield UnreadRows(fetch, _native.count_up(0, len(run)))
                else:
                    yield Encoded(run, self.decoder)

    def _read(self, run: UnreadRecords, rows: Int64s) -> Rows:
        return Encoded(run.read(rows), self.decoder)

    def known_length(self) -> int | None:
        return len(self) if self.catalog.is_counted else None

    def identity(self) -> object:
        return ["tfrecords", digest(*map(str.encode, self.catalog.digests()))]

    def block_starts(self, block_bytes: int) -> Int64s:
        return self.catalog.block_starts(block_bytes)

    def has_direct_access(self) -> bool:
        return self.catalog.has_direct_access()

    def files(self) -> list[File]:
        return list(self.catalog.files)

    def damage(self) -> list[Damage]:
        return self.catalog.damage()

    def column_types(self) -> dict[str, ColumnType]:
        return types_of_schema(self.schema())


class TFRecordSource(CatalogSource):
    """The schema is worked out when it is first needed, so counting and copying never need one."""

    _required: frozenset[str]  # the feature lists that must not be absent
    decoder: Lazy[Decoder]

    def __init__(
        self,
        catalog: Catalog,
        schema: SchemaLike | None = None,
        columns: Sequence[str] | None = None,
        infer_all: bool = False,
        max_features: int | None = None,
        overrides: SchemaLike | None = None,
    ) -> None:
        self.catalog = catalog
        self._columns = None if columns is None else as_names("columns", columns)
        self._infer_all, self._max_features = infer_all, max_features
        self._given, list_keys = None, functools.cache(self._list_keys)
        self._overrides = as_schema(overrides, list_keys)
        self._required = required_lists(schema).difference(self._overrides) | required_lists(
            overrides
        )
        if schema is not None:
            self._given = apply_overrides(as_schema(schema, list_keys), self._overrides)
            self._required = self._required.intersection(self._given)
            if self._columns is not None:
                self._given = pick_columns(self._given, self._columns)
        self.decoder = Lazy(self._make_decoder)

    def has_whole_records(self) -> bool:
        return self._given is None and self._columns is None and not self._overrides

    def schema(self) -> Schema:
        return self.decoder().schema

    def with_columns(self, columns: list[str]) -> Source:
        inference = self._infer_all, self._max_features
        narrow = TFRecordSource(self.catalog, self._given, columns, *inference, self._overrides)
        narrow._required = self._required
        return narrow

    def list_lengths(self, query: LengthQuery) -> Int64s:
        countable = []
        for name, field in pick_columns(self.schema(), query.columns_of(self)).items():
            if fields.has_any_length(field):
                continue
            cast = fields.is_cast(field)
            if isinstance(field, fields.Fixed | fields.Tensor | fields.Raw) and field.shape:
                return np.full(len(self), field.shape[0])
            if isinstance(field, fields.Sequence):
                kind = getattr(field.feature, "kind", "bytes")
                countable.append((1, StoredList(key_of(name, field), True, kind, cast)))
            elif isinstance(field, fields.VarLen):
                countable.append(
                    (math.prod(field.shape), StoredList(name, False, field.kind, cast))
                )
        if not countable:
            return super().list_lengths(query)
        each, stored = min(countable)
        return stored_lengths(self.catalog, stored) // each

    def _sample(self, of_all: bool) -> Stream[Records]:
        return self.catalog.stream() if of_all else sample(self.catalog)

    def _listed_summary(self, of_all: bool, ignored: Sequence[str] = ()) -> Summary | None:
        """None wherever inferring would raise, since only reading can name the record."""
        texts = listed_summaries(self.catalog, of_all)
        summary = None if texts is None else merge_summaries(texts, ignored)
        is_too_wide = len(summary or ()) > settings.max_features(self._max_features)
        return None if is_too_wide else summary

    def _infer(self, of_all: bool, wanted: list[str] | None, ignored: Sequence[str] = ()) -> Schema:
        if (summary := self._listed_summary(of_all, ignored)) is not None:
            return schema_of_summary(summary)
        return infer_schema(self._sample(of_all), self._max_features, wanted, ignored)

    def _require_lists(self, names: frozenset[str]) -> None:
        """One that is in the context is for the decoder to object to."""
        if names <= {each.key for each in self._listed_summary(self._infer_all) or ()}:
            return
        try:
            absent = find_absent(self._sample(self._infer_all), sorted(names))
            found = survey_of(self._sample(self._infer_all)).facts() if absent else []
        except RecmillError:
            return  # reading will raise it in its place, if it matters
        for name in absent:
            place = Place(self.catalog.files[0].path if len(self.catalog.files) == 1 else None)
            raise absent_list_error(
                name, [each.key for each in found], "every sampled record", place
            )

    def _list_keys(self) -> set[str]:
        try:
            found = self._infer(of_all=False, wanted=[])
        except SchemaError:
            return set()  # a schema was given, so odd features elsewhere must not matter
        return {name for name, field in found.items() if isinstance(field, fields.Sequence)}

    def _make_decoder(self) -> Decoder:
        max_bytes = self.catalog.files[0].max_record_bytes
        required = self._required if self._columns is None else self._required & {*self._columns}
        if required:
            self._require_lists(required)
        if self._given is not None:
            return Decoder(self._given, max_bytes=max_bytes, required=required)
        keys = [key_of(*each) for each in self._overrides.items()]
        inferred = self._infer(self._infer_all, self._columns, keys)
        warn_of_misspelt(self._overrides, inferred)
        schema = apply_overrides(inferred, self._overrides)
        if self._columns is not None and (inferred or next(sample(self.catalog), None)):
            remedy = "" if self._infer_all else '. If it is rare, pass infer="all" or a schema'
            schema = pick_columns(schema, self._columns, remedy)
        elif self._columns is not None:  # there are no records to tell the other fields by
            schema = {name: schema[name] for name in self._columns if name in schema}
        return Decoder(
            schema, self._columns is None, not self._infer_all, max_bytes, keys, required
        )
