"""A run of records that can say where each of them came from."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from recmill._native import Spans
from recmill.errors import Place

Int64s: TypeAlias = NDArray[np.int64]


class Records:
    """Payloads in native memory. `locate(row)` costs nothing until an error needs it."""

    __slots__ = ("locate", "spans")

    def __init__(self, spans: Spans, locate: Callable[[int], Place] = lambda _: Place()) -> None:
        self.spans = spans
        self.locate = locate

    def __len__(self) -> int:
        return len(self.spans)

    def take(self, rows: Int64s) -> Records:
        """The records at these positions."""
        locate = self.locate
        return Records(self.spans.take(rows), lambda row: locate(int(rows[row])))

    def slice(self, start: int, stop: int) -> Records:
        """The records from `start` up to `stop`."""
        locate = self.locate
        return Records(self.spans.slice(start, stop), lambda row: locate(start + row))

    @staticmethod
    def concat(parts: Sequence[Records]) -> Records:
        """One run after another, without copying a payload."""
        if len(parts) == 1:
            return parts[0]
        starts = [0, *itertools.accumulate(map(len, parts))]
        locators = [part.locate for part in parts]

        def locate(row: int) -> Place:
            part = bisect.bisect_right(starts, row) - 1
            return locators[part](row - starts[part])

        return Records(Spans.concat([part.spans for part in parts]), locate)
