"""The types that describe features."""

from __future__ import annotations

import dataclasses
import math
import operator
import os
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from recmill._native import Kind
from recmill.codec.tensor import dtype_name, numpy_dtype
from recmill.errors import SchemaError, listing, near_names

KINDS = {"int64": Kind.INT64, "float32": Kind.FLOAT, "bytes": Kind.BYTES, "str": Kind.BYTES}
KIND_NAMES = {Kind.INT64: "int64", Kind.FLOAT: "float32", Kind.BYTES: "bytes"}

T = TypeVar("T")
Shape: TypeAlias = tuple[int, ...]
_ShapeLike: TypeAlias = int | Iterable[int]


def _kind(kind: object) -> str:
    name: object = {int: "int64", float: "float32"}.get(kind) if isinstance(kind, type) else None
    name = name or getattr(kind, "name", None) or getattr(kind, "__name__", kind)
    name = "bytes" if name == "string" else name
    if name not in KINDS:
        raise SchemaError(
            f"a kind must be one of {listing(KINDS)}, not {kind!r}; use Tensor for other dtypes"
        )
    return str(name)


def _shape(shape: _ShapeLike) -> Shape:
    try:
        sizes = tuple(map(operator.index, shape if isinstance(shape, Iterable) else [shape]))
        if min(sizes, default=0) >= 0 and math.prod(sizes) < 2**40:
            return sizes
    except TypeError:
        pass
    raise SchemaError(
        f"a shape must be whole numbers, none negative or vast, not {shape!r}; for rows of any "
        "length use VarLen or Raw(dtype, (-1,)), and for any shape Tensor()"
    )


def _raw_shape(shape: _ShapeLike) -> Shape:
    sizes = tuple(shape) if isinstance(shape, Iterable) else (shape,)
    if not (sizes and isinstance(sizes[0], int | np.integer) and sizes[0] == -1):
        return _shape(sizes if isinstance(shape, Iterator) else shape)
    if -1 in sizes[1:] or 0 in sizes[1:]:
        raise SchemaError(f"the sizes after a Raw's -1 must be at least 1, not {sizes[1:]}")
    return (-1, *_shape(sizes[1:]))


def _cast(cast: object, kind: str) -> bool:
    if not isinstance(cast, bool | np.bool_):
        raise TypeError(f"cast must be True or False, not {cast!r}")
    if cast and KINDS[kind] == Kind.BYTES:
        raise SchemaError(f"cast=True is for int64 and float32, not {kind}")
    return bool(cast)


class _Field:
    def _set(self, **values: object) -> None:
        for name, value in values.items():
            object.__setattr__(self, name, value)

    def __repr__(self) -> str:
        """The Python that makes this field."""
        parts, by_position = [], True
        for field in dataclasses.fields(self):  # type: ignore[arg-type]
            value = getattr(self, field.name)
            is_default = value is None or value is False
            if is_default or (value == () and not isinstance(self, Tensor | Raw)):
                by_position = False
            elif by_position and field.name not in ("default", "key", "cast"):
                parts.append(repr(value))
            else:
                parts.append(f"{field.name}={value!r}")
        return f"{type(self).__name__}({', '.join(parts)})"


