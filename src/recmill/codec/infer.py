"""Working out a schema from the records themselves."""

from collections.abc import Collection, Iterable
from typing import Any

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
    displaced_lists,
)
from recmill.codec.summary import FeatureSummary, Summary, summarize
from recmill.codec.tensor import DTYPE_NAMES
from recmill.tfrecord.records import Records
from recmill.threads import closed_after


def add_to_survey(survey: _native.Survey, records: Records) -> None:
    """Notes the records' features, or raises a SchemaError that names the bad record."""
    try:
        survey.add(records.spans)
    except _native.Fault as fault:
        raise explain_fault(fault, records.locate) from None


def find_absent(chunks: Iterable[Records], names: Iterable[str]) -> list[str]:
    """The names that no record has, if there are any. Reads only keys, until all are met."""
    absent, has_records = list(names), False
    with closed_after(chunks) as runs:
        for records in (part for run in runs for part in (run.slice(0, 1), run)):
            finder = _native.Splicer([(name, _native.Action.DROP, "") for name in absent], True)
            try:
                counts, has_records = finder.splice(records.spans)[1], True
            except _native.Fault as fault:
                raise explain_fault(fault, records.locate) from None
            absent = [name for name, count in zip(absent, counts, strict=True) if not count]
            if not absent:
                break
    return absent if has_records else []


def survey_of(chunks: Iterable[Records], until: str | None = None) -> _native.Survey:
    """Notes the records' features, as far as the first run in which `until` has a kind."""
    survey = _native.Survey(settings.max_features(), [])
    with closed_after(chunks) as runs:
        for records in runs:
            add_to_survey(survey, records)
            if until and any(f.key == until and f.kind in KIND_NAMES for f in survey.facts()):
                break
    return survey


def infer_schema(
    chunks: Iterable[Records],
    max_features: int | None = None,
    wanted: list[str] | None = None,
    ignored: Collection[str] = (),
) -> Schema:
    """The narrowest schema that fits all these records.

    It is sure only for the `wanted` keys, if those are given, and not for the `ignored`.
    """
    survey = _native.Survey(settings.max_features(max_features), wanted, list(ignored))
    with closed_after(chunks) as runs:
        for records in runs:
            add_to_survey(survey, records)
    return schema_of_summary(summarize(survey))


def schema_of_summary(summary: Summary) -> Schema:
    """The narrowest schema that fits the records of which this is the summary."""
    found = [facts for facts in summary if facts.kind]
    context_keys = {facts.key for facts in found if not facts.in_lists}
    displaced = displaced_lists(context_keys, [facts.key for facts in found if facts.in_lists])
    schema: dict[str, Field] = {}
    for facts in found:
        if not facts.in_lists:
            schema[facts.key] = _field(facts, facts.is_everywhere)
        elif facts.key in displaced:
            schema[displaced[facts.key]] = Sequence(_field(facts, True), key=facts.key)
        else:
            schema[facts.key] = Sequence(_field(facts, True))
    return schema


def _field(facts: FeatureSummary, is_everywhere: bool) -> StepField:
    kind: Any = facts.kind
    if not is_everywhere or facts.length <= 0:
        return VarLen(kind)
    if facts.tensor:
        code, shape = facts.tensor
        return Tensor(DTYPE_NAMES[code], None if shape is None else tuple(shape))
    return Fixed(kind, () if facts.length == 1 else (facts.length,))
