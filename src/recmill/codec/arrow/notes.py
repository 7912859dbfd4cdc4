"""The note on an Arrow field that says how its feature is stored, where its type does not."""

import json
from typing import Any

from recmill.codec.columns import feature_error
from recmill.codec.schema import Field, Raw, Sequence, Tensor, has_any_length, step_of

_KEY = b"recmill"
RAGGED_RAW = "RaggedRaw"  # a Raw of any length, which is all that version 2 adds


def write_note(field: Field) -> dict[bytes, str] | None:
    """Field metadata, or None for a plain list of values."""
    step = step_of(field)
    if step is field and not isinstance(step, Tensor | Raw) and not step.shape:
        return None
    note: dict[str, object] = {"version": 1, "stored": type(step).__name__}
    if has_any_length(step):
        note = {"version": 2, "stored": RAGGED_RAW}
    if isinstance(field, Sequence):
        note |= {"sequence": True, "key": field.key}
    return {_KEY: json.dumps(note)}


def read_note(arrow_field: Any) -> dict[str, Any]:
    """What `write_note` wrote; empty for a column from elsewhere."""
    text = (arrow_field.metadata or {}).get(_KEY)
    if text is None:
        return {}
    try:
        note = json.loads(text)
    except ValueError:
        note = None
    is_sound = isinstance(note, dict) and isinstance(note.get("key"), str | None)
    if not is_sound or note.get("version") not in (1, 2):
        raise feature_error(
            arrow_field.name,
            f"has the Arrow metadata {text!r:.80}, and this recmill reads version 1 or 2; "
            "upgrade it, or remove the field's metadata",
        )
    return dict(note)
