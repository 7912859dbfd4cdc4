"""Noticing a feature that is stored as one kind here and another there: only a cast reads that."""

import sys
from collections.abc import Iterable, Mapping
from typing import TypeAlias

from recmill import _native
from recmill.codec.columns import feature_error
from recmill.codec.schema import KIND_NAMES, Field, Raw, Tensor, step_of
from recmill.errors import SchemaError, listing, warn

Kinds: TypeAlias = dict[str, str | None]  # None where there was no value to tell by


def stored_kind(field: Field) -> str:
    """int64, float32 or bytes."""
    step = step_of(field)
    return "bytes" if isinstance(step, Tensor | Raw) or step.kind == "str" else step.kind


def watched_name(key: str, is_list: bool) -> str:
    """A feature list may share its key with a feature of another kind."""
    return f"{key}:steps" if is_list else key


def first_kinds(examples: _native.Spans) -> dict[str, str]:
    """The kind of each feature, in the first record that has it. Other messages are left out."""
    survey = _native.Survey(sys.maxsize, [])
    while len(examples):
        try:
            survey.add(examples)
            break
        except _native.Fault as fault:
            examples = examples.slice(fault.args[1] + 1, len(examples))
    return {
        watched_name(facts.key, facts.in_lists): KIND_NAMES[facts.kind]
        for facts in survey.facts()
        if facts.kind in KIND_NAMES
    }


class KindTracker:
    """Compares the parts of one output. `kinds` holds the first kind of each feature."""

    def __init__(self) -> None:
        self.kinds: dict[str, str] = {}
        self.mixed: dict[str, None] = {}  # a set, in order
        self._columns: set[str] | None = None

    def note(self, kinds: Mapping[str, str | None]) -> None:
        """Takes in a part that may have any of the features."""
        for name, kind in kinds.items():
            if kind and self.kinds.setdefault(name, kind) != kind:
                self.mixed[name] = None

    def check(self, kinds: Kinds) -> None:
        """Takes in a function's batch, which must have the columns and kinds of those before."""
        if self._columns is None:
            self._columns = set(kinds)
        for name in kinds.keys() ^ self._columns:
            raise feature_error(
                name, "was returned for some batches and not for others; None is an absent feature"
            )
        self.note(kinds)
        for name in self.mixed:
            cause = f"is {kinds[name]} here and {self.kinds[name]} in an earlier batch"
            raise feature_error(name, f"{cause}; return one dtype")

    def check_part(self, part: "KindTracker", path: str) -> None:
        """Takes in all the batches of one file, which another tracker has checked."""
        try:
            if part._columns is not None:
                self.check({name: part.kinds.get(name) for name in part._columns})
        except SchemaError as error:
            error.add_note(f"in {path}")
            raise

    def warn(self, parts: str) -> None:
        """Names the features, if any, that differ in kind between these `parts`."""
        if self.mixed:
            warn(
                f"{listing(self.mixed)} was written with different kinds in different {parts} (an "
                "int here and a float there?), which no parser accepts; pass schema= to fix the "
                "kind"
            )


def warn_of_mixed_kinds(kinds_by_part: Iterable[Mapping[str, str | None]], parts: str) -> None:
    """For the parts of one output that were encoded apart."""
    tracker = KindTracker()
    for kinds in kinds_by_part:
        tracker.note(kinds)
    tracker.warn(parts)
