"""Which rows make up each batch of a blend.

Batches count on through epochs and resumes: with epochs of 100, step 5 of epoch 2 is batch 205.
"""

from __future__ import annotations

import bisect
import contextlib
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from recmill.aliases import Int64s, Stream
from recmill.chunks import Cursor, even_counts
from recmill.errors import ArgumentError
from recmill.keys import digest
from recmill.loader.blend.shares import ShareTree
from recmill.loader.dealing import deal_steps
from recmill.loader.plan import BatchPlan, StepGroup
from recmill.properties import cached_property
from recmill.sources.rows import Rows

Weights: TypeAlias = tuple[Fraction, ...]  # of each source; they add up to 1

ENDLESS = 1 << 62  # the steps in the one epoch of a blend without `until`


@dataclass(frozen=True)
class BlendProgress:
    """Where a blend stands before one of its batches. Draws and positions are those of one lane."""

    batches: int = 0
    rows: int = 0
    shares: str = ""  # a digest of the weights and the batch size that are in force
    draws: int = 0  # since those last changed
    positions: Mapping[str, int] = field(default_factory=dict)  # the rows that each source gave
    left_out: Mapping[str, Any] = field(default_factory=dict)  # saved entries of other sources


class _Phase(NamedTuple):
    """Batches with the same weights."""

    first_batch: int
    shares: str
    tree: ShareTree
    draws: int  # that came before its first batch
    bases: list[int]  # each source's position at draw 0


