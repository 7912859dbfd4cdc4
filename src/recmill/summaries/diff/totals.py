"""The running totals of a comparison, and the first records that differ."""

from collections import Counter, defaultdict
from typing import NamedTuple

from recmill import _native, settings
from recmill.codec.faults import explain_fault
from recmill.codec.schema import displaced_lists
from recmill.errors import Place
from recmill.summaries.diff.columns import RunChanges
from recmill.summaries.diff.keys import KeyReader
from recmill.summaries.diff.pairs import FeatureKey, describe_changes
from recmill.summaries.diff.results import Change, Diff, FeatureDiff, RecordDiff
from recmill.tfrecord.records import Records


class _ChangedPair(NamedTuple):
    key: float | bytes | None
    places: tuple[Place, Place]
    payloads: tuple[bytes, bytes]


class DiffTotals:
    """Keeps `most` examples of each kind of change."""

    def __init__(self, most: int, reader: KeyReader | None) -> None:
        self.most, self._reader = most, reader
        self._records: Counter[str] = Counter()
        self._features: dict[FeatureKey, Counter[str]] = defaultdict(Counter)
        self._context: set[str] = set()
        self._changed: list[_ChangedPair] = []
        self._unpaired: dict[Change, list[RecordDiff]] = {"removed": [], "added": []}

    def add_pairs(self, a: Records, b: Records, changes: RunChanges) -> None:
        """Takes in records that both datasets have."""
        (rows,) = changes.is_changed.nonzero()
        self._records.update(
            changed=len(rows), unchanged=len(a) - len(rows), as_bytes=changes.as_bytes
        )
        for (key, change), count in changes.features.items():
            self._features[key][change] += count
        self._context |= changes.context
        if max(len(self._features), len(self._context)) > 2 * (limit := settings.max_features()):
            raise explain_fault(_native.Fault("too_many_features", 0, "", limit, 0), b.locate)
        for row in rows[: self.most - len(self._changed)].tolist():
            old, new = (each.spans.slice(row, row + 1).to_list()[0] for each in (a, b))
            places = a.locate(row), b.locate(row)
            self._changed.append(_ChangedPair(self._key(b, row), places, (old, new)))

    def add_unpaired(self, change: Change, records: Records, count: int | None = None) -> None:
        """Takes in records that only one has. With a `count`, they are the first of so many."""
        self._records[change] += len(records) if count is None else count
        examples = self._unpaired[change]
        for row in range(min(len(records), self.most - len(examples))):
            place = records.locate(row)
            a, b = (None, place) if change == "added" else (place, None)
            examples.append(RecordDiff(change, self._key(records, row), a, b, []))

    def result(self) -> Diff:
        """The public form."""
        lists = {key for key, is_list in self._features if is_list}
        displaced = displaced_lists(self._context, lists)

        def name(feature: FeatureKey) -> str:
            key, is_list = feature
            return displaced.get(key, key) if is_list else key

        features = {name(key): FeatureDiff(**n) for key, n in self._features.items()}
        examples = [
            RecordDiff("changed", key, *places, describe_changes(*payloads, name))
            for key, places, payloads in self._changed
        ]
        counts = self._records
        return Diff(
            same=not (counts["added"] or counts["removed"] or counts["changed"]),
            unchanged=counts["unchanged"],
            added=counts["added"],
            removed=counts["removed"],
            changed=counts["changed"],
            changed_as_bytes=counts["as_bytes"],
            features=dict(sorted(features.items())),
            examples=examples + self._unpaired["removed"] + self._unpaired["added"],
        )

    def _key(self, records: Records, row: int) -> float | bytes | None:
        return self._reader.value(records, row) if self._reader else None
