"""Noticing the columns that lose digits as float32, and naming the field that keeps them."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recmill.codec.kinds import stored_kind
from recmill.codec.schema import Field, with_kind
from recmill.errors import listing, warn


@dataclass
class Narrowing:
    """Hears of every run of the columns that no schema fixes. Threads can share it."""

    changed: set[str] = field(default_factory=set)
    fractional: set[str] = field(default_factory=set)  # with a value that is no exact integer
    fields: dict[str, Field] = field(default_factory=dict)

    def note(self, name: str, values: NDArray[Any], stored_as: Field, from_text: bool) -> None:
        """Takes in some values of a column."""
        if values.dtype.kind not in "iuf" or stored_kind(stored_as) != "float32":
            return
        if name not in self.fractional and not _are_whole(values):
            self.fractional.add(name)
        if name not in self.changed and values.itemsize > 4 and _loses_digits(values, from_text):
            self.fields[name] = stored_as
            self.changed.add(name)

    def update(self, other: "Narrowing") -> None:
        """Takes in what a task found elsewhere."""
        self.changed |= other.changed
        self.fractional |= other.fractional
        self.fields |= other.fields

    def warn(self) -> None:
        """Names the columns whose values changed."""
        lost = "lost digits when narrowed from float64 to float32, an Example's only float"
        if whole := sorted(self.changed - self.fractional):
            exact = {name: with_kind(self.fields[name], "int64") for name in whole}
            warn(
                f"{listing(whole)} {lost}, so distinct values may now be equal; all are whole "
                f"numbers, which these fields in schema= keep exact: {exact}"
            )
        if others := sorted(self.changed & self.fractional):
            warn(
                f"{listing(others)} {lost}; in schema=, Tensor('float64') keeps a column exact and "
                "Fixed('float32') accepts the loss"
            )


def _are_whole(values: NDArray[Any]) -> bool:
    """From 2**53 on, a float may be an integer that was rounded already."""
    if values.dtype.kind != "f":
        return True
    return bool(((np.rint(values) == values) & (np.abs(values) < np.float64(2**53))).all())


def _loses_digits(values: NDArray[Any], from_text: bool) -> bool:
    """Text loses nothing if its float32 still rounds to the digits written, as that of 0.1 does."""
    values = values[np.isfinite(values)].astype(np.promote_types(values.dtype, np.float64))
    narrow = values.astype(np.float32).astype(values.dtype)
    is_changed = narrow != values
    if not from_text:
        return bool(is_changed.any())
    is_changed |= np.abs(values) >= 2.0**53  # where parsing may have rounded an integer already
    values, narrow = values[is_changed], narrow[is_changed]
    with np.errstate(all="ignore"):
        scale = 10.0 ** -np.floor(np.log10(np.abs(values)))
        values, narrow = values * scale, narrow * scale
        is_kept = np.zeros(len(values), bool)
        for decimals in (0, 2, 5, 6, 7, 8):
            is_that_short = np.abs(values.round(decimals) - values) < 1e-13
            is_kept |= is_that_short & (np.abs(narrow - values) < 0.99 * 10.0**-decimals)
    return not is_kept.all()
