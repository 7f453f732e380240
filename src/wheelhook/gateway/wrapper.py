"""Runs one pip, uv or other command behind a gateway of its own."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from wheelhook.formats.older_formats import restore_uv_lock_backup
from wheelhook.gateway import redirect, shims
from wheelhook.gateway.addresses import Addresses
from wheelhook.gateway.command import WrappedCommand
from wheelhook.gateway.private_index import PrivateIndex, Report, open_port
from wheelhook.gateway.server import Server
from wheelhook.gateway.steps import Step, steps_of
from wheelhook.gateway.uv_projects import note_uv_builds, overlay_of, with_wheels
from wheelhook.model.errors import InputError
from wheelhook.model.requirements import Requirements
from wheelhook.store.disk import temporary_folder
from wheelhook.store.threads import uninterrupted

if TYPE_CHECKING:
    from wheelhook.api.mirror import Mirror
    from wheelhook.api.session import Session

_MOST_RUNS = 30
_INTERRUPTED = 128


def run_wrapped(
    session: Session,
    command: WrappedCommand,
    write_output: Callable[[bytes], object],
    note: Callable[[str], object],
    typed: Sequence[str],
) -> Report:
    """Run the command with the gateway as its only index, and report how it ended.

    `typed` are wheelhook's own arguments, for the commands that a script's installers suggest.
    """
    index = PrivateIndex(session, command)
    for lock in command.lock_files():
        restore_uv_lock_backup(lock)
    settings, asked = session.settings, index.requirements
    texts: Mapping[str, str] = {}
    requires_hashes = False
    has_policy = settings.constraint or settings.require_hashes or settings.require_plugin
    names_a_place = any("/" in text for text in asked.packages)
    if asked.files or asked.constraints or has_policy or names_a_place:
        mirror = index.listings().mirror
        _enforce_policy(session, command, mirror)
        texts, requires_hashes = mirror.files, mirror.requires_hashes
    if command.is_installer and command.fetches_files:
        _admit_other_inputs(session, command, index)
    warnings = list(_unapplied_settings(session, command))
    port = open_port(session, texts.values())
    with port.listener, temporary_folder() as scratch:
        copies = redirect.RequirementCopies(texts, scratch)
        addresses = Addresses(port.root, index, copies.originals)
        simple = f"{port.root}/simple"
        variables = redirect.variables_for(command, settings, simple, scratch, copies)
        if not command.is_installer:
            outer = shims.Outer(session.choices, typed)
            variables = shims.with_shims(variables, scratch / "bin", outer)
        steps = steps_of(command, copies, require_hashes=requires_hashes)
        note_uv_builds(command, index, note)
        runner = _StepRunner(command, index, addresses, variables, write_output, note)
        # Last, because its imports hold the GIL and would delay the installer's start.
        with Server(lambda: index.app(port.secret), port.listener):
            index.start()
            for step in steps:
                status = runner.run(step)
                if status:
                    break
        was_asked = index.was_asked or shims.were_used(scratch / "bin")
    if status >= _INTERRUPTED:
        return Report(status, [])
    if not command.is_installer and not was_asked:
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
        variables = dict(os.environ if step.keeps_configuration else self.variables)
        if any(word.flag == "--frozen" for word in step.words):
            variables["UV_LOCKED"] = "0"
        try:
            return self._start(step, variables)
        finally:
            with uninterrupted():
                self.addresses.rewrite_files(self.command.output_files())

    def _run_in_overlay(self, step: Step) -> int:
        command, addresses = self.command, self.addresses

        def to_gateway(lock: str) -> str:
            if step.command == "sync" and command.may_change_lock:
                path = command.project.lock_file()
                lock = with_wheels(lock, path, self.index.listings(), self.note)
            return addresses.to_gateway(lock, pins=bool(redirect.pinned_indexes(command)))

        with overlay_of(command, to_gateway, addresses.to_real) as overlay:
            moved = step._replace(words=list(map(overlay.moved, step.words)))
            return self._start(moved, overlay.variables(self.variables), overlay.of(Path.cwd()))

    def _start(self, step: Step, variables: Mapping[str, str], cwd: Path | None = None) -> int:
        on_output = self._print_real if self.command.prints_addresses else None
        return run_program([*self.command.program, *step.arguments], variables, on_output, cwd)

    def _print_real(self, output: bytes) -> None:
        text = self.addresses.to_real(output.decode(errors="surrogateescape"))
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


def _enforce_policy(session: Session, command: WrappedCommand, mirror: Mirror) -> None:
    """Raise before the command starts, if it would get round the rules, hashes or constraints.

    pip and uv take files from their own caches, from paths and URLs, and from a lock's addresses,
    without asking their index.
    """
    if not command.fetches_files:
        return
    if mirror.requires_hashes and not command.can_require_hashes:
        raise InputError(
            "hashes are required, and this command can't be held to them. "
            "Use `wheelhook install`, `wheelhook pip install` or `wheelhook uv pip install`."
        )
    if session.settings.constraint and command.is_project_command:
        for lock in command.locks_to_install():
            session.mirror(Requirements(files=[lock]))  # which checks the lock's versions
    mirror.admit_unlisted()


def _admit_other_inputs(session: Session, command: WrappedCommand, index: PrivateIndex) -> None:
    for asked in command.other_inputs():
        try:
            session.mirror(asked).admit_unlisted()
        except InputError as error:
            # Otherwise it is a form that only the installer reads, or a fault that it will name.
            if index.listings().mirror.has_own_rules:
                raise InputError(f"a plugin's rules can't be applied here: {error}") from None


def _unapplied_settings(session: Session, command: WrappedCommand) -> Iterator[str]:
    """A warning for each setting that can't be applied to some of the command's files."""
    settings = session.settings
    if settings.override or settings.exclude:
        yield "wheelhook's override and exclude can't be applied here. Use `wheelhook install`"
    takes_lock_as_it_is = command.is_frozen or not command.is_project_command
    if settings.exclude_newer and takes_lock_as_it_is:
        for lock in command.locks_to_install():
            yield f"exclude-newer can't be applied to {lock}, since no index is asked"


_FORWARDED = (
    signal.SIGINT,
    signal.SIGTERM,
    signal.SIGHUP,
    signal.SIGQUIT,
    signal.SIGUSR1,
    signal.SIGUSR2,
)
_FROM_KEYBOARD = (signal.SIGINT, signal.SIGQUIT)


def run_program(
    command: Sequence[str],
    variables: Mapping[str, str],
    on_output: Callable[[bytes], object] | None,
    cwd: Path | None = None,
) -> int:
    """Run the command, and return its exit status as a shell would report it.

    With `on_output`, its stdout goes there when it has ended.
    """
    child: subprocess.Popen[bytes] | None = None
    early: list[int] = []

    def forward(number: int, frame: object) -> None:
        if child is None:
            early.append(number)
        # The terminal sends the keyboard's signals to the child too.
        elif number not in _FROM_KEYBOARD or not _is_in_foreground():
            child.send_signal(number)

    # Before it starts, so that no signal can end us and leave it running.
    handled = [number for number in _FORWARDED if signal.getsignal(number) is not signal.SIG_IGN]
    with contextlib.ExitStack() as stack:
        for number in handled:
            stack.callback(signal.signal, number, signal.signal(number, forward))
        stdout = subprocess.PIPE if on_output else None
        try:
            child = subprocess.Popen(
                command, env=variables, cwd=cwd, stdout=stdout, close_fds=False
            )
        except OSError as error:
            raise InputError(
                f"can't run {command[0]}: {error.strerror}. Install it, or put it on PATH."
            ) from None
        for waiting in early:
            child.send_signal(waiting)
        output, _ = child.communicate()
    if on_output:
        on_output(output)
    return child.returncode if child.returncode >= 0 else 128 - child.returncode


def _is_in_foreground() -> bool:
    for descriptor in 0, 1, 2:
        with contextlib.suppress(OSError):
            return os.tcgetpgrp(descriptor) == os.getpgrp()
    return False
