"""Plain files whose numbers of records are known beforehand, as TFDS's shards are."""

import functools
from collections.abc import Sequence

import numpy as np

from recmill.aliases import Int64s, Stream
from recmill.errors import CorruptRecordError, Place, warn
from recmill.storage.protocol import File
from recmill.tfrecord.catalog import Catalog
from recmill.tfrecord.compressors import Compression
from recmill.tfrecord.index import JoinedIndex, cached_index, index_of
from recmill.tfrecord.manifest.listed import ListedFile
from recmill.tfrecord.records import FRAME_BYTES, Records
from recmill.tfrecord.scan import scan
from recmill.threads import Lazy, closed_after


class CountedCatalog(Catalog):
    """Indexes a file only to enter it in the middle. One of another length is an error."""

    def __init__(
        self, files: Sequence[File], counts: Sequence[int], listed: Sequence[ListedFile | None]
    ) -> None:
        super().__init__(files, False, listed)
        self._counts, self._loads_by_file = counts, True
        self._offsets = [Lazy(functools.partial(self._index, n)) for n in range(len(files))]
        self._warn_once = Lazy(_warn_of_indexing)
        for number, each in enumerate(listed):
            if each:
                self.check_count(number, each.entry.records)

    def block_starts(self, block_bytes: int) -> Int64s:
        """A file of 40 MB has three blocks of 16 MB, each with a third of its records."""
        starts = [np.zeros(1, np.int64)]
        for file, count, first in zip(self.files, self._counts, self._firsts(), strict=False):
            blocks = max(min(-(-file.size // block_bytes), count), 1)
            starts.append(first + np.arange(1, blocks + 1) * count // blocks)
        return np.unique(np.concatenate(starts))

    def check_count(self, number: int, found: int, is_all: bool = True) -> None:
        due = self._counts[number]
        if found > due or (is_all and found < due):
            raise CorruptRecordError(
                f"this shard has {found if is_all else 'more'} records, but dataset_info.json says "
                f"{due}; copy the dataset again, or read the shards as they are with rm.open",
                Place(self.files[number].path),
                kind="changed",
            )

    def _count(self) -> Int64s:
        return np.cumsum([0, *self._counts], dtype=np.int64)

    def _detect(self) -> list[Compression]:
        return ["none"] * len(self.files)

    def _lay_out(self) -> JoinedIndex:
        for number, file in enumerate(self.files):
            if self._counts[number] * FRAME_BYTES > file.size and not self.listed[number]:
                self._indexed_offsets(number)  # which fails, before room is made for so many
        return super()._lay_out()

    def _sizes(self) -> list[int]:
        return [file.size for file in self.files]

    def _indexed_offsets(self, number: int) -> Int64s:
        return self._offsets[number]()

    def _index(self, number: int) -> Int64s:
        file = self.files[number]
        index = cached_index(file)
        if index is None and file.storage.has_latency:
            self._warn_once()
        index = index_of(file) if index is None else index
        self.check_count(number, len(index))
        return index.offsets

    def _stream_unlisted(self, number: int, at: int, last: int, is_alone: bool) -> Stream[Records]:
        """A block that starts inside a file needs the index, as the file's other blocks will."""
        file, count = self.files[number], self._counts[number]
        is_part = at or last < count
        if is_part and ((at and is_alone) or cached_index(file) is not None):
            yield from super()._stream_unlisted(number, at, last, is_alone)
            return
        seen = 0
        with closed_after(scan(file, compression="none")) as chunks:
            for chunk in chunks:
                first, seen = seen, seen + len(chunk)
                self.check_count(number, seen, is_all=False)
                if seen > at:
                    yield chunk.slice(max(at - first, 0), min(last, seen) - first)
                if last <= seen < count:
                    return
        self.check_count(number, seen)

    def _pick(self, rows: Int64s) -> Records | None:
        if self.has_direct_access() or all(self.listed):
            return super()._pick(rows)
        return Records.concat([run for row in rows.tolist() for run in self.stream(row, row + 1)])


def _warn_of_indexing() -> None:
    warn(
        "remote shards are downloaded once more, to find the records inside them. To avoid that, "
        "make a manifest with rm.manifest, or shuffle with a window and a block_bytes as large as "
        "a shard"
    )
