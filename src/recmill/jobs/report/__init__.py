"""One self-contained HTML page about a dataset."""

from collections.abc import Sequence

from recmill.codec.schema import Schema
from recmill.errors import ArgumentError, Place
from recmill.files.catalog import Catalog
from recmill.files.storage import File, PathLike
from recmill.jobs.engine import Engine, check_engine
from recmill.jobs.job import Job
from recmill.jobs.publication import Result
from recmill.jobs.report.page import MOST_CLASSES, page
from recmill.jobs.report.samples import take_samples
from recmill.jobs.stats import stats_of


def write_report(
    files: Sequence[File],
    output: PathLike,
    schema: Schema | None = None,
    *,
    engine: Engine = "local",
    overwrite: bool = False,
    sync: bool = True,
) -> Result:
    """Describes every record, and shows a sample, decoded by `schema` if there is one."""
    check_engine(engine)
    job = Job("report", [file.path for file in files], "auto", None, overwrite, sync, None, None)
    target, *others = job.targets(output)
    inputs = {file.storage.canonical(file.path) for file in files}
    if others or target.storage.canonical(target.path) in inputs:
        raise ArgumentError("the report needs one file of its own", Place(target.path))
    with job.publishing([target]) as publication:
        samples = take_samples(Catalog(files), schema)
        stats = stats_of(files, None, MOST_CLASSES, engine, None)
        with publication.outputs[0].open() as sink:
            sink.write(page(stats, samples).encode(errors="backslashreplace"))
        return publication.commit(stats.records)
