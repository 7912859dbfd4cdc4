"""Several TFRecord files as one numbered sequence of records."""

import contextlib
import functools
from collections.abc import Sequence
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from recmill import _native, settings
from recmill.aliases import Int64s, Paths, StorageOptions, Stream
from recmill.errors import ArgumentError, CorruptRecordError, Place, warn
from recmill.storage.protocol import File
from recmill.storage.requests import (
    REQUESTS_AHEAD,
    files_ahead,
    map_files,
    map_requests,
    prefetch_files,
    share_ahead,
)
from recmill.tfrecord.chain import FileScan, chain_scans
from recmill.tfrecord.compressors import Compression, detect_compression
from recmill.tfrecord.find import find_files
from recmill.tfrecord.index import JoinedIndex, index_of
from recmill.tfrecord.manifest.entry import block_cuts
from recmill.tfrecord.manifest.listed import ListedFile
from recmill.tfrecord.manifest.lookup import ManifestChoice, find_listed
from recmill.tfrecord.manifest.picking import frame_error, pick_record
from recmill.tfrecord.other_formats import refuse_other_format
from recmill.tfrecord.ranges import RangeReader, needs_copy
from recmill.tfrecord.records import Records
from recmill.tfrecord.scan import PROBLEMS, Damage, scan
from recmill.tfrecord.shared_scan import is_on_own_disk
from recmill.tfrecord.unread import UnreadRecords, scan_unread
from recmill.threads import Lazy, closed_after, ordered_map, started

OnError = Literal["raise", "skip"]

_MOST_DAMAGE_WARNINGS = 10
_REQUESTS = 16
_MOST_PICKED = 16  # more records at once are worth loading every offset, and the cache's copies


