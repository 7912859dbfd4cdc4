"""Decoding records into columns with no schema, whatever features and kinds they bring."""

import itertools
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from recmill import _native
from recmill._native import Spans
from recmill.aliases import Int64s
from recmill.codec.faults import explain_fault
from recmill.codec.schema import KIND_NAMES, KINDS
from recmill.codec.tensor import TensorType
from recmill.summaries.any_record import Values, features_of, kind_of_values
from recmill.tfrecord.records import Records

MOST_CELLS = 1 << 20  # rows times columns in one decode: an absent feature takes memory too
_MOST_REMEMBERED = 1024
_SPARSEST = 500  # cells for each entry


class Identity(NamedTuple):
    """A feature that changes kind is a column for each kind."""

    key: str
    is_list: bool
    kind: str


@dataclass(frozen=True, slots=True)
class FoundColumn:
    """One feature's values in some records."""

    identity: Identity
    values: NDArray[Any] | Spans
    lengths: Int64s  # of each record that has it, or of each step
    steps: Int64s | None  # of each record that has any, for a feature list
    tensor: TensorType | None


def is_sparse(facts: Collection[_native.FeatureFacts], rows: int) -> bool:
    """Whether so few records have each feature that decoding columns would not pay."""
    return len(facts) * rows > _SPARSEST * sum(each.records for each in facts)


class _Decoding:
    """A decoder for just the features that some records were found to have."""

    def __init__(self, tensors: dict[Identity, TensorType | None], scalars: set[Identity]) -> None:
        self.tensors = tensors
        specs = [(c.key, c.is_list, KINDS[c.kind], c in scalars, 1, None) for c in tensors]
        self._kernel = _native.Decoder(specs, closed=True)
        self.most_rows = max(MOST_CELLS // max(len(tensors), 1), 1)

    def decode(self, spans: Spans) -> list[FoundColumn]:
        columns, ones = [], np.ones(len(spans), np.int64)
        decoded = zip(self.tensors.items(), self._kernel.decode(spans), strict=True)
        for (identity, tensor), (values, splits, bounds, missing) in decoded:
            lengths = ones if splits is None else splits[1:] - splits[:-1]
            steps = None if bounds is None else bounds[1:] - bounds[:-1]
            if steps is not None:
                steps = steps[steps > 0]
            elif missing is not None:
                lengths = np.delete(lengths, missing)
            if len(lengths):
                columns.append(FoundColumn(identity, values, lengths, steps, tensor))
        return columns


class ColumnFinder:
    """Decodes as it last did, and looks again only at records that differ. Threads can share it."""

    def __init__(self, max_features: int) -> None:
        self._max_features = max_features
        self._last: _Decoding | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return ColumnFinder, (self._max_features,)

    def read(self, records: Records) -> tuple[list[FoundColumn], list[int]]:
        """The columns, and the rows that are not Examples."""
        last = self._last
        if last and len(records) <= last.most_rows:
            try:
                return last.decode(records.spans), []
            except _native.Fault:
                pass
        try:
            if decoding := self._survey(records.spans, last):
                bounds = [*range(0, len(records), decoding.most_rows), len(records)]
                parts = (records.spans.slice(*pair) for pair in itertools.pairwise(bounds))
                return [column for part in parts for column in decoding.decode(part)], []
        except _native.Fault as fault:
            if fault.args[0] == "too_many_features":
                raise explain_fault(fault, records.locate) from None
        return _read_rows(records)

    def _survey(self, spans: Spans, last: _Decoding | None) -> _Decoding | None:
        survey = _native.Survey(self._max_features, None)
        survey.add(spans)
        found = {
            Identity(facts.key, facts.in_lists, KIND_NAMES[facts.kind]): facts
            for facts in survey.facts()
            if facts.kind != _native.Kind.NONE
        }
        if is_sparse(found.values(), len(spans)):
            return None
        tensors = {identity: facts.tensor for identity, facts in found.items()}
        scalars = {
            identity
            for identity, facts in found.items()
            if facts.records == len(spans) and facts.fewest == facts.most == 1
            if not identity.is_list
        }
        # Rare features are remembered, but never so many that they change where runs are cut:
        # results would then depend on which thread came first.
        most = min(_MOST_REMEMBERED, MOST_CELLS // len(spans))
        if last and len(last.tensors.keys() | found.keys()) <= most:
            keys = {identity[:2] for identity in found}
            tensors |= {each: None for each in last.tensors if each[:2] not in keys}
        decoding = _Decoding(tensors, scalars)
        if not any(tensors.values()):  # only a survey can vouch for tensors
            self._last = decoding
        return decoding


def _read_rows(records: Records) -> tuple[list[FoundColumn], list[int]]:
    """The slow way, which takes anything: kinds that differ, and other types of message."""
    steps_of: dict[Identity, list[list[Values]]] = defaultdict(list)
    others = []
    for row, record in enumerate(records.spans.to_list()):
        features = features_of(record)
        if features is None:
            others.append(row)
            continue
        for key, is_list, steps in features.values():
            for kind in {kind_of_values(step) for step in steps if step is not None}:
                own = [step for step in steps if step is None or kind_of_values(step) == kind]
                steps_of[Identity(key, is_list, kind)].append([[] if s is None else s for s in own])
    return list(itertools.starmap(_join, steps_of.items())), others


def _join(identity: Identity, rows: list[list[Values]]) -> FoundColumn:
    steps = list(itertools.chain.from_iterable(rows))
    values: NDArray[Any] | Spans
    if identity.kind == "bytes":
        values = Spans.from_objects(list(itertools.chain.from_iterable(steps)))
    else:
        values = np.concatenate([np.empty(0, identity.kind), *filter(len, steps)])
    counts = np.array(list(map(len, rows))) if identity.is_list else None
    return FoundColumn(identity, values, np.array(list(map(len, steps))), counts, None)
