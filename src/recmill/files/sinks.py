"""Writing bytes to a file, deflated on all cores if need be."""

import contextlib
import struct
import threading
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

from zlib_ng import zlib_ng

from recmill import _native, settings
from recmill.errors import ArgumentError
from recmill.files.sniff import Compression
from recmill.files.storage import BytesLike, Writer

# Blocks are cut at fixed offsets, so the output does not depend on the number of threads.
_BLOCK_BYTES = 1 << 20
_BEHIND_BYTES = 4 << 20
_DEFAULT_LEVEL = 5  # within 1% of level 6's size, in two thirds of the time
_HEADERS = {"gzip": bytes.fromhex("1f8b0800000000000003"), "zlib": b"\x78\x9c", "raw": b""}
_LAST_BLOCK = b"\x03\x00"


@dataclass(frozen=True)
class Encoding:
    """How a file is compressed. The fields after `level` are zlib's."""

    compression: Compression = "none"
    level: int | None = None
    window_bits: int = 15
    mem_level: int = 9
    strategy: int = 0

    def __post_init__(self) -> None:
        if self.level is not None and settings.at_least(-1, "level", self.level) > 9:
            raise ArgumentError(f"the compression level must be from 0 to 9, not {self.level}")

    def wrap(self, writer: Writer) -> "Sink":
        """What writes to `writer` in this encoding."""
        return Sink(writer) if self.compression == "none" else _DeflateSink(writer, self)

    def deflate(self, block: memoryview) -> bytes:
        """Deflate data that refers to nothing before it and ends on a byte boundary."""
        if self.level == 1 and (self.window_bits, self.strategy) == (15, 0):
            from isal import isal_zlib

            quick = isal_zlib.compressobj(2, isal_zlib.DEFLATED, -15)
            return quick.compress(block) + quick.flush(isal_zlib.Z_SYNC_FLUSH)
        level = _DEFAULT_LEVEL if self.level in (None, -1) else self.level
        deflater = zlib_ng.compressobj(
            level, zlib_ng.DEFLATED, -self.window_bits, self.mem_level, self.strategy
        )
        return b"".join([deflater.compress(block), deflater.flush(zlib_ng.Z_SYNC_FLUSH)])


class Sink:
    """A Writer that can also flush. The caller must not change data that it has written."""

    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._behind: threading.Thread | None = None
        self._error: BaseException | None = None

    def write(self, data: BytesLike) -> None:
        """Adds bytes to the file. A large record is written while the caller makes the next."""
        self._catch_up()
        if len(data) >= _BEHIND_BYTES:
            thread = threading.Thread(target=self._write_behind, args=[data], name="recmill")
            with contextlib.suppress(RuntimeError):  # none starts once the interpreter is exiting
                thread.start()
                self._behind = thread
                return
        self._writer.write(data)

    def _write_behind(self, data: BytesLike) -> None:
        try:
            self._writer.write(data)
        except BaseException as error:
            self._error = error

    def _catch_up(self) -> None:
        if self._behind:
            self._behind.join()
            self._behind = None
        if self._error:
            raise self._error

    def flush(self) -> None:
        """Makes all bytes so far readable."""
        self._catch_up()

    def finish(self, sync: bool) -> None:
        """Completes the file."""
        self._catch_up()
        self._writer.finish(sync)

    def abort(self) -> None:
        """Releases the file and any threads. Does nothing after `finish`."""
        if self._behind:
            self._behind.join()
        self._writer.abort()


class _DeflateSink(Sink):
    """Writes one stream, because TensorFlow can lose the later members of a gzip file."""

    def __init__(self, writer: Writer, encoding: Encoding) -> None:
        super().__init__(writer)
        self._encoding = encoding
        self._threads = settings.threads()
        self._pool = ThreadPoolExecutor(self._threads, "recmill")
        self._deflating: deque[Future[bytes] | bytes] = deque([_HEADERS[encoding.compression]])
        self._pieces: list[memoryview] = []
        self._size = 0
        is_zlib = encoding.compression == "zlib"
        self._add_to_checksum = zlib_ng.adler32 if is_zlib else zlib_ng.crc32
        self._checksum = int(is_zlib)

    def write(self, data: BytesLike) -> None:
        rest = memoryview(data)
        self._checksum = self._add_to_checksum(rest, self._checksum)
        while rest:
            piece = rest[: _BLOCK_BYTES - self._size % _BLOCK_BYTES]
            self._pieces.append(piece)
            self._size += len(piece)
            rest = rest[len(piece) :]
            if self._size % _BLOCK_BYTES == 0:
                pieces, self._pieces = self._pieces, []
                try:
                    self._deflating.append(self._pool.submit(self._deflate, pieces))
                except RuntimeError:  # no thread starts once the interpreter is exiting
                    self._deflating.append(self._deflate(pieces))
                self._drain(2 * self._threads)

    def _deflate(self, pieces: list[memoryview]) -> bytes:
        block = pieces[0] if len(pieces) == 1 else _native.Spans.from_objects(pieces).join().data
        return self._encoding.deflate(block)

    def _drain(self, leave: int) -> None:
        while len(self._deflating) > leave:
            first = self._deflating[0]
            data = first if isinstance(first, bytes) else first.result()
            self._deflating.popleft()
            self._writer.write(data)

    def flush(self) -> None:
        if self._pieces:
            self._deflating.append(self._deflate(self._pieces))
            self._pieces = []
        self._drain(0)

    def finish(self, sync: bool) -> None:
        self.flush()
        self._pool.shutdown()
        trailers = {
            "gzip": struct.pack("<II", self._checksum, self._size % 2**32),
            "zlib": struct.pack(">I", self._checksum),
        }
        self._writer.write(_LAST_BLOCK + trailers.get(self._encoding.compression, b""))
        super().finish(sync)

    def abort(self) -> None:
        self._pool.shutdown(cancel_futures=True)
        super().abort()
