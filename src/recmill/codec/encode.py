"""Columns and dicts to records."""

import functools
import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np

from recmill import _native
from recmill._native import Kind, Spans
from recmill.codec.absence import Nullable
from recmill.codec.columns import (
    UNTYPED,
    AnyColumn,
    as_column,
    as_name,
    as_payload,
    feature_error,
    field_of,
)
from recmill.codec.faults import explain_fault
from recmill.codec.flatten import Flat, flatten
from recmill.codec.kinds import Kinds, KindTracker, first_kinds, stored_kind, watched_name
from recmill.codec.ragged import Ragged
from recmill.codec.schema import (
    KIND_NAMES,
    Field,
    Fixed,
    Raw,
    Schema,
    Sequence,
    Tensor,
    has_any_length,
)
from recmill.errors import Place, near_names

_LARGE_BYTES = 16 << 10
_MOST_WATCHED_KEYS = 100_000  # as in the kernel
_PLAIN_TYPES = {"int64": int, "float32": float, "bytes": bytes, "str": str}


def key_of(name: str, field: Field | None) -> str:
    """The name that a column has in the file."""
    return field.key if isinstance(field, Sequence) and field.key is not None else name


def _require_features(schema: Schema, names: Mapping[str, object]) -> None:
    for name, field in schema.items():
        lacks_default = isinstance(field, Fixed) and field.default is None
        is_array = isinstance(field, Tensor | Raw) and not has_any_length(field)
        if (lacks_default or is_array) and name not in names:
            near = near_names(name, names)
            raise feature_error(name, f"is in the schema but not in the data, where {near}")


class ColumnEncoder:
    """Encodes any range of rows of some columns. Threads can share it.

    Columns that the schema leaves out are written by their dtype and shape.
    """

    def __init__(self, columns: Mapping[str, AnyColumn], schema: Schema | None = None) -> None:
        self._columns = columns
        self._declared = schema or {}
        _require_features(self._declared, columns)
        self.fields = {
            name: self._declared.get(name) or field_of(name, column)
            for name, column in columns.items()
        }

    def columns(self, start: int, stop: int) -> dict[str, AnyColumn]:
        """Some rows of the columns that it was given."""
        return {name: column[start:stop] for name, column in self._columns.items()}

    def kinds(self) -> Kinds:
        """The kind of each column."""
        return {name: self._kind_of(name) for name in self._columns}

    def _kind_of(self, name: str) -> str | None:
        """The kind that a column is stored as; None if it has no values to tell by."""
        column, field = self._columns[name], self.fields[name]
        if (column.values if isinstance(column, Nullable) else column).dtype == UNTYPED:
            return None
        return stored_kind(field)

    def encode(self, start: int, stop: int) -> Spans:
        """One record for each row."""
        kernel = _native.Encoder()
        for name, whole in self._columns.items():
            column, field = whole[start:stop], self.fields[name]
            values = column.values if isinstance(column, Nullable) else column
            flat = flatten(name, values, field, name in self._declared)
            splits, steps, present = flat.splits, flat.steps, None
            if isinstance(column, Nullable):
                present = np.ascontiguousarray(column.present)
                if steps is not None:
                    steps = steps[column.ranks]
                else:
                    splits = column.ranks * flat.width if splits is None else splits[column.ranks]
            key = key_of(name, field)
            kernel.add(key, flat.kind, flat.values, flat.width, splits, steps, present, flat.prefix)
        try:
            return kernel.encode(0, stop - start)
        except _native.Fault as fault:
            raise explain_fault(fault, lambda row: Place(record=start + row)) from None


