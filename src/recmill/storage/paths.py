"""Turning what the user calls `paths` into a list of files."""

import contextlib
import dataclasses
import errno
import glob
import itertools
import os
import posixpath
import re
from collections.abc import Callable, Iterable
from typing import TypeAlias, TypeVar

from recmill import settings
from recmill.aliases import Paths, StorageOptions
from recmill.errors import RecmillError, listing, warn
from recmill.storage import companions, shards
from recmill.storage.locate import locate
from recmill.storage.partitions import is_partition, parse_partition
from recmill.storage.protocol import BUILD_SUFFIX, TFDS_VERSION, WILDCARD, File, Storage
from recmill.storage.recovery import HalfPublishedError, finish_writes, refuse_half_published
from recmill.storage.requests import map_requests, stat_all

T = TypeVar("T")
# Given the matches and the glob that their names matched, the ones that are data.
Select: TypeAlias = Callable[[list[File], str], list[File]]


def as_list(paths: Paths) -> list[str]:
    """Each path, glob, folder or shard spec as text."""
    try:
        return [os.fsdecode(path) for path in ([paths] if is_one_path(paths) else paths)]  # type: ignore[arg-type, union-attr]
    except TypeError:
        kind = type(paths).__name__
        raise TypeError(f"paths must be a path or a list of paths; this {kind} is not") from None


def is_one_path(paths: object) -> bool:
    """Whether this is a single path, glob, folder or shard spec, and not a list."""
    return isinstance(paths, str | bytes | os.PathLike)


def expand_paths(
    paths: Paths, options: StorageOptions, select: Select, partitions: bool = False
) -> list[File]:
    """The files that `paths` name, in order. Of a folder or glob, those that `select` keeps.

    With `partitions`, a folder includes its `name=value` folders, at any depth.
    """
    names = as_list(paths)
    return once_published(lambda: _expand_all(names, options, select, partitions))


def once_published(find: Callable[[], T]) -> T:
    """Calls `find` again after finishing the renames of a job that died, where a reader may."""
    while True:
        try:
            return find()
        except HalfPublishedError as error:
            if not finish_writes(error.files):
                raise RecmillError(error.cause, error.place, kind=error.kind) from None


def _expand_all(
    paths: list[str], options: StorageOptions, select: Select, partitions: bool
) -> list[File]:
    files: list[File] = []
    places = [locate(path, options) for path in paths]
    for place, found in zip(places, stat_all(places), strict=True):
        files += _expand(*place, found, select, partitions)
    if not files:
        raise FileNotFoundError(errno.ENOENT, "The list of paths is empty")
    refuse_half_published(files)
    shards.refuse_mixed_counts(file.path for file in files)
    return files


def normalize_paths(paths: Paths) -> Paths:
    """Paths that can be read more than once, with a repr that does not vary between runs."""
    return as_list(paths)[0] if is_one_path(paths) else as_list(paths)


def natural_order(path: str) -> tuple[list[int | str], str]:
    """A sort key that puts part-2 before part-10."""
    parts = re.split(r"([0-9]+)", path)
    return [int(part) if i % 2 else part for i, part in enumerate(parts)], path


def _expand(
    storage: Storage, path: str, found: File | None, select: Select, partitions: bool
) -> list[File]:
    if found and not found.is_folder:
        return [found]
    if found:
        return _folder_files(storage, path, select, partitions)
    folder, name = posixpath.split(path)
    # In runs[1]/train@8, the brackets may be part of a real folder's name.
    is_spec = not WILDCARD.search(name) and shards.parse_spec(name)
    if WILDCARD.search(path) and not (is_spec and storage.stat(folder)):
        return _glob_files(storage, path, select, partitions)
    if spec := shards.parse_spec(path):
        return _shard_set(storage, *spec)
    hint = ""
    if count := _shard_count(storage, path):
        hint = f" (there are shards of that name: add @{count} to read them)"
    raise FileNotFoundError(errno.ENOENT, f"No such file or folder{hint}", path)


def match_glob(storage: Storage, pattern: str) -> list[File]:
    """The files and folders that match. With a slash at the end, only folders do."""
    bare = pattern.rstrip("/")
    matches = companions.drop_bookkeeping_folders(storage.glob(bare), bare)
    return [
        each
        for each in matches
        if (companions.is_data_folder(each.name) if each.is_folder else bare == pattern)
    ]


