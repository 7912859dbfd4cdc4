"""The seam between recmill and wherever files live. All file access goes through a Storage."""

from __future__ import annotations

import contextlib
import hashlib
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import ClassVar, Protocol

from recmill import settings
from recmill.aliases import BytesLike
from recmill.errors import CorruptRecordError, Place
from recmill.properties import cached_property

STAGING_FOLDER = ".recmill-tmp"
BUILD_SUFFIX = ".build"  # of the hidden folder in which a build keeps its progress
TFDS_VERSION = re.compile(r"([0-9]+)\.([0-9]+)\.([0-9]+)")  # the name of a version's folder
HEAD_BYTES = 1024
PIPE_KEPT_BYTES = 8 << 20  # of a pipe's start, and before its reader's place
WILDCARD = re.compile(r"[*?[]")  # what makes a path a glob
_SAMPLE_BYTES = 4096


class OutageError(OSError):
    """A store did not answer, however often it was asked. That says nothing of the file."""


@dataclass(frozen=True)
class File:
    """One version of a file. Reading it after it has changed is an error."""

    storage: Storage = field(repr=False, compare=False)
    path: str
    size: int
    modified_ns: int
    version: str  # differs whenever the content may: inode and times, or an ETag
    is_folder: bool = False
    tag: str = ""  # an inode or an ETag, since a store's times count only whole seconds
    max_record_bytes: int = field(default_factory=settings.max_record_bytes)
    is_in_matched_folder: bool = field(default=False, repr=False, compare=False)  # of a glob
    is_pipe: ClassVar[bool] = False  # then it allows one pass, and its size is known only after it

    @property
    def name(self) -> str:
        """The last part of its path."""
        return self.path.rstrip("/").rpartition("/")[2]

    @cached_property
    def head(self) -> bytes:
        """The first bytes, enough to tell what the file is."""
        return self.read(0, HEAD_BYTES)

    @cached_property
    def digest(self) -> str:
        """Tells contents apart, wherever they lie, by their size, start, middle and end."""
        return digest_of(self.size, [self.read(*at) for at in digest_ranges(self.size)])

    def arrived(self, stop: int, least: int | None = None) -> int:
        """`stop`, or the file's end if that comes first. A pipe waits for the bytes up to there.

        With `least`, a pipe whose writer pauses may give any place from that one on.
        """
        return min(stop, self.size)

    def replayable(self) -> contextlib.AbstractContextManager[None]:
        """A `with` block in which to look at the start. A pipe keeps all of that in memory."""
        return contextlib.nullcontext()

    def read(self, start: int, size: int) -> bytes:
        """The bytes of a small range, cut at the end of the file."""
        buffer = bytearray(max(0, self.arrived(start + size) - start))
        self.read_into(start, memoryview(buffer))
        return bytes(buffer)

    def read_into(self, start: int, buffer: memoryview) -> None:
        """Fills the buffer with one request."""
        if buffer:
            with contextlib.closing(self.storage.open(self, start, start + len(buffer))) as reader:
                reader.read_into(buffer)

    @property
    def stamp(self) -> str:
        """The size and what else tells this version from others, but not a rename or a chmod."""
        return f"{self.size} {self.modified_ns} {self.tag}"

    def has_stamp(self, stamp: str) -> bool:
        """Whether this is the version that had the stamp, perhaps on another node."""
        parts = 2 if self.storage.has_os_paths else None  # inodes differ between nodes
        return self.stamp.split(" ")[:parts] == stamp.split(" ")[:parts]

    def age(self) -> float:
        """The seconds since it was written; 0 where a store gives no times."""
        return (self.storage.now_ns() - self.modified_ns) / 1e9 if self.modified_ns else 0.0

    def has_changed(self) -> bool:
        """Asks the storage whether this version is gone."""
        now = self.storage.stat(self.path)
        return now is None or not now.has_stamp(self.stamp)

    def changed(self, record: int | None = None, offset: int | None = None) -> CorruptRecordError:
        """The error for finding another version in this one's place."""
        return CorruptRecordError(
            "the file changed after it was opened; wait for its writer, then open it again",
            Place(self.path, record, offset),
            kind="changed",
        )


