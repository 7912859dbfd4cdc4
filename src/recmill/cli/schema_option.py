"""The `--schema FILE` option that commands share."""

from typing import Annotated

import typer

from recmill.codec import saved_schema
from recmill.codec.schema import Schema

SchemaFile = Annotated[
    str | None,
    typer.Option(
        "--schema",
        metavar="FILE",
        help="A schema saved from `recmill schema --json`.",
        show_default=False,
    ),
]


def load_schema(path: str | None) -> Schema | None:
    """The schema that the option names, if it was given."""
    return None if path is None else saved_schema.load_schema(path)
