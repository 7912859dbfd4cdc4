"""A dataset as a stream of Arrow record batches."""

import functools
from typing import Any

from recmill.aliases import Stream
from recmill.codec.arrow import ArrowDecoder, to_record_batch
from recmill.codec.arrow.export import pa
from recmill.codec.column_types import empty_batch
from recmill.codec.decode import Decoder
from recmill.dataset import Dataset, source_of
from recmill.sources.rows import Encoded, Rows
from recmill.sources.source import read_runs
from recmill.threads import ordered_map


def to_arrow(dataset: Dataset) -> Any:
    """A dataset as Arrow record batches, for pandas, Polars or DuckDB. It needs `recmill[arrow]`.

    A feature that a record lacks is null, whatever its default. An empty list stays one.

    Args:
        dataset: A Dataset, before `batch`.

    Returns:
        A `pyarrow.RecordBatchReader` that decodes as it is read, and can be read once.

    Raises:
        TypeError: `dataset` is not a Dataset.

    Example:
        >>> from recmill import interop
        >>> interop.to_arrow(rm.from_arrays({"ids": [[1, 2], [3]]})).read_all().to_pydict()
        {'ids': [[1, 2], [3]]}
    """
    source = source_of(dataset)
    schema = source.schema()
    no_rows = empty_batch(source.column_types())

    @functools.cache
    def direct(decoder: Decoder) -> ArrowDecoder:
        return ArrowDecoder(schema, *decoder.options)

    def convert(rows: Rows) -> Any:
        if isinstance(rows, Encoded):
            decoder = rows.decoder()
            if isinstance(decoder, Decoder) and decoder.schema == schema:
                return direct(decoder).decode(rows.records)
        batch, absences = rows.decode_with_absences(lenient=True)
        return to_record_batch(batch, schema, absences)

    batches: Stream[Any] = ordered_map(convert, read_runs(source))
    return pa.RecordBatchReader.from_batches(to_record_batch(no_rows, schema, {}).schema, batches)