def digest_ranges(size: int) -> list[tuple[int, int]]:
    """The start and size of each part of a file that its digest covers."""
    if size <= 16 * _SAMPLE_BYTES:
        return [(0, size)]
    return [(start, _SAMPLE_BYTES) for start in (0, size // 2, size - _SAMPLE_BYTES)]


def digest_of(size: int, parts: list[bytes]) -> str:
    """The digest of a file with these bytes in its `digest_ranges`."""
    return hashlib.blake2b(b"".join([str(size).encode(), *parts]), digest_size=16).hexdigest()


class Reader(Protocol):
    """A range of a file, read in order."""

    def read_into(self, buffer: memoryview) -> None:
        """Fills the whole buffer with the next bytes, or raises."""

    def close(self) -> None:
        """Releases the file."""


class Writer(Protocol):
    """A file being written."""

    def write(self, data: BytesLike) -> None:
        """Writes all of the data, or raises."""

    def finish(self, sync: bool) -> None:
        """Completes the file; with `sync`, durably."""

    def abort(self) -> None:
        """Releases the file without completing it. Never raises; does nothing after `finish`."""


class Storage(Protocol):
    """A file system or object store. Paths are those the user gave: URLs keep their scheme."""

    has_latency: bool  # each request waits, so make few and large ones, and several at once
    has_os_paths: bool  # a path can be opened and mapped, and another machine may not see it
    writes_whole_files: bool  # a file shows only once complete, and cannot be cut or extended
    has_exact_versions: bool  # as opposed to versions made from times, which can be coarse
    can_list: bool  # whether a listing shows all that other paths in the folder would find

    def stat(self, path: str) -> File | None:
        """The file or folder at the path, if there is one."""

    def list_folder(self, folder: str) -> list[File]:
        """What the folder holds; nothing if it does not exist."""

    def list_names(self, folder: str) -> list[str]:
        """The base names of what the folder holds; nothing if it does not exist."""

    def glob(self, pattern: str) -> list[File]:
        """What matches the pattern, outside hidden folders."""

    def open(self, file: File, start: int, stop: int) -> Reader:
        """Starts reading a range of exactly this version of the file."""

    def prime(self, file: File) -> File:
        """The same file, about to be read whole. One request then serves `head` and that read."""

    def create(self, path: str, append: bool = False, *, destination: str | None = None) -> Writer:
        """Starts writing a file.

        With `destination`, the path is in a staging folder and is never read, only moved there or
        removed. That spares an object store a copy.
        """

    def replace(self, source: str, target: str) -> None:
        """Moves a file, so that the target is at all times the old file or the new one."""

    def is_staged(self, path: str, is_right: Callable[[File], bool]) -> bool:
        """Whether `replace` would move a whole file from here, and the right one."""

    def link(self, source: str, target: str) -> None:
        """Gives a file a second name, if that takes no copy."""

    def remove(self, path: str) -> None:
        """Removes a file or an empty folder, if it is there."""

    def make_folder(self, folder: str) -> None:
        """Makes a folder and its parents, if need be."""

    def sync_folder(self, folder: str) -> None:
        """Makes the moves into a folder durable."""

    def try_lock(self, path: str, patient: bool = False) -> Callable[[], None] | None:
        """Takes a lock that a crash releases. Returns what releases it, or None if it is held.

        A holder on another machine counts as dead after two minutes of silence, or with `patient`,
        a week.
        """

    def is_locked(self, path: str) -> bool:
        """Whether `try_lock` would find the lock held."""

    def now_ns(self) -> int:
        """The time, by the clock that stamps the files if that is known."""

    def absolute(self, path: str) -> str:
        """The same path, for a process that has another working folder."""

    def canonical(self, path: str) -> str:
        """One spelling for all the paths that name the same file."""


def read_file(storage: Storage, path: str) -> bytes | None:
    """A small file's content, if it is there."""
    with contextlib.suppress(FileNotFoundError):
        if file := storage.stat(path):
            return file.read(0, file.size)
    return None


def write_file(storage: Storage, path: str, content: bytes, sync: bool) -> None:
    """Writes a small file in place."""
    writer = storage.create(path)
    try:
        writer.write(content)
        writer.finish(sync)
    finally:
        writer.abort()
