"""The way back from `recmill cat`'s JSON, value by value."""

from recmill.codec.json_values import from_json


def row_from_json(row, schema=None):
    """A dict that `encode_example` takes, given the same schema or none."""
    return {name: from_json(value, (schema or {}).get(name)) for name, value in row.items()}
