"""The one JSON form of feature values, in both directions. It loses nothing and needs no schema.

int64            7                     every digit, however large
float32          0.1, 3.0              the fewest digits that read back to the same float32
not finite       {"float": "NaN"}      or "Infinity" or "-Infinity"
UTF-8 text       "cat"
other bytes      {"base64": "/w=="}
a list           [1, 2], []            a missing feature has no key (null also reads as missing)
a tensor         {"dtype": "uint8", "shape": [1, 2], "values": [[1, 2]]}
a feature list   {"steps": [[1, 2], [3]]}

The functions give and take what the `json` module takes and gives.
"""

import base64
import itertools
import math
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from recmill.aliases import Batch
from recmill.codec.absence import Absences
from recmill.codec.batch import Column
from recmill.codec.columns import UNTYPED, as_column
from recmill.codec.ragged import Ragged
from recmill.codec.schema import Field, Raw, Schema, Sequence, Tensor, has_any_length
from recmill.codec.tensor import dtype_name, numpy_dtype, serialize_tensor
from recmill.errors import SchemaError

Json: TypeAlias = Any

_NOT_FINITE = {"NaN": math.nan, "Infinity": math.inf, "-Infinity": -math.inf}
_POWERS_OF_TEN = np.array([float(10**n) for n in range(23)])  # all that float64 holds exactly
_ITEM_TYPES: dict[str, set[type]] = {"O": {bytes, str}, "b": {bool}, "i": {int}, "u": {int}}


def float_to_json(value: float) -> Json:
    """The number itself, or a tag for those that JSON lacks."""
    if math.isfinite(value):
        return value
    return {"float": "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"}


def binary_to_json(value: bytes) -> Json:
    """Bytes as base64, whatever they hold."""
    return {"base64": base64.b64encode(value).decode()}


def bytes_to_json(value: bytes | str) -> Json:
    """Text as a string. A zero byte marks binary data that merely happens to be valid UTF-8."""
    if isinstance(value, str):
        return value
    try:
        return binary_to_json(value) if 0 in value else value.decode()
    except UnicodeDecodeError:
        return binary_to_json(value)


def widen(values: NDArray[Any]) -> NDArray[np.float64]:
    """For each float32, the float64 of fewest decimal digits that narrows back to it."""
    with np.errstate(all="ignore"):
        exact = values.astype(np.float64)
        leading = np.floor(np.log10(np.abs(exact)))
        # Dividing by an exact power of ten rounds as parsing does, and is far quicker than text.
        is_usual = (leading >= -14) & (leading <= 5)
        places = np.where(is_usual, -1 - leading, 0).astype(np.intp)
        short = exact
        for digits in (9, 8, 7, 6):
            scale = _POWERS_OF_TEN[places + digits]
            rounded = np.rint(exact * scale) / scale
            short = np.where(is_usual & (rounded.astype(np.float32) == values), rounded, short)
        if (is_rare := ~is_usual & np.isfinite(leading)).any():
            rare = values[is_rare]
            parsed = rare.astype("S24").astype(np.float64)
            # Rounding twice, through float64, can land on the neighbour.
            short[is_rare] = np.where(parsed.astype(np.float32) == rare, parsed, rare)
        return short


def array_to_json(array: NDArray[Any]) -> Json:
    """The elements as nested lists."""
    if array.dtype.kind in "biu":
        return array.tolist()
    if array.dtype.kind == "c":
        return array_to_json(np.stack([array.real, array.imag], axis=-1))
    if array.dtype != object:
        array = array if array.itemsize == 8 else widen(array.astype(np.float32, copy=False))
        if np.isfinite(array).all():
            return array.tolist()
    convert: Any = bytes_to_json if array.dtype == object else float_to_json
    items = np.fromiter(map(convert, array.ravel().tolist()), object, array.size)
    return items.reshape(array.shape).tolist()


def tensor_to_json(array: NDArray[Any]) -> Json:
    """An array with its dtype and shape. Complex numbers are pairs."""
    values = array_to_json(array) if array.size else []  # an empty one may claim any number of rows
    return {"dtype": dtype_name(array.dtype), "shape": list(array.shape), "values": values}


