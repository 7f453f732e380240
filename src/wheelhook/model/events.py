"""Progress, as values handed to a callback."""

from __future__ import annotations

import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from wheelhook.model.text import printable
from wheelhook.model.verdict import Effect, Verdict


@dataclass(frozen=True)
class Event:
    """Something that an operation is doing, or has to say.

    `done` and `total` say how far the `package` is in its `phase`. For a "download" they count
    bytes, and `message` is the file's name. In the phase "plan", `total` is how many packages will
    change, and each of them ends with an event in the phase "done".

    A step that `is_slow` may take minutes, so it deserves a line even where no progress is drawn.
    """

    kind: Literal["step", "download", "note", "warning", "detail"]
    message: str
    done: int = 0
    total: int | None = None
    is_slow: bool = False
    #: The project that it is about, what is being done to that, and for how long so far.
    package: str = ""
    phase: str = ""
    seconds: int = 0


class Reporter:
    """Passes one operation's events on, one at a time, and keeps its warnings."""

    def __init__(self, callback: Callable[[Event], object] | None = None) -> None:
        self._callback = callback
        self._lock = threading.RLock()
        self._told: dict[Verdict, None] = {}

    @property
    def warnings(self) -> tuple[Verdict, ...]:
        return tuple(self._told)

    def emit(self, event: Event) -> None:
        if self._callback:
            with self._lock:
                self._callback(event)

    def step(
        self, message: str, *, is_slow: bool = False, package: str = "", phase: str = ""
    ) -> None:
        self.emit(Event("step", printable(message), is_slow=is_slow, package=package, phase=phase))

    def progress(self, package: str, phase: str, done: int = 0, total: int | None = None) -> None:
        """Report how far one package has come, within the current step."""
        message = printable(f"{phase} {package}")
        self.emit(Event("detail", message, done, total, package=package, phase=phase))

    def detail(self, message: str) -> None:
        self.emit(Event("detail", printable(message)))

    def tell(self, verdict: Verdict) -> None:
        """Report a note or a warning, once however often it comes up."""
        with self._lock:
            if verdict not in self._told:
                self._told[verdict] = None
                self.emit(
                    Event("note" if verdict.effect is Effect.NOTE else "warning", verdict.message)
                )

    def warn(self, rule: str, message: str) -> None:
        self.tell(Verdict.warn(rule, message))
