"""New columns as TFDS stores them, and the features that describe them."""

import itertools
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recmill import _native
from recmill.aliases import Int64s
from recmill.codec import schema as fields
from recmill.codec.absence import Nullable
from recmill.codec.batch import Column, object_array
from recmill.codec.columns import UNTYPED, AnyColumn, feature_error, holds_arrays, kind_of
from recmill.codec.flatten import as_steps, flatten
from recmill.codec.ragged import Ragged
from recmill.codec.tfds.decode import FLAT_SUFFIX, LENGTHS_SUFFIX
from recmill.codec.tfds.features import Dimensions, Leaf
from recmill.errors import at_row


@dataclass(frozen=True)
class NewForm:
    """What one batch showed of a new feature. `shape` is that of a row, or in steps, of a step."""

    dtype: str | None  # None if there was no value to tell by
    shape: Dimensions | None  # likewise
    raw: fields.Raw | None = None  # what its bytes hold
    has_absent_rows: bool = False
    has_empty_rows: bool = False


@dataclass(frozen=True)
class StoredColumn:
    """The flat lists of a feature by their keys, and its innermost values."""

    lists: dict[str, AnyColumn]
    values: NDArray[Any]
    form: NewForm


def levels_of(name: str, column: Column, most: int) -> list[Int64s]:
    """The lengths of a column's outer lists: of the rows first, then of the lists in those."""
    levels = []
    for _ in range(most):
        steps = as_steps(name, column)
        levels.append(steps.row_lengths())
        column = steps.values
    return levels


def lay_out(
    name: str, given: AnyColumn, field: fields.Field | None, steps: Sequence[Int64s]
) -> StoredColumn:
    """`steps` has the `levels_of` the sequences that the feature lies in."""
    present = given.present if isinstance(given, Nullable) else None
    if present is not None and steps:
        cause = "is None in a row, but TFDS needs a value for each step"
        raise at_row(feature_error(name, cause), int(present.argmin()))
    column: Any = given.values if isinstance(given, Nullable) else given
    rows, levels = len(column), list(steps)
    column = column if field is None else _as_declared(name, column, field)
    for depth in range(len(steps)):
        column = _by_step(name, column, steps[: depth + 1])
    while isinstance(column, Ragged) or holds_arrays(column):
        levels += levels_of(name, column, 1)
        column = as_steps(name, column).values
    if steps and len(column) and not column.size:
        raise feature_error(name, "has steps of no values; give it as a Ragged of a Ragged")

    lists, splits = {}, np.arange(rows + 1)
    for depth, lengths in enumerate(levels):
        if depth:
            lists[f"{name}{LENGTHS_SUFFIX}{depth - 1}"] = Ragged._trusted(lengths, splits)
        splits = np.append(0, lengths.cumsum())[splits]
    flat = column.reshape(-1).view(np.int64) if column.dtype == np.uint64 else column.reshape(-1)
    key = name + FLAT_SUFFIX * (len(levels) > 1)
    lists[key] = Ragged._trusted(flat, splits * math.prod(column.shape[1:]))

    shape = (None,) * (len(levels) - len(steps)) + column.shape[1:]
    is_telling = bool(column.size) or len(levels) > max(len(steps), 1)
    raw = getattr(field, "feature", field)
    form = NewForm(
        _dtype_of(name, column),
        shape if is_telling else None,
        raw if isinstance(raw, fields.Raw) else None,
        present is not None and not present.all(),
        bool(rows) and not column.size and not steps,
    )
    whole = {k: v if present is None else Nullable.of(v, present) for k, v in lists.items()}
    return StoredColumn(dict(whole), column, form)


def _dtype_of(name: str, values: NDArray[Any]) -> str | None:
    if values.dtype == UNTYPED:
        return None
    kind = kind_of(name, values)
    if kind in ("bytes", "str"):
        return "bytes"
    # A float list has the digits of a float32, whatever was given.
    return values.dtype.name if values.dtype.kind in "biu" or values.dtype == np.float16 else kind


def _as_declared(name: str, column: Column, field: fields.Field) -> Column:
    """The values that a field stores, in its shape. Those of a Tensor or Raw are bytes."""
    if isinstance(field, fields.Sequence):
        steps = as_steps(name, column)
        return Ragged._trusted(_as_declared(name, steps.values, field.feature), steps.row_splits)
    flat = flatten(name, column, field, True)
    values = flat.values
    if isinstance(values, _native.Spans):
        values = object_array(flat.strings())
    if isinstance(field, fields.VarLen):
        splits = flat.bounds(len(column))
        return Ragged._trusted(values.reshape(-1, *field.shape), splits // math.prod(field.shape))
    return values.reshape(len(column), *(field.shape if isinstance(field, fields.Fixed) else ()))


def _by_step(name: str, column: Column, levels: Sequence[Int64s]) -> Column:
    """A row for each step of the last level. Six flat values for three steps are two for each."""
    due = levels[-1]
    if isinstance(column, np.ndarray) and column.ndim == 1 and not holds_arrays(column):
        return column.repeat(due)
    steps = as_steps(name, column)
    values: Column = steps.values
    found, width = steps.row_lengths(), 1
    if isinstance(values, np.ndarray) and values.ndim == 1 and not holds_arrays(values):
        width = next((max(int(found[row] // due[row]), 1) for row in due.nonzero()[0][:1]), 1)
    for row in (found != due * width).nonzero()[0][:1].tolist():
        cause = f"has {found[row]} values for {due[row]} steps; TFDS needs as many for each step"
        for lengths in reversed(levels[:-1]):
            row = int(lengths.cumsum().searchsorted(row, "right"))
        raise at_row(feature_error(name, cause), row)
    return np.asarray(values).reshape(-1, width) if width > 1 else values


def join_forms(name: str, forms: Collection[NewForm], is_in_steps: bool) -> Leaf:
    """The tensor that describes every batch, with only the sequences of its own."""
    shapes = sorted({form.shape for form in forms if form.shape is not None}, key=repr)
    dtypes = {form.dtype for form in forms if form.dtype and (form.shape is not None or not shapes)}
    dtype = "bytes" if "bytes" in dtypes else np.result_type(*dtypes or ["float32"]).name
    if len(dtypes) > 1 and (dtype == "bytes" or ("uint64" in dtypes and dtype != "uint64")):
        raise feature_error(name, f"is {' and '.join(sorted(dtypes))}; return one dtype")
    raw = next((form.raw for form in forms if form.raw), None)
    shape = shapes[0] if shapes else ()
    is_one_list = not is_in_steps and not any(None in each[1:] for each in shapes)
    if is_one_list and (shapes[1:] or any(form.has_empty_rows for form in forms)):
        shapes = list(dict.fromkeys((None, *each[1:]) for each in shapes or [()]))
        shape = shapes[0]
    for first, second in itertools.pairwise(shapes):
        raise feature_error(
            name,
            f"has the shape {first} in one batch and {second} in another, which TFDS cannot "
            "describe; return one shape, or a Ragged for each size that varies",
        )
    leaf = Leaf(name, dtype, shape)
    if raw or not is_one_list:
        leaf = replace(leaf, shape=shape[leaf.unknowns :], sequences=shape[: leaf.unknowns])
    if raw:
        leaf = replace(leaf, dtype=raw.dtype, shape=raw.shape, encoding="bytes")
    if any(form.has_absent_rows for form in forms) and None not in shape:
        if raw:
            raise feature_error(name, "is None in a row, which TFDS cannot read as raw bytes")
        leaf = replace(leaf, is_optional=True)
    return leaf
