"""Reading a remote range in few requests, and going on from the same byte after a fault."""

import contextlib
import functools
import os
import threading
import time
from collections.abc import Callable

from recmill import _native
from recmill.aliases import Stream
from recmill.storage.protocol import File
from recmill.storage.remote.address import Address
from recmill.storage.remote.faults import Retrier
from recmill.storage.remote.store import Body, PiecedBody, Store
from recmill.threads import call_cancellably, ordered_map, raise_if_cancelled, refuse_fork

FIRST_BYTES = 2 << 20  # where a store cannot stream, a glance at a file fetches no more
RANGE_BYTES = 8 << 20
RANGES_IN_FLIGHT = 6
FAST_BYTES_PER_SECOND = 200e6


class Download:
    """A Reader. One request streams straight into the consumer's buffers.

    If that connection keeps the consumer waiting, several ranges are fetched ahead instead.
    """

    def __init__(self, store: Store, address: Address, file: File, start: int, stop: int) -> None:
        is_closed = self._is_closed = threading.Event()
        # No reference to self, so that threads at work do not keep a dropped reader alive.
        self._open = functools.partial(_Range, store, address, file, is_closed)
        self._store, self._file, self._start, self._stop = store, file, start, stop
        is_one_request = self._store.streams or stop - start <= 2 * FIRST_BYTES
        self._first = self._open(start, stop if is_one_request else start + FIRST_BYTES)
        self._rest: Body | None = None
        self._peeked = memoryview(b"")

    def peek(self, size: int) -> bytes:
        """The first bytes, which will also be read as usual."""
        buffer = memoryview(bytearray(min(size, self._stop - self._start)))
        self.read_into(buffer)
        self._peeked = buffer
        return bytes(buffer)

    def read_into(self, buffer: memoryview) -> None:
        if self._peeked:
            size = min(len(buffer), len(self._peeked))
            buffer[:size] = self._peeked[:size]
            buffer, self._peeked = buffer[size:], self._peeked[size:]
        while buffer:
            first = self._first
            if self._rest is None and (first.at == first.stop or self._is_worth_spreading()):
                first.close()
                self._rest = PiecedBody(_in_parallel(self._open, first.at, self._stop))
            size = (self._rest or first).readinto(buffer[:RANGE_BYTES])
            if not size:
                raise self._file.changed()
            buffer = buffer[size:]

    def _is_worth_spreading(self) -> bool:
        """Whether the connection is slow, and a range takes longer to arrive than to ask for."""
        first, done = self._first, self._first.at - self._start
        if done < RANGE_BYTES or self._stop - first.at <= 2 * RANGE_BYTES:
            return False
        range_seconds = first.seconds_waited * RANGE_BYTES / done
        least = max(first.seconds_to_answer, RANGE_BYTES / FAST_BYTES_PER_SECOND)
        return self._store.has_ranges and range_seconds > least

    def close(self) -> None:
        self._is_closed.set()
        (self._rest or self._first).close()


def _in_parallel(
    open_range: Callable[[int, int], "_Range"], start: int, stop: int
) -> Stream[list[memoryview]]:
    def fetch(first: int) -> list[memoryview]:
        whole = rest = _native.allocate_view(min(RANGE_BYTES, stop - first))
        with contextlib.closing(open_range(first, first + len(whole))) as source:
            while rest and (size := source.readinto(rest[:FIRST_BYTES])):
                rest = rest[size:]
        return [whole[: len(whole) - len(rest)]]

    return ordered_map(fetch, range(start, stop, RANGE_BYTES), RANGES_IN_FLIGHT, RANGES_IN_FLIGHT)


class _Range:
    """A Body that asks again for what is left when a request fails or ends early."""

    def __init__(
        self,
        store: Store,
        address: Address,
        file: File,
        is_closed: threading.Event,
        start: int,
        stop: int,
    ) -> None:
        self._store, self._address, self._file, self._is_closed = store, address, file, is_closed
        self._retrier = Retrier(address, file.path, is_closed)
        self._body: Body | None = None
        self._process = os.getpid()
        self.at, self.stop = start, stop
        self.seconds_to_answer = self.seconds_waited = 0.0

    def readinto(self, buffer: memoryview) -> int:
        refuse_fork(self._process)  # it would take bytes from the parent's connection
        while self.at < self.stop and not self._is_closed.is_set():
            try:
                raise_if_cancelled()
                size = self._read_once(buffer[: self.stop - self.at])
            except Exception as error:
                self.close()
                self._retrier.endure(error)
                continue
            except BaseException:
                self.close()  # the server would go on sending
                raise
            self._retrier.progress()
            self.at += size
            return size
        return 0

    def _request(self) -> Body:
        store = self._store
        read = functools.partial(store.read, self._address, self._file, self.at, self.stop)
        # Only a thread that just waits for an event loop is safe to leave behind at exit.
        return call_cancellably(read) if not store.streams and store.fs.async_impl else read()

    def _read_once(self, buffer: memoryview) -> int:
        asked = time.perf_counter()
        if self._body is None:
            self._body = self._request()
            self.seconds_to_answer = time.perf_counter() - asked
            asked += self.seconds_to_answer
        size = self._body.readinto(buffer)
        self.seconds_waited += time.perf_counter() - asked
        if not size:
            raise ConnectionError("the answer ended early")
        return size

    def close(self) -> None:
        body, self._body = self._body, None
        if body and os.getpid() == self._process:
            body.close()
