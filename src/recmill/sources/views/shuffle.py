"""A shuffle. Which row lands where follows from the seed, the epoch and the position alone."""

import functools

import numpy as np

from recmill import _native
from recmill.aliases import Int64s, Stream
from recmill.keys import SHUFFLE, derive_key
from recmill.properties import cached_property
from recmill.sources.rows import Rows
from recmill.sources.source import LengthQuery, RowView, Source


@functools.lru_cache(1024)
def _key_of(seed: int, epoch: int) -> int:
    return derive_key(seed, SHUFFLE, epoch)


class Shuffle(RowView):
    """A permutation of all rows, with no table."""

    def __init__(self, parent: Source, seed: int) -> None:
        self.parents = (parent,)
        self._seed = seed

    @cached_property
    def _length(self) -> int:
        return len(self)

    def _in_parent(self, positions: Int64s, epoch: int) -> Int64s:
        return _native.permute(positions, self._length, _key_of(self._seed, epoch))

    def fetch(self, positions: Int64s, epoch: int) -> Rows:
        return self.parents[0].fetch(self._in_parent(positions, epoch), epoch)

    def first_stored(self) -> Stream[Rows]:
        return self.parents[0].first_stored()

    def list_lengths(self, query: LengthQuery) -> Int64s:
        return self.parents[0].list_lengths(query)[self._in_parent(np.arange(len(self)), 0)]

    def title(self) -> str:
        return f"shuffle(seed={self._seed})"

    def identity(self) -> object:
        return ["shuffle", self._seed, self.parents[0].identity()]

    def prefers_streaming(self) -> bool:
        return False

    def varies_by_epoch(self) -> bool:
        return True

    def with_columns(self, columns: list[str]) -> Source:
        return Shuffle(self.parents[0].with_columns(columns), self._seed)
