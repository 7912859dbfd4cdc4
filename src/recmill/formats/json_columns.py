"""Columns of JSON values: finding their one type, and then making arrays of them."""

import itertools
import json
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from recmill.codec.columns import AnyColumn, as_column, feature_error
from recmill.codec.json_values import Json, from_json
from recmill.codec.schema import Field, Fixed, Sequence, Tensor, VarLen, step_of
from recmill.errors import SchemaError, warn
from recmill.formats.importing import shown

_TAGS = ({"base64"}, {"float"}, {"steps"}, {"dtype", "shape", "values"})
_KINDS = {bool: "int64", int: "int64", float: "float32", str: "bytes", bytes: "bytes"}
_NOTHING = type(None)


def tag_constant(name: str) -> Json:
    """A bare NaN or Infinity in its tagged form, so that an infinite float means overflow."""
    return {"float": name}


_decode = json.JSONDecoder(parse_constant=tag_constant).decode


def parse_cells(texts: list[str | None]) -> list[Json]:
    """The values that CSV cells spell. A cell that starts with no bracket is missing."""
    try:
        return [_decode(t) if t and t.lstrip()[:1] in ("[", "{") else None for t in texts]
    except (ValueError, RecursionError) as error:
        raise SchemaError(f"a cell is not JSON ({error})") from None


def split_objects(
    name: str, values: list[Json], inner_keys: dict[str, dict[str, None]]
) -> Iterator[tuple[str, list[Json]]]:
    """Nested objects as columns called outer/inner. A list of objects gives a list for each key.

    `inner_keys` gathers each object's keys, so that later calls split an empty list alike.
    """
    types = set(map(type, values))
    items = values
    if list in types:
        items = list(itertools.chain(values, *(v for v in values if type(v) is list)))
        types = set(map(type, items))
    objects = [v for v in items if type(v) is dict and not _is_tagged(v)] if dict in types else []
    if not objects and name not in inner_keys:
        yield name, values
        return
    keys = inner_keys.setdefault(name, {})
    keys.update(dict.fromkeys(itertools.chain.from_iterable(objects)))

    def part(value: Json, key: str) -> Json:
        if type(value) is list:
            return [part(item, key) for item in value]
        if value is not None and type(value) is not dict:
            raise feature_error(name, f"holds objects, and also {shown(value)}")
        return value.get(key) if value else None

    for key in keys:
        yield from split_objects(f"{name}/{key}", [part(v, key) for v in values], inner_keys)


def _is_tagged(value: dict[str, Json]) -> bool:
    if value.keys() not in _TAGS:
        return False
    first = value.get("base64", value.get("float", value.get("dtype")))
    return type(first) is str or type(value.get("steps")) is list


class JsonColumn:
    """`add` all of a column's values, then `build` any run of them."""

    def __init__(self, name: str, declared: Field | None) -> None:
        self._name, self._declared = name, declared
        self._step = declared and step_of(declared)
        self._kinds: set[str] = set()
        self._depths: set[int] = set()  # how deep in lists the values lie
        self._deepest = 0  # counting empty lists too
        self._has_steps = False

    def add(self, values: list[Json]) -> None:
        """Takes note of values, or raises and takes note of none."""
        if self._declared:
            self.build(values)
            return
        level = [value for value in values if value is not None]
        kinds, depths, depth, has_steps = set(self._kinds), set(self._depths), -1, False
        while level:
            depth, types = depth + 1, set(map(type, level))
            if float in types and not has_steps and (math.inf in level or -math.inf in level):
                raise feature_error(self._name, "has a number that is too large for a float")
            if dict in types:
                has_steps = has_steps or any(map(_is_steps, level))
                level = [self._plain(value) if type(value) is dict else value for value in level]
                types = set(map(type, level))
            if _NOTHING in types:
                raise feature_error(self._name, "has a null, or a missing key, inside a list")
            if found := {_KINDS[each] for each in types - {list}}:
                kinds, depths = kinds | found, depths | {depth}
            if "bytes" in kinds and len(kinds) > 1:
                raise feature_error(
                    self._name,
                    f"mixes numbers and text: {shown(level[0])} is unlike those before; give it "
                    "one kind in schema=, such as Fixed('str')",
                )
            if list not in types:
                break
            level = list(itertools.chain.from_iterable(v for v in level if type(v) is list))
            depth += not level
        deepest = max(self._deepest, depth, 2 * has_steps)
        if deepest > 1 and depths - {deepest}:
            raise feature_error(self._name, "has values at different depths of nested lists")
        self._kinds, self._depths, self._deepest = kinds, depths, deepest
        self._has_steps |= has_steps

    @property
    def field(self) -> Field | None:
        """How the column is written; None if it has no value to tell by."""
        kind = "float32" if "float32" in self._kinds else next(iter(self._kinds), None)
        if self._declared or (kind is None and self._deepest < 2):
            return self._declared
        if self._deepest == 2:
            key = self._name.removesuffix(":steps") if self._has_steps else None
            return Sequence(VarLen(kind or "bytes"), key=key)
        if self._deepest > 2:
            return Tensor("float64" if kind == "float32" else kind)
        return VarLen(str(kind))

    def warn_if_untyped(self) -> None:
        """An empty list does not say what it would hold."""
        if self._deepest and not self.field:
            warn(
                f"{self._name!r} has only empty lists, which are written with no kind and read as "
                "missing; VarLen(kind) in schema= gives them one"
            )

    def build(self, values: list[Json]) -> AnyColumn:
        """The column of these rows."""
        types = set(map(type, values)) - {_NOTHING}
        if types & {dict, list} or self._declared:
            values = self._unwrapped(values, types)
            types = set(map(type, values)) - {_NOTHING}
        if list in types and len(types) > 1:
            values = [v if v is None or type(v) is list else [v] for v in values]
        return as_column(self._name, values)

    def _unwrapped(self, values: list[Json], types: set[type]) -> list[Any]:
        if not self._declared and types == {list}:
            items = itertools.chain.from_iterable(filter(None, values))
            if not set(map(type, items)) & {dict, list}:
                return values
        return [self._unwrap(value) for value in values]

    def _unwrap(self, value: Json) -> Any:
        if type(value) is dict:
            value = self._plain(value)
        if type(value) is list:
            return [self._unwrap(item) for item in value]
        return self._as_declared(value) if self._declared and value is not None else value

    def _plain(self, value: dict[str, Json]) -> Any:
        if _is_steps(value):
            if self._step and not isinstance(self._step, VarLen):
                return value["steps"]
            steps = self._unwrap(value["steps"])
            return [each if type(each) is list else [each] for each in steps]
        try:
            return from_json(value, self._step)
        except SchemaError as error:
            raise feature_error(self._name, f"is not a feature value: {error.cause}") from None

    def _as_declared(self, value: Any) -> Any:
        """A schema settles numbers that were saved as text, and the reverse."""
        step = self._step
        if not isinstance(step, Fixed | VarLen) or isinstance(value, bytes | np.ndarray):
            return value
        if step.kind in ("str", "bytes"):
            return value if type(value) is str else json.dumps(value)
        if step.kind == "int64" and type(value) is float and value.is_integer():
            # Beside a float, the column's large integers would be rounded.
            return int(value) if abs(value) < 2**53 else value
        try:
            return (int if step.kind == "int64" else float)(value) if type(value) is str else value
        except ValueError:
            cause = f"has {shown(value)}, which is no {step.kind}"
            raise feature_error(self._name, cause) from None


def _is_steps(value: Json) -> bool:
    return type(value) is dict and len(value) == 1 and type(value.get("steps")) is list
