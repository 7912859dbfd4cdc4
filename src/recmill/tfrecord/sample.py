"""A sample of the records of many files, read from their starts."""

from recmill.aliases import Int64s, Stream
from recmill.errors import CorruptRecordError
from recmill.tfrecord.catalog import Catalog
from recmill.tfrecord.deflate.ahead import peeking
from recmill.tfrecord.records import FRAME_BYTES, Records
from recmill.threads import closed_after

_SAMPLE_FILES = 32
_SAMPLE_BYTES = 2 << 20
_LEAST_BYTES_PER_FILE = 256 << 10
_LEAST_RECORDS = 32  # large records are sampled by count, up to this size
_MOST_BYTES = 128 << 20


def sample(catalog: Catalog) -> Stream[Records]:
    """The first records of files spread over the whole set."""
    count = len(catalog.files)
    numbers = _sampled_files(count)
    found = 0
    for number in numbers:
        for records in _head(catalog, number, len(numbers)):
            found += len(records)
            yield records
    for number in range(count):
        if found:
            break
        for records in _head(catalog, number, 1):
            found += len(records)
            yield records


def listed_summaries(catalog: Catalog, of_all: bool) -> list[str] | None:
    """What manifests say of the features in the sample, or in all records. None if too little."""
    count = len(catalog.files)
    numbers = range(count) if of_all else _sampled_files(count)
    entries = [each.entry for number in numbers if (each := catalog.listed[number])]
    if len(entries) < len(numbers):
        return None
    filled = [entry for entry in entries if entry.records]
    return [each.summary if of_all else each.samples[len(numbers) - 1] for each in filled] or None


def sample_end(ends: Int64s, before: int, shares: int) -> int | None:
    """How many of a run of records complete a file's part in a sample of `shares` files.

    `ends` has the file's bytes up to the end of each, and `before` counts the earlier records.
    Manifests hold what the sample finds, so a change here needs a new version of them.
    """
    by_size = int(ends.searchsorted(max(_SAMPLE_BYTES // shares, _LEAST_BYTES_PER_FILE))) + 1
    by_count = -(-_LEAST_RECORDS // shares) - before
    rows = max(by_size, min(by_count, int(ends.searchsorted(_MOST_BYTES // shares)) + 1))
    return rows if rows <= len(ends) else None


def _sampled_files(count: int) -> list[int]:
    chosen = min(count, _SAMPLE_FILES)
    return [i * (count - 1) // max(chosen - 1, 1) for i in range(chosen)]


def _head(catalog: Catalog, number: int, shares: int) -> Stream[Records]:
    size = count = 0
    rows = None
    with catalog.files[number].replayable(), closed_after(catalog.scan_file(number)) as chunks:
        while rows is None:
            try:
                with peeking():
                    chunk = next(chunks)
            except StopIteration:
                return
            except CorruptRecordError:
                if not count and shares == 1:
                    raise
                return  # reading will raise it in its place, after the records before it
            ends = (chunk.spans.sizes() + FRAME_BYTES).cumsum() + size
            rows = sample_end(ends, count, shares)
            size, count = int(ends[-1]), count + len(chunk)
            yield chunk.slice(0, rows or len(chunk))
