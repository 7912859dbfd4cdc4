"""A row for each step of each episode."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from recmill.aliases import Int64s, Stream
from recmill.codec import schema as fields
from recmill.codec.column_types import ColumnType, schema_of_types
from recmill.codec.fitting import as_ragged
from recmill.codec.schema import Schema, as_text_name, pick_columns
from recmill.errors import ArgumentError, SchemaError, listing, near_names
from recmill.sources.rows import Rows
from recmill.sources.source import Source
from recmill.sources.views.mapped import Mapped
from recmill.sources.views.regrouped import Regrouped
from recmill.sources.views.step_rows import EPISODE, STEP, VALID_SUFFIX, Episodes, StepRows
from recmill.threads import closed_after


@dataclass(frozen=True)
class StepColumns:
    """Which columns have a value for each step. It is also the LengthQuery for episodes."""

    prefix: str | None
    survives_map = True

    def columns_of(self, source: Source) -> list[str]:
        """Those that are lists. Before a `map`, others may have such names."""
        types = source.column_types()
        return [n for n in self.names_in(source) if types[n].ragged_rank or types[n].shape]

    def names_in(self, source: Source) -> list[str]:
        """Their names in a source of episodes."""
        if self.prefix is None:
            return [n for n, each in source.schema().items() if isinstance(each, fields.Sequence)]
        return [n for n in source.column_types() if f"{n}/".startswith(f"{self.prefix}/")]

    def shorten(self, name: str) -> str:
        """A column's name among the steps."""
        return name if self.prefix is None else name.removeprefix(f"{self.prefix}/")


class Steps(Regrouped):
    """Episodes of 3 and 2 steps give 5 rows. With the window [-1, 0], `a b c` gives `aa ab bc`."""

    _unit = "episodes"

    def __init__(self, parent: Source, prefix: str | None, windows: Mapping[str, object]) -> None:
        self._query = StepColumns(prefix)
        super().__init__(parent, self._query)
        names = self._query.names_in(parent)
        if not names:
            raise _no_steps(parent, prefix)
        self._names = {name: self._query.shorten(name) for name in names}
        self._windows = {as_text_name(name): _offsets(name, each) for name, each in windows.items()}
        for name in self._windows.keys() - self._names.values():
            near = near_names(name, self._names.values())
            raise SchemaError(
                f"windows names {name!r}, which is no column of the steps: {near}", feature=name
            )
        self._types: dict[str, ColumnType] = {}
        self._origins: dict[str, str | None] = {}
        for origin, name, column_type in self._list_columns():
            if name in self._types:
                raise SchemaError(
                    f"two columns would be called {name!r}; rename one with map, or leave it out "
                    "with columns=",
                    feature=name,
                )
            self._types[name], self._origins[name] = column_type, origin

    def _list_columns(self) -> Stream[tuple[str | None, str, ColumnType]]:
        """Each with the parent's column that it comes from."""
        types = self.parents[0].column_types()
        for origin, name in self._names.items():
            own = _type_of_step(origin, types[origin])
            if name not in self._windows:
                yield origin, name, own
                continue
            width = len(self._windows[name])
            if own.ragged_rank or own.shape is None:
                yield origin, name, replace(own, ragged_rank=own.ragged_rank + 1)
            else:
                yield origin, name, replace(own, shape=(width, *own.shape))
            yield origin, name + VALID_SUFFIX, ColumnType("bool", (width,))
        yield from ((name, name, own) for name, own in types.items() if name not in self._names)
        yield from ((None, name, ColumnType("int64")) for name in (EPISODE, STEP))

    def identity(self) -> object:
        return ["steps", self._query.prefix, self.parents[0].identity()]

    def column_types(self) -> dict[str, ColumnType]:
        return self._types

    def schema(self) -> Schema:
        return schema_of_types(self._types)

    def with_columns(self, columns: list[str]) -> Source:
        wanted = {self._origins[name] for name in pick_columns(self._types, columns)}
        names = [name for name in self.parents[0].column_types() if name in wanted]
        if wanted.isdisjoint(self._names):  # one must say how many steps there are
            types = self.parents[0].column_types()
            names.append(min(self._names, key=lambda name: types[name].dtype == "bytes"))
        narrow = copy.copy(self)
        narrow._input = self._input.with_columns(names)
        narrow._names = {name: self._names[name] for name in names if name in self._names}
        return Source.with_columns(narrow, columns)

    def _find_starts(self) -> Int64s:
        return np.append(0, self._lengths().cumsum())

    def stream(self, epoch: int, start: int = 0, stop: int | None = None) -> Stream[Rows]:
        if start or stop is not None or _is_mapped(self):
            return super().stream(epoch, start, stop)
        return self._stream_unmeasured()

    def _stream_unmeasured(self) -> Stream[Rows]:
        """From the start to the end, the episodes themselves say how long they are."""
        with closed_after(self._read_runs(0, None)) as runs:
            for numbers, rows in runs:
                yield self._open(numbers, rows, None)

    def _regroup(self, numbers: Int64s, rows: Rows) -> Rows:
        return self._open(numbers, rows, self._lengths()[numbers])

    def _open(self, numbers: Int64s, rows: Rows, lengths: Int64s | None) -> StepRows:
        context, steps = dict(rows.decode()), {}
        told_by = "the stored episode"
        for origin, name in self._names.items():
            lists = as_ragged(context.pop(origin))
            assert lists is not None
            found = lists.row_lengths()
            if lengths is None:
                lengths, told_by = found, repr(origin)
            for row in (found != lengths).nonzero()[0][:1].tolist():
                raise SchemaError(
                    f"{origin!r} has {found[row]} steps, but {told_by} has {lengths[row]}. Each "
                    "column needs a value for each step, so a list of vectors needs its shape, as "
                    "open_tfds gives; and a map must keep the steps: drop some with filter, after "
                    "steps",
                    rows.locate(row),
                    origin,
                )
            steps[name] = lists.values
        assert lengths is not None
        places = [rows.locate(row) for row in range(len(rows))]
        episodes = Episodes(steps, context | {EPISODE: numbers}, lengths, places)
        return StepRows(episodes, np.arange(lengths.sum()), self._windows)


