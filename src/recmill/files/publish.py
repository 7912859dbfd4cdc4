"""Making files appear whole or not at all.

A job stages its outputs in a hidden folder beside them. To rename more than one, it first writes a
journal there, from which a later run finishes the renames. A lock marks the job as alive.

On a remote store nobody can be sure that a job on another machine is dead. So its staged files are
left alone, and its renames, which are safe to repeat, are finished without asking.
"""

import contextlib
import json
import os
import posixpath
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Self

from recmill.errors import CorruptRecordError, Place, RecmillError, warn
from recmill.files.storage import STAGING_FOLDER as STAGING_FOLDER
from recmill.files.storage import File, Storage, map_requests

JOURNAL_VERSION = 1


@dataclass(frozen=True)
class Journal:
    """The renames and removals left to do in one folder, by base name."""

    job: str  # identifies the call
    moves: dict[str, str]
    removals: list[str]
    in_place: bool
    paths: list[str]
    records: int
    version: int = JOURNAL_VERSION

    def touches(self, names: set[str]) -> bool:
        """Whether any of these files is to be replaced or removed."""
        return not names.isdisjoint([*self.moves.values(), *self.removals])


class Workspace:
    """One job's files in the staging folder of one output folder."""

    def __init__(self, storage: Storage, folder: str, token: str | None = None) -> None:
        self.storage = storage
        self.folder = folder
        self._staging = posixpath.join(folder, STAGING_FOLDER)
        self._token = token or os.urandom(8).hex()
        self._unlock: Callable[[], None] | None = None
        self._is_shared = False  # whether others may be carrying out the journal too

    def path(self, name: str) -> str:
        """Where to put a file that goes when the job ends."""
        return posixpath.join(self._staging, f"{self._token}.{name}")

    def open(self) -> Self:
        """Makes the staging folder and takes this job's lock."""
        for _ in range(100 if self.storage.is_local else 2):
            # Another job removes the staging folder whenever it finds it empty.
            with contextlib.suppress(FileNotFoundError, FileExistsError):
                self.storage.make_folder(self._staging)
                if self._try_lock():
                    return self
        self.storage.make_folder(self._staging)
        raise RecmillError("cannot lock the staging folder", Place(self._staging))

    def _try_lock(self) -> bool:
        self._unlock = self.storage.try_lock(self.path("lock"), patient=True)
        return self._unlock is not None

    def close(self) -> None:
        """Removes this job's files, unless a journal still needs them, and releases the lock."""
        try:
            with contextlib.suppress(OSError):  # what is left goes with the next job
                names = self.storage.list_names(self._staging)
                if f"{self._token}.journal" in names:
                    return
                mine = [name for name in names if name.startswith(f"{self._token}.")]
                lock = f"{self._token}.lock"
                self._remove(self._staging, [name for name in mine if name != lock])
                self._remove(self._staging, [name for name in mine if name == lock])
                self.storage.remove(self._staging)
        finally:
            if self._unlock:
                self._unlock()
                self._unlock = None

    def _remove(self, folder: str, names: list[str]) -> None:
        paths = [posixpath.join(folder, name) for name in names]
        map_requests(self.storage.remove, paths, self.storage.is_local)

    def write_journal(self, journal: Journal, sync: bool) -> None:
        """Commits the job: from here on, its renames will be finished."""
        if not self.storage.is_local:  # from here on, a staged file that is gone counts as moved
            staged = set(self.storage.list_names(self._staging))
            for name, target in journal.moves.items():
                if f"{self._token}.{name}" not in staged:
                    raise RecmillError(
                        "its staged file is gone; nothing was published, so run the job again",
                        Place(posixpath.join(self.folder, target)),
                    )
        writer = self.storage.create(self.path("draft"))
        try:
            writer.write(json.dumps(asdict(journal)).encode())
            writer.finish(sync)
        finally:
            writer.abort()
        self.storage.replace(self.path("draft"), self.path("journal"))
        self._is_shared = not self.storage.is_local
        if sync:
            self.storage.sync_folder(self._staging)

    def read_journal(self) -> Journal | None:
        """The journal, if the job got as far as writing one."""
        try:
            file = self.storage.stat(self.path("journal"))
            if file is None:
                return None
            fields = json.loads(file.read(0, file.size))
            if fields["version"] == JOURNAL_VERSION:
                journal = Journal(**fields)
                names = [*journal.moves, *journal.moves.values(), *journal.removals]
                if all(name == posixpath.basename(name) for name in names):
                    return journal
        except (FileNotFoundError, CorruptRecordError):  # its job has just finished
            return None
        except (ValueError, TypeError, KeyError, AttributeError):
            pass
        raise RecmillError(
            "this journal of an interrupted job is damaged or from a newer recmill; upgrade, or "
            "delete it and check the files in the folder above",
            Place(self.path("journal")),
        )

    def carry_out(self, journal: Journal, sync: bool, resuming: bool = False) -> None:
        """Does the renames and removals. Safe to repeat with `resuming`."""

        def move(name: str) -> None:
            source, target = self.path(name), posixpath.join(self.folder, journal.moves[name])
            try:
                if not resuming or self.storage.stat(source):
                    self.storage.replace(source, target)
            except FileNotFoundError:
                if not (resuming or self._is_shared) or not self.storage.stat(target):
                    raise

        map_requests(move, list(journal.moves), self.storage.is_local)
        self._remove(self.folder, journal.removals)
        if sync:
            self.storage.sync_folder(self.folder)
        self.storage.remove(self.path("journal"))


