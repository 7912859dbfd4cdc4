"""Stopping the Ray tasks of a job that has failed or been interrupted.

`ray.cancel` is not used: if it meets a task that is just being sent or ending, Ray aborts the
caller's process. So the caller sets a key in Ray's own table, and each task watches for it.
"""

import _thread
import contextlib
import os
import signal
import threading
from collections.abc import Iterator, Sequence
from typing import Any

from recmill.engines.cluster import import_ray
from recmill.errors import RecmillError

_LOOK_SECONDS = 0.5
_END_SECONDS = 10


class StopFlag:
    """Made by the caller, and sent along with each task."""

    def __init__(self) -> None:
        self._key = f"recmill/stop/{os.urandom(16).hex()}"

    def stop(self, tasks: Sequence[Any]) -> None:
        """Waits a while for them, so that none writes after the job has cleared its files."""
        _table()._internal_kv_put(self._key, "1")
        _, late = import_ray().wait(
            list(tasks), num_returns=len(tasks), timeout=_END_SECONDS, fetch_local=False
        )
        if not late:  # else the key stays, for those that have yet to start
            _table()._internal_kv_del(self._key)

    @contextlib.contextmanager
    def watched(self) -> Iterator[None]:
        """In a task: once the flag is set, the block does not begin, or it gets an interrupt.

        That comes with the next line of Python, so a call that blocks runs its course first.
        """
        if self._is_set():
            raise _stopped()
        over = threading.Event()

        def watch() -> None:
            while not over.wait(_LOOK_SECONDS):
                if self._is_set():
                    _thread.interrupt_main()
                    return

        def interrupt(*_: object) -> None:
            if not over.is_set():
                raise KeyboardInterrupt

        watcher = threading.Thread(target=watch, name="recmill-stop", daemon=True)
        # A cluster that was started in the background ignores SIGINT.
        before = signal.signal(signal.SIGINT, interrupt)
        try:
            watcher.start()
            yield
        except KeyboardInterrupt:
            raise _stopped() from None
        finally:
            over.set()
            watcher.join()
            signal.signal(signal.SIGINT, before)

    def _is_set(self) -> bool:
        return bool(_table()._internal_kv_exists(self._key))


def _table() -> Any:
    from ray.experimental import internal_kv

    return internal_kv


def _stopped() -> RecmillError:
    return RecmillError("the task was stopped, because its job failed or was interrupted")
