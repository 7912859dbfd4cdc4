"""Commands that look at files."""

import base64
import itertools
import math
from typing import Annotated, Any

import numpy as np
import typer

import recmill as rm
from recmill.cli import options
from recmill.cli.output import emit, emit_json, printable
from recmill.files.catalog import Catalog
from recmill.files.paths import find_files


def count(paths: options.Paths, as_json: options.Json = False) -> None:
    """Count the records.

    \b
    Examples:
      recmill count train.tfrecord
      recmill count 'data/train-*' --json
    """
    catalog = Catalog(find_files(paths))
    if as_json:
        files = zip(catalog.files, catalog.counts(), strict=True)
        emit_json(
            {
                "records": len(catalog),
                "files": [{"path": file.path, "records": n} for file, n in files],
            }
        )
    else:
        emit(str(len(catalog)))


def head(
    paths: options.Paths,
    records: Annotated[int, typer.Option("--records", "-n", min=0, help="How many to show.")] = 5,
    as_json: options.Json = False,
) -> None:
    """Show the first records.

    \b
    Examples:
      recmill head train.tfrecord
      recmill head data/ -n 1 --json
    """
    for number, record in enumerate(itertools.islice(rm.read_records(paths), records)):
        row = {name: _plain(values) for name, values in rm.decode_example(record).items()}
        if as_json:
            emit_json(row)
            continue
        emit(f"record {number}")
        for name, values in row.items():
            emit(printable(f"  {name}: {values!r:.200}"))


def _plain(value: Any) -> Any:
    if isinstance(value, list | np.ndarray):
        return [_plain(item) for item in value]
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            return {"base64": base64.b64encode(value).decode()}
    if isinstance(value, np.floating):
        return float(str(value)) if math.isfinite(value) else str(value)
    return int(value)


def schema(
    paths: options.Paths,
    infer: Annotated[
        str, typer.Option(help="Look at a sample of the records, or at all.")
    ] = "sample",
    as_json: options.Json = False,
) -> None:
    """Show the features and their types.

    \b
    Examples:
      recmill schema train.tfrecord
      recmill schema data/ --infer all --json
    """
    fields = rm.open(paths, infer=infer).schema  # type: ignore[arg-type]
    if as_json:
        emit_json({name: repr(field) for name, field in fields.items()})
    else:
        for name, field in fields.items():
            emit(printable(f"{name}: {field}"))


COMMANDS = (count, head, schema)
