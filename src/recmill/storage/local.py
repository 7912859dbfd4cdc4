"""Storage on this machine's file systems."""

import contextlib
import errno
import glob
import os
import stat
import time
import weakref
from collections.abc import Callable, Iterable

from recmill import _native
from recmill.aliases import BytesLike
from recmill.errors import Place, RecmillError
from recmill.storage.local_lock import is_locked, take_lock
from recmill.storage.protocol import File, Reader, Writer

_LEAST_RESERVED_BYTES = 512 << 10
_MOST_HELD_FILES = 64  # macOS allows a process 256 descriptors, and Linux often 1,024
_REFUSALS = (errno.ENOSYS, errno.ENOTSUP, errno.EPERM, errno.EACCES, errno.EINVAL, errno.EXDEV)


class naming:
    """Calls on a descriptor raise errors that do not say which file it was."""

    def __init__(self, path: str) -> None:
        self._path = path

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if isinstance(error, OSError):
            error.filename = error.filename or self._path


def check_rename(path: str) -> None:
    """Raises if the file system refuses to rename a new file at `path`. Leaves nothing there."""
    left = path
    try:
        os.close(os.open(path, os.O_WRONLY | os.O_CREAT, 0o666))
    except OSError:
        return  # the first real write will say what is wrong
    try:
        os.replace(path, f"{path}d")
        left = f"{path}d"
    except OSError as error:
        if error.errno in _REFUSALS:
            raise _rename_refused(error, os.path.dirname(os.path.dirname(path))) from None
    finally:
        with contextlib.suppress(OSError):
            os.unlink(left)


def _rename_refused(error: OSError, path: str) -> OSError:
    return OSError(
        error.errno,
        f"This file system refuses to rename files ({error.strerror}), which is how recmill puts "
        "an output in place. If it is a mounted bucket, write to the bucket's URL (s3://... or "
        "gs://...); or write to a local disk, then copy the files",
        path,
    )


class _LocalReader:
    """Keeps its file open, unless many others do. Then it opens the file for each read."""

    def __init__(self, file: File, start: int) -> None:
        self._file = file
        self._offset = start
        self._handle = open(file.path, "rb", buffering=0)  # noqa: SIM115
        self._inode: int | None = None  # of a file that is not kept open
        if len(_holders) < _MOST_HELD_FILES:
            _holders.add(weakref.ref(self, _holders.discard))
        else:
            with self._handle:
                self._inode = os.fstat(self._handle.fileno()).st_ino

    def read_into(self, buffer: memoryview) -> None:
        if self._inode is None:
            self._read(self._handle.fileno(), buffer)
            return
        try:
            descriptor = os.open(self._file.path, os.O_RDONLY)
        except FileNotFoundError:
            raise self._file.changed() from None
        try:
            if os.fstat(descriptor).st_ino != self._inode:
                raise self._file.changed()
            self._read(descriptor, buffer)
        finally:
            os.close(descriptor)

    def _read(self, descriptor: int, buffer: memoryview) -> None:
        file = self._file
        try:
            _native.read_into(descriptor, self._offset, buffer, file.size, file.modified_ns)
        except _native.Fault as fault:
            problem, *_, code = fault.args
            if problem == "changed":
                raise file.changed() from None
            raise OSError(code, os.strerror(code), file.path) from None
        self._offset += buffer.nbytes

    def close(self) -> None:
        _holders.discard(weakref.ref(self))
        self._handle.close()


_holders: set[weakref.ref[_LocalReader]] = set()


def _open_for_appending(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_APPEND, 0o666)


class _LocalWriter:
    def __init__(self, path: str, append: bool, destination: str | None) -> None:
        self._path, is_staged = path, destination is not None
        # ext4 flushes a file that replaces another, but not blocks that were reserved. Without
        # a sync, a power cut could then lose both.
        self._may_reserve = destination is not None and not os.path.lexists(destination)
        # If a staged file is cut, a write at the old offset would restore its size and hide that.
        opener = _open_for_appending if is_staged else None
        self._handle = open(path, "ab" if append else "wb", 0, opener=opener)  # noqa: SIM115

    def write(self, data: BytesLike) -> None:
        rest = memoryview(data)
        if self._may_reserve and len(rest) >= _LEAST_RESERVED_BYTES:
            _native.reserve_at_end(self._handle.fileno(), len(rest))
        with naming(self._path):
            while rest:
                rest = rest[self._handle.write(rest) :]

    def finish(self, sync: bool) -> None:
        with naming(self._path), self._handle:
            if sync:
                os.fsync(self._handle.fileno())

    def abort(self) -> None:
        with contextlib.suppress(OSError):
            self._handle.close()


