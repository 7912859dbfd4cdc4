"""Loaders: batches for training, with exact sharding and resume."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Literal

from recmill import settings
from recmill.aliases import Stream
from recmill.errors import ArgumentError, SchemaError
from recmill.loader.blend.plan import BlendPlan
from recmill.loader.blend.state import describe_sources, load_blend, save_blend
from recmill.loader.executor import Epochs, Executor, NumberedBatch
from recmill.loader.lanes import with_lanes
from recmill.loader.misuse import MisuseDetector
from recmill.loader.plan import VALID, BatchPlan, RankShare
from recmill.loader.reach import warn_of_unreached_rows, warn_of_wasted_reads
from recmill.loader.stages import Stage
from recmill.loader.state import (
    Position,
    identity_digest,
    load_position,
    save_position,
    shuffle_seeds,
)
from recmill.misnomers import no_attribute
from recmill.sources.outline import outline
from recmill.threads import Lazy, closed_after


@dataclasses.dataclass(frozen=True)
class _Setup:
    plan: BatchPlan
    stages: tuple[Stage, ...] = ()
    repeats: int | None = 1  # None is endless
    ahead: int | None = None
    is_counted: bool = False  # made by `repeat(n)`, even if n is 1


class Loader:
    """Yields batches, which threads read and decode ahead. Made by `batch`, `mix` and `blend`.

    `shard`, `repeat`, `map`, `random_map` and `prefetch` return a new loader. Each loop runs to the
    end of the current epoch, from its start or from a restored position. The epoch advances when
    its last batch is delivered, so a peek at the first batch does not change the next loop.
    `len` is the number of batches in a whole loop.

    Example:
        >>> loader = rm.from_arrays({"x": np.arange(4)}).batch(2)
        >>> for batch in loader:
        ...     print(batch["x"])
        [0 1]
        [2 3]
        >>> len(loader), loader.epoch
        (2, 1)
    """

    def __init__(self, setup: BatchPlan | _Setup, start: Position | None = None) -> None:
        self._setup = _Setup(setup) if isinstance(setup, BatchPlan) else setup
        self._start = self._reached = start or Position()
        self._loops: dict[object, Position] = {}  # where each unfinished loop is
        self._peeked: Position | None = None  # where a loop was left after one batch
        self._misuse = MisuseDetector()
        self._identity = Lazy(self._describe)
        self._check_reach = Lazy(functools.partial(warn_of_unreached_rows, self._setup.plan))
        self._check_share = Lazy(functools.partial(warn_of_wasted_reads, self._setup.plan))
        self._seconds = defaultdict[str, float](float)
        self._batches, self._waited = 0, 0.0

    def __reduce__(self) -> tuple[object, ...]:
        return Loader, (self._setup, self._start), {"_reached": self._reached}

    def _changed(self, how: Hashable, **changes: Any) -> Loader:
        derived = Loader(dataclasses.replace(self._setup, **changes), self._start)
        derived._misuse = self._misuse.derive((how, self._start))
        derived._check_reach = self._check_reach
        return derived

    def shard(
        self,
        rank: int,
        world_size: int,
        remainder: Literal["drop", "pad"] = "drop",
        *,
        lanes: int | None = None,
    ) -> Loader:
        """This rank's part of every batch. All ranks take the same number of steps.

        Every rank must make the same loader, with the same seeds.

        Args:
            rank: This process's number, from 0.
            world_size: The number of processes. The batch size is that of all together.
            remainder: "drop" trims the last batch to a multiple of `world_size`. "pad" loses
                nothing: it repeats rows to even the parts out, and marks the real ones in a boolean
                `_valid` column.
            lanes: Cuts each epoch into this many runs, of which every batch takes the next rows. A
                rank then reads only its own runs, where otherwise it reads all of any compressed,
                remote or window-shuffled data. It must divide the batch size, and takes the place
                of `world_size` in `remainder`. A state resumes on any `world_size` that divides it.

        Returns:
            A new Loader.

        Raises:
            ArgumentError: `rank` is out of range, the loader is sharded already, or with "drop",
                `world_size` does not divide the batch size; or `lanes` does not fit them.
            SchemaError: With "pad", the data has a `_valid` column already.

        Example:
            >>> loader = rm.from_arrays({"x": np.arange(8)}).batch(4)
            >>> [batch["x"].tolist() for batch in loader.shard(rank=0, world_size=2)]
            [[0, 1], [4, 5]]
            >>> [batch["x"].tolist() for batch in loader.shard(rank=0, world_size=2, lanes=2)]
            [[0, 1], [2, 3]]
        """
        plan = self._setup.plan
        rank, world_size = (
            settings.at_least(0, "rank", rank),
            settings.at_least(1, "world_size", world_size),
        )
        pad = settings.one_of(("drop", "pad"), "remainder", remainder) == "pad"
        if rank >= world_size:
            raise ArgumentError(f"rank must be below world_size ({world_size}), not {rank}")
        if plan.shard:
            raise ArgumentError("this loader is sharded already")
        if lanes is not None:
            plan = with_lanes(plan, settings.at_least(1, "lanes", lanes), world_size)
        if plan.batch_size % world_size and not pad:
            raise ArgumentError(
                f"{world_size} ranks cannot share a batch of {plan.batch_size} evenly; batch sizes "
                f'are global, so choose a multiple of {world_size}, or pass remainder="pad"'
            )
        if pad and VALID in plan.column_types():
            raise SchemaError(
                f"padding adds a column {VALID!r}, which the data has already", feature=VALID
            )
        shard = RankShare(rank, world_size, pad)
        stages = tuple(dataclasses.replace(each, precedes_shard=pad) for each in self._setup.stages)
        return self._changed(
            (shard, lanes), plan=dataclasses.replace(plan, shard=shard), stages=stages
        )

    def repeat(self, count: int | None = None) -> Loader:
        """Runs the next `count` epochs in one loop. No batch spans two.

        After `repeat(3)`, `epoch` and `set_epoch` count whole loops of three epochs.

        Args:
            count: The number of epochs. None or -1 is endless.

        Returns:
            A new Loader.

        Raises:
            ArgumentError: `count` is below -1.

        Example:
            >>> loader = rm.from_arrays({"x": np.arange(3)}).batch(2)
            >>> [batch["x"].tolist() for batch in loader.repeat(2)]
            [[0, 1], [2], [0, 1], [2]]
        """
        if count is None or count == -1 or self._setup.repeats is None:
            self._check_reach()
            return self._changed("endless", repeats=None, is_counted=False)
        repeats = self._setup.repeats * settings.at_least(0, "count", count)
        if repeats > 1:
            self._check_reach()
        derived = self._changed(("repeat", repeats), repeats=repeats, is_counted=True)
        # The count starts here, unless a restored state is in the middle of one.
        if self._start.offset is None or (self._setup.is_counted and not self._starts_midway()):
            derived._move_to(self._start._replace(offset=self._start.epoch % (repeats or 1)))
        return derived

    def map(self, fn: Callable[[Any], Any], threads: int = 1, per_row: bool = False) -> Loader:
        """Applies `fn` to each batch, or each row, ahead of the loop. The order is kept.

        Args:
            fn: Gets a batch, and returns what the loop gets. Its exceptions reach the loop.
            threads: How many threads run `fn` at once.
            per_row: Whether `fn` gets one row at a time. Its results are stacked into a batch.

        Returns:
            A new Loader.

        Raises:
            ArgumentError: `threads` is below 1.

        Example:
            >>> loader = rm.from_arrays({"x": np.arange(4)}).batch(2)
            >>> list(loader.map(lambda batch: batch["x"] * 10))
            [array([ 0, 10]), array([20, 30])]
        """
        threads = settings.at_least(1, "threads", threads)
        return self._with_stage(Stage(fn, threads, settings.flag("per_row", per_row)))

    def random_map(
        self, fn: Callable[[Any, Any], Any], seed: int = 0, *, threads: int = 1
    ) -> Loader:
        """Applies `fn(batch, keys)`, with one uint64 key for each row to seed its randomness.

        A key follows from the seed, the number of earlier `random_map` stages, the epoch and the
        row's position in it, so threads, workers, ranks and restarts do not change it.

        Args:
            fn: Gets a batch and its keys, and returns a batch, as an `image.Pipeline` does.
            seed: The same seed gives the same keys.
            threads: How many threads run `fn` at once.

        Returns:
            A new Loader.

        Raises:
            ArgumentError: `threads` is below 1.

        Example:
            >>> def flip_sign(batch, keys):
            ...     return np.where(keys % 2, -batch["x"], batch["x"])
            >>> list(rm.from_arrays({"x": [1, 2, 3, 4]}).batch(4).random_map(flip_sign, seed=0))
            [array([ 1,  2, -3, -4])]
        """
        earlier = sum(stage.seed is not None for stage in self._setup.stages)
        threads = settings.at_least(1, "threads", threads)
        return self._with_stage(Stage(fn, threads, False, settings.seed(seed), earlier))

    def _with_stage(self, stage: Stage) -> Loader:
        if not callable(stage.function):
            raise TypeError(f"expected a function, not {stage.function!r}")
        how = getattr(stage.function, "__code__", id(stage.function)), stage.seed, stage.threads
        return self._changed(how, stages=(*self._setup.stages, stage))

    def prefetch(self, batches: int = 2) -> Loader:
        """Sets how far ahead of the loop the loader works. The batches stay the same.

        Args:
            batches: How many finished batches to keep waiting. 0 does all work on the loop's own
                thread.

        Returns:
            A new Loader.

        Raises:
            ArgumentError: `batches` is negative.

        Example:
            >>> loader = rm.from_arrays({"x": np.arange(4)}).batch(2)
            >>> list(loader.prefetch(8))
            [{'x': array([0, 1])}, {'x': array([2, 3])}]
        """
        ahead = settings.at_least(0, "batches", batches)
        return self._changed(("prefetch", ahead), ahead=ahead)

    def __len__(self) -> int:
        if self._setup.repeats is None:
            raise TypeError("an endless repeat() has no length")
        return self._setup.plan.steps() * self._setup.repeats

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[Any]:
        executor = Executor(self._setup.plan, self._setup.stages)
        return self._deliver(lambda epochs: executor.run(epochs, self._setup.ahead))

    @property
    def epoch(self) -> int:
        """The epoch that the next loop runs.

        Example:
            >>> loader = rm.from_arrays({"x": np.arange(4)}).batch(2)
            >>> loader.epoch, len(list(loader)), loader.epoch
            (0, 2, 1)
        """
        return (self._start.epoch - self._data_epoch(0)) // (self._setup.repeats or 1)

    def set_epoch(self, epoch: int) -> None:
        """Chooses the epoch of the next loop. A restored position in that epoch is kept.

        Epochs advance by themselves, so this is needed only to jump. An endless blend goes on
        from where its last loop was left.

        Args:
            epoch: The epoch, from 0. It decides the shuffle and the random keys.

        Raises:
            ArgumentError: `epoch` is negative.

        Example:
            >>> loader = rm.from_arrays({"x": np.arange(4)}).batch(2)
            >>> loader.set_epoch(7)
            >>> loader.epoch
            7
        """
        epoch = settings.at_least(0, "epoch", epoch)
        self._misuse.chose_epoch()
        if epoch != self.epoch:
            self._misuse.moved(self.epoch, epoch)
            plan = self._setup.plan
            goes_on = isinstance(plan, BlendPlan) and plan.epoch_batches is None
            self._move_to(
                Position(self._data_epoch(epoch), self._reached.step * goes_on, self._offset())
            )

    def state_dict(self) -> dict[str, Any]:
        """Saves the position: the first batch that the latest loop has not received.

        Returns:
            A small dict that `json.dump` takes, for `load_state_dict`. All ranks have the same.

        Example:
            >>> loader = rm.from_arrays({"x": np.arange(4)}).batch(2)
            >>> states = [loader.state_dict() for batch in loader]
            >>> [(state["epoch"], state["step"]) for state in states]
            [(0, 1), (1, 0)]
        """
        self._misuse.saved(follows_peek=self._reached is self._peeked)
        return self._state_at(self._reached)

    def _state_at(self, position: Position) -> dict[str, Any]:
        if isinstance(plan := self._setup.plan, BlendPlan):
            return save_blend(plan, position, self._identity())
        return save_position(position, self._identity())

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next loop resume at a saved position.

        Args:
            state: What `state_dict` returned. It also fits another `world_size`, or moved files.

        Raises:
            ArgumentError: The state is from other data, seeds or sizes, or is not a state.

        Example:
            >>> ds = rm.from_arrays({"x": np.arange(6)})
            >>> loader, resumed = ds.batch(2), ds.batch(2)
            >>> states = [loader.state_dict() for batch in loader]
            >>> resumed.load_state_dict(states[1])  # saved after the second batch
            >>> list(resumed)
            [{'x': array([4, 5])}]
        """
        if isinstance(plan := self._setup.plan, BlendPlan):
            plan, position = load_blend(plan, state, self._identity())
            self._setup = dataclasses.replace(self._setup, plan=plan)
        else:
            position = load_position(state, self._identity())
        self._move_to(position)
        self._misuse.restored()

    def stats(self) -> dict[str, Any]:
        """Says where the time went. If `waited` is small, the loader keeps up.

        Returns:
            A dict of the `batches` delivered, the seconds that loops `waited`, and the seconds in
            each of the `stages`. A stage's time is summed over its threads.

        Example:
            >>> loader = rm.from_arrays({"x": np.arange(4)}).batch(2)
            >>> _ = list(loader)
            >>> list(loader.stats()), loader.stats()["batches"]
            (['batches', 'waited', 'stages'], 2)
        """
        return {"batches": self._batches, "waited": self._waited, "stages": dict(self._seconds)}

    def __repr__(self) -> str:
        setup, plan = self._setup, self._setup.plan
        parts = [f"batches of {plan.batch_size}"]
        if isinstance(plan, BlendPlan) or len(plan.sources) > 1:
            kind = "blend" if isinstance(plan, BlendPlan) else "mix"
            parts.append(f"{kind} of {len(plan.sources)} datasets")
        else:
            parts.insert(0, outline(plan.sources[0]))
        if plan.shard:
            lanes = f" in {plan.identity()['lanes']} lanes" if plan.has_lanes else ""
            parts.append(f"rank {plan.shard.rank} of {plan.shard.world_size}{lanes}")
        parts += [stage.name for stage in setup.stages]
        parts += (
            []
            if setup.repeats == 1
            else [f"repeat({'' if setup.repeats is None else setup.repeats})"]
        )
        return f"<Loader of {', '.join(parts)}; epoch {self.epoch}>"

    if not TYPE_CHECKING:  # or a type checker would accept any attribute

        def __getattr__(self, name: str) -> Any:
            raise no_attribute(self, "Loader", name)

    def _offset(self) -> int | None:
        if not self._setup.is_counted:
            return None
        return (self._start.offset or 0) % (self._setup.repeats or 1)

    def _data_epoch(self, epoch: int) -> int:
        """The epoch of the data with which this epoch of the loader begins."""
        return (self._offset() or 0) + epoch * (self._setup.repeats or 1)

    def _starts_midway(self) -> bool:
        """Whether a restored state cuts the start off the next loop."""
        return bool(self._start.step) or self._start.epoch != self._data_epoch(self.epoch)

    def _move_to(self, position: Position) -> None:
        self._start = self._reached = position
        self._loops.clear()  # a loop that is still open no longer counts

    def _describe(self) -> dict[str, object]:
        plan = self._setup.plan
        seeds = [stage.seed for stage in self._setup.stages if stage.seed is not None]
        if isinstance(plan, BlendPlan):
            return {**plan.identity(), "random_seeds": seeds, "sources": describe_sources(plan)}
        data = [source.identity() for source in plan.sources]
        return {
            **plan.identity(),
            "shuffle_seeds": shuffle_seeds(data)[:16],
            "random_seeds": seeds,
            "data": identity_digest(data),
        }

    def _deliver(self, run: Callable[[Epochs], Iterable[NumberedBatch]]) -> Stream[Any]:
        """One loop over the steps that `run` makes for each (epoch, first step)."""
        start, repeats, loop = self._start, self._setup.repeats, object()
        if repeats == 0:
            return
        end = None if repeats is None else self._data_epoch(self.epoch + 1)
        later = itertools.count(start.epoch + 1) if end is None else range(start.epoch + 1, end)
        self._check_share()
        if self.epoch:
            self._check_reach()
        follows_whole_repeat = (
            self._setup.is_counted and self.epoch > 0 and not self._starts_midway()
        )
        self._misuse.began(self.epoch, self._draws_by_epoch(), follows_whole_repeat)
        self._loops[loop] = start
        delivered, offset = 0, self._offset()
        epochs = itertools.chain([(start.epoch, start.step)], ((epoch, 0) for epoch in later))
        try:
            with closed_after(run(epochs)) as steps:
                asked = time.perf_counter()
                for step in steps:
                    self._waited += time.perf_counter() - asked
                    self._batches, delivered = self._batches + 1, delivered + 1
                    if delivered == 2:
                        self._misuse.went_past_a_peek()
                    for stage in step.seconds:
                        self._seconds[stage] += step.seconds[stage]
                    if loop in self._loops:
                        after = (
                            Position(step.epoch + 1, 0, offset)
                            if step.is_last
                            else Position(step.epoch, step.number + 1, offset)
                        )
                        self._loops[loop] = self._reached = after
                        if step.is_last and end in (None, after.epoch):
                            self._start, delivered = after, 0
                            self._misuse.finished()
                    yield step.batch
                    asked = time.perf_counter()
            if end is None:
                raise self._setup.plan.explain_no_batch()
            # With more ranks than the state was saved with, its last batch may be dropped.
            if start.step and loop in self._loops and self._start == start:
                self._move_to(Position(end, 0, offset))
        except GeneratorExit:
            if self._loops.get(loop) == (start.epoch, start.step + 1, offset):
                self._peeked = self._loops[loop]
            raise
        finally:
            self._misuse.left(delivered)
            if self._loops.pop(loop, None) and self._loops:
                self._reached = next(reversed(self._loops.values()))

    def _draws_by_epoch(self) -> bool:
        has_keys = any(stage.seed is not None for stage in self._setup.stages)
        return has_keys or any(source.varies_by_epoch() for source in self._setup.plan.sources)
