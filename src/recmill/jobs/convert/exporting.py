"""What the writers of all formats share: a look at every record, and decoding by it."""

import dataclasses
import json
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from recmill import _native, settings
from recmill._native import Kind, Spans
from recmill.codec.columns import AnyColumn, Gappy
from recmill.codec.decode import Decoder
from recmill.codec.encode import key_of
from recmill.codec.faults import explain_fault
from recmill.codec.infer import infer_schema
from recmill.codec.json_values import Json, column_to_json
from recmill.codec.schema import (
    KIND_NAMES,
    Field,
    Fixed,
    Raw,
    Schema,
    Sequence,
    StepField,
    Tensor,
    VarLen,
    pick_columns,
)
from recmill.codec.tensor import DTYPE_NAMES
from recmill.errors import listing, warn
from recmill.files.catalog import Catalog
from recmill.files.records import Records
from recmill.files.scan import FRAME_BYTES
from recmill.files.sniff import Compression
from recmill.jobs.progress import Advance
from recmill.threads import closed_after, ordered_map

_Key = tuple[str, bool]  # a name in the file, and whether it is a feature list's

to_json = json.JSONEncoder(
    ensure_ascii=False, allow_nan=False, separators=(",", ":"), check_circular=False
).encode


@dataclass(frozen=True)
class Export:
    """The features to write, and how. Any of them may be missing from a record."""

    schema: Schema
    compression: Compression | None  # inside the file, for formats that have their own
    level: int | None
    delimiter: str

    @cached_property
    def _decoders(self) -> tuple[Decoder, dict[str, Decoder]]:
        arrays = {n: f for n, f in self.schema.items() if isinstance(f, Tensor | Raw)}
        lenient = {
            n: _lenient(Fixed("bytes") if n in arrays else f) for n, f in self.schema.items()
        }
        return Decoder(lenient), {name: Decoder({name: field}) for name, field in arrays.items()}

    def decode(self, records: Records) -> dict[str, AnyColumn]:
        """A column for each feature, with gaps where records lack it."""
        decoder, array_decoders = self._decoders
        batch, missing = decoder.decode_with_missing(records)
        for name in {*missing, *array_decoders}:
            present = np.ones(len(records), bool)
            present[missing.get(name, [])] = False
            rows = present.nonzero()[0]
            if name in array_decoders:
                values = array_decoders[name].decode(records.take(rows))[name]
            else:
                values = batch[name][rows]
            batch[name] = Gappy.of(values, present) if name in missing else values
        return batch


def _lenient(field: Field) -> Field:
    if not isinstance(field, Fixed):
        return field
    return Fixed(field.kind, field.shape, 0 if field.kind in ("int64", "float32") else b"")


def json_values(column: AnyColumn, field: Field) -> list[Json]:
    """A JSON value for each row; None where it is missing."""
    if not isinstance(column, Gappy):
        return column_to_json(column, field)
    values = iter(column_to_json(column.values, field))
    return [next(values) if is_there else None for is_there in column.present.tolist()]


@dataclass(frozen=True)
class _Seen:
    kind: Kind
    records: int
    fewest: int
    most: int
    tensor: tuple[int, list[int] | None] | None

    def __add__(self, other: "_Seen") -> "_Seen":
        if self.fewest > self.most or other.fewest > other.most:  # a list with no steps yet
            some = other if self.fewest > self.most else self
            return dataclasses.replace(some, records=self.records + other.records)
        tensor = self.tensor if self.tensor == other.tensor else None
        if self.tensor and other.tensor and not tensor and self.tensor[0] == other.tensor[0]:
            tensor = self.tensor[0], None
        return _Seen(
            other.kind if self.kind == Kind.NONE else self.kind,
            self.records + other.records,
            min(self.fewest, other.fewest),
            max(self.most, other.most),
            tensor,
        )

    def field(self, is_text: bool, has_gaps: bool) -> StepField:
        """Rows with gaps get no fixed shape, as many Parquet readers refuse null ones."""
        if self.tensor:
            code, shape = self.tensor
            return Tensor(DTYPE_NAMES[code], None if shape is None or has_gaps else tuple(shape))
        kind = "str" if is_text else KIND_NAMES.get(self.kind, "bytes")
        if self.fewest != self.most or self.most == 0 or (has_gaps and self.most > 1):
            return VarLen(kind)
        return Fixed(kind, () if self.most == 1 else (self.most,))


