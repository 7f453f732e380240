"""A standard error for the server, which drops lines rather than fail or block."""

from __future__ import annotations

import collections
import contextlib
import io
import os
import sys
import threading

from wheelhook.store.threads import Pool

_MOST_WAITING = 1000
_FLUSH_SECONDS = 0.2


class LossyLog(io.TextIOBase):
    """Writes to descriptor 2 from a thread of its own. What can't be written is dropped."""

    encoding = "utf-8"

    def __init__(self) -> None:
        # If it was closed from the start, its number may be a client's socket by now.
        self._is_open = sys.__stderr__ is not None
        self._waiting: collections.deque[bytes] = collections.deque(maxlen=_MOST_WAITING)
        self._writer = Pool(1)
        self._is_stuck = False

    def isatty(self) -> bool:
        return self._is_open and os.isatty(2)

    def write(self, text: str) -> int:
        if self._is_open:
            self._waiting.append(str.encode(text, errors="replace"))
        return len(text)

    def flush(self) -> None:
        """Wait a moment for the writing, unless the reader is known to have stopped."""
        if self._is_stuck or not self._waiting:
            return
        drained = threading.Event()
        self._writer.submit(lambda: self._drain(drained))
        if not drained.wait(_FLUSH_SECONDS):
            self._is_stuck = not drained.is_set()

    def _drain(self, drained: threading.Event) -> None:
        while self._waiting:
            with contextlib.suppress(OSError):  # a full disk, or a pipe that nobody reads
                os.write(2, self._waiting.popleft())
        drained.set()
        self._is_stuck = False
