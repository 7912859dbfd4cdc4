"""Copying ranges of records to outputs on a cluster, each task reading only its own files."""

import bisect
import itertools
from collections.abc import Sequence
from typing import NamedTuple

from recmill._native import Spans
from recmill.files.catalog import Catalog
from recmill.files.index import index_of
from recmill.files.storage import File
from recmill.jobs.engine import Engine, fill_outputs, run_tasks
from recmill.jobs.flow import even_ranges, spans_of, tracked
from recmill.jobs.progress import Advance
from recmill.jobs.publication import Output
from recmill.threads import Stream, closed_after, read_ahead


class _Piece(NamedTuple):
    file: File
    start: int
    stop: int | None  # a whole file is read with no index


def count_records(engine: Engine, files: Sequence[File]) -> list[int]:
    """How many records each file holds."""
    return list(run_tasks(engine, lambda file: len(index_of(file)), files, files))


def copy_evenly(
    engine: Engine,
    files: Sequence[File],
    counts: Sequence[int],
    outputs: Sequence[Output],
    advance: Advance,
    unit: str,
) -> int:
    """Shares the records of files, which hold `counts` of them, among the outputs in order."""
    firsts = [0, *itertools.accumulate(counts)]

    def pieces(rows: range) -> Stream[_Piece]:
        at = rows.start
        while at < rows.stop:
            number = bisect.bisect_right(firsts, at) - 1
            start, stop = at - firsts[number], min(rows.stop - firsts[number], counts[number])
            yield _Piece(files[number], start, None if stop - start == counts[number] else stop)
            at += stop - start

    def copy(task: list[_Piece], output: Output) -> tuple[int, int]:
        amounts: list[int] = []
        return output.write(tracked(read_ahead(_read(task)), amounts.append, unit)), sum(amounts)

    tasks = [list(pieces(rows)) for rows in even_ranges(firsts[-1], len(outputs))]
    total = 0
    with closed_after(fill_outputs(engine, copy, tasks, outputs, files)) as results:
        for records, amount in results:
            total += records
            advance(amount)
    return total


def _read(pieces: list[_Piece]) -> Stream[Spans]:
    for file, start, stop in pieces:
        yield from spans_of(Catalog([file]).stream(start, stop))
