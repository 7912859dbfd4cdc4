"""A compressed file's bytes, and the faults that are found in them."""

from recmill import _native
from recmill.storage.protocol import File, Reader
from recmill.tfrecord import streams
from recmill.tfrecord.streams import BrokenStreamError

_READ_BYTES = 1 << 20


class InflateError(BrokenStreamError):
    """What follows does not inflate. A sound block may start at `search_from` or later."""

    def __init__(self, cause: str, search_from: int) -> None:
        super().__init__(cause)
        self.search_from = search_from


class StoredBytes:
    """A file's first `end` bytes. Ranges that follow each other take one request in all."""

    def __init__(self, file: File, end: int) -> None:
        self.file, self._end = file, end
        self.given = self.furthest = 0  # how many bytes `get` has returned, and up to where
        self._reader: Reader | None = None
        self._held, self._held_until = memoryview(b""), 0

    @property
    def end(self) -> int:
        """Where the bytes end. That of a pipe is right once a range has reached it."""
        return min(self._end, self.file.size)

    def get(self, start: int, stop: int) -> memoryview:
        """The bytes of a range, cut at the end."""
        stop = self.file.arrived(min(stop, self._end))
        if start >= stop:
            return memoryview(b"")
        if start < self._held_until - len(self._held) or stop > self._held_until:
            self._load(start, stop)
        self.given, self.furthest = self.given + stop - start, max(self.furthest, stop)
        skipped = start - self._held_until + len(self._held)
        return self._held[skipped : skipped + stop - start]

    def close(self) -> None:
        """Releases the file."""
        if self._reader:
            self._reader.close()
        self._reader = None

    def _load(self, start: int, stop: int) -> None:
        kept = self._held_until - start
        if not (self._reader and 0 <= kept <= len(self._held)):
            self.close()
            self._reader, kept = self.file.storage.open(self.file, start, self.end), 0
        size = max(stop - start, min(_READ_BYTES, streams.block_bytes(), self.end - start))
        size = self.file.arrived(start + size, stop) - start
        buffer = _native.allocate_view(size)
        buffer[:kept] = self._held[len(self._held) - kept :]
        self._reader.read_into(buffer[kept:])
        self._held, self._held_until = buffer, start + size
