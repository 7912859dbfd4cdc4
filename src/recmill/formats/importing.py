"""What the readers of all formats share.

A reader first looks at all of its input, to fix the types and count the rows. It then returns an
`Import`, whose records are made in a second pass.
"""

import contextlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recmill._native import Spans
from recmill.aliases import Advance, Stream
from recmill.codec.absence import Nullable
from recmill.codec.columns import AnyColumn
from recmill.codec.encode import ColumnEncoder
from recmill.codec.kinds import stored_kind
from recmill.codec.ragged import Ragged
from recmill.codec.schema import Field, Schema, Sequence, step_of
from recmill.errors import Place, RecmillError, SchemaError, near_names
from recmill.formats.narrowing import Narrowing

BLOCK_BYTES = 1 << 20


@dataclass(frozen=True)
class Import:
    """The records that some files hold. `read` gives those of any run of the `parts`."""

    count: int
    parts: list[Any]
    read: Callable[[Any], Stream[Spans]]


@dataclass
class Request:
    """What the user asked for, and what must be said about the result."""

    schema: Schema
    columns: list[str] | None
    encoding: str | None
    delimiter: str | None
    decimal: str | None
    header: int | None
    # The progress of the first pass.
    looking: Callable[[], contextlib.AbstractContextManager[Advance]] = field(init=False)
    narrowing: Narrowing = field(default_factory=Narrowing)

    def pick(self, present: Iterable[str], check_schema: bool = True) -> list[str]:
        """The columns to convert. A misspelt name in `columns` or the schema is an error."""
        names = dict.fromkeys(present)
        _require(self.columns or (), names)
        if check_schema:
            self.check_schema(names)
        return list(self.columns or names)

    def wants(self, key: str) -> bool:
        """Whether a column to convert is this key or lies inside it, as "a/b" does in "a"."""
        return self.columns is None or any(f"{n}/".startswith(f"{key}/") for n in self.columns)

    def check_schema(self, present: Iterable[str]) -> None:
        """With `columns`, the schema may name more than is converted."""
        _require(() if self.columns else self.schema, dict.fromkeys(present))

    def encode(
        self,
        columns: Mapping[str, AnyColumn],
        rows: int,
        path: str,
        fields: Mapping[str, Field] | None = None,
        from_text: bool = False,
    ) -> Spans:
        """A record for each row. The user's schema wins over the `fields` that the file gives."""
        known = {**(fields or {}), **self.schema}
        try:
            encoder = ColumnEncoder(columns, {n: known[n] for n in columns if n in known})
            spans = encoder.encode(0, rows)
        except RecmillError as error:
            error.path, error.record = path, None
            raise
        for name, column in columns.items():
            if from_text and wants_integers(self.schema.get(name)):
                _check_exact(name, _innermost(column), path)
            if name not in self.schema:
                self.narrowing.note(name, _innermost(column), encoder.fields[name], from_text)
        return spans


def _require(names: Iterable[str], present: Mapping[str, object]) -> None:
    for name in names:
        if name not in present:
            cause = f"there is no column {name!r}: {near_names(name, present)}"
            raise SchemaError(cause, feature=name)


def _innermost(column: AnyColumn) -> NDArray[Any]:
    values: Any = column
    while isinstance(values, Nullable | Ragged):
        values = values.values
    return np.asarray(values)


def _check_exact(name: str, values: NDArray[Any], path: str) -> None:
    if values.dtype.kind == "f" and len(large := values[np.abs(values) >= 2.0**53]):
        cause = (
            f"column {name!r} has numbers written as floats, so one as large as {large[0]:g} "
            "cannot be read exactly; write them all as whole numbers"
        )
        raise SchemaError(cause, Place(path), name)


def declared_type(declared: Field | None) -> str:
    """The kind or dtype that a schema asks for, such as "int64"."""
    step = declared and step_of(declared)
    return str(getattr(step, "kind", getattr(step, "dtype", "")))


def wants_integers(declared: Field | None) -> bool:
    """Whether a schema asks for integers, which must then not pass through a float."""
    return "int" in declared_type(declared)


def agreed_floats(fields_by_path: Mapping[str, Schema], request: Request) -> set[str]:
    """The columns with floats in some file. Numbers in one file and text in another is an error."""
    first: dict[str, tuple[str, bool, bool]] = {}
    floats = set()
    for path, fields in fields_by_path.items():
        for name, found in fields.items():
            traits = stored_kind(found) == "bytes", isinstance(found, Sequence)
            if first.setdefault(name, (path, *traits))[1:] != traits and name not in request.schema:
                raise SchemaError(
                    f"column {name!r} is {found} here, but {fields_by_path[first[name][0]][name]} "
                    f"in {first[name][0]}; convert them apart, or leave it out with columns=",
                    Place(path),
                    name,
                )
            if stored_kind(found) == "float32":
                floats.add(name)
    return floats


def at_line(path: str, line: int, cause: str) -> RecmillError:
    """An error about one line of a text file."""
    return RecmillError(cause, Place(path), line=line)


def shown(value: object) -> str:
    """A value for a message, cut short."""
    text = repr(value)
    return text if len(text) <= 60 else f"{text[:57]}..."