class LocalStorage:
    """See `Storage` for what each method promises."""

    has_os_paths = can_list = True
    has_latency = writes_whole_files = has_exact_versions = False

    def stat(self, path: str) -> File | None:
        try:
            status = os.stat(path)
        except (FileNotFoundError, NotADirectoryError):
            return None
        is_folder = stat.S_ISDIR(status.st_mode)
        if not is_folder and not stat.S_ISREG(status.st_mode):
            raise RecmillError("this is a pipe or device; recmill needs a file", Place(path))
        version = f"{status.st_ino}-{status.st_size}-{status.st_mtime_ns}-{status.st_ctime_ns}"
        absolute = self.absolute(path) if ".." in path else os.path.abspath(path)
        size, modified, inode = status.st_size, status.st_mtime_ns, str(status.st_ino)
        return File(self, absolute, size, modified, version, is_folder, inode)

    def list_names(self, folder: str) -> list[str]:
        try:
            return os.listdir(folder or ".")
        except (FileNotFoundError, NotADirectoryError):
            return []

    def list_folder(self, folder: str) -> list[File]:
        return self._stat_all(os.path.join(folder, name) for name in self.list_names(folder))

    def glob(self, pattern: str) -> list[File]:
        return self._stat_all(glob.glob(pattern, recursive=True))

    def _stat_all(self, paths: Iterable[str]) -> list[File]:
        files: list[File] = []
        for path in paths:
            if os.path.isfile(path) or os.path.isdir(path):
                files += filter(None, [self.stat(path)])
            elif os.path.islink(path) and not os.path.basename(path).startswith("."):
                raise FileNotFoundError(errno.ENOENT, "This link points nowhere", path)
        return files

    def open(self, file: File, start: int, stop: int) -> Reader:
        return _LocalReader(file, start)

    def prime(self, file: File) -> File:
        return file

    def create(self, path: str, append: bool = False, *, destination: str | None = None) -> Writer:
        return _LocalWriter(path, append, destination)

    def replace(self, source: str, target: str) -> None:
        with contextlib.suppress(OSError):  # a private file stays private
            os.chmod(source, stat.S_IMODE(os.stat(target).st_mode))
        try:
            os.replace(source, target)
        except OSError as error:
            if error.errno in (errno.ENOSYS, errno.ENOTSUP):
                raise _rename_refused(error, target) from None
            raise

    def is_staged(self, path: str, is_right: Callable[[File], bool]) -> bool:
        file = self.stat(path)
        return file is not None and is_right(file)

    def link(self, source: str, target: str) -> None:
        with contextlib.suppress(OSError):  # not every file system has links
            os.link(source, target, follow_symlinks=False)

    def remove(self, path: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            (os.rmdir if os.path.isdir(path) else os.unlink)(path)

    def make_folder(self, folder: str) -> None:
        os.makedirs(folder or ".", exist_ok=True)

    def sync_folder(self, folder: str) -> None:
        descriptor = os.open(folder or ".", os.O_RDONLY)
        try:
            os.fsync(descriptor)
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # some file systems cannot
                raise
        finally:
            os.close(descriptor)

    def try_lock(self, path: str, patient: bool = False) -> Callable[[], None] | None:
        return take_lock(path, patient)

    def is_locked(self, path: str) -> bool:
        return is_locked(path)

    def now_ns(self) -> int:
        return time.time_ns()

    def absolute(self, path: str) -> str:
        return path if os.path.isabs(path) else os.path.join(os.getcwd(), path)

    def canonical(self, path: str) -> str:
        return os.path.realpath(path)


LOCAL = LocalStorage()
