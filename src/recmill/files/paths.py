"""Turning what the user calls `paths` into a list of files."""

import dataclasses
import errno
import os
import posixpath
import re
from collections.abc import Iterable
from typing import TypeAlias

from recmill import settings
from recmill.errors import RecmillError
from recmill.files import shards
from recmill.files.publish import HalfPublishedError, finish_writes, refuse_half_published
from recmill.files.storage import File, PathLike, Storage, StorageOptions, locate, stat_all

Paths: TypeAlias = PathLike | Iterable[PathLike]

_WILDCARD = re.compile(r"[*?[]")
_COMPANIONS = re.compile(r"\..*|_SUCCESS|.*\.(idx|json)", re.IGNORECASE | re.DOTALL)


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


def find_files(
    paths: Paths, storage_options: StorageOptions = None, max_record_bytes: int | None = None
) -> list[File]:
    """The files that `paths` name, in order. No match is an error."""
    names = as_list(paths)
    while True:
        try:
            return _find(names, storage_options, max_record_bytes)
        except HalfPublishedError as error:
            if not finish_writes(error.files):
                raise RecmillError(error.cause, error.place) from None


def _find(
    paths: list[str], storage_options: StorageOptions, max_record_bytes: int | None
) -> list[File]:
    files: list[File] = []
    places = [locate(path, storage_options) for path in paths]
    for place, found in zip(places, stat_all(places), strict=True):
        files += _expand(*place, found)
    if not files:
        raise FileNotFoundError(errno.ENOENT, "The list of paths is empty")
    refuse_half_published(files)
    shards.refuse_mixed_counts(file.path for file in files)
    if max_record_bytes is None:
        return files
    limit = settings.max_record_bytes(max_record_bytes)
    return [dataclasses.replace(file, max_record_bytes=limit) for file in files]


def natural_order(path: str) -> tuple[list[int | str], str]:
    """A sort key that puts part-2 before part-10."""
    parts = re.split(r"([0-9]+)", path)
    return [int(part) if i % 2 else part for i, part in enumerate(parts)], path


def _expand(storage: Storage, path: str, found: File | None) -> list[File]:
    if found and not found.is_folder:
        return [found]
    if found:
        inside = storage.list_folder(path)
        is_building = any(each.is_folder and each.path.endswith(".build") for each in inside)
        hint = (
            "a build here is unfinished; run it again"
            if is_building
            else "for sub-folders, use a glob with **"
        )
        return _data_files(inside, f"This folder holds no data files ({hint})", path)
    folder, name = posixpath.split(path)
    is_literal = (
        not _WILDCARD.search(name)
        and bool(shards.parse_spec(name))
        and _WILDCARD.search(folder)
        and storage.stat(folder)
    )
    if _WILDCARD.search(path) and not is_literal:
        return _data_files(storage.glob(path), "No data file matches", path)
    if spec := shards.parse_spec(path):
        return _shard_set(storage, *spec)
    hint = ""
    if count := _shard_count(storage, path):
        hint = f" (there are shards of that name: add @{count} to read them)"
    raise FileNotFoundError(errno.ENOENT, f"No such file or folder{hint}", path)


def _data_files(matches: list[File], why_none: str, path: str) -> list[File]:
    files = [
        file
        for file in matches
        if not file.is_folder and not _COMPANIONS.fullmatch(posixpath.basename(file.path))
    ]
    if not files:
        raise FileNotFoundError(errno.ENOENT, why_none, path)
    refuse_half_published(files)
    shards.refuse_mixed_counts(file.path for file in files)
    shards.warn_of_gaps(file.path for file in files)
    shards.warn_of_twins([file.path for file in files])
    return sorted(files, key=lambda file: natural_order(file.path))


def _shards_called(storage: Storage, name: str) -> list[shards.Shard]:
    """The shards that go by a name, with its suffix before their numbers, after, or left out."""
    folder, base = posixpath.split(name)
    names = [n for n in storage.list_names(folder) if not _COMPANIONS.fullmatch(n)]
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
    families = (shard.family for shard in _shards_called(storage, name) if shard.of == count)
    family = next(families, shards.family_of(base))
    present = {posixpath.basename(file.path): file for file in storage.list_folder(folder)}
    if not storage.can_list and storage.stat(posixpath.join(folder, family.shard(0, count))):
        names = [family.shard(number, count) for number in range(count)]
        found = stat_all([(storage, posixpath.join(folder, name)) for name in names])
        present = {name: file for name, file in zip(names, found, strict=True) if file}
    files = []
    for number in range(count):
        shard = family.shard(number, count)
        if shard not in present:
            raise FileNotFoundError(
                errno.ENOENT, "A shard is missing", posixpath.join(folder, shard)
            )
        files.append(present[shard])
    return files