def _workspaces(storage: Storage, folder: str) -> list[Workspace]:
    try:
        names = storage.list_names(posixpath.join(folder, STAGING_FOLDER))
    except PermissionError:
        return []
    tokens = sorted({name.partition(".")[0] for name in names} - {""})
    return [Workspace(storage, folder, token) for token in tokens]


def recover(storage: Storage, folder: str, wanted: Callable[[Journal], bool]) -> list[Journal]:
    """Clears what dead jobs left in a folder, and finishes the wanted ones that had committed."""
    finished = []
    for workspace in _workspaces(storage, folder):
        try:
            is_dead = workspace._try_lock()
        except (FileNotFoundError, PermissionError):
            continue
        if not is_dead and storage.is_local:
            continue
        try:
            journal = workspace.read_journal()
            if journal and wanted(journal):
                workspace.carry_out(journal, sync=True, resuming=True)
                finished.append(journal)
        finally:
            if is_dead:
                workspace.close()
    return finished


def _by_folder(files: Sequence[File]) -> Iterator[tuple[Storage, str, set[str]]]:
    folders: dict[str, tuple[Storage, set[str]]] = {}
    for file in files:
        folder, name = posixpath.split(file.path)
        folders.setdefault(folder, (file.storage, set()))[1].add(name)
    return ((storage, folder, names) for folder, (storage, names) in folders.items())


def finish_writes(files: Sequence[File]) -> bool:
    """Finishes a dead `write` that was replacing these files. Returns whether there was one.

    Any other job finishes itself when run again, but a `write` of a dataset onto its own files
    cannot be run again until they open.
    """
    finished = []
    for storage, folder, names in _by_folder(files):

        def is_wanted(journal: Journal, names: set[str] = names) -> bool:
            return journal.job.startswith("write ") and journal.touches(names)

        finished += recover(storage, folder, is_wanted)
    if finished:
        warn(f"finished the renames of an interrupted write to {finished[0].paths[0]}")
    return bool(finished)


class HalfPublishedError(RecmillError):
    """Some of `files` are old and some new."""

    files: Sequence[File] = ()


def refuse_half_published(files: Sequence[File]) -> None:
    """Between a job's first rename and its last, a set of files is part old and part new."""

    def check(group: tuple[Storage, str, set[str]]) -> None:
        storage, folder, names = group
        for workspace in _workspaces(storage, folder):
            journal = workspace.read_journal()
            if journal and journal.touches(names):
                error = HalfPublishedError(
                    f"a job ({journal.job.partition(' ')[0]}) has put only some of its files in "
                    "place here; wait for it or, if it was interrupted, run it again to finish",
                    Place(folder),
                )
                error.files = files
                raise error

    groups = list(_by_folder(files))
    map_requests(check, groups, all(storage.is_local for storage, _, _ in groups))