def survey(catalog: Catalog, columns: list[str] | None, advance: Advance) -> tuple[Schema, int]:
    """The narrowest schema for all the records, and their number. It runs on all cores.

    Unlike inference for training, a scalar that some records lack stays a scalar, and bytes that
    are always text become text.
    """
    wanted = columns and [*columns, *(name.removesuffix(":steps") for name in columns)]
    most = settings.max_features()
    binary: set[_Key] = set()

    def look(records: Records) -> tuple[int, dict[_Key, _Seen]]:
        kernel = _native.Survey(most, wanted)
        try:
            kernel.add(records.spans)
        except _native.Fault as fault:
            raise explain_fault(fault, records.locate) from None
        facts = [f for f in kernel.facts() if f.records]
        found = {
            (f.key, f.in_lists): _Seen(f.kind, f.records, f.fewest, f.most, f.tensor) for f in facts
        }
        strings = [k for k, s in found.items() if s.kind == Kind.BYTES and k not in binary]
        binary.update(_binary([k for k in strings if not wanted or k[0] in wanted], records))
        advance(records.spans.nbytes + FRAME_BYTES * len(records))
        return len(records), found

    count, seen = 0, dict[_Key, _Seen]()
    with closed_after(ordered_map(look, catalog.stream())) as results:
        for rows, found in results:
            count += rows
            for key, now in found.items():
                before = seen.get(key)
                kinds = {now.kind, (before or now).kind} - {Kind.NONE}
                if len(seen) > most or (len(kinds) > 1 and (not wanted or key[0] in wanted)):
                    infer_schema(catalog.stream(), most, wanted)  # raises, naming the record
                seen[key] = before + now if before else now
    schema: Schema = {}
    for (name, in_lists), all_seen in seen.items():
        is_text = all_seen.kind == Kind.BYTES and (name, in_lists) not in binary
        field = all_seen.field(is_text, not in_lists and all_seen.records < count)
        if in_lists and (name, False) in seen:
            schema[f"{name}:steps"] = Sequence(field, key=name)
        else:
            schema[name] = Sequence(field) if in_lists else field
    return pick_columns(schema, columns) if columns and count else schema, count


def warn_of_absent(catalog: Catalog, schema: Schema) -> None:
    """A misspelt name would give a column with nothing in it. Reads until all have been seen."""
    absent = {key_of(name, field) for name, field in schema.items()}
    with closed_after(catalog.stream()) as chunks:
        for records in chunks:
            kernel = _native.Survey(settings.max_features(), list(absent))
            try:
                kernel.add(records.spans)
            except _native.Fault:
                return  # decoding says what is wrong, if it matters
            if not (absent := absent - {fact.key for fact in kernel.facts() if fact.records}):
                return
    warn(f"the schema names {listing(sorted(absent))}, which no record has")


def _binary(keys: list[_Key], records: Records) -> Iterable[_Key]:
    specs: list[Any] = [(name, in_lists, Kind.BYTES, False, 1, None) for name, in_lists in keys]
    columns = _native.Decoder(specs, False).decode(records.spans) if keys else []
    return [key for key, column in zip(keys, columns, strict=True) if not _is_text(column[0])]


def _is_text(values: Spans) -> bool:
    """UTF-8 with no zero byte, which marks binary data that merely happens to be valid."""
    data, sizes = values.join(), values.sizes()
    starts = (sizes.cumsum() - sizes)[sizes > 0]
    if not data.all() or (data[starts] >> 6 == 0b10).any():  # a character spans two values
        return False
    try:
        str(data.data, "utf-8")
    except UnicodeDecodeError:
        return False
    return True
