"""Bringing what a user's function returns into columns of known types."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from recmill.codec.absence import Nullable
from recmill.codec.batch import Column, concat_columns, object_array
from recmill.codec.column_types import ColumnType, conform, empty_column, type_of_column
from recmill.codec.columns import UNTYPED, as_column, feature_error, holds_arrays, is_scalar
from recmill.codec.ragged import Ragged
from recmill.codec.tensor import numpy_dtype

_SCALARS = (int, float, bytes, str, np.generic)


def whole_column(name: str, value: Any) -> Column:
    """A column with a value in every row."""
    column = as_column(name, value)
    if isinstance(column, Nullable):
        raise feature_error(name, "is None in a row; fill it, or use an empty list")
    return column


def as_ragged(column: Column) -> Ragged | None:
    """The same rows as lists, if they differ in no size but their first."""
    if isinstance(column, Ragged):
        return column
    if holds_arrays(column):
        return list_rows("", column.tolist())
    if column.ndim < 2:
        return None
    rows, length, *inner = column.shape
    return Ragged._from_lengths(column.reshape(rows * length, *inner), np.full(rows, length))


def list_rows(name: str, rows: Sequence[Any]) -> Ragged | None:
    """Rows that are lists, arrays or Ragged, as one Ragged, if their items are alike."""
    if any(map(is_scalar, rows)):
        return None
    lists = [whole_column(name, row) for row in rows]
    filled = [each for each in lists if len(each)] or lists[:1]
    if any(isinstance(each, Ragged) for each in filled):
        ragged = [inner for each in filled if (inner := as_ragged(each)) is not None]
        filled = [*ragged] if len(ragged) == len(filled) else filled
    if len({type_of_column(each) for each in filled}) != 1:
        return None
    return Ragged._from_lengths(concat_columns(filled), list(map(len, lists)))


def dtypes_in(name: str, value: Any) -> set[str | None]:
    """The dtypes of a column's or a row's values, each as it is alone: `[1, 0.5]` has two."""
    if isinstance(value, Ragged):
        return dtypes_in(name, value.values)
    if isinstance(value, np.ndarray) and value.dtype == object:
        value = value.ravel().tolist()
    if not isinstance(value, list | tuple):
        column = whole_column(name, [value] if is_scalar(value) else value)
        values = column.values if isinstance(column, Ragged) else column
        return {type_of_column(column).dtype} if 0 not in values.shape else set()
    unlike: dict[Any, Any] = dict(zip(map(type, value), value, strict=True))
    if unlike and unlike.keys() <= {list, tuple}:  # at once, or each row would cost a look
        return dtypes_in(name, list(itertools.chain.from_iterable(value)))
    if not all(isinstance(each, _SCALARS) for each in unlike.values()):
        unlike = {_likeness(each): each for each in value}
    return set().union(*(dtypes_in(name, each) for each in unlike.values()))


def _likeness(value: object) -> object:
    """Equal for values that surely have the same dtypes, so that only one needs a look."""
    if isinstance(value, np.ndarray) and value.dtype != object:
        return value.dtype, not value.size
    return type(value) if isinstance(value, _SCALARS) else id(value)


def fit_column(column: Column, wanted: ColumnType, may_cast: bool) -> Column | None:
    """The column as that type, or None if it is not. Lists that are equally long are both."""
    if not len(column):
        return empty_column(wanted)
    if wanted.ragged_rank:
        if (lists := as_ragged(column)) is None:
            return None
        inner = replace(wanted, ragged_rank=wanted.ragged_rank - 1)
        values = fit_column(lists.values, inner, may_cast)
        return None if values is None else Ragged._trusted(values, lists.row_splits)
    if wanted.shape is None:
        if isinstance(column, Ragged) and isinstance(column.values, Ragged):
            return None
        rows = [_fit_dtype(np.asarray(row), wanted.dtype, may_cast) for row in column]
        return None if any(row is None for row in rows) else object_array(rows)
    if isinstance(column, Ragged) or holds_arrays(column):
        lists, shape = as_ragged(column), wanted.shape
        if lists is None or not shape or (lists.row_lengths() != shape[0]).any():
            return None
        values = fit_column(lists.values, replace(wanted, shape=shape[1:]), may_cast)
        return values.reshape(len(column), *shape) if isinstance(values, np.ndarray) else None
    return _fit_dtype(column, wanted.dtype, may_cast) if column.shape[1:] == wanted.shape else None


def _fit_dtype(array: Any, dtype: str | None, may_cast: bool) -> Any:
    """A cast may narrow a float, but changes no integer.

    Widening needs no `may_cast`: rows of 1 and 0.5 are floats together, so each must fit alone.
    """
    have = type_of_column(array[None]).dtype
    if array.dtype == object and len({isinstance(each, str) for each in array.flat}) > 1:
        have = "str" if dtype == "bytes" else "bytes"  # so that it is converted, or refused
    if dtype in (None, have):
        return array if array.flags.writeable else array.copy()
    assert dtype is not None
    if not array.size or array.dtype == UNTYPED:
        return np.empty(array.shape, numpy_dtype(dtype))
    if (have, dtype) == ("str", "bytes"):
        return conform(array, ColumnType(have), ColumnType(dtype))
    if object in (array.dtype, numpy_dtype(dtype)) or array.dtype.kind == "c":
        return None
    if not may_cast and not np.can_cast(array.dtype, numpy_dtype(dtype)):
        return None
    with np.errstate(all="ignore"):
        cast = array.astype(numpy_dtype(dtype))
        is_narrowed = array.dtype.kind == "f" and cast.dtype.kind not in "biu"
        return cast if is_narrowed or (cast.real.astype(array.dtype) == array).all() else None
