"""What a column looks like in a batch, and how several datasets are made to agree."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from recmill import _native, remedies
from recmill.aliases import Batch
from recmill.codec import schema as fields
from recmill.codec.batch import Column
from recmill.codec.columns import holds_arrays
from recmill.codec.ragged import Ragged
from recmill.codec.tensor import numpy_dtype
from recmill.errors import SchemaError, near_names


@dataclass(frozen=True)
class ColumnType:
    """A column's dtype, the shape of its innermost rows, and how many Ragged wrap those.

    The dtype is a NumPy name, "bytes" or "str", or None where only the data says. The shape is
    None for an object array of arrays.
    """

    dtype: str | None
    shape: tuple[int, ...] | None = ()
    ragged_rank: int = 0

    def __str__(self) -> str:
        dtype = self.dtype or "any dtype"
        if self.shape is None:
            return f"{dtype} of any shape"
        return f"{dtype} of shape {(None,) * self.ragged_rank + self.shape}"


def type_of_field(field: fields.Field) -> ColumnType:
    """What decoding this field gives."""
    if isinstance(field, fields.Sequence):
        step = type_of_field(field.feature)
        return replace(step, ragged_rank=step.ragged_rank + 1)
    if isinstance(field, fields.Raw) and fields.has_any_length(field):
        return ColumnType(field.dtype, field.shape[1:], 1)
    if isinstance(field, fields.Tensor | fields.Raw):
        return ColumnType(field.dtype, field.shape)
    return ColumnType(field.kind, field.shape, int(isinstance(field, fields.VarLen)))


def types_of_schema(schema: fields.Schema) -> dict[str, ColumnType]:
    """What decoding each field gives."""
    return {name: type_of_field(field) for name, field in schema.items()}


def kind_of_dtype(dtype: str) -> str:
    """The kind of list that holds values of a dtype, in TFDS."""
    if dtype in ("bytes", "str"):
        return dtype
    return "int64" if dtype == "bool" or "int" in dtype else "float32"


def field_of_type(name: str, column_type: ColumnType) -> fields.Field:
    """The plainest field that stores such a column and changes no value."""
    dtype, shape, rank = column_type.dtype, column_type.shape, column_type.ragged_rank
    is_listed = shape is not None and dtype not in (
        None,
        "uint64",
        "float64",
        "complex64",
        "complex128",
    )
    is_listed = is_listed and (not rank or all(shape or ()))
    if rank == 2 and shape is not None and not is_listed:
        return fields.Sequence(fields.Tensor(dtype))
    if rank > 1 + is_listed:
        cause = f"feature {name!r} is {column_type}, which is nested too deep for a schema"
        raise SchemaError(f"{cause}; reshape it with map, or leave it out", feature=name)
    field: fields.StepField = fields.Tensor(dtype, shape)
    if is_listed:
        field = (fields.VarLen if rank else fields.Fixed)(kind_of_dtype(dtype or ""), shape or ())
    return fields.Sequence(field) if rank > is_listed else field


def schema_of_types(types: Mapping[str, ColumnType]) -> fields.Schema:
    """The plainest field for each column."""
    return {name: field_of_type(name, each) for name, each in types.items()}


def empty_column(column_type: ColumnType) -> Column:
    """A column of no rows."""
    dtype = object if column_type.shape is None else numpy_dtype(column_type.dtype or "float32")
    column: Column = np.empty((0, *(column_type.shape or ())), dtype)
    for _ in range(column_type.ragged_rank):
        column = Ragged._from_lengths(column, [])
    return column


def empty_batch(types: Mapping[str, ColumnType]) -> Batch:
    """A batch of no rows."""
    return {name: empty_column(each) for name, each in types.items()}


def type_of_column(column: Column) -> ColumnType:
    """What this column is."""
    if isinstance(column, Ragged):
        inner = type_of_column(column.values)
        return replace(inner, ragged_rank=inner.ragged_rank + 1)
    if holds_arrays(column):
        return ColumnType(type_of_column(column.flat[0][None]).dtype, None)
    if column.dtype == object:
        is_text = column.size and isinstance(column.flat[0], str)
        return ColumnType("str" if is_text else "bytes", column.shape[1:])
    return ColumnType(column.dtype.name, column.shape[1:])


def unify_types(sources: Mapping[Any, Mapping[str, ColumnType]]) -> dict[str, ColumnType]:
    """The types that all the sources can take with no loss, or an error that names the feature."""
    labels = list(sources)
    joined = dict(sources[labels[0]])
    for label in labels[1:]:
        types = sources[label]
        for name in sorted(joined.keys() ^ types.keys()):
            has, lacks = (labels[0], label) if name in joined else (label, labels[0])
            raise SchemaError(
                f"feature {name!r} is in source {has!r} but not in source {lacks!r}, where "
                f"{near_names(name, sources[lacks])}; open them with the same schema= or columns=",
                feature=name,
            )
        for name, column_type in types.items():
            if column_type != joined[name]:
                if (both := _join(joined[name], column_type)) is None:
                    remedy = "open them with one schema=, or convert the arrays"
                    if {column_type.dtype, joined[name].dtype} == {"int64", "float32"}:
                        remedy = f"{remedies.CAST.python}; or convert the arrays"
                    raise SchemaError(
                        f"feature {name!r} is {column_type} in source {label!r}, but "
                        f"{joined[name]} in those before it; {remedy}",
                        feature=name,
                    )
                joined[name] = both
    return joined


def _join(a: ColumnType, b: ColumnType) -> ColumnType | None:
    dtype = a.dtype if a.dtype == b.dtype else _join_dtypes([a.dtype, b.dtype])
    if dtype is None and a.dtype != b.dtype:
        return None
    if a.ragged_rank > b.ragged_rank:
        a, b = b, a
    if (a.shape, a.ragged_rank) == (b.shape, b.ragged_rank):
        return replace(b, dtype=dtype)
    if a.shape is None or b.shape is None:
        is_tensor = a.ragged_rank == b.ragged_rank and dtype not in ("bytes", "str")
        return ColumnType(dtype, None, a.ragged_rank) if is_tensor else None
    # Inference says Fixed for a file whose lists happen to be equally long.
    is_list_of = b.shape in (a.shape, a.shape[1:]) and len(a.shape) <= len(b.shape) + 1
    return replace(b, dtype=dtype) if is_list_of and b.ragged_rank == a.ragged_rank + 1 else None


def _join_dtypes(names: Sequence[str | None]) -> str | None:
    if set(names) == {"bytes", "str"}:
        return "bytes"
    if not set(names).isdisjoint([None, "bytes", "str", "bfloat16"]):
        return None
    dtypes = [np.dtype(name) for name in names]
    joined = np.result_type(*dtypes)
    kinds = {"i" if dtype.kind in "biu" else dtype.kind for dtype in [*dtypes, joined]}
    return joined.name if len(kinds) == 1 else None


def conform(column: Any, have: ColumnType, want: ColumnType) -> Column:
    """A column in a type that `unify_types` chose."""
    if have.ragged_rank:
        inner = (replace(each, ragged_rank=each.ragged_rank - 1) for each in (have, want))
        return Ragged._trusted(conform(column.values, *inner), column.row_splits)
    assert want.dtype is not None or have.dtype is None
    if want.shape is None:
        dtype = numpy_dtype(want.dtype) if want.dtype else None
        return np.fromiter((np.asarray(row, dtype) for row in column), object, len(column))
    if (have.dtype, want.dtype) == ("str", "bytes"):
        strings = _native.Spans.from_objects(column.ravel().tolist())
        column = strings.to_object_array().reshape(column.shape)
    elif have.dtype != want.dtype:
        column = column.astype(want.dtype)
    if want.ragged_rank:
        length = math.prod(column.shape[1:]) // max(math.prod(want.shape), 1)
        return Ragged._from_lengths(column.reshape(-1, *want.shape), np.full(len(column), length))
    conformed: Column = column
    return conformed
