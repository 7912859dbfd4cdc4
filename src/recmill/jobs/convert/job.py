"""The `convert` function: which way to go, and the steps that all formats share."""

import dataclasses
import importlib
from collections.abc import Iterable, Sequence
from typing import Any, Literal, get_args

from recmill import settings
from recmill.codec.schema import Schema, SchemaLike, as_names, as_schema, pick_columns
from recmill.errors import ArgumentError, SchemaError, warn
from recmill.files.catalog import Catalog
from recmill.files.paths import Paths
from recmill.files.records import Records
from recmill.files.sinks import Encoding
from recmill.files.sniff import compression_of_suffix, parse_compression
from recmill.files.storage import File, PathLike, StorageOptions
from recmill.jobs.convert.exporting import Export, survey, warn_of_absent
from recmill.jobs.convert.formats import (
    InputFormat,
    OutputFormat,
    check_is_tfrecord,
    find_inputs,
    format_of_name,
    suffix_of,
)
from recmill.jobs.convert.importing import Import, Request
from recmill.jobs.convert.text import check_delimiter, check_encoding
from recmill.jobs.flow import even_counts, tracked, write_in_parts
from recmill.jobs.job import Job, inflated_size, stable
from recmill.jobs.progress import Advance, Progress, tracking
from recmill.jobs.publication import Output, Result
from recmill.threads import Stream, closed_after

# Modules of this package. They are imported on first use, as two of the formats need pyarrow.
_READERS = {
    "parquet": "parquet",
    "jsonl": "jsonl_read",
    "csv": "csv_read",
    "npz": "npz_read",
    "images": "images",
}
_WRITERS = {"parquet": "parquet", "jsonl": "jsonl_write", "csv": "csv_write", "npz": "npz_write"}


def convert(
    paths: Paths,
    output: PathLike,
    schema: SchemaLike | None = None,
    *,
    columns: Sequence[str] | None = None,
    shards: int | None = None,
    input_format: InputFormat | None = None,
    output_format: OutputFormat | None = None,
    encoding: str | None = None,
    delimiter: str | None = None,
    decimal: Literal[".", ","] | None = None,
    header: int | None = None,
    compression: str | None = "auto",
    level: int | None = None,
    overwrite: bool = False,
    sync: bool = True,
    progress: Progress = None,
    storage_options: StorageOptions = None,
) -> Result:
    """Converts TFRecords to or from Parquet, JSON Lines, CSV or .npz, or images to TFRecords.

    The formats follow from the input's content and the output's suffix. All of the input is seen
    before any type is fixed. Towards TFRecords, `schema` fixes the columns that it names, as in
    `write`; from them, it lists the features to export, as in `open`.

    `encoding`, `delimiter`, `decimal` and `header` (the number of the line that names the
    columns, or 0 for none) settle a text file that is ambiguous.
    """
    paths = stable(paths)
    arguments = (paths, stable(output), shards, input_format, output_format)
    job = Job("convert", arguments, compression, level, overwrite, sync, progress, storage_options)
    settings.one_of((None, *get_args(InputFormat)), "input_format", input_format)
    settings.one_of((None, *get_args(OutputFormat)), "output_format", output_format)
    request = Request(
        schema={} if schema is None else as_schema(schema),
        columns=None if columns is None else as_names("columns", columns) or None,
        encoding=check_encoding(encoding),
        delimiter=check_delimiter(delimiter),
        decimal=settings.one_of((None, ".", ","), "decimal", decimal),
        header=None if header is None else settings.at_least(0, "header", header),
        # A function hears of the records alone, so that its count never goes back.
        looking=lambda: tracking(
            False if callable(progress) else progress, "look", inflated_size(files), "bytes"
        ),
    )
    if result := job.finish_interrupted([output]):
        return result
    targets = job.targets(output, shards)
    files, source = find_inputs(paths, input_format, storage_options)
    target = output_format or format_of_name(targets[0].path) or "tfrecord"
    if source == target == "tfrecord":
        check_is_tfrecord(files[0])
    _check_direction(source, target, request)
    if target in ("parquet", "npz"):  # these compress their parts, and not the whole
        targets = [dataclasses.replace(each, encoding=Encoding()) for each in targets]
    with job.publishing(targets, files) as publication:
        if target == "tfrecord":
            return publication.commit(_import(job, source, files, publication.outputs, request))
        return publication.commit(_export(job, target, files, publication.outputs, request))


def _check_direction(source: InputFormat, target: OutputFormat, request: Request) -> None:
    if source == target == "tfrecord":
        raise ArgumentError(
            "the output's name must end in .parquet, .jsonl, .csv, .tsv or .npz, or output_format= "
            "must say which; `merge` copies TFRecords"
        )
    if "tfrecord" not in (source, target):
        raise ArgumentError(f"one side must be TFRecord, but this is {source} to {target}")
    applies = {
        "encoding": source in ("csv", "jsonl"),
        "delimiter": "csv" in (source, target),
        "decimal": source == "csv",
        "header": source == "csv",
    }
    for option, is_allowed in applies.items():
        if getattr(request, option) is not None and not is_allowed:
            raise ArgumentError(f"{option}= does not apply when converting {source} to {target}")


def _module(name: str) -> Any:
    return importlib.import_module(f"{__package__}.{name}")


def _import(
    job: Job, source: InputFormat, files: list[File], outputs: list[Output], request: Request
) -> int:
    found: Import = _module(_READERS[source]).read(files, request)
    with job.tracking(found.count, "records") as advance:
        chunks = tracked(found.records, advance, "records")
        count = write_in_parts(chunks, outputs, even_counts(found.count, len(outputs)))
    request.warn_of_narrowing()
    if not count:
        warn(f"{files[0].path} has no rows, so the output has no records")
    return count


def _export(
    job: Job, target: OutputFormat, files: list[File], outputs: list[Output], request: Request
) -> int:
    writer, catalog, path = _module(_WRITERS[target]), Catalog(files), outputs[0].target.path
    schema: Schema = pick_columns(request.schema, request.columns or ()) if request.schema else {}
    with request.looking() as advance:
        if request.schema:
            schema = schema or request.schema
            if count := len(catalog):
                warn_of_absent(catalog, schema)
        else:
            schema, count = survey(catalog, request.columns, advance)
    _check_names(schema, count, target)
    export = Export(
        schema,
        parse_compression(job.compression) or compression_of_suffix(path),
        job.level,
        request.delimiter or ("\t" if suffix_of(path) == "tsv" else ","),
    )
    with job.tracking(count, "records") as advance, closed_after(catalog.stream()) as chunks:
        parts = _Parts(chunks, advance)
        for output, size in zip(outputs, even_counts(count, len(outputs)), strict=True):
            writer.write(output, parts.next(size), export)
    return count


def _check_names(schema: Schema, count: int, target: str) -> None:
    if count and not schema:
        raise SchemaError("no record has a feature to convert; are they Examples?")
    for name in schema if target != "jsonl" else ():
        if name.encode(errors="replace").decode() != name:
            raise SchemaError(
                f"the name {name!a} is not UTF-8, as {target} needs; rename it, or leave it out "
                "with columns=",
                feature=name,
            )


class _Parts:
    """One stream of records, handed out in parts."""

    def __init__(self, chunks: Iterable[Records], advance: Advance) -> None:
        self._chunks, self._advance = iter(chunks), advance
        self._rest: Records | None = None

    def next(self, count: int) -> Stream[Records]:
        while count:
            records = self._rest or next(self._chunks)
            taken = min(count, len(records))
            self._rest, count = records.slice(taken, len(records)), count - taken
            yield records.slice(0, taken)
            self._advance(taken)
