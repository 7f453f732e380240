"""Results to stdout; progress, warnings and errors to stderr."""

from __future__ import annotations

import contextlib
import json
import os
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import click

from wheelhook.formats.flags import json_with_flags, with_flags
from wheelhook.model.text import counted, printable

if TYPE_CHECKING:
    from pathlib import Path

    from wheelhook.cli.progress import Progress
    from wheelhook.model.device import Device
    from wheelhook.model.errors import WheelhookError
    from wheelhook.model.events import Event
    from wheelhook.model.plan import Package, Plan
    from wheelhook.model.settings import Settings
    from wheelhook.toolkit import System

_SECONDS_A_LINE = 8
_COLOURS = {"error": "red", "warning": "yellow", "note": "cyan"}


def _labelled(label: str, message: str) -> str:
    prefix = f"{label}:"
    if sys.stderr.isatty() and not os.environ.get("NO_COLOR"):
        prefix = click.style(prefix, fg=_COLOURS[label], bold=True)
    return f"{prefix} {printable(with_flags(message))}"


def _print_json(data: Mapping[str, Any]) -> None:
    click.echo(json.dumps(json_with_flags(data), indent=2))


def show_failure(error: WheelhookError, *, as_json: bool) -> None:
    click.echo(_labelled("error", str(error)), err=True)
    if as_json:
        _print_json({"format": 1, "error": error.to_json()})


class Output:
    """Prints one command's events, result and failure, as its settings ask."""

    #: The session's `system`, which words the commands that install system packages.
    system_of: Callable[[Device | None], System]

    def __init__(self, *, as_json: bool = False) -> None:
        self.as_json, self._quiet, self._verbose = as_json, False, False
        self._progress: Progress | None = None
        self._lock = threading.RLock()
        self._said: set[Event] | None = None
        self._is_hushed = self._is_over = False
        self.may_ask = True

    def configure(self, settings: Settings) -> None:
        self.as_json, self._quiet, self._verbose = settings.json, settings.quiet, settings.verbose
        self.may_ask = not settings.no_input

    @property
    def may_offer(self) -> bool:
        """Whether a failure may be followed by an offer to run another command."""
        return self.may_ask and not self.as_json

    def share_terminal(self) -> None:
        """Leave progress to another program, and print each event once: requests repeat them."""
        self._said = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._is_over = True  # a download that lost the race may still report
        self._end_progress()

    @contextlib.contextmanager
    def hushed(self) -> Iterator[None]:
        """Show only progress, during a dry run whose other events will come again."""
        self._is_hushed = True
        try:
            yield
        finally:
            self._is_hushed = False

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
        if event.seconds and not (self._draws and self._said is None):
            # A long step reports every second. Where that isn't drawn, a few reports become lines.
            if event.seconds % _SECONDS_A_LINE:
                return
            event = replace(event, is_slow=True)
        if self._is_over or (self._is_hushed and event.kind in ("note", "warning")):
            return
        if self._said is not None and event.kind != "detail":
            if event.is_slow and not self._quiet:
                click.echo(event.message, err=True)
            if event.kind in ("step", "download") or event in self._said:
                return
            self._said.add(event)
        if event.kind in ("step", "download"):
            self._show_progress(event)
        elif event.kind == "detail":
            if self._verbose and not event.phase:
                click.echo(event.message, err=True)
        elif event.kind == "warning" or not self._quiet:
            self.tell(event.kind, event.message)

    @property
    def _draws(self) -> bool:
        can_draw = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
        return can_draw and not (self._quiet or self._verbose)

    def _show_progress(self, event: Event) -> None:
        if self._draws:
            if event.is_slow:  # several builds may be under way, so each keeps its line
                with self.paused():
                    click.echo(event.message, err=True)
            from wheelhook.cli.progress import Progress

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
            click.echo(printable(text if verbatim else with_flags(text)))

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
        return [_summary(plan, dry_run), *(line for _, line in rows)]

    def new_venv(self, venv: Path | None) -> None:
        if venv:
            self.note(f"made {venv}. Use it with: . {venv.name}/bin/activate")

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


def _kind(package: Package) -> str:
    file = package.file
    if not file.is_wheel:
        return f"built by {package.built.get('by')}" if package.built else "built here"
    return file.platforms[0] if file.is_native else "pure"
