"""Noticing that the parts of one output, encoded apart, store a feature as different kinds."""

import sys
from collections import defaultdict
from collections.abc import Iterable, Mapping

from recmill import _native
from recmill.codec.encode import warn_of_mixed_kinds
from recmill.codec.lenient import kind_of


def kinds_in(examples: _native.Spans, row: int) -> dict[str, str]:
    """The kind of each feature of one Example."""
    (record,) = examples.slice(row, row + 1).to_list()
    features, _ = _native.read_row(record, sys.maxsize)
    return {key: kind_of(values) for key, values in features.items() if values is not None}


def warn_if_kinds_differ(samples: Iterable[Mapping[str, str]], parts: str) -> None:
    """Such an output is valid, but no schema reads the whole of it."""
    seen = defaultdict(set)
    for sample in samples:
        for key, kind in sample.items():
            seen[key].add(kind)
    warn_of_mixed_kinds([key for key, kinds in seen.items() if len(kinds) > 1], parts)
