"""Parquet, through Arrow."""

import collections
import contextlib
import re
from collections.abc import Iterable, Iterator
from typing import Any

from recmill import settings
from recmill._native import Spans
from recmill.aliases import Stream
from recmill.chunks import ChunkSizer, gather
from recmill.codec.arrow import ArrowDecoder, from_record_batch
from recmill.codec.columns import feature_error
from recmill.codec.schema import Field, Schema, with_kind
from recmill.errors import ArgumentError, Place, SchemaError, listing, warn
from recmill.formats.exporting import Export
from recmill.formats.file_objects import Readable, Writable, explain_unreadable
from recmill.formats.importing import Import, Request, agreed_floats, wants_integers
from recmill.storage.outputs import Output
from recmill.storage.protocol import File
from recmill.tfrecord.records import Records
from recmill.threads import closed_after, ordered_map

pa = settings.require("pyarrow", "Parquet", "arrow")
pc = settings.require("pyarrow.compute", "Parquet", "arrow")
pq = settings.require("pyarrow.parquet", "Parquet", "arrow")

_ROW_GROUP_BYTES = 32 << 20
_SAMPLE_VALUES = 4096
_BATCH_BYTES = 4 << 20
_BATCH_ROWS = 8192
_BUFFER_BYTES = 32 << 20  # for all the columns being read


def write(output: Output, chunks: Iterable[Records], export: Export) -> None:
    """A missing feature is null. Pages carry checksums, as records do."""
    if export.compression == "zlib":
        raise ArgumentError("Parquet has no zlib; use gzip, none, or auto for Snappy")
    decoder = ArrowDecoder(export.schema)
    batches = ordered_map(decoder.decode, chunks)
    runs = gather(batches, pa.RecordBatch.get_total_buffer_size, _ROW_GROUP_BYTES)
    with closed_after(ordered_map(pa.Table.from_batches, runs, threads=1, ahead=1)) as groups:
        group = next(groups, None)
        with (
            output.open() as sink,
            pa.BufferedOutputStream(pa.PythonFile(Writable(sink), "w"), 1 << 20) as stream,
            pq.ParquetWriter(
                stream,
                decoder.arrow_schema,
                compression=export.compression or "snappy",
                compression_level=(export.level or None) if export.compression == "gzip" else None,
                use_dictionary=[] if group is None else list(_repetitive_columns(group)),
                write_page_checksum=True,
            ) as writer,
        ):
            while group is not None:
                writer.write_table(group)
                group = next(groups, None)


def _repetitive_columns(table: Any) -> Iterator[str]:
    """The paths of the columns worth a dictionary. For the rest, one costs both time and space."""
    for path, values in zip(table.column_names, table.columns, strict=True):
        while hasattr(values.type, "value_type"):
            path, values = f"{path}.list.element", pc.list_flatten(values[:_SAMPLE_VALUES])
        if not pa.types.is_struct(values.type) and values.type != pa.float16():
            sample = values[:_SAMPLE_VALUES].drop_null()
            if len(sample.unique()) <= 0.95 * len(sample):
                yield path


def read(files: list[File], request: Request) -> Import:
    """The types and the row count are in the files' footers."""
    count, empties = 0, {}
    for file in files:
        with _opened(file) as source:
            count += source.metadata.num_rows
            empties[file.path] = pa.RecordBatch.from_pylist([], source.schema_arrow)
    present = [n for each in empties.values() for n in _flattened(each, {}).schema.names]
    names = request.pick(present)
    _warn_of_partitions(files, present)

    def columns_of(path: str, batch: Any) -> tuple[dict[str, Any], Schema]:
        try:
            batch = _flattened(batch, request.schema)
            if request.columns:
                batch = batch.select([name for name in names if name in batch.schema.names])
            return from_record_batch(batch)
        except SchemaError as error:
            cause = f"{error.cause} (columns= leaves it out)"
            raise SchemaError(cause, Place(path), error.feature) from None

    floats = agreed_floats({p: columns_of(p, empty)[1] for p, empty in empties.items()}, request)

    def encode(work: tuple[str, Any]) -> Spans:
        path, batch = work
        columns, fields = columns_of(path, batch)
        for name in floats & fields.keys() if files[1:] else ():
            fields[name] = with_kind(fields[name], "float32")
        return request.encode(columns, len(batch), path, fields)

    return Import(count, files, lambda some: ordered_map(encode, _batches(some, request)))


