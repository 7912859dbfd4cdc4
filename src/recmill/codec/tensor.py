"""Serialized tensors, as `tf.io.serialize_tensor` writes them."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from recmill import _native, settings
from recmill.codec.batch import object_array
from recmill.errors import SchemaError, listing

TensorType: TypeAlias = tuple[int, list[int] | None]  # a dtype code, and a shape if all agree

DTYPE_CODES = {
    "float32": 1, "float64": 2, "int32": 3, "uint8": 4, "int16": 5, "int8": 6, "bytes": 7,
    "complex64": 8, "int64": 9, "bool": 10, "bfloat16": 14, "uint16": 17, "complex128": 18,
    "float16": 19, "uint32": 22, "uint64": 23,
}  # fmt: skip
DTYPE_NAMES = {code: name for name, code in DTYPE_CODES.items()}


def dtype_name(dtype: object) -> str:
    """The name of a NumPy or TensorFlow dtype that a tensor can have."""
    name = dtype if isinstance(dtype, str) else getattr(dtype, "name", None)
    if name not in DTYPE_CODES and name not in ("string", "str"):
        try:
            resolved = np.dtype(dtype)  # type: ignore[call-overload]
            name = "bytes" if resolved.kind in "OSUT" else resolved.name
        except TypeError:
            pass
    name = "bytes" if name in ("string", "str") else name
    if name not in DTYPE_CODES:
        raise SchemaError(
            f"a tensor's dtype must be one of {listing(DTYPE_CODES, 20)}, not {dtype!r}"
        )
    return str(name)


def numpy_dtype(name: str) -> np.dtype[Any]:
    """The dtype of the arrays that hold a kind or a tensor dtype."""
    dtype: DTypeLike = name
    if name == "bfloat16":
        dtype = settings.require("ml_dtypes", "bfloat16").bfloat16
    return np.dtype(object if name in ("bytes", "str") else dtype)


def _varint(number: int) -> bytes:
    encoded = bytearray()
    while number >= 0x80:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes(encoded) + bytes([number])


def _field(tag: bytes, body: bytes) -> bytes:
    return tag + _varint(len(body)) + body


def tensor_header(dtype: str, shape: tuple[int, ...], content_bytes: int) -> bytes:
    """All that goes before a tensor's raw content."""
    dimensions = (_field(b"\x12", b"\x08" + _varint(size) if size else b"") for size in shape)
    header = bytes([0x08, DTYPE_CODES[dtype]]) + _field(b"\x12", b"".join(dimensions))
    return header + b"\x22" + _varint(content_bytes) if content_bytes else header


def raw_bytes(array: NDArray[Any]) -> NDArray[np.uint8]:
    """The elements in row-major order, little-endian; a view if they already lie so."""
    if array.dtype.byteorder == ">":
        array = array.astype(array.dtype.newbyteorder("<"))
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def serialize_tensor(array: NDArray[Any]) -> bytes:
    """The same bytes as TensorFlow's."""
    dtype = dtype_name(array.dtype)
    if dtype != "bytes":
        return b"".join([tensor_header(dtype, array.shape, array.nbytes), raw_bytes(array).data])
    strings = _native.Spans.from_objects(array.ravel().tolist()).to_list()
    return tensor_header(dtype, array.shape, 0) + b"".join(_field(b"\x42", s) for s in strings)


def stack_tensors(
    messages: _native.Spans, dtype: str | None, shape: tuple[int, ...] | None, max_bytes: int
) -> NDArray[Any]:
    """Tensors of one dtype and shape as one array. Bad ones raise a native Fault."""
    code, found, data = _native.stack_tensors(
        messages, DTYPE_CODES.get(dtype or "", 0), shape, max_bytes
    )
    if isinstance(data, _native.Spans):
        return data.to_object_array().reshape(len(messages), *found)
    dtype = DTYPE_NAMES.get(code, "float32")
    return np.asarray(data).view(numpy_dtype(dtype)).reshape(len(messages), *found)


def list_tensors(messages: _native.Spans, dtype: str | None, max_bytes: int) -> NDArray[np.object_]:
    """Tensors of any shapes as an array of arrays."""
    tensors = []
    for row in range(len(messages)):
        try:
            stacked = stack_tensors(messages.slice(row, row + 1), dtype, None, max_bytes)
            tensors.append(stacked[0, ...])
        except _native.Fault as fault:
            raise _native.Fault(fault.args[0], row, *fault.args[2:]) from None
    return object_array(tensors)


def join_tensor_types(one: TensorType | None, other: TensorType | None) -> TensorType | None:
    """The type of the values of both. None stands for any that are not tensors of one dtype."""
    if not one or not other or one[0] != other[0]:
        return None
    return one if one == other else (one[0], None)