class Catalog:
    """Reads in order with no index, and builds one when a position is first needed.

    `listed` has the manifest's entry of each file that has one. Such a file is never indexed.
    For `lists_matches`, see `scan`.
    """

    def __init__(
        self,
        files: Sequence[File],
        skip_damage: bool = False,
        listed: Sequence[ListedFile | None] | None = None,
        lists_matches: bool = False,
    ) -> None:
        self.files = files
        self._scan = functools.partial(scan, lists_matches=lists_matches)
        self.skip_damage = skip_damage
        self.listed = listed or [None] * len(files)
        unlisted = (number for number, each in enumerate(self.listed) if each is None)
        self._unlisted = {number: place for place, number in enumerate(unlisted)}
        self._loads_by_file = len(self._unlisted) < len(files)
        self._is_loaded = Lazy(self._none_loaded)
        self._readers: Lazy[set[object]] = Lazy(set)
        self._damage: dict[tuple[str, int], Damage] = {}
        self._indexed = Lazy(self._index_unlisted)
        self._firsts = Lazy(self._count)
        self._layout = Lazy(self._lay_out)
        self._ranges = Lazy(self._open_ranges)
        self._exceeds_cache = Lazy(self._compare_with_cache)
        self.compressions = Lazy(self._detect)

    def __len__(self) -> int:
        return int(self._firsts()[-1])

    @property
    def is_counted(self) -> bool:
        """Whether `len` needs no reading."""
        return self._firsts.is_ready or not self._unlisted

    def counts(self) -> list[int]:
        """How many records each file holds."""
        counts: list[int] = np.diff(self._firsts()).tolist()
        return counts

    def check_count(self, number: int, found: int, is_all: bool = True) -> None:
        """Raises if a file is known to have another number of records than a pass has found."""

    def digests(self) -> list[str]:
        """Each file's `digest`."""
        read = ordered_map(lambda number: self.files[number].digest, self._unlisted)
        found = dict(zip(self._unlisted, read, strict=True))
        return [each.entry.digest if each else found[n] for n, each in enumerate(self.listed)]

    def nbytes(self) -> int:
        """The size of all records with their frames, inflated."""
        return sum(self._sizes())

    def damage(self) -> list[Damage]:
        """All that is skipped, in order."""
        if self.skip_damage:
            self._indexed()
        order = {file.path: number for number, file in enumerate(self.files)}
        return sorted(self._damage.values(), key=lambda each: (order[each.path], each.offset))

    def has_direct_access(self) -> bool:
        """Whether any record can be read without copying its file first."""
        return not any(map(needs_copy, self.files, self.compressions()))

    def scan_file(self, number: int) -> Stream[Records]:
        """One file's records."""
        return self._scan_whole(slice(number, number + 1))

    def _scan_whole(self, which: slice) -> Stream[Records]:
        return chain_scans(self._scans(which), len(self.files[which]))

    def _scans(self, which: slice) -> Stream[FileScan]:
        with (
            closed_after(prefetch_files(self.files[which])) as opened,
            closed_after(_prepare_ahead(self.listed[which])) as entries,
        ):
            for file, listed in zip(opened, entries, strict=True):
                if listed:
                    compression = listed.entry.compression
                    chunks = self._scan(file, compression=compression)
                    checked = listed.checked(chunks, 0, listed.entry.records)
                    yield FileScan(checked, compression != "none")
                elif self.skip_damage:  # in turn, so that its warnings come in their places
                    yield FileScan(scan(file, functools.partial(self._note, file)), False)
                else:
                    compression = detect_compression(file.head)
                    chunks = self._scan(file, compression=compression)
                    yield FileScan(chunks, compression != "none")

    def stream(self, start: int = 0, stop: int | None = None) -> Stream[Records]:
        """The records from `start` up to `stop`, in order."""
        if start == 0 and stop is None:
            yield from self._scan_whole(slice(None))
            return
        firsts = self._firsts()
        stop = len(self) if stop is None else min(stop, len(self))
        low, high = int(firsts.searchsorted(start, "right")) - 1, int(firsts.searchsorted(stop))
        numbers = [n for n in range(low, high) if max(firsts[n], start) < min(firsts[n + 1], stop)]

        def read(number: int) -> Stream[Records]:
            first, end = firsts[number : number + 2].tolist()
            at, last = max(start - first, 0), min(stop, end) - first
            listed = self.listed[number]
            return (
                listed.stream(at, last)
                if listed
                else self._stream_unlisted(number, at, last, len(numbers) == 1)
            )

        files = [self.files[number] for number in numbers]
        ahead = files_ahead(files, least=1, most=REQUESTS_AHEAD) if files[1:] else 0
        if ahead:  # lanes share the requests that are in flight
            ahead = max(share_ahead(ahead, len(self._readers()) + 1), min(ahead, 2))
        self._readers().add(read)
        try:
            with closed_after(ordered_map(started, map(read, numbers), ahead, ahead)) as streams:
                for chunks in streams:
                    yield from chunks
        finally:
            self._readers().remove(read)

    def stream_unread(self) -> Stream[Records | UnreadRecords]:
        """All records in order, as from `stream`. Long ones on a local disk may be left unread."""
        for number, file in enumerate(self.files):
            is_simple = is_on_own_disk(file) and not (self.skip_damage or self.listed[number])
            if not is_simple or detect_compression(file.head) != "none":
                yield from self._scan_whole(slice(number, None))
                return
            yield from scan_unread(file)

    def _stream_unlisted(self, number: int, at: int, last: int, is_alone: bool) -> Stream[Records]:
        """Part of one file. With `is_alone`, the reader wants no other file."""
        file, offsets = self.files[number], self._indexed_offsets(number)
        # Indexing has reported the damage already.
        is_damaged = any(path == file.path for path, _ in list(self._damage))
        on_damage = (lambda _: None) if is_damaged else None
        chunks = self._scan(
            file, on_damage, first=at, start=int(offsets[at]), stop=int(offsets[last])
        )
        with contextlib.closing(chunks):
            for chunk in chunks:
                if not np.array_equal(chunk.offsets, offsets[at:last][: len(chunk)]):
                    raise CorruptRecordError(PROBLEMS["misplaced"], chunk.locate(0))
                at += len(chunk)
                yield chunk
        if at != last:
            raise file.changed(at, int(offsets[at]))

    def take(self, rows: Int64s) -> Records:
        """The records at these positions."""
        if self._loads_by_file and not len(rows):
            return Records(_native.Spans.from_objects([]))
        if self._loads_by_file and len(rows) <= _MOST_PICKED and (few := self._pick(rows)):
            return few
        ranges, layout, paths = self._ranges(), self._layout(), self.files
        if self._loads_by_file:
            self._load_entries(layout.firsts.searchsorted(rows, "right") - 1)

        def file_of(row: int) -> int:
            return int(layout.firsts.searchsorted(rows[row], "right")) - 1

        def locate(row: int) -> Place:
            file = file_of(row)
            record, offset = rows[row] - layout.firsts[file], layout.offsets[rows[row] + file]
            return Place(paths[file].path, int(record), int(offset))

        try:
            spans = ranges.read_records(layout.firsts, layout.offsets, rows, self.skip_damage)
        except _native.Fault as fault:
            problem, row = fault.args[:2]
            raise frame_error(problem, locate(row), self.listed[file_of(row)]) from None
        return Records(spans, locate)

    def _pick(self, rows: Int64s) -> Records | None:
        """The records one by one, if all their files are listed and that saves copying them."""
        firsts = self._firsts()
        numbers = firsts.searchsorted(rows, "right") - 1
        pairs = zip(numbers.tolist(), (rows - firsts[numbers]).tolist(), strict=True)
        picks = [(listed, record) for number, record in pairs if (listed := self.listed[number])]
        is_lone = len(rows) == 1 and self._exceeds_cache()
        if len(picks) < len(rows) or not (is_lone or all(_is_remote_plain(e) for e, _ in picks)):
            return None
        storages = (listed.file.storage for listed, _ in picks)
        return Records.concat(map_requests(lambda pick: pick_record(*pick), picks, *storages))

    def _compare_with_cache(self) -> bool:
        return not self.has_direct_access() and self.nbytes() > settings.cache_bytes()

    def _load_entries(self, numbers: Int64s) -> None:
        """Checks the fingerprints of these files and lays out their offsets, once for each."""

        def load(number: int) -> None:
            if listed := self.listed[number]:
                listed.check_fingerprint()
            offsets = listed.offsets(0, listed.entry.records) if listed else None
            own = self._indexed_offsets(number) if offsets is None else offsets
            self._layout().offsets_of(number)[:] = own

        is_loaded = self._is_loaded()
        if not is_loaded[numbers].all():
            due = np.unique(numbers[~is_loaded[numbers]]).tolist()
            is_remote = any(self.files[number].storage.has_latency for number in due)
            list(ordered_map(load, due, (_REQUESTS if is_remote else None) if due[1:] else 0))
            is_loaded[due] = True

    def block_starts(self, block_bytes: int) -> Int64s:
        """Positions that cut the records into blocks. A compressed file is one block."""
        firsts = self._firsts()

        def cuts_in(number: int) -> Int64s:
            if listed := self.listed[number]:
                return listed.block_cuts(block_bytes)
            return block_cuts(self._indexed_offsets(number), block_bytes)

        plain = [number for number, each in enumerate(self.compressions()) if each == "none"]
        to_read = (e for e in self.listed if e and not e.has_cuts_at_hand(block_bytes))
        cuts = map_requests(cuts_in, plain, *{each.manifest.file.storage for each in to_read})
        starts = (firsts[number] + each for number, each in zip(plain, cuts, strict=True))
        return np.unique(np.concatenate([firsts, *starts]))

    def _detect(self) -> list[Compression]:
        files = [self.files[number] for number in self._unlisted]
        found = iter(map_files(lambda file: detect_compression(file.head), files))
        return [each.entry.compression if each else next(found) for each in self.listed]

    def _index_unlisted(self) -> JoinedIndex:
        files = [self.files[number] for number in self._unlisted]
        threads = min(settings.threads(), len(files)) if len(files) > 1 else 0
        index_file = functools.partial(index_of, skip_damage=self.skip_damage)
        indexes = list(ordered_map(index_file, files, threads))
        for file, index in zip(files, indexes, strict=True):
            for damage in index.damage:
                self._note(file, damage)
        return JoinedIndex.of(indexes)

    def _indexed_offsets(self, number: int) -> Int64s:
        return self._indexed().offsets_of(self._unlisted[number])

    def _count(self) -> Int64s:
        """The position of each file's first record, and then the length."""
        indexed = iter(np.diff(self._indexed().firsts).tolist())
        counts = (each.entry.records if each else next(indexed) for each in self.listed)
        return np.cumsum([0, *counts], dtype=np.int64)

    def _none_loaded(self) -> NDArray[np.bool_]:
        return np.zeros(len(self.files), bool)

    def _lay_out(self) -> JoinedIndex:
        return JoinedIndex(self.counts()) if self._loads_by_file else self._indexed()

    def _sizes(self) -> list[int]:
        return [
            each.entry.inflated_size if each else int(self._indexed_offsets(number)[-1])
            for number, each in enumerate(self.listed)
        ]

    def _open_ranges(self) -> RangeReader:
        sizes = self._sizes()
        if sum(sizes) > settings.memory_bytes() and sum(sizes) < len(self) * (64 << 10):
            warn(
                f"these files ({sum(sizes)} bytes) exceed memory, so random access waits for the "
                "disk at every record; shuffle(seed, window=...) reads large blocks instead"
            )
        return RangeReader(self.files, self.compressions(), sizes, has_checksums=True)

    def _note(self, file: File, damage: Damage) -> None:
        if damage.offset == 0:
            refuse_other_format(file)
        if self._damage.setdefault((damage.path, damage.offset), damage) is not damage:
            return
        if len(self._damage) <= _MOST_DAMAGE_WARNINGS:
            warn(f"skipped damage in {damage}")
        elif len(self._damage) == _MOST_DAMAGE_WARNINGS + 1:
            warn("skipped more damage; Dataset.skipped and `recmill verify` list it all")