def _is_mapped(source: Source) -> bool:
    return isinstance(source, Mapped) or any(map(_is_mapped, source.parents))


def _type_of_step(name: str, whole: ColumnType) -> ColumnType:
    if whole.ragged_rank:
        return replace(whole, ragged_rank=whole.ragged_rank - 1)
    if not whole.shape:
        cause = f"feature {name!r} is {whole}, and not a list with a value for each step"
        raise SchemaError(
            f"{cause}; read it as VarLen, or leave it out with columns=", feature=name
        )
    return replace(whole, shape=whole.shape[1:])


def _offsets(name: str, given: object) -> Int64s:
    offsets = np.asarray(given)
    if offsets.ndim != 1 or not offsets.size or offsets.dtype.kind not in "iu":
        raise ArgumentError(
            f"the window of {name!r} must be a list of offsets, such as [-1, 0] or range(16), not "
            f"{given!r:.60}"
        )
    return np.array([min(max(each, -(2**60)), 2**60) for each in offsets.tolist()])


def _no_steps(parent: Source, prefix: str | None) -> SchemaError:
    if not (names := list(parent.column_types())):
        return SchemaError("this dataset has no columns; if it is empty, give it a schema")
    what = "is a feature list" if prefix is None else f"lies under {prefix + '/'!r}"
    others = sorted({name.partition("/")[0] for name in names if "/" in name})
    hint = f"the prefixes are {listing(others)}" if others else f"the columns are {listing(names)}"
    if prefix is not None:
        hint += ". For a SequenceExample's feature lists, pass prefix=None"
    return SchemaError(f"no column {what}: {hint}")
