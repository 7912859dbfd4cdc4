"""The command that compares two datasets."""

from typing import Annotated

import typer

from recmill.cli import options
from recmill.cli.inspect.shared import emit_table
from recmill.cli.output import emit, emit_json, printable, printing_verdict
from recmill.summaries.describe import counted, describe_bytes, visible
from recmill.summaries.diff.results import Diff, RecordDiff

_MOST_FEATURES = 50
_MOST_VALUES = 8


def diff(
    a: Annotated[
        str,
        typer.Argument(
            help="The old data: a file, folder, quoted glob or URL.", show_default=False
        ),
    ],
    b: Annotated[str, typer.Argument(help="The new data, likewise.", show_default=False)],
    key: Annotated[
        str | None,
        typer.Option(help="Pair records by this feature, not by position.", show_default=False),
    ] = None,
    examples: Annotated[
        int, typer.Option(min=0, help="How many changed, removed and added records to show.")
    ] = 3,
    as_json: options.Json = False,
) -> None:
    """Compare the values in two datasets, and exit 1 if they differ.

    The order of features, packing, sharding and compression do not count.

    \b
    Examples:
      recmill diff train.tfrecord edited.tfrecord.gz
      recmill diff old/ new/ --key id
      recmill diff old/ new/ --json | jq .features
    """
    from recmill.summaries.diff import job  # which other commands need not wait for

    found = job.diff(a, b, key, examples=examples)
    with printing_verdict():
        if as_json:
            emit_json(found.to_json())
        else:
            _show(found, key)
    if not found.same:
        raise typer.Exit(1)


def _show(found: Diff, key: str | None) -> None:
    if found.same:
        emit(f"the same values in {counted(found.unchanged, 'record')}")
        return
    emit(
        f"{counted(found.changed, 'record')} changed, {found.added:,} added, "
        f"{found.removed:,} removed, {found.unchanged:,} unchanged"
    )
    if found.changed_as_bytes:
        emit(f"compared as bytes, not being Examples: {counted(found.changed_as_bytes, 'record')}")
    if found.features:
        rows = [
            [visible(name), *(f"{n:,}" if n else "" for n in (f.changed, f.added, f.removed))]
            for name, f in found.features.items()
        ]
        emit("")
        emit_table([["feature", "changed", "added", "removed"], *rows[:_MOST_FEATURES]], {1, 2, 3})
        _show_rest(len(rows) - _MOST_FEATURES, "")
    for example in found.examples:
        emit("")
        _show_example(example, key)


def _show_example(example: RecordDiff, key: str | None) -> None:
    value = describe_bytes(example.key) if isinstance(example.key, bytes) else example.key
    named = "" if key is None else f" {visible(key)} {value}"
    places = (str(place._replace(offset=None)) for place in (example.a, example.b) if place)
    emit(printable(f"{example.change}{named}: {' -> '.join(places)}"))
    rows = [
        [
            ("record" if each.feature is None else visible(each.feature))
            + (each.where and f", {each.where}"),
            f"{each.a or 'absent'} -> {each.b or 'absent'}",
        ]
        for each in example.values
    ]
    emit_table(rows[:_MOST_VALUES], indent="  ")
    _show_rest(len(rows) - _MOST_VALUES, "  ")


def _show_rest(count: int, indent: str) -> None:
    if count > 0:
        emit(f"{indent}and {counted(count, 'more feature')}; --json has all")
