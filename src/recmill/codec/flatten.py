"""Laying a column out as its field's Features: the form that the encoding kernels take."""

import dataclasses
import itertools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recmill._native import Fault, Kind, Spans
from recmill.aliases import Int64s
from recmill.codec.batch import Column, concat_columns
from recmill.codec.columns import UNTYPED, feature_error, holds_arrays
from recmill.codec.faults import explain_fault
from recmill.codec.ragged import Ragged
from recmill.codec.schema import KINDS, Field, Fixed, Raw, Sequence, Tensor, VarLen, has_any_length
from recmill.codec.tensor import dtype_name, numpy_dtype, raw_bytes, serialize_tensor, tensor_header


@dataclass(frozen=True, slots=True)
class Flat:
    """Each Feature is `width` of the values, or those between two `splits`."""

    kind: Kind
    values: NDArray[Any] | Spans
    width: int = 1
    splits: Int64s | None = None
    steps: Int64s | None = None  # for a feature list: the bounds of each row's Features
    prefix: bytes | None = None  # goes before each byte string

    def bounds(self, count: int) -> Int64s:
        """Those of the values of each of the `count` Features."""
        return np.arange(count + 1) * self.width if self.splits is None else self.splits

    def strings(self) -> list[bytes]:
        """The byte strings, as they are stored."""
        assert isinstance(self.values, Spans)
        items = self.values.to_list()
        return [self.prefix + item for item in items] if self.prefix else items


def flatten(name: str, column: Column, field: Field, is_declared: bool) -> Flat:
    """Checks and converts a column. Empty lists get a kind only if the field `is_declared`."""
    try:
        return _flatten(name, column, field, is_declared)
    except Fault as fault:
        raise explain_fault(fault, feature=name) from None


def _flatten(name: str, column: Column, field: Field, is_declared: bool) -> Flat:
    if isinstance(field, Sequence):
        steps = as_steps(name, column)
        features = _flatten(name, steps.values, field.feature, is_declared)
        return dataclasses.replace(features, steps=steps.row_splits)
    if isinstance(field, Tensor):
        return _flatten_tensors(name, column, field)
    if isinstance(field, Raw):
        return (_flatten_raw_lists if has_any_length(field) else _flatten_raw)(name, column, field)
    values, width, splits = _spread(name, column)
    _check_counts(name, field, width if splits is None else splits[1:] - splits[:-1], len(column))
    if values.dtype == UNTYPED and not is_declared:
        return Flat(Kind.NONE, np.empty(0, np.int64), width, splits)
    if KINDS[field.kind] != Kind.BYTES:
        numbers = _cast(name, values, field.kind)
        if field.cast and field.kind == "float32" and values.dtype.kind in "iu":
            _refuse_rounded(name, values, numbers)
        return Flat(KINDS[field.kind], numbers, width, splits)
    if values.size and values.dtype != object:
        raise feature_error(name, f"holds {values.dtype} values, but the schema says {field}")
    try:
        return Flat(Kind.BYTES, Spans.from_objects(values), width, splits)
    except UnicodeEncodeError as error:
        raise feature_error(name, f"holds text that is not valid Unicode: {error}") from None


def as_steps(name: str, column: Column) -> Ragged:
    """Each row as a list, along its first axis."""
    if isinstance(column, Ragged):
        return column
    if not len(column):
        return Ragged._from_lengths(column, [])
    if holds_arrays(column) and column.ndim == 1 and all(row.ndim for row in column):
        if len({row.shape[1:] for row in column if row.size}) > 1:
            raise feature_error(name, "has rows whose inner shapes differ; write it as Tensor()")
        filled = [row for row in column if row.size] or [column[0]]
        return Ragged._from_lengths(concat_columns(filled), [len(row) for row in column])
    if column.ndim < 2:
        raise feature_error(name, "has one value in each row, but a Sequence needs a list of steps")
    values = column.reshape(len(column) * column.shape[1], *column.shape[2:])
    return Ragged._from_lengths(values, np.full(len(column), column.shape[1]))


def _spread(name: str, column: Column) -> tuple[NDArray[Any], int, Int64s | None]:
    """All values in a vector, and either the count in every row or the rows' bounds."""
    if isinstance(column, np.ndarray) and not holds_arrays(column):
        return column.reshape(-1), math.prod(column.shape[1:]), None
    ragged = as_steps(name, column)
    values, width, splits = _spread(name, ragged.values)
    return values, 1, ragged.row_splits * width if splits is None else splits[ragged.row_splits]


def _check_counts(name: str, field: Fixed | VarLen, counts: int | Int64s, rows: int) -> None:
    size = math.prod(field.shape)
    is_wrong = counts != size if isinstance(field, Fixed) else counts % size != 0
    if rows and (is_wrong if isinstance(is_wrong, bool) else is_wrong.any()):
        found = np.atleast_1d(counts)[np.argmax(is_wrong)]
        raise feature_error(name, f"has a row of {found} values, which does not fit {field}")


