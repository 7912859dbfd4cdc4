"""A stand-in for a lock where there are none: an object that its holder keeps rewriting.

A holder on this machine is dead when its process is gone. Of any other, only its silence is known.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import json
import os
import threading
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from recmill.errors import CorruptRecordError, RecmillError
from recmill.files.storage import File

if TYPE_CHECKING:
    from recmill.files.remote.storage import RemoteStorage

BEAT_SECONDS = 15.0
LAPSE_SECONDS = 120.0
PATIENT_LAPSE_SECONDS = 7 * 24 * 3600.0
_VERSION = 1

_held: set[str] = set()


def take_lease(storage: RemoteStorage, path: str, patient: bool) -> Callable[[], None] | None:
    """What releases the lease, or None if its holder may be alive."""
    try:
        old, holder = _read(storage, path)
    except CorruptRecordError:  # it was rewritten just now
        return None
    if old and not _has_lapsed(holder, _silence(storage, old), patient):
        return None
    lease = _Lease(storage, path)
    return lease.release if lease.take(old) else None


class _Lease:
    def __init__(self, storage: RemoteStorage, path: str) -> None:
        self._storage, self._path = storage, path
        self._name, self._process = os.urandom(16).hex(), os.getpid()
        self._is_released = threading.Event()
        self._heart = threading.Thread(target=self._beat, name="recmill-lease", daemon=True)

    def take(self, old: File | None) -> bool:
        _held.add(self._name)
        is_mine = False
        try:
            self._write(old)
            is_mine = self._if_mine() is not None
        finally:
            if not is_mine:
                _held.discard(self._name)
        if is_mine:
            self._heart.start()
        return is_mine

    def _write(self, old: File | None) -> None:
        holder = {
            "version": _VERSION,
            "name": self._name,
            "machine": _machine(),
            "process": self._process,
            "started": _start_of(self._process),
            "beat": os.urandom(4).hex(),  # a new ETag each time
        }
        self._storage.swap(self._path, json.dumps(holder).encode(), old)

    def _if_mine(self) -> File | None:
        with contextlib.suppress(CorruptRecordError):
            file, holder = _read(self._storage, self._path)
            return file if holder.get("name") == self._name else None
        return None

    def _beat(self) -> None:
        while not self._is_released.wait(BEAT_SECONDS):
            with contextlib.suppress(OSError, RecmillError):  # the next beat may get through
                if file := self._if_mine():
                    self._write(file)

    def release(self) -> None:
        if os.getpid() != self._process:
            return
        self._is_released.set()
        self._heart.join()
        _held.discard(self._name)
        with contextlib.suppress(OSError):  # then it lapses
            if self._if_mine():
                self._storage.remove(self._path)


def _read(storage: RemoteStorage, path: str) -> tuple[File | None, dict[str, Any]]:
    file = storage.stat(path)
    with contextlib.suppress(ValueError):
        holder = json.loads(file.read(0, 4096)) if file else None
        if isinstance(holder, dict) and holder.get("version") == _VERSION:
            return file, holder
    return file, {}


def _silence(storage: RemoteStorage, file: File) -> float:
    """Where a store gives no times, no lease lapses."""
    return (storage.now_ns() - file.modified_ns) / 1e9 if file.modified_ns else 0.0


def _has_lapsed(holder: dict[str, Any], silence: float, patient: bool) -> bool:
    if _machine() and holder.get("machine") == _machine():
        if holder["process"] == os.getpid():
            return holder["name"] not in _held
        if _start_of(holder["process"]) not in (holder["started"], "hidden"):
            return True
        patient = True
    return silence > (PATIENT_LAPSE_SECONDS if patient else LAPSE_SECONDS)


@functools.cache
def _machine() -> str:
    """The same for all processes that see the same process numbers; empty if unknown."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text()
        namespace = os.readlink("/proc/self/ns/pid")
    except OSError:
        return ""
    return hashlib.blake2b((boot + namespace).encode(), digest_size=16).hexdigest()


def _start_of(process: int) -> str | None:
    """When a process started, which tells it from a later one of its number. None if it is gone."""
    try:
        fields = Path(f"/proc/{process}/stat").read_bytes().rpartition(b")")[2].split()
        return None if fields[0] == b"Z" else fields[19].decode()
    except OSError:
        try:
            os.kill(process, 0)
        except ProcessLookupError:
            return None
        except PermissionError:
            pass
        return "hidden"