@dataclass(frozen=True, repr=False)
class Fixed(_Field):
    """A feature with the same number of values in every record. A batch is `(rows, *shape)`.

    Args:
        kind: "int64", "float32", "bytes" or "str". The last two give object arrays.
        shape: The shape of one record's values. `()` is a scalar.
        default: What a record that lacks the feature gets: one value for all, or an array of the
            shape. With None, such a record is an error.
        cast: Whether to read the other numeric kind too: ints as "float32", or floats as "int64".
            A value that would change is an error.

    Raises:
        SchemaError: The kind or shape is not valid, or the default or `cast` does not fit them.

    Example:
        >>> schema = {"xy": rm.Fixed("int64", (2,)), "label": rm.Fixed("int64", default=-1)}
        >>> rm.decode_example(rm.encode_example({"xy": [3, 4]}), schema)
        {'xy': array([3, 4]), 'label': np.int64(-1)}
    """

    kind: str
    shape: Shape = ()
    default: Any = None
    _: KW_ONLY
    cast: bool = False

    def __post_init__(self) -> None:
        self._set(kind=_kind(self.kind), shape=_shape(self.shape))
        self._set(cast=_cast(self.cast, self.kind))
        if self.default is not None:
            values = self._checked_default()
            self._set(default=tuple(values.ravel().tolist()) if values.ndim else values.item())

    def _checked_default(self) -> NDArray[Any]:
        is_text = KINDS[self.kind] == Kind.BYTES
        values = np.asarray(self.default, object if is_text else None)
        if is_text:
            fits = all(isinstance(value, bytes | str) for value in values.flat)
        else:
            fits = values.dtype.kind in "biuf"
            with np.errstate(all="ignore"):
                fits = fits and (self.kind != "int64" or (values.astype(np.int64) == values).all())
        if not fits or (values.ndim and values.size != math.prod(self.shape)):
            raise SchemaError(
                f"the default {self.default!r} does not fit {self.kind} of shape {self.shape}"
            )
        return values if is_text else values.astype(np.int64 if self.kind == "int64" else float)

    def _fill(self) -> list[bytes] | None:
        if self.default is None:
            return None
        values = np.empty(math.prod(self.shape), numpy_dtype(self.kind))
        values[:] = self.default if values.dtype != object else np.array(self.default, object)
        if values.dtype != object:
            return [values.tobytes()]
        return [value.encode() if isinstance(value, str) else value for value in values]


@dataclass(frozen=True, repr=False)
class VarLen(_Field):
    """A feature with any number of values. A batch is a Ragged, and an absent feature is empty.

    Args:
        kind: "int64", "float32", "bytes" or "str".
        shape: Groups the values into blocks of this shape, such as `(4,)` for boxes.
        cast: Whether to read the other numeric kind too: ints as "float32", or floats as "int64".
            A value that would change is an error.

    Raises:
        SchemaError: The kind is not valid or not one to cast, or the shape has a size below 1.

    Example:
        >>> _ = rm.write("a.tfrecord", [{"ids": [7, 8]}, {"ids": [9]}])
        >>> list(rm.open("a.tfrecord", {"ids": rm.VarLen("int64")}).batch(2))
        [{'ids': Ragged([[7, 8], [9]], dtype=int64)}]
    """

    kind: str
    shape: Shape = ()
    _: KW_ONLY
    cast: bool = False

    def __post_init__(self) -> None:
        self._set(kind=_kind(self.kind), shape=_shape(self.shape))
        self._set(cast=_cast(self.cast, self.kind))
        if 0 in self.shape:
            raise SchemaError(f"the inner shape of a VarLen cannot be empty, as {self.shape} is")


@dataclass(frozen=True, repr=False)
class Tensor(_Field):
    """A feature that holds a `tf.io.serialize_tensor` payload, which keeps its dtype and shape.

    Args:
        dtype: The dtype that every record has, such as "float64". None accepts any.
        shape: The shape that every record has. With it, a batch is a dense array. Without, it is
            an object array of arrays.

    Raises:
        SchemaError: The dtype or shape is not valid.

    Example:
        >>> schema = {"x": rm.Tensor("float64", (2,))}  # a float list would narrow to float32
        >>> rm.decode_example(rm.encode_example({"x": [0.1, 0.2]}, schema=schema), schema)
        {'x': array([0.1, 0.2])}
    """

    dtype: str | None = None
    shape: Shape | None = None

    def __post_init__(self) -> None:
        self._set(
            dtype=None if self.dtype is None else dtype_name(self.dtype),
            shape=None if self.shape is None else _shape(self.shape),
        )


