"""Running a plan and its stages on threads."""

from __future__ import annotations

import functools
import itertools
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from recmill import settings
from recmill.aliases import Batch, Stream
from recmill.chunks import ChunkSizer
from recmill.codec.absence import mark_absences
from recmill.codec.batch import batch_bytes, slice_batch
from recmill.errors import RecmillError, reword
from recmill.loader.plan import BatchPlan, StepGroup
from recmill.loader.stages import Stage
from recmill.sources.rows import Rows
from recmill.threads import closed_after, ordered_map

# Small batches are read and decoded several at a time: entering the kernel and handing a result
# to another thread cost the same for any size.
_BYTES_IN_FLIGHT = 64 << 20  # a group for each thread, and two more
_LEAST_GROUP_BYTES, _MOST_GROUP_BYTES = 4 << 20, 8 << 20
_MOST_STEPS = 128


Epochs: TypeAlias = Iterable[tuple[int, int]]  # each with the step at which it starts


@dataclass(slots=True)
class NumberedBatch:
    """A batch on its way to the user."""

    batch: Any
    epoch: int
    number: int
    is_last: bool
    size: int  # of the global batch
    seconds: dict[str, float] = field(default_factory=dict)


class Executor:
    """Makes the batches of a plan, in order or one at a time."""

    def __init__(
        self, plan: BatchPlan, stages: Sequence[Stage], marks_absences: bool = False
    ) -> None:
        self._plan, self._marks_absences = plan, marks_absences
        named = [(f"{number + 1}: {stage.name}", stage) for number, stage in enumerate(stages)]
        self._fused = list(itertools.takewhile(lambda item: item[1].is_rowwise, named))
        self._later = named[len(self._fused) :]
        self._borrowed = stages[0].column if self._fused else None
        share = _BYTES_IN_FLIGHT // (settings.threads() + 2)
        target = min(max(share, _LEAST_GROUP_BYTES), _MOST_GROUP_BYTES)
        self._group_steps = ChunkSizer(target, _MOST_STEPS, growth=8)

    def run(self, epochs: Epochs, ahead: int | None) -> Stream[NumberedBatch]:
        """The steps of each (epoch, first step), with `ahead` batches made in advance."""
        reading_threads = 0 if ahead == 0 else settings.threads()
        steps = self.read(epochs, reading_threads)
        for number, (name, stage) in enumerate(self._later, 1):
            threads = reading_threads if stage.is_rowwise else stage.threads * (ahead != 0)
            depth = max(ahead, threads) if ahead and number == len(self._later) else threads + 1
            steps = ordered_map(functools.partial(self._apply, name, stage), steps, threads, depth)
        if ahead and not self._later and ahead > reading_threads + 2:
            steps = ordered_map(lambda step: step, steps, 1, ahead)
        return steps

    def step_at(self, epoch: int, number: int) -> NumberedBatch:
        """One step, made on this thread."""
        with closed_after(self._plan.groups(epoch, number, lambda: 1, by_position=True)) as groups:
            (step,) = self._decode_whole(next(groups), {})
        return self.finish(step)

    def read(self, epochs: Epochs, threads: int | None = None) -> Stream[NumberedBatch]:
        """The first half of `run`: all that is native, up to the first of the user's functions."""
        return self._flatten(ordered_map(self._decode, self._groups(epochs), threads))

    def finish(self, step: NumberedBatch) -> NumberedBatch:
        """The second half, for one step, on this thread."""
        for name, stage in self._later:
            self._apply(name, stage, step)
        return step

    @property
    def runs_python(self) -> bool:
        """Whether `finish` has anything to do."""
        return bool(self._later)

    def _groups(self, epochs: Epochs) -> Stream[tuple[StepGroup, float]]:
        for epoch, first_step in epochs:
            groups = self._plan.groups(epoch, first_step, lambda: self._group_steps.count)
            with closed_after(groups):
                yield from (drawn := _TimedDraws(groups))
            if first_step == 0 and not drawn.count:
                return

    @staticmethod
    def _flatten(groups: Stream[Iterable[NumberedBatch]]) -> Stream[NumberedBatch]:
        with closed_after(groups) as results:
            for steps in results:
                yield from steps

    def _decode(self, pulled: tuple[StepGroup, float]) -> Iterable[NumberedBatch]:
        group, seconds = pulled
        try:
            return self._decode_whole(group, {"read": seconds})
        except Exception:  # a dataset's map may raise anything
            if group.steps == 1:
                raise
        # The batches before the bad record are still due, however they were grouped.
        return (step for single in _split(group) for step in self._decode_whole(single, {}))

    def _decode_whole(self, group: StepGroup, seconds: dict[str, float]) -> Iterable[NumberedBatch]:
        plan, lap = self._plan, _stopwatch(seconds)
        rows = (group.rows.borrow(self._borrowed) if self._borrowed else group.rows).load()
        lap("read")
        if self._marks_absences:
            batch = mark_absences(*rows.decode_with_absences())
        elif group.steps > 1 and not self._fused:
            batch = rows.decode_for_slicing()
        else:
            batch = rows.decode()
        if added := plan.added_columns(group):
            batch = batch | added
        lap("decode")
        read_bytes = rows.nbytes
        size = read_bytes + batch_bytes(batch)
        for name, stage in self._fused:
            key_inputs = functools.partial(
                plan.key_inputs, group.epoch, group.first_step, group.steps, group.size
            )
            try:
                batch = stage.apply(batch, key_inputs)
            except RecmillError as error:
                _place_error(error, rows, stage.column, error.row)
                raise
            lap(name)
            size += batch_bytes(batch)
        # A rank that streams its file holds the other ranks' rows too.
        size *= plan.read_factor if read_bytes else 1
        self._group_steps.learn(group.steps, size)
        numbers = range(group.first_step, group.first_step + group.steps)
        each = len(rows) // group.steps
        return _cut(batch, each, group.epoch, numbers, group.is_last, group.size, seconds)

    def _apply(self, name: str, stage: Stage, step: NumberedBatch) -> NumberedBatch:
        lap = _stopwatch(step.seconds)
        key_inputs = functools.partial(self._plan.key_inputs, step.epoch, step.number, 1, step.size)
        try:
            step.batch = stage.apply(step.batch, key_inputs)
        except RecmillError as error:
            if error.path is None and error.row is not None:
                self._trace_error(error, error.row, name, stage.column, step)
            raise
        lap(name)
        return step

    def _trace_error(
        self, error: RecmillError, row: int, name: str, column: str | None, step: NumberedBatch
    ) -> None:
        """Finds the record by its value, since an earlier map may have dropped or moved rows."""
        if column is not None:
            with closed_after(self._plan.groups(step.epoch, step.number, lambda: 1)) as groups:
                rows = next(groups).rows.load()
            found = _find_value(step.batch[column], row, rows.decode().get(column, ()))
            if found is not None:
                _place_error(error, rows, column, found)
                return
        error.record = None
        reword(error, f"{error.cause} (in row {row} of batch {step.number}, at stage {name})")


