"""Records as JSON Lines."""

import json

import numpy as np

from recmill.codec.decode import Decoder
from recmill.codec.infer import infer_schema
from recmill.codec.json_values import (
    Json,
    array_to_json,
    bytes_to_json,
    rows_to_json,
    tensor_to_json,
)
from recmill.codec.schema import Field, Fixed, Schema, Sequence, Tensor, pick_columns, step_of
from recmill.errors import Place, SchemaError
from recmill.summaries.any_record import Values, features_of, parse_tensor
from recmill.tfrecord.catalog import Catalog
from recmill.tfrecord.records import Records
from recmill.tfrecord.sample import sample

# ASCII alone, so that no line can steer a terminal.
_encode = json.JSONEncoder(separators=(",", ":"), allow_nan=False, check_circular=False).encode


def guess_schema(catalog: Catalog) -> Schema:
    """What a sample suggests, even where kinds differ; nothing for other types of message."""
    try:
        return infer_schema(sample(catalog), wanted=[])
    except SchemaError:
        return {}


def json_lines(rows: list[Json]) -> bytes:
    """One line for each row."""
    return "".join([_encode(row) + "\n" for row in rows]).encode()


class JsonRows:
    """Turns records into JSON objects.

    A strict schema picks and checks the features, and fills in its defaults. Any other only says
    which features are single values or tensors: a record that differs is given as it is, and one
    that is not an Example as its bytes. `first_other` is where the first of those was.
    """

    def __init__(self, schema: Schema, is_strict: bool, columns: list[str] | None = None) -> None:
        if is_strict and columns is not None:
            schema = pick_columns(schema, columns)
        self._schema, self._is_strict, self._columns = schema, is_strict, columns
        # With the same decoder for any `columns`, a feature that comes late is always noticed.
        self._decoder = Decoder(schema, closed=not is_strict)
        self.first_other: Place | None = None

    def rows(self, records: Records) -> list[Json]:
        """One JSON value for each record."""
        try:
            batch, absences = self._decoder.decode_with_absences(records)
        except SchemaError:
            if self._is_strict:
                raise
            payloads = enumerate(records.spans.to_list())
            return [self._row(record, records, row) for row, record in payloads]
        if self._columns is not None:
            batch = {name: batch[name] for name in self._columns if name in batch}
        defaulted = {name for name in absences if isinstance(self._schema[name], Fixed)}
        absent = {name: absences[name] for name in (absences.keys() & batch.keys()) - defaulted}
        return rows_to_json(batch, self._schema, len(records), absent)

    def _row(self, record: bytes, records: Records, row: int) -> Json:
        found = features_of(record)
        if found is None:
            self.first_other = self.first_other or records.locate(row)
            return bytes_to_json(record)
        for name, field in self._schema.items():
            # A list keeps its name in records whose context lacks the feature that displaced it.
            key = field.key if isinstance(field, Sequence) else None
            if key in found and found[key].is_list and name not in found:
                found[name] = found.pop(key)
        plain = {}
        for name in self._columns or {**self._schema, **found}:
            if name in found:
                hint = step_of(self._schema[name]) if name in self._schema else None
                steps = [_values_to_json(values, hint) for values in found[name].steps]
                plain[name] = {"steps": steps} if found[name].is_list else steps[0]
        return plain


def _values_to_json(values: Values | None, hint: Field | None) -> Json:
    if values is None:
        return []
    may_be_tensor = isinstance(hint, Tensor) and len(values) == 1
    if isinstance(values, np.ndarray):
        items = array_to_json(values)
    elif may_be_tensor and (tensor := parse_tensor(values[0])) is not None:
        return tensor_to_json(tensor)
    else:
        items = list(map(bytes_to_json, values))
    return items[0] if len(items) == 1 and isinstance(hint, Fixed) and not hint.shape else items