@dataclass(frozen=True, repr=False)
class Raw(_Field):
    """An array's bare little-endian bytes, as `tobytes()` gives and `tf.io.decode_raw` reads.

    Args:
        dtype: The dtype of the numbers, such as "uint8".
        shape: The shape of one record's array. A batch is `(rows, *shape)`. A first size of -1
            takes any length: then a batch is a Ragged, and an absent feature is empty.

    Raises:
        SchemaError: The dtype is not one of little-endian numbers, or the shape is not valid.

    Example:
        >>> record = rm.encode_example({"image": bytes([1, 2, 3, 4])})
        >>> rm.decode_example(record, {"image": rm.Raw("uint8", (2, 2))})["image"].tolist()
        [[1, 2], [3, 4]]
        >>> rm.decode_example(record, {"image": rm.Raw("int16", (-1,))})
        {'image': array([ 513, 1027], dtype=int16)}
    """

    dtype: str
    shape: Shape

    def __post_init__(self) -> None:
        given: Any = self.dtype
        is_big_endian = (
            given.startswith(">")
            if isinstance(given, str)
            else getattr(given, "byteorder", "") == ">"
        )
        self._set(dtype=dtype_name(given), shape=_raw_shape(self.shape))
        if self.dtype == "bytes" or is_big_endian:
            raise SchemaError(f"Raw holds little-endian numbers, not {given!r}; use Fixed('bytes')")


@dataclass(frozen=True, repr=False)
class Sequence(_Field):
    """A SequenceExample's feature list. A batch is a Ragged of steps, and an absent list is empty.

    Args:
        feature: The field of each step: a Fixed, VarLen, Tensor or Raw.
        key: The list's name in the file, for when the context has a feature of the same name.

    Raises:
        SchemaError: `feature` is not such a field.

    Example:
        >>> schema = {"moves": rm.Sequence(rm.Fixed("str"))}
        >>> _ = rm.write("a.tfrecord", [{"moves": ["up", "down"]}, {"moves": ["up"]}], schema)
        >>> list(rm.open("a.tfrecord", schema).batch(2))
        [{'moves': Ragged([['up', 'down'], ['up']], dtype=object)}]
    """

    feature: Fixed | VarLen | Tensor | Raw
    _: KW_ONLY
    key: str | None = None

    def __post_init__(self) -> None:
        feature = _as_field(self.feature, is_step=True)
        if isinstance(feature, Sequence):
            raise SchemaError("a Sequence cannot hold a Sequence; use Sequence(VarLen(...))")
        self._set(feature=feature)


StepField: TypeAlias = Fixed | VarLen | Tensor | Raw
Field: TypeAlias = StepField | Sequence
Schema: TypeAlias = dict[str, Field]
SchemaLike: TypeAlias = Mapping[str, Any] | str | os.PathLike[str]


def has_any_length(field: Field) -> bool:
    """Whether this is a Raw whose first size is -1."""
    return isinstance(field, Raw) and field.shape[:1] == (-1,)


def step_of(field: Field) -> StepField:
    """The field of each step of a Sequence. Any other field is its own."""
    return field.feature if isinstance(field, Sequence) else field


def with_kind(found: Field, kind: str) -> Field:
    """The same field, of another kind of number."""
    if isinstance(found, Sequence):
        return Sequence(with_kind(found.feature, kind), key=found.key)  # type: ignore[arg-type]
    return type(found)(kind, found.shape) if isinstance(found, Fixed | VarLen) else found


def is_cast(field: Field) -> bool:
    """Whether this field, or each step of it, reads both numeric kinds."""
    step = step_of(field)
    return isinstance(step, Fixed | VarLen) and step.cast


def check_schema(
    given: Mapping[str, Any], list_keys: Callable[[], Container[str]] = tuple
) -> Schema:
    """Checks a schema, and translates TensorFlow's feature specs.

    Some of those serve both for features and for feature lists; `list_keys` then says which keys
    the data holds as lists.
    """
    if not isinstance(given, Mapping):
        raise TypeError(f"a schema is a dict of fields or a saved one's path, not {given!r:.60}")
    schema: Schema = {}
    for name, spec in zip(map(as_text_name, given), given.values(), strict=True):
        if not isinstance(name, str):
            raise SchemaError(f"feature names must be text, not {name!r}")
        if name in schema:
            raise SchemaError(
                f"feature {name!r} is given twice, as text and as bytes", feature=name
            )
        try:
            if _may_be_list(spec) and name in list_keys():
                schema[name] = Sequence(spec)
            else:
                schema[name] = _as_field(spec, is_step=False)
        except SchemaError as error:
            raise SchemaError(f"feature {name!r}: {error.cause}", feature=name) from None
    return schema


