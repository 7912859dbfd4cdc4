"""Printing results."""

from __future__ import annotations

import contextlib
import json
import os
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from recmill.storage.transaction import Result


def printable(text: str) -> str:
    """Text that cannot steer a terminal, whatever file it came from."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def discard_output() -> None:
    """The reader has all it wants. Keeps the interpreter's last flush from failing too."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


@contextlib.contextmanager
def printing_verdict() -> Iterator[None]:
    """For a command whose exit status must stand though the reader has gone."""
    try:
        yield
        sys.stdout.flush()
    except (BrokenPipeError, SystemExit):
        discard_output()


def emit(line: str) -> None:
    """Prints a line. When the reader has gone, as `head` does, the command ends quietly."""
    encoding = sys.stdout.encoding
    try:
        sys.stdout.write(line.encode(encoding, "backslashreplace").decode(encoding) + "\n")
    except BrokenPipeError:
        discard_output()
        sys.exit(0)


def emit_json(value: object) -> None:
    """Prints one line of JSON."""
    emit(json.dumps(value, allow_nan=False))


def count_of(count: int, noun: str) -> str:
    """A count with its noun, in plain digits for scripts to read."""
    return f"{count} {noun}{'' if count == 1 else 's'}"


def emit_result(result: Result, as_json: bool) -> None:
    """Says what a job wrote."""
    if as_json:
        emit_json({"paths": result.paths, "records": result.records})
        return
    first = printable(result.paths[0])
    where = first if len(result.paths) == 1 else f"{len(result.paths)} files ({first}, ...)"
    emit(f"wrote {count_of(result.records, 'record')} to {where}")
