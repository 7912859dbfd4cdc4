"""Records and batches to Arrow."""

import functools
import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recmill import _native, settings
from recmill._native import Spans
from recmill.aliases import Batch, Int64s
from recmill.codec.absence import Absences, mask_of
from recmill.codec.arrow.notes import write_note
from recmill.codec.columns import UNTYPED, feature_error, holds_arrays
from recmill.codec.decode import Decoder, row_of_value, shape_values
from recmill.codec.faults import explain_fault
from recmill.codec.flatten import flatten
from recmill.codec.ragged import Ragged
from recmill.codec.schema import (
    Field,
    Fixed,
    Raw,
    Schema,
    Sequence,
    StepField,
    Tensor,
    VarLen,
    step_of,
    with_stand_in,
)
from recmill.codec.tensor import numpy_dtype
from recmill.properties import cached_property
from recmill.tfrecord.records import Records

pa = settings.require("pyarrow", "Arrow", "arrow")

# Arrow has no type for these, so such tensors stay the bytes that are stored.
_OPAQUE_DTYPES = (None, "bfloat16", "complex64", "complex128")


class ArrowDecoder:
    """Decodes records straight to record batches. Threads can share it, and it pickles.

    A feature that a record lacks is null, whatever its field's default; an empty list stays one.
    The arguments are those of `Decoder`.
    """

    def __init__(
        self,
        schema: Schema,
        closed: bool = False,
        inferred: bool = False,
        max_bytes: int | None = None,
        overridden: Iterable[str] = (),
    ) -> None:
        self.schema = schema
        lenient = {name: with_stand_in(field) for name, field in schema.items()}
        self._decoder = Decoder(lenient, closed, inferred, max_bytes, overridden)

    @cached_property
    def arrow_schema(self) -> Any:
        """The schema of every record batch."""
        return self.decode(Records(Spans.from_objects([]))).schema

    def decode(self, records: Records) -> Any:
        """One row for each record."""
        columns = zip(self.schema.items(), self._decoder.run_kernel(records), strict=True)
        arrays = [self._column(name, field, records, parts) for (name, field), parts in columns]
        return _record_batch(arrays, self.schema)

    def _column(self, name: str, field: Field, records: Records, parts: Any) -> Any:
        values, splits, steps, missing = parts
        step = step_of(field)
        count = len(records) if steps is None else int(steps[-1])
        present = None if missing is None else ~mask_of(missing, len(records))
        # The stand-in for an absent tensor is no tensor, so those rows are put back afterwards.
        is_array = isinstance(field, Tensor | Raw)
        rows = present.nonzero()[0] if present is not None and is_array else None
        try:
            if isinstance(step, Tensor | Raw) and step.dtype not in _OPAQUE_DTYPES:
                if rows is not None:
                    values, count = values.take(rows), len(rows)
                column = shape_values(step, values, splits, count, self._decoder.max_bytes)
                array = _tensors(name, column, step)
                if rows is not None and present is not None:
                    return array.take(pa.array(present.cumsum() - 1, mask=~present))
            else:
                array = _values(values, step, splits, count)
        except _native.Fault as fault:
            row_in_all = functools.partial(row_of_value, step, splits, steps)
            row_of = row_in_all if rows is None else rows.item
            raise explain_fault(fault, records.locate, name, step, row_of=row_of) from None
        return _with_nulls(array if steps is None else _lists(array, steps), present)


def to_record_batch(batch: Batch, schema: Schema, absences: Absences) -> Any:
    """The columns that `schema` names, with nulls in the absent rows.

    Numbers keep their dtype and are not copied. For stored records, `ArrowDecoder` is faster.
    """
    arrays = []
    for name, field in schema.items():
        try:
            array = _from_column(name, batch[name], field)
        except _native.Fault as fault:
            raise explain_fault(fault, feature=name) from None
        arrays.append(_with_nulls(array, ~absences[name] if name in absences else None))
    return _record_batch(arrays, schema)


def _record_batch(arrays: list[Any], schema: Schema) -> Any:
    pairs = zip(schema.items(), arrays, strict=True)
    fields = [pa.field(name, a.type, metadata=write_note(field)) for (name, field), a in pairs]
    return pa.RecordBatch.from_arrays(arrays, schema=pa.schema(fields))