def _cast(name: str, values: NDArray[Any], target: str) -> NDArray[Any]:
    """Contiguous values of the target dtype. Floats may round; nothing else may change."""
    dtype = numpy_dtype(target)
    if values.dtype == dtype:
        return np.ascontiguousarray(values)
    if not values.size:
        return np.empty(values.shape, dtype)
    kinds = "biufc" if dtype.kind == "c" else "biuf"
    is_number = values.dtype.kind in kinds or values.dtype.name == "bfloat16"
    if not is_number or dtype.hasobject:
        found = "bytes or text" if values.dtype == object else f"{values.dtype} values"
        raise feature_error(name, f"holds {found}, but the schema says {target}")
    if np.can_cast(values.dtype, dtype):
        return values.astype(dtype, order="C")
    with np.errstate(all="ignore"):
        cast = values.astype(dtype, order="C")
        is_lost = cast != values if dtype.kind in "biu" else np.isinf(cast) != np.isinf(values)
    if is_lost.any():
        cause = f"holds {values[is_lost][0]}, which {target} cannot hold"
        raise feature_error(name, f"{cause}; Tensor() keeps any dtype exactly")
    return cast


def _refuse_rounded(name: str, integers: NDArray[Any], floats: NDArray[Any]) -> None:
    is_past = floats >= float(np.iinfo(integers.dtype).max + 1)
    is_rounded = is_past | (np.where(is_past, 0, floats).astype(integers.dtype) != integers)
    for value in integers[is_rounded][:1]:
        cause = f"holds {value}, which float32 cannot hold exactly"
        raise feature_error(name, f"{cause}; without cast=True it is rounded")


def _conformed(name: str, rows: NDArray[Any], field: Tensor | Raw) -> NDArray[Any]:
    """Stacked rows in the field's dtype and shape."""
    dtype = field.dtype or ("float32" if rows.dtype == UNTYPED else dtype_name(rows.dtype))
    # Raw bytes have no shape of their own, so flat rows will do.
    is_flat_raw = isinstance(field, Raw) and rows.shape[1:] == (math.prod(field.shape),)
    if len(rows) and field.shape not in (None, rows.shape[1:]) and not is_flat_raw:
        raise feature_error(
            name, f"has a row of shape {rows.shape[1:]}, which does not fit {field}"
        )
    return _cast(name, rows, dtype)


def _refuse_nested(name: str, column: Column) -> None:
    if isinstance(column, Ragged) and isinstance(column.values, Ragged):
        raise feature_error(name, "has nested lists of unequal length, which no array can hold")


def _single_rows(name: str, column: Column) -> list[NDArray[Any]]:
    _refuse_nested(name, column)
    if isinstance(column, Ragged) or holds_arrays(column):
        return [row[None] for row in column]
    return [column[row : row + 1] for row in range(len(column))]


def _flatten_tensors(name: str, column: Column, field: Tensor) -> Flat:
    if isinstance(column, np.ndarray) and column.dtype != object and len(column):
        rows = _conformed(name, column, field)
        header = tensor_header(dtype_name(rows.dtype), rows.shape[1:], rows.nbytes // len(rows))
        return Flat(Kind.BYTES, Spans.from_rows(raw_bytes(rows), len(rows)), prefix=header)
    tensors = [_conformed(name, row, field)[0, ...] for row in _single_rows(name, column)]
    return Flat(Kind.BYTES, Spans.from_objects(list(map(serialize_tensor, tensors))))


def _flatten_raw(name: str, column: Column, field: Raw) -> Flat:
    if isinstance(column, np.ndarray) and column.dtype != object:
        data = raw_bytes(_conformed(name, column, field))
        return Flat(Kind.BYTES, Spans.from_rows(data, len(column)))
    if isinstance(column, Ragged) or holds_arrays(column):
        rows = [raw_bytes(_conformed(name, row, field)).data for row in _single_rows(name, column)]
        return Flat(Kind.BYTES, Spans.from_objects(rows))
    spans = Spans.from_objects(column.tolist())
    size = numpy_dtype(field.dtype).itemsize * math.prod(field.shape)
    for found in np.setdiff1d(spans.sizes(), size)[:1]:
        raise feature_error(name, f"has a row of {found} bytes, but {field} needs {size}")
    return Flat(Kind.BYTES, spans)


def _flatten_raw_lists(name: str, column: Column, field: Raw) -> Flat:
    """Rows of any length: as arrays of the field's blocks, flat, or as their bytes."""
    dtype, block = numpy_dtype(field.dtype), field.shape[1:]
    _refuse_nested(name, column)
    if isinstance(column, np.ndarray) and column.dtype == object and not holds_arrays(column):
        spans = Spans.from_objects(column.tolist())
    else:
        shape = next((row.shape for row in column if row.size), ())
        if shape[1:] not in ((), block):
            raise feature_error(name, f"has a row of shape {shape}, which does not fit {field}")
        values, width, splits = _spread(name, column)
        data = raw_bytes(_cast(name, values, field.dtype)).data
        bounds = np.arange(len(column) + 1) * width if splits is None else splits
        pairs = itertools.pairwise((bounds * dtype.itemsize).tolist())
        spans = Spans.from_objects([data[start:stop] for start, stop in pairs])
    size, sizes = dtype.itemsize * math.prod(block), spans.sizes()
    for found in sizes[sizes % size != 0][:1]:
        cause = f"has a row of {found} bytes, but {field} needs a multiple of {size}"
        raise feature_error(name, cause)
    return Flat(Kind.BYTES, spans)
