"""Keeping signals from cutting short a step that must be whole."""

import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType

_HELD_SIGNALS = [
    signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM,
]  # fmt: skip


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Holds Ctrl-C and the usual signals' handlers back until the block ends.

    A second Ctrl-C gets through.
    """
    is_main = threading.current_thread() is threading.main_thread()
    found = ((number, signal.getsignal(number)) for number in _HELD_SIGNALS if is_main)
    handlers = {int(number): handler for number, handler in found if callable(handler)}
    held: dict[int, FrameType | None] = {}
    is_over = False

    def hold(number: int, frame: FrameType | None) -> None:
        if is_over or (number == signal.SIGINT and number in held):
            held.pop(number, None)
            handlers[number](number, frame)
        else:
            held[number] = frame

    try:
        for number in handlers:
            signal.signal(number, hold)
        yield
    finally:
        is_over = True
        for number, handler in handlers.items():
            signal.signal(number, handler)
        with ExitStack() as due:  # each runs, whatever raised before it
            for number, frame in reversed(held.items()):
                due.callback(handlers[number], number, frame)
