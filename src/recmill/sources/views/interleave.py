"""Sources taking turns, in tf.data's order."""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from recmill.aliases import Int64s, Stream
from recmill.chunks import ChunkSizer, Cursor
from recmill.sources.rows import Rows, join_rows, scatter
from recmill.sources.source import LengthQuery, RowView, Source
from recmill.sources.views.concat import Concat
from recmill.sources.views.unified import all_with_columns
from recmill.threads import Lazy

_RUN_BYTES = 2 << 20


@dataclass(frozen=True)
class _Rounds:
    """A round is one turn for every slot. In a phase, all rounds take the same from each source."""

    by_slot: Int64s  # the sources, in the order of their slots
    first_rounds: Int64s  # of each source
    phase_rounds: Int64s
    phase_starts: Int64s  # as positions


class Interleave(RowView):
    """Finds a position's row from a table whose size depends only on the number of sources."""

    def __init__(self, parents: Sequence[Source], blocks: Sequence[int], cycle_length: int) -> None:
        self._all = Concat(parents, flatten=False)
        self.parents = (self._all,)
        self._blocks = np.array(blocks, np.int64)
        self._cycle_length = min(cycle_length, len(parents))
        self._rounds = Lazy(self._plan_rounds)

    def _plan_rounds(self) -> _Rounds:
        """Sources of 5 and 2 rows, in turns of 2, give `a a b b | a a | a`.

        Those are three rounds, each a phase of its own: they take (2, 2), (2, 0) and (1, 0) rows.
        With 50 and 20 rows, the first phase would be ten rounds long.
        """
        lengths, blocks = np.diff(self._all.starts()), self._blocks
        free = [(0, slot) for slot in range(self._cycle_length)]
        opened = []
        for full_turns in (lengths // blocks).tolist():
            first_round, slot = heapq.heappop(free)
            opened.append((first_round, slot))
            # One more turn takes the rest, which may be nothing, and finds the end.
            heapq.heappush(free, (first_round + full_turns + 1, slot))
        first_rounds, slots = np.array(opened, np.int64).T
        last_rounds, rests = first_rounds + lengths // blocks, lengths % blocks
        turning_points = np.concatenate([first_rounds, last_rounds, last_rounds + 1])
        rounds, where = np.unique(turning_points, return_inverse=True)
        changes = np.zeros(len(rounds), np.int64)
        np.add.at(changes, where, np.concatenate([blocks, rests - blocks, -rests]))
        starts = np.concatenate([[0], (changes.cumsum()[:-1] * np.diff(rounds)).cumsum()])
        return _Rounds(slots.argsort(kind="stable"), first_rounds, rounds, starts)

    def fetch(self, positions: Int64s, epoch: int) -> Rows:
        return self._all.fetch(self._rows_at(positions), epoch)

    def stream(self, epoch: int, start: int = 0, stop: int | None = None) -> Stream[Rows]:
        if self.has_direct_access():
            yield from self.stream_by_position(epoch, start, stop)
            return
        cursors: dict[int, Cursor[Rows]] = {}

        def pull(number: int, rows: Int64s) -> Rows:
            source = self._all.parents[number]
            if number not in cursors:
                cursors[number] = Cursor(source.stream(epoch, int(rows[0])))
            cursors[number].has(len(rows))
            pulled = join_rows(cursors[number].pull(len(rows)))
            if rows[-1] == len(source) - 1:
                cursors.pop(number).close()
            return pulled

        stop = self._end(stop)
        sizer = ChunkSizer(_RUN_BYTES, most=4096, growth=8)
        try:
            while start < stop:
                positions = np.arange(start, min(start + sizer.count, stop))
                rows = scatter(self._rows_at(positions), self._all.starts(), pull)
                start += len(rows)
                sizer.learn(len(rows), rows.nbytes)
                yield rows
        finally:
            for cursor in cursors.values():
                cursor.close()

    def _rows_at(self, positions: Int64s) -> Int64s:
        """Where the rows stand among all sources end to end."""
        table, firsts = self._rounds(), self._all.starts()
        sources = table.by_slot
        blocks, lengths = self._blocks[sources], np.diff(firsts)[sources]
        phases = table.phase_starts.searchsorted(positions, "right") - 1
        rows = np.empty(len(positions), np.int64)
        for phase in np.unique(phases):
            taken = (table.phase_rounds[phase] - table.first_rounds[sources]) * blocks
            per_round = np.clip(lengths - taken, 0, blocks) * (taken >= 0)
            ends = per_round.cumsum()
            inside = phases == phase
            rounds, place = np.divmod(positions[inside] - table.phase_starts[phase], ends[-1])
            turn = ends.searchsorted(place, "right")
            in_turn = place - (ends - per_round)[turn]
            rows[inside] = firsts[sources[turn]] + taken[turn] + rounds * blocks[turn] + in_turn
        return rows

    def first_stored(self) -> Stream[Rows]:
        return self.parents[0].first_stored()

    def list_lengths(self, query: LengthQuery) -> Int64s:
        return self._all.list_lengths(query)[self._rows_at(np.arange(len(self)))]

    def identity(self) -> object:
        return ["interleave", self._blocks.tolist(), self._cycle_length, self._all.identity()]

    def with_columns(self, columns: list[str]) -> Source:
        sources = all_with_columns(self._all.parents, columns)
        return Interleave(sources, self._blocks.tolist(), self._cycle_length)
