"""Background threads, cancelling their work, and steps that no signal may cut short.

Code that waits says how to wake it, with `on_cancel`. Code that loops calls `raise_if_cancelled`.
"""

from __future__ import annotations

import collections
import contextlib
import contextvars
import functools
import os
import queue
import signal
import threading
import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, Generic, TypeVar

from wheelhook.model.errors import CancelledError

# Our own threads end at once. This bounds the wait for one that is inside a plugin.
_JOIN_SECONDS = 5


class Cancelled(KeyboardInterrupt):
    """The work that this thread is part of was cancelled. No `except Exception` stops it."""


class Work:
    """Something that can be cancelled, and the threads that do it.

    It takes no lock, so that a signal handler may cancel it.
    """

    def __init__(self, outer: Work | None = None) -> None:
        self.outer = outer
        self.is_cancelled = False
        #: What the caller's own code raised, if that is why it was cancelled.
        self.failure: BaseException | None = None
        self._callbacks: dict[object, Callable[[], object]] = {}
        self._threads: set[threading.Thread] = set()

    def cancel(self) -> None:
        self.is_cancelled = True
        for callback in self._callbacks.copy().values():
            callback()

    @contextlib.contextmanager
    def calling(self, callback: Callable[[], object]) -> Iterator[None]:
        """Within the block, cancelling runs `callback`. It may run twice, and must not wait."""
        key = object()
        self._callbacks[key] = callback
        try:
            if self.is_cancelled:
                callback()
            yield
        finally:
            del self._callbacks[key]

    def adopt(self, thread: threading.Thread) -> None:
        self._threads -= {known for known in self._threads.copy() if not known.is_alive()}
        self._threads.add(thread)
        if self.outer:
            self.outer.adopt(thread)

    def join(self) -> None:
        deadline = time.monotonic() + _JOIN_SECONDS
        with contextlib.suppress(KeyError):  # none is left
            while time.monotonic() < deadline:
                self._threads.pop().join(deadline - time.monotonic())


current_work: contextvars.ContextVar[Work | None] = contextvars.ContextVar("work", default=None)


@contextlib.contextmanager
def cancellable(*, is_call: bool = False) -> Iterator[Work]:
    """A block of work, which is cancelled along with the one around it.

    When it ends, its pools' remaining jobs are cancelled. If it was itself cancelled, it waits
    for their threads.
    """
    outer = current_work.get()
    work = Work(None if is_call else outer)
    with (outer or Work()).calling(work.cancel):
        token = current_work.set(work)
        try:
            yield work
        except KeyboardInterrupt:
            work.cancel()
            raise
        finally:
            current_work.reset(token)
            was_cancelled = work.is_cancelled
            work.cancel()
            if was_cancelled:
                work.join()


class Calls:
    """The library calls of one session that are under way. Like `Work`, it takes no lock."""

    def __init__(self) -> None:
        self._running: set[Work] = set()

    def cancel(self) -> None:
        """Cancel them. Later calls are not affected."""
        for work in self._running.copy():
            work.cancel()

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """One call. Its caller gets CancelledError, or else what its own callback raised."""
        try:
            with cancellable(is_call=True) as work:
                self._running.add(work)
                try:
                    raise_if_cancelled()
                    yield
                finally:
                    self._running.discard(work)
        except Cancelled:
            work.failure = work.failure or CancelledError()
        if work.failure:
            raise work.failure


@contextlib.contextmanager
def callers_code() -> Iterator[None]:
    """Run the caller's own callback. If it raises, the library call ends with that exception."""
    try:
        yield
    except (Exception, SystemExit) as error:
        call = current_work.get()
        if not call:
            raise
        while call.outer:
            call = call.outer
        call.failure = call.failure or error
        call.cancel()
        raise Cancelled from None


@contextlib.contextmanager
def on_cancel(wake: Callable[[], object]) -> Iterator[None]:
    """Wrap a blocking wait. Cancelling calls `wake` to end it, and then Cancelled is raised."""
    raise_if_cancelled()
    try:
        with (current_work.get() or Work()).calling(wake):
            yield
    except Exception:
        raise_if_cancelled()
        raise
    raise_if_cancelled()


def raise_if_cancelled() -> None:
    work = current_work.get()
    if work and work.is_cancelled:
        raise Cancelled


def sleep(seconds: float) -> None:
    """As `time.sleep`, until the work is cancelled."""
    alarm: queue.SimpleQueue[None] = queue.SimpleQueue()  # unlike an Event, safe in a handler
    with on_cancel(lambda: alarm.put(None)), contextlib.suppress(queue.Empty):
        alarm.get(timeout=seconds)


K = TypeVar("K", bound=Hashable)
V = TypeVar("V")


class Once(Generic[K, V]):
    """Computes each key's value once, while other threads wait for it. Errors are kept too."""

    def __init__(self) -> None:
        self._locks: dict[K, threading.Lock] = {}
        self._results: dict[K, V | Exception] = {}

    def get(self, key: K, compute: Callable[[], V]) -> V:
        if key not in self._results:
            with self._locks.setdefault(key, threading.Lock()):
                if key not in self._results:
                    try:
                        self._results[key] = compute()
                    except Exception as error:
                        self._results[key] = error
        result = self._results[key]
        if isinstance(result, Exception):
            raise result
        return result


