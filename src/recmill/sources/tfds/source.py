"""A range of a split's records, decoded as features.json says."""

from collections.abc import Iterable, Mapping

import numpy as np

from recmill.aliases import Int64s, StorageOptions, Stream
from recmill.codec.column_types import ColumnType, schema_of_types
from recmill.codec.lengths import StoredList
from recmill.codec.schema import Schema, VarLen, pick_columns
from recmill.codec.tfds.decode import TfdsDecoder, stored_fields
from recmill.codec.tfds.features import Leaf
from recmill.errors import SchemaError
from recmill.keys import digest
from recmill.sources.rows import Encoded, Rows
from recmill.sources.source import LengthQuery, Source
from recmill.sources.stored_lengths import stored_lengths
from recmill.sources.tfds.folder import TfdsFolder
from recmill.sources.tfds.splits import select_records
from recmill.storage.protocol import File
from recmill.tfrecord.counted import CountedCatalog
from recmill.tfrecord.manifest.lookup import ManifestChoice, find_listed
from recmill.threads import Lazy, closed_after


class TfdsSource(Source):
    """The `rows` of a catalog that has only the shards which they lie in."""

    def __init__(self, catalog: CountedCatalog, rows: range, leaves: Mapping[str, Leaf]) -> None:
        self.catalog, self.rows, self.leaves = catalog, rows, leaves
        self.decoder = Lazy(self._make_decoder)

    def _make_decoder(self) -> TfdsDecoder:
        return TfdsDecoder(self.leaves, self.catalog.files[0].max_record_bytes)

    def __len__(self) -> int:
        return len(self.rows)

    def fetch(self, positions: Int64s, epoch: int) -> Rows:
        return Encoded(self.catalog.take(positions + self.rows.start), self.decoder)

    def stream(self, epoch: int, start: int = 0, stop: int | None = None) -> Stream[Rows]:
        rows = self.rows[start:stop]
        with closed_after(self.catalog.stream(rows.start, rows.stop)) as chunks:
            for records in chunks:
                yield Encoded(records, self.decoder)

    def known_length(self) -> int | None:
        return len(self)

    def identity(self) -> object:
        # Sizes and counts are at hand, where each shard's fingerprint would take three requests.
        files, listed = self.catalog.files, self.catalog.listed
        ends = [each.entry.digest if (each := listed[n]) else files[n].digest for n in (0, -1)]
        shards = np.array([self.catalog.counts(), [file.size for file in files]], "<i8")
        return ["tfds", self.rows.start, len(self), digest(shards.tobytes()), ends]

    def column_types(self) -> dict[str, ColumnType]:
        return {name: leaf.column_type for name, leaf in self.leaves.items()}

    def schema(self) -> Schema:
        return schema_of_types(self.column_types())

    def block_starts(self, block_bytes: int) -> Int64s:
        starts = self.catalog.block_starts(block_bytes) - self.rows.start
        return np.unique(starts.clip(0, len(self)))

    def has_direct_access(self) -> bool:
        return self.catalog.has_direct_access()

    def files(self) -> list[File]:
        return list(self.catalog.files)

    def with_columns(self, columns: list[str]) -> Source:
        return TfdsSource(self.catalog, self.rows, pick_columns(self.leaves, columns))

    def list_lengths(self, query: LengthQuery) -> Int64s:
        countable = []
        for leaf in map(self.leaves.__getitem__, query.columns_of(self)):
            if leaf.sequences and leaf.sequences[0] is not None:
                return np.full(len(self), leaf.sequences[0])
            # Of nested sequences, this is the outermost one's row lengths.
            key, field = list(stored_fields(leaf).items())[len(leaf.sequences) > 1]
            if isinstance(field, VarLen) and leaf.column_type.ragged_rank:
                countable.append((int(np.prod(field.shape)), StoredList(key, False, field.kind)))
        if not countable:
            return super().list_lengths(query)
        each, stored = min(countable)
        return stored_lengths(self.catalog, stored)[self.rows.start : self.rows.stop] // each


def open_split(
    folder: TfdsFolder,
    split: str,
    columns: Iterable[str] | None,
    manifest: ManifestChoice,
    options: StorageOptions,
) -> list[TfdsSource]:
    """A source for each part of a split such as "train[:90%]+test"."""
    leaves, parts = choose_leaves(folder.leaves, columns), []
    lengths = {name: shards.lengths for name, shards in folder.splits.items()}
    for name, rows in select_records(split, lengths):
        firsts = np.cumsum([0, *lengths[name]])
        low = int(firsts.searchsorted(rows.start, "right")) - 1
        own, skipped = slice(low, int(firsts.searchsorted(rows.stop))), int(firsts[low])
        inside = range(rows.start - skipped, rows.stop - skipped)
        parts.append((folder.splits[name].names[own], lengths[name][own], inside))
    files = folder.find_shards([name for names, _, _ in parts for name in names])
    listed, sources = find_listed(files, manifest, options), []
    for _, counts, rows in parts:
        catalog = CountedCatalog(files[: len(counts)], counts, listed[: len(counts)])
        sources.append(TfdsSource(catalog, rows, leaves))
        files, listed = files[len(counts) :], listed[len(counts) :]
    return sources


def choose_leaves(leaves: Mapping[str, Leaf], columns: Iterable[str] | None) -> dict[str, Leaf]:
    """Those that `columns` name, by their whole names or by prefixes. None is all."""
    names = list(leaves) if columns is None else []
    for given in columns or ():
        prefix = f"{given.rstrip('/')}/"
        names += [name for name in leaves if name == given or name.startswith(prefix)] or [given]
    chosen = pick_columns(leaves, names)
    for name, leaf in chosen.items():
        if why := leaf.why_unreadable:
            raise SchemaError(f"feature {name!r} {why}; leave it out with columns=", feature=name)
    return chosen
