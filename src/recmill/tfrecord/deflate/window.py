"""Reading a file once, in order, while looking back a little."""

from recmill import _native
from recmill.storage.protocol import File

_BLOCK_BYTES = 256 << 10


class Window:
    """A file's bytes, read once in order, of which the latest can be looked at again."""

    def __init__(self, file: File, end: int, kept_bytes: int) -> None:
        self._file, self._end = file, end
        self._kept_bytes = kept_bytes
        self._reader = file.storage.open(file, 0, end)
        self._data = bytearray()
        self._base = 0
        self._without: dict[bytes, tuple[int, int]] = {}  # where a text is known not to start

    @property
    def end(self) -> int:
        """Where the bytes end. That of a pipe is right once a range has reached it."""
        return min(self._end, self._file.size)

    def get(self, start: int, stop: int) -> bytes:
        """The bytes of a range, cut at the end."""
        self._load(stop)
        return bytes(self._data[start - self._base : stop - self._base])

    def find(self, text: bytes, start: int, stop: int) -> int | None:
        """Where a text first lies within a range. Overlapping searches repeat no work."""
        self._load(stop)
        low, high = self._without.get(text, (0, 0))
        if not low <= start <= high:
            low = high = start
        found = self._data.find(text, max(high - self._base, 0), stop - self._base)
        reached = min(stop, self.end) - len(text) + 1 if found < 0 else self._base + found
        self._without[text] = low, max(high, reached)
        return None if found < 0 else reached

    def _load(self, stop: int) -> None:
        while (loaded := self._base + len(self._data)) < min(stop, self.end):
            until = self._file.arrived(min(loaded + _BLOCK_BYTES, self.end))
            block = _native.allocate_view(until - loaded)
            self._reader.read_into(block)
            excess = max(0, len(self._data) - self._kept_bytes)
            del self._data[:excess]
            self._base += excess
            self._data += block

    def close(self) -> None:
        """Releases the file."""
        self._reader.close()