def _warn_of_partitions(files: list[File], present: list[str]) -> None:
    """Spark and Hive keep a partition's column in the names of folders alone."""
    pairs = {pair for file in files for pair in re.findall(r"([^/=]+)=([^/]*)/", file.path)}
    values = collections.Counter(name for name, _ in pairs)
    if lost := sorted(name for name, count in values.items() if count > 1 and name not in present):
        warn(
            f"the folders' names give the values of {listing(lost)}, which the records will lack; "
            "to keep them, convert each folder by itself and use add_field"
        )


@contextlib.contextmanager
def _opened(file: File, buffer_bytes: int = 0) -> Iterator[Any]:
    try:
        options = {"pre_buffer": False, "page_checksum_verification": True}
        with pq.ParquetFile(Readable(file), buffer_size=buffer_bytes, **options) as source:
            yield source
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        if getattr(error, "errno", None) or isinstance(error, MemoryError):
            raise
        raise explain_unreadable(file, error, "Parquet", "Parquet") from None


def _batches(files: list[File], request: Request) -> Stream[tuple[str, Any]]:
    for file in files:
        with _opened(file) as source:
            width = max(source.metadata.num_columns, 1)
        with _opened(file, max(_BUFFER_BYTES // width, 16 << 10)) as source:
            tops = request.columns and list(filter(request.wants, source.schema_arrow.names))
            sizer = ChunkSizer(_BATCH_BYTES, _BATCH_ROWS)
            for number in range(source.num_row_groups):
                group = source.metadata.row_group(number)
                size = sizer.learn(group.num_rows, group.total_byte_size)
                for batch in source.iter_batches(size, [number], tops, use_threads=False):
                    yield file.path, batch


def _flattened(batch: Any, declared: Schema) -> Any:
    """The batch in types that an Example has."""
    if not any(_needs_change(field.type) for field in batch.schema):
        return batch
    fields, arrays = [], []
    for field, array in zip(batch.schema, batch.columns, strict=True):
        for name, part in _parts(field.name, array, declared):
            fields.append(field if part is array else pa.field(name, part.type))
            arrays.append(part)
    return pa.RecordBatch.from_arrays(arrays, schema=pa.schema(fields))


def _needs_change(kind: Any) -> bool:
    if pa.types.is_struct(kind):
        lists = {field.name for field in kind if hasattr(field.type, "value_type")}
        return len(kind) != 2 or lists != {"data", "shape"}  # which is a tensor
    if pa.types.is_map(kind) or pa.types.is_temporal(kind) or pa.types.is_decimal(kind):
        return True
    is_plain = isinstance(kind, pa.BaseExtensionType) or not hasattr(kind, "value_type")
    return not is_plain and _needs_change(kind.value_type)


def _parts(name: str, array: Any, declared: Schema) -> Iterator[tuple[str, Any]]:
    """Structs become columns called outer/inner. Times and decimals become their exact text."""
    kind = array.type
    if not _needs_change(kind):
        yield name, array
    elif pa.types.is_dictionary(kind):
        yield from _parts(name, array.dictionary_decode(), declared)
    elif pa.types.is_struct(kind):
        for field, child in zip(kind, array.flatten(), strict=True):
            yield from _parts(f"{name}/{field.name}", child, declared)
    elif pa.types.is_map(kind):
        entries = pa.struct([("key", kind.key_type), ("value", kind.item_type)])
        yield from _parts(name, array.cast(pa.list_(entries)), declared)
    elif hasattr(kind, "value_type"):
        lengths = pc.list_value_length(array).fill_null(0).cast(pa.int64())
        bounds = pa.concat_arrays([pa.array([0]), pc.cumulative_sum(lengths)])
        for inner, values in _parts(name, array.flatten(), declared):
            yield inner, pa.LargeListArray.from_arrays(bounds, values, mask=array.is_null())
    else:
        field = declared.get(name)
        wants_text = getattr(field, "kind", None) in ("str", "bytes") or field is None
        if wants_text and not pa.types.is_duration(kind):
            yield name, array.cast(pa.string())
        elif pa.types.is_decimal(kind):
            yield name, _decimals_as(name, array, field)
        else:
            yield name, array.view(pa.int64() if kind.bit_width == 64 else pa.int32())


def _decimals_as(name: str, array: Any, field: Field | None) -> Any:
    try:
        return array.cast(pa.int64() if wants_integers(field) else pa.float64())
    except pa.ArrowInvalid:
        raise feature_error(name, f"has a decimal that {field} cannot hold") from None
