"""One line on a terminal that says what is happening."""

from __future__ import annotations

import contextlib
import math
import os
import sys
import threading
import time

from wheelhook.model.events import Event
from wheelhook.model.text import as_clock, in_megabytes
from wheelhook.store.threads import start_thread

_REDRAW_SECONDS = 0.1
_QUIET_SECONDS = 2
_BAR = 20
_CLOCK = 7


class Progress:
    """The current step, with a bar for its downloads, and a clock while nothing else moves.

    Callers hold `lock`. Importing rich would cost a Pi Zero more than a warm install.
    """

    def __init__(self, lock: threading.RLock) -> None:
        self._lock, self._step = lock, ""
        self._downloads: dict[str, tuple[int, int]] = {}
        self._drawn_at, self._step_at = 0.0, time.monotonic()
        self._holder = "", -math.inf
        self._is_over = threading.Event()
        start_thread(self._keep_time)

    def show(self, event: Event) -> None:
        if event.seconds:  # one build at a time has the line, and apt goes before them all
            holder, since = self._holder
            if event.package not in ("", holder) and time.monotonic() - since < _QUIET_SECONDS:
                return
            self._holder = event.package, time.monotonic()
        if event.kind == "step":
            self._step, self._downloads = event.message, {}
            self._step_at = time.monotonic()
        else:
            self._downloads[event.message] = (event.done, max(event.total or 0, event.done))
            if time.monotonic() - self._drawn_at < _REDRAW_SECONDS:
                return
        line = self._step
        if self._downloads:
            line += f" {self._bar()}  {event.message}"
        self._draw(line)

    def clear(self) -> None:
        if self._drawn_at:
            _write("\r\x1b[K")
            self._drawn_at = 0.0

    def end(self) -> None:
        self._is_over.set()
        self.clear()

    def _keep_time(self) -> None:
        while not self._is_over.wait(_QUIET_SECONDS):
            with self._lock, contextlib.suppress(OSError):  # the terminal may be gone
                now = time.monotonic()
                if self._is_over.is_set() or now - self._drawn_at < _QUIET_SECONDS:
                    continue
                if not self._drawn_at:
                    self._draw(self._step)
                # In the margin, with the cursor put back, as ssh may be asking a question.
                _write(f"\x1b7\x1b[{_width() + 2}G{as_clock(now - self._step_at)}\x1b8")

    def _bar(self) -> str:
        done = sum(done for done, _ in self._downloads.values())
        total = sum(total for _, total in self._downloads.values())
        filled = "#" * (_BAR * done // max(total, 1))
        return f"[{filled:{_BAR}}] {in_megabytes(done)} of {in_megabytes(total)}"

    def _draw(self, line: str) -> None:
        _write(f"\r\x1b[K{line[: _width()]}")
        self._drawn_at = time.monotonic()


def _width() -> int:
    """How long a line may be, beside the clock."""
    return max((os.get_terminal_size(sys.stderr.fileno()).columns or 80) - _CLOCK - 1, 1)


def _write(text: str) -> None:
    sys.stderr.write(text)
    sys.stderr.flush()
