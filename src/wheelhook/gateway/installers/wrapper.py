"""Runs one pip, uv or other command behind a gateway of its own."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from wheelhook.formats.older_formats import restore_uv_lock_backup
from wheelhook.gateway.index.server import Server
from wheelhook.gateway.installers import missing_wheels, policy, redirect
from wheelhook.gateway.installers.addresses import Addresses
from wheelhook.gateway.installers.command import WrappedCommand
from wheelhook.gateway.installers.overlay import overlay_of
from wheelhook.gateway.installers.port import open_port
from wheelhook.gateway.installers.private_index import PrivateIndex, Report
from wheelhook.gateway.installers.process import run_program
from wheelhook.gateway.installers.steps import Step, steps_of
from wheelhook.store.disk import temporary_folder
from wheelhook.store.threads import uninterrupted

if TYPE_CHECKING:
    from wheelhook.api.session import Session

_MOST_RUNS = 30
_INTERRUPTED = 128


def run_wrapped(
    session: Session,
    command: WrappedCommand,
    write_output: Callable[[bytes], object],
    note: Callable[[str], object],
) -> Report:
    """Run the command with the gateway as its only index, and report how it ended."""
    index = PrivateIndex(session, command)
    for lock in command.lock_files():
        restore_uv_lock_backup(lock)
    settings, asked = session.settings, index.requirements
    texts: Mapping[str, str] = {}
    requires_hashes = False
    has_policy = settings.constraint or settings.require_hashes or settings.require_plugin
    if asked.files or asked.constraints or has_policy:
        mirror = index.listings().mirror
        policy.refuse_breaches(session, command, mirror)
        texts, requires_hashes = mirror.files, mirror.requires_hashes
    warnings = list(policy.unchecked(session, command))
    port = open_port(session, texts.values())
    with port.listener, temporary_folder() as scratch:
        copies = redirect.RequirementCopies(texts, scratch)
        addresses = Addresses(port.root, index, copies.originals)
        simple = f"{port.root}/simple"
        variables = redirect.variables_for(command, settings, simple, scratch, copies)
        steps = steps_of(command, copies, require_hashes=requires_hashes)
        missing_wheels.tell_of_builds(command, index, note)
        runner = _StepRunner(command, index, addresses, variables, write_output, note)
        # Last, because its imports hold the GIL and would delay the installer's start.
        with Server(lambda: index.app(port.secret), port.listener):
            for step in steps:
                status = runner.run(step)
                if status:
                    break
    if status >= _INTERRUPTED:
        return Report(status, [])
    if not command.is_installer and not index.was_asked:
        warnings.append(_never_asked(command))
    return index.report(status)._replace(warnings=tuple(warnings))


@dataclass(frozen=True)
class _StepRunner:
    """Runs a command's steps, and takes the gateway's addresses out of what they write."""

    command: WrappedCommand
    index: PrivateIndex
    addresses: Addresses
    variables: Mapping[str, str]
    write_output: Callable[[bytes], object]
    note: Callable[[str], object]

    def run(self, step: Step) -> int:
        """Run a step, and again for as long as it fails only because a listing has changed."""
        index = self.index
        for _ in range(_MOST_RUNS):
            index.was_relisted = False
            status = self._run_in_overlay(step) if step.is_in_overlay else self._run_here(step)
            if not (step.is_repeatable and index.was_relisted and 0 < status < _INTERRUPTED):
                break
            cause = next(reversed(index.errors), "")
            self.note(f"{cause} Starting {self.command.program[-1]} again.")
            index.errors.clear()
        return status

    def _run_here(self, step: Step) -> int:
        variables = dict(self.variables)
        if any(word.flag == "--frozen" for word in step.words):
            variables["UV_LOCKED"] = "0"
        try:
            return self._start(step, variables)
        finally:
            with uninterrupted():
                self.addresses.make_real(self.command.output_files())

    def _run_in_overlay(self, step: Step) -> int:
        command, addresses = self.command, self.addresses

        def to_local(lock: str) -> str:
            if step.command == "sync" and command.may_change_lock:
                path = command.project.lock_file()
                lock = missing_wheels.with_wheels(lock, path, self.index.listings(), self.note)
            return addresses.made_local(lock, pins=bool(redirect.pinned_indexes(command)))

        with overlay_of(command, to_local, addresses.made_real) as overlay:
            moved = step._replace(words=list(map(overlay.moved, step.words)))
            return self._start(moved, overlay.variables(self.variables), overlay.of(Path.cwd()))

    def _start(self, step: Step, variables: Mapping[str, str], cwd: Path | None = None) -> int:
        on_output = self._print_real if self.command.prints_addresses else None
        return run_program([*self.command.program, *step.arguments], variables, on_output, cwd)

    def _print_real(self, output: bytes) -> None:
        text = self.addresses.made_real(output.decode(errors="surrogateescape"))
        self.write_output(text.encode(errors="surrogateescape"))


def _never_asked(command: WrappedCommand) -> str:
    """A warning for a program that made no request of the gateway."""
    names = [os.path.basename(word) for word in [*command.program, *command.arguments[:2]]]
    cause = f"{names[0]} never asked wheelhook for a package, so it made none of its choices."
    if any("poetry" in name for name in names):
        return f"{cause} Poetry ignores pip's settings. Use `wheelhook install -r poetry.lock`."
    return (
        f"{cause} If it installed any, it doesn't use pip or uv with this environment's variables. "
        "Give its lock or requirements to `wheelhook install -r`."
    )
