"""Single attempts at operations on any fsspec file system. Subclasses override some of them."""

import contextlib
import datetime
import errno
import os
import posixpath
import tempfile
import threading
import time
from collections import deque
from collections.abc import Awaitable, Callable, Generator, Iterator, Sequence
from typing import IO, Any, NamedTuple, Protocol, TypeVar

from recmill.aliases import BytesLike, Stream
from recmill.errors import RecmillError
from recmill.storage.protocol import File, Writer
from recmill.storage.remote.address import Address, fix_scheme
from recmill.storage.remote.faults import Retrier

T = TypeVar("T")

PIECE_BYTES = 1 << 20
ENCODED = " encoded"  # ends the tag of an object that has a Content-Encoding
_TAGS = ("generation", "ETag", "etag", "sha", "CRC", "blob_id", "xet_hash")
_TIMES = ("mtime", "LastModified", "last_modified", "updated", "modify", "created")


class Info(NamedTuple):
    """What a store says of an object. `tag` is empty if nothing tells its versions apart."""

    size: int = 0
    modified_ns: int = 0
    tag: str = ""
    is_folder: bool = False
    head: bytes | None = None

    def describes(self, file: File) -> bool:
        """Whether this is the version that was opened."""
        return (self.size, self.tag) == (file.size, file.tag)


FOLDER = Info(is_folder=True)


def wrong_range() -> OSError:
    """The error for an answer that starts elsewhere than was asked."""
    return OSError(errno.EIO, "The store sent the wrong range")


def wrong_length(sent: int, due: int) -> OSError:
    """The error for a complete answer that is longer or shorter than its range."""
    return OSError(
        errno.EIO,
        f"The store sent {sent} bytes for a range of {due}, perhaps because it inflates an object "
        "that has a Content-Encoding; download the file, or upload it without one",
    )


def check_length(
    pieces: Stream[list[bytes]], due: int, stated: int | None, transfer_encoding: str
) -> Stream[list[bytes]]:
    """An answer's body, which must be `due` bytes long. `stated` is its Content-Length."""
    sent = 0
    with contextlib.closing(pieces):
        for chunks in pieces:
            if stated is not None and stated != due:
                raise wrong_length(stated, due)
            sent += sum(map(len, chunks))
            if sent == due and stated is None:  # the reader will not ask for more
                sent += sum(map(len, next(pieces, [])))
            if sent > due:
                raise wrong_length(sent, due)
            yield chunks
    # Any other body ends early only by a dropped connection.
    if sent < due and "chunked" in transfer_encoding.lower():
        raise wrong_length(sent, due)


class Body(Protocol):
    """The bytes of an answer."""

    def readinto(self, buffer: memoryview) -> int:
        """Fills the start of the buffer, and says how much of it. 0 is the end."""

    def close(self) -> None:
        """Releases the connection."""


class PiecedBody:
    """A Body made of runs of chunks."""

    def __init__(self, pieces: Generator[Sequence[BytesLike], None, None]) -> None:
        self._pieces = pieces
        self._chunks: deque[memoryview] = deque()

    def readinto(self, buffer: memoryview) -> int:
        while not self._chunks:
            if (piece := next(self._pieces, None)) is None:
                return 0
            self._chunks += (memoryview(chunk) for chunk in piece if len(chunk))
        chunk = self._chunks.popleft()
        if len(chunk) > len(buffer):
            self._chunks.appendleft(chunk[len(buffer) :])
            chunk = chunk[: len(buffer)]
        buffer[: len(chunk)] = chunk
        return len(chunk)

    def close(self) -> None:
        self._pieces.close()


