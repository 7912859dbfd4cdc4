"""Working out a schema from the records themselves."""

from collections.abc import Iterable

import numpy as np

from recmill import _native, settings
from recmill.codec.faults import explain_fault
from recmill.codec.schema import (
    KIND_NAMES,
    Field,
    Fixed,
    Schema,
    Sequence,
    StepField,
    Tensor,
    VarLen,
    steps_name,
)
from recmill.codec.tensor import DTYPE_NAMES
from recmill.errors import CorruptRecordError
from recmill.files.catalog import Catalog
from recmill.files.records import Records
from recmill.files.scan import FRAME_BYTES
from recmill.threads import Stream, closed_after

_SAMPLE_FILES = 32
_SAMPLE_BYTES = 2 << 20
_LEAST_BYTES_PER_FILE = 256 << 10
_LEAST_RECORDS = 32  # large records are sampled by count, up to this size
_MOST_BYTES = 128 << 20


def sample(catalog: Catalog) -> Stream[Records]:
    """The first records of files spread over the whole set."""
    count = len(catalog.files)
    chosen = min(count, _SAMPLE_FILES)
    numbers = [i * (count - 1) // max(chosen - 1, 1) for i in range(chosen)]
    found = 0
    for number in numbers:
        for records in _head(catalog, number, chosen):
            found += len(records)
            yield records
    for number in range(count):
        if found:
            break
        for records in _head(catalog, number, 1):
            found += len(records)
            yield records


def _head(catalog: Catalog, number: int, shares: int) -> Stream[Records]:
    wanted_bytes = max(_SAMPLE_BYTES // shares, _LEAST_BYTES_PER_FILE)
    size = count = 0
    with closed_after(catalog.scan_file(number)) as chunks:
        while size < _MOST_BYTES // shares and (
            size < wanted_bytes or count * shares < _LEAST_RECORDS
        ):
            try:
                chunk = next(chunks)
            except StopIteration:
                return
            except CorruptRecordError:
                if not count and shares == 1:
                    raise
                return  # reading will raise it in its place, after the records before it
            sizes = chunk.spans.sizes().cumsum() + FRAME_BYTES * np.arange(1, len(chunk) + 1)
            by_size = int(sizes.searchsorted(wanted_bytes - size)) + 1
            rows = min(len(chunk), max(by_size, _LEAST_RECORDS // shares - count))
            size, count = size + int(sizes[rows - 1]), count + rows
            yield chunk.slice(0, rows)


def add_to_survey(survey: _native.Survey, records: Records) -> None:
    """Notes the records' features, or raises a SchemaError that names the bad record."""
    try:
        survey.add(records.spans)
    except _native.Fault as fault:
        raise explain_fault(fault, records.locate) from None


def infer_schema(
    chunks: Iterable[Records], max_features: int | None = None, wanted: list[str] | None = None
) -> Schema:
    """The narrowest schema that fits all these records; with `wanted`, sure only for those."""
    survey = _native.Survey(settings.max_features(max_features), wanted)
    with closed_after(chunks) as runs:
        for records in runs:
            add_to_survey(survey, records)
    found = [facts for facts in survey.facts() if facts.kind != _native.Kind.NONE]
    context_keys = {facts.key for facts in found if not facts.in_lists}
    keys = {facts.key for facts in found}
    schema: dict[str, Field] = {}
    for facts in found:
        if not facts.in_lists:
            schema[facts.key] = _field(facts, is_everywhere=facts.records == survey.records)
        elif facts.key in context_keys:
            schema[steps_name(facts.key, keys)] = Sequence(_field(facts, True), key=facts.key)
        else:
            schema[facts.key] = Sequence(_field(facts, True))
    return schema


def _field(facts: _native.FeatureFacts, is_everywhere: bool) -> StepField:
    kind = KIND_NAMES[facts.kind]
    if not is_everywhere or facts.fewest != facts.most or facts.most == 0:
        return VarLen(kind)
    if facts.tensor:
        code, shape = facts.tensor
        return Tensor(DTYPE_NAMES[code], None if shape is None else tuple(shape))
    return Fixed(kind, () if facts.most == 1 else (facts.most,))
