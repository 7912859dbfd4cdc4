"""Filling the places of some steps from many streams of rows."""

import numpy as np

from recmill.aliases import Int64s
from recmill.chunks import Cursor
from recmill.sources.rows import Joined, Rows, join_rows, order_by


def deal_steps(cursors: list[Cursor[Rows]], owners: Int64s) -> tuple[int, Rows]:
    """As many of the steps as can be filled, and their rows.

    `owners` names the cursor of each place in each step. A cursor's error waits until the steps
    before it have been made.
    """
    steps = len(owners)
    for number, wanted in _demands(owners):
        if (held := cursors[number].ready(wanted)) < wanted:
            steps = min(steps, int((owners == number).sum(1).cumsum().searchsorted(held, "right")))
            if not steps:
                cursors[number].raise_error()
                raise RuntimeError("a source has fewer rows than its length")
    owners = owners[:steps].ravel()
    parts = [join_rows(cursors[number].pull(wanted)) for number, wanted in _demands(owners)]
    if len(parts) == 1:
        return steps, parts[0]
    order = np.empty(len(owners), np.int64)
    order[order_by(owners, len(cursors))] = np.arange(len(owners))
    return steps, Joined(parts, order)


def _demands(owners: Int64s) -> list[tuple[int, int]]:
    counts = np.bincount(owners.ravel())
    numbers = counts.nonzero()[0]
    return list(zip(numbers.tolist(), counts[numbers].tolist(), strict=True))
