"""Finding the data files that `paths` name, among what other tools leave beside them."""

import dataclasses
import glob
import posixpath
import re

from recmill import settings
from recmill.aliases import Paths, StorageOptions
from recmill.errors import listing, warn
from recmill.magic import is_text
from recmill.storage.companions import is_never_data
from recmill.storage.paths import expand_paths
from recmill.storage.protocol import File
from recmill.storage.requests import map_files
from recmill.tfrecord.compressors import holds_tfrecord

# From Hadoop, Spark, Databricks and TensorFlow's libraries, and checksums.
_BOOKKEEPING = re.compile(
    r"_[A-Z_]+|_(committed|started)_.*|_(common_)?metadata|_manifest|.*_\$folder\$"
    r"|.*\.(pbtxt|labels\.txt|subwords|tokens|crc|md5|sha1|sha256|manifest)",
    re.DOTALL,
)
_NOTES = re.compile(r"README|LICEN[SC]E|.*\.(txt|md|ya?ml|log)", re.IGNORECASE | re.DOTALL)
_TFDS_SHARD = re.compile(r"((?:.*/)?\w+)-([\w-]+)\.tfrecord-\d{5,}-of-\d{5,}", re.DOTALL)


def find_files(
    paths: Paths,
    storage_options: StorageOptions = None,
    max_record_bytes: int | None = None,
    partitions: bool = False,
) -> list[File]:
    """The files that `paths` name, in order. No match is an error."""
    files = expand_paths(paths, storage_options, _select_and_warn, partitions)
    if max_record_bytes is None:
        return files
    limit = settings.max_record_bytes(max_record_bytes)
    return [dataclasses.replace(file, max_record_bytes=limit) for file in files]


def _select_and_warn(files: list[File], wanted: str) -> list[File]:
    _warn_of_splits(files := select_data(files, wanted))
    return files


def select_data(files: list[File], wanted: str) -> list[File]:
    """The files that may be data. `wanted` is the glob that their names matched.

    Bookkeeping is known by its name, but is kept if it starts as a TFRecord or `wanted` spells that
    name out. Notes go only if they are text beside TFRecords: elsewhere a .txt may be a table.
    """
    files = [file for file in files if not is_never_data(file.name)]
    if not _BOOKKEEPING.fullmatch(wanted):
        named = [file for file in files if _BOOKKEEPING.fullmatch(file.name)]
        files = _without(files, named, map_files(_is_not_tfrecord, named))
    if notes := [file for file in files if _NOTES.fullmatch(file.name)]:
        others = (file for file in files if file.size and not _NOTES.fullmatch(file.name))
        if (other := next(others, None)) and holds_tfrecord(other):
            files = _without(files, notes, map_files(_is_note, notes))
    return files


def _is_not_tfrecord(file: File) -> bool:
    return not holds_tfrecord(file)


def _is_note(file: File) -> bool:
    return file.size > 0 and is_text(file.head) and _is_not_tfrecord(file)


def _without(files: list[File], suspects: list[File], verdicts: list[bool]) -> list[File]:
    dropped = {file.path for file, verdict in zip(suspects, verdicts, strict=True) if verdict}
    return [file for file in files if file.path not in dropped]


def _warn_of_splits(files: list[File]) -> None:
    """TFDS keeps all splits in one folder, as in mnist-train.tfrecord-00000-of-00001."""
    by_dataset: dict[str, set[str]] = {}
    for file in files:
        if ".tfrecord-" in file.path and (match := _TFDS_SHARD.fullmatch(file.path)):
            by_dataset.setdefault(match[1], set()).add(match[2])
    for dataset, splits in by_dataset.items():
        info = posixpath.join(posixpath.dirname(dataset), "dataset_info.json")
        if len(splits) > 1 and ("train" in splits or files[0].storage.stat(info)):
            one = "train" if "train" in splits else min(splits)
            pattern = f"{glob.escape(dataset)}-{one}.tfrecord-*"
            warn(
                f"the TFDS splits {listing(sorted(splits))} are read as one dataset; to read one "
                f"split, use a pattern such as {pattern!r}"
            )
