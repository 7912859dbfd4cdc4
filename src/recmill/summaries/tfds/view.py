"""Which records a command looks at, and what TFDS's metadata says of them."""

import contextlib
import itertools
import posixpath
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from recmill.aliases import Paths, StorageOptions, Stream
from recmill.codec.tfds.decode import TfdsDecoder, stored_fields
from recmill.codec.tfds.features import Leaf
from recmill.codec.tfds.rewrite import is_under
from recmill.errors import ArgumentError, CorruptRecordError, listing, warn
from recmill.jobs.tfds_folder import (
    UNREADABLE,
    FolderFiles,
    find_folder,
    find_published_info,
    warn_of_metadata,
)
from recmill.sources.tfds.folder import INFO, TfdsFolder
from recmill.sources.tfds.splits import select_records
from recmill.storage.protocol import File
from recmill.summaries.describe import visible
from recmill.tfrecord.catalog import Catalog
from recmill.tfrecord.counted import CountedCatalog
from recmill.tfrecord.find import find_files
from recmill.tfrecord.index import index_of
from recmill.tfrecord.records import Records
from recmill.threads import closed_after


@dataclass(frozen=True)
class TfdsView:
    """The features of a folder. Unless `is_strict`, what does not fit them is shown as stored."""

    title: str  # which says what splits are covered
    leaves: Mapping[str, Leaf]
    labels: Mapping[str, list[str]]
    is_strict: bool
    max_bytes: int

    @classmethod
    def of(cls, folder: TfdsFolder, covered: str, is_strict: bool) -> "TfdsView":
        """Reads the features and their labels."""
        title = visible(f"{folder.name} {folder.version}".strip() + f", {covered}")
        return cls(
            title, folder.leaves, folder.labels, is_strict, folder.info_file.max_record_bytes
        )

    def expand(self, names: Iterable[str]) -> list[str]:
        """The features under each prefix. Any other name stays as it is."""
        found = (
            [n for n in self.leaves if is_under(n, each.rstrip("/"))] or [each] for each in names
        )
        return list(dict.fromkeys(itertools.chain.from_iterable(found)))

    def readable(self, names: Iterable[str] | None = None) -> dict[str, Leaf]:
        """The features among these names that can be decoded."""
        chosen = (self.leaves.get(name) for name in (self.leaves if names is None else names))
        return {leaf.name: leaf for leaf in chosen if leaf and not leaf.why_unreadable}

    def stored_keys(self, names: Iterable[str] | None = None) -> set[str]:
        """Those that hold the `readable` features."""
        return {key for leaf in self.readable(names).values() for key in stored_fields(leaf)}

    def decoder(self, names: Iterable[str] | None = None) -> TfdsDecoder:
        """Of the `readable` features."""
        return TfdsDecoder(self.readable(names), self.max_bytes)

    def class_names(self, name: str) -> list[str] | None:
        """What the numbers of a ClassLabel stand for."""
        return self.labels.get(name) if self.leaves[name].kind == "label" else None


class _ShardPart(NamedTuple):
    file: File
    length: int
    rows: range


class _SplitCatalog(Catalog):
    """Some records of each shard. Only for reading from the start of those."""

    def __init__(self, parts: Sequence[_ShardPart]) -> None:
        super().__init__([part.file for part in parts])
        self._parts = parts

    def _scan_whole(self, which: slice) -> Stream[Records]:
        for file, length, rows in self._parts[which]:
            # Passing over the first records costs less than the index that would find the next.
            shard, seen = CountedCatalog([file], [length], [None]), 0
            with closed_after(shard.stream(0, rows.stop)) as runs:
                for run in runs:
                    first, seen = seen, seen + len(run)
                    if seen > rows.start:
                        yield run.slice(max(rows.start - first, 0), len(run))


