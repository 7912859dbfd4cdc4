"""Rewriting the shards of a TFDS folder, and its metadata in the same transaction."""

from __future__ import annotations

import contextlib
import copy
import json
import posixpath
import re
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

from recmill.aliases import PathLike, Stream
from recmill.codec.columns import feature_error
from recmill.codec.kinds import KindTracker
from recmill.codec.tfds.decode import stored_fields
from recmill.codec.tfds.features import Leaf, parse_features
from recmill.codec.tfds.rewrite import FeatureTree
from recmill.errors import ArgumentError, warn
from recmill.jobs.rewrite import Rewrite, rewrite_each
from recmill.jobs.runner import Job
from recmill.jobs.tfds_folder import (
    UNREADABLE,
    FolderFiles,
    find_folder,
    find_info,
    warn_of_metadata,
)
from recmill.sources.tfds.folder import FEATURES, INFO, TfdsFolder
from recmill.storage.locate import locate
from recmill.storage.outputs import Target
from recmill.storage.paths import as_list
from recmill.storage.protocol import TFDS_VERSION, File
from recmill.storage.recovery import Folder
from recmill.storage.requests import map_files, stat_all
from recmill.storage.shards import parse_spec
from recmill.storage.transaction import Result
from recmill.tfrecord.compressors import detect_compression
from recmill.tfrecord.records import Records, Run
from recmill.threads import closed_after

_COPIED_BYTES = 8 << 20
_LABELS = ".labels.txt"
_OF_A_FEATURE = re.compile(r"(.+)(\.labels\.txt|\.text\.\w+|\.(?:image|video)\.json)", re.DOTALL)
_NOT_COPIED = re.compile(r"\..*|.*\.(idx|manifest|crc|md5|sha1|sha256)", re.DOTALL)  # now untrue


class ShardTracker(KindTracker):
    """What the tasks have found, which comes back from another process as a tracker does."""

    def __init__(self) -> None:
        super().__init__()
        self.sizes: dict[str, tuple[int, int, int]] = {}  # by input: records in and out, and bytes
        self.findings: dict[str, set[Any]] = {}  # about each new feature

    def check_part(self, part: KindTracker, path: str) -> None:
        super().check_part(part, path)
        if isinstance(part, ShardTracker) and part is not self:
            self.sizes |= part.sizes
            for name, findings in part.findings.items():
                self.findings.setdefault(name, set()).update(findings)


