"""Records to batches."""

import functools
import math
from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np

from recmill import _native, remedies, settings
from recmill.aliases import Batch, BytesLike, Int64s, Row
from recmill.codec.absence import Absences, mask_of
from recmill.codec.batch import Column
from recmill.codec.borrowed import BorrowedRows
from recmill.codec.faults import explain_fault
from recmill.codec.ragged import Ragged
from recmill.codec.schema import (
    KINDS,
    Field,
    Fixed,
    Raw,
    Schema,
    Sequence,
    StepField,
    Tensor,
    has_any_length,
    is_cast,
    step_of,
    with_stand_in,
)
from recmill.codec.tensor import list_tensors, numpy_dtype, stack_tensors
from recmill.errors import Place, SchemaError, near_names, warn
from recmill.properties import cached_property
from recmill.tfrecord.records import Records

_INFERRED = (
    '. The schema was inferred from a sample: pass infer="all", or your own schema='
    + remedies.OVERRIDE_ONE.python
)
_IF_OPTIONAL = "if it is optional, declare it as rm.Sequence(...)"

_Layout: TypeAlias = tuple[Any, Any, Any]  # a column's splits, its steps' splits, its absent rows
_FLAT: _Layout = None, None, None

_spelling = functools.lru_cache(256)(repr)  # most fields of a wide schema are alike


class Decoder:
    """Decodes records by one schema. Threads can share it.

    With `closed`, a feature outside the schema is an error, so that none goes unnoticed. A record
    that lacks one of the `required` feature lists gets a warning. Errors say so if the schema
    was `inferred` from a sample, but not those about the `overridden` keys.
    """

    def __init__(
        self,
        schema: Schema,
        closed: bool = False,
        inferred: bool = False,
        max_bytes: int | None = None,
        overridden: Iterable[str] = (),
        required: Iterable[str] = (),
    ) -> None:
        self.schema = schema
        self._required = sorted(required)
        self._unwarned = {list(schema).index(name): name for name in self._required}
        self._is_inferred, self.max_bytes = inferred, settings.max_record_bytes(max_bytes)
        self._overridden = tuple(sorted(overridden))
        self.options = closed, inferred, self.max_bytes, self._overridden
        # Equal for decoders that give the same columns and the same errors.
        spelt = sorted((name, _spelling(each)) for name, each in schema.items())
        self.identity = repr((spelt, self.options, self._required))
        specs = [_column_spec(*item) for item in schema.items()]
        casts = [number for number, field in enumerate(schema.values()) if is_cast(field)]
        self._kernel = _native.Decoder(specs, closed, casts)
        self._names = dict.fromkeys(schema)
        # Number scalars, the usual columns, come from the kernel finished.
        self._unfinished = [
            (number, name, field)
            for number, (name, field) in enumerate(schema.items())
            if not isinstance(field, Fixed) or field.shape or field.kind not in ("int64", "float32")
        ]
        self._string_scalars = {
            number: field.kind == "str"
            for number, _, field in self._unfinished
            if isinstance(field, Fixed) and not field.shape
        }

    def __reduce__(self) -> tuple[type["Decoder"], tuple[object, ...]]:
        return Decoder, (self.schema, *self.options, self._required)

    def decode(self, records: Records, borrowed: str | None = None) -> Batch:
        """One row for each record. If `borrowed` has one byte string a row, they stay in place."""
        return self._finish(*self._decode_values(records), records, borrowed)

    def decode_for_slicing(self, records: Records) -> Batch:
        """As `decode`, but short strings become objects only in `slice_batch`."""
        return self._finish(*self._decode_values(records, packs_strings=True), records)

    def decode_with_absences(self, records: Records) -> tuple[Batch, Absences]:
        """Also says which rows lack which features."""
        batch, layouts = self._decode_values(records)
        names, count = list(batch), len(records)
        absences = {
            names[n]: mask_of(at, count) for n, (*_, at) in layouts.items() if at is not None
        }
        return self._finish(batch, layouts, records), absences

    @cached_property
    def lenient(self) -> "Decoder":
        """The same, but any Fixed feature may be absent."""
        fixed = {n: with_stand_in(f) for n, f in self.schema.items() if isinstance(f, Fixed)}
        return Decoder(self.schema | fixed, *self.options)

    def run_kernel(self, records: Records) -> list[Any]:
        """For each column: its values, their splits, its steps' splits and its absent rows."""
        batch, layouts = self._decode_values(records)
        return [(each, *layouts.get(number, _FLAT)) for number, each in enumerate(batch.values())]

    def _decode_values(
        self, records: Records, packs_strings: bool = False
    ) -> tuple[Batch, dict[int, _Layout]]:
        packed = self._string_scalars if packs_strings else {}
        try:
            return self._kernel.decode_named(records.spans, self._names, packed)
        except _native.Fault as fault:
            problem, row, key = fault.args[:3]
            more = ""
            if problem == "missing":
                more = f" (in this record, {near_names(key, _keys_of(records, row))})"
            if problem not in ("malformed", "foreign"):
                more += self._note_on_inference(key)
            raise explain_fault(fault, records.locate, more=more) from None
        except MemoryError:  # the kernel makes room for a Fixed column before it reads a record
            self._refuse_vast_shapes(records)
            raise

    def _refuse_vast_shapes(self, records: Records) -> None:
        sizes = records.spans.sizes()
        for name, field in self.schema.items():
            if isinstance(field, Fixed) and field.default is None:
                count = math.prod(field.shape)
                for row in (sizes < count).nonzero()[0][:1].tolist():
                    cause = (
                        f"feature {name!r} should have {count} values, but the whole record has "
                        f"{sizes[row]} bytes; check its shape, {field.shape}"
                    )
                    error = SchemaError(cause, records.locate(row), name, kind="count")
                    error.row = row
                    raise error from None

    def _note_on_inference(self, key: str) -> str:
        return _INFERRED if self._is_inferred and key not in self._overridden else ""

    def _finish(
        self,
        batch: Batch,
        layouts: dict[int, _Layout],
        records: Records,
        borrowed: str | None = None,
    ) -> Batch:
        if self._unwarned:
            self._warn_of_absent_lists(layouts, records)
        for number, name, field in self._unfinished:
            values, (splits, steps, _) = batch[name], layouts.get(number, _FLAT)
            if isinstance(values, _native.ShortStrings):
                continue
            if name == borrowed and self._string_scalars.get(number) is False:
                batch[name] = BorrowedRows(values, (), np.dtype(object))
                continue
            step_field = step_of(field)
            count = len(records) if steps is None else int(steps[-1])
            try:
                column = shape_values(step_field, values, splits, count, self.max_bytes)
            except _native.Fault as fault:
                row_of = functools.partial(row_of_value, step_field, splits, steps)
                more = "" if fault.args[0] == "tensor_limit" else self._note_on_inference(name)
                raise explain_fault(fault, records.locate, name, step_field, more, row_of) from None
            batch[name] = column if steps is None else Ragged._trusted(column, steps)
        return batch

    def _warn_of_absent_lists(self, layouts: dict[int, _Layout], records: Records) -> None:
        for number in list(self._unwarned):
            rows = layouts.get(number, _FLAT)[2]
            if rows is not None and (name := self._unwarned.pop(number, None)) is not None:
                warn(
                    f"{records.locate(int(rows[0]))}: the feature list {name!r} is required "
                    f"(allow_missing=False) but absent, and reads as empty; {_IF_OPTIONAL}"
                )