@dataclass(frozen=True)
class Subject:
    """What a command looks at. `counts` has the records of each file, where metadata gives them."""

    catalog: Catalog
    tfds: TfdsView | None = None
    counts: Sequence[int | None] = field(default_factory=list)
    find_labels: Callable[[], Mapping[str, list[str]]] = dict  # may read the folder's features


def find_subject(
    paths: Paths,
    split: str | None,
    options: StorageOptions = None,
    *,
    is_for_people: bool = False,
    has_schema: bool = False,
    needs_features: bool = True,
) -> Subject:
    """Without a split, output for programs has the same form as for any other folder."""
    if split is not None:
        if has_schema:
            raise ArgumentError("give --split or --schema, not both: a split has its own features")
        return _split_of(paths, split, options, needs_features)
    files = find_folder(paths, options)
    if files is None:
        return Subject(Catalog(find_files(paths, options)))
    splits = files.present_splits()
    if is_for_people and not has_schema and (subject := _all_splits(files, splits)):
        return subject
    if splits[1:]:
        warn(f"the TFDS splits {listing(sorted(splits))} are read as one dataset; split= picks one")
    data = files.all_data()
    sure = {path for each in splits if files.sizes_agree(each) for path in files.paths_of(each)}
    counts = [files.lengths[file.path] if file.path in sure else None for file in data]
    return Subject(Catalog(data), None, counts, lambda: files.folder.labels)


def _all_splits(files: FolderFiles, splits: Sequence[str]) -> Subject | None:
    by_path = {file.path: file for file in files.shards}
    catalog = Catalog([by_path[p] for s in splits for p in files.paths_of(s) if p in by_path])
    try:
        view = TfdsView.of(
            files.folder, f"split{'s' * (len(splits) > 1)} {', '.join(splits)}", False
        )
        with contextlib.suppress(CorruptRecordError), closed_after(catalog.stream()) as runs:
            for records in itertools.islice(runs, 1):  # damage is raised when it is reached again
                view.decoder().decode(records.slice(0, 1))
    except UNREADABLE as error:
        warn_of_metadata(error)
        return None
    if files.strays:
        names = listing(posixpath.basename(file.path) for file in files.strays)
        warn(f"these files are left out, since {INFO} does not list them: {names}")
    return Subject(catalog, view, find_labels=lambda: view.labels)


def _split_of(paths: Paths, split: str, options: StorageOptions, needs_features: bool) -> Subject:
    found = find_published_info(paths, options)
    if found is None:
        find_files(paths, options)  # which says if nothing is there
        raise ArgumentError(f"split= needs one path, of a TFDS folder: with TFDS's {INFO}")
    folder = TfdsFolder(found.file)
    lengths = {name: shards.lengths for name, shards in folder.splits.items()}
    chosen, selected = [], select_records(split, lengths)
    for name, rows in selected:
        firsts = itertools.accumulate(lengths[name], initial=0)
        for shard, length, at in zip(
            folder.splits[name].names, lengths[name], firsts, strict=False
        ):
            if own := range(max(rows.start - at, 0), min(rows.stop - at, length)):
                chosen.append((shard, length, own))
    files = folder.find_shards([shard for shard, _, _ in chosen])
    parts = [_ShardPart(file, *each[1:]) for file, each in zip(files, chosen, strict=True)]
    covered = f"splits {', '.join(lengths)}" if split == "all" else f"split {split}"
    view = TfdsView.of(folder, covered, True) if needs_features else None
    if view is None:  # so perhaps no record will be read
        _count_changed_shards(FolderFiles(folder), {name for name, _ in selected}, parts)
    counts = [len(part.rows) for part in parts]
    return Subject(_SplitCatalog(parts), view, counts, lambda: folder.labels)


def _count_changed_shards(files: FolderFiles, splits: set[str], parts: list[_ShardPart]) -> None:
    """Where sizes show that the metadata is out of date, a shard of another length is an error."""
    if False in map(files.sizes_agree, splits):
        for file, length, _ in parts:
            CountedCatalog([file], [length], [None]).check_count(0, len(index_of(file)))