class FolderRewrite:
    """A job changes `tree`, and sets `new_names` before its outputs are named."""

    def __init__(self, job: Job, files: FolderFiles, output: PathLike) -> None:
        self.job, self.files, self.folder = job, files, files.folder
        self.tree, self.tracker = FeatureTree(self.folder.features_json), ShardTracker()
        self.new_names: Mapping[str, str | None] = {name: name for name in self.folder.leaves}
        self._storage, self._path = locate(output, job.options.storage_options)
        self._is_in_place = _is_in_place(job, output, self.folder)
        if self._is_in_place:
            self._path = _folder_in_place(job, output, self.folder)
        self._copied: dict[str, File] = {}

    def rewrite_each(self, job: Job, rewrite: Rewrite, _: KindTracker | None = None) -> int:
        """As the function of that name, but with this one's `tracker`, which counts as well."""
        tracker = self.tracker

        def counting(chunks: Stream[Records], file: File) -> Stream[Run]:
            read = written = size = 0

            def counted() -> Stream[Records]:
                nonlocal read
                with closed_after(chunks):
                    for records in chunks:
                        read += len(records)
                        yield records

            with closed_after(rewrite(counted(), file)) as runs:
                for run in runs:
                    written, size = written + len(run), size + run.nbytes
                    yield run
            tracker.sizes[file.path] = read, written, size

        return rewrite_each(job, counting, tracker)

    def new_leaves(self) -> dict[str, Leaf]:
        """The features as they are now. It is an error if TFDS could not tell them apart."""
        leaves = parse_features(self.tree.dump(), self.folder.beside(FEATURES))
        owners: dict[str, str] = {}
        for name, leaf in leaves.items():
            for key in stored_fields(leaf):
                if owners.setdefault(key, name) != name:
                    raise feature_error(name, f"would share the key {key!r} with {owners[key]!r}")
        if not leaves:
            raise ArgumentError(f"no feature of {FEATURES} would be left")
        return leaves

    def targets(self) -> list[Target]:
        """The shards, the small files, and last the two that describe them."""
        found = self._storage.stat(self._path)
        if (not found.is_folder) if found else parse_spec(self._path):
            raise ArgumentError(f"the output of a TFDS folder must be a folder, not {self._path}")
        storage, start = self._storage, len(self.folder.beside(""))
        paths = [posixpath.join(self._path, file.path[start:]) for file in self.job.inputs]
        kept = map_files(lambda file: detect_compression(file.head), self.job.inputs)
        encodings = list(map(self.job.options.encoding, paths, kept))
        if any(
            encoding.compression != "none" and file.path in self.files.lengths
            for file, encoding in zip(self.job.inputs, encodings, strict=True)
        ):
            warn('TFDS and open_tfds cannot read compressed shards; compression="none" suits them')
        targets = [
            Target(storage, path, encoding, not self._is_in_place)
            for path, encoding in zip(paths, encodings, strict=True)
        ]
        self._copied, stale = self._small_files()
        for name in [*self._copied, FEATURES, INFO]:
            path, removes = posixpath.join(self._path, name), stale if name == INFO else ()
            targets.append(Target(storage, path, is_data=False, removes=removes))
        return targets

    def _small_files(self) -> tuple[dict[str, File], tuple[str, ...]]:
        """The files to copy by their new names, and the names that no file may keep."""
        old, new = self.folder.leaves, self.new_leaves()
        stems: dict[str, str | None] = {}
        for name, leaf in old.items():
            if leaf.has_labels or leaf.file_stem not in stems:
                stems[leaf.file_stem] = new[to].file_stem if (to := self.new_names[name]) else None
        labelled = Counter(leaf.file_stem for leaf in new.values() if leaf.has_labels)
        for name, to in self.new_names.items():
            if to and to != name and new[to].has_labels and labelled[new[to].file_stem] > 1:
                raise feature_error(to, "would share its file of label names with another feature")
        present = {posixpath.basename(file.path): file for file in self._others()}
        copied: dict[str, File] = {}
        for name, file in present.items():
            own = _OF_A_FEATURE.fullmatch(name)
            if own and own[1] in stems:
                copied |= {f"{stem}{own[2]}": file} if (stem := stems[own[1]]) else {}
            elif not (own and own[1] in labelled):  # or a label would get another's names
                copied.setdefault(name, file)
        stale = {*present, *(stem + _LABELS for stem in labelled)} - copied.keys()
        if self._is_in_place:
            copied = {name: file for name, file in copied.items() if present.get(name) is not file}
        else:  # an earlier output's shard would pass for the missing one
            stale |= {path.removeprefix(self.folder.beside("")) for path in self.files.missing}
        return copied, tuple(sorted(stale))

    def _others(self) -> list[File]:
        folder, files = self.folder, self.files.others
        if not folder.storage.can_list:
            names = {leaf.file_stem + _LABELS for leaf in folder.leaves.values() if leaf.has_labels}
            paths = map(folder.beside, [*sorted(names), "metadata.json", "LICENSE"])
            files = list(filter(None, stat_all([(folder.storage, path) for path in paths])))
        return [
            file
            for file in files
            if file.path == folder.beside(name := posixpath.basename(file.path))
            if name not in (INFO, FEATURES) and not _NOT_COPIED.fullmatch(name)
        ]

    def fill(self, fill_shards: Callable[[FolderRewrite], int]) -> int:
        """Fills all the outputs. Returns the number of records."""
        job, count = self.job, len(self.job.inputs)
        job.outputs, (*small, features, info) = job.outputs[:count], job.outputs[count:]
        records = fill_shards(self)
        for output, file in zip(small, self._copied.values(), strict=True):
            with output.open() as sink:
                for start in range(0, file.size, _COPIED_BYTES):
                    sink.write(file.read(start, _COPIED_BYTES))
        self.new_leaves()
        for output, content in ((features, self.tree.dump()), (info, self._new_info())):
            with output.open() as sink:
                sink.write(content)
        return records

    def _new_info(self) -> bytes:
        info, sizes = copy.deepcopy(self.folder.info), self.tracker.sizes
        for path, due in self.files.lengths.items():
            if path in sizes and sizes[path][0] != due:
                warn(f"{path} had {sizes[path][0]} records, though {INFO} said {due}")
        for split in info.get("splits", ()):
            paths = self.files.paths_of(str(split["name"]))
            old = [self.files.lengths[path] for path in paths]
            new = [sizes[p][1] if p in sizes else self.files.lengths[p] for p in paths]
            if new != old:
                split["shardLengths"] = list(map(str, new))
                split.pop("statistics", None)
            if paths and all(path in sizes for path in paths):
                split["numBytes"] = str(sum(sizes[path][2] for path in paths))
        if info.pop("alternativeFileFormats", None):  # those copies lack the change
            info["fileFormat"] = "tfrecord"
        name = posixpath.basename(self._path.rstrip("/"))
        if TFDS_VERSION.fullmatch(name) and not self._is_in_place:
            info["version"] = name
        if "features" in info:
            info["features"] = json.loads(self.tree.dump())
        if "supervisedKeys" in info:
            try:
                info["supervisedKeys"] = self._renamed_keys(info["supervisedKeys"])
            except KeyError:
                del info["supervisedKeys"]
        return json.dumps(info, indent=2).encode()

    def _renamed_keys(self, node: Any, key: str = "") -> Any:
        """They name features of the outermost dict. Raises KeyError for one that has left it."""
        if isinstance(node, dict):
            return {name: self._renamed_keys(each, name) for name, each in node.items()}
        if isinstance(node, list):
            return list(map(self._renamed_keys, node))
        if key not in ("input", "output", "featureKey") or not node:
            return node
        if (new := self.tree.outermost_key(node)) is None:
            raise KeyError(node)
        return new


