"""What the stores that stream share: waits on the event loop that can be cut short."""

from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from typing import Any, TypeVar

from recmill.storage.remote.store import Store
from recmill.threads import Cancelled, cancellable, raise_if_cancelled

T = TypeVar("T")


class StreamingStore(Store):
    """One request delivers a range of any size, and ends when its reader is cancelled."""

    streams = True

    def _wait(self, work: Callable[[], Awaitable[T]]) -> T:
        import asyncio

        async def run() -> T:
            return await work()

        self._refuse_fork()
        raise_if_cancelled()
        future = asyncio.run_coroutine_threadsafe(run(), self.fs.loop)
        try:
            with cancellable(future.cancel):
                return future.result()
        finally:
            future.cancel()  # after Ctrl-C

    def _wait_for_reply(self, send: Callable[[], Awaitable[Any]]) -> Any:
        """An aiohttp answer with its body unread."""
        opened = ExitStack()

        async def get() -> Any:
            reply = await send()
            opened.callback(reply.close)
            return reply

        try:
            return self._wait(get)
        except (Cancelled, KeyboardInterrupt):  # the answer may have come just then
            self.fs.loop.call_soon_threadsafe(opened.close)
            raise