class _TimedDraws:
    """Groups, each with the seconds that drawing it took.

    Unlike a generator, it lets go of the last group, whose cached memory the next read then reuses.
    """

    def __init__(self, groups: Iterator[StepGroup]) -> None:
        self._groups, self.count = groups, 0

    def __iter__(self) -> _TimedDraws:
        return self

    def __next__(self) -> tuple[StepGroup, float]:
        started = time.perf_counter()
        group = next(self._groups)
        self.count += 1
        return group, time.perf_counter() - started


def _stopwatch(seconds: dict[str, float]) -> Callable[[str], None]:
    started = time.perf_counter()

    def lap(name: str) -> None:
        nonlocal started
        now = time.perf_counter()
        seconds[name], started = seconds.get(name, 0.0) + now - started, now

    return lap


def _cut(
    batch: Batch,
    rows: int,
    epoch: int,
    numbers: range,
    is_last: bool,
    size: int,
    seconds: dict[str, float],
) -> Stream[NumberedBatch]:
    """A group's steps of `rows` each. Made as they are due, their views reuse cached memory."""
    start, last = 0, numbers[-1]
    is_one = len(numbers) == 1
    for number in numbers:
        part = batch if is_one else slice_batch(batch, start, start + rows)
        yield NumberedBatch(part, epoch, number, is_last and number == last, size, seconds)
        start, seconds = start + rows, {}


def _split(group: StepGroup) -> Iterable[StepGroup]:
    each = len(group.rows) // group.steps
    for i in range(group.steps):
        rows = group.rows.slice(i * each, (i + 1) * each)
        is_last = group.is_last and i == group.steps - 1
        yield StepGroup(group.epoch, group.first_step + i, 1, rows, group.size, is_last)


def _place_error(error: RecmillError, rows: Rows, column: str | None, row: int | None) -> None:
    if error.path is None and row is not None and row < len(rows):
        one = rows.load().take(np.array([row]))
        side = one.side_with(column) if column else one
        error.path, error.record, error.offset = side.locate(0)
        error.row = None  # it counted the rows of several batches


def _find_value(column: Any, row: int, stored: Any) -> int | None:
    """The row of `stored` that has the value of `column[row]`: that same row, if it does."""
    value = column[row]

    def is_same(at: int) -> bool:
        other = stored[at]
        if isinstance(value, bytes):  # NumPy would compare bytes without their trailing zeros
            return isinstance(other, bytes) and value == other
        return np.array_equal(value, other)

    return next(filter(is_same, sorted(range(len(stored)), key=lambda at: at != row)), None)