def required_lists(given: SchemaLike | None) -> frozenset[str]:
    """The feature lists that TensorFlow's specs require. A Sequence itself may be absent."""
    specs = given.items() if isinstance(given, Mapping) else ()
    return frozenset(
        as_text_name(name)
        for name, spec in specs
        if type(spec).__name__ == "FixedLenSequenceFeature" and not spec.allow_missing
    )


def as_text_name(name: T) -> T:
    """Bytes name the feature that they spell, as in CIFAR's pickles. Anything else is kept."""
    return cast(T, name.decode("utf-8", "surrogateescape")) if isinstance(name, bytes) else name


def as_names(argument: str, names: Iterable[str]) -> list[str]:
    """A list of feature names, without repeats. A lone name is a list of one."""
    listed = [names] if isinstance(names, str | bytes) else names
    names = list(dict.fromkeys(map(as_text_name, listed)))
    if not all(isinstance(name, str) for name in names):
        raise TypeError(f"{argument} must be a list of names, not {names!r}")
    return names


def pick_columns(schema: Mapping[str, T], columns: Iterable[str], remedy: str = "") -> dict[str, T]:
    """The part of a schema, or of any dict of features, that `columns` name."""
    for name in columns:
        if name not in schema:
            raise SchemaError(
                f"there is no feature {name!r}: {near_names(name, schema)}{remedy}", feature=name
            )
    return {name: schema[name] for name in columns}


def steps_name(key: str, taken: Container[str]) -> str:
    """A name for a feature list that is not its key, nor one of those `taken`."""
    while (key := f"{key}:steps") in taken:
        pass
    return key


def displaced_lists(context: Collection[str], lists: Collection[str]) -> dict[str, str]:
    """The column of each feature list whose key the context has too. No two get one name."""
    names = {key: key for key in sorted(lists) if key in context}
    taken = {*context, *lists} if names else set()
    for key in names:
        names[key] = steps_name(key, taken)
        taken.add(names[key])
    return names


def _may_be_list(spec: object) -> bool:
    is_var_len = type(spec).__name__ in ("VarLenFeature", "RaggedFeature")
    return is_var_len or bool(getattr(spec, "allow_missing", False))


def _as_field(spec: Any, is_step: bool) -> Field:
    if isinstance(spec, Fixed | VarLen | Tensor | Raw | Sequence):
        return spec
    match type(spec).__name__:
        case "FixedLenFeature":
            return Fixed(spec.dtype, spec.shape, spec.default_value)
        case "FixedLenSequenceFeature" if is_step:
            return Fixed(spec.dtype, spec.shape)
        case "FixedLenSequenceFeature":
            # Without allow_missing, TensorFlow takes this spec for feature lists only.
            return VarLen(spec.dtype, spec.shape) if spec.allow_missing else Sequence(spec)
        case "RaggedFeature" if spec.partitions or spec.value_key:
            raise SchemaError(
                "a RaggedFeature with value_key or partitions is not supported; read its parts as "
                "VarLen features"
            )
        case "VarLenFeature" | "RaggedFeature":
            return VarLen(spec.dtype)
    raise SchemaError(
        "expected Fixed, VarLen, Tensor, Raw, Sequence or a TensorFlow feature spec, found "
        f"{spec!r}"
    )


def with_stand_in(field: Field) -> Field:
    """A field that decodes a record without the feature, and reports the row as absent."""
    if isinstance(field, Tensor | Raw):
        return Fixed("bytes", default=b"")
    if isinstance(field, Fixed):
        return dataclasses.replace(field, default=0 if field.kind in ("int64", "float32") else b"")
    return field