def _is_remote_plain(listed: ListedFile) -> bool:
    return listed.entry.compression == "none" and not listed.file.storage.has_os_paths


def _prepare_ahead(entries: Sequence[ListedFile | None]) -> Stream[ListedFile | None]:
    """The same entries. Those of remote files make their requests before their turn."""

    def prepare(listed: ListedFile | None) -> ListedFile | None:
        if listed:
            listed.prepare()
        return listed

    yield from map(prepare, entries[:1])  # alone, since the reader may want only its start
    ahead = files_ahead([each.file for each in entries[1:] if each], least=2)
    yield from ordered_map(prepare, entries[1:], ahead, ahead)


def open_catalog(
    paths: Paths,
    on_error: OnError,
    options: StorageOptions,
    max_record_bytes: int | None,
    manifest: ManifestChoice = False,
    partitions: bool = False,
) -> Catalog:
    """The files that a reader's arguments name."""
    skip = settings.one_of(("raise", "skip"), "on_error", on_error) == "skip"
    if skip and manifest:
        raise ArgumentError(
            'on_error="skip" must look for damage itself, so it cannot use a manifest; leave one '
            "of the two out"
        )
    files = find_files(paths, options, max_record_bytes, partitions)
    return Catalog(files, skip, find_listed(files, False if skip else manifest, options))
