"""A shuffle that reads whole blocks, for data that is remote or exceeds memory."""

import functools
import itertools
from dataclasses import dataclass

import numpy as np

from recmill import _native, settings
from recmill.aliases import Int64s, Stream
from recmill.errors import RecmillError, warn
from recmill.keys import BLOCK_ORDER, WINDOW_ORDER, derive_key
from recmill.sources.rows import Rows, join_rows, scatter
from recmill.sources.source import LengthQuery, RowView, Source
from recmill.storage.requests import REQUESTS_AHEAD, share_ahead
from recmill.tfrecord.ranges import SmallCacheError
from recmill.threads import Lazy, Lock, closed_after, ordered_map

_MOST_REQUESTS = 16
_REMOTE_BYTES_AHEAD = 64 << 20


@dataclass(frozen=True)
class _Epoch:
    blocks: Int64s  # in the order they are read
    block_starts: Int64s  # as positions in the epoch
    window_starts: Int64s


class WindowShuffle(RowView):
    """Blocks in a shuffled order, and the rows of each `window` of them shuffled together."""

    def __init__(self, parent: Source, seed: int, window: int, block_bytes: int) -> None:
        self.parents = (parent,)
        self._options = seed, window, block_bytes
        self._block_starts = Lazy(functools.partial(parent.block_starts, block_bytes))
        self._lock = Lock()
        self._recent: dict[tuple[int, int], Rows] = {}
        self._last_layout: tuple[int, _Epoch] | None = None
        self._can_pick = True  # single rows from the parent
        self._held: dict[object, int] = {}  # the bytes in the latest window of each open stream
        self._remote_bytes = Lazy(self._count_remote_bytes)

    def __reduce__(self) -> tuple[object, ...]:
        return WindowShuffle, (self.parents[0], *self._options)

    def _count_remote_bytes(self) -> int:
        return sum(file.size for file in self.files() if file.storage.has_latency)

    def _lay_out(self, epoch: int) -> _Epoch:
        if (last := self._last_layout) and last[0] == epoch:  # every lane asks
            return last[1]
        seed, window, _ = self._options
        sizes = np.diff(self._block_starts())
        key = derive_key(seed, BLOCK_ORDER, epoch)
        blocks = _native.permute(np.arange(len(sizes)), len(sizes), key)
        ends = np.concatenate([[0], sizes[blocks].cumsum()])
        layout = _Epoch(blocks, ends, np.append(ends[:-1:window], ends[-1]))
        self._last_layout = epoch, layout
        return layout

    def _load(self, epoch: int, layout: _Epoch, number: int, reader: object = None) -> Rows:
        window, starts = self._options[1], self._block_starts()

        def read(block: int) -> list[Rows]:
            return list(self.parents[0].stream(epoch, int(starts[block]), int(starts[block + 1])))

        parts: list[Rows] = []
        held = 0
        in_window = layout.blocks[number * window :][:window].tolist()
        threads = min(window, _MOST_REQUESTS) if self._remote_bytes() else None
        with closed_after(ordered_map(read, in_window, threads if in_window[1:] else 0)) as blocks:
            for chunks in blocks:
                parts += chunks
                held += sum(chunk.nbytes for chunk in chunks)
                self._check_memory(reader, held)
        rows = join_rows(parts)
        if held:
            rows = rows.load()
        return rows.take(self._order_in(epoch, number, np.arange(len(rows)), len(rows)))

    def _order_in(self, epoch: int, window: int, rows: Int64s, size: int) -> Int64s:
        return _native.permute(
            rows, size, derive_key(self._options[0], WINDOW_ORDER, epoch, window)
        )

    def _check_memory(self, reader: object, held: int) -> None:
        """The next window is read while one is used, and each lane has its own."""
        if reader in self._held:
            self._held[reader] = held
        readers = {**self._held, reader: held}
        if (total := sum(readers.values())) > settings.memory_bytes() // 3:
            what = f"a window of {self._options[1]} blocks takes"
            if len(readers) > 1:
                what = (
                    f"{len(readers)} lanes, each with a window of {self._options[1]} blocks, take"
                )
            raise RecmillError(
                f"{what} over {total} bytes, a third of this machine's memory; `window` counts "
                "blocks (whole files, where compressed), not records"
            )

    def fetch(self, positions: Int64s, epoch: int) -> Rows:
        layout = self._lay_out(epoch)
        windows = layout.window_starts.searchsorted(positions, "right") - 1
        # Loading a window for a few rows is quadratic.
        if self._can_pick and not 0 < len(np.unique(windows)) <= 2:
            try:
                return self.parents[0].fetch(self._in_parent(epoch, positions, windows), epoch)
            except SmallCacheError:
                self._can_pick = False
                warn(
                    "this data exceeds the cache, so reading a windowed shuffle out of order loads "
                    "a whole window for every few rows; give a second shuffle a window too, as in "
                    "ds.shuffle(1, window=4)[:k].shuffle(2, window=4)"
                )

        def from_window(number: int, rows: Int64s) -> Rows:
            with self._lock:
                window = self._recent.pop((epoch, number), None)
                for stale in list(self._recent)[:-1]:
                    del self._recent[stale]
                self._recent[epoch, number] = window = window or self._load(epoch, layout, number)
            return window.take(rows)

        return scatter(positions, layout.window_starts, from_window)

    def _in_parent(self, epoch: int, positions: Int64s, windows: Int64s) -> Int64s:
        """Undoes the shuffle inside each window, and then that of the blocks."""
        layout, unshuffled = self._lay_out(epoch), np.empty_like(positions)
        for window in np.unique(windows).tolist():
            first, end = layout.window_starts[window : window + 2].tolist()
            inside = windows == window
            unshuffled[inside] = first + self._order_in(
                epoch, window, positions[inside] - first, end - first
            )
        turns = layout.block_starts.searchsorted(unshuffled, "right") - 1
        found: Int64s = (
            self._block_starts()[layout.blocks[turns]] + unshuffled - layout.block_starts[turns]
        )
        return found

    def stream(self, epoch: int, start: int = 0, stop: int | None = None) -> Stream[Rows]:
        stop = self._end(stop)
        if start >= stop:
            return
        layout = self._lay_out(epoch)
        starts, reader = layout.window_starts, object()

        def part_of(number: int) -> Rows:
            rows, first = self._load(epoch, layout, number, reader), int(starts[number])
            return rows.slice(max(start - first, 0), min(stop - first, len(rows)))

        first_window = int(starts.searchsorted(start, "right")) - 1
        numbers = range(first_window, int(starts.searchsorted(stop)))
        self._held[reader] = 0
        try:
            ahead = self._windows_ahead(len(starts) - 1)
            yield from ordered_map(part_of, numbers, threads=ahead, ahead=ahead)
        finally:
            del self._held[reader]

    def _windows_ahead(self, windows: int) -> int:
        """Small remote windows are requested several at a time, to hide the store's latency."""
        if not self._remote_bytes():
            return 1
        by_bytes = _REMOTE_BYTES_AHEAD * windows // self._remote_bytes()
        ahead = min(by_bytes, REQUESTS_AHEAD // self._options[1])
        return max(share_ahead(ahead, len(self._held)), 1)

    def prefers_streaming(self) -> bool:
        return True

    def jumps_are_slow(self) -> bool:
        return len(self._lay_out(0).window_starts) > 3  # it keeps two windows in memory

    def first_stored(self) -> Stream[Rows]:
        return self.parents[0].first_stored()

    def list_lengths(self, query: LengthQuery) -> Int64s:
        starts = self._lay_out(0).window_starts.tolist()
        windows = (np.arange(start, stop) for start, stop in itertools.pairwise(starts))
        rows = [self._in_parent(0, each, np.full(len(each), n)) for n, each in enumerate(windows)]
        return self.parents[0].list_lengths(query).take(np.concatenate([np.arange(0), *rows]))

    def title(self) -> str:
        return "shuffle(seed={}, window={})".format(*self._options)

    def identity(self) -> object:
        return ["window shuffle", *self._options, self.parents[0].identity()]

    def has_direct_access(self) -> bool:
        return False

    def varies_by_epoch(self) -> bool:
        return True

    def with_columns(self, columns: list[str]) -> Source:
        narrow = WindowShuffle(self.parents[0].with_columns(columns), *self._options)
        narrow._block_starts = self._block_starts  # fewer columns could make other blocks
        return narrow
