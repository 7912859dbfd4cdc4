"""Rows on their way into a batch. Picking among them is cheap; reading and decoding come last."""

from __future__ import annotations

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from recmill.aliases import Batch, Int64s
from recmill.codec.absence import Absences
from recmill.codec.batch import batch_bytes, concat_batches, take_batch
from recmill.codec.decode import Decoder
from recmill.errors import Place
from recmill.tfrecord.records import Records


class RecordDecoder(Protocol):
    """What Rows need of a Decoder."""

    identity: str

    @property
    def lenient(self) -> RecordDecoder: ...

    def decode(self, records: Records) -> Batch: ...

    def decode_with_absences(self, records: Records) -> tuple[Batch, Absences]: ...


class Rows(ABC):
    """An immutable run of rows."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def take(self, picks: Int64s) -> Rows:
        """The rows at these positions."""

    def slice(self, start: int, stop: int) -> Rows:
        """The rows from `start` up to `stop`."""
        return self.take(np.arange(start, stop))

    def load(self) -> Rows:
        """The same rows, with all reading from storage done."""
        return self

    def merge(self, parts: Sequence[Any]) -> Rows | None:
        """Loaded parts of this class, of which this is the first, as one run, if that pays."""
        return None

    def borrow(self, name: str) -> Rows:
        """The same rows. Where this column lies in memory, it may decode as BorrowedRows."""
        return self

    @abstractmethod
    def decode(self) -> Batch:
        """The rows as a batch that shares no writable memory with any other."""

    def decode_for_slicing(self) -> Batch:
        """The same, for `slice_batch` and `batch_bytes` alone: its strings may wait for a slice."""
        return self.decode()

    def decode_with_absences(self, lenient: bool = False) -> tuple[Batch, Absences]:
        """Also says which loaded rows lack which features. With `lenient`, any Fixed one may."""
        return self.decode(), {}

    @property
    def nbytes(self) -> int:
        """The memory that is held."""
        return 0

    def locate(self, row: int) -> Place:
        """Where a loaded row came from."""
        return Place(record=row)

    def side_with(self, column: str) -> Rows:
        """For one row of a zip, the side that has this column."""
        return self

    def as_records(self) -> Records | None:
        """The stored form of loaded rows, if they have one."""
        return None


class Encoded(Rows):
    """Records that have been read."""

    def __init__(
        self, records: Records, decoder: Callable[[], RecordDecoder], borrowed: str | None = None
    ) -> None:
        self.records, self._borrowed = records, borrowed
        self.decoder = decoder  # not called for a job that only copies

    def __len__(self) -> int:
        return len(self.records.spans)

    def take(self, picks: Int64s) -> Rows:
        return Encoded(self.records.take(picks), self.decoder, self._borrowed)

    def slice(self, start: int, stop: int) -> Rows:
        return Encoded(self.records.slice(start, stop), self.decoder, self._borrowed)

    def merge(self, parts: Sequence[Encoded]) -> Rows | None:
        """Records of one schema are put in order first and decoded in one call."""
        own, runs = self.decoder, []
        for part in parts:
            if part.decoder != own and part.decoder().identity != own().identity:
                return None
            runs.append(part.records)
        return Encoded(Records.concat(runs), own, self._borrowed)

    def borrow(self, name: str) -> Rows:
        return Encoded(self.records, self.decoder, name)

    def decode(self) -> Batch:
        decoder = self.decoder()
        if self._borrowed and isinstance(decoder, Decoder):
            return decoder.decode(self.records, self._borrowed)
        return decoder.decode(self.records)

    def decode_for_slicing(self) -> Batch:
        decoder = self.decoder()
        if isinstance(decoder, Decoder):
            return decoder.decode_for_slicing(self.records)
        return self.decode()

    def decode_with_absences(self, lenient: bool = False) -> tuple[Batch, Absences]:
        decoder = self.decoder().lenient if lenient else self.decoder()
        return decoder.decode_with_absences(self.records)

    @property
    def nbytes(self) -> int:
        return self.records.spans.nbytes

    def locate(self, row: int) -> Place:
        return self.records.locate(row)

    def as_records(self) -> Records:
        return self.records


class Decoded(Rows):
    """Rows that are columns already."""

    def __init__(self, batch: Batch, numbers: Int64s, places: Sequence[Place] = ()) -> None:
        self._batch = batch
        self._numbers = numbers  # of the rows in `places`, or else in their source
        self._places = places

    @staticmethod
    def of(rows: Rows) -> Decoded:
        """Loaded rows, cut loose from what they lie in."""
        return Decoded(
            rows.decode(), np.arange(len(rows)), list(map(rows.locate, range(len(rows))))
        )

    def __len__(self) -> int:
        return len(self._numbers)

    def take(self, picks: Int64s) -> Rows:
        return Decoded(take_batch(self._batch, picks), self._numbers[picks], self._places)

    def decode(self) -> Batch:
        return self._batch

    @property
    def nbytes(self) -> int:
        return batch_bytes(self._batch)

    def locate(self, row: int) -> Place:
        number = int(self._numbers[row])
        return self._places[number] if self._places else Place(record=number)


class Deferred(Rows):
    """Positions that `fetch` will read."""

    def __init__(self, fetch: Callable[[Int64s], Rows], positions: Int64s) -> None:
        self.fetch = fetch
        self.positions = positions

    def __len__(self) -> int:
        return len(self.positions)

    def take(self, picks: Int64s) -> Rows:
        return Deferred(self.fetch, self.positions[picks])

    def slice(self, start: int, stop: int) -> Rows:
        return Deferred(self.fetch, self.positions[start:stop])

    def load(self) -> Rows:
        return self.fetch(self.positions).load()

    def borrow(self, name: str) -> Rows:
        return self.fetch(self.positions).borrow(name)

    def decode(self) -> Batch:
        return self.load().decode()


class UnreadRows(Deferred):
    """Rows that a pass in order has counted but not read. It must load even those that it drops."""

    def slice(self, start: int, stop: int) -> Rows:
        return UnreadRows(self.fetch, self.positions[start:stop])


class Derived(Rows):
    """Columns computed, row by row, from those of equally long parts.

    With `keeps_values`, each column holds what the parts' column of its name does, in any dtype.
    Only then do the parts' records stand for these rows. Otherwise a feature stays absent only in
    a column that `combine` passes on as it is.
    """

    def __init__(
        self, combine: Callable[..., Batch], parts: Sequence[Rows], keeps_values: bool = False
    ) -> None:
        self._combine, self._parts, self._keeps_values = combine, parts, keeps_values

    def __len__(self) -> int:
        return len(self._parts[0])

    def take(self, picks: Int64s) -> Rows:
        return self._over([part.take(picks) for part in self._parts])

    def slice(self, start: int, stop: int) -> Rows:
        return self._over([part.slice(start, stop) for part in self._parts])

    def load(self) -> Rows:
        return self._over([part.load() for part in self._parts])

    def merge(self, parts: Sequence[Derived]) -> Rows | None:
        if len(self._parts) > 1 or any(part._combine != self._combine for part in parts):
            return None
        return self._over([Joined([part._parts[0] for part in parts]).load()])

    def _over(self, parts: Sequence[Rows]) -> Rows:
        return type(self)(self._combine, parts, self._keeps_values)

    def _combined(self, batches: Sequence[Batch]) -> Batch:
        return self._combine(*batches)

    def decode(self) -> Batch:
        return self._combined([part.decode() for part in self._parts])

    def decode_with_absences(self, lenient: bool = False) -> tuple[Batch, Absences]:
        parts = [part.decode_with_absences(lenient and self._keeps_values) for part in self._parts]
        given = [(name, part[name], mask) for part, masks in parts for name, mask in masks.items()]
        batch = self._combined([part for part, _ in parts])
        kept = (each for each in given if self._keeps_values or batch.get(each[0]) is each[1])
        return batch, {name: mask for name, _, mask in kept}

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for part in self._parts)

    def locate(self, row: int) -> Place:
        return self._parts[0].locate(row)

    def side_with(self, column: str) -> Rows:
        sides = (part.side_with(column) for part in self._parts if column in part.decode())
        return next(sides, self)

    def as_records(self) -> Records | None:
        return self._parts[0].as_records() if self._keeps_values and not self._parts[1:] else None


class Joined(Rows):
    """Parts one after another; with `order`, the rows at those positions of the whole."""

    def __init__(self, parts: Sequence[Rows], order: Int64s | None = None) -> None:
        self._parts = parts
        self._order = order

    def __len__(self) -> int:
        return sum(map(len, self._parts)) if self._order is None else len(self._order)

    def take(self, picks: Int64s) -> Rows:
        starts = np.array([0, *itertools.accumulate(map(len, self._parts))])
        positions = picks if self._order is None else self._order[picks]
        return scatter(positions, starts, lambda part, rows: self._parts[part].take(rows))

    def load(self) -> Rows:
        parts = [part.load() for part in self._parts]
        merged = parts[0].merge(parts) if len(set(map(type, parts))) == 1 else None
        if merged is None:
            return Joined(parts, self._order)
        return merged if self._order is None else merged.take(self._order)

    def borrow(self, name: str) -> Rows:
        return Joined([part.borrow(name) for part in self._parts], self._order)

    def decode_with_absences(self, lenient: bool = False) -> tuple[Batch, Absences]:
        batches, found = zip(*(p.decode_with_absences(lenient) for p in self._parts), strict=True)
        names = {name for absences in found for name in absences}
        masks = [
            dict.fromkeys(names, np.zeros(len(part), bool)) | absences
            for part, absences in zip(self._parts, found, strict=True)
        ]
        return self._arrange(batches), self._arrange(masks)

    def _arrange(self, batches: Sequence[Batch]) -> Batch:
        batch = concat_batches(batches)
        return batch if self._order is None else take_batch(batch, self._order)

    def as_records(self) -> Records | None:
        parts = [records for part in self._parts if (records := part.as_records()) is not None]
        if len(parts) < len(self._parts):
            return None
        records = Records.concat(parts)
        return records if self._order is None else records.take(self._order)

    def decode(self) -> Batch:
        loaded = self.load()
        if not isinstance(loaded, Joined):
            return loaded.decode()
        return self._arrange([part.decode() for part in loaded._parts])

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for part in self._parts)

    def locate(self, row: int) -> Place:
        return self.take(np.array([row])).locate(0)


def join_rows(parts: Sequence[Rows]) -> Rows:
    """Parts one after another."""
    first = parts[0]
    if len(parts) == 1:
        return first
    if isinstance(first, Deferred):
        alike = [part for part in parts if isinstance(part, Deferred) and part.fetch is first.fetch]
        if len(alike) == len(parts):
            return Deferred(first.fetch, np.concatenate([part.positions for part in alike]))
    return Joined(parts)


def order_by(keys: NDArray[Any], limit: int) -> Int64s:
    """The stable order of keys from 0 to below `limit`. NumPy sorts 16 bits in linear time."""
    return (keys.astype(np.uint16) if limit <= 1 << 16 else keys).argsort(kind="stable")


def scatter(positions: Int64s, starts: Int64s, fetch: Callable[[int, Int64s], Rows]) -> Rows:
    """Rows from parts that begin at `starts`, asking `fetch(part, rows)` once for each part."""
    if not len(positions):
        return fetch(0, positions)
    parts = starts.searchsorted(positions, "right") - 1
    by_part = order_by(parts, len(starts))
    parts = parts[by_part]
    rows = positions[by_part] - starts[parts]
    cuts = [0, *((parts[1:] != parts[:-1]).nonzero()[0] + 1).tolist(), len(parts)]
    pieces = [fetch(int(parts[a]), rows[a:b]) for a, b in itertools.pairwise(cuts)]
    if len(pieces) == 1:
        return pieces[0]
    order = np.empty(len(by_part), np.int64)
    order[by_part] = np.arange(len(by_part))
    return Joined(pieces, order)
