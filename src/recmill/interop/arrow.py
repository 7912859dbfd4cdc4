"""A dataset as a stream of Arrow record batches."""

import functools
from typing import Any

import numpy as np

from recmill.codec.arrow import ArrowDecoder, to_record_batch
from recmill.codec.arrow.export import pa, with_stand_in
from recmill.codec.batch import Column
from recmill.codec.decode import Decoder
from recmill.codec.ragged import Ragged
from recmill.codec.schema import Fixed
from recmill.codec.tensor import numpy_dtype
from recmill.data.dataset import Dataset, runs_of, source_of
from recmill.data.forms import Form
from recmill.data.rows import Decoded, Derived, Encoded, Joined, Rows
from recmill.threads import Stream, ordered_map

_ABSENT = "\0absent "  # before a name: the column that marks the rows without that feature


def to_arrow(dataset: Dataset) -> Any:
    """A `pyarrow.RecordBatchReader` that decodes as it is read, and can be read once.

    A feature that a record lacks is null, whatever its default. An empty list stays one.
    """
    source = source_of(dataset)
    schema = source.schema()
    no_rows = {name: _no_rows(form) for name, form in source.forms().items()}

    @functools.cache
    def direct(decoder: Decoder) -> ArrowDecoder:
        return ArrowDecoder(schema, *decoder._options)

    @functools.cache
    def lenient(decoder: Decoder) -> Decoder:
        fields = {
            name: with_stand_in(field) if isinstance(field, Fixed) else field
            for name, field in decoder.schema.items()
        }
        return Decoder(fields, *decoder._options)

    def marked(rows: Rows) -> Rows:
        """The same rows with `_ABSENT` columns, which joining and reordering carry along."""
        if isinstance(rows, Derived):
            return Derived(rows._combine, [marked(part) for part in rows._parts])
        if isinstance(rows, Joined):
            return Joined([marked(part) for part in rows._parts], rows._order)
        batch, missing = (
            lenient(rows.decoder()).decode_with_missing(rows.records)
            if isinstance(rows, Encoded)
            else (rows.decode(), {})
        )
        marks = {_ABSENT + name: np.zeros(len(rows), bool) for name in batch}
        for name, absent in missing.items():
            marks[_ABSENT + name][absent] = True
        return Decoded(batch | marks, np.arange(len(rows)))

    def convert(rows: Rows) -> Any:
        if isinstance(rows, Encoded) and rows.decoder().schema == schema:
            return direct(rows.decoder()).decode(rows.records)
        batch = marked(rows).decode()
        missing = {name: batch[_ABSENT + name].nonzero()[0] for name in schema}
        return to_record_batch(batch, schema, missing)

    batches: Stream[Any] = ordered_map(convert, runs_of(source))
    return pa.RecordBatchReader.from_batches(to_record_batch(no_rows, schema).schema, batches)


def _no_rows(form: Form) -> Column:
    dtype = object if form.shape is None else numpy_dtype(form.dtype or "float32")
    column: Column = np.empty((0, *(form.shape or ())), dtype)
    for _ in range(form.ragged_rank):
        column = Ragged._from_lengths(column, [])
    return column
