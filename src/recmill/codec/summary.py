"""All that inference needs to know of some records, in a form that can be stored and merged."""

import json
from collections.abc import Container, Iterable
from typing import Any, NamedTuple, TypeAlias

from recmill import _native
from recmill.codec.schema import KIND_NAMES
from recmill.codec.tensor import DTYPE_NAMES, TensorType, join_tensor_types

UNSEEN, VARIES = -2, -1  # in place of a length

_KINDS = ("", *KIND_NAMES.values())


class FeatureSummary(NamedTuple):
    """One feature or feature list."""

    key: str
    in_lists: bool
    kind: str  # empty if no record gives it one
    is_everywhere: bool
    length: int
    tensor: TensorType | None  # the dtype's code, and the shape if there is only one

    @property
    def has_one_length(self) -> bool:
        """Whether every record has `length` values. A feature list's `length` is of one step."""
        return self.is_everywhere and self.length >= 0 and not self.in_lists


Summary: TypeAlias = list[FeatureSummary]


def summarize(survey: _native.Survey) -> Summary:
    """The features in the order in which they were met."""

    def length(facts: _native.FeatureFacts) -> int:
        if facts.fewest == facts.most:
            return facts.most
        return VARIES if facts.fewest < facts.most else UNSEEN

    total = survey.records
    return [
        FeatureSummary(
            f.key, f.in_lists, KIND_NAMES.get(f.kind, ""), f.records == total, length(f), f.tensor
        )
        for f in survey.facts()
    ]


def dump_summary(summary: Summary) -> str:
    """The text that a manifest stores."""
    return json.dumps(summary, separators=(",", ":"))


def merge_summaries(texts: Iterable[str], ignored: Container[str] = ()) -> Summary | None:
    """As if their records, at least one each, were surveyed in turn.

    None if a text is no summary, or a feature has two kinds: only reading can say where. The
    `ignored` keys may have two, and keep their first.
    """
    merged: dict[tuple[str, bool], FeatureSummary] = {}
    try:
        for number, text in enumerate(dict.fromkeys(texts)):
            own = {(each.key, each.in_lists): each for each in map(_parse, json.loads(text))}
            for name in merged.keys() - own.keys():
                merged[name] = merged[name]._replace(is_everywhere=False)
            for name, each in own.items():
                if name in merged:
                    merged[name] = _merge(merged[name], each, each.key in ignored)
                else:
                    merged[name] = each._replace(is_everywhere=each.is_everywhere and not number)
    except (ValueError, TypeError, RecursionError):
        return None
    return list(merged.values())


def _parse(row: Any) -> FeatureSummary:
    each = FeatureSummary(*row)
    is_sound = list(map(type, each[:5])) == [str, bool, str, bool, int]
    if not is_sound or each.kind not in _KINDS or not UNSEEN <= each.length < 1 << 40:
        raise ValueError
    if each.tensor is None:
        return each
    code, shape = each.tensor
    if code not in DTYPE_NAMES or not all(type(n) is int and n >= 0 for n in shape or ()):
        raise ValueError
    return each._replace(tensor=(code, None if shape is None else list(shape)))


def _merge(one: FeatureSummary, other: FeatureSummary, may_differ: bool) -> FeatureSummary:
    if one.kind and other.kind and one.kind != other.kind and not may_differ:
        raise ValueError
    is_everywhere = one.is_everywhere and other.is_everywhere
    if UNSEEN in (one.length, other.length):
        return (other if one.length == UNSEEN else one)._replace(is_everywhere=is_everywhere)
    tensor = join_tensor_types(one.tensor, other.tensor)
    length = one.length if one.length == other.length else VARIES
    kind = one.kind or other.kind
    return FeatureSummary(one.key, one.in_lists, kind, is_everywhere, length, tensor)
