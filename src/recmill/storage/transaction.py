"""A job's outputs, from staging to their final names: all of them, or none."""

import contextlib
import dataclasses
import errno
import os
import posixpath
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, Self

from recmill.errors import warn
from recmill.storage.companions import MANIFEST_NAME
from recmill.storage.journal import Journal, Move
from recmill.storage.outputs import Output, Target, lost_output
from recmill.storage.protocol import File, Storage
from recmill.storage.recovery import (
    half_published,
    in_lock_order,
    pending_in,
    recover,
    refuse_second_application,
)
from recmill.storage.renames import OutputState, Renames, finish, settle
from recmill.storage.requests import map_files, stat_all
from recmill.storage.seal import Seal
from recmill.storage.shards import parse_shard
from recmill.storage.workspace import Workspace


@dataclass(frozen=True)
class Result:
    """What a job wrote.

    Attributes:
        paths: The files, in order.
        records: The number of records in all of them.

    Example:
        >>> rm.write("a.tfrecord", {"x": [1, 2, 3]})
        Result(paths=['a.tfrecord'], records=3)
    """

    paths: list[str]
    records: int


class Upkeep(Protocol):
    """Keeps a folder's manifest true. `goes` says if the commit replaces or removes a name."""

    def must_rewrite(self, storage: Storage, folder: str, goes: Callable[[str], bool]) -> bool:
        """Whether the outputs are to be listed, or the manifest lists a file which goes."""

    def rewrite(
        self, output: Output, old: File | None, goes: Callable[[str], bool], new: Mapping[str, Any]
    ) -> None:
        """Fills `output` with the old entries that stay, and the `new` descriptions."""


def _make_absolute(target: Target) -> Target:
    """The user's code may change the current folder, and a worker may have another."""
    return dataclasses.replace(target, path=target.storage.absolute(target.path))


class _Folder:
    """The outputs that go to one folder, by name."""

    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self.outputs: dict[str, Output] = {}
        self.counts: dict[object, int] = {}  # of the shard sets that are replaced as a whole
        self.removes: set[str] = set()
        self.stale: list[str] = []
        self.present: list[File | None] = []
        self.manifest: Output | None = None  # the last of `outputs`, if the commit changes it

    def add(self, target: Target, sync: bool) -> Output:
        name = posixpath.basename(target.path)
        if target.replaces_set and (shard := parse_shard(name)):
            self.counts[shard.family] = shard.of
        self.removes.update(target.removes)
        self.outputs[name] = Output(target, self.workspace.path(f"{len(self.outputs)}.part"), sync)
        return self.outputs[name]

    def covers(self, name: str) -> bool:
        """Whether the commit replaces or removes any file of this name."""
        if name in self.outputs or name in self.removes:
            return True
        shard = parse_shard(name)
        return shard is not None and self.counts.get(shard.family, shard.of) != shard.of

    def descriptions(self) -> dict[str, Any]:
        return {name: each.description for name, each in self.outputs.items() if each.description}

    def look(self) -> None:
        """Notes what is there now."""
        storage = self.workspace.storage
        names = storage.list_names(self.workspace.folder) if self.counts or self.removes else []
        self.stale = sorted(filter(self.covers, set(names) - self.outputs.keys()))
        self.present = stat_all([(storage, path) for path in self.paths()])

    def paths(self) -> list[str]:
        return list(map(self.workspace.beside, [*self.outputs, *self.stale]))

    def removals(self) -> dict[str, str]:
        found = zip(self.stale, self.present[len(self.outputs) :], strict=True)
        return {name: file.stamp for name, file in found if file}

    def moves(self, own: set[str]) -> list[Move]:
        moves = []
        for (name, output), old in zip(self.outputs.items(), self.present, strict=False):
            assert output.seal, "an output was never written"
            source = "/".join(output.path.split("/")[-2:])
            is_replaced = old is not None and output.target.path not in own
            moves.append(Move(source, name, output.seal, old.stamp if old and is_replaced else ""))
        return moves


