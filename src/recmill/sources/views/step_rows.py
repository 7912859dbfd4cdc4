"""Decoded episodes, and rows that are steps of them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from recmill.aliases import Batch, Int64s
from recmill.codec.batch import Column, batch_bytes, concat_batches, take_column
from recmill.codec.columns import holds_arrays
from recmill.codec.ragged import Ragged
from recmill.errors import Place
from recmill.properties import cached_property
from recmill.sources.rows import Rows

EPISODE, STEP, VALID_SUFFIX = "_episode", "_step", ":valid"
_MOST_MERGED_BYTES = 64 << 20  # of arrays, which merging copies


@dataclass(frozen=True, eq=False)
class Episodes:
    """`steps` has a row for each step of each episode, and `context` one for each episode."""

    steps: Batch
    context: Batch
    lengths: Int64s
    places: list[Place]

    @cached_property
    def starts(self) -> Int64s:
        """Each episode's first row in `steps`, and then the end."""
        return np.append(0, self.lengths.cumsum())

    @cached_property
    def nbytes(self) -> int:
        """The memory that is held."""
        return batch_bytes(self.steps) + batch_bytes(self.context)


@dataclass(frozen=True, eq=False)
class StepRows(Rows):
    """The steps at `picks`. Only these, and their windows, are ever copied."""

    episodes: Episodes
    picks: Int64s
    windows: dict[str, Int64s]

    def __len__(self) -> int:
        return len(self.picks)

    def take(self, picks: Int64s) -> Rows:
        return StepRows(self.episodes, self.picks[picks], self.windows)

    def slice(self, start: int, stop: int) -> Rows:
        return StepRows(self.episodes, self.picks[start:stop], self.windows)

    def merge(self, parts: Sequence[StepRows]) -> Rows | None:
        """Joins a window's episodes once, so that a batch need not visit each."""
        if any(part.windows is not self.windows for part in parts):
            return None
        if all(part.episodes is self.episodes for part in parts):
            return StepRows(self.episodes, np.concatenate([p.picks for p in parts]), self.windows)
        groups = [part.episodes for part in parts]
        firsts = np.cumsum([0, *(each.starts[-1] for each in groups)])
        arrays = (
            c.nbytes for each in groups for c in (*each.steps.values(), *each.context.values())
        )
        if 4 * sum(map(len, parts)) < firsts[-1] or sum(arrays) > _MOST_MERGED_BYTES:
            return None
        episodes = Episodes(
            concat_batches([each.steps for each in groups]),
            concat_batches([each.context for each in groups]),
            np.concatenate([each.lengths for each in groups]),
            [place for each in groups for place in each.places],
        )
        picks = [part.picks + first for part, first in zip(parts, firsts, strict=False)]
        return StepRows(episodes, np.concatenate(picks), self.windows)

    def decode(self) -> Batch:
        episodes, picks, batch = self.episodes, self.picks, {}
        owners = episodes.starts.searchsorted(picks, "right") - 1
        firsts, lasts = episodes.starts[owners], episodes.starts[owners + 1] - 1
        for name, column in episodes.steps.items():
            if name not in self.windows:
                batch[name] = _copy(column, picks)
                continue
            wanted = picks[:, None] + self.windows[name]
            clamped = wanted.clip(firsts[:, None], lasts[:, None])
            batch[name] = _grouped(_copy(column, clamped.ravel()), *wanted.shape)
            batch[name + VALID_SUFFIX] = clamped == wanted
        batch |= {name: _copy(column, owners) for name, column in episodes.context.items()}
        return batch | {STEP: picks - firsts}

    @property
    def nbytes(self) -> int:
        return self.episodes.nbytes * len(self) // max(int(self.episodes.starts[-1]), 1)

    def locate(self, row: int) -> Place:
        after = int(self.episodes.starts.searchsorted(self.picks[row], "right"))
        return self.episodes.places[after - 1]


def _copy(column: Column, rows: Int64s) -> Column:
    """Arrays inside an object array are copied too, since other batches will hold them."""
    taken = inner = take_column(column, rows)
    while isinstance(inner, Ragged):
        inner = inner.values
    if holds_arrays(inner):
        for at, array in enumerate(inner):
            inner[at] = array.copy()
    return taken


def _grouped(column: Column, rows: int, width: int) -> Column:
    if isinstance(column, Ragged) or holds_arrays(column):
        return Ragged._trusted(column, np.arange(rows + 1) * width)
    return column.reshape(rows, width, *column.shape[1:])