def _glob_files(storage: Storage, pattern: str, select: Select, partitions: bool) -> list[File]:
    """Folders count only where no data file matches, or as partitions."""
    matches, why_none = match_glob(storage, pattern), "No data file matches"
    folders = [each for each in matches if each.is_folder]
    files = select(_in_order(matches), posixpath.basename(pattern))
    if not all(map(companions.is_readme, files)):
        folders = [each for each in folders if partitions and parse_partition(each.name)]
    if not folders:
        return _check_set(files, why_none, pattern)
    inside, left_out = _list_tree(storage, [each.path for each in folders], partitions)
    found = [dataclasses.replace(file, is_in_matched_folder=True) for file in inside]
    files = select(_in_order(found + files), "*")
    why_none = f"{why_none}, or lies in a folder that does ({_advice(left_out)})"
    _check_set(files, why_none, pattern)
    if names := _data_folders(set(left_out) - set(matches)):
        every = posixpath.join(pattern, "**")
        warn(f"the sub-folders {listing(names)} of {pattern} were left out; {every!r} reads them")
    return files


def _folder_files(storage: Storage, folder: str, select: Select, partitions: bool) -> list[File]:
    inside, left_out = _list_tree(storage, [folder], partitions)
    why_none = f"This folder holds no data files ({_advice(left_out)})"
    files = _check_set(select(_in_order(inside), "*"), why_none, folder)
    if names := _data_folders(left_out):
        every = posixpath.join(glob.escape(folder), "*")
        only = "" if partitions else f", and {every!r} only the files"
        warn(
            f"the sub-folders {listing(names)} of {folder} were left out; {every + '*'!r} reads "
            f"them too{only}"
        )
    return files


def _list_tree(
    storage: Storage, folders: list[str], partitions: bool
) -> tuple[list[File], list[File]]:
    """The files in some folders, and the sub-folders left out: all, or all but `partitions`."""
    files, left_out = list[File](), list[File]()
    while folders:
        listings, folders = map_requests(storage.list_folder, folders, storage), []
        for each in itertools.chain.from_iterable(listings):
            if not each.is_folder:
                files.append(each)
            elif partitions and companions.is_data_folder(each.name) and is_partition(each.path):
                folders.append(each.path)
            else:
                left_out.append(each)
    return files, left_out


def _advice(sub_folders: list[File]) -> str:
    if any(each.name.endswith(BUILD_SUFFIX) for each in sub_folders):
        return "a build here is unfinished; run it again"
    if any(TFDS_VERSION.fullmatch(each.name) for each in sub_folders):
        return "name a version's folder in it, or read a TFDS dataset with rm.open_tfds"
    is_table = any(parse_partition(each.name) for each in sub_folders)
    return "for sub-folders, use a glob with **" + ", or partitions=True in rm.open" * is_table


def _data_folders(folders: Iterable[File]) -> list[str]:
    return sorted(filter(companions.is_data_folder, {each.name for each in folders}))


def _in_order(matches: list[File]) -> list[File]:
    # A local glob with two ** finds some files more than once.
    distinct = {file.path: file for file in matches if not file.is_folder}
    return sorted(distinct.values(), key=lambda file: natural_order(file.path))


def _check_set(files: list[File], why_none: str, path: str) -> list[File]:
    if not files:
        raise FileNotFoundError(errno.ENOENT, why_none, path)
    refuse_half_published(files)
    shards.refuse_mixed_counts(file.path for file in files)
    shards.warn_of_gaps(file.path for file in files)
    shards.warn_of_twins([file.path for file in files])
    return files


def _shards_called(storage: Storage, name: str) -> list[shards.ShardName]:
    """The shards that go by a name, with its suffix before their numbers, after, or left out."""
    folder, base = posixpath.split(name)
    names = [n for n in storage.list_names(folder) if not companions.is_never_data(n)]
    found = list(filter(None, map(shards.parse_shard, sorted(names))))
    exact = [shard for shard in found if "".join(shard.family) == base]
    return exact or [shard for shard in found if shard.family.stem == base]


def _shard_count(storage: Storage, name: str) -> int:
    try:
        return max((shard.of for shard in _shards_called(storage, name)), default=0)
    except OSError:
        return 0


def _shard_set(storage: Storage, name: str, count: int) -> list[File]:
    folder, base = posixpath.split(name)
    settings.at_least(1, f"the shard count of {name}", count)
    family, present, is_listed = shards.family_of(base), {}, False
    with contextlib.suppress(PermissionError):  # the names are known without a listing
        families = (shard.family for shard in _shards_called(storage, name) if shard.of == count)
        family = next(families, family)
        present = {posixpath.basename(file.path): file for file in storage.list_folder(folder)}
        is_listed = storage.can_list
    if not is_listed and storage.stat(posixpath.join(folder, family.shard(0, count))):
        names = family.shards(count)
        found = stat_all([(storage, posixpath.join(folder, name)) for name in names])
        present = {name: file for name, file in zip(names, found, strict=True) if file}
    files = []
    for number in range(count):
        shard = family.shard(number, count)
        if shard not in present:
            path = posixpath.join(folder, shard)
            raise FileNotFoundError(errno.ENOENT, "A shard is missing", path)
        files.append(present[shard])
    return files
