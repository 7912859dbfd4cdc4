"""Random access to the bytes of many files. Compressed and remote ones are copied to the cache."""

import atexit
import errno
import os
import shutil
import tempfile
import weakref
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from recmill import _native, settings
from recmill.aliases import Int64s, Stream
from recmill.errors import CorruptRecordError, Place, RecmillError, warn
from recmill.storage.cache import TRAILER_BYTES, CacheEntry, cache_folder
from recmill.storage.protocol import File
from recmill.tfrecord.compressors import Compression, open_stream
from recmill.tfrecord.scan import sound_bytes
from recmill.tfrecord.streams import BrokenStreamError
from recmill.threads import Lazy, Lock, ordered_map

T = TypeVar("T")

_MOST_EVICTIONS = 20  # of one copy during one read


class SmallCacheError(RecmillError):
    """The copies that random access needs would not fit the cache."""


def needs_copy(file: File, compression: Compression) -> bool:
    """Whether random access to this file goes through the cache."""
    return compression != "none" or not file.storage.has_os_paths


def content_blocks(
    file: File, compression: Compression, size: int | None = None
) -> Stream[memoryview]:
    """A file's inflated bytes, or the first `size` of them."""
    with closing(open_stream(file, compression, 0, size)) as stream:
        offset = 0
        try:
            while block := stream.extend(memoryview(b""), 1):
                yield block
                offset += len(block)
        except BrokenStreamError as fault:
            raise CorruptRecordError(str(fault), Place(file.path, None, offset)) from None


def _make_spare_folder() -> str:
    folder, process = tempfile.mkdtemp(prefix="recmill-"), os.getpid()
    atexit.register(lambda: shutil.rmtree(folder, True) if os.getpid() == process else None)
    return folder


_spare_folder = Lazy(_make_spare_folder)


