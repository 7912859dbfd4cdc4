"""Lanes: contiguous runs of each source's order, so that a rank reads only its own part.

With 3 lanes, the rows 0 to 11 and batches of 6, the runs are `0 1 2 3`, `4 5 6 7` and `8 9 10 11`,
and the batches `0 1 4 5 8 9` and `2 3 6 7 10 11`. A rank takes a range of the lanes.

A mix is dealt like cards. Sort a batch by source: its slot k at step t goes to lane
`(k + t) % lanes`. So all lanes get as many rows, and over time their share of each source.
"""

import contextlib
import itertools
from collections.abc import Callable
from dataclasses import dataclass, fields

import numpy as np

from recmill import settings
from recmill.aliases import Batch, Int64s, Stream
from recmill.chunks import Cursor
from recmill.errors import ArgumentError
from recmill.loader.blend.plan import BlendPlan
from recmill.loader.dealing import deal_steps
from recmill.loader.plan import VALID, BatchPlan, StepGroup
from recmill.properties import cached_property
from recmill.sources.rows import Rows
from recmill.storage.requests import among_readers
from recmill.threads import closed_after, ordered_map

_LANES_STARTED_AT_ONCE = 16


@dataclass(frozen=True, eq=False)
class LanePlan(BatchPlan):
    """The global batches depend on `lanes`, and not on the number of ranks."""

    lanes: int = 1

    def identity(self) -> dict[str, object]:
        return super().identity() | {"lanes": self.lanes}

    @property
    def _fewest_rows(self) -> int:
        return 1 if self._pads else self.lanes

    @property
    def has_lanes(self) -> bool:
        return True

    @property
    def read_factor(self) -> int:
        return 1

    @property
    def _pads(self) -> bool:
        return self.shard is not None and self.shard.pad

    @cached_property
    def _own(self) -> Int64s:
        """This rank's lanes."""
        assert self.shard is not None
        return np.array(self.shard.own_lanes(self.lanes))

    @cached_property
    def _sources_of_slots(self) -> Int64s:
        return np.sort(self.schedule.sources)

    @cached_property
    def _is_direct(self) -> list[bool]:
        """For each source, whether the decoding threads can pick its rows from memory."""
        return [
            source.has_direct_access()
            and sum(file.size for file in source.files()) < settings.memory_bytes() // 2
            for source in self.sources
        ]

    def _rows_per_lane(self, size: int) -> int:
        return -(-size // self.lanes) if self._pads else size // self.lanes

    def _slots(self, step: int, steps: int, size: int) -> Int64s:
        """The slots of this rank's rows, by step and lane. Those from `size` on are padding."""
        firsts = (self._own - np.arange(step, step + steps)[:, None]) % self.lanes
        return firsts[:, :, None] + self.lanes * np.arange(self._rows_per_lane(size))

    def _dealt(self, source: int, draws: int) -> Int64s:
        """How many of a source's first `draws` rows in the epoch go to each lane.

        A count of 3 on 2 lanes, from slot 0: step 0 gives them 2 and 1 rows; step 1, 1 and 2.
        """
        lanes, count = self.lanes, self.schedule.counts[source]
        # For each lane: how far its first slot at step 0 lies after the source's first.
        lags = (np.arange(lanes) - sum(self.schedule.counts[:source])) % lanes
        (steps, rest), (each, spare) = divmod(draws, count), divmod(count, lanes)
        rounds, more = divmod(steps, lanes)

        def spares_below(lag: Int64s) -> Int64s:
            """Each step lowers the lag, and one below `spare` gets the lane a spare row."""
            return lag // lanes * spare + np.minimum(lag % lanes, spare)

        spares = rounds * spare + spares_below(lags + 1) - spares_below(lags + 1 - more)
        dealt: Int64s = steps * each + spares - ((lags - steps) % lanes - rest) // lanes
        return dealt

    def _read_lane(
        self, source: int, lane: int, epoch: int, step: int, by_position: bool
    ) -> Stream[Rows]:
        """Each pass over the source is cut into runs, each as long as its lane's draws in it."""
        data, count = self.sources[source], self.schedule.counts[source]
        is_direct = by_position or self._is_direct[source]
        stream = data.stream_by_position if is_direct else data.stream
        length, first = len(data), step * count
        total = length if self.keep_remainder else self.steps() * count
        last, end = None, 0
        for number in range(min(first, total - 1) // length, -(-total // length)):
            before = self._dealt(source, number * length)
            runs = self._dealt(source, min((number + 1) * length, total)) - before
            done = self._dealt(source, max(first, number * length)) - before
            end = int(runs[: lane + 1].sum())
            if (start := end - int(runs[lane] - done[lane])) < end:
                with closed_after(stream(epoch + (number << 32), start, end)) as chunks:
                    for rows in filter(len, chunks):
                        last = rows
                        yield rows
        if self._pads and self.keep_remainder:  # its last row once more, in case the lane is short
            if last:
                yield last.slice(len(last) - 1, len(last))
            else:
                yield from stream(epoch, max(end - 1, 0), max(end, 1))

    def _start_lane(self, cursor: Cursor[Rows]) -> None:
        """Lanes advance in step, so the one that may request the least ahead sets the pace."""
        with among_readers(len(self._own)):
            cursor.ready(1)

    def groups(
        self, epoch: int, step: int, most_steps: Callable[[], int], by_position: bool = False
    ) -> Stream[StepGroup]:
        last_step, count = self.steps(), len(self.sources)
        whole_steps = len(self.sources[0]) // self.batch_size if self.keep_remainder else last_step
        if step >= last_step:
            return
        with contextlib.ExitStack() as stack:
            cursors = [
                stack.enter_context(Cursor(self._read_lane(source, lane, epoch, step, by_position)))
                for lane, source in itertools.product(self._own.tolist(), range(count))
            ]
            if len(cursors) > 1 and not by_position and self.is_streamed():
                # Or the lanes would wait for their first bytes one after another.
                list(ordered_map(self._start_lane, cursors, _LANES_STARTED_AT_ONCE))
            while step < last_step:
                steps, size = min(most_steps(), whole_steps - step), self.batch_size
                if not steps:
                    steps, size = 1, len(self.sources[0]) % self.batch_size
                owners = self._sources_of_slots[self._slots(step, steps, size)]
                owners = (owners + count * np.arange(len(self._own))[:, None]).reshape(steps, -1)
                steps, rows = deal_steps(cursors, owners)
                first_step, step = step, step + steps
                yield StepGroup(epoch, first_step, steps, rows, size, step == last_step)
                del rows

    def added_columns(self, group: StepGroup) -> Batch:
        columns: Batch = {}
        if self.source_column or self._pads:
            slots = self._slots(group.first_step, group.steps, group.size).ravel()
            if self.source_column:
                name, labels = self.source_column
                columns[name] = labels[self._sources_of_slots[slots]]
            if self._pads:
                columns[VALID] = slots < group.size
        return columns

    def positions(self, step: int, steps: int, size: int) -> Int64s:
        firsts = np.arange(step, step + steps)[:, None, None] * self.batch_size
        return (firsts + self._slots(step, steps, size)).ravel()


def with_lanes(plan: BatchPlan, lanes: int, world_size: int) -> BatchPlan:
    """The same plan in lanes, or an error with the numbers."""
    if plan.batch_size % lanes:
        raise ArgumentError(
            f"{lanes} lanes cannot share a batch of {plan.batch_size} evenly; batch sizes are "
            "global, so choose lanes that divide it"
        )
    if lanes % world_size:
        raise ArgumentError(
            f"{world_size} ranks cannot share {lanes} lanes evenly; choose a multiple of "
            f"{world_size}, or to resume a state, a world_size that divides its lanes"
        )
    if isinstance(plan, BlendPlan):
        return plan.in_lanes(lanes)
    return LanePlan(**{each.name: getattr(plan, each.name) for each in fields(plan)}, lanes=lanes)