class RowEncoder:
    """Collects records, encoding each dict at once: its arrays may be reused afterwards.

    For a part of an output, give a `tracker`: it gets each feature's kind.
    """

    def __init__(self, schema: Schema | None = None, tracker: KindTracker | None = None) -> None:
        self._schema = schema
        self.tracker = tracker or KindTracker()
        self._known_keys: set[object] | None = set() if tracker else None
        simplify = functools.partial(_simplify_and_track, self.tracker)
        self._kernel = _native.RowEncoder(simplify, tries_dicts=not (schema or tracker))
        self.take, self.try_add = self._kernel.take, self._kernel.try_add

    def set_try_limit(self, limit: int) -> None:
        """Lets `try_add` take the plainest records while under `limit` bytes would be held.

        It is quicker than `add` and needs no lock. Where it returns False, it has added nothing.
        """
        self._kernel.try_limit = limit

    def add(self, record: object) -> int:
        """Adds bytes-like, text or a dict. Returns how many bytes are held."""
        if type(record) is bytes:
            return self._kernel.add_record(record)
        if type(record) is dict or isinstance(record, Mapping):  # the first test is the quicker
            row = self._declared(record) if self._schema else record
            try:
                held = self._kernel.add(row if type(row) is dict else dict(row))
            except _native.Fault as fault:
                raise explain_fault(fault) from None
            if self._known_keys is not None and not self._known_keys.issuperset(row):
                self._note_new_keys(row, self._known_keys)
            return held
        if isinstance(record, str):
            return self._kernel.add_record(record.encode())
        return self._kernel.add_record(as_payload(record))

    def warn_of_mixed_kinds(self) -> None:
        """Such a file is valid, but no schema reads it."""
        self.tracker.mixed |= dict.fromkeys(self._kernel.mixed_keys())
        self.tracker.warn("records")

    def _note_new_keys(self, row: Mapping[Any, Any], known: set[object]) -> None:
        """The kernel tells which keys are mixed but not their kinds, so each is encoded once."""
        for key, value in row.items():
            if value is None or key in known or (type(value) is list and not value):
                continue
            kernel = _native.RowEncoder(_simplify)
            kernel.add({key: value})
            if kinds := first_kinds(kernel.take()):
                self.tracker.note(kinds)
                known.add(key)
        if len(known) >= _MOST_WATCHED_KEYS:
            self._known_keys = None

    def _declared(self, record: Mapping[Any, Any]) -> dict[str | bytes, object]:
        assert self._schema is not None
        named = {as_name(key): value for key, value in record.items()}
        _require_features(self._schema, named)
        row: dict[str | bytes, object] = {}
        for name, value in named.items():
            field = self._schema.get(name)
            scalar_kind = field.kind if isinstance(field, Fixed) and not field.shape else ""
            if field is None or value is None or type(value) is _PLAIN_TYPES.get(scalar_kind):
                row[name] = value
                continue
            key = key_of(name, field)
            # As bytes, a list's key does not collide with the same key in the context.
            row[key if key == name else key.encode()] = _Simple(_simplify(name, value, field))
        return row


class _Simple:
    """A value that needs no more simplifying."""

    def __init__(self, value: object) -> None:
        self.value = value


def _simplify_and_track(tracker: KindTracker, key: object, value: object) -> object:
    """The kernel watches the kinds of features, but not those of feature lists."""
    if isinstance(value, _Simple):  # its kind is the schema's
        return value.value
    simple = _simplify(key, value)
    if type(simple) is tuple and simple:
        step = simple[0]
        kind = KIND_NAMES.get(step) if isinstance(step, Kind) else getattr(step, "dtype", "bytes")
        tracker.note({watched_name(as_name(key), is_list=True): kind and str(kind)})
    return simple


def _simplify(key: object, value: object, declared: Field | None = None) -> object:
    """One row's value in a form that the row kernel takes."""
    if isinstance(value, _Simple):
        return value.value
    name = as_name(key)
    is_steps = type(value) is np.ndarray and value.dtype == object and value.ndim > 0
    column = as_column(name, [value.tolist() if is_steps else value])  # type: ignore[attr-defined]
    if isinstance(column, Nullable):
        return None
    field = declared or field_of(name, column)
    if isinstance(field, Sequence) and not declared and not isinstance(value, Ragged):
        remedy = "pass an rm.Ragged, or a schema with Sequence(VarLen(...))"
        raise feature_error(name, f"has lists of unequal length; {remedy}")
    flat = flatten(name, column, field, declared is not None)
    features = _features(flat, 1 if flat.steps is None else int(flat.steps[-1]))
    return features[0] if flat.steps is None else tuple(features)


def _features(flat: Flat, count: int) -> list[object]:
    values: Any = flat.values
    if isinstance(values, Spans):
        if count == len(values) == 1 and values.nbytes >= _LARGE_BYTES:  # spares two copies
            return [Spans.concat([Spans.from_objects([flat.prefix or b""]), values])]
        values = flat.strings()
    pairs = itertools.pairwise(flat.bounds(count).tolist())
    return [values[start:stop] if stop > start else Kind(flat.kind) for start, stop in pairs]
