"""Writing data as TFRecords."""

from typing import Any

from recmill.codec.schema import SchemaLike, as_schema
from recmill.files.scan import scan
from recmill.files.storage import PathLike, StorageOptions
from recmill.jobs.flow import even_counts, spans_of, tracked, write_in_parts
from recmill.jobs.job import Job, stable
from recmill.jobs.progress import Progress
from recmill.jobs.publication import Result
from recmill.jobs.supply import supply_of


def write(
    path: PathLike,
    data: Any,
    schema: SchemaLike | None = None,
    shards: int | None = None,
    *,
    compression: str | None = "auto",
    level: int | None = None,
    overwrite: bool = False,
    sync: bool = True,
    progress: Progress = None,
    storage_options: StorageOptions = None,
) -> Result:
    """Writes a dict of columns, an iterable of dicts or bytes, a Dataset, or a table.

    `schema` fixes the fields that it names; the others follow from the values. `shards` cuts the
    records, in order, into that many even files.
    """
    job = Job(
        "write",
        (stable(path), shards),
        compression,
        level,
        overwrite,
        sync,
        progress,
        storage_options,
    )
    supply = supply_of(data, None if schema is None else as_schema(schema))
    with job.publishing(job.targets(path, shards)) as publication:
        outputs = publication.outputs
        # Counting a dataset takes a pass over its files, so it is done only when shards need it.
        total = supply.count() if supply.count and (len(outputs) > 1 or supply.is_counted) else None
        with job.tracking(total, "records") as advance:
            chunks = tracked(supply.stream(), advance, "records")
            if len(outputs) == 1:
                return publication.commit(outputs[0].write(chunks))
            if total is None:  # even shards in order need the count first
                spool = publication.scratch("spool")
                total = spool.write(chunks)
                spooled = spool.target.storage.stat(spool.path)
                assert spooled is not None
                chunks = spans_of(scan(spooled))
            return publication.commit(
                write_in_parts(chunks, outputs, even_counts(total, len(outputs)))
            )
