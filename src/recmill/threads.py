"""Running work ahead of its consumer on threads, in order, leaving nothing behind."""

import atexit
import concurrent.futures.thread  # noqa: F401  (once the main thread has ended, it cannot be imported)
import itertools
import os
import sys
import threading
import weakref
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager, suppress
from queue import SimpleQueue
from types import GeneratorType
from typing import Any, Generic, TypeAlias, TypeVar, cast

from recmill import settings
from recmill.aliases import Stream
from recmill.errors import RecmillError

T = TypeVar("T")
R = TypeVar("R")

_THREAD_NAME = "recmill"
_GENERATORS = GeneratorType, Generator  # asking an abstract class runs Python
_Slot: TypeAlias = SimpleQueue[tuple[bool, Any]]  # gets (True, a result) or (False, an exception)
_END = False, None  # in the slot after the last


def ordered_map(
    work: Callable[[T], R], items: Iterable[T], threads: int | None = None, ahead: int | None = None
) -> Stream[R]:
    """Like `map`, with up to `ahead` results made in advance. With no threads, it is `map`.

    The threads take turns to draw from `items`, so reading overlaps with `work`. An exception from
    either arrives in its place in the order. Closing the result stops the threads, cuts their
    `cancellable` waits short, and closes `items`.
    """
    threads = settings.threads() if threads is None else threads
    with closed_after(items) as source:
        if threads == 0:
            for item in source:  # not map(), which would take a StopIteration for the end
                result = work(item)
                del item  # which may be far larger
                yield result
                del result
            return
        crew = _Crew(work, source)
        try:
            crew.start(threads, threads + 2 if ahead is None else ahead)
            yield from crew.results()
        finally:
            crew.stop()


def refuse_fork(process: int) -> None:
    """Raises unless this is the process in which an iterator began."""
    if os.getpid() != process:
        raise RecmillError("an iterator cannot cross a fork: start a new one in the child")


def share_of_threads() -> int:
    """How many threads the work on this one may use, beside the rest of its `ordered_map`."""
    return _this_thread.share or settings.threads()


def current_draw() -> int | None:
    """The number of the item that this thread draws for an `ordered_map`, if other threads wait."""
    return turn.number if (turn := _this_thread.turn) else None


class SharedWork(Generic[R]):
    """Work that a later draw from an `ordered_map`'s items will need.

    The map's threads do such work side by side, while they wait for their turns to draw. Dropping
    it withdraws it.
    """

    __slots__ = ("__weakref__", "_compute", "_lock", "_result")

    def __init__(self, compute: Callable[[], R]) -> None:
        self._compute, self._lock = compute, threading.Lock()
        self._result: tuple[R] | None = None
        if turn := _this_thread.turn:
            turn.offer(self)

    def result(self) -> R:
        """Waits for a thread that has begun. If none has, or it raised, this one does the work."""
        with self._lock:
            if self._result is None:
                self._result = (self._compute(),)
            return self._result[0]


def read_ahead(items: Iterable[T], ahead: int = 3) -> Stream[T]:
    """The same items, drawn on another thread."""
    return ordered_map(lambda item: item, items, threads=1, ahead=ahead)


def started(items: Stream[T]) -> Stream[T]:
    """The same items, of which the first is drawn now."""

    def resume(held: list[T]) -> Stream[T]:
        with closed_after(items):
            while held:
                yield held.pop()
            yield from items

    return resume(list(itertools.islice(items, 1)))


class closed_after(Generic[T]):
    """Iterates, and then closes a generator at once, so that its files and threads go too."""

    __slots__ = ("_items",)

    def __init__(self, items: Iterable[T]) -> None:
        self._items = iter(items)

    def __enter__(self) -> Iterator[T]:
        return self._items

    def __exit__(self, *_: object) -> None:
        if isinstance(self._items, _GENERATORS) and not getattr(self._items, "gi_running", False):
            self._items.close()


class Cancelled(BaseException):
    """Ends work whose `ordered_map` was closed. Not an Exception, so that nothing retries it."""


def raise_if_cancelled() -> None:
    """Ends this thread's work if nobody wants its result. Clearing up after that may go on."""
    if _this_thread.worker and _this_thread.worker.is_cancelled and not _is_clearing_up():
        raise Cancelled


