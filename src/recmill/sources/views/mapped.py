"""The rows that a user's function makes of another source's."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from recmill.aliases import Batch, Int64s, Stream
from recmill.codec import schema as fields
from recmill.codec.absence import Absences
from recmill.codec.batch import Column, rows_of, take_column
from recmill.codec.column_types import (
    ColumnType,
    empty_batch,
    empty_column,
    field_of_type,
    type_of_column,
    types_of_schema,
)
from recmill.codec.columns import as_columns, as_name, field_of, typed
from recmill.codec.fitting import as_ragged, dtypes_in, fit_column, list_rows, whole_column
from recmill.codec.ragged import Ragged
from recmill.codec.schema import Schema
from recmill.errors import ArgumentError, SchemaError, listing
from recmill.sources.rows import Derived, Rows, join_rows
from recmill.sources.source import LengthQuery, Source
from recmill.threads import Lazy, closed_after

_SAMPLED_ROWS, _SAMPLED_BYTES = 64, 32 << 20


@dataclass(frozen=True)
class _Forms:
    """What the function's results look like."""

    types: dict[str, ColumnType]
    # For a list, the inputs that were as long in every sampled row.
    as_long: dict[str, list[str]] = field(default_factory=dict)
    # Those of the sampled values. There may be several, as in rows of 1 and 0.5.
    dtypes: dict[str, set[str | None]] = field(default_factory=dict)


class _Returned(NamedTuple):
    values: Any  # a column, or with `per_row` a list of values
    as_returned: Any


class Mapped(Source):
    """With a `schema`, results are converted to it. Otherwise they must be like the first ones."""

    def __init__(
        self,
        parent: Source,
        function: Callable[[Any], Any],
        columns: list[str] | None,
        per_row: bool,
        schema: Schema | None,
    ) -> None:
        self.parents = (parent,)
        self._function, self._columns, self._per_row = function, columns, per_row
        self._schema = schema
        self._input, self._forms = Lazy(self._narrow), Lazy(self._find_forms)

    def _narrow(self) -> Source:
        parent = self.parents[0]
        return parent if self._columns is None else parent.with_columns(self._columns)

    def __len__(self) -> int:
        return len(self.parents[0])

    def fetch(self, positions: Int64s, epoch: int) -> Rows:
        return self._mapped(self._input().fetch(positions, epoch))

    def stream(self, epoch: int, start: int = 0, stop: int | None = None) -> Stream[Rows]:
        return self._over(self._input().stream(epoch, start, stop))

    def first_stored(self) -> Stream[Rows]:
        return self._over(self._input().first_stored())

    def _over(self, chunks: Stream[Rows]) -> Stream[Rows]:
        with closed_after(chunks):
            for rows in chunks:
                yield self._mapped(rows)

    def _mapped(self, rows: Rows) -> Rows:
        self._forms()  # now, or a fault in the first rows would be blamed on these
        return _MappedRows(self.apply, [rows])

    def title(self) -> str:
        return f"map({getattr(self._function, '__name__', type(self._function).__name__)})"

    def identity(self) -> object:
        return self.parents[0].identity()

    def block_starts(self, block_bytes: int) -> Int64s:
        return self.parents[0].block_starts(block_bytes)

    def list_lengths(self, query: LengthQuery) -> Int64s:
        for source in (self._input(), self.parents[0]) if query.survives_map else ():
            if stored := query.columns_of(source):
                # A list that the function cuts into vectors has more values than steps.
                as_long = self._forms().as_long.get(query.columns_of(self)[0], ())
                chosen = [name for name in stored if name in as_long] or stored
                narrow = source if chosen == stored else source.with_columns(chosen)
                return narrow.list_lengths(query)
        return super().list_lengths(query)

    def column_types(self) -> dict[str, ColumnType]:
        return self._forms().types

    def schema(self) -> Schema:
        if self._schema is not None:
            return self._schema
        forms, given = self._forms(), self._input()
        had, inputs, schema = given.column_types(), dict[str, fields.Field](), {}
        with contextlib.suppress(SchemaError):  # the function may reshape what no field can hold
            inputs = given.schema()
        for name, own in forms.types.items():
            alike = (inputs.get(each) for each in forms.as_long.get(name, ()))
            if name in inputs and had[name] == own:
                schema[name] = inputs[name]
            elif own.ragged_rank and any(isinstance(each, fields.Sequence) for each in alike):
                step = field_of_type(name, replace(own, ragged_rank=own.ragged_rank - 1))
                schema[name] = fields.Sequence(step)  # type: ignore[arg-type]
            elif own.ragged_rank or own.shape is None or own.dtype == "str":
                schema[name] = field_of_type(name, own)
            else:
                schema[name] = field_of(name, empty_column(own))
        return schema

    def apply(self, batch: Batch, rows: int) -> Batch:
        """The function's results for so many rows, in their due forms."""
        types = self.column_types()
        if not rows:
            return empty_batch(types)
        results, fitted = self._call(batch, rows), {}
        whose = "the first rows had" if self._schema is None else "the schema says"
        if results.keys() != types.keys():
            odd = min(results.keys() ^ types.keys())
            cause = f"the function returned {listing(results)}, but {whose} {listing(types)}"
            raise SchemaError(cause, feature=odd)
        for name, wanted in types.items():
            column = self._as_column(name, results[name].values, bool(wanted.ragged_rank))
            fitted[name] = fit_column(column, wanted, may_cast=self._schema is not None)
            if fitted[name] is None:
                raise _misfit(name, type_of_column(typed(column)), f"{whose} {wanted}")
            if seen := self._forms().dtypes.get(name):
                for dtype in dtypes_in(name, results[name].as_returned) - seen:
                    raise _misfit(name, replace(wanted, dtype=dtype), f"{whose} {wanted}")
        return fitted

    def _call(self, batch: Batch, rows: int) -> dict[str, _Returned]:
        if not self._per_row:
            given = _as_dict(self._function(dict(batch)))
            columns = as_columns(given, rows, f"the batch that the function got has {rows}")
            return dict(zip(columns, map(_Returned, columns.values(), given.values()), strict=True))
        results = [_as_dict(self._function(row)) for row in rows_of(batch, rows)]
        for result in results:
            if result.keys() != results[0].keys():
                raise SchemaError(
                    f"the function returned {listing(results[0])} for one row, and "
                    f"{listing(result)} for another"
                )
        lists = {as_name(key): [result[key] for result in results] for key in results[0]}
        return {name: _Returned(values, values) for name, values in lists.items()}

    def _as_column(self, name: str, values: Any, is_list: bool) -> Column:
        lists = list_rows(name, values) if is_list and self._per_row else None
        return whole_column(name, values) if lists is None else lists

    def _find_forms(self) -> _Forms:
        if self._schema is not None:
            return _Forms(types_of_schema(self._schema))
        sample = _first_rows(self._input())
        if not sample:
            return _Forms({})
        rows = _MappedRows(self._call, [join_rows(sample)])
        batch = rows._own_input().decode()
        lengths = {name: _lengths_of(column) for name, column in batch.items()}
        ragged = {name for name, column in batch.items() if isinstance(column, Ragged)}
        forms = _Forms({})
        for name, (values, as_returned) in rows._combined([batch]).items():
            column = self._as_column(name, values, is_list=True)
            if (lists := as_ragged(column)) is not None:
                own = lists.row_lengths().tolist()
                forms.as_long[name] = [other for other, each in lengths.items() if each == own]
                if self._per_row:
                    is_list = len(set(own)) > 1 or not ragged.isdisjoint(forms.as_long[name])
                    column = lists if is_list else whole_column(name, values)
            forms.types[name] = type_of_column(typed(column))
            forms.dtypes[name] = dtypes_in(name, as_returned) | {forms.types[name].dtype}
        return forms


