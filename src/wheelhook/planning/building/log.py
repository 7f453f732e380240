"""A build's output: kept in a file of limited size, shown as it comes, and cut to what matters."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import itertools
import re
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from wheelhook.model.events import Event, Reporter
from wheelhook.model.text import one_line
from wheelhook.store.threads import Cancelled, start_thread

_HEAD_BYTES = 2**22
_TAIL_BYTES = 2**18
_LINE_WIDTH = 300
_PROGRESS_WIDTH = 100
_LINES_OF_ERROR = 4
_LAST_LINES = 6
# A compiler's, a linker's or a build system's own error. What follows it only passes it on.
_FIRST_ERROR = re.compile(
    r"^\S+:\d+(:\d+)?: (fatal error|error|ERROR):|^CMake Error|^error\[E\d+\]|^configure: error:"
    r"|: (fatal error:|cannot find -l|multiple definition of|undefined reference to)"
)
_NOISE = re.compile(
    r"During handling of the above|The above exception was|Traceback \(most recent"
    r"|ninja: build stopped|A full log can be found|compilation terminated"
    r"|g?make(\[\d+\])?: \*\*\*"
)


class BuildLog:
    """The output of a build's attempts. Past a limit, the file gets only each step's end."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._tail = b""
        self._size = self._skipped = 0
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"")

    def write(self, data: bytes) -> None:
        self._tail = (self._tail + data)[-_TAIL_BYTES:]
        if self._size < _HEAD_BYTES:
            self._append(data)
        else:
            self._skipped += len(data)

    @contextlib.contextmanager
    def step(self) -> Iterator[None]:
        """A command's output, which `tail` then gives."""
        self._tail = b""
        try:
            yield
        finally:
            if left_out := max(self._skipped - _TAIL_BYTES, 0):
                self._append(f"\n[{left_out:,} bytes are left out]\n".encode())
            if self._skipped:
                self._append(self._tail[-self._skipped :])
            self._skipped = 0

    def _append(self, data: bytes) -> None:
        with self.path.open("ab") as file:
            self._size += file.write(data)

    def tail(self) -> str:
        return self._tail.decode(errors="replace")

    @contextlib.contextmanager
    def shown(self, label: str, package: str, reporter: Reporter) -> Iterator[None]:
        """Report the time and the last line every second, for the length of the block."""
        start, is_over = time.monotonic(), threading.Event()

        def tick() -> None:
            with contextlib.suppress(Cancelled):
                for seconds in itertools.count(1):
                    if is_over.wait(start + seconds - time.monotonic()):
                        return
                    reporter.emit(self._progress(label, package, seconds))

        thread = start_thread(functools.partial(contextvars.copy_context().run, tick))
        try:
            yield
        finally:
            is_over.set()
            if thread:
                thread.join()

    def _progress(self, label: str, package: str, seconds: int) -> Event:
        lines = self._tail[-4096:].decode(errors="replace").strip().splitlines()
        line = one_line(lines[-1][:_PROGRESS_WIDTH]) if lines else ""
        message = f"Building {label} ({seconds // 60}:{seconds % 60:02}) {line}".strip()
        return Event("step", one_line(message), package=package, phase="build", seconds=seconds)


def what_matters(log: str) -> tuple[str, str]:
    """The few lines that show why a build failed, and the one among them that is the cause."""
    lines = list(_without_tracebacks(log)) or ["it printed nothing"]
    last = max(len(lines) - _LAST_LINES, 0)
    errors = [number for number, line in enumerate(lines) if _FIRST_ERROR.search(line)]
    if not errors:
        return "\n".join(lines[last:]), lines[-1]
    first = errors[0]
    shown = lines[first : first + _LINES_OF_ERROR]
    if first + _LINES_OF_ERROR < last:
        shown.append("…")
    shown += lines[max(first + _LINES_OF_ERROR, last) :]
    return "\n".join(shown), lines[first]


def _without_tracebacks(log: str) -> Iterator[str]:
    """The lines that say something. Of a traceback, that is only its exception."""
    is_in_traceback = False
    for line in log.expandtabs().splitlines():
        is_in_traceback = line.startswith("Traceback (") or (is_in_traceback and line[:1] == " ")
        if line.strip() and not is_in_traceback and not _NOISE.match(line):
            yield line[:_LINE_WIDTH]
