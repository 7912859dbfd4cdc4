"""Pipes as files: one is read once, or written with no staging. Only a `PipePath` names one."""

import contextlib
import os
import select
import threading
import weakref
from collections.abc import Iterator
from typing import Any, Self

from recmill import _native
from recmill.aliases import BytesLike
from recmill.errors import ArgumentError, Place
from recmill.storage.local import LocalStorage, naming
from recmill.storage.protocol import PIPE_KEPT_BYTES, File, Reader, Storage, Writer
from recmill.threads import call_cancellably, raise_if_cancelled

_UNKNOWN_SIZE = 1 << 50
_BLOCK_BYTES = 1 << 20
_PAUSE_SECONDS = 0.05  # after which a slow writer's bytes are passed on, however few


class PipePath(str):
    """A name for messages, with which `locate` finds the pipe. The text alone is a file's name."""

    storage: Storage

    @classmethod
    def of(cls, name: str, descriptor: int | None = None) -> Self:
        """The pipe that is open as `descriptor`, or else the one at the path `name`."""
        path = cls(name)
        path.storage = Pipe(name, descriptor)
        return path

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)


def needs_file(name: str, why: str) -> ArgumentError:
    """The error for work that one pass cannot do."""
    return ArgumentError(
        f"{why}, but a pipe can be read only once; save it to a file first", Place(name)
    )


class Pipe(LocalStorage):
    """The Storage of one pipe, with nothing beside it.

    It keeps the first `PIPE_KEPT_BYTES`, and as many before the latest read.
    """

    has_os_paths = False

    def __init__(self, name: str, descriptor: int | None) -> None:
        self.name, self._descriptor = name, descriptor
        self.is_reader_gone = False
        self.keepers = 0  # while there are any, nothing is dropped
        self._file = _PipeFile(self, name, _UNKNOWN_SIZE, 0, "")
        self._blocks: dict[int, memoryview] = {}
        self._received = 0
        self._next_to_drop = PIPE_KEPT_BYTES // _BLOCK_BYTES
        self._lock = threading.Lock()

    def stat(self, path: str) -> File | None:
        return self._file if path == self.name else None

    def list_names(self, folder: str) -> list[str]:
        return []

    def open(self, file: File, start: int, stop: int) -> Reader:
        return _PipeReader(self, start)

    def create(self, path: str, append: bool = False, *, destination: str | None = None) -> Writer:
        return _PipeWriter(self, self._opened(os.O_WRONLY))

    def _opened(self, flags: int) -> int:
        if self._descriptor is None:
            # A named pipe opens only once its other end does, which may be never.
            self._descriptor = call_cancellably(lambda: os.open(self.name, flags))
            weakref.finalize(self, os.close, self._descriptor)
        return self._descriptor

    def receive(self, stop: int, least: int) -> int:
        """See `File.arrived`. It takes a byte more, so that the end is known once it is reached."""
        while self._received <= stop and self._file.size == _UNKNOWN_SIZE:
            raise_if_cancelled()
            with self._lock, naming(self.name):
                is_paused = self._file.size == _UNKNOWN_SIZE and not self._receive_some()
                if is_paused and self._received > least:
                    return min(stop, self._received - 1)
        return min(stop, self._received)

    def _receive_some(self) -> bool:
        """False if the writer pauses."""
        descriptor = self._opened(os.O_RDONLY)
        if not select.select([descriptor], [], [], _PAUSE_SECONDS)[0]:
            return False
        number, used = divmod(self._received, _BLOCK_BYTES)
        if not used:
            self._blocks[number] = _native.allocate_view(_BLOCK_BYTES)
        size = os.readv(descriptor, [self._blocks[number][used:]])
        self._received += size
        if not size:
            object.__setattr__(self._file, "size", self._received)
        return True

    def copy(self, start: int, buffer: memoryview) -> None:
        """Fills the buffer with bytes that have arrived."""
        assert start + len(buffer) <= self._received, "a reader must ask what has arrived"
        while (
            not self.keepers and (self._next_to_drop + 1) * _BLOCK_BYTES < start - PIPE_KEPT_BYTES
        ):
            self._blocks.pop(self._next_to_drop, None)
            self._next_to_drop += 1
        while buffer:
            number, skipped = divmod(start, _BLOCK_BYTES)
            if (block := self._blocks.get(number)) is None:
                raise needs_file(self.name, f"this needs byte {start} again")
            piece = block[skipped : skipped + len(buffer)]
            buffer[: len(piece)] = piece
            start, buffer = start + len(piece), buffer[len(piece) :]


class _PipeFile(File):
    """Its `size` is far too large until the pipe has ended."""

    storage: Pipe
    is_pipe = True

    def __hash__(self) -> int:
        return hash(self.path)

    @property
    def digest(self) -> str:
        raise needs_file(self.path, "this needs two passes")

    def arrived(self, stop: int, least: int | None = None) -> int:
        return self.storage.receive(stop, stop if least is None else least)

    @contextlib.contextmanager
    def replayable(self) -> Iterator[None]:
        self.storage.keepers += 1
        try:
            yield
        finally:
            self.storage.keepers -= 1


class _PipeReader:
    def __init__(self, pipe: Pipe, start: int) -> None:
        self._pipe, self._offset = pipe, start

    def read_into(self, buffer: memoryview) -> None:
        self._pipe.copy(self._offset, buffer)
        self._offset += len(buffer)

    def close(self) -> None:
        pass


class _PipeWriter:
    def __init__(self, pipe: Pipe, descriptor: int) -> None:
        self._pipe, self._descriptor = pipe, descriptor

    def write(self, data: BytesLike) -> None:
        rest = memoryview(data)
        with naming(self._pipe.name):
            while rest:
                try:
                    rest = rest[os.write(self._descriptor, rest) :]
                except BlockingIOError:  # as the process that made the pipe may have chosen
                    select.select([], [self._descriptor], [])
                except BrokenPipeError:
                    self._pipe.is_reader_gone = True
                    raise

    def finish(self, sync: bool) -> None:
        pass

    def abort(self) -> None:
        pass