def _with_nulls(array: Any, present: NDArray[np.bool_] | None) -> Any:
    if present is None:
        return array
    kind = array.type
    if isinstance(kind, pa.BaseExtensionType) or pa.types.is_struct(kind) or pa.types.is_null(kind):
        return array.take(pa.array(np.arange(len(array)), mask=~present))
    buffers = [pa.py_buffer(np.packbits(present, bitorder="little")), *array.buffers()[1:]]
    children = [array.values] if kind.num_fields else None
    return pa.Array.from_buffers(kind, len(array), buffers[: kind.num_buffers], children=children)


def _values(values: Any, field: StepField, splits: Int64s, count: int) -> Any:
    """What the kernel decoded, with no Python object made for any string."""
    if isinstance(field, Tensor | Raw):
        return _strings(values, False)
    flat = _strings(values, field.kind == "str") if isinstance(values, Spans) else pa.array(values)
    if isinstance(field, Fixed):
        return _blocks(flat, count, field.shape)
    size = math.prod(field.shape)
    return _lists(_blocks(flat, len(flat) // size, field.shape), splits // size)


def _from_column(name: str, column: Any, field: Field) -> Any:
    if isinstance(field, Sequence):
        return _lists(_from_column(name, column.values, field.feature), column.row_splits)
    if isinstance(field, Tensor | Raw):
        if field.dtype in _OPAQUE_DTYPES:
            return _strings(Spans.from_objects(flatten(name, column, field, True).strings()), False)
        if not isinstance(column, Ragged) or isinstance(field, Raw):
            return _tensors(name, column, field)
    if isinstance(column, Ragged):
        inner = Fixed(field.kind) if isinstance(field, VarLen | Fixed) else Fixed("bytes")
        return _lists(_from_column(name, column.values, inner), column.row_splits)
    assert isinstance(field, VarLen | Fixed)
    return _blocks(_vector(name, column, field.kind == "str"), len(column), column.shape[1:])


def _tensors(name: str, column: Any, field: Tensor | Raw) -> Any:
    if isinstance(column, Ragged):
        return _lists(_tensors(name, column.values, field), column.row_splits)
    if field.shape is None and (holds_arrays(column) or not len(column)):
        dtype = numpy_dtype(field.dtype or "float32")
        data = np.concatenate([np.empty(0, dtype), *(row.reshape(-1) for row in column)])
        sizes = np.array([size for row in column for size in row.shape], np.int64)
        parts = [
            _lists(_vector(name, data), _bounds([row.size for row in column])),
            _lists(pa.array(sizes), _bounds([row.ndim for row in column])),
        ]
        return pa.StructArray.from_arrays(parts, ["data", "shape"])
    # Nested lists, and not Arrow's tensor extension: every engine keeps the shape of these.
    return _blocks(_vector(name, column), len(column), column.shape[1:])


def _vector(name: str, column: NDArray[Any], is_text: bool = False) -> Any:
    values = column.reshape(-1)
    if values.dtype == UNTYPED:
        return pa.nulls(0)
    if values.dtype == object:
        return _strings(Spans.from_objects(values.tolist()), is_text)
    if values.dtype.name == "bfloat16":
        values = values.astype(np.float32)
    if values.dtype.kind not in "biuf":
        raise feature_error(name, f"has dtype {values.dtype}, which Arrow cannot hold")
    return pa.array(np.ascontiguousarray(values, values.dtype.newbyteorder("=")))


def _strings(spans: Spans, is_text: bool) -> Any:
    buffers = [None, pa.py_buffer(_bounds(spans.sizes())), pa.py_buffer(spans.join())]
    kind = pa.large_string() if is_text else pa.large_binary()
    array = pa.Array.from_buffers(kind, len(spans), buffers)
    if is_text:
        try:
            array.validate(full=True)
        except pa.ArrowInvalid:
            spans.to_object_array(True)  # raises the fault that names the row
            raise
    return array


def _bounds(lengths: Any) -> Int64s:
    return Ragged._from_lengths(None, lengths).row_splits


def _lists(values: Any, splits: Int64s) -> Any:
    return pa.LargeListArray.from_arrays(pa.array(splits), values)


def _blocks(values: Any, count: int, shape: tuple[int, ...]) -> Any:
    for axis in reversed(range(len(shape))):
        kind, length = pa.list_(values.type, shape[axis]), count * math.prod(shape[:axis])
        values = pa.Array.from_buffers(kind, length, [None], children=[values])
    return values
