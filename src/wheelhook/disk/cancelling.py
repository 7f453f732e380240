"""Stopping work from another thread, or from a signal handler.

Code that waits says how to wake it, with `on_cancel`. Code that loops calls `raise_if_cancelled`.
"""

from __future__ import annotations

import contextlib
import contextvars
import queue
import threading
import time
from collections.abc import Callable, Iterator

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

    What its pools still do at its end is cancelled. If it was cut short, it waits for them.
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
            was_cut_short = work.is_cancelled
            work.cancel()
            if was_cut_short:
                work.join()


@contextlib.contextmanager
def library_call(session: Work) -> Iterator[None]:
    """The border to the caller, who gets CancelledError, or else what its own callback raised."""
    try:
        with cancellable(is_call=True) as work, session.calling(work.cancel):
            raise_if_cancelled()
            yield
    except Cancelled:
        work.failure = work.failure or CancelledError()
    if work.failure:
        raise work.failure


@contextlib.contextmanager
def callers_code() -> Iterator[None]:
    """A block whose exception ends the library call, and is not taken for ours or a plugin's."""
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
    """A block that waits, and that `wake` ends early. It then raises Cancelled, and no error."""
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
