"""Finding the rows that have each value of a column."""

import itertools
from collections import defaultdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recmill.aliases import Int64s
from recmill.codec.ragged import Ragged
from recmill.codec.schema import pick_columns
from recmill.errors import ArgumentError, SchemaError
from recmill.keys import digest
from recmill.sources.rows import Rows, order_by
from recmill.sources.source import Source, read_runs
from recmill.sources.views.selection import Selection
from recmill.threads import Lazy, closed_after, ordered_map

_SMALL_RANGE = 1 << 16


class Group(Selection):
    """The rows with one value. All groups share their parent's identity, which may be costly."""

    def __init__(self, parent: Source, picks: Int64s, parent_identity: Lazy[object]) -> None:
        super().__init__(parent, picks)
        self._rows, self._parent_identity = picks, parent_identity

    def identity(self) -> object:
        return ["group", digest(self._rows.data), self._parent_identity()]


def group_rows(source: Source, name: str, most: int) -> dict[Any, Source]:
    """The rows in epoch 0 of each value, with the values sorted. It makes one pass."""
    if not isinstance(name, str):
        raise TypeError(f"group_by takes the name of one column, not {name!r:.60}")
    narrow = source.with_columns([name])
    if not (types := narrow.column_types()) and not len(source):
        return {}
    own = pick_columns(types, [name])[name]
    if own.shape != () or own.ragged_rank > 1:
        raise SchemaError(f"group_by takes a scalar, but {name!r} is {own}", feature=name)
    codes: dict[Any, int] = defaultdict(itertools.count().__next__)
    runs = [np.zeros(0, np.int32)]
    with closed_after(ordered_map(lambda rows: _scalars(rows, name), read_runs(narrow))) as chunks:
        for values in chunks:
            runs.append(_encode(values, codes))
            if len(codes) > most:
                raise ArgumentError(
                    f"{name!r} has {len(codes)} distinct values in its first {sum(map(len, runs))} "
                    f"rows, over max_groups ({most}); group by a class, or raise that limit"
                )
    coded = np.concatenate(runs)
    groups = np.split(order_by(coded, len(codes)), np.bincount(coded).cumsum()[:-1])
    identity = Lazy(source.identity)
    return {value: Group(source, groups[codes[value]], identity) for value in sorted(codes)}


def _scalars(rows: Rows, name: str) -> NDArray[Any]:
    batch, absences = rows.decode_with_absences(lenient=True)
    column = batch[name]
    counts = column.row_lengths() if isinstance(column, Ragged) else np.ones(len(rows), np.int64)
    counts[absences.get(name, [])] = 0
    values: NDArray[Any] = column.values if isinstance(column, Ragged) else column
    is_bad = counts != 1
    if not is_bad.any() and values.dtype.kind == "f":
        is_bad = np.isnan(values)
    for row in is_bad.nonzero()[0][:1].tolist():
        what = {0: "is absent", 1: "is NaN"}.get(counts[row], f"has {counts[row]} values")
        cause = f"feature {name!r} {what}, but group_by needs one value in every row"
        raise SchemaError(f"{cause}; filter such rows out first", rows.locate(row), name)
    return values


def _encode(values: NDArray[Any], codes: dict[Any, int]) -> NDArray[np.int32]:
    """The number of each value in `codes`, which gives a new value the next one."""
    if values.dtype == object:
        return np.fromiter(map(codes.__getitem__, values.tolist()), np.int32, len(values))
    if values.dtype.kind == "i" and int(values.max()) - (least := int(values.min())) < _SMALL_RANGE:
        inverse = values.astype(np.int64) - least
        present = np.bincount(inverse).nonzero()[0]
        table = np.empty(present[-1] + 1, np.int32)
        table[present] = [codes[least + each] for each in present.tolist()]
    else:
        distinct, inverse = np.unique(values, return_inverse=True)
        table = np.array([codes[each] for each in distinct.tolist()], np.int32)
    encoded: NDArray[np.int32] = table[inverse]
    return encoded