@contextmanager
def cancellable(interrupt: Callable[[], object]) -> Iterator[None]:
    """A wait that raises Cancelled if this thread's `ordered_map` is closed.

    The closing thread calls `interrupt`, which must end the wait:

        with cancellable(event.set):
            event.wait(60)
    """
    worker = _this_thread.worker
    if worker is None or _is_clearing_up():
        yield
        return
    # Set before the check, as `cancel` does the reverse: one of the two sees the other.
    outer, worker.interrupt = worker.interrupt, interrupt
    try:
        if not worker.is_cancelled:
            yield
    finally:
        worker.interrupt = outer
        if worker.is_cancelled:
            raise Cancelled from None


def call_cancellably(request: Callable[[], R]) -> R:
    """For a request that changes nothing and cannot be interrupted: a cancel leaves it behind."""
    if _this_thread.worker is None:
        return request()
    raise_if_cancelled()
    slot: _Slot = SimpleQueue()

    def run() -> None:
        try:
            slot.put((True, request()))
        except BaseException as error:
            slot.put((False, error))

    thread = threading.Thread(target=run, name=_THREAD_NAME, daemon=True)
    try:
        thread.start()
    except RuntimeError:  # no thread starts once the interpreter is exiting
        return request()
    with cancellable(lambda: slot.put((False, Cancelled()))):
        succeeded, outcome = slot.get()
    thread.join()
    try:
        if not succeeded:
            raise outcome
        return cast(R, outcome)
    finally:
        outcome = None  # the traceback holds this frame


def _is_clearing_up() -> bool:
    return isinstance(sys.exc_info()[1], Cancelled)


class _Cancellation:
    """What other threads need to cancel one thread's work."""

    is_cancelled = False
    interrupt: Callable[[], object] | None = None  # ends the wait that it is in

    def cancel(self) -> None:
        self.is_cancelled = True
        # The garbage collector may call this inside the wait, which may hold a lock.
        if (interrupt := self.interrupt) and self is not _this_thread.worker:
            with suppress(Exception):  # the wait has just ended, or else it runs its course
                interrupt()


class _ThisThread(threading.local):
    worker: _Cancellation | None = None
    share = 0  # of the threads, if it is in a crew
    turn: "_Turn | None" = None  # while it has it, if its crew has other threads


_this_thread = _ThisThread()


class _Turn:
    """The right to draw an item. A thread that waits for it does shared work meanwhile.

    The turn queues behind all offered work. Otherwise the next draw would do the work alone.
    """

    def __init__(self) -> None:
        self.number = 0  # of the draw
        self.is_over = False
        self._queue: SimpleQueue[weakref.ref[SharedWork[Any]] | None] = SimpleQueue()
        self._queue.put(None)

    def offer(self, work: SharedWork[Any]) -> None:
        self._queue.put(weakref.ref(work))

    def acquire(self) -> None:
        while (offer := self._queue.get()) is not None:
            try:
                if not self.is_over and (work := offer()):
                    work.result()
            except Exception:  # its owner will meet the error again
                continue
            finally:
                work = None

    def release(self) -> None:
        self.number += 1
        self._queue.put(None)


