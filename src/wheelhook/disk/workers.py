"""Background threads that never delay an exit, and work that is done once."""

from __future__ import annotations

import collections
import contextlib
import contextvars
import functools
import os
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Generic, TypeVar

from wheelhook.disk.cancelling import Cancelled, cancellable, current_work, raise_if_cancelled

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
    more can start it makes do with fewer, and with none a job runs in the thread that submits it,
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