def absent_list_error(name: str, keys: Iterable[str], where: str, place: Place) -> SchemaError:
    """The error for a required feature list that is not among the `keys`."""
    return SchemaError(
        f"the feature list {name!r} is required (allow_missing=False) but absent from {where}: "
        f"{near_names(name, keys)}; {_IF_OPTIONAL}",
        place,
        name,
    )


def _column_spec(
    name: str, field: Field
) -> tuple[str, bool, _native.Kind, bool, int, list[bytes] | None]:
    in_lists = isinstance(field, Sequence)
    if isinstance(field, Sequence):
        name, field = name if field.key is None else field.key, field.feature
    if isinstance(field, Tensor | Raw):
        return name, in_lists, _native.Kind.BYTES, True, 1, [b""] if has_any_length(field) else None
    fill = field._fill() if isinstance(field, Fixed) else None
    return name, in_lists, KINDS[field.kind], isinstance(field, Fixed), math.prod(field.shape), fill


def shape_values(
    field: StepField, values: Any, splits: Int64s, count: int, max_bytes: int
) -> Column:
    """The column for what the kernel decoded."""
    if isinstance(field, Tensor):
        if field.shape is None:
            return list_tensors(values, field.dtype, max_bytes)
        return stack_tensors(values, field.dtype, field.shape, max_bytes)
    if isinstance(field, Raw):
        if has_any_length(field):
            return _raw_lists(field, values)
        dtype = numpy_dtype(field.dtype)
        data = values.join_column(dtype.itemsize * math.prod(field.shape))
        return np.asarray(data).view(dtype).reshape(count, *field.shape)
    is_strings = isinstance(values, _native.Spans)
    array = values.to_object_array(field.kind == "str") if is_strings else values
    if isinstance(field, Fixed):
        return np.asarray(array).reshape(count, *field.shape)
    if field.shape:
        array, splits = array.reshape(-1, *field.shape), splits // math.prod(field.shape)
    return Ragged._trusted(array, splits)


def _raw_lists(field: Raw, values: _native.Spans) -> Ragged:
    dtype, block = numpy_dtype(field.dtype), field.shape[1:]
    size, sizes = dtype.itemsize * math.prod(block), values.sizes()
    lengths, rests = np.divmod(sizes, size)
    for row in rests.nonzero()[0][:1].tolist():
        raise _native.Fault("raw_multiple", row, "", size, int(sizes[row]))
    return Ragged._from_lengths(values.join_column().view(dtype).reshape(-1, *block), lengths)


def row_of_value(field: StepField, splits: Int64s | None, steps: Int64s | None, value: int) -> int:
    """The row that holds one of a column's values.

    With splits of 0, 2 and 5, value 3 is in row 1.
    """
    row = value // max(math.prod(field.shape), 1) if isinstance(field, Fixed) else value
    for bounds in (splits, steps):
        if bounds is not None:
            row = int(bounds.searchsorted(row, "right")) - 1
    return row


def _keys_of(records: Records, row: int) -> list[str]:
    try:
        features, lists = read_row(records.spans.slice(row, row + 1).to_list()[0])
        return [*(name for name, values in features.items() if values is not None), *lists]
    except SchemaError:
        return []


def read_row(record: BytesLike, max_features: int | None = None) -> tuple[Row, Row]:
    """One record's features, and its feature lists, with no schema."""
    try:
        features, lists = _native.read_row(record, settings.max_features(max_features))
    except _native.Fault as fault:
        raise explain_fault(fault) from None
    return features, lists
