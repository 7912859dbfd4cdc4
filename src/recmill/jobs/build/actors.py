"""A build's workers as Ray actors. Ray places them, gives them GPUs, and restarts them."""

import contextlib
import time
from typing import Any

from recmill.errors import warn
from recmill.jobs import cluster
from recmill.jobs.build.ledger import Receipt
from recmill.jobs.build.maker import Maker, Order, Recipe
from recmill.jobs.build.work import REPORT_SECONDS, Work
from recmill.jobs.outcome import Outcome, outcome_of


def run_on_actors(recipe: Recipe, work: Work, count: int, gpus: float) -> None:
    """Makes the waiting shards. An actor gets none until Ray has found room for it."""
    ray, ledger = cluster.connect(), recipe.ledger
    if gpus and not ray.cluster_resources().get("GPU"):
        warn("devices= asks for GPUs, and the Ray cluster has none; waiting for one to join")
    common = cluster.put(recipe, "fn or setup")
    actor_type = ray.remote(
        num_cpus=1,
        num_gpus=gpus,
        max_restarts=-1,
        max_task_retries=cluster.RETRIES,
        scheduling_strategy="SPREAD",
    )(_Actor)
    with cluster.marking([(ledger.storage, ledger.path("shared"))]) as marks:
        shared = cluster.Shared([], marks)
        shared.check_everywhere()
        tally = ray.remote(num_cpus=0, max_restarts=-1)(_Tally).remote()
        actors = [actor_type.remote(common, shared, tally) for _ in range(count)]
        try:
            _feed(ray, actors, tally, work)
        finally:
            for actor in [*actors, tally]:
                ray.kill(actor)


def _feed(ray: Any, actors: list[Any], tally: Any, work: Work) -> None:
    calls: dict[Any, tuple[Any, int | None]] = {a.make.remote(None): (a, None) for a in actors}
    done: dict[int, int] = {}
    counts = tally.take.remote()
    while work.waiting or any(shard is not None for _, shard in calls.values()):
        ready, _ = ray.wait(list(calls), timeout=REPORT_SECONDS)
        if ray.wait([counts], timeout=0)[0]:
            with contextlib.suppress(ray.exceptions.RayActorError):  # it only feeds the bar
                for number, count in ray.get(counts).items():
                    done[number] = count
                    work.note_progress(number, count)
            counts = tally.take.remote()
        for call in ready:
            actor, shard = calls.pop(call)
            where = "setup" if shard is None else f"shard {shard}"
            if shard is not None:
                where += f", last seen {work.place(shard, done.get(shard, 0))}"
            if receipt := cluster.result_of(call, where):
                work.finish(receipt)
            if work.waiting:
                shard = work.waiting.popleft()
                calls[actor.make.remote(cluster.put(work.order(shard), "an item"))] = actor, shard
            else:
                ray.kill(actor)  # an actor whose node died may be waiting for the room
        if not work.waiting:
            for call in [call for call, (_, shard) in calls.items() if shard is None]:
                ray.kill(calls.pop(call)[0])


class _Actor:
    def __init__(self, recipe: Recipe, shared: cluster.Shared, tally: Any) -> None:
        self._recipe, self._shared, self._tally = recipe, shared, tally
        self._maker: Maker | None = None

    def make(self, order: Order | None) -> Outcome[Receipt | None]:
        """With no order, it only gets ready."""
        return outcome_of(self._make, order)

    def _make(self, order: Order | None) -> Receipt | None:
        if self._maker is None:
            self._shared.check()
            self._maker = Maker(self._recipe)
        if order is None:
            return None
        due = 0.0

        def report(count: int) -> None:
            nonlocal due
            if time.monotonic() >= due:
                self._tally.note.remote(order.shard, count)
                due = time.monotonic() + 4 * REPORT_SECONDS

        return self._maker.make(order, report)


class _Tally:
    """Carries counts of items from the workers to the caller."""

    def __init__(self) -> None:
        self._counts: dict[int, int] = {}

    def note(self, shard: int, count: int) -> None:
        self._counts[shard] = count

    def take(self) -> dict[int, int]:
        counts, self._counts = self._counts, {}
        return counts
