"""A loader's position, and the small JSON form in which it is saved."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from recmill.data.source import digest
from recmill.errors import ArgumentError

STATE_VERSION = 1


class Position(NamedTuple):
    """The next batch. With `repeat(n)`, an epoch of the loader is n epochs of its data."""

    epoch: int = 0
    step: int = 0


def identity_digest(identity: object) -> str:
    """A hash that stays the same from release to release."""
    return digest(json.dumps(identity, sort_keys=True, separators=(",", ":")).encode())


def shuffle_seeds(identity: object) -> list[int]:
    """The seeds in a source's identity, so that an error can show them."""
    if not isinstance(identity, list):
        return []
    own = [identity[1]] if identity and identity[0] in ("shuffle", "window shuffle") else []
    return own + [seed for part in identity for seed in shuffle_seeds(part)]


def save_position(position: Position, setup: Mapping[str, object]) -> dict[str, Any]:
    """The state."""
    return {"version": STATE_VERSION, **position._asdict(), **setup}


def load_position(state: Mapping[str, Any], setup: Mapping[str, object]) -> Position:
    """The position in a state that was saved with this same setup."""
    if not isinstance(state, Mapping) or "version" not in state:
        raise ArgumentError(f"this is not a loader's state: {state!r:.80}")
    if state["version"] != STATE_VERSION:
        raise ArgumentError(
            f"the state has version {state['version']!r}, and this recmill reads {STATE_VERSION}; "
            "upgrade it"
        )
    for name, own in setup.items():
        saved = state.get(name)
        if (list(saved) if isinstance(saved, tuple) else saved) != own:
            what = (
                "other data, or another selection or order of it: its fingerprint is"
                if name == "data"
                else f"another setup: its {name} is"
            )
            raise ArgumentError(
                f"the state is from {what} {saved!r}, and this loader's is {own!r}. To start an "
                "epoch afresh, use set_epoch"
            )
    position = Position(state.get("epoch", -1), state.get("step", -1))
    if not all(type(number) is int and number >= 0 for number in position):
        raise ArgumentError(
            f"the state's epoch and step must be whole numbers, not {tuple(position)}"
        )
    return position