class Transaction:
    """Stages `outputs`, and on `commit` renames them all. Use it in a `with` block.

    `job` identifies the call, and `values` gives a digest of what that leaves out.
    """

    def __init__(
        self,
        job: str,
        targets: Sequence[Target],
        inputs: Sequence[File],
        overwrite: bool,
        sync: bool,
        values: Callable[[], str] = str,
        readers_finish: bool = False,
        upkeep: Upkeep | None = None,
    ) -> None:
        self._upkeep = upkeep
        self._job, self.inputs, self._overwrite, self._sync = job, inputs, overwrite, sync
        self._digest_values, self._readers_finish = values, readers_finish
        self.targets = list(targets)
        targets = list(map(_make_absolute, targets))
        storages = {posixpath.dirname(target.path): target.storage for target in targets}
        token = os.urandom(8).hex()
        self._folders = {
            storage.canonical(folder): _Folder(Workspace(storage, folder, token))
            for storage, folder in in_lock_order((s, f) for f, s in storages.items())
        }
        by_path = {path: self._folders[each.canonical(path)] for path, each in storages.items()}
        self.outputs = [by_path[posixpath.dirname(each.path)].add(each, sync) for each in targets]
        self.replaced_inputs: list[File] = []
        self.described: list[File] = []  # what the outputs would be wrong about, if it changed
        self._values = ""
        self._published: set[str] = set()
        self._is_rerun = False
        self._superseded: set[str] = set()  # the tokens of commits that cannot be finished
        self._made_folders: list[tuple[Storage, str]] = []
        self._stack = contextlib.ExitStack()

    def adopt(self, number: int, path: str, file: File) -> None:
        """Takes an output that waits at `path`, in a hidden folder, or is in place as `file`."""
        output = self.outputs[number]
        output.path, output.seal = path, Seal.of(file)
        if posixpath.basename(file.path) != posixpath.basename(path):
            self._published.add(output.target.path)

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as stack:
            stack.callback(self._remove_made_folders)
            self.settle_interrupted()
            self.check_targets()
            self.replaced_inputs = self._find_replaced_inputs()
            for file in self.replaced_inputs[:1]:
                refuse_second_application(self._job, posixpath.dirname(file.path))
            if self.replaced_inputs and (self._needs_journal() or self._folders_to_relist()):
                self._values = self._digest_values()  # before a callback can change its own state
            for folder in self._folders.values():
                self._note_missing_folders(folder.workspace.storage, folder.workspace.folder)
                stack.enter_context(folder.workspace)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def scratch(self, name: str) -> Output:
        """A plain file beside the first output, which goes when the job ends."""
        first = self.outputs[0]
        path = f"{first.path.removesuffix('0.part')}{name}.scratch"
        return Output(Target(first.target.storage, first.target.path), path, False, is_scratch=True)

    def add_first(self, target: Target) -> Output:
        """One more output, beside the others, whose need was not known at the start."""
        folder = self._folders[target.storage.canonical(posixpath.dirname(target.path))]
        output = folder.add(_make_absolute(target), self._sync)
        folder.outputs = {posixpath.basename(target.path): output} | folder.outputs
        self.targets.append(target)
        self.outputs.append(output)
        return output

    def commit(self, records: int) -> Result:
        """Puts every output in place, or none."""
        result = Result([target.path for target in self.targets if target.is_data], records)
        self._add_manifests()
        while True:
            with contextlib.ExitStack() as claims:
                for folder in self._folders.values():
                    claims.enter_context(folder.workspace.claiming(folder.outputs))
                unsettled = [
                    each
                    for folder in self._folders.values()
                    for each in pending_in(folder.workspace.storage, folder.workspace.folder)
                    if self._overlaps(each)
                ]
                if all(each.workspace.token in self._superseded for each in unsettled):
                    self._commit(result)
                    for each in unsettled:
                        each.workspace.remove_journal()
                        each.workspace.clear_if_dead()
                    break
            self.settle_interrupted()  # a job died among its renames while this one ran
        for storage, path in self._made_folders if self._sync else ():
            storage.sync_folder(posixpath.dirname(path))
        self._made_folders.clear()
        return result

    def _goes(self, folder: _Folder) -> Callable[[str], bool]:
        beside = folder.workspace.beside
        return lambda name: folder.covers(name) and beside(name) not in self._published

    def _folders_to_relist(self) -> list[_Folder]:
        return [
            each
            for each in self._folders.values()
            if self._upkeep and MANIFEST_NAME not in each.outputs
            if self._upkeep.must_rewrite(
                each.workspace.storage, each.workspace.folder, self._goes(each)
            )
        ]

    def _add_manifests(self) -> None:
        """Makes each manifest that must change an output, to be claimed and renamed as one."""
        for folder in self._folders_to_relist():
            target = Target(folder.workspace.storage, folder.workspace.beside(MANIFEST_NAME))
            folder.manifest = folder.add(target, self._sync)

    def _write_manifests(self) -> None:
        """Under the claim, so that two jobs in one folder keep each other's entries."""
        for folder in self._folders.values():
            if self._upkeep and folder.manifest:
                old, goes = folder.present[len(folder.outputs) - 1], self._goes(folder)
                self._upkeep.rewrite(folder.manifest, old, goes, folder.descriptions())

    def _commit(self, result: Result) -> None:
        self.check_targets()
        self._write_manifests()
        # Replacing an input that has changed would lose what was written meanwhile.
        watched = self.replaced_inputs + self.described
        for file, has_changed in zip(watched, map_files(File.has_changed, watched), strict=True):
            if has_changed:
                raise file.changed()
        work = [Renames(f.workspace, self._journal(f, result)) for f in self._folders.values()]
        states = [each.states() for each in work]
        for each, found in zip(work, states, strict=True):
            if OutputState.LOST in found:
                lost = each.journal.moves[found.index(OutputState.LOST)].target
                raise lost_output(each.workspace.beside(lost))
            each.keep_old_files()
            each.workspace.check_claim()
        has_journals = self._needs_journal()
        self._write_journals(work if has_journals else [])
        try:
            if all(each.move_all(found) for each, found in zip(work, states, strict=True)):
                finish(work, self._sync, has_journals)
                return
        except KeyboardInterrupt:
            settle(work, self._sync, is_own=True)
            raise
        if lost_path := settle(work, self._sync, is_own=True):
            raise lost_output(lost_path)

    def _write_journals(self, work: list[Renames]) -> None:
        try:
            for each in work:
                each.workspace.write_journal(each.journal, self._sync)
        except BaseException:
            for each in work:
                with contextlib.suppress(OSError):
                    each.workspace.remove_journal()
            raise

    def _journal(self, folder: _Folder, result: Result) -> Journal:
        return Journal(
            self._job,
            folder.moves(self._published),
            folder.removals(),
            bool(self.replaced_inputs),
            result.paths,
            result.records,
            self._values,
            len(self._folders),
            self._readers_finish,
        )

    def _needs_journal(self) -> bool:
        stale = sum(len(folder.stale) for folder in self._folders.values())
        outputs = len(self.outputs) + sum(bool(each.manifest) for each in self._folders.values())
        return outputs - len(self._published) + stale > (not self._published)

    def _folder_of(self, other: Renames) -> _Folder:
        return self._folders[other.workspace.storage.canonical(other.workspace.folder)]

    def _overlaps(self, other: Renames) -> bool:
        return any(map(self._folder_of(other).covers, other.journal.names))

    def settle_interrupted(self) -> None:
        """Finishes or undoes the renames that dead jobs began on these outputs."""

        def is_wanted(other: Renames) -> bool:
            is_foreign = other.journal.in_place and other.journal.job != self._job
            if not self._overlaps(other):
                return False
            if is_foreign and not self._overwrite and not other.workspace.is_committing():
                raise half_published(other)  # its own rerun must finish it, or would apply it twice
            return True

        def is_superseded(other: Renames) -> bool:
            covers = self._folder_of(other).covers
            self._superseded.add(other.workspace.token)
            self._is_rerun |= other.journal.job == self._job
            names = {move.target for move in other.journal.moves} - {MANIFEST_NAME}
            return not other.journal.in_place and all(map(covers, names))

        folders = [(f.workspace.storage, f.workspace.folder) for f in self._folders.values()]
        for journal in recover(folders, is_wanted, job=self._job, superseded=is_superseded):
            self._is_rerun |= journal.job == self._job
            if journal.in_place:
                warn(
                    f"finished the renames of an interrupted {journal.job_name} of these files; "
                    "running that job again would apply it twice"
                )

    def _find_replaced_inputs(self) -> list[File]:
        if not self._overwrite or not self.inputs:
            return []
        present = (file for folder in self._folders.values() for file in folder.present if file)
        paths = {file.storage.canonical(file.path) for file in present}
        return [file for file in self.inputs if file.storage.canonical(file.path) in paths]

    def check_targets(self) -> None:
        """Refuses outputs that exist and may not be replaced."""
        may_replace = self._overwrite or self._is_rerun  # a call may replace its own files
        for folder in self._folders.values():
            folder.look()
            for number, (path, found) in enumerate(
                zip(folder.paths(), folder.present, strict=True)
            ):
                if found and found.is_folder:
                    raise IsADirectoryError(
                        errno.EISDIR, "The output is a folder, not a file", path
                    )
                is_manifest = folder.manifest and path == folder.manifest.target.path
                if found and not (may_replace or is_manifest or path in self._published):
                    is_stale = number >= len(folder.outputs) and parse_shard(path)
                    what = "A shard of another count" if is_stale else "The output"
                    raise FileExistsError(
                        errno.EEXIST, f"{what} exists (overwrite=True replaces it)", path
                    )

    def _note_missing_folders(self, storage: Storage, folder: str) -> None:
        while storage.has_os_paths and folder not in ("", "/") and storage.stat(folder) is None:
            self._made_folders.append((storage, folder))
            folder = posixpath.dirname(folder)

    def _remove_made_folders(self) -> None:
        for storage, folder in sorted(self._made_folders, key=lambda made: -len(made[1])):
            with contextlib.suppress(OSError):  # it fails unless the folder is empty
                storage.remove(folder)
