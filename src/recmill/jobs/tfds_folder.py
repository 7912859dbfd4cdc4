"""Telling that a job's path is a TFDS folder, and comparing its files with its metadata."""

import contextlib
import posixpath
import re
from dataclasses import dataclass

from recmill.aliases import Paths, StorageOptions
from recmill.errors import RecmillError, listing, warn
from recmill.magic import is_text
from recmill.sources.tfds.folder import FEATURES, INFO, TfdsFolder, info_in, newest_info
from recmill.storage.locate import locate
from recmill.storage.paths import as_list, natural_order, once_published
from recmill.storage.protocol import WILDCARD, File, Storage, read_file
from recmill.storage.recovery import refuse_half_published
from recmill.storage.requests import stat_all
from recmill.storage.shards import parse_spec, refuse_mixed_counts
from recmill.tfrecord.find import select_data
from recmill.tfrecord.records import FRAME_BYTES

# Of metadata that a command may do without. A failure that may pass, such as a timeout, is not one.
UNREADABLE = (RecmillError, FileNotFoundError, PermissionError, IsADirectoryError)

_MARKS = {INFO: rb"shardLengths", FEATURES: rb"featuresDict|tensorflow_datasets"}
_OTHER_FORMAT = re.compile(r".*\.(array_record|parquet|riegeli)-\d{5,}-of-\d{5,}.*", re.DOTALL)


@dataclass(frozen=True)
class FoundInfo:
    """A dataset_info.json. `is_plain` if the path also gives the shards without it."""

    file: File
    is_plain: bool


def find_info(paths: Paths, options: StorageOptions) -> FoundInfo | None:
    """That of the only path, or of its newest version if it has no data of its own."""
    names = as_list(paths)
    if len(names) != 1:
        return None
    storage, path = locate(names[0], options)
    if not storage.can_list:
        return _find_on_web(storage, path)
    found = storage.stat(path)
    if found is None or not found.is_folder:
        return None
    if info := info_in(storage, path):
        return FoundInfo(info, True) if _is_of_tfds(storage, path) else None
    with contextlib.suppress(FileNotFoundError, PermissionError):
        info = newest_info(storage, path)
        if not select_data([file for file in storage.list_folder(path) if not file.is_folder], "*"):
            return FoundInfo(info, False)
    return None


def _is_of_tfds(storage: Storage, folder: str) -> bool:
    """Other tools write a dataset_info.json too. Either file will do, as one may be damaged."""
    with contextlib.suppress(*UNREADABLE):
        return any(
            re.search(mark, read_file(storage, posixpath.join(folder, name)) or b"")
            for name, mark in _MARKS.items()
        )
    return True


def _find_on_web(storage: Storage, path: str) -> FoundInfo | None:
    """For a folder, a server gives a page, nothing or a refusal."""
    if parse_spec(path) or WILDCARD.search(path):
        return None
    with contextlib.suppress(PermissionError):
        if (page := storage.stat(path)) and page.size and not is_text(page.head):
            return None
    with contextlib.suppress(PermissionError):
        if (info := info_in(storage, path)) and info.head.lstrip().startswith(b"{"):
            return FoundInfo(info, False)
    return None


def find_published_info(paths: Paths, options: StorageOptions) -> FoundInfo | None:
    """The same, but an error while a job is among its renames there."""

    def find() -> FoundInfo | None:
        if found := find_info(paths, options):
            refuse_half_published([found.file])
        return found

    return once_published(find)


class FolderFiles:
    """What lies in a TFDS folder. Each list of files is in the order of `open`.

    `shards` are those that the metadata lists, `strays` any other data, and `others` the rest.
    """

    def __init__(self, folder: TfdsFolder) -> None:
        self.folder = folder
        self.lengths = {
            path: length
            for name, split in folder.splits.items()
            for path, length in zip(self.paths_of(name), split.lengths, strict=True)
        }
        once_published(self._look)

    def _look(self) -> None:
        storage = self.folder.storage
        if storage.can_list:
            folders = {self.folder.path, *map(posixpath.dirname, self.lengths)}
            found = [file for each in folders for file in storage.list_folder(each)]
        else:
            found = list(filter(None, stat_all([(storage, path) for path in self.lengths])))
        files = [f for f in found if not f.is_folder and not _OTHER_FORMAT.fullmatch(f.path)]
        files.sort(key=lambda file: natural_order(file.path))
        is_shard = self.lengths.__contains__
        is_all = all(is_shard(file.path) for file in files)
        data = {*self.lengths, *(file.path for file in (() if is_all else select_data(files, "*")))}
        self.data = [file for file in files if file.path in data]
        self.shards = [file for file in files if is_shard(file.path)]
        self.strays = [file for file in self.data if not is_shard(file.path)]
        self.others = [file for file in files if file.path not in data]
        self.missing = sorted(self.lengths.keys() - {file.path for file in files})
        refuse_half_published(self.data)

    def paths_of(self, split: str) -> list[str]:
        """Those of a split's shards, in order."""
        names = self.folder.splits[split].names
        return [self.folder.beside(posixpath.normpath(name)) for name in names]

    def present_splits(self) -> list[str]:
        """Those of which a shard is there."""
        return [name for name in self.folder.splits if {*self.paths_of(name)} - {*self.missing}]

    def sizes_agree(self, split: str) -> bool | None:
        """Whether a split's shards are as large as the metadata says. None if that is unknown."""
        paths, said = set(self.paths_of(split)), self.folder.info["splits"]
        due = next(str(each.get("numBytes")) for each in said if str(each["name"]) == split)
        if not due.isdecimal() or paths.intersection(self.missing):
            return None
        stored = sum(file.size for file in self.shards if file.path in paths)
        return str(stored - FRAME_BYTES * sum(self.folder.splits[split].lengths)) == due

    def all_data(self) -> list[File]:
        """What `open` reads here, checked as it checks them."""
        refuse_mixed_counts(file.path for file in self.data)
        return self.data


def find_folder(paths: Paths, options: StorageOptions) -> FolderFiles | None:
    """For a command that can do without metadata, and then goes on as for any other folder."""
    found = find_published_info(paths, options)
    if found is None:
        return None
    try:
        folder = TfdsFolder(found.file)
    except UNREADABLE as error:
        if not found.is_plain:
            raise
        warn_of_metadata(error)
        return None
    files = FolderFiles(folder)
    if not files.shards and not found.is_plain:
        folder.find_shards([name for split in folder.splits.values() for name in split.names])
    if files.missing:
        names = listing(map(posixpath.basename, files.missing), 5)
        count = f"{len(files.missing)} of {len(files.lengths)} shards"
        warn(f"{count} are missing, though {INFO} lists them: {names}")
    return files if files.shards else None


def cause_of(error: Exception) -> tuple[str | None, str]:
    """The file that an error is about, and what is wrong with it."""
    if isinstance(error, RecmillError):
        return error.path, error.cause
    return getattr(error, "filename", None), getattr(error, "strerror", None) or str(error)


def warn_of_metadata(error: Exception) -> None:
    """Says that a command goes on without it."""
    text = str(error) if isinstance(error, RecmillError) else "{}: {}".format(*cause_of(error))
    warn(f"the TFDS metadata is ignored, and the files are read as they are: {text}")
