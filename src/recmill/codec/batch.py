"""Batches: plain dicts of equally long columns."""

from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from recmill import _native
from recmill.aliases import Batch, Int64s, Row
from recmill.codec.borrowed import BorrowedRows
from recmill.codec.ragged import Ragged

Column: TypeAlias = NDArray[Any] | Ragged


def batch_length(batch: Batch) -> int:
    """The number of rows."""
    return len(next(iter(batch.values()), ()))


def batch_bytes(batch: Batch) -> int:
    """The memory that the columns take; for objects, judged by the first."""
    size, others = _native.measure_columns(batch)
    for column in others:
        size += column.nbytes
        while isinstance(column, Ragged):
            column = column.values
        if column.dtype.hasobject and column.size:
            first = column.flat[0]
            is_text = isinstance(first, bytes | str)
            size += column.size * (len(first) if is_text else getattr(first, "nbytes", 0))
    return size


def slice_batch(batch: Batch, start: int, stop: int) -> Batch:
    """Views of some rows, or new objects for ShortStrings."""
    return _native.slice_columns(batch, start, stop)


def take_column(column: Column, rows: Int64s) -> Column:
    """A copy of the rows at these positions."""
    if type(column) is np.ndarray and column.ndim == 1 and column.flags.c_contiguous:
        return column.take(rows)  # quicker than indexing, but it would copy a strided column whole
    # The kernel survives a mapped file that shrinks, and is the quicker for wide rows.
    is_vector = isinstance(column, np.ndarray) and column.ndim == 1
    is_indexed = is_vector and not isinstance(column, np.memmap)
    if isinstance(column, Ragged) or is_indexed or column.dtype.kind not in "biufc":
        taken: Column = column[rows]
        return taken
    if not column.flags.c_contiguous or not column.size:
        return np.asarray(column[rows])
    data = _native.gather_rows(column, column.nbytes // len(column), rows)
    return data.view(column.dtype).reshape(len(rows), *column.shape[1:])


def take_batch(batch: Batch, rows: Int64s) -> Batch:
    """A copy of the rows at these positions."""
    return {
        name: column.take(rows) if isinstance(column, BorrowedRows) else take_column(column, rows)
        for name, column in batch.items()
    }


def concat_columns(columns: Sequence[Any]) -> Column:
    """One column after another."""
    if isinstance(columns[0], Ragged):
        lengths = np.concatenate([column.row_lengths() for column in columns])
        return Ragged._from_lengths(concat_columns([column.values for column in columns]), lengths)
    first = columns[0]
    is_wide = first.ndim != 1 and first.dtype.kind in "biufc"
    if not is_wide or any(column.dtype != first.dtype for column in columns):
        return np.concatenate(columns)
    pooled = _native.allocate(sum(column.nbytes for column in columns)).view(first.dtype)
    joined: NDArray[Any] = pooled.reshape(sum(map(len, columns)), *first.shape[1:])
    np.concatenate(columns, out=joined)
    return joined


def concat_batches(batches: Sequence[Batch]) -> Batch:
    """One batch after another."""
    if len(batches) == 1:
        return batches[0]
    joined: Batch = {}
    for name in batches[0]:
        columns = [batch[name] for batch in batches]
        is_borrowed = BorrowedRows in map(type, columns)
        joined[name] = BorrowedRows.concat(columns) if is_borrowed else concat_columns(columns)
    return joined


def rows_of(batch: Batch, length: int) -> Iterator[Row]:
    """Each row as a dict."""
    if not batch:
        return ({} for _ in range(length))
    return (dict(zip(batch, row, strict=True)) for row in zip(*batch.values(), strict=True))


def object_array(items: Sequence[object]) -> NDArray[np.object_]:
    """A vector of the items themselves, whatever their shapes."""
    return np.fromiter(items, object, len(items))