def start_thread(target: Callable[[], object]) -> threading.Thread | None:
    """Start a daemon thread. None if the system allows no more."""
    thread = threading.Thread(target=target, daemon=True)
    try:
        thread.start()
    except RuntimeError:
        return None
    return thread


class Pool:
    """Up to `size` threads that end when the queue is empty.

    Unlike ThreadPoolExecutor's they are daemons, so Ctrl-C doesn't wait for a download. Where no
    more can start it uses fewer, and with none a job runs in the thread that submits it,
    unless the pool's work `is_optional`. Its jobs are cancelled with the work that made it.
    """

    def __init__(self, size: int, *, is_optional: bool = False) -> None:
        self._is_optional = is_optional
        self._size = self._idle = size
        self._jobs: collections.deque[Callable[[], object]] = collections.deque()
        self._lock = threading.Lock()
        self._closed = False
        self._context = contextvars.copy_context()

    def submit(self, job: Callable[[], object], *, is_urgent: bool = False) -> None:
        """Queue a job, which must not raise. If it `is_urgent`, it goes to the front."""
        with self._lock:
            if self._closed:
                return
            self._jobs.insert(0 if is_urgent else len(self._jobs), job)
            if not self._idle:
                return
            self._idle -= 1
        if thread := start_thread(functools.partial(self._context.copy().run, self._work)):
            if work := self._context.get(current_work):
                work.adopt(thread)
            return
        with self._lock:
            has_a_worker = self._idle + 1 < self._size
            if has_a_worker or self._is_optional:
                self._idle += 1
                return
        self._work()

    def _work(self) -> None:
        while True:
            with self._lock:
                if self._closed or not self._jobs:
                    self._idle += 1
                    return
                job = self._jobs.popleft()
            with contextlib.suppress(Cancelled):
                job()

    def close(self) -> None:
        """Drop the jobs that haven't started."""
        self._closed = True


def map_in_threads(function: Callable[[K], V], items: Sequence[K], threads: int) -> list[V]:
    """The result for each item, in order. The first error is raised when all have ended.

    An interrupt cancels the other threads' work.
    """
    results: Once[K, V] = Once()

    def result(item: K) -> V:
        raise_if_cancelled()
        return results.get(item, lambda: function(item))

    def attempt(item: K) -> None:
        with contextlib.suppress(Exception):  # `result` will raise it again
            result(item)

    # This thread is one of the workers, and starts from the other end.
    with cancellable(), contextlib.closing(Pool(threads - 1)) as pool:
        for item in reversed(items):
            pool.submit(functools.partial(attempt, item))
        for item in items:
            attempt(item)
    return list(map(result, items))


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def affordable_workers(bytes_each: int) -> int:
    """How many busy processes the cores and the free memory allow.

    Both count: a Pi Zero 2 has four cores and 512 MB.
    """
    cores = usable_cores()
    with contextlib.suppress(OSError), open("/proc/meminfo") as meminfo:
        for line in meminfo:
            if line.startswith("MemAvailable"):
                free = int(line.split()[1]) * 1024
                return max(1, min(cores, free // 2 // bytes_each))
    return cores


class Latch:
    """An event that happens once, and runs the callbacks that wait for it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._waiting: list[Callable[[], object]] | None = []

    @property
    def is_released(self) -> bool:
        return self._waiting is None

    def then(self, callback: Callable[[], object]) -> None:
        """Run `callback` when it happens, or now if it has."""
        with self._lock:
            if self._waiting is not None:
                self._waiting.append(callback)
                return
        callback()

    def release(self) -> None:
        with self._lock:
            waiting, self._waiting = self._waiting, None
        for callback in waiting or ():
            callback()


# These can't be caught, come from a fault in this very process, or do nothing by default.
_LEFT_ALONE = {
    signal.SIGKILL,
    signal.SIGSTOP,
    signal.SIGSEGV,
    signal.SIGBUS,
    signal.SIGFPE,
    signal.SIGILL,
    signal.SIGCHLD,
    signal.SIGCONT,
    signal.SIGURG,
    signal.SIGWINCH,
    # Whoever gets these is stopped in the middle of a call, which a handler would repeat for ever.
    signal.SIGTTIN,
    signal.SIGTTOU,
}


@contextlib.contextmanager
def uninterrupted(on_delay: Callable[[], object] = lambda: None) -> Iterator[None]:
    """Hold every catchable signal back until the block ends. `on_delay` runs before they act.

    It sets handlers, since a signal that is only blocked would go to another thread. Python allows
    that in the main thread alone; elsewhere the program's own handlers can't interrupt the block.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    caught: list[int] = []
    before: dict[int, Any] = {}
    try:
        for number in map(int, signal.valid_signals() - _LEFT_ALONE):
            if (handler := signal.getsignal(number)) not in (signal.SIG_IGN, None):
                before[number] = handler
                signal.signal(number, lambda number, frame: caught.append(number))
        yield
        if caught:
            on_delay()
    finally:
        with contextlib.ExitStack() as stack:  # one that is restored may raise before the next is
            for number, handler in before.items():
                stack.callback(signal.signal, number, handler)
        for number in dict.fromkeys(caught):
            signal.raise_signal(number)
