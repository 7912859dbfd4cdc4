"""Inflating ahead of the reader, on a number of threads that does not grow with the streams."""

import os
import threading
import weakref
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress

from recmill import settings
from recmill.aliases import Stream
from recmill.tfrecord.streams import Block, are_many_open
from recmill.threads import read_ahead, refuse_fork

# By process, since threads do not survive a fork. They end when no stream holds their pool.
_pools: weakref.WeakValueDictionary[int, ThreadPoolExecutor] = weakref.WeakValueDictionary()
_in_turn: set[weakref.ref[Stream[Block]]] = set()


class _Drawer(threading.local):
    is_ahead = is_peeking = False


_reader = _Drawer()


@contextmanager
def reading_ahead() -> Iterator[None]:
    """Says that nobody waits for what this thread reads, so that it may as well inflate too."""
    _reader.is_ahead = True
    try:
        yield
    finally:
        _reader.is_ahead = False


def is_reading_ahead() -> bool:
    """Whether this thread reads a file before its turn, as only a reader that wants it all does."""
    return _reader.is_ahead


@contextmanager
def peeking() -> Iterator[None]:
    """Says that this thread wants only a file's start, so that inflating ahead would be wasted."""
    _reader.is_peeking = True
    try:
        yield
    finally:
        _reader.is_peeking = False


def wants_no_threads() -> bool:
    """Whether this thread reads a file before its turn, or only its start."""
    return _reader.is_ahead or _reader.is_peeking


def count_in_turn() -> int:
    """How many streams threads are inflating for a reader. Each holds a few blocks."""
    return len(_in_turn)


def inflate_ahead(blocks: Stream[Block]) -> Stream[Block]:
    """The same blocks. The first few streams get a thread each, and all others share a pool."""
    try:
        while wants_no_threads() and (block := next(blocks, None)) is not None:
            yield block
            del block
    except GeneratorExit:
        blocks.close()
        raise
    if wants_no_threads():
        return
    _in_turn.add(reference := weakref.ref(blocks))
    ahead = 3 if count_in_turn() <= 2 else 1  # in a mix, each stream has more time for a block
    try:
        yield from _on_shared_threads(blocks) if are_many_open() else read_ahead(blocks, ahead)
    finally:
        _in_turn.discard(reference)


def _on_shared_threads(blocks: Stream[Block]) -> Stream[Block]:
    process = os.getpid()
    pool = _pools.setdefault(process, ThreadPoolExecutor(settings.threads(), "recmill-inflate"))
    coming: Future[Block | None] = Future()
    try:
        # If no thread has begun on the block, making it here is quicker than waiting.
        while (block := next(blocks, None) if coming.cancel() else coming.result()) is not None:
            coming = Future()
            with suppress(RuntimeError):  # the main thread has ended, and the pool with it
                coming = pool.submit(next, blocks, None)
            yield block
            refuse_fork(process)
    finally:
        if os.getpid() == process:
            coming.cancel()
            # Waiting could deadlock: the garbage collector may run this on the pool's thread.
            coming.add_done_callback(lambda _: blocks.close())
            del coming  # its error would hold this frame, and so the pool, in a cycle
