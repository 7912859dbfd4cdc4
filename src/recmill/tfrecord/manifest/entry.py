"""What a manifest says of one file, and the pages in which it keeps the file's offsets.

A page holds the sizes of the records that start within one 16 MiB of the inflated file:

    u32  CRC32C of the rest, seeded with the file's digest and the page's number
    u8   the bytes in each size
         zlib of the first byte of every size, then the second, and so on
"""

import zlib
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from recmill import _native
from recmill.aliases import Int64s
from recmill.properties import cached_property
from recmill.tfrecord.compressors import Compression
from recmill.tfrecord.records import FRAME_BYTES

PAGE_BYTES = 16 << 20  # the default block of a windowed shuffle, so that needs no page
SAMPLES = 32


@dataclass(frozen=True, eq=False)
class Entry:
    """All but the offsets. A summary is the codec's text about features, or "" if there is none."""

    size: int
    digest: str
    compression: Compression
    largest: int  # the size of the largest record
    summary: str
    samples: tuple[str, ...]  # the summary of this file's part in a sample of 1, 2, ... files
    pages: Int64s  # a row for each: its records, their bytes, and its own stored bytes
    lengths_size: int = 0  # the stored bytes of its lists' lengths

    @cached_property
    def bounds(self) -> Int64s:
        """The running totals of the three columns of `pages`, each as a row that starts at 0."""
        bounds = np.zeros((3, len(self.pages) + 1), np.int64)
        self.pages.T.cumsum(1, out=bounds[:, 1:])
        return bounds

    @property
    def records(self) -> int:
        """How many the file holds."""
        return int(self.bounds[0, -1])

    @property
    def inflated_size(self) -> int:
        """The size of all records with their frames."""
        return int(self.bounds[1, -1])

    @property
    def stored_size(self) -> int:
        """The size of its pages and lengths in the manifest."""
        return int(self.bounds[2, -1]) + self.lengths_size

    def unpack_page(self, page: int, stored: bytes) -> Int64s | None:
        """The offset of each of a page's records and of their end. None if it is damaged."""
        count, size, _ = self.pages[page].tolist()
        if len(stored) < 5 or stored[:4] != part_crc(self.digest, page, stored[4:]):
            return None
        width = stored[4]
        planes = inflate(stored[5:], count * width) if 1 <= width <= 6 else None
        if planes is None:
            return None
        digits = np.zeros((count + 1, 8), np.uint8)
        digits[1:, :width] = np.frombuffer(planes, np.uint8).reshape(width, count).T
        sizes = digits.view(np.int64).ravel()
        if sizes[1:].min() < FRAME_BYTES or sizes.max() > self.largest + FRAME_BYTES:
            return None
        offsets: Int64s = sizes.cumsum() + self.bounds[1, page]
        return offsets if sizes.sum(dtype=np.float64) == size else None


class Description(NamedTuple):
    """An entry with its stored pages, which its lengths follow."""

    entry: Entry
    pages: bytes


def block_cuts(offsets: Int64s, block_bytes: int) -> Int64s:
    """For each multiple of `block_bytes`, which offset is the first to reach it."""
    return offsets.searchsorted(np.arange(block_bytes, offsets[-1], block_bytes))


def pack_pages(offsets: Int64s, digest: str) -> tuple[Int64s, bytes]:
    """A file's `Entry.pages`, and the pages as they are stored."""
    cuts = sorted({0, *block_cuts(offsets, PAGE_BYTES).tolist(), len(offsets) - 1})
    stored = []
    for page in range(len(cuts) - 1):
        sizes = np.diff(offsets[cuts[page] : cuts[page + 1] + 1])
        width = (int(sizes.max()).bit_length() + 7) // 8
        planes = sizes.view(np.uint8).reshape(-1, 8)[:, :width].T.tobytes()
        body = bytes([width]) + zlib.compress(planes, 1)
        stored.append(part_crc(digest, page, body) + body)
    columns = np.diff(cuts), np.diff(offsets[cuts]), list(map(len, stored))
    return np.column_stack(columns).astype(np.int64), b"".join(stored)


def inflate(stored: bytes, size: int) -> bytes | None:
    """None unless it gives exactly `size` bytes. Memory grows only with what really inflates."""
    inflater = zlib.decompressobj()
    try:
        content = inflater.decompress(stored, size + 1)
    except (zlib.error, OverflowError):
        return None
    return content if len(content) == size and inflater.eof else None


def part_crc(digest: str, part: int | str, body: bytes) -> bytes:
    """Ties a page, or the lengths, to its file and its place."""
    seed = _native.crc32c(f"{digest} {part}".encode())
    return _native.crc32c(body, seed).to_bytes(4, "little")
