"""Prints results to stdout, and progress, warnings and errors to stderr."""

from __future__ import annotations

import contextlib
import json
import math
import os
import re
import shlex
import sys
import textwrap
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self, TextIO

import click

from wheelhook.formats.flags import json_with_flags, with_flags
from wheelhook.model.events import Event
from wheelhook.model.text import as_clock, counted, in_bytes, printable
from wheelhook.store.threads import start_thread

if TYPE_CHECKING:
    from pathlib import Path

    from wheelhook.model.device import Device
    from wheelhook.model.errors import WheelhookError
    from wheelhook.model.events import Event
    from wheelhook.model.plan import Package, Plan
    from wheelhook.model.settings import Settings
    from wheelhook.toolkit import System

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
        self._shown_build = "", -math.inf
        self._has_ended = threading.Event()
        start_thread(self._draw_clock)

    def show(self, event: Event) -> None:
        if (
            event.seconds
        ):  # the line shows one build at a time, but the system's installer comes first
            package, since = self._shown_build
            if event.package not in ("", package) and time.monotonic() - since < _QUIET_SECONDS:
                return
            self._shown_build = event.package, time.monotonic()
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
        self._has_ended.set()
        self.clear()

    def _draw_clock(self) -> None:
        while not self._has_ended.wait(_QUIET_SECONDS):
            with self._lock, contextlib.suppress(OSError):  # the terminal may be gone
                now = time.monotonic()
                if self._has_ended.is_set() or now - self._drawn_at < _QUIET_SECONDS:
                    continue
                if not self._drawn_at:
                    self._draw(self._step)
                # In the margin, with the cursor put back, as ssh may be asking a question.
                _write(f"\x1b7\x1b[{_width() + 2}G{as_clock(now - self._step_at)}\x1b8")

    def _bar(self) -> str:
        done = sum(done for done, _ in self._downloads.values())
        total = sum(total for _, total in self._downloads.values())
        filled = "#" * (_BAR * done // max(total, 1))
        return f"[{filled:{_BAR}}] {in_bytes(done)} of {in_bytes(total)}"

    def _draw(self, line: str) -> None:
        _write(f"\r\x1b[K{line[: _width()]}")
        self._drawn_at = time.monotonic()


def _width() -> int:
    """How long a line may be, beside the clock."""
    return max((os.get_terminal_size(sys.stderr.fileno()).columns or 80) - _CLOCK - 1, 1)


def _write(text: str) -> None:
    sys.stderr.write(text)
    sys.stderr.flush()


_SECONDS_BETWEEN_LINES = 8
_COMMAND = re.compile(
    r"(?:^ +|(?:run|with|fix|again|log): )"
    r"((?:sudo|apt|wheelhook|python3|export|journalctl|\.|\w+=\S+) .*)"
)
_COLOURS = {"error": "red", "warning": "yellow", "note": "cyan"}


def _labelled(label: str, message: str) -> str:
    prefix = f"{label}:"
    text = _fitted(f"{prefix} {printable(with_flags(message))}", sys.stderr)
    if sys.stderr.isatty() and not os.environ.get("NO_COLOR"):
        return click.style(prefix, fg=_COLOURS[label], bold=True) + text.removeprefix(prefix)
    return text


def _fitted(text: str, stream: TextIO) -> str:
    """The text, wrapped at words if it is for a terminal. A command stays whole, to be pasted."""
    width = os.get_terminal_size(stream.fileno()).columns if stream.isatty() else 0
    lines = []
    for line in text.split("\n"):
        if not width or len(line) <= width:
            lines.append(line)
            continue
        indent = " " * (len(line) - len(line.lstrip(" -")) + 2 * ("- " not in line[:4]))
        found = _COMMAND.search(line)
        words, command = (line[: found.start(1)], found[1]) if found else (line, "")
        lines += textwrap.wrap(
            words, width, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
        )
        lines += [f"  {command}"] if command else []
    return "\n".join(lines)


def _print_json(data: Mapping[str, Any]) -> None:
    click.echo(json.dumps(json_with_flags(data), indent=2))


def show_failure(error: WheelhookError, *, as_json: bool) -> None:
    click.echo(_labelled("error", str(error)), err=True)
    if as_json:
        _print_json({"format": 1, "error": error.to_json()})


class Output:
    """Prints one command's events, result and failure, as its settings ask."""

    #: The session's `system`, which gives the commands that install system packages.
    system_of: Callable[[Device | None], System]

    def __init__(self, *, as_json: bool = False) -> None:
        self.as_json, self._quiet, self._verbose = as_json, False, False
        self._progress: Progress | None = None
        self._lock = threading.RLock()
        self._already_shown: set[Event] | None = None
        self._hides_notes = self._has_ended = False
        self.may_ask = True
        #: What a yes would allow, beside builds: a new venv, and this machine's package manager.
        self.needs_venv = self.can_install_system_packages = False

    def configure(self, settings: Settings) -> None:
        self.as_json, self._quiet, self._verbose = settings.json, settings.quiet, settings.verbose
        self.may_ask = not settings.no_input

    @property
    def is_interactive(self) -> bool:
        """Whether someone is there to answer a question."""
        return self.may_ask and not self.as_json and sys.stdin.isatty() and sys.stderr.isatty()

    def confirm(self, question: str, *, default: bool) -> bool:
        with self.paused():
            return click.confirm(_fitted(printable(question), sys.stderr), default, err=True)

    def share_terminal(self) -> None:
        """Draw no progress, since pip or uv does, and print an event only the first time."""
        self._already_shown = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._has_ended = True  # a download that turned out not to be needed may still report
        self._end_progress()

    @contextlib.contextmanager
    def without_notes(self) -> Iterator[None]:
        """Show only progress, during a dry run whose other events will come again."""
        self._hides_notes = True
        try:
            yield
        finally:
            self._hides_notes = False

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Clear the progress, and keep every other thread off the terminal."""
        with self._lock:
            if self._progress:
                self._progress.clear()
            yield

    def _end_progress(self) -> None:
        with self._lock:
            if self._progress:
                self._progress.end()
            self._progress = None

    def show_event(self, event: Event) -> None:
        with self._lock:
            self._show_event(replace(event, message=with_flags(event.message)))

    def _show_event(self, event: Event) -> None:
        if event.seconds and not (self._can_draw and self._already_shown is None):
            # A long step reports every second. Where that isn't drawn, a few reports become lines.
            if event.seconds % _SECONDS_BETWEEN_LINES:
                return
            event = replace(event, is_slow=True)
        if self._has_ended or (self._hides_notes and event.kind in ("note", "warning")):
            return
        if self._already_shown is not None and event.kind != "detail":
            if event.is_slow and not self._quiet:
                click.echo(event.message, err=True)
            if event.kind in ("step", "download") or event in self._already_shown:
                return
            self._already_shown.add(event)
        if event.kind in ("step", "download"):
            self._show_progress(event)
        elif event.kind == "detail":
            if self._verbose and not event.phase:
                click.echo(event.message, err=True)
        elif event.kind == "warning" or not self._quiet:
            self.tell(event.kind, event.message)

    @property
    def _can_draw(self) -> bool:
        can_draw = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
        return can_draw and not (self._quiet or self._verbose)

    def _show_progress(self, event: Event) -> None:
        if self._can_draw:
            if event.is_slow:  # several builds may be under way, so each keeps its line
                with self.paused():
                    click.echo(event.message, err=True)

            self._progress = self._progress or Progress(self._lock)
            if not event.is_slow:
                self._progress.show(event)
        elif event.kind == "step" and (self._verbose or (event.is_slow and not self._quiet)):
            click.echo(event.message, err=True)

    def tell(self, label: str, message: str) -> None:
        with self.paused():
            click.echo(_labelled(label, message), err=True)

    def note(self, message: str) -> None:
        if not self._quiet:
            self.tell("note", message)

    def fail(self, error: WheelhookError) -> None:
        self._end_progress()
        show_failure(error, as_json=self.as_json)

    def result(
        self,
        data: Mapping[str, Any],
        lines: list[str],
        *,
        always: bool = False,
        verbatim: bool = False,
    ) -> None:
        """Print the command's result.

        With `always`, --quiet doesn't hide it. Lines that are `verbatim` hold a package's own text,
        which must not be taken for our settings' names.
        """
        self._end_progress()
        if self.as_json:
            _print_json(data)
        elif lines and (always or not self._quiet):
            text = "\n".join(lines)
            click.echo(
                printable(text) if verbatim else _fitted(printable(with_flags(text)), sys.stdout)
            )

    def plan(self, plan: Plan, *, dry_run: bool = False) -> None:
        self.result(plan.to_json(), self.plan_lines(plan, dry_run=dry_run))
        self.apt(plan.apt, plan.device)

    def plan_lines(self, plan: Plan, *, dry_run: bool) -> list[str]:
        rows = [(name, f" - {name} {version}") for name, version in plan.removed.items()]
        labels = {package.name: f"{package.name} {package.version}" for package in plan.packages}
        width = max(map(len, labels.values()), default=0)
        for package in plan.packages:
            label = labels[package.name].ljust(width)
            rows.append((package.name, f" + {label}  {package.file.source}, {_kind(package)}"))
        rows.sort(key=lambda row: row[0])
        sizes = [f"Size: {size_of(plan)}"] if plan.size else []
        return [_summary(plan, dry_run), *(line for _, line in rows), *sizes]

    def whereabouts(self, venv: Path | None, plan: Plan, *, is_new: bool = False) -> None:
        """Say where the packages are, unless that is the active venv."""
        active = os.environ.get("VIRTUAL_ENV")
        is_active = venv and active and os.path.realpath(active) == os.path.realpath(venv)
        if venv and not is_active and (is_new or plan.packages or plan.unchanged):
            near = os.path.relpath(venv)
            script = shlex.quote(f"{venv if near.startswith('..') else near}/bin/activate")
            place = f"made {venv}" if is_new else f"the packages are in {venv}, which isn't active"
            self.note(f"{place}. Use it with: . {script}")

    def apt(
        self, packages: tuple[str, ...], device: Device | None = None, *, to_stderr: bool = False
    ) -> None:
        if packages:
            self._end_progress()
            system = self.system_of(device)
            step = "run:\n  " if system.name else ""
            lines = f"These wheels need system libraries. On the device, {step}"
            lines += system.install_command(packages)
            click.echo(lines, err=to_stderr or self.as_json or self._quiet)


def _summary(plan: Plan, dry_run: bool) -> str:
    parts = []
    if plan.packages:
        verb = "would install" if dry_run else "installed"
        parts.append(f"{verb} {counted(len(plan.packages), 'package')} for {plan.device}")
    gone = plan.removed.keys() - {package.name for package in plan.packages}
    if gone:
        parts.append(f"{'would remove' if dry_run else 'removed'} {counted(len(gone), 'package')}")
    if not parts:
        return f"Nothing to change: {counted(len(plan.unchanged), 'package')} already installed"
    summary = ", ".join(parts)
    return summary[0].upper() + summary[1:]


def size_of(plan: Plan) -> str:
    return f"{in_bytes(plan.size)} as downloads, {in_bytes(plan.installed_size)} installed"


def _kind(package: Package) -> str:
    file = package.file
    if not file.is_wheel:
        return f"built by {package.built.get('by')}" if package.built else "built here"
    return file.platforms[0] if file.is_native else "pure"
