"""The comparisons that `--where` takes. They are parsed, never evaluated."""

import contextlib
import functools
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recmill.aliases import Batch, Stream
from recmill.codec.decode import Decoder
from recmill.codec.ragged import Ragged
from recmill.codec.schema import Fixed, Schema, VarLen
from recmill.errors import ArgumentError, SchemaError, near_names
from recmill.jobs.features import values_decoder
from recmill.storage.protocol import File
from recmill.summaries.any_record import parse_tensor
from recmill.tfrecord.catalog import Catalog
from recmill.tfrecord.records import Records
from recmill.tfrecord.sample import sample
from recmill.threads import closed_after

_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "==": operator.eq,
    "!=": operator.eq,  # negated once each record's values are combined
    "<=": operator.le,
    ">=": operator.ge,
    "<": operator.lt,
    ">": operator.gt,
    "=": operator.eq,
}
_CONDITION = re.compile(
    rf"\s*([^\s<>=][^<>=]*?)\s*({'|'.join(_OPERATORS)})\s*([^\s<>=].*?)\s*", re.DOTALL
)
# Python's `float` also takes `nan` and `1_2`, but for a label those are names.
_NUMBER = re.compile(r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf)", re.IGNORECASE)


@dataclass(frozen=True)
class _Comparison:
    name: str
    sign: str
    value: object

    def __call__(self, batch: Batch) -> NDArray[np.bool_]:
        column = batch[self.name]
        values = column.values if isinstance(column, Ragged) else column
        hits = _OPERATORS[self.sign](values, self.value)
        has_hit: NDArray[np.bool_] = hits.any(axis=tuple(range(1, hits.ndim)))
        if isinstance(column, Ragged):
            has_hit = np.diff(np.concatenate([[0], has_hit.cumsum()])[column.row_splits]) > 0
        return ~has_hit if self.sign == "!=" else has_hit


class Conditions:
    """True for the records that meet every condition. `schema` has the features they read.

    A feature is read as it is stored, unless the `given` schema has a Fixed or VarLen for it.
    `find_labels` gives the names that features' numbers stand for, if a condition needs them.
    """

    def __init__(
        self,
        texts: Sequence[str],
        files: Sequence[File],
        given: Schema | None = None,
        find_labels: Callable[[], Mapping[str, list[str]]] = dict,
    ) -> None:
        self.schema: Schema = {}
        self._comparisons = []
        for text in texts:
            if not (match := _CONDITION.fullmatch(text)):
                raise ArgumentError(
                    f"--where takes a name, one of == != < <= > >=, and a value, not {text!r}"
                )
            name, sign, value = match.groups()
            if given and isinstance(given.get(name), Fixed | VarLen):
                self.schema[name] = given[name]
            else:
                decoder = values_decoder(files, name, "compare")
                _refuse_tensors(decoder, files)
                self.schema |= decoder.schema
            kind = getattr(self.schema[name], "kind", "bytes")
            may_be_label = kind == "int64" and not _NUMBER.fullmatch(value)
            names = find_labels().get(name) if may_be_label else None
            wanted = _number_of_label(value, names, name) if names else _value(value, kind, name)
            self._comparisons.append(_Comparison(name, sign, wanted))
        self._decoder = Decoder(self.schema)

    def __call__(self, batch: Batch) -> NDArray[np.bool_]:
        return functools.reduce(operator.and_, (compare(batch) for compare in self._comparisons))

    def filter(self, runs: Stream[Records]) -> Stream[Records]:
        """The records that meet them. An error comes after those before it."""
        with closed_after(runs):
            for run in runs:
                yield from self._matches_in(run)

    def _matches_in(self, run: Records) -> Stream[Records]:
        try:
            batch = self._decoder.decode(run)
        except SchemaError as error:
            if error.row:
                yield from self._matches_in(run.slice(0, error.row))
            raise
        yield run.take(self(batch).nonzero()[0])


def _refuse_tensors(decoder: Decoder, files: Sequence[File]) -> None:
    # A record that does not decode is an error once it is reached.
    with contextlib.suppress(SchemaError), closed_after(sample(Catalog(files))) as runs:
        for name, column in (each for run in runs for each in decoder.decode(run).items()):
            first = next(iter(column.values), None)
            if isinstance(first, bytes) and parse_tensor(first) is not None:
                raise ArgumentError(
                    f"--where cannot compare {name!r}, which holds tensors; in Python, give "
                    "rm.edit a function as `where`"
                )


def _is_quoted(text: str) -> bool:
    return len(text) > 1 and text[0] == text[-1] and text[0] in "'\""


def _number_of_label(text: str, names: list[str], name: str) -> int:
    label = text[1:-1] if _is_quoted(text) else text
    if label not in names:
        cause = f"feature {name!r} has no label {label!r}: {near_names(label, names)}"
        raise ArgumentError(cause) from None
    return names.index(label)


def _value(text: str, kind: str, name: str) -> object:
    if kind in ("bytes", "str"):
        if _is_quoted(text):
            text = text[1:-1]
        elif re.search(r"\s(and|or|&&?|\|\|?)\s", text):
            raise ArgumentError(f"--where takes one comparison; repeat it, or quote {text!r}")
        return np.array(text if kind == "str" else text.encode(errors="surrogateescape"), object)
    try:
        return int(text) if kind == "int64" and re.fullmatch(r"[-+]?\d+", text) else float(text)
    except ValueError:
        raise ArgumentError(
            f"feature {name!r} holds {kind} values, and {text!r} is not a number; --where takes "
            "one comparison, and can be repeated"
        ) from None