@dataclass(frozen=True, eq=False)
class BlendPlan(BatchPlan):
    """Sources are in the order of their `keys`, so that the order of a dict does not matter."""

    keys: Sequence[str] = ()
    weights: Mapping[int, Weights] = field(default_factory=dict)  # by the batch where they start
    epoch_batches: int | None = None
    lanes: int | None = None
    origin: BlendProgress = BlendProgress()

    def identity(self) -> dict[str, object]:
        return {"lanes": self.lanes}

    def steps(self) -> int:
        return self.epoch_batches or ENDLESS

    def batch_number(self, epoch: int, step: int) -> int:
        """An endless blend has epochs only in name."""
        return epoch * (self.epoch_batches or 0) + step

    @property
    def has_lanes(self) -> bool:
        return self.lanes is not None

    @property
    def read_factor(self) -> int:
        return 1 if self.lanes else super().read_factor

    def in_lanes(self, lanes: int) -> BlendPlan:
        """The same blend, in which each lane repeats its own run of each source."""
        if self.origin.batches:
            raise ArgumentError(
                "a blend's positions depend on its lanes; shard it before you load a state"
            )
        for key, source in zip(self.keys, self.sources, strict=True):
            if len(source) < lanes:
                raise ArgumentError(
                    f"source {key} has {len(source)} rows, fewer than the {lanes} lanes"
                )
        return replace(self, lanes=lanes)

    @property
    def _lane_rows(self) -> int:
        return self.batch_size // (self.lanes or 1)

    @cached_property
    def _phases(self) -> list[_Phase]:
        """From the origin on."""
        origin, starts, phases = self.origin, sorted(self.weights), list[_Phase]()
        positions = [origin.positions.get(key, 0) for key in self.keys]
        for start in starts[bisect.bisect(starts, origin.batches) - 1 :]:
            weights, start = self.weights[start], max(start, origin.batches)
            given = [
                (k, w.as_integer_ratio()) for k, w in zip(self.keys, weights, strict=True) if w
            ]
            shares = digest(ascii((self.batch_size, given)).encode())
            if phases and phases[-1].shares == shares:
                continue
            draws = origin.draws if not phases and shares == origin.shares else 0
            positions = self._positions(phases[-1], start) if phases else positions
            tree = ShareTree(weights)
            bases = [at - count for at, count in zip(positions, tree.counts(draws), strict=True)]
            phases.append(_Phase(start, shares, tree, draws, bases))
        return phases

    @cached_property
    def _from_the_start(self) -> BlendPlan:
        return replace(self, origin=BlendProgress(left_out=self.origin.left_out))

    def _covering(self, batch: int) -> BlendPlan:
        """Before a restored position, history is taken to have had today's setup."""
        return self if batch >= self.origin.batches else self._from_the_start

    def _phase_at(self, batch: int) -> tuple[_Phase, int]:
        """Also the batch before which it ends."""
        after = bisect.bisect(self._phases, batch, key=lambda phase: phase.first_batch)
        end = self._phases[after].first_batch if after < len(self._phases) else ENDLESS
        return self._phases[after - 1], end

    def _draws(self, phase: _Phase, batch: int) -> int:
        return phase.draws + (batch - phase.first_batch) * self._lane_rows

    def _positions(self, phase: _Phase, batch: int) -> list[int]:
        counts = phase.tree.counts(self._draws(phase, batch))
        return [base + count for base, count in zip(phase.bases, counts, strict=True)]

    def _rows_before(self, batch: int) -> int:
        origin = self._covering(batch).origin
        return origin.rows + (batch - origin.batches) * self.batch_size

    def progress_at(self, batch: int) -> BlendProgress:
        """What a state must hold to go on from there."""
        phase, _ = self._covering(batch)._phase_at(batch)
        positions = dict(zip(self.keys, self._positions(phase, batch), strict=True))
        rows, draws = self._rows_before(batch), self._draws(phase, batch)
        return BlendProgress(batch, rows, phase.shares, draws, positions, self.origin.left_out)

    def _sources_in_a_lane(self, batch: int, steps: int) -> Int64s:
        """A row for each of the steps, which lie in one phase."""
        phase, _ = self._covering(batch)._phase_at(batch)
        draws = phase.tree.draw(self._draws(phase, batch), steps * self._lane_rows)
        return draws.reshape(steps, -1)

    @cached_property
    def _own_lanes(self) -> range:
        return self.shard.own_lanes(self.lanes) if self.lanes and self.shard else range(1)

    def _read_lane(self, source: int, lane: int, position: int, by_position: bool) -> Stream[Rows]:
        """Pass n of a source has the order of its epoch n."""
        data = self.sources[source]
        skips_rows = by_position or (self.shard is not None and data.has_direct_access())
        stream = data.stream_by_position if skips_rows else data.stream
        if not self.lanes and not position:  # which needs no length, and so no index
            yield from stream(0)
            position = len(data)
        runs = even_counts(len(data), self.lanes or 1)
        (first_pass, start), first = divmod(position, runs[lane]), sum(runs[:lane])
        for number in itertools.count(first_pass):
            yield from stream(number, first + start, first + runs[lane] if self.lanes else None)
            start = 0

    def groups(
        self, epoch: int, step: int, most_steps: Callable[[], int], by_position: bool = False
    ) -> Stream[StepGroup]:
        if (batch := self.batch_number(epoch, step)) >= ENDLESS // 2:
            raise ArgumentError(f"epoch {epoch} starts at batch {batch}, which is too far on")
        plan, lanes, count = self._covering(batch), self._own_lanes, len(self.sources)
        positions = self._positions(plan._phase_at(batch)[0], batch)
        handover = ENDLESS if plan is self else self.origin.batches
        with contextlib.ExitStack() as stack:
            cursors = [
                stack.enter_context(Cursor(self._read_lane(source, lane, at, by_position)))
                for lane in lanes
                for source, at in enumerate(positions)
            ]
            while step < self.steps() and batch < handover:
                end = min(plan._phase_at(batch)[1], handover)
                steps = min(most_steps(), self.steps() - step, end - batch)
                owners = self._sources_in_a_lane(batch, steps)[:, None, :]
                owners = (owners + count * np.arange(len(lanes))[:, None]).reshape(steps, -1)
                steps, rows = deal_steps(cursors, owners)
                if self.read_factor > 1:
                    places, _ = self._shares(step, steps, self.batch_size)
                    rows = rows.take((np.arange(steps)[:, None] * self.batch_size + places).ravel())
                first_step, step, batch = step, step + steps, batch + steps
                yield StepGroup(
                    epoch, first_step, steps, rows, self.batch_size, step == self.steps()
                )
                del rows
        if step < self.steps():  # it has come to the restored position
            yield from self.groups(epoch, step, most_steps, by_position)

    def _sources_at(self, group: StepGroup, places: Int64s) -> Int64s:
        batch = self.batch_number(group.epoch, group.first_step)
        in_lane = np.atleast_2d(places) % self._lane_rows
        return np.take_along_axis(self._sources_in_a_lane(batch, group.steps), in_lane, 1).ravel()

    def key_inputs(self, epoch: int, step: int, steps: int, size: int) -> tuple[int, Int64s]:
        before = self._rows_before(self.batch_number(epoch, step))
        return 0, self.positions(step, steps, size) + (before - step * self.batch_size)
