"""Streams of records on their way to outputs."""

import itertools
from collections.abc import Iterable, Sequence

from recmill._native import Spans
from recmill.files.records import Records
from recmill.files.scan import FRAME_BYTES
from recmill.jobs.progress import Advance
from recmill.jobs.publication import Output
from recmill.threads import Stream, closed_after


def even_counts(total: int, parts: int) -> list[int]:
    """Sizes that differ by at most one, the larger first."""
    return [total // parts + (part < total % parts) for part in range(parts)]


def even_ranges(total: int, parts: int) -> list[range]:
    """The positions that each of the even parts takes."""
    bounds = [0, *itertools.accumulate(even_counts(total, parts))]
    return [range(start, stop) for start, stop in itertools.pairwise(bounds)]


def spans_of(chunks: Iterable[Records]) -> Stream[Spans]:
    """The payloads alone."""
    with closed_after(chunks) as runs:
        for records in runs:
            yield records.spans


def tracked(chunks: Iterable[Spans], advance: Advance, unit: str) -> Stream[Spans]:
    """The same chunks, each reported once its consumer is done with it."""
    with closed_after(chunks) as runs:
        for spans in runs:
            amount = spans.nbytes + FRAME_BYTES * len(spans) if unit == "bytes" else len(spans)
            yield spans
            advance(amount)


def write_in_parts(
    chunks: Iterable[Spans], outputs: Sequence[Output], counts: Sequence[int]
) -> int:
    """Fills each output in turn with its count of records."""
    rest = Spans.from_objects([])

    def next_part(count: int) -> Stream[Spans]:
        nonlocal rest
        while count:
            if not len(rest):
                try:
                    rest = next(runs)
                except StopIteration:
                    raise RuntimeError(
                        f"the input has fewer than the {sum(counts)} records it claimed"
                    ) from None
            taken = min(count, len(rest))
            part, rest, count = rest.slice(0, taken), rest.slice(taken, len(rest)), count - taken
            yield part

    with closed_after(chunks) as runs:
        total = sum(
            output.write(next_part(count)) for output, count in zip(outputs, counts, strict=True)
        )
        # Drawing to the end also runs the checks that come last, such as a gzip trailer's.
        if len(rest) or any(map(len, runs)):
            raise RuntimeError(f"the input has more than the {total} records it claimed")
    return total
