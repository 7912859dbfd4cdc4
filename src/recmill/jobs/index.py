"""Writing DALI-style .idx files."""

from recmill.errors import ArgumentError, Place
from recmill.files.index import build_index, idx_lines
from recmill.files.paths import Paths
from recmill.files.sniff import detect_compression
from recmill.files.storage import StorageOptions
from recmill.jobs.job import Job, stable
from recmill.jobs.progress import Progress
from recmill.jobs.publication import Result, Target
from recmill.threads import closed_after, ordered_map


def write_idx_files(
    paths: Paths,
    *,
    overwrite: bool = False,
    sync: bool = True,
    progress: Progress = None,
    storage_options: StorageOptions = None,
) -> Result:
    """Checks each file, and writes `<file>.idx` beside it."""
    job = Job(
        "index", paths := stable(paths), None, None, overwrite, sync, progress, storage_options
    )
    files = list({file.path: file for file in job.inputs(paths)}.values())
    for file in files:
        if (compression := detect_compression(file.head)) != "none":
            raise ArgumentError(
                f"an .idx file cannot describe {compression} data; decompress it with `recmill "
                "merge`",
                Place(file.path),
            )
    with (
        job.publishing([Target(file.storage, file.path + ".idx") for file in files]) as publication,
        job.tracking(sum(file.size for file in files), "bytes") as advance,
        closed_after(ordered_map(build_index, files)) as indexes,
    ):
        records = 0
        for output, file, index in zip(publication.outputs, files, indexes, strict=True):
            with output.open() as sink:
                for lines in idx_lines(index.offsets):
                    sink.write(lines)
            records += len(index)
            advance(file.size)
        return publication.commit(records)
