"""Choosing records with --where, --skip and -n, in that order."""

import sys
from collections.abc import Callable
from typing import Annotated, TypeAlias

import typer

from recmill.aliases import Stream
from recmill.chunks import Cursor
from recmill.codec.schema import Schema
from recmill.summaries.tfds.view import Subject
from recmill.tfrecord.records import Records

Skip = Annotated[int, typer.Option(min=0, help="Pass over this many first, after --where.")]
Filter: TypeAlias = Callable[[Stream[Records]], Stream[Records]]


def make_filter(where: list[str] | None, subject: Subject, schema: Schema | None) -> Filter:
    """What keeps the records that meet the conditions; all, if there are none."""
    if not where:
        return lambda runs: runs
    from recmill.cli.conditions import Conditions  # which a plain `head` need not wait for

    return Conditions(where, subject.catalog.files, schema, subject.find_labels).filter


def take_range(runs: Stream[Records], skip: int, count: int | None) -> Stream[Records]:
    """Reads no further than it must, so damage that comes later is no error."""
    with Cursor(runs) as cursor:
        for _ in cursor.take(0 if count == 0 else skip):
            pass
        yield from cursor.take(sys.maxsize if count is None else count)