def _places(job: Job, output: PathLike, folder: TfdsFolder) -> list[str]:
    """The output, the input as it was given, and its version, each in one spelling."""
    places = [locate(path, job.options.storage_options) for path in (output, as_list(job.paths)[0])]
    return [
        storage.canonical(posixpath.join(path, ""))
        for storage, path in [*places, (folder.storage, folder.path)]
    ]


def _is_in_place(job: Job, output: PathLike, folder: TfdsFolder) -> bool:
    """Also if the input and the output are both the folder above the versions."""
    own, *others = _places(job, output, folder)
    return own in others


def _folder_in_place(job: Job, output: PathLike, folder: TfdsFolder) -> str:
    """The version's folder, spelled as the output is."""
    own, given, version = _places(job, output, folder)
    path = locate(output, job.options.storage_options)[1]
    if own != given:  # as when "robot" to "robot/1.1.0" is run again, which would apply it twice
        raise ArgumentError(
            f"the output {path} is the input's newest version, which would be read; name the "
            "version to read, or for in place give the same path twice"
        )
    return path if own == version else posixpath.join(path, posixpath.basename(folder.path))


def _folders_in_place(job: Job, output: PathLike) -> list[Folder] | None:
    """Where this call may have been interrupted. None if its input is no TFDS folder."""
    found = find_info(job.paths, job.options.storage_options)
    with contextlib.suppress(*UNREADABLE):
        if found and _is_in_place(job, output, folder := TfdsFolder(found.file)):
            names = [INFO, *(name for split in folder.splits.values() for name in split.names)]
            paths = {posixpath.dirname(folder.beside(name)) for name in names}
            return [(folder.storage, path) for path in paths]
    return [] if found else None


def run_rewrite(
    job: Job,
    output: PathLike,
    fill: Callable[[FolderRewrite | None], int],
    prepare: Callable[[FolderRewrite], object] = lambda _: None,
) -> Result:
    """Runs a job that writes a file for each input. For a TFDS folder, `prepare` comes first."""
    folders, tfds = None if job.has_pipe else _folders_in_place(job, output), None
    job.other_folders = folders or []

    def name_targets() -> list[Target]:
        nonlocal tfds
        if folders is not None and (files := find_folder(job.paths, job.options.storage_options)):
            job.inputs = files.all_data()
            try:
                files.folder.leaves  # noqa: B018 - which reads features.json
            except UNREADABLE as error:
                own, given, version = _places(job, output, files.folder)
                if own == given != version:  # the shards would land above their version
                    raise
                warn_of_metadata(error)
            else:
                prepare(tfds := FolderRewrite(job, files, output))
                return tfds.targets()
        return job.mirrored_targets()

    return job.run(name_targets, lambda: tfds.fill(fill) if tfds else fill(None))