class Store:
    """Works through fsspec's common interface. Errors are the client's own."""

    streams = False  # whether one request can deliver a range of any size, piece by piece
    has_ranges = True

    def __init__(self, fs: Any) -> None:
        self.fs = fs
        self._process = os.getpid()
        # Clients that hold one connection (FTP, SFTP, archives) cannot be shared by threads.
        self._turn = contextlib.nullcontext() if fs.async_impl else threading.RLock()

    @contextlib.contextmanager
    def _at(self, path: str) -> Iterator[str]:
        with self._turn:
            self.fs.invalidate_cache()
            yield self.fs._strip_protocol(fix_scheme(path))

    def info(self, address: Address, path: str) -> Info | None:
        """The object or folder at the path, if there is one."""
        with self._at(path) as name, contextlib.suppress(FileNotFoundError, NotADirectoryError):
            return parse_details(self.fs.info(name))
        return None

    def entries(self, folder: str, prefix: str = "", deep: bool = False) -> dict[str, Info]:
        """What a folder holds, by relative path. Names without `prefix` may be left out."""
        with self._at(folder) as name:
            try:
                found = self.fs.find(name, detail=True) if deep else self.fs.ls(name, detail=True)
            except (FileNotFoundError, NotADirectoryError):
                return {}
        root = f"{name.strip('/')}/".lstrip("/")
        named = ((each["name"].strip("/"), each) for each in (found.values() if deep else found))
        inside = ((path, each) for path, each in named if path.startswith(root))
        return {path.removeprefix(root): parse_details(each) for path, each in inside}

    def read(self, address: Address, file: File, start: int, stop: int) -> Body:
        """One request for a range of this version of the file.

        The body ends early only if the connection drops. Any other wrong length is an error.
        """
        with self._at(file.path) as name:
            try:
                data = self.fs.cat_file(name, start=start, end=stop)
            finally:  # a change explains any error, too
                now = self.info(address, file.path)
                if now is None or not now.describes(file):
                    raise file.changed()
        if len(data) != stop - start:
            error = wrong_length(len(data), stop - start)
            # Some clients return what they had when the connection dropped, so ask again.
            raise error if len(data) > stop - start else ConnectionError(error.strerror)
        return PiecedBody([chunk] for chunk in [data])

    def create(self, address: Address, path: str, destination: str | None) -> Writer:
        """Starts an upload. The writer makes its own repeated attempts."""
        return _SpooledUpload(self, address, path)

    def upload(self, local: str, path: str) -> None:
        """Copies a local file to the store."""
        with self._at(path) as name:
            self.fs.put_file(local, name)

    def swap(self, address: Address, path: str, data: bytes, old: File | None) -> None:
        """Writes a small object, unless the store can tell that it is no longer `old`."""
        with self._at(path) as name:
            now = self.info(address, path)
            if (now and old and now.describes(old)) or not (now or old):
                self.fs.pipe_file(name, data)

    def move(self, source: str, target: str) -> None:
        """Puts an object in another's place."""
        with self._at(source) as old, self._at(target) as new:
            if not self.fs.exists(old):
                raise FileNotFoundError(source)
            # The inherited `mv` is this same copy, but would read the names as globs.
            if type(self.fs).mv.__qualname__ == "AbstractFileSystem.mv":
                self.fs.cp_file(old, new)
                self.fs.rm_file(old)
            else:
                self.fs.mv(old, new)

    def remove(self, path: str) -> None:
        """Removes an object, or an empty folder where folders are real."""
        with self._at(path) as name, contextlib.suppress(FileNotFoundError):
            if not self.fs.isdir(name):
                self.fs.rm_file(name)
            elif not self.fs.async_impl:
                self.fs.rmdir(name)

    def make_folder(self, folder: str) -> None:
        """Object stores need no folders, and asking for one could create a bucket."""
        with self._at(folder) as name:
            if not self.fs.async_impl and name.strip("/"):
                self.fs.makedirs(name, exist_ok=True)

    def now_ns(self) -> int:
        """The time, by the clock that stamps the objects if that is known."""
        return time.time_ns()

    def _refuse_fork(self) -> None:
        if os.getpid() != self._process:
            raise RecmillError("a transfer cannot cross a fork: start a new one in the child")

    def _wait(self, work: Callable[[], Awaitable[T]]) -> T:
        from fsspec.asyn import sync

        self._refuse_fork()
        result: T = sync(self.fs.loop, work)
        return result

    def _pieces(
        self, read: Callable[[int], Awaitable[bytes]], close: Callable[[], object]
    ) -> Stream[list[bytes]]:
        """A response's body. Each trip to the event loop brings a megabyte, unjoined."""

        async def fill() -> None:
            size = 0
            while size < PIECE_BYTES and (chunk := await read(PIECE_BYTES - size)):
                chunks.append(chunk)
                size += len(chunk)

        try:
            while True:
                chunks: list[bytes] = []
                try:
                    self._wait(fill)
                except Exception:
                    yield chunks  # what came before a fault need not be fetched again
                    raise
                yield chunks
                if sum(map(len, chunks)) < PIECE_BYTES:
                    return
        finally:
            if os.getpid() == self._process:
                self.fs.loop.call_soon_threadsafe(close)


def parse_details(details: dict[str, Any]) -> Info:
    """What fsspec says of a path. An empty object named "a/" only marks a folder."""
    if details["type"] == "directory" or (details["name"].endswith("/") and not details["size"]):
        return FOLDER
    when = next((details[key] for key in _TIMES if details.get(key)), "")
    if isinstance(when, datetime.datetime):
        when = when.timestamp()
    tag = next((details[key] for key in _TAGS if details.get(key)), when)
    tag = getattr(details.get("lfs"), "sha256", tag)  # a blob_id is then only that of a pointer
    modified_ns = int(when * 1e9) if isinstance(when, int | float) else 0
    is_encoded = details.get("contentEncoding") not in (None, "", "identity")
    return Info(int(details["size"]), modified_ns, f"{tag}{ENCODED * is_encoded}")


class _SpooledUpload:
    """fsspec has no common way to resume or abandon an upload, so it starts only when whole."""

    def __init__(self, store: Store, address: Address, path: str) -> None:
        self._store, self._path, self._retrier = store, path, Retrier(address, path)
        store.make_folder(posixpath.dirname(path))
        self._spool: IO[bytes] = tempfile.NamedTemporaryFile(prefix="recmill-")  # noqa: SIM115

    def write(self, data: BytesLike) -> None:
        self._spool.write(data)

    def finish(self, sync: bool) -> None:
        with self._spool:
            self._spool.flush()
            self._retrier.attempt(lambda: self._store.upload(self._spool.name, self._path))

    def abort(self) -> None:
        with contextlib.suppress(OSError):
            self._spool.close()