class RangeReader:
    """Reads ranges of the inflated files, whose sizes are `sizes`. Threads can share one.

    Without `has_checksums`, nothing would notice a damaged copy later, so it is checked up front.
    """

    def __init__(
        self,
        files: Sequence[File],
        compressions: Sequence[Compression],
        sizes: Sequence[int],
        has_checksums: bool,
    ) -> None:
        self._files, self._compressions, self._sizes = files, compressions, sizes
        self._has_checksums = has_checksums
        self._is_ready = ~np.array(list(map(needs_copy, files, compressions)))
        self._lock = Lock()
        to_copy = (~self._is_ready).nonzero()[0].tolist()
        copied = sum(sizes[number] for number in to_copy)
        if copied > settings.cache_bytes():
            raise SmallCacheError(
                f"random access would copy {copied} bytes of compressed or remote data to the "
                f"cache, which holds {settings.cache_bytes()}. Use shuffle(seed, window=...), "
                "which needs no copy, or raise RECMILL_CACHE_BYTES"
            )
        self._copies = {number: CacheEntry.of(files[number], ".data") for number in to_copy}
        self._file_set = self._open()
        self._copied_sizes = {entry.path: sizes[number] for number, entry in self._copies.items()}
        self._evictions: Counter[int] = Counter()
        self._has_warned = False
        if to_copy:
            _cache_users.add(weakref.ref(self, _cache_users.discard))

    def read(
        self, files: Int64s, starts: Int64s, sizes: Int64s, check: Callable[[NDArray[np.uint8]], T]
    ) -> T:
        """`check` of the ranges back to back. It raises a native Fault for a bad range."""
        if self._copies and not self._is_ready[files].all():
            self._prepare(np.unique(files).tolist(), distrust=False)
        return self._retry(
            lambda: check(self._file_set.read(files, starts, sizes)),
            lambda row: (int(files[row]), int(starts[row])),
        )

    def read_records(
        self, firsts: Int64s, offsets: Int64s, rows: Int64s, is_padded: bool
    ) -> _native.Spans:
        """The checked records at these positions of a JoinedIndex, in one native call."""
        if self._copies and not self._is_ready.all():
            files = firsts.searchsorted(rows, "right") - 1
            if not self._is_ready[files].all():
                self._prepare(np.unique(files).tolist(), distrust=False)

        def file_and_offset(row: int) -> tuple[int, int]:
            number = int(firsts.searchsorted(rows[row], "right")) - 1
            return number, int(offsets[rows[row] + number])

        return self._retry(
            lambda: self._file_set.read_records(firsts, offsets, rows, is_padded), file_and_offset
        )

    def _retry(self, read: Callable[[], T], file_and_offset: Callable[[int], tuple[int, int]]) -> T:
        renewed: list[int] = []
        while True:
            try:
                return read()
            except _native.Fault as fault:
                problem, row, _, _, code = fault.args
                number, offset = file_and_offset(row)
                is_gone = number in self._copies and (problem, code) == ("errno", errno.ENOENT)
                if is_gone and renewed.count(number) >= _MOST_EVICTIONS:
                    place = Place(self._files[number].path)
                    raise RecmillError(self._describe_crowding(), place) from None
                if not is_gone and (number not in self._copies or number in renewed):
                    if problem == "errno":
                        raise OSError(code, os.strerror(code), self._files[number].path) from None
                    if problem == "changed":
                        raise self._files[number].changed(None, offset) from None
                    raise
            # The copy was evicted or damaged; the original may be sound.
            renewed.append(number)
            self._prepare([number], distrust=True)

    def _note_eviction(self, number: int) -> None:
        """Warns once if datasets keep evicting each other. One loss may be a cleared cache."""
        self._evictions[number] += 1
        if self._has_warned:
            return
        if self._evictions[number] > 2 or self._bytes_in_use() > settings.cache_bytes():
            for reader in _live_cache_users():
                reader._has_warned = True
            warn(self._describe_crowding())

    @staticmethod
    def _bytes_in_use() -> int:
        readers = _live_cache_users()
        return sum(dict(item for each in readers for item in each._copied_sizes.items()).values())

    def _describe_crowding(self) -> str:
        used, limit = self._bytes_in_use(), settings.cache_bytes()
        enough = used + used // 4  # with room for the indexes
        if enough > limit:
            cause = f"the open datasets need {used} bytes of it together"
            remedy = f"raise RECMILL_CACHE_BYTES to {enough}"
        else:
            cause = "other processes use it too"
            remedy = "raise RECMILL_CACHE_BYTES in all of them"
        return (
            "random access copies the same compressed or remote files again and again, because the "
            f"cache in {cache_folder()} holds {limit} bytes and {cause}. Use "
            f"shuffle(seed, window=...), which needs no copy, or {remedy}"
        )

    def _open(self) -> _native.FileSet:
        versions = [
            (os.fsencode(self._copies[number].path), self._sizes[number] + TRAILER_BYTES, None)
            if number in self._copies
            else (os.fsencode(file.path), file.size, file.modified_ns)
            for number, file in enumerate(self._files)
        ]
        return _native.FileSet(versions, sum(self._sizes) < settings.memory_bytes() // 2)

    def _prepare(self, numbers: list[int], distrust: bool) -> None:
        with self._lock:
            due = [number for number in numbers if distrust or not self._is_ready[number]]
            before = [self._copies[number] for number in due]
            for number, entry in zip(due, before, strict=True):
                if distrust and not os.path.exists(entry.path):
                    self._note_eviction(number)
            after = list(ordered_map(lambda number: self._copy(number, distrust), due))
            if distrust or after != before:
                self._copies.update(zip(due, after, strict=True))
                self._file_set = self._open()
            self._is_ready[due] = True

    def _copy(self, number: int, distrust: bool) -> CacheEntry:
        file, size, entry = self._files[number], self._sizes[number], self._copies[number]
        if entry.size(check=distrust or not self._has_checksums) == size:
            return entry

        def content() -> Stream[memoryview]:
            if self._has_checksums and self._compressions[number] != "none":
                return sound_bytes(file)  # which reads on past damage, as indexing did
            return content_blocks(file, self._compressions[number], size)

        try:
            with suppress(OSError):
                if entry.size(check=False) not in (None, size):
                    os.unlink(entry.path)
            entry.fill(content, size)
        except OSError as error:
            if error.filename == file.path:
                raise
            warn(
                f"cannot write to the cache in {cache_folder()} ({error.strerror}); using a "
                "temporary folder"
            )
            entry = CacheEntry.of(file, ".data", _spare_folder())
            try:
                entry.fill(content, size)
            except OSError as second:
                raise RecmillError(
                    f"no room for the copy that random access needs ({second.strerror}). Use "
                    "shuffle(seed, window=...), or point RECMILL_CACHE_DIR at a larger disk",
                    Place(file.path),
                ) from second
        return entry


# Not a WeakSet, which cannot be listed while another thread adds to it.
_cache_users: set[weakref.ref[RangeReader]] = set()


def _live_cache_users() -> list[RangeReader]:
    return [reader for reference in list(_cache_users) if (reader := reference())]
