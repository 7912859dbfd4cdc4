"""A manifest's file, which later releases must read. Numbers are little-endian.

    "recmill manifest", u32 version
    the pages and then the lengths of each file in turn; see entry.py and lengths.py
    the table, as zlib: JSON, and then the three i64 columns of every entry's `pages`
    u64 each: where the table starts, the size of its JSON, the number of pages
    u32 CRC32C of the table and those three numbers

Only the table is always loaded. It comes last so that pages can be written as they are made.
"""

import functools
import json
import struct
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from recmill import _native
from recmill.aliases import Int64s
from recmill.errors import Place, RecmillError
from recmill.storage.protocol import File
from recmill.tfrecord.compressors import COMPRESSORS
from recmill.tfrecord.deflate.wrappers import MOST_INFLATION
from recmill.tfrecord.manifest.entry import SAMPLES, Description, Entry, inflate
from recmill.tfrecord.manifest.lengths import ListKey, unpack_lengths
from recmill.tfrecord.records import FRAME_BYTES
from recmill.threads import Lazy

VERSION = 1
REMAKE = "make it again with `recmill manifest`"

_MAGIC = b"recmill manifest"
_HEADER = _MAGIC + struct.pack("<I", VERSION)
_SIZES = struct.Struct("<QQQ")
_TRAILER_BYTES = _SIZES.size + 4
_ROW_TYPES = [str, int, str, str, int, int, int, int, int]
_PART_BYTES, _PARTS_KEPT = 32 << 10, 256
_TABLES_KEPT = 4


class BadManifestError(RecmillError):
    """A manifest that cannot be trusted."""


class Manifest:
    """The table of a stored manifest. Making one reads and checks it."""

    def __init__(self, file: File) -> None:
        self.file = file
        self.entries, self._starts = _read_table(file.read, file.size, file.head, file.path)
        self._successor = self

    def successor(self) -> "Manifest":
        """The manifest that is now in this one's place, or else the last one that was."""
        now = self.file.storage.stat(self.file.path)
        if now and now != self._successor.file:
            self._successor = Manifest(now)
        return self._successor

    def read_pages(self, name: str, first: int, stop: int) -> list[Int64s]:
        """The offsets in these pages of a file, with one request."""
        entry = self.entries[name]
        bounds = entry.bounds[2, first : stop + 1].tolist()
        stored = self._read(self._starts[name] + bounds[0], bounds[-1] - bounds[0])
        pages = []
        for page, low, high in zip(range(first, stop), bounds, bounds[1:], strict=False):
            offsets = entry.unpack_page(page, stored[low - bounds[0] : high - bounds[0]])
            if offsets is None:
                raise _damaged(f"the offsets of {name} fail their checks", self.file.path)
            pages.append(offsets)
        return pages

    def read_lengths(self, name: str) -> dict[ListKey, np.ndarray]:
        """The lengths of those of a file's lists that vary, with one request."""
        entry = self.entries[name]
        start = self._starts[name] + int(entry.bounds[2, -1])
        lengths = unpack_lengths(
            entry, self._read(start, entry.lengths_size) if entry.lengths_size else b""
        )
        if lengths is None:
            raise _damaged(f"the lengths of the lists in {name} fail their checks", self.file.path)
        return lengths

    def _read(self, start: int, size: int) -> bytes:
        """Pages are small, so neighbours share a request."""
        first, last = start // _PART_BYTES, (start + size - 1) // _PART_BYTES
        if last - first > 1:
            return self.file.read(start, size)
        parts = b"".join(_part(self, number)() for number in range(first, last + 1))
        return parts[start - first * _PART_BYTES :][:size]

    def description(self, name: str) -> Description:
        """An entry and its pages, unchecked, to be copied to another manifest."""
        entry = self.entries[name]
        return Description(entry, self.file.read(self._starts[name], entry.stored_size))


@functools.lru_cache(_PARTS_KEPT)
def _part(manifest: Manifest, number: int) -> Lazy[bytes]:
    return Lazy(lambda: manifest.file.read(number * _PART_BYTES, _PART_BYTES))


def dump_manifest(files: Iterable[tuple[str, Description]]) -> Iterator[bytes]:
    """The stored form of a manifest of these named files, in pieces."""
    yield _HEADER
    start, rows, pages = len(_HEADER), [], [np.zeros((0, 3), np.int64)]
    # Most files have the same features, so each distinct summary is stored once.
    summaries: dict[str, int] = {}
    samples: dict[tuple[int, ...], int] = {}
    for name, (entry, stored) in files:
        yield stored
        start += len(stored)
        texts = entry.summary, *entry.samples
        whole, *parts = (summaries.setdefault(text, len(summaries)) for text in texts)
        sample = samples.setdefault(tuple(parts), len(samples))
        facts = entry.size, entry.digest, entry.compression, entry.largest
        rows.append([name, *facts, whole, sample, len(entry.pages), entry.lengths_size])
        pages.append(entry.pages)
    text = json.dumps([rows, list(summaries), list(samples)], separators=(",", ":")).encode()
    columns = np.concatenate(pages).T
    end = zlib.compress(text + columns.tobytes()) + _SIZES.pack(start, len(text), columns.shape[1])
    yield end + _native.crc32c(end).to_bytes(4, "little")


