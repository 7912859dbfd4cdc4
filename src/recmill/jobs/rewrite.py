"""Jobs that turn each input file into one output file."""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias, TypeVar

from recmill._native import Spans
from recmill.codec.batch import Batch
from recmill.codec.decode import Decoder
from recmill.data.rows import Cursor, Encoded, Rows
from recmill.files.records import Records
from recmill.files.scan import FRAME_BYTES, scan
from recmill.files.storage import File
from recmill.jobs.engine import Engine, check_engine, fill_outputs
from recmill.jobs.job import Job, inflated_size
from recmill.jobs.progress import Advance
from recmill.jobs.publication import Output
from recmill.threads import Stream, closed_after, ordered_map

R = TypeVar("R")
# Makes the new records of a file from its old ones.
Rewrite: TypeAlias = Callable[[Stream[Records]], Iterable[Spans]]

_MOST_BATCH_BYTES = 32 << 20


def rewrite_files(
    job: Job,
    files: Sequence[File],
    outputs: Sequence[Output],
    rewrite: Rewrite,
    engine: Engine = "local",
) -> int:
    """Fills each output from its input, in order. Returns the number of records written.

    On Ray, each file gets its own copy of `rewrite`.
    """

    def fill(file: File, output: Output, chunks: Stream[Records]) -> int:
        return output.write(rewrite(chunks))

    return sum(rewrite_each(job, files, outputs, fill, engine))


def rewrite_each(
    job: Job,
    files: Sequence[File],
    outputs: Sequence[Output],
    fill: Callable[[File, Output, Stream[Records]], R],
    engine: Engine = "local",
) -> list[R]:
    """Has `fill` write each output from its input's records, and returns what each call did."""
    with job.tracking(inflated_size(files), "bytes") as advance:
        if check_engine(engine) == "local":
            pairs = zip(files, outputs, strict=True)
            return [fill(file, output, _tracked_scan(file, advance)) for file, output in pairs]

        def fill_remotely(file: File, output: Output) -> tuple[R, int]:
            sizes: list[int] = []
            return fill(file, output, _tracked_scan(file, sizes.append)), sum(sizes)

        results = []
        with closed_after(fill_outputs(engine, fill_remotely, files, outputs, files)) as answers:
            for result, size in answers:
                results.append(result)
                advance(size)
        return results


def _tracked_scan(file: File, advance: Advance) -> Stream[Records]:
    with closed_after(scan(file)) as chunks:
        for chunk in chunks:
            advance(chunk.spans.nbytes + FRAME_BYTES * len(chunk))
            yield chunk


def decoded_batches(
    chunks: Stream[Records], decoder: Callable[[], Decoder], batch_size: int
) -> Stream[tuple[Records, Batch]]:
    """Records with their columns, decoded ahead for a callback on the caller's own thread.

    Batches of large records are shorter, so that memory stays bounded.
    """

    def rows() -> Stream[Rows]:
        with closed_after(chunks):
            yield from (Encoded(chunk, decoder) for chunk in chunks)

    def batches() -> Stream[Records]:
        cursor = Cursor(rows())
        try:
            while count := cursor.ready(batch_size, _MOST_BATCH_BYTES):
                records = cursor.pull(count).as_records()
                assert records is not None
                yield records
            cursor.raise_error()
        finally:
            cursor.close()

    return ordered_map(lambda records: (records, decoder().decode(records)), batches(), ahead=2)
