"""A schema as a JSON file: what `recmill schema --json` prints and `--schema` reads."""

import dataclasses
import json
from typing import Any

from recmill.codec.json_values import Json, binary_to_json, float_to_json, from_json
from recmill.codec.schema import (
    Field,
    Fixed,
    Raw,
    Schema,
    Sequence,
    Tensor,
    VarLen,
    has_any_length,
    is_cast,
    step_of,
)
from recmill.errors import Place, SchemaError, listing

VERSION = 2  # adds cast, and Raw of any length

_TYPES = {each.__name__: each for each in (Fixed, VarLen, Tensor, Raw, Sequence)}
_REMEDY = "`recmill schema PATHS --json` prints one"


def _version_of(schema: Schema) -> int:
    """The first that has all its fields, so that older releases read what they can."""
    steps = map(step_of, schema.values())
    return 2 if any(is_cast(step) or has_any_length(step) for step in steps) else 1


def schema_to_json(schema: Schema) -> dict[str, Json]:
    """Each field is its type and the arguments that make it."""
    features = {name: _field_to_json(field) for name, field in schema.items()}
    return {"version": _version_of(schema), "features": features}


def dump_schema(schema: Schema, labels: dict[str, list[str]] | None = None) -> str:
    """JSON with a feature on each line, for editing and for diffs. Readers ignore `labels`."""
    features = schema_to_json(schema)["features"]
    lines = [f"\n  {json.dumps(name)}: {json.dumps(field)}" for name, field in features.items()]
    more = f', "labels": {json.dumps(labels)}' if labels else ""
    return f'{{"version": {_version_of(schema)}, "features": {{{",".join(lines)}\n}}{more}}}'


def _field_to_json(field: Field) -> Json:
    arguments = {each.name: getattr(field, each.name) for each in dataclasses.fields(field)}
    given = {name: _to_json(v) for name, v in arguments.items() if v is not None and v is not False}
    return {"type": type(field).__name__, **given}


def _to_json(value: object) -> Json:
    if isinstance(value, tuple):
        return list(map(_to_json, value))
    if isinstance(value, bytes):
        return binary_to_json(value)
    if isinstance(value, float):
        return float_to_json(value)
    return _field_to_json(value) if isinstance(value, Fixed | VarLen | Tensor | Raw) else value


def schema_from_json(saved: Json) -> Schema:
    """The reverse of `schema_to_json`."""
    if not isinstance(saved, dict) or not isinstance(saved.get("features"), dict):
        raise SchemaError(f'this is not a saved schema, as it has no "features"; {_REMEDY}')
    if saved.get("version") not in range(1, VERSION + 1):
        raise SchemaError(
            f"this schema has version {saved.get('version')!r}, and this release reads "
            f"versions up to {VERSION}; upgrade recmill, or save the schema again"
        )
    schema = {}
    for name, field in saved["features"].items():
        try:
            schema[name] = _field_from_json(field)
        except SchemaError as error:
            raise SchemaError(f"feature {name!r}: {error.cause}", feature=name) from None
    return schema


def _field_from_json(saved: Json) -> Field:
    if not isinstance(saved, dict) or str(saved.get("type")) not in _TYPES:
        raise SchemaError(f'expected a "type" among {listing(_TYPES)}, found {saved!r:.80}')
    make: Any = _TYPES[saved["type"]]
    arguments = {
        name: _field_from_json(value) if name == "feature" else from_json(value)
        for name, value in saved.items()
        if name != "type"
    }
    try:
        if not isinstance(arguments.get("key"), str | None):
            raise TypeError
        field: Field = make(**arguments)
    except SchemaError:
        raise
    except (TypeError, ValueError):
        names = [each.name for each in dataclasses.fields(make)]
        cause = f"{saved!r:.120} is not a {make.__name__}, which takes {listing(names)}"
        raise SchemaError(cause) from None
    return field


def parse_schema(text: bytes, path: str) -> Schema:
    """The reverse of `dump_schema`. `path` is for errors."""
    try:
        return schema_from_json(json.loads(text))
    except SchemaError as error:
        raise SchemaError(error.cause, Place(path), error.feature) from None
    except (ValueError, RecursionError) as error:
        raise SchemaError(f"this is not a JSON schema ({error}); {_REMEDY}", Place(path)) from None
