"""TFRecord files as a source of rows."""

import functools
from collections.abc import Sequence

from recmill.codec import schema as fields
from recmill.codec.decode import Decoder
from recmill.codec.infer import infer_schema, sample
from recmill.codec.schema import Schema, SchemaLike, as_names, as_schema, pick_columns
from recmill.data.forms import Form, form_of_field
from recmill.data.rows import Encoded, Rows
from recmill.data.source import Source, digest
from recmill.errors import SchemaError
from recmill.files.catalog import Catalog
from recmill.files.records import Int64s
from recmill.files.scan import Damage
from recmill.files.storage import File
from recmill.threads import Lazy, Stream, closed_after, ordered_map


class TFRecordSource(Source):
    """The schema is worked out when it is first needed, so counting and copying never need one."""

    def __init__(
        self,
        catalog: Catalog,
        schema: SchemaLike | None = None,
        columns: Sequence[str] | None = None,
        infer_all: bool = False,
        max_features: int | None = None,
    ) -> None:
        self.catalog = catalog
        self._columns = None if columns is None else as_names("columns", columns)
        self._infer_all, self._max_features = infer_all, max_features
        self._given = None
        if schema is not None:
            self._given = as_schema(schema, functools.cache(self._list_keys))
            if self._columns is not None:
                self._given = pick_columns(self._given, self._columns)
        self.decoder = Lazy(self._make_decoder)

    def has_whole_records(self) -> bool:
        return self._given is None and self._columns is None

    def __len__(self) -> int:
        return len(self.catalog)

    def fetch(self, positions: Int64s, epoch: int) -> Rows:
        return Encoded(self.catalog.take(positions), self.decoder)

    def stream(self, epoch: int, start: int = 0, stop: int | None = None) -> Stream[Rows]:
        with closed_after(self.catalog.stream(start, stop)) as chunks:
            for records in chunks:
                yield Encoded(records, self.decoder)

    def identity(self) -> object:
        digests = ordered_map(lambda file: file.digest.encode(), self.catalog.files)
        return ["tfrecords", digest(*digests)]

    def schema(self) -> Schema:
        return self.decoder().schema

    def forms(self) -> dict[str, Form]:
        return {name: form_of_field(field) for name, field in self.schema().items()}

    def block_starts(self, block_bytes: int) -> Int64s:
        return self.catalog.block_starts(block_bytes)

    def has_direct_access(self) -> bool:
        return self.catalog.has_direct_access()

    def files(self) -> list[File]:
        return list(self.catalog.files)

    def damage(self) -> list[Damage]:
        return self.catalog.damage()

    def narrowed(self, columns: list[str]) -> Source:
        return TFRecordSource(
            self.catalog, self._given, columns, self._infer_all, self._max_features
        )

    def _infer(self) -> Schema:
        chunks = self.catalog.stream() if self._infer_all else sample(self.catalog)
        return infer_schema(chunks, self._max_features, self._columns)

    def _list_keys(self) -> set[str]:
        try:
            found = infer_schema(sample(self.catalog), self._max_features)
        except SchemaError:
            return set()  # a schema was given, so odd features elsewhere must not matter
        return {name for name, field in found.items() if isinstance(field, fields.Sequence)}

    def _make_decoder(self) -> Decoder:
        max_bytes = self.catalog.files[0].max_record_bytes
        if self._given is not None:
            return Decoder(self._given, max_bytes=max_bytes)
        schema = self._infer()
        if self._columns is not None and (schema or next(sample(self.catalog), None)):
            remedy = "" if self._infer_all else '. If it is rare, pass infer="all" or a schema'
            schema = pick_columns(schema, self._columns, remedy)
        return Decoder(schema, self._columns is None, not self._infer_all, max_bytes)
