"""The builds that boards ask a server for: each once, a few at a time, and failures remembered."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING

from wheelhook.model.errors import CancelledError, InstallError, NoFitError, SourceError
from wheelhook.model.explanation import JudgedFile
from wheelhook.store.threads import Calls, Pool, affordable_workers

if TYPE_CHECKING:
    from wheelhook.api.mirror import Mirror

MOST_PENDING = 32
MOST_FAILURES = 256
#: How long a failure is remembered. The network or a full disk may be cured much sooner.
RETRY_SECONDS, TRANSIENT_RETRY_SECONDS = 3600, 60
#: A build that hangs would keep its worker for ever.
MOST_BUILD_SECONDS = 4 * 3600
_BUILD_BYTES = 2**30
_STOP_SECONDS = 5


class Job:
    """One sdist's build for one device."""

    def __init__(self, mirror: Mirror, sdist: JudgedFile) -> None:
        self.mirror, self.sdist = mirror, sdist
        self.label = f"{sdist.file.name} {sdist.file.version} for {mirror.device.name}"
        self.has_started, self.done = False, threading.Event()
        #: When it ended, and when a failure may be tried again, by the monotonic clock.
        self.ended = self.retry_at = 0.0
        #: Why it failed, with its log, fit to show to a board.
        self.failure = ""

    @property
    def state(self) -> str:
        """One line that says how it stands, and what a board's user can do."""
        if not self.done.is_set():
            return f"the server is building {self.label}. Run the command again in a few minutes"
        if not self.failure:
            return f"the server has built {self.label}. Run the command again"
        return f"the server could not build {self.label}: {self.failure.splitlines()[0]}"


class BuildQueue:
    """Runs jobs in threads of its own, so that a job outlasts the client that asked for it."""

    def __init__(self, log: Callable[[str], object]) -> None:
        self._pool, self._log = Pool(affordable_workers(_BUILD_BYTES)), log
        self._calls = Calls()
        self._lock = threading.Lock()
        self._pending: dict[Hashable, Job] = {}
        self._failed: dict[Hashable, Job] = {}

    def known(self, mirror: Mirror, sdist: JudgedFile) -> Job | None:
        """The job that is waiting or running, or else the last one if that failed."""
        key = _key(mirror, sdist)
        with self._lock:
            return self._pending.get(key) or self._failed.get(key)

    def request(self, mirror: Mirror, sdist: JudgedFile) -> Job | None:
        """The job for an sdist, which is started if need be. None if the queue is full."""
        key = _key(mirror, sdist)
        with self._lock:
            if key in self._pending:
                return self._pending[key]
            failed = self._failed.get(key)
            if failed and time.monotonic() < failed.retry_at:
                return failed
            if len(self._pending) >= MOST_PENDING:
                return None
            self._failed.pop(key, None)
            job = self._pending[key] = Job(mirror, sdist)
        self._pool.submit(lambda: self._run(key, job))
        return job

    def _run(self, key: Hashable, job: Job) -> None:
        calls, started = Calls(), time.time() - 1  # a file's time may lag the clock
        timer = threading.Timer(MOST_BUILD_SECONDS, calls.cancel)
        timer.daemon = True
        delay, job.has_started = RETRY_SECONDS, True
        try:
            timer.start()
            with self._calls.running(), calls.running():
                job.mirror.build(job.sdist)
        except Exception as error:
            if isinstance(error, SourceError | InstallError):
                delay = TRANSIENT_RETRY_SECONDS
            if isinstance(error, CancelledError):
                error = NoFitError("it was stopped before it had finished.")
            job.failure = type(error).__name__  # in case the report can't be made either
            job.failure = job.mirror.failure_report(job.sdist, error, started) or job.failure
            self._log(f"error: can't build {job.label}: {error}")
        finally:
            timer.cancel()
            job.ended = time.monotonic()
            job.retry_at = job.ended + delay
            with self._lock:
                del self._pending[key]
                if job.failure:
                    self._failed[key] = job
                if len(self._failed) > MOST_FAILURES:
                    del self._failed[next(iter(self._failed))]
            job.done.set()

    def close(self) -> None:
        """Stop every job, and give those that are running a moment to tidy up."""
        self._pool.close()
        self._calls.cancel()
        deadline = time.monotonic() + _STOP_SECONDS
        for job in list(self._pending.values()):
            if job.has_started:
                job.done.wait(deadline - time.monotonic())


def _key(mirror: Mirror, sdist: JudgedFile) -> Hashable:
    """A device may be asked for under several names, each with a mirror of its own."""
    return mirror.device.name, mirror.device.python_minor, sdist.file.sha256 or sdist.file.url