class _MappedRows(Derived):
    """Says which record a function failed on. The function may change its input in place."""

    def _own_input(self) -> Rows:
        """Slicing copies rows in memory, which are decoded again after an error."""
        return self._parts[0].slice(0, len(self))

    def decode(self) -> Batch:
        return self._combined([self._own_input().decode()])

    def decode_with_absences(self, lenient: bool = False) -> tuple[Batch, Absences]:
        """A row still lacks a feature if the function returns the stand-in that it got."""
        given, absences = self._own_input().decode_with_absences()
        stand_ins = {n: take_column(given[n], mask.nonzero()[0]) for n, mask in absences.items()}
        batch, kept = self._combined([given]), {}
        for name in absences.keys() & batch.keys():
            rows, kept[name] = absences[name].nonzero()[0], np.zeros(len(self), bool)
            if len(rows):
                kept[name][rows] = _is_unchanged(stand_ins[name], take_column(batch[name], rows))
        return batch, {name: mask for name, mask in kept.items() if mask.any()}

    def _combined(self, batches: Sequence[Batch]) -> Batch:
        try:
            result: Batch = self._combine(*batches, len(self))
            return result
        except Exception as error:
            failure = error
        if len(self) > 1:
            for row in range(len(self)):  # rows are independent, so one should fail alone
                self.slice(row, row + 1).decode()
            failure.add_note(f"in map, on {len(self)} rows, none of which fails alone")
        elif isinstance(failure, SchemaError) and failure.path is None:
            failure.path, failure.record, failure.offset = self.load().locate(0)
        else:
            failure.add_note(f"in map, on {self.load().locate(0)}")
        raise failure


def _misfit(name: str, found: ColumnType, expected: str) -> SchemaError:
    return SchemaError(
        f"the function returned {found} for {name!r}, but {expected}; return that for every row, "
        "or give a schema that fits all",
        feature=name,
    )


def _lengths_of(column: Column) -> list[int] | None:
    if isinstance(column, Ragged):
        lengths: list[int] = column.row_lengths().tolist()
        return lengths
    return [column.shape[1]] * len(column) if column.ndim > 1 else None


def _is_unchanged(before: Column, after: Column) -> NDArray[np.bool_]:
    """For each row of stand-ins, which are defaults or empty lists."""
    if (own := type_of_column(after)) != type_of_column(before) or own.shape is None:
        return np.zeros(len(after), bool)
    if isinstance(after, Ragged):
        is_empty: NDArray[np.bool_] = after.row_lengths() == 0
        return is_empty
    is_same = np.asarray((before == after) | ((before != before) & (after != after)))  # or both NaN
    return np.asarray(is_same.all(tuple(range(1, is_same.ndim))))


def _as_dict(result: object) -> Mapping[Any, Any]:
    if not isinstance(result, Mapping) or not result:
        raise ArgumentError(f"map's function must return a dict of features, not {result!r:.60}")
    for name, value in result.items():
        if isinstance(value, dict):
            cause = f"feature {name!r} is a dict; names are flat, as in {f'{name}/x'!r}"
            raise SchemaError(cause, feature=name)
    return result


def _first_rows(source: Source) -> list[Rows]:
    """One by one, so that their number does not depend on how a store cuts its streams."""
    sample, size = [], 0
    with closed_after(source.first_stored()) as chunks:
        singles = (rows.slice(at, at + 1) for rows in chunks for at in range(len(rows)))
        for row in itertools.islice(singles, _SAMPLED_ROWS):
            sample.append(row.load())
            if (size := size + sample[-1].nbytes) > _SAMPLED_BYTES:
                break
    return sample
