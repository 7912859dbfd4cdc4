"""A version's folder: what dataset_info.json says, and where the shards and label names lie."""

import errno
import json
import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from recmill.aliases import PathLike, StorageOptions
from recmill.codec.tfds.features import Leaf, parse_features
from recmill.errors import Place, RecmillError, listing
from recmill.properties import cached_property
from recmill.storage.locate import locate
from recmill.storage.paths import once_published
from recmill.storage.protocol import TFDS_VERSION, File, Storage, read_file
from recmill.storage.recovery import refuse_half_published
from recmill.storage.requests import map_requests, stat_all

INFO, FEATURES = "dataset_info.json", "features.json"

_TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"


@dataclass(frozen=True)
class SplitShards:
    """The shards of one split."""

    names: list[str]  # relative to the folder
    lengths: list[int]


class TfdsFolder:
    """Making one reads dataset_info.json. The other files are read when they are needed."""

    def __init__(self, info_file: File) -> None:
        self.storage, self.path = info_file.storage, posixpath.dirname(info_file.path)
        self.info_file = info_file
        try:
            self.info: dict[str, Any] = json.loads(info_file.read(0, info_file.size))
            self.name, self.version = str(self.info["name"]), str(self.info.get("version", ""))
            self.splits = {str(s["name"]): self._shards(s) for s in self.info.get("splits", ())}
            formats = [self.info.get("fileFormat") or "tfrecord"]
            formats += self.info.get("alternativeFileFormats", ())
        except (
            ValueError,
            TypeError,
            LookupError,
            AttributeError,
            RecursionError,
            OverflowError,
        ) as error:
            cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)
            place = Place(info_file.path)
            raise RecmillError(f"this is not a {INFO} of TFDS: {cause:.200}", place) from None
        if "tfrecord" not in formats:
            raise RecmillError(
                f"this dataset is stored as {formats[0]!r:.40}; build it with "
                "file_format='tfrecord', or use `tfds convert_format`",
                Place(info_file.path),
                kind="other_format",
            )

    def _shards(self, split: dict[str, Any]) -> SplitShards:
        given = split.get("shardLengths", [])
        if not isinstance(given, list) or (not given and int(split.get("numShards", 0))):
            raise ValueError(f"the split {split['name']!r} has no shardLengths; use rm.open")
        lengths, names = list(map(int, given)), []
        if min(lengths, default=0) < 0 or sum(lengths) >= 2**53:
            raise ValueError(f"the split {split['name']!r} has a negative or vast shard length")
        digits = max(len(str(len(lengths))), 5)
        parts = re.split(r"\{(\w+)\}", split.get("filepathTemplate") or _TEMPLATE)
        values = {"DATASET": self.name, "SPLIT": split["name"], "FILEFORMAT": "tfrecord"}
        values["NUM_SHARDS"] = f"{len(lengths):0{digits}}"
        for number in range(len(lengths)):
            values["SHARD_INDEX"] = f"{number:0{digits}}"
            values["SHARD_X_OF_Y"] = f"{values['SHARD_INDEX']}-of-{values['NUM_SHARDS']}"
            names.append("".join(values[p] if n % 2 else p for n, p in enumerate(parts)))
        if any(n.startswith("/") or ".." in n.split("/") or "\0" in n for n in names):
            raise ValueError(f"the shard {names[0]!r} would lie outside this folder")
        if len(set(names)) < len(names):
            raise ValueError(f"all shards of {split['name']!r} would be called {names[0]!r}")
        return SplitShards(names, lengths)

    def beside(self, name: str) -> str:
        """The path of a file in the folder."""
        return posixpath.join(self.path, name)

    @cached_property
    def features_json(self) -> bytes:
        """The content of features.json."""
        content = read_file(self.storage, path := self.beside(FEATURES))
        if content is None:
            cause = "No such file (datasets from before TFDS 3.2 have none; use rm.open)"
            raise FileNotFoundError(errno.ENOENT, cause, path)
        return content

    @cached_property
    def leaves(self) -> dict[str, Leaf]:
        """The features, by their flat names."""
        return parse_features(self.features_json, self.beside(FEATURES))

    @cached_property
    def labels(self) -> dict[str, list[str]]:
        """The names of the classes, for each feature that has them."""

        def read(leaf: Leaf) -> list[str]:
            path = self.beside(f"{leaf.file_stem}.labels.txt")
            try:
                lines = (read_file(self.storage, path) or b"").decode().split("\n")
            except UnicodeDecodeError as error:
                raise RecmillError(
                    f"these label names are not UTF-8 ({error})", Place(path)
                ) from None
            return list(filter(None, map(str.strip, lines)))

        leaves = [leaf for leaf in self.leaves.values() if leaf.has_labels]
        found = zip(leaves, map_requests(read, leaves, self.storage), strict=True)
        return {leaf.name: names for leaf, names in found if names}

    def find_shards(self, names: Sequence[str]) -> list[File]:
        """The files of these shards. A missing one is an error."""
        paths, files = list(map(self.beside, names)), []
        for path, file in zip(paths, stat_all([(self.storage, p) for p in paths]), strict=True):
            if file is None or file.is_folder:
                raise FileNotFoundError(errno.ENOENT, f"A shard that {INFO} lists is missing", path)
            files.append(file)
        return files


def open_folder(path: PathLike, options: StorageOptions = None) -> TfdsFolder:
    """The version at a path, or the newest of those in it."""
    storage, text = locate(path, options)

    def find() -> TfdsFolder:
        found = info_in(storage, text) or newest_info(storage, text)
        refuse_half_published([found])
        return TfdsFolder(found)

    return once_published(find)


def info_in(storage: Storage, folder: str) -> File | None:
    """The folder's own dataset_info.json."""
    file = storage.stat(posixpath.join(folder, INFO))
    return None if file is None or file.is_folder else file


def newest_info(storage: Storage, folder: str) -> File:
    """That of the newest version in the folder."""
    names = sorted(storage.list_names(folder))
    versions = {tuple(map(int, m.groups())): n for n in names if (m := TFDS_VERSION.fullmatch(n))}
    for version in sorted(versions, reverse=True):
        if found := info_in(storage, posixpath.join(folder, versions[version])):
            return found
    hint = f"it holds {listing(names)}" if names else "it is empty, missing or a file"
    hint = hint if storage.can_list else "a web server cannot be listed, so name the version"
    cause = f"No {INFO} is in this folder, or in a version such as 1.0.0 in it ({hint})"
    raise FileNotFoundError(errno.ENOENT, cause, folder)
