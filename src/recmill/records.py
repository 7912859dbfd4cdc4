"""Records as bytes: reading them, encoding one, and decoding one or many."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from recmill import _native, settings
from recmill.aliases import Batch, BytesLike, Paths, Row, StorageOptions
from recmill.codec.columns import as_payload
from recmill.codec.decode import Decoder, absent_list_error, read_row
from recmill.codec.encode import RowEncoder
from recmill.codec.infer import find_absent, infer_schema, survey_of
from recmill.codec.ragged import Ragged
from recmill.codec.schema import Schema, SchemaLike, displaced_lists, required_lists
from recmill.errors import Place, SchemaError
from recmill.sources.schemas import as_schema
from recmill.tfrecord.catalog import OnError, open_catalog
from recmill.tfrecord.records import Records
from recmill.threads import closed_after, read_ahead


def read_records(
    paths: Paths,
    *,
    on_error: OnError = "raise",
    storage_options: StorageOptions = None,
    max_record_bytes: int | None = None,
) -> Iterator[bytes]:
    """Each record's bytes, in order, with both CRCs checked. Any payload will do.

    Args:
        paths: A file, folder, glob, shard set or URL, or a list of them, as in `open`.
        on_error: "raise", or "skip" to pass over damaged stretches of a file with a warning.
        storage_options: The arguments of a URL's fsspec file system, such as credentials.
        max_record_bytes: The largest record to accept. None is RECMILL_MAX_RECORD_BYTES, or 2 GiB.

    Yields:
        The bytes of a record.

    Raises:
        FileNotFoundError: A path matches no file.
        CorruptRecordError: A file is damaged, or is not a TFRecord. Earlier records come first.

    Example:
        >>> _ = rm.write("a.tfrecord", [b"one", b"two"])
        >>> list(rm.read_records("a.tfrecord"))
        [b'one', b'two']
    """
    catalog = open_catalog(paths, on_error, storage_options, max_record_bytes)

    def records() -> Iterator[bytes]:
        with closed_after(read_ahead(catalog.stream(), 2)) as chunks:
            for chunk in chunks:
                # In small runs, so that the allocator reuses memory that is still in cache.
                for start in range(0, len(chunk), 64):
                    yield from chunk.spans.slice(start, min(start + 64, len(chunk))).to_list()

    return records()


def encode_example(features: Mapping[str, Any], *, schema: SchemaLike | None = None) -> bytes:
    """Encodes a dict as an Example, or as a SequenceExample if it has feature lists.

    Args:
        features: The values, by name. Scalars and vectors become int64, float or bytes lists.
            Arrays of more dimensions become serialized tensors, and a Ragged a feature list. None
            is an absent feature.
        schema: Fixes the fields that it names; the others follow from the values.

    Returns:
        The record's bytes.

    Raises:
        SchemaError: A value cannot be stored, or does not fit its field.

    Example:
        >>> rm.encode_example({"a": 1}).hex()
        '0a0c0a0a0a016112051a030a0101'
    """
    if not isinstance(features, Mapping):
        raise SchemaError(f"an Example is made from a dict, not a {type(features).__name__}")
    encoder = RowEncoder(as_schema(schema))
    encoder.add(features)
    return encoder.take().to_list()[0]


def decode_example(
    record: BytesLike, schema: SchemaLike | None = None, *, max_features: int | None = None
) -> Row:
    """Decodes one Example or SequenceExample.

    Args:
        record: The record's bytes.
        schema: The features to read, as in `open`. None reads all.
        max_features: The most features to accept without a schema. None is RECMILL_MAX_FEATURES,
            or 100,000.

    Returns:
        A dict. With a schema, each value is a row of the batch that the schema describes. Without
        one, numbers are 1-D arrays, byte strings are lists, and a feature list is a list of those.

    Raises:
        SchemaError: The record is not an Example or SequenceExample, or does not fit the schema.

    Example:
        >>> record = rm.encode_example({"a": 1, "b": "hi"})
        >>> rm.decode_example(record)
        {'a': array([1]), 'b': [b'hi']}
        >>> rm.decode_example(record, {"b": rm.Fixed("str")})
        {'b': 'hi'}
    """
    record = record if type(record) is bytes else as_payload(record)
    if schema is not None:
        fields = as_schema(schema, lambda: read_row(record, max_features)[1])
        records = Records(_native.Spans.from_objects([memoryview(record)]))
        row = {name: column[0] for name, column in _decoder_for(fields).decode(records).items()}
        for name in sorted(required_lists(schema)):
            if not len(row[name]) and name not in (lists := read_row(record, max_features)[1]):
                raise absent_list_error(name, lists, "this record", Place())
        return row
    features, lists = read_row(record, max_features)
    row = {name: values for name, values in features.items() if values is not None}
    displaced = displaced_lists(row, lists) if lists else {}
    for name, steps in lists.items():
        empty: Any = next((step[:0] for step in steps if step is not None), [])
        row[displaced.get(name, name)] = [empty if s is None else s for s in steps]
    return row


def decode_examples(records: Iterable[BytesLike], schema: SchemaLike | None = None) -> Batch:
    """Decodes many Examples or SequenceExamples at once, such as those nested in another message.

    Args:
        records: The bytes of each: a list, an object array such as a batch's column, or any
            iterable.
        schema: The features to read, as in `open`. None infers it from all of these records, so
            the next call may give other forms: in a `map`, pass one.

    Returns:
        A batch: a dict of NumPy arrays and Ragged columns, with a row for each record.

    Raises:
        SchemaError: A record is not an Example or SequenceExample, or does not fit the schema. The
            error's `record` is its place among `records`.

    Example:
        >>> records = [rm.encode_example({"x": 1}), rm.encode_example({"x": 2})]
        >>> rm.decode_examples(records)
        {'x': array([1, 2])}
    """
    run = Records(_spans_of(records), lambda row: Place(record=row))
    if schema is None:
        return _decoder_for(infer_schema([run])).decode(run)

    @functools.cache
    def list_keys() -> list[str]:
        return [facts.key for facts in survey_of([run]).facts() if facts.in_lists]

    fields, required = as_schema(schema, list_keys), required_lists(schema)
    if not required or not len(run):
        return _decoder_for(fields).decode(run)
    for name in find_absent([run], sorted(required)):
        raise absent_list_error(name, list_keys(), "every record", Place())
    return Decoder(fields, required=required).decode(run)


def _spans_of(records: Any) -> _native.Spans:
    if isinstance(records, Ragged):
        raise TypeError("records must not be a Ragged; pass its values, and reuse its row_splits")
    is_one = isinstance(records, bytes | bytearray | memoryview | str | Mapping)
    if is_one or not isinstance(records, Iterable):
        raise TypeError(
            f"records must be a list of bytes, not a {type(records).__name__}; decode_example "
            "takes one record"
        )
    if isinstance(records, np.ndarray) and records.dtype.kind == "S":
        raise TypeError("an array of dtype S drops the zeros that end a record; use dtype=object")
    items = list(records)
    if set(map(type, items)) - {bytes}:
        for number, item in enumerate(items):
            try:
                items[number] = as_payload(item)
            except TypeError:
                raise TypeError(
                    f"record {number} must be bytes, not {type(item).__name__}"
                ) from None
    return _native.Spans.from_objects(items)


_KEPT_DECODERS = 4  # a message may nest Examples of several schemas
_last_decoders: list[Decoder] = []


def _decoder_for(schema: Schema) -> Decoder:
    """Callers decode record after record with one schema, and building a decoder is slow."""
    for decoder in _last_decoders[:]:
        is_same = list(decoder.schema.items()) == list(schema.items())
        if is_same and decoder.max_bytes == settings.max_record_bytes():
            return decoder
    _last_decoders[:] = [decoder := Decoder(schema), *_last_decoders[: _KEPT_DECODERS - 1]]
    return decoder
