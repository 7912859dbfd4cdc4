"""Which rows make up each step of an epoch, and which of them are this rank's."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from recmill import _native
from recmill.aliases import Batch, Int64s, Stream
from recmill.chunks import Cursor
from recmill.codec.column_types import ColumnType, type_of_column
from recmill.errors import ArgumentError
from recmill.loader.schedule import Schedule
from recmill.properties import cached_property
from recmill.sources.rows import Joined, Rows, UnreadRows, join_rows
from recmill.sources.source import Source
from recmill.sources.views.unified import shared_types

VALID = "_valid"
Until = Literal["first", "all"] | int
_Share = tuple[Int64s, NDArray[np.bool_]]


@dataclass(frozen=True)
class RankShare:
    """One rank's part of every batch."""

    rank: int = 0
    world_size: int = 1
    pad: bool = False

    def own_lanes(self, lanes: int) -> range:
        """Those of so many lanes that this rank reads."""
        each = lanes // self.world_size
        return range(each * self.rank, each * (self.rank + 1))


@dataclass(slots=True)
class StepGroup:
    """Consecutive steps of equal size, which are read and decoded together."""

    epoch: int
    first_step: int
    steps: int
    rows: Rows
    size: int  # of each step's global batch
    is_last: bool


@dataclass(frozen=True, eq=False)
class BatchPlan:
    """Batches that a schedule fills from the sources. One source makes plain batches."""

    sources: Sequence[Source]
    schedule: Schedule
    until: Until = "first"
    keep_remainder: bool = False
    source_column: tuple[str, NDArray[Any]] | None = None  # its name, and a label for each source
    shard: RankShare | None = None

    @property
    def batch_size(self) -> int:
        """The rows in a global batch."""
        return self.schedule.batch_size

    def identity(self) -> dict[str, object]:
        """What a saved state must match. The number of ranks may differ."""
        return {
            "counts": self.schedule.counts,
            "until": self.until,
            "keep_remainder": self.keep_remainder,
        }

    def is_streamed(self) -> bool:
        """Whether making batches by number would read far more than making them in order."""
        return any(source.prefers_streaming() for source in self.sources)

    @property
    def has_lanes(self) -> bool:
        """Whether each rank reads runs of its own."""
        return False

    @property
    def read_factor(self) -> int:
        """How many rows a streaming rank reads for each of its own."""
        return self.shard.world_size if self.shard else 1

    @cached_property
    def _is_whole(self) -> bool:
        """Whether this rank gets every row."""
        return self.shard is None or self.shard.world_size == 1

    def column_types(self) -> dict[str, ColumnType]:
        """What the columns of a batch look like."""
        types = dict(shared_types(self.sources))
        if self.source_column:
            types[self.source_column[0]] = type_of_column(self.source_column[1])
        if self.shard and self.shard.pad:
            types[VALID] = ColumnType("bool")
        return types

    def steps(self) -> int:
        """The number of batches in an epoch."""
        if isinstance(self.until, int):
            return self.until
        pairs = list(zip(map(len, self.sources), self.schedule.counts, strict=True))
        if self.until == "all":
            return max(-(-length // count) for length, count in pairs)
        whole = min(length // count for length, count in pairs)
        return whole + (self.keep_remainder and pairs[0][0] % pairs[0][1] >= self._fewest_rows)

    @property
    def _fewest_rows(self) -> int:
        """Of a last, short batch."""
        return self.shard.world_size if self.shard and not self.shard.pad else 1

    @cached_property
    def _whole_shares(self) -> _Share:
        """The share of every whole batch or, if steps differ, a row for each until they recur."""
        ranks = self.shard.world_size if self.shard else 1
        period = ranks // math.gcd(self.batch_size, ranks)
        places, valid = zip(*(self._share(s, self.batch_size) for s in range(period)), strict=True)
        return (places[0], valid[0]) if period == 1 else (np.stack(places), np.stack(valid))

    def _shares(self, step: int, steps: int, size: int) -> _Share:
        """The share of consecutive steps: a row for each, or one vector that fits them all."""
        if size != self.batch_size:
            return self._share(step, size)
        places, valid = self._whole_shares
        if places.ndim == 1:
            return places, valid
        turns = np.arange(step, step + steps) % len(places)
        return places.take(turns, 0), valid.take(turns, 0)

    def _share(self, step: int, size: int) -> _Share:
        """This rank's places in a global batch of `size` rows, and which are not padding.

        Ranks take turns at the rows that do not divide evenly. Batches of 4 give 3 ranks 2, 1 and 1
        real rows, then 1, 2 and 1, then 1, 1 and 2.
        """
        shard = self.shard or RankShare()
        rank, ranks = shard.rank, shard.world_size
        least, spare = divmod(size, ranks) if shard.pad else (size // ranks, 0)
        first = step * self.batch_size % ranks  # the rank whose turn is next
        turn = (rank - first) % ranks
        if len(self.schedule.counts) == 1:
            wrapped = max(first + spare - ranks, 0)  # spare rows that go round to rank 0 and on
            spare_before = min(max(rank - first, 0), spare) + min(wrapped, rank)
            places = rank * least + spare_before + np.arange(least + (turn < spare))
        else:  # dealt like cards, source by source, so that each rank gets its share of each
            places = np.sort(self.schedule.places_by_source[turn::ranks])
        each, filler = least + bool(spare), places[-1] if len(places) else 0
        return np.append(places, np.full(each - len(places), filler)), np.arange(each) < len(places)

    def groups(
        self, epoch: int, step: int, most_steps: Callable[[], int], by_position: bool = False
    ) -> Stream[StepGroup]:
        """An epoch from `step` on. Reading in order needs no length, and so no index."""
        limit = None if self.until == "first" else self.steps()
        with contextlib.ExitStack() as stack:
            cursors = [
                stack.enter_context(Cursor(self._read(source, epoch, step * count, by_position)))
                for source, count in zip(self.sources, self.schedule.counts, strict=True)
            ]
            feeds = list(zip(cursors, self.schedule.counts, strict=True))
            batch_size, fewest_rows = self.batch_size, self._fewest_rows

            def whole_steps(most: int) -> int:
                if limit is not None:
                    most = max(min(most, limit - step), 0)
                steps = most
                for cursor, count in feeds:
                    steps = min(steps, cursor.ready(most * count) // count)
                return steps

            def remainder(most: int) -> int:
                rows = cursors[0].ready(most) if self.keep_remainder else 0
                return rows if rows >= fewest_rows else 0

            def failed() -> list[Cursor[Rows]]:
                # Rows that no batch will get may hide the first damage.
                if step != limit and (cursors[0].error or not remainder(batch_size)):
                    for cursor, count in feeds:
                        cursor.replace_next(count, _load_if_unread)
                return [cursor for cursor, count in feeds if cursor.error and cursor.held < count]

            def take(steps: int, size: int) -> StepGroup:
                nonlocal step
                parts = [join_rows(each.pull(steps * min(count, size))) for each, count in feeds]
                first_step, step = step, step + steps
                is_last = not (remainder(fewest_rows) or whole_steps(1) or failed())
                rows = self._arrange(parts, first_step, steps, size)
                return StepGroup(epoch, first_step, steps, rows, size, is_last)

            while True:
                steps, size = whole_steps(most_steps()), batch_size
                if not steps:
                    for cursor in failed():
                        cursor.raise_error()
                    steps, size = 1, remainder(batch_size)
                    if not size:
                        return
                yield take(steps, size)  # with no name for it, its records go once it is decoded

    def _read(self, source: Source, epoch: int, start: int, by_position: bool) -> Stream[Rows]:
        stream: Callable[[int, int], Stream[Rows]]
        if by_position or (not self._is_whole and source.has_direct_access()):
            stream = source.stream_by_position
        else:  # ranks that stream the same rows must all meet the same damage
            stream = source.stream_unread if self._is_whole else source.stream
        if self.until == "first":
            yield from stream(epoch, start)
            return
        first_pass, start = divmod(start, len(source))
        for number in itertools.count(first_pass):
            yield from stream(epoch + (number << 32), start)  # a restart shuffles anew
            start = 0

    def _arrange(self, parts: list[Rows], step: int, steps: int, size: int) -> Rows:
        """This rank's rows of some steps, from each source's rows for them."""
        if self._is_whole:
            return parts[0] if len(parts) == 1 else Joined(parts, self.schedule.all_rows(steps))
        places, _ = self._shares(step, steps, size)
        if len(parts) == 1:
            return parts[0].take((np.arange(steps)[:, None] * size + places).ravel())
        return Joined(parts).take(self.schedule.rows_at(steps, places))

    def added_columns(self, group: StepGroup) -> Batch:
        """The columns that say where a row came from and whether it is padding."""
        columns: Batch = {}
        is_padded = self.shard and self.shard.pad
        if self.source_column or is_padded:
            places, valid = self._shares(group.first_step, group.steps, group.size)
            copies = group.steps if places.ndim == 1 else 1
            if self.source_column:
                name, labels = self.source_column
                columns[name] = labels[self._sources_at(group, places)]
            if is_padded:
                columns[VALID] = np.tile(valid.ravel(), copies)
        return columns

    def _sources_at(self, group: StepGroup, places: Int64s) -> Int64s:
        """The source of each of a group's rows."""
        return np.tile(
            self.schedule.sources[places.ravel()], group.steps if places.ndim == 1 else 1
        )

    def key_inputs(self, epoch: int, step: int, steps: int, size: int) -> tuple[int, Int64s]:
        """The epoch and the positions that the random keys of this rank's rows come from."""
        return epoch, self.positions(step, steps, size)

    def positions(self, step: int, steps: int, size: int) -> Int64s:
        """Where this rank's rows stand in the epoch, counting those of all ranks."""
        if self._is_whole and size == self.batch_size:
            return _native.count_up(step * size, (step + steps) * size)
        places, _ = self._shares(step, steps, size)
        return (np.arange(step, step + steps)[:, None] * self.batch_size + places).ravel()

    def explain_no_batch(self) -> ArgumentError:
        """The error for repeating an empty epoch endlessly."""
        rows = min(map(len, self.sources))
        if not rows:
            cause = "the dataset is empty"
        elif self.keep_remainder:
            cause = f'{self._fewest_rows} ranks cannot share {rows} rows; pass remainder="pad"'
        else:
            cause = (
                f"{rows} rows do not fill a batch of {self.batch_size}; choose a smaller batch, or "
                "leave out drop_remainder=True"
            )
        return ArgumentError(f"an endless repeat() has no batch to repeat: {cause}")


def _load_if_unread(rows: Rows) -> Rows:
    return rows.load() if isinstance(rows, UnreadRows) else rows
