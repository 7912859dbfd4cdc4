"""A job's outputs, from staging to their final names."""

import contextlib
import dataclasses
import errno
import os
import posixpath
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from operator import methodcaller

from recmill._native import Spans
from recmill.files.publish import Journal, Workspace, recover
from recmill.files.sinks import Encoding, Sink
from recmill.files.storage import File, Storage, map_requests, stat_all
from recmill.threads import closed_after


@dataclass(frozen=True)
class Result:
    """What a job wrote: the files, and the number of records in all of them."""

    paths: list[str]
    records: int


@dataclass(frozen=True)
class Target:
    """A file that a job will write, or with `is_stale`, remove."""

    storage: Storage = field(compare=False, repr=False)
    path: str
    encoding: Encoding = Encoding()  # noqa: RUF009
    is_stale: bool = False


@dataclass(frozen=True)
class Output:
    """Where a target's bytes are staged. It pickles, so another process can fill it."""

    target: Target
    path: str
    sync: bool
    is_scratch: bool = False  # only scratch files can be read back before the commit

    @contextlib.contextmanager
    def open(self) -> Iterator[Sink]:
        """A sink that is finished if the block ends well."""
        try:
            destination = None if self.is_scratch else self.target.path
            writer = self.target.storage.create(self.path, destination=destination)
            sink = self.target.encoding.wrap(writer)
            try:
                yield sink
                sink.finish(self.sync)
            finally:
                sink.abort()
        except OSError as error:
            if error.filename == self.path:
                error.filename = self.target.path
            raise

    def write(self, chunks: Iterable[Spans]) -> int:
        """Writes the whole file. Returns the number of records."""
        count = 0
        with closed_after(chunks) as runs, self.open() as sink:
            for spans in runs:
                sink.write(spans.frames().data)
                count += len(spans)
                del spans  # or two large records would be held while the next is made
        return count


def _anchored(target: Target) -> Target:
    """The user's code may change the current folder while the job runs."""
    if not target.storage.is_local:
        return target
    return dataclasses.replace(target, path=posixpath.join(os.getcwd(), target.path))


class Publication:
    """Stages `outputs`, and on `commit` renames them all. Use it in a `with` block."""

    def __init__(
        self,
        job: str,
        targets: Sequence[Target],
        inputs: Sequence[File],
        overwrite: bool,
        sync: bool,
    ) -> None:
        self._job, self._inputs, self._overwrite, self._sync = job, inputs, overwrite, sync
        self._paths = [target.path for target in targets if not target.is_stale]
        targets = list(map(_anchored, targets))
        self._by_folder: dict[str, list[Target]] = {}
        for target in targets:
            self._by_folder.setdefault(posixpath.dirname(target.path), []).append(target)
        self._workspaces = {
            folder: Workspace(group[0].storage, folder) for folder, group in self._by_folder.items()
        }
        self._made_folders: list[tuple[Storage, str]] = []
        self._replaceable: set[str] = set()
        self.outputs = [
            Output(
                target,
                self._workspaces[posixpath.dirname(target.path)].path(f"{number}.part"),
                sync,
            )
            for number, target in enumerate(targets)
            if not target.is_stale
        ]

    def __enter__(self) -> "Publication":
        try:
            for folder, workspace in self._workspaces.items():
                names = {posixpath.basename(target.path) for target in self._by_folder[folder]}
                for journal in recover(workspace.storage, folder, methodcaller("touches", names)):
                    if journal.job == self._job:  # the same call again may replace its own files
                        self._replaceable.update(target.path for target in self._by_folder[folder])
            self._check_targets()
            for folder, workspace in self._workspaces.items():
                self._note_missing_folders(workspace.storage, folder)
                workspace.open()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        for workspace in self._workspaces.values():
            workspace.close()
        for storage, folder in sorted(self._made_folders, key=lambda made: -len(made[1])):
            with contextlib.suppress(OSError):  # it fails unless the folder is empty
                storage.remove(folder)

    def scratch(self, name: str) -> Output:
        """A plain file beside the first output, which goes when the job ends."""
        workspace = next(iter(self._workspaces.values()))
        target = Target(workspace.storage, next(iter(self._by_folder.values()))[0].path)
        return Output(target, workspace.path(f"{name}.scratch"), sync=False, is_scratch=True)

    def commit(self, records: int) -> Result:
        """Puts every output in place."""
        self._check_targets()
        overwritten = self._overwritten_inputs()
        is_local = all(file.storage.is_local for file in overwritten)
        changes = map_requests(File.has_changed, overwritten, is_local)
        for file, has_changed in zip(overwritten, changes, strict=True):
            if has_changed:
                raise file.changed()  # replacing it would lose what was written meanwhile
        result = Result(self._paths, records)
        journals = {
            folder: self._journal(folder, bool(overwritten), result) for folder in self._workspaces
        }
        if sum(map(len, self._by_folder.values())) > 1:
            for folder, journal in journals.items():
                self._workspaces[folder].write_journal(journal, self._sync)
        try:
            for folder, journal in journals.items():
                self._workspaces[folder].carry_out(journal, self._sync)
        except KeyboardInterrupt:
            for folder, journal in journals.items():
                self._workspaces[folder].carry_out(journal, self._sync, resuming=True)
            raise
        for storage, folder in self._made_folders if self._sync else ():
            storage.sync_folder(posixpath.dirname(folder))
        self._made_folders.clear()
        return result

    def _journal(self, folder: str, in_place: bool, result: Result) -> Journal:
        name = posixpath.basename
        here = [out for out in self.outputs if posixpath.dirname(out.target.path) == folder]
        moves = {name(out.path).partition(".")[2]: name(out.target.path) for out in here}
        removals = [name(target.path) for target in self._by_folder[folder] if target.is_stale]
        return Journal(self._job, moves, removals, in_place, result.paths, result.records)

    def _overwritten_inputs(self) -> list[File]:
        if not self._overwrite:
            return []
        targets = [target for group in self._by_folder.values() for target in group]
        paths = {target.storage.canonical(target.path) for target in targets}
        return [file for file in self._inputs if file.storage.canonical(file.path) in paths]

    def _check_targets(self) -> None:
        for group in self._by_folder.values():
            present = stat_all([(target.storage, target.path) for target in group])
            for target, found in zip(group, present, strict=True):
                if found and found.is_folder:
                    raise IsADirectoryError(
                        errno.EISDIR, "The output is a folder, not a file", target.path
                    )
                if found and not self._overwrite and target.path not in self._replaceable:
                    what = "A shard of another count" if target.is_stale else "The output"
                    raise FileExistsError(
                        errno.EEXIST, f"{what} exists (overwrite=True replaces it)", target.path
                    )

    def _note_missing_folders(self, storage: Storage, folder: str) -> None:
        while storage.is_local and folder not in ("", "/") and storage.stat(folder) is None:
            self._made_folders.append((storage, folder))
            folder = posixpath.dirname(folder)
