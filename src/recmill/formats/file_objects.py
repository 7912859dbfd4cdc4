"""Python file objects over a Storage, for libraries that want one."""

import io
from typing import Any

from recmill import _native, magic
from recmill.errors import Place, RecmillError
from recmill.storage.protocol import File
from recmill.storage.sink import Sink
from recmill.tfrecord.other_formats import looks_like


def refuse_gzip(file: File, head: bytes) -> None:
    """For the formats that are read as they are stored: Parquet, .npz and images."""
    if head.startswith(magic.GZIP):
        raise RecmillError(
            "this file is gzipped, perhaps by an upload with Content-Encoding: gzip, but convert "
            "inflates only TFRecords, CSV and JSON Lines; decompress it, or upload it without that",
            Place(file.path),
        )


def explain_unreadable(file: File, error: Exception, title: str, magic_name: str) -> RecmillError:
    """The error for a file that a library refuses: it is of another format, or else damaged."""
    kind = None if magic.identify(file.head, magic_name) else looks_like(file.head)
    cause = f"it looks like {kind}" if kind else f"it is cut or damaged ({error})"
    return RecmillError(f"this cannot be read as {title}: {cause}", Place(file.path))


class Readable(io.RawIOBase):
    """A seekable view of one version of a file. Each read fetches exactly its range."""

    def __init__(self, file: File) -> None:
        refuse_gzip(file, file.head)
        self._file, self._at = file, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        at = offset + (0, self._at, self._file.size)[whence]
        if at < 0:
            raise OSError("seek before the start of the file")
        self._at = at
        return at

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer).cast("B")[: max(0, self._file.size - self._at)]
        self._file.read_into(self._at, view)
        self._at += len(view)
        return len(view)

    def read_buffer(self, size: int) -> memoryview:
        """What pyarrow prefers to `read`, as it spares a copy."""
        buffer = _native.allocate_view(max(0, min(size, self._file.size - self._at)))
        return buffer[: self.readinto(buffer)]

    def read(self, size: int = -1) -> bytes:
        # A damaged length must not size the buffer.
        return super().read(min(self._file.size if size < 0 else size, self._file.size)) or b""


class Writable(io.RawIOBase):
    """Appends to a sink, which its owner finishes."""

    def __init__(self, sink: Sink) -> None:
        self._sink, self._size = sink, 0

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._size

    def write(self, data: Any) -> int:
        kept = bytes(data)  # the caller may reuse its buffer
        self._sink.write(kept)
        self._size += len(kept)
        return len(kept)
