"""The running totals of some records, which add up to those of more."""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from recmill import _native, settings
from recmill._native import Spans
from recmill.codec.media import content_of
from recmill.codec.tensor import (
    DTYPE_NAMES,
    TensorType,
    join_tensor_types,
    list_tensors,
    stack_tensors,
)
from recmill.errors import MissingExtraError, Place
from recmill.summaries.stats.columns import ColumnFinder, FoundColumn, Identity
from recmill.summaries.stats.picks import Picks
from recmill.summaries.stats.ranks import Distribution, Ranks
from recmill.summaries.stats.results import FeatureStats, Summary
from recmill.summaries.stats.sketches import (
    LONGEST_COUNTED,
    CommonNumbers,
    CommonStrings,
    Spread,
    count_values,
)
from recmill.tfrecord.records import Records

T = TypeVar("T")

_SLICE_VALUES = 1 << 17  # bounds the temporary arrays, and keeps them in the cache
_CONTENT_SAMPLES = 8


def _sum(first: T | None, second: T | None) -> T | None:
    if first is None or second is None:
        return second if first is None else first
    return first + second  # type: ignore[operator, no-any-return]


def summary_of(spread: Spread | None) -> Summary | None:
    """The public form, if there is anything to say."""
    return None if spread is None else spread.summary()


