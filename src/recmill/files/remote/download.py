"""Reading a remote range ahead of its consumer, and going on from the same byte after a fault."""

import threading
import time
from collections import deque
from collections.abc import Callable, Generator
from contextlib import closing

from recmill.files.remote.address import Address
from recmill.files.remote.faults import Patience
from recmill.files.remote.store import PIECE_BYTES, Store
from recmill.files.storage import File
from recmill.threads import Stream, ordered_map, read_ahead

GLANCE_BYTES = 2 << 20  # whoever wants no more than this is fetched nothing ahead
AHEAD_BYTES = 16 << 20
RANGE_BYTES = 16 << 20
RANGES_IN_FLIGHT = 4


class Download:
    """A Reader that streams one request, and spreads over several if that promises more speed."""

    def __init__(
        self, store: Callable[[], Store], address: Address, file: File, start: int, stop: int
    ) -> None:
        self._file, self._source = file, _Source(store, address, file)
        self._pieces = self._source.pieces(start, stop)
        self._chunks: deque[bytes | memoryview] = deque()
        self._taken = 0
        self._goes_ahead = stop - start > 2 * GLANCE_BYTES

    def read_into(self, buffer: memoryview) -> None:
        chunks, at = self._chunks, 0
        while at < len(buffer):
            if not chunks:
                self._refill()
                continue
            chunk = chunks.popleft()
            if len(chunk) > (room := len(buffer) - at):
                chunks.appendleft(memoryview(chunk)[room:])
                chunk = memoryview(chunk)[:room]
            buffer[at : at + len(chunk)] = chunk
            at += len(chunk)

    def _refill(self) -> None:
        if self._goes_ahead and self._taken >= GLANCE_BYTES:
            self._goes_ahead = False
            self._pieces = self._source.ahead(self._pieces)
        piece = next(self._pieces, None)
        if piece is None:
            raise self._file.changed()
        self._chunks += piece
        self._taken += sum(map(len, piece))

    def close(self) -> None:
        self._source.is_closed.set()
        self._pieces.close()


class _Source:
    """Apart from the reader, so that threads at work do not keep a dropped reader alive."""

    def __init__(self, store: Callable[[], Store], address: Address, file: File) -> None:
        self._store, self._address, self._file = store, address, file
        self.is_closed = threading.Event()

    def ahead(self, pieces: Stream[list[bytes]]) -> Stream[list[bytes]]:
        return read_ahead(pieces, AHEAD_BYTES // PIECE_BYTES if self._store().streams else 1)

    def pieces(self, start: int, stop: int) -> Stream[list[bytes]]:
        store = self._store()
        if store.streams:
            start = yield from self._while_one_request_is_best(start, stop)
        else:
            end = stop if stop - start <= 2 * GLANCE_BYTES else start + GLANCE_BYTES
            yield from self._persistently(start, end)
            start = end

        def fetch(first: int) -> list[list[bytes]]:
            return list(self._persistently(first, min(first + RANGE_BYTES, stop)))

        if firsts := range(start, stop, RANGE_BYTES):
            with closing(ordered_map(fetch, firsts, RANGES_IN_FLIGHT, RANGES_IN_FLIGHT)) as ranges:
                for pieces in ranges:
                    while pieces:
                        yield pieces.pop(0)

    def _while_one_request_is_best(
        self, start: int, stop: int
    ) -> Generator[list[bytes], None, int]:
        """Stops early if a connection is slow to deliver a range compared with starting one."""
        at, waits = start, []
        with closing(self._persistently(start, stop)) as pieces:
            asked = time.perf_counter()
            for piece in pieces:
                if at - start < RANGE_BYTES:
                    waits.append(time.perf_counter() - asked)
                elif waits:
                    is_slow, waits = sum(waits[1:]) > 2 * waits[0], []
                    if is_slow and stop - at > 2 * RANGE_BYTES and self._store().has_ranges:
                        break
                at += sum(map(len, piece))
                yield piece
                asked = time.perf_counter()
        return at

    def _persistently(self, start: int, stop: int) -> Stream[list[bytes]]:
        patience = Patience(self._address, self._file.path, self.is_closed.wait)
        while start < stop and not self.is_closed.is_set():
            before = start
            try:
                with closing(self._store().read(self._address, self._file, start, stop)) as pieces:
                    for piece in pieces:
                        if self.is_closed.is_set():
                            return
                        if size := sum(map(len, piece)):
                            start += size
                            patience.progress()
                            yield piece
                if start == before:
                    raise ConnectionError("the answer ended early")
            except Exception as error:
                patience.endure(error)