def column_to_json(column: Column, field: Field) -> list[Json]:
    """One JSON value for each row of a decoded column."""
    if has_any_length(field):
        return list(map(tensor_to_json, column))
    if isinstance(column, Ragged):
        is_steps = isinstance(field, Sequence)
        values = column_to_json(column.values, field.feature if is_steps else field)  # type: ignore[union-attr]
        rows = [values[a:b] for a, b in itertools.pairwise(column.row_splits.tolist())]
        return [{"steps": row} for row in rows] if is_steps else rows
    if not isinstance(field, Tensor | Raw):
        return list(array_to_json(column))
    if field.shape is None or not column.size:
        return list(map(tensor_to_json, column))
    common = {"dtype": dtype_name(column.dtype), "shape": list(field.shape)}
    return [{**common, "values": values} for values in array_to_json(column)]


def rows_to_json(
    batch: Batch, schema: Schema, length: int, absences: Absences | None = None
) -> list[dict[str, Json]]:
    """One object for each row. An absent feature has no key."""
    if not batch:
        return [{} for _ in range(length)]
    columns = [column_to_json(column, schema[name]) for name, column in batch.items()]
    rows = [dict(zip(batch, values, strict=True)) for values in zip(*columns, strict=True)]
    for name, is_absent in (absences or {}).items():
        for row in is_absent.nonzero()[0].tolist():
            del rows[row][name]
    return rows


def from_json(value: Json, field: Field | None = None) -> Any:
    """A value that `encode_example` and `write` take, given the same field or none.

    Without a field to say what they are, a tensor comes serialized and a feature list as a Ragged.
    """
    if isinstance(value, list):
        return [from_json(item, field) for item in value]
    if not isinstance(value, dict):
        return value
    match value:
        case {"base64": str(text)} if len(value) == 1:
            try:
                return base64.b64decode(text, validate=True)
            except ValueError:
                raise SchemaError(f"{text!r:.40} is not base64") from None
        case {"float": str(name)} if len(value) == 1 and name in _NOT_FINITE:
            return _NOT_FINITE[name]
        case {"dtype": str(dtype), "shape": list(shape), "values": values} if len(value) == 3:
            array = _tensor_from_json(dtype_name(dtype), shape, from_json(values))
            return array if isinstance(field, Tensor | Raw) else serialize_tensor(array)
        case {"steps": list(steps)} if len(value) == 1:
            if isinstance(field, Sequence):
                return from_json(steps, field.feature)
            return _steps_from_json(from_json(steps))
    raise SchemaError(
        f"an object with the keys {list(value)!r:.80} is not a feature value; flatten it, or use "
        'one of the forms {"base64"}, {"float"}, {"dtype", "shape", "values"} and {"steps"}'
    )


def _tensor_from_json(name: str, shape: list[Json], values: Any) -> NDArray[Any]:
    dtype = numpy_dtype(name)
    items = np.array(values, object).ravel()
    allowed = _ITEM_TYPES.get(dtype.kind, {int, float})
    try:
        if not set(map(type, items)) <= allowed or min(shape, default=0) < 0:
            raise ValueError
        if dtype.kind in "iu" and items.size:  # NumPy 1 would wrap them around
            limits = np.iinfo(dtype)
            if items.min() < limits.min or items.max() > limits.max:
                raise ValueError
        with np.errstate(over="raise"):
            if dtype.kind == "c":
                parts = np.array(items.tolist(), f"f{dtype.itemsize // 2}")
                return parts.view(dtype).reshape(shape)
            return np.array(items.tolist(), dtype).reshape(shape)
    except (ValueError, TypeError, ArithmeticError):
        raise SchemaError(f"the values do not fit a {name} tensor of shape {shape}") from None


def _steps_from_json(steps: list[Any]) -> Ragged:
    lists = [step if isinstance(step, list) else [] if step is None else [step] for step in steps]
    items = list(itertools.chain.from_iterable(lists))
    values = as_column("steps", items) if items else np.empty(0, UNTYPED)
    if not isinstance(values, np.ndarray) or values.ndim != 1:
        raise SchemaError("each step must be a value or a flat list of values, or have a schema")
    return Ragged._from_lengths(values, list(map(len, lists)))
