"""Which source fills which place of a batch."""

import math
from collections.abc import Sequence

import numpy as np

from recmill.aliases import Int64s
from recmill.properties import cached_property

_KEPT_SIZES = 6


class Schedule:
    """Every batch takes `counts` rows from the sources, spread as evenly as whole blocks allow.

    Counts of 300, 100 and 100 give `a a a b c`, over and over.
    """

    def __init__(self, counts: Sequence[int]) -> None:
        self.counts = list(counts)
        self.batch_size = sum(counts)
        self._recent_rows: dict[int, Int64s] = {}  # from `all_rows`

    @cached_property
    def sources(self) -> Int64s:
        """The source of each place."""
        repeats = math.gcd(*self.counts)
        block = np.repeat(np.arange(len(self.counts)), [count // repeats for count in self.counts])
        return np.tile(block, repeats)

    @cached_property
    def places_by_source(self) -> Int64s:
        """The places of the first source, then those of the second, and so on."""
        return self.sources.argsort(kind="stable")

    @cached_property
    def _ranks_by_source(self) -> Int64s:
        return self.places_by_source.argsort()

    def all_rows(self, steps: int) -> Int64s:
        """`rows_at` for every place. Groups come in a few sizes."""
        if (rows := self._recent_rows.get(steps)) is None:
            rows = self.rows_at(steps, np.arange(self.batch_size))
            self._recent_rows = dict([*self._recent_rows.items(), (steps, rows)][-_KEPT_SIZES:])
        return rows

    def rows_at(self, steps: int, places: Int64s) -> Int64s:
        """The row for these places of each step, among all the steps' rows, source after source.

        Two steps of `a b a b` read `a0 a1 a2 a3 b0 b1 b2 b3`. Their places 0 and 1 hold `a0 b0` and
        then `a2 b2`, which are rows 0, 4, 2 and 6.
        """
        counts, sources = np.array(self.counts), self.sources[places]
        firsts = (counts.cumsum() - counts)[sources]
        in_source = self._ranks_by_source[places] - firsts
        rows: Int64s = firsts * steps + in_source + np.arange(steps)[:, None] * counts[sources]
        return rows.ravel()
