"""Runs of records that can say where each of them came from, and writing them."""

from __future__ import annotations

import bisect
from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from recmill import _native
from recmill._native import Spans
from recmill.aliases import Advance, Int64s, Stream
from recmill.chunks import Sliceable
from recmill.errors import Place
from recmill.storage.outputs import Output
from recmill.storage.sink import Sink
from recmill.tfrecord.deflate.matches import Origin, join_origins
from recmill.threads import closed_after

HEADER_BYTES = 12
FRAME_BYTES = 16

_Run = TypeVar("_Run", bound=Sliceable)


class Records:
    """Payloads in native memory. `locate(row)` costs nothing until an error needs it.

    With an `origin`, writing them can reuse the matches of the compressed file that they came from.
    """

    __slots__ = ("locate", "origin", "spans")

    def __init__(
        self,
        spans: Spans,
        locate: Callable[[int], Place] = lambda _: Place(),
        origin: Origin | None = None,
    ) -> None:
        self.origin = origin
        self.spans = spans
        self.locate = locate

    def __len__(self) -> int:
        return len(self.spans)

    @property
    def nbytes(self) -> int:
        """The size of the payloads."""
        return self.spans.nbytes

    def frames(self) -> NDArray[np.uint8]:
        """The records as they lie in a file."""
        return self.spans.frames()

    def take(self, rows: Int64s) -> Records:
        """The records at these positions."""
        locate, origin = self.locate, self.origin and self.origin.pick(rows)
        return Records(self.spans.take(rows), lambda row: locate(int(rows[row])), origin)

    def slice(self, start: int, stop: int) -> Records:
        """The records from `start` up to `stop`."""
        locate, origin = self.locate, self.origin and self.origin.pick(slice(start, stop))
        return Records(self.spans.slice(start, stop), lambda row: locate(start + row), origin)

    def splice(self, splicer: _native.Splicer, additions: Spans | None = None) -> Run:
        """The changed records, ready to be written."""
        if self.origin is None:
            return splicer.splice(self.spans, additions)[0]
        offsets, pieces, _ = self.origin
        return Hinted(*_native.splice_with_hints(splicer, self.spans, additions, offsets, pieces))

    @staticmethod
    def concat(parts: Sequence[Records]) -> Records:
        """One run after another, without copying a payload."""
        if len(parts) == 1:
            return parts[0]
        spans, starts, locators = [], [0], []
        for each in parts:
            spans.append(each.spans)
            starts.append(starts[-1] + len(each.spans))
            locators.append(each.locate)

        def locate(row: int) -> Place:
            part = bisect.bisect_right(starts, row) - 1
            return locators[part](row - starts[part])

        origin = parts[0].origin and join_origins([part.origin for part in parts])
        return Records(Spans.concat(spans), locate, origin)


class Hinted(Records):
    """Changed records, with hints of where their matches are."""

    __slots__ = ("hints",)

    def __init__(self, spans: Spans, hints: _native.Hints) -> None:
        super().__init__(spans)
        self.hints = hints


Run: TypeAlias = Spans | Records


def framed_bytes(run: Sliceable) -> int:
    """The size of some records with their frames."""
    return run.nbytes + FRAME_BYTES * len(run)


def with_progress(chunks: Iterable[_Run], advance: Advance, unit: str = "bytes") -> Stream[_Run]:
    """The same chunks, each reported once its consumer is done with it."""
    with closed_after(chunks) as runs:
        for run in runs:
            amount = framed_bytes(run) if unit == "bytes" else len(run)
            yield run
            advance(amount)


def takes_hints(outputs: Iterable[Output]) -> bool:
    """Whether listing the input's matches would help to fill any of the outputs."""
    return any(getattr(output.target.encoding, "takes_hints", False) for output in outputs)


def write_run(sink: Sink, run: Run) -> None:
    """Adds records to a file, with any hints that they have."""
    if not len(run):
        return
    if isinstance(run, Hinted):
        sink.hint(run.hints)
    elif isinstance(run, Records) and run.origin:
        sink.hint(_native.Hints(run.spans, run.origin.offsets, run.origin.pieces))
    sink.write(run.frames().data)


def write_records(output: Output, chunks: Iterable[Run]) -> int:
    """Writes the whole file. Returns the number of records."""
    count = 0
    with closed_after(chunks) as runs, output.open() as sink:
        for run in runs:
            write_run(sink, run)
            count += len(run)
            del run  # or two large records would be held while the next is made
    return count