class _Crew(Generic[T, R]):
    def __init__(self, work: Callable[[T], R], items: Iterator[T]) -> None:
        self._work = work
        self._items = items
        self._turn = _Turn()
        self._permits: SimpleQueue[None] = SimpleQueue()
        # There before its item is drawn, so that the consumer is woken only once for each.
        self._next_slot: _Slot = SimpleQueue()
        self._slots = deque([self._next_slot])
        self._threads: list[threading.Thread] = []
        self._workers: list[_Cancellation] = []
        self._size = 0
        self._is_abandoned = False
        self._process = os.getpid()

    def start(self, threads: int, ahead: int) -> None:
        _crews.add(weakref.ref(self, _crews.discard))
        for _ in range(ahead):
            self._permits.put(None)
        self._size = min(threads, ahead)
        share = max(settings.threads() // max(self._size, 1), 1)
        for _ in range(self._size):
            self._workers.append(worker := _Cancellation())
            thread = threading.Thread(None, self._run, _THREAD_NAME, [worker, share], daemon=True)
            self._threads.append(thread)
            thread.start()

    def results(self) -> Iterator[R]:
        while True:
            succeeded, outcome = self._take(self._slots.popleft())
            if not succeeded:
                if outcome is None:
                    return
                if self._is_abandoned and isinstance(outcome, Cancelled):
                    raise SystemExit
                try:
                    raise outcome
                finally:
                    outcome = None  # a cycle through this frame would keep upstream stages alive
            self._permits.put(None)
            yield outcome
            del outcome
            refuse_fork(self._process)

    def _take(self, slot: _Slot) -> tuple[bool, Any]:
        """Waits for our threads. If the one that waits is cancelled, so are they."""
        consumer = _this_thread.worker
        if consumer is None or _is_clearing_up():
            return slot.get()
        outer, consumer.interrupt = consumer.interrupt, self._cancel
        try:
            if consumer.is_cancelled:
                self._cancel()
            return slot.get()
        finally:
            consumer.interrupt = outer

    def _cancel(self) -> None:
        if os.getpid() == self._process:  # a child would cut its parent's connections
            for worker in self._workers:
                worker.cancel()

    def stop(self) -> None:
        self._turn.is_over = True
        self._cancel()
        for _ in self._threads:
            self._permits.put(None)
        # The garbage collector may call this on one of our own threads, which others wait for.
        current = threading.current_thread()
        if current not in self._threads and not sys.is_finalizing():
            for thread in self._threads:
                if thread.is_alive():
                    thread.join()

    def abandon(self) -> None:
        """Stops, and makes a consumer that wants more end its thread, without a traceback."""
        self._is_abandoned = True
        self.stop()
        self._next_slot.put((False, SystemExit()))

    def _run(self, worker: _Cancellation, share: int) -> None:
        _this_thread.worker, _this_thread.share = worker, share
        while self._run_one():
            pass

    def _run_one(self) -> bool:
        turn = self._turn
        self._permits.get()
        turn.acquire()
        slot = self._next_slot
        try:
            if turn.is_over:
                return False
            _this_thread.turn = turn if self._size > 1 else None
            item = next(self._items)
            self._next_slot = SimpleQueue()
            self._slots.append(self._next_slot)
        except BaseException as error:
            turn.is_over = True
            slot.put(_END if isinstance(error, StopIteration) else (False, error))
            return False
        finally:
            _this_thread.turn = None
            turn.release()
        try:
            slot.put((True, self._work(item)))
        except BaseException as error:
            turn.is_over = True
            slot.put((False, error))
        return True


# Not a WeakSet, which cannot be listed while another thread adds to it.
_crews: set[weakref.ref[_Crew[Any, Any]]] = set()


@atexit.register
def _stop_all() -> None:
    # A daemon thread that is inside another library's C++ when the interpreter ends would abort the
    # process. A loop that still waits must not take this for the end of its data.
    for crew in [reference() for reference in list(_crews)]:
        if crew is not None:
            crew.abandon()


class Lock:
    """A reentrant lock that a forked child, or an unpickled copy, finds free."""

    def __init__(self) -> None:
        self._by_process: dict[int, threading.RLock] = {}

    def __enter__(self) -> None:
        process = os.getpid()
        lock = self._by_process.get(process)
        (lock or self._by_process.setdefault(process, threading.RLock())).acquire()

    def __exit__(self, *_: object) -> None:
        self._by_process[os.getpid()].release()

    def __reduce__(self) -> tuple[type["Lock"], tuple[()]]:
        return Lock, ()


class Lazy(Generic[T]):
    """A value that the first thread to want it computes. Pickling forgets it."""

    def __init__(self, compute: Callable[[], T]) -> None:
        self._compute = compute
        self._lock = Lock()
        self._value: tuple[T] | None = None

    def __call__(self) -> T:
        if self._value is None:
            with self._lock:
                if self._value is None:
                    self._value = (self._compute(),)
        return self._value[0]

    @property
    def is_ready(self) -> bool:
        """Whether it has been computed."""
        return self._value is not None

    def __reduce__(self) -> tuple[type["Lazy[T]"], tuple[Callable[[], T]]]:
        return Lazy, (self._compute,)
