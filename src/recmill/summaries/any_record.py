"""Reading whatever one record holds, for tools that must show data that fits no schema."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from recmill import _native, settings
from recmill.codec.decode import read_row
from recmill.codec.schema import displaced_lists
from recmill.codec.tensor import list_tensors
from recmill.errors import MissingExtraError, SchemaError
from recmill.records import encode_example

Values: TypeAlias = NDArray[Any] | list[bytes]


class Feature(NamedTuple):
    """A feature's values, or each step's for a feature list. A step with no kind is None."""

    key: str
    is_list: bool
    steps: list[Values | None]


def features_of(record: bytes) -> dict[str, Feature] | None:
    """The features by the names that a batch gives them; None for another type of message."""
    try:
        context, lists = read_row(record)
    except SchemaError as error:
        if error.kind in ("malformed", "foreign"):
            return None
        raise
    found = {key: Feature(key, False, [each]) for key, each in context.items() if each is not None}
    displaced = displaced_lists(found, lists)
    for key, steps in lists.items():
        found[displaced.get(key, key)] = Feature(key, True, steps)
    return found


def kind_of_values(values: Values) -> str:
    """int64, float32 or bytes."""
    return values.dtype.name if isinstance(values, np.ndarray) else "bytes"


def parse_tensor(value: bytes) -> NDArray[Any] | None:
    """The array, if the bytes are strictly a serialized tensor: the test that inference makes."""
    if not value.startswith(b"\x08"):
        return None
    survey = _native.Survey(1, None)
    survey.add(_native.Spans.from_objects([encode_example({"value": value})]))
    if survey.facts()[0].tensor is None:
        return None
    try:
        spans = _native.Spans.from_objects([value])
        array: NDArray[Any] = list_tensors(spans, None, settings.max_record_bytes())[0]
    except (_native.Fault, MissingExtraError):
        return None
    return array
