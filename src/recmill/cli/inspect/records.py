"""Commands that count and print records."""

import sys
from collections.abc import Callable, Collection, Iterable
from typing import Annotated

import typer

from recmill import settings
from recmill.chunks import ChunkSizer
from recmill.cli import options
from recmill.cli.inspect.selecting import Skip, make_filter, take_range
from recmill.cli.inspect.shared import Split, all_records, emit_table
from recmill.cli.output import emit, emit_json, printable
from recmill.codec.batch import rows_of
from recmill.codec.decode import Decoder
from recmill.codec.json_values import Json
from recmill.codec.schema import Schema, pick_columns
from recmill.errors import near_names, warn
from recmill.progress import tracking
from recmill.sources.schemas import load_schema
from recmill.summaries import describe
from recmill.summaries.json_rows import JsonRows, guess_schema, json_lines
from recmill.summaries.tfds.rows import TfdsJsonRows, TfdsLines
from recmill.summaries.tfds.view import Subject, find_subject
from recmill.tfrecord.index import index_of
from recmill.tfrecord.manifest.lookup import find_listed
from recmill.tfrecord.records import Records, framed_bytes
from recmill.threads import closed_after, ordered_map

_PRINTED_BYTES = 256 << 10  # of records at a time: as Python objects they take far more


def count(
    paths: options.Paths,
    as_json: options.Json = False,
    split: Split = None,
    where: options.Where = None,
) -> None:
    """Count the records. With --json, also those of each file.

    \b
    Examples:
      recmill count train.tfrecord
      recmill count 'data/train-*' --json
      recmill count mnist/3.0.1 --split test
      recmill count data/ --where 'label == 3'
    """
    subject, counts = find_subject(paths, split, needs_features=False), []
    files = subject.catalog.files
    known = subject.counts or [None] * len(files)
    unknown = [file for file, count in zip(files, known, strict=True) if count is None]
    listed = {each.file.path: each.entry for each in find_listed(unknown, None, None) if each}
    keep = make_filter(where, subject, None)

    def count_file(number: int) -> int:
        if where or files[number].is_pipe:
            return sum(map(len, keep(subject.catalog.scan_file(number))))
        if (count := known[number]) is not None:
            return count
        file = files[number]
        return listed[file.path].records if file.path in listed else len(index_of(file))

    threads = min(settings.threads(), len(files)) if len(files) > 1 else 0
    with (
        tracking(None, "count", len(files) if threads else None, "files") as advance,
        closed_after(ordered_map(count_file, range(len(files)), threads)) as lengths,
    ):
        for length in lengths:
            counts.append(length)
            advance(1)
    if as_json:
        each = [{"path": file.path, "records": n} for file, n in zip(files, counts, strict=True)]
        emit_json({"records": sum(counts), "files": each})
    else:
        emit(str(sum(counts)))


def head(
    paths: options.Paths,
    records: Annotated[int, typer.Option("--records", "-n", min=0, help="How many to show.")] = 5,
    columns: options.Columns = None,
    schema: options.SchemaFile = None,
    as_json: options.Json = False,
    split: Split = None,
    where: options.Where = None,
    skip: Skip = 0,
) -> None:
    """Show the first records, of any message type. With --json, in full, as `cat` does.

    \b
    Examples:
      recmill head train.tfrecord
      recmill head data/ -n 20 -c label,image/encoded
      recmill head data/ -n 1 --json
      recmill head data/ --where 'label == 3' --skip 100
    """
    subject = find_subject(paths, split, is_for_people=not as_json, has_schema=schema is not None)
    catalog, fields = subject.catalog, None if schema is None else load_schema(schema)
    names, view = options.split_commas(columns), subject.tfds
    runs = take_range(make_filter(where, subject, fields)(catalog.stream()), skip, records)
    if as_json:
        _emit_lines(subject, runs, fields, names)
        return
    tfds = TfdsLines(view, names) if view else None
    names = view.expand(names) if view and names else names
    if fields is None and names:
        _warn_of_unknown(names, {**guess_schema(catalog), **(view.leaves if view else {})})
    if view:
        emit(view.title)
    decoder = None if fields is None else Decoder(pick_columns(fields, names or fields))
    shown = 0
    for run in runs:
        for row in range(len(run)):
            if shown or view:
                emit("")
            _emit_record(run.slice(row, row + 1), decoder, names, tfds)
            shown += 1
    if records and not shown:
        emit("no records")


def cat(
    paths: options.Paths,
    columns: options.Columns = None,
    schema: options.SchemaFile = None,
    split: Split = None,
    where: options.Where = None,
    skip: Skip = 0,
    records: Annotated[
        int | None, typer.Option("--records", "-n", min=0, help="Print at most this many.")
    ] = None,
) -> None:
    """Print every record as a line of JSON, with no value changed.

    \b
    Examples:
      recmill cat train.tfrecord | jq 'select(.label == 3)'
      recmill cat data/ -c id,label > labels.jsonl
      recmill cat data/ --where 'score > 0.9' --skip 10 -n 100
    """
    subject = find_subject(paths, split, has_schema=schema is not None)
    fields = None if schema is None else load_schema(schema)
    # A bar would be drawn over lines that go to the terminal, directly or through a pipe.
    progress = None if sys.stdout.seekable() and not sys.stdout.isatty() else False
    keep = make_filter(where, subject, fields)
    runs = take_range(keep(all_records(subject.catalog, "cat", progress)), skip, records)
    _emit_lines(subject, runs, fields, options.split_commas(columns))


def _warn_of_unknown(names: list[str], guessed: Collection[str]) -> None:
    for name in names:
        if guessed and name not in guessed:
            warn(f"no record of a sample has {name!r}: {near_names(name, guessed)}")


def _emit_record(
    record: Records, decoder: Decoder | None, names: list[str] | None, tfds: TfdsLines | None
) -> None:
    (payload,) = record.spans.to_list()
    title = printable(f"{record.locate(0)}, {describe.size_text(len(payload))}")
    lines: list[describe.Line] | None
    if tfds and (found := tfds.read(record)):
        lines = found[0]
    elif decoder:
        lines = describe.describe_row(next(rows_of(decoder.decode(record), 1)), decoder.schema)
    else:
        lines = describe.describe_example(payload, names)
    if lines is None:
        what, outline = describe.describe_other(payload)
        emit(f"{title}: {what}")
        emit_table([[line] for line in outline], indent="  ")
    else:
        emit(title if lines else f"{title}: no features")
        emit_table(lines, indent="  ")


def _emit_lines(
    subject: Subject, runs: Iterable[Records], fields: Schema | None, names: list[str] | None
) -> None:
    if subject.tfds:
        _emit_rows(runs, TfdsJsonRows(subject.tfds, names).rows)
        return
    schema = guess_schema(subject.catalog) if fields is None else fields
    rows = JsonRows(schema, is_strict=fields is not None, columns=names)
    _warn_of_unknown(names or [], schema)
    _emit_rows(runs, rows.rows)
    if rows.first_other:
        warn(
            f"records that are not Examples were printed as their bytes; the first is at "
            f"{rows.first_other}"
        )


def _emit_rows(runs: Iterable[Records], rows_in: Callable[[Records], list[Json]]) -> None:
    with closed_after(runs) as each:
        for run in each:
            step = ChunkSizer(_PRINTED_BYTES).learn(len(run), framed_bytes(run))
            for start in range(0, len(run), step):
                rows = rows_in(run.slice(start, min(start + step, len(run))))
                emit(json_lines(rows)[:-1].decode())
