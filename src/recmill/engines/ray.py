"""The engine that runs tasks on Ray, which does the scheduling and the retries."""

from collections.abc import Sequence
from typing import Any

from recmill.aliases import Advance, Stream
from recmill.engines import cluster
from recmill.engines.actors import run_on_actors
from recmill.engines.cluster import SharedPaths
from recmill.engines.engine import RETRIES, Files, Fill, Pairs, R, Start, T, TaskQueue, Work
from recmill.engines.outcome import outcome_of
from recmill.engines.stopping import StopFlag
from recmill.storage.outputs import Output
from recmill.threads import closed_after


class RayEngine:
    """See `Engine` for each method."""

    is_distributed = True

    def __init__(self) -> None:
        cluster.import_ray()  # so that a missing extra fails before any work

    def divide(self, items: Sequence[T]) -> list[Sequence[T]]:
        return [[item] for item in items]

    def run(
        self, work: Work[T, R], tasks: Sequence[T], inputs: Files, advance: Advance
    ) -> Stream[R]:
        return _run_all(work, tasks, SharedPaths.among(inputs), advance)

    def fill(self, work: Fill[T, R], tasks: Pairs[T], inputs: Files, advance: Advance) -> list[R]:
        def attempt(pair: tuple[T, Output], advance: Advance) -> tuple[Output, R]:
            own = pair[1].for_attempt()
            return own, work(pair[0], own, advance)

        pairs, results = list(tasks), []
        with cluster.marking([(out.target.storage, out.path) for _, out in pairs]) as marks:
            shared = SharedPaths.among(inputs, marks)
            with closed_after(_run_all(attempt, pairs, shared, advance)) as done:
                for (_, output), (own, result) in zip(pairs, done, strict=True):
                    output.take_over(own)
                    results.append(result)
        return results

    def run_workers(self, start: Start, queue: TaskQueue, count: int, devices: list[str]) -> None:
        count = count or cluster.cpus()
        # Ray counts in ten-thousandths, and the shares of one GPU must not add up to more than it.
        gpus = 10_000 // -(-count // len(devices)) / 10_000 if devices else 0
        run_on_actors(start, queue, min(count, len(queue.waiting)), gpus)


def _run_all(
    work: Work[T, R], tasks: Sequence[T], shared: SharedPaths, advance: Advance
) -> Stream[R]:
    """Closing the stream stops what is left."""
    ray = cluster.connect()
    common = cluster.put(work, "the job's function or data")
    shared.check_everywhere()
    start = ray.remote(max_retries=RETRIES, scheduling_strategy="SPREAD")(outcome_of)
    flag = StopFlag()
    left: list[Any] = []
    try:
        left.extend(start.remote(_run_task, common, shared, flag, task) for task in tasks)
        left.reverse()
        while left:
            result, amount = cluster.result_of(left[-1])
            left.pop()
            advance(amount)
            yield result
    finally:
        if left:
            flag.stop(left)


def _run_task(work: Work[T, R], shared: SharedPaths, flag: StopFlag, task: T) -> tuple[R, int]:
    amounts: list[int] = []
    with flag.watched():
        shared.check()  # this node may have joined since the job began
        return work(task, amounts.append), sum(amounts)
