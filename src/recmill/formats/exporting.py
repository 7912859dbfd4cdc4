"""What the writers of all formats share: a look at every record, and decoding by it."""

import contextlib
import dataclasses
import json
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from recmill import _native, settings
from recmill._native import Kind, Spans
from recmill.aliases import Advance, Stream
from recmill.codec.absence import Nullable
from recmill.codec.columns import AnyColumn
from recmill.codec.decode import Decoder
from recmill.codec.encode import key_of
from recmill.codec.infer import add_to_survey, find_absent, infer_schema
from recmill.codec.json_values import Json, column_to_json
from recmill.codec.kinds import KindTracker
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
    displaced_lists,
    pick_columns,
    with_stand_in,
)
from recmill.codec.tensor import DTYPE_NAMES, TensorType, join_tensor_types
from recmill.engines.engine import Engine
from recmill.errors import SchemaError, listing, warn
from recmill.properties import cached_property
from recmill.storage.protocol import File
from recmill.tfrecord.catalog import Catalog
from recmill.tfrecord.compressors import Compression
from recmill.tfrecord.records import Records, with_progress
from recmill.tfrecord.sample import sample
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
        lenient = {name: with_stand_in(field) for name, field in self.schema.items()}
        return Decoder(lenient), {name: Decoder({name: field}) for name, field in arrays.items()}

    def decode(self, records: Records) -> dict[str, AnyColumn]:
        """A column for each feature, with gaps where records lack it."""
        decoder, array_decoders = self._decoders
        batch, absences = decoder.decode_with_absences(records)
        batch |= {name: Nullable.without(batch[name], mask) for name, mask in absences.items()}
        for name, array_decoder in array_decoders.items():  # a stand-in is no tensor
            if name in absences:
                values = array_decoder.decode(records.take((~absences[name]).nonzero()[0]))[name]
                batch[name] = dataclasses.replace(batch[name], values=values)
            else:
                batch |= array_decoder.decode(records)
        return batch


def json_values(column: AnyColumn, field: Field) -> list[Json]:
    """A JSON value for each row; None where it is missing."""
    if not isinstance(column, Nullable):
        return column_to_json(column, field)
    values = iter(column_to_json(column.values, field))
    return [next(values) if is_there else None for is_there in column.present.tolist()]


@dataclass(frozen=True)
class _Seen:
    kind: Kind
    records: int
    fewest: int
    most: int
    tensor: TensorType | None
    is_binary: bool

    def __add__(self, other: "_Seen") -> "_Seen":
        if self.fewest > self.most or other.fewest > other.most:  # a list with no steps yet
            some = other if self.fewest > self.most else self
            return dataclasses.replace(some, records=self.records + other.records)
        return _Seen(
            other.kind if self.kind == Kind.NONE else self.kind,
            self.records + other.records,
            min(self.fewest, other.fewest),
            max(self.most, other.most),
            join_tensor_types(self.tensor, other.tensor),
            self.is_binary or other.is_binary,
        )

    def field(self, has_gaps: bool) -> StepField:
        """Rows with gaps get no fixed shape, as many Parquet readers refuse null ones."""
        if self.tensor:
            code, shape = self.tensor
            return Tensor(DTYPE_NAMES[code], None if shape is None or has_gaps else tuple(shape))
        is_text = self.kind == Kind.BYTES and not self.is_binary
        kind = "str" if is_text else KIND_NAMES.get(self.kind, "bytes")
        if self.fewest != self.most or self.most == 0 or (has_gaps and self.most > 1):
            return VarLen(kind)
        return Fixed(kind, () if self.most == 1 else (self.most,))


_Findings = tuple[int, dict[_Key, _Seen]]  # of so many records


def survey(
    engine: Engine, files: list[File], columns: list[str] | None, advance: Advance
) -> tuple[Schema, int]:
    """The narrowest schema for all the records, and their number. It runs on all cores.

    Unlike inference for training, a scalar that some records lack stays a scalar, and bytes that
    are always text become text.
    """
    wanted = columns and [key for name in columns for key in _keys_behind(name)]
    most = settings.max_features()
    binary = set[_Key]()  # a feature is searched for text only until it has other bytes

    def look(records: Records) -> _Findings:
        add_to_survey(kernel := _native.Survey(most, wanted), records)
        facts = {(f.key, f.in_lists): f for f in kernel.facts() if f.records}
        strings = [k for k, f in facts.items() if f.kind == Kind.BYTES and k not in binary]
        binary.update(_binary([k for k in strings if not wanted or k[0] in wanted], records))
        return len(records), {
            key: _Seen(f.kind, f.records, f.fewest, f.most, f.tensor, key in binary)
            for key, f in facts.items()
        }

    def add_up(parts: Stream[_Findings]) -> _Findings:
        count, seen, kinds = 0, dict[_Key, _Seen](), KindTracker()
        with closed_after(parts):
            for rows, found in parts:
                count += rows
                for key, now in found.items():
                    if not wanted or key[0] in wanted:
                        kinds.note({repr(key): KIND_NAMES.get(now.kind)})
                    if len(seen) > most or kinds.mixed:
                        infer_schema(Catalog(files).stream(), most, wanted)  # raises, with a place
                    seen[key] = seen[key] + now if key in seen else now
        return count, seen

    def look_at(group: Any, advance: Advance) -> _Findings:
        return add_up(ordered_map(look, with_progress(Catalog(group).stream(), advance)))

    count, seen = add_up(engine.run(look_at, engine.divide(files), files, advance))
    context, lists = ({key for key, is_list in seen if is_list == each} for each in (False, True))
    displaced = displaced_lists(context, lists)
    schema: Schema = {}
    for (name, in_lists), all_seen in seen.items():
        field = all_seen.field(not in_lists and all_seen.records < count)
        if in_lists and name in displaced:
            schema[displaced[name]] = Sequence(field, key=name)
        else:
            schema[name] = Sequence(field) if in_lists else field
    return pick_columns(schema, columns) if columns and count else schema, count


def _keys_behind(column: str) -> list[str]:
    """Those that a column of this name may have in the file."""
    key = column.removesuffix(":steps")
    return [column] if key == column else [column, *_keys_behind(key)]


def warn_of_absent(catalog: Catalog, schema: Schema) -> None:
    """A misspelt name would give a column with nothing in it. Reads until all have been seen."""
    with contextlib.suppress(SchemaError):  # decoding says what is wrong, if it matters
        has_pipe = any(file.is_pipe for file in catalog.files)
        runs = sample(catalog) if has_pipe else catalog.stream()
        if absent := find_absent(runs, sorted({*map(key_of, schema, schema.values())})):
            which = "no record of a sample" if has_pipe else "no record"
            warn(f"the schema names {listing(absent)}, which {which} has")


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