@dataclass(slots=True)
class FeatureTally:
    """The totals of one feature. Only if it `is_ranked` are there ranks, for quantiles."""

    present: int
    steps: Spread | None
    lengths: Spread | None
    tensor: TensorType | None
    is_ranked: bool
    values: Spread | None = None
    nan: int = 0
    infinite: int = 0
    sizes: Spread | None = None
    content: set[str] = field(default_factory=set)
    common: CommonNumbers | CommonStrings | None = None
    value_ranks: Ranks | None = None
    size_ranks: Ranks | None = None

    @classmethod
    def of(cls, column: FoundColumn, is_ranked: bool) -> FeatureTally:
        """Of one decoded column."""
        steps = None if column.steps is None else Spread.of(column.steps)
        present = len(column.lengths if column.steps is None else column.steps)
        tally = cls(present, steps, Spread.of(column.lengths), column.tensor, is_ranked)
        if isinstance(column.values, Spans):
            tally._add_strings(column.values)
        else:
            tally._add_numbers(column.values, is_counted=True)
        return tally

    def _add_numbers(self, numbers: NDArray[Any], is_counted: bool) -> None:
        for start in range(0, len(numbers), _SLICE_VALUES):
            part = numbers[start : start + _SLICE_VALUES]
            if part.dtype.kind not in "iu":
                part = self._finite(part)
            if len(part):
                counted = count_values(part)
                self.values = _sum(self.values, Spread.of_counts(*counted))
                if self.is_ranked:
                    self.value_ranks = _sum(self.value_ranks, Ranks.of_counts(*counted))
                if is_counted:
                    self.common = _sum(self.common, CommonNumbers.of_counts(*counted))

    def _finite(self, numbers: NDArray[Any]) -> NDArray[Any]:
        if numbers.dtype == bool:
            return numbers.view(np.uint8)
        numbers = numbers if numbers.itemsize >= 4 else numbers.astype(np.float32)
        is_finite = np.isfinite(numbers)
        if is_finite.all():
            return numbers
        self.nan += int(np.count_nonzero(np.isnan(numbers)))
        self.infinite += int(np.count_nonzero(np.isinf(numbers)))
        return np.asarray(numbers[is_finite])

    def _add_strings(self, strings: Spans) -> None:
        if not len(strings):
            return
        sizes = strings.sizes()
        self.sizes = Spread.of(sizes)
        self.size_ranks = Ranks.of_counts(*count_values(sizes)) if self.is_ranked else None
        picks = np.arange(0, len(strings), -(-len(strings) // _CONTENT_SAMPLES))
        self.content = set(map(content_of, strings.take(picks).to_list()))
        (short,) = (sizes <= LONGEST_COUNTED).nonzero()
        for start in range(0, len(short), _SLICE_VALUES):
            counts = Counter(strings.take(short[start : start + _SLICE_VALUES]).to_list())
            self.common = _sum(self.common, CommonStrings.of_counts(counts))
        try:
            for elements in _elements(strings, self.tensor):
                self._add_numbers(elements, is_counted=False)
        except (_native.Fault, MissingExtraError):
            self._forget_tensors()

    def _forget_tensors(self) -> None:
        self.tensor, self.values, self.nan, self.infinite = None, None, 0, 0
        self.value_ranks = None

    def add(self, other: FeatureTally) -> None:
        """Takes in the totals of more records."""
        self.present += other.present
        self.steps = _sum(self.steps, other.steps)
        self.lengths = _sum(self.lengths, other.lengths)
        self.sizes = _sum(self.sizes, other.sizes)
        self.size_ranks = _sum(self.size_ranks, other.size_ranks)
        self.common = _sum(self.common, other.common)
        self.content |= other.content
        if self.tensor != other.tensor:
            self.tensor = join_tensor_types(self.tensor, other.tensor)
            if not self.tensor:
                self._forget_tensors()
                return
        self.values = _sum(self.values, other.values)
        self.value_ranks = _sum(self.value_ranks, other.value_ranks)
        self.nan += other.nan
        self.infinite += other.infinite

    def distribution(self) -> Distribution | None:
        """Of its numbers, or else of its sizes."""
        if self.values and self.value_ranks:
            return Distribution(self.values, self.value_ranks, False)
        if self.sizes and self.size_ranks:
            return Distribution(self.sizes, self.size_ranks, True)
        return None

    def result(self, identity: Identity, top: int) -> FeatureStats:
        """The public form."""
        common = None if self.tensor else self.common
        error = 0 if common is None else common.error
        has_long = self.sizes is not None and self.sizes.high > LONGEST_COUNTED
        code, shape = self.tensor or (None, None)
        return FeatureStats(
            key=identity.key,
            kind=identity.kind,
            present=self.present,
            steps=summary_of(self.steps),
            lengths=summary_of(self.lengths),
            values=summary_of(self.values),
            nan=self.nan,
            infinite=self.infinite,
            sizes=summary_of(self.sizes),
            content=["tensor"] if self.tensor else sorted(self.content),
            dtype=None if code is None else DTYPE_NAMES[code],
            shape=None if shape is None else tuple(shape),
            distinct=None if error or has_long or self.tensor else len(common or ()),
            commonest=common.top(top) if common else [],
            commonest_error=error,
        )


def _elements(strings: Spans, tensor: TensorType | None) -> Iterator[NDArray[Any]]:
    """The real numbers in serialized tensors."""
    if tensor is None or DTYPE_NAMES[tensor[0]].startswith(("bytes", "complex")):
        return
    limit = settings.max_record_bytes()
    if tensor[1] is None:
        yield np.concatenate([each.ravel() for each in list_tensors(strings, None, limit)])
    else:
        yield stack_tensors(strings, None, None, limit).ravel()


@dataclass(slots=True)
class Tally:
    """The totals of some records."""

    sizes: Spread | None = None
    others: int = 0
    first_other: Place | None = None
    features: dict[Identity, FeatureTally] = field(default_factory=dict)
    picks: Picks = field(default_factory=Picks)

    @classmethod
    def of(
        cls, records: Records, finder: ColumnFinder, keys: Container[str] | None, is_ranked: bool
    ) -> Tally:
        """Of one run of records; with `keys`, of only those features."""
        columns, others = finder.read(records)
        first_other = records.locate(others[0]) if others else None
        tally = cls(Spread.of(records.spans.sizes()), len(others), first_other)
        with np.errstate(all="ignore"):  # the squares of float64 tensors may overflow
            for column in columns:
                if keys is None or column.identity.key in keys:
                    tally._add_feature(column.identity, FeatureTally.of(column, is_ranked))
        return tally

    @property
    def records(self) -> int:
        """How many records were seen."""
        return self.sizes.count if self.sizes else 0

    def add(self, other: Tally) -> None:
        """Takes in the totals of later records, which are not to be used again."""
        self.sizes = _sum(self.sizes, other.sizes)
        self.others += other.others
        self.picks.add(other.picks)
        self.first_other = self.first_other or other.first_other
        for identity, feature in other.features.items():
            self._add_feature(identity, feature)

    def _add_feature(self, identity: Identity, feature: FeatureTally) -> None:
        if (known := self.features.setdefault(identity, feature)) is not feature:
            known.add(feature)
