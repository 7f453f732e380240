"""A build's log, what to try after each failure, and the error when nothing is left."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import itertools
import os
import re
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from wheelhook.model.build import COMMAND_FAILED, BuildFailure, Remedy
from wheelhook.model.errors import NoFitError, WayOut
from wheelhook.model.events import Event, Reporter
from wheelhook.model.recipe import Recipe, combined
from wheelhook.model.text import one_line
from wheelhook.store.archive import open_zip, refusing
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
    r"|^\S+\.(pyx|pxd|pxi):\d+:\d+: |^(\S*/)?tar( \(child\))?: .*: Cannot "
)
# A build that starts its next stage has got past the errors so far, which were only probes.
_NEXT_STAGE = re.compile(r"running \w+$|building '\S+' (extension|library)|-- Configuring done")
_OWN_ERROR = re.compile(r"(?i)error( in .{1,80} setup command)?: ")
_UNDECLARED = re.compile(r"(?m)^\S+ warning: implicit declaration of function \W(\w+)\W")
_PRINTED_BYTES = re.compile(r"""(?m)^b(['"])(.*\\n.*)\1$""")
_NOISE = re.compile(
    r"During handling of the above|The above exception was|Traceback \(most recent"
    r"|ninja: build stopped|A full log can be found|compilation terminated"
    r"|g?make(\[\d+\])?: \*\*\*"
)


def log_path(folder: str, label: str, device: str) -> Path:
    """Where the last build of some source code for a device has its log."""
    title = re.sub(r"[^\w.]+", "-", f"{os.path.basename(label)} {device}")
    return Path(folder, f"{title[-120:]}.log")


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
    """The few lines that show why a build failed, and the one that ended it. All are whole."""
    said = list(_without_tracebacks(log)) or [("it printed nothing", False)]
    lines = [line for line, _ in said]
    last = max(len(lines) - _LAST_LINES, 0)
    stages = [0, *(number for number, line in enumerate(lines) if _NEXT_STAGE.match(line))]
    errors = [number for number, line in enumerate(lines) if _FIRST_ERROR.search(line)]
    endings = [
        number
        for number, (line, is_exception) in enumerate(said)
        if number >= stages[-1] and (is_exception or _OWN_ERROR.match(line))
    ]
    own = [number for number in endings if not re.search(COMMAND_FAILED, lines[number])]
    cause = (own or endings or [len(lines) - 1])[-1]
    start = min(cause, last)
    # Where jobs run side by side, another may start after the one that fails.
    if errors and (errors[-1] >= stages[-1] or re.search(COMMAND_FAILED, lines[cause])):
        stage = max(number for number in stages if number <= errors[-1])
        start = cause = next(number for number in errors if number >= stage)
    shown = lines[start : start + _LINES_OF_ERROR]
    if start + _LINES_OF_ERROR < last:
        shown.append("…")
    shown += lines[max(start + _LINES_OF_ERROR, last) :]
    return "\n".join(shown), lines[cause]


def _without_tracebacks(log: str) -> Iterator[tuple[str, bool]]:
    """The lines that say something, and whether each is the exception that ends a traceback."""
    # A setup.py may print a command's output as bytes, all in one line.
    log = _PRINTED_BYTES.sub(lambda found: found[2].replace("\\n", "\n").replace("\\'", "'"), log)
    is_in_traceback = False
    for line in log.splitlines():
        was_in_traceback = is_in_traceback
        is_in_traceback = line.startswith("Traceback (") or (is_in_traceback and line[:1] == " ")
        if line.strip() and not is_in_traceback and not _NOISE.match(line):
            yield line, was_in_traceback


def undeclared_calls(log: str, wheel: str) -> str:
    """The log's warnings of undeclared functions that the wheel's code names, worded as errors.

    Before GCC 14 such code compiles, and then fails to import if no library has the function.
    """
    warnings = {found[1].encode(): found[0] for found in _UNDECLARED.finditer(log)}
    if not warnings:
        return ""
    named: set[bytes] = set()
    with refusing(os.path.basename(wheel)), open_zip(wheel) as archive:
        for member in archive.namelist():
            code = archive.read(member) if member.endswith(".so") else b""
            named.update(name for name in warnings if name + b"\0" in code)
    lines = [line for name, line in warnings.items() if name in named]
    return "\n".join(lines).replace(": warning: ", ": error: ")


def _abridged(line: str) -> str:
    """A line to show. Its end stays, where GCC names a warning and Python an exit status."""
    line = line.expandtabs()
    return line if len(line) <= _LINE_WIDTH else f"{line[: _LINE_WIDTH - 81]}…{line[-80:]}"


_MOST_CURES = 8
_MOST_GUESSES = 3
_GENERAL_ADVICE = (
    "If it needs a system package, a variable or older tools, "
    "give it a [recipe.NAME] in wheelhook.toml."
)


class BuildFailedError(NoFitError):
    """A build failed."""


class StepFailedError(BuildFailedError):
    """One step of an attempt failed. `output` is the end of what it printed."""

    def __init__(self, output: str) -> None:
        super().__init__("a step of the build failed")
        self.output = output


class TooNewError(BuildFailedError):
    """A version needs something newer than the system has. `need` says what."""

    def __init__(self, message: str, need: str, advice: Iterable[str] = ()) -> None:
        super().__init__(message, ways_out=map(WayOut, advice))
        self.need = need


class Healing:
    """The remedies that one build is using: every cure so far, and at most one guess."""

    def __init__(self, label: str, log: str, remembered: Sequence[Any] = ()) -> None:
        self._label, self._log = label, log
        self._cures = [Remedy.cure(message, Recipe(**parts)) for message, parts in remembered]
        self._guess: Remedy | None = None
        self._guesses: list[Remedy] = []
        #: The last failure before any guess, and how each guess then failed.
        self._excerpt = ""
        self._failed_guesses: list[str] = []
        self._advice: dict[str, None] = {}

    @property
    def remedies(self) -> list[Remedy]:
        return [*self._cures, self._guess] if self._guess else self._cures

    @property
    def is_guessing(self) -> bool:
        return self._guess is not None

    def applied_to(self, recipe: Recipe) -> Recipe:
        """The user's and the plugins' own recipe, which wins, with the remedies."""
        return combined([recipe, *(remedy.recipe for remedy in self.remedies if remedy.recipe)])

    def to_json(self) -> list[Any]:
        return [
            [remedy.message, build_parts(remedy.recipe)]
            for remedy in self.remedies
            if remedy.recipe
        ]

    def next_after(
        self, failure: BuildFailure, proposed: Sequence[Remedy], missing_apt: Sequence[str] = ()
    ) -> Remedy:
        """Adopt the best of the proposed remedies, or raise BuildFailedError."""
        if self._guess:
            self._failed_guesses.append(
                f"With {self._guess.message}, it failed too: {_abridged(failure.cause)}"
            )
        else:
            self._excerpt, self._advice = failure.excerpt, {}
            self._guesses = [remedy for remedy in proposed if remedy.is_guess][:_MOST_GUESSES]
        for remedy in proposed:
            if not (remedy.recipe or remedy.is_older_version):
                self._advice[remedy.message] = None

        for remedy in proposed:
            is_new_cure = remedy.recipe and not remedy.is_guess and remedy not in self._cures
            if is_new_cure and len(self._cures) < _MOST_CURES:
                self._cures.append(remedy)
                if self._guess:
                    self._failed_guesses.pop()  # the guess goes on, with this cure
                return remedy
        for remedy in proposed:
            if remedy.is_older_version:
                message = self._message(f"It {remedy.message}.")
                raise TooNewError(message, remedy.message, self._advice)
        if not self._guesses:
            ways = map(WayOut, self._advice or [_GENERAL_ADVICE])
            raise BuildFailedError(self._message(), apt=missing_apt, ways_out=ways)
        self._guess = self._guesses.pop(0)
        return self._guess

    def _message(self, *causes: str) -> str:
        lines = [f"building {self._label} failed:"]
        lines += [f"  | {_abridged(line)}" for line in self._excerpt.splitlines()]
        lines += causes
        if self._cures:
            lines.append(f"It was given {'; '.join(cure.message for cure in self._cures)}.")
        lines += [*self._failed_guesses, f"The whole log is {self._log}"]
        return "\n".join(lines)


def build_parts(recipe: Recipe) -> dict[str, Any]:
    """The parts of a recipe that bear on a build, as JSON."""
    keys = "build_packages", "variables", "config_settings", "build_constraints"
    return {key: getattr(recipe, key) for key in keys}