def parse_description(content: bytes, path: str) -> Description:
    """The file in a manifest of one file. `path` is for errors."""
    entries, _ = _read_table(lambda at, size: content[at : at + size], len(content), content, path)
    if len(entries) != 1:
        raise _damaged(f"it lists {len(entries)} files, not one", path)
    (entry,) = entries.values()
    return Description(entry, content[len(_HEADER) :][: entry.stored_size])


def _damaged(why: str, path: str) -> BadManifestError:
    return BadManifestError(f"this manifest is cut or damaged ({why}); {REMAKE}", Place(path))


def _read_table(
    read: Callable[[int, int], bytes], size: int, head: bytes, path: str
) -> tuple[dict[str, Entry], dict[str, int]]:
    """Each file's entry, and where its pages start."""
    if not _MAGIC.startswith(head[: len(_MAGIC)]):
        cause = f"this is not a manifest, or its start is damaged; {REMAKE}"
        raise BadManifestError(cause, Place(path))
    if size < len(_HEADER) + _TRAILER_BYTES:
        raise _damaged(f"it has only {size} bytes", path)
    if not head.startswith(_HEADER):
        version = int.from_bytes(head[len(_MAGIC) : len(_HEADER)], "little")
        raise BadManifestError(
            f"this manifest has version {version}, and this release reads version {VERSION}; "
            f"upgrade recmill, or {REMAKE}",
            Place(path),
        )
    trailer = read(size - _TRAILER_BYTES, _TRAILER_BYTES)
    start, text_size, page_count = _SIZES.unpack_from(trailer)
    stored_size, table_size = size - _TRAILER_BYTES - start, text_size + 24 * page_count
    if start < len(_HEADER) or not stored_size // 2 <= table_size <= stored_size * MOST_INFLATION:
        raise _damaged("its end is missing", path)
    stored = read(start, stored_size)
    if _native.crc32c(trailer[:-4], _native.crc32c(stored)).to_bytes(4, "little") != trailer[-4:]:
        raise _damaged("its table fails its CRC", path)
    try:
        return _parse_table(stored, start, text_size, page_count)
    except (ValueError, TypeError, LookupError, RecursionError):
        raise _damaged("its table makes no sense", path) from None


@functools.lru_cache(_TABLES_KEPT)
def _parse_table(
    stored: bytes, start: int, text_size: int, page_count: int
) -> tuple[dict[str, Entry], dict[str, int]]:
    """Shared, since a mix may open each of a folder's thousand files by itself."""
    table = inflate(stored, text_size + 24 * page_count) or b""
    pages = np.frombuffer(table[text_size:], np.int64).reshape(3, page_count).T
    return _parse_entries(json.loads(table[:text_size]), pages, start)


def _parse_entries(table: Any, pages: Int64s, end: int) -> tuple[dict[str, Entry], dict[str, int]]:
    """A sound CRC does not show that recmill wrote it, so every number is checked."""
    rows, summaries, sample_rows = table
    _require(all(type(each) is list for each in (table, *table)))
    _require(all(type(text) is str for text in summaries))
    samples = [tuple(summaries[number] for number in row) for row in sample_rows]
    _require(all(len(sample) == SAMPLES for sample in samples))
    records, sizes, stored = pages.T
    _require(bool((pages > 0).all()) and pages.sum(dtype=np.float64) < 2**53)
    _require(bool((records <= np.minimum(sizes // FRAME_BYTES, stored * MOST_INFLATION)).all()))
    entries, starts, first, start = {}, {}, 0, len(_HEADER)
    for row in rows:
        _require(list(map(type, row)) == _ROW_TYPES)
        name, size, digest, compression, largest, whole, sample, count, lengths_size = row
        own, first = pages[first : first + count], first + count
        _require(len(own) == count and compression in COMPRESSORS and name not in entries)
        _require(lengths_size >= 0)
        _require(0 <= largest < 2**48 and len(digest) == 32 and digest.isascii())
        entry = Entry(
            size, digest, compression, largest, summaries[whole], samples[sample], own, lengths_size
        )
        _require(compression != "none" or entry.inflated_size == size)
        entries[name], starts[name] = entry, start
        start += entry.stored_size
    _require((first, start) == (len(pages), end))
    return entries, starts


def _require(is_sound: bool) -> None:
    if not is_sound:
        raise ValueError
