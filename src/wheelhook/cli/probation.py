"""Keeps a change to a tool only if its service stays up and its health check passes."""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import shlex
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Self

from wheelhook.cli import switching, toolbox
from wheelhook.cli.service import Service
from wheelhook.model.errors import InputError, InstallError, UnhealthyError, WheelhookError
from wheelhook.model.events import Event
from wheelhook.store.disk import replace_file

if TYPE_CHECKING:
    from wheelhook.api.session import Session
    from wheelhook.cli.output import Output
    from wheelhook.model.plan import Plan

# While a change is unproven, this file in the venv says what to go back to. So a run that follows
# a power cut finishes the job, though it finds nothing to install.
_RECORD = ".wheelhook-unproven"
HEALTH_SECONDS = 300
# A service that is up may not answer yet, so its health check is repeated for this long.
PATIENT_SECONDS = 20
_SHOWN_BYTES, _SHOWN_LINES = 8000, 20


class Probation:
    """A block that changes a tool, and then calls `prove`.

    `service` is the command that systemd is to run, or True for the usual one.
    """

    def __init__(
        self,
        session: Session,
        output: Output,
        venv: Path,
        service: bool | str = False,
        health: str | None = None,
    ) -> None:
        self._session, self._output, self._venv = session, output, venv
        self._wanted, self._health = service, health
        self._service, self._record = Service(venv.name), venv / _RECORD
        self._is_service = self._is_resumed = self._has_changed = False

    def __enter__(self) -> Self:
        if self._wanted:
            self._service.prepare()
        self._is_service = bool(self._wanted) or self._service.is_enabled
        self._is_resumed = self._record.exists()
        if (self._is_service or self._health) and not self._is_resumed:
            before = {"format": 1, "change": self._changes()[:1], "unit": self._service.unit}
            replace_file(self._record, json.dumps(before).encode())
        return self

    def __exit__(self, *exception: object) -> None:
        if not self._is_resumed and self._record.exists() and not self._unproven_changes():
            self._record.unlink()
        if (former := switching.former(self._venv)) and not any(exception):
            name, changes = self._venv.name, self._session.history()
            if not any(name in change.added and name not in change.removed for change in changes):
                shutil.rmtree(former)  # no rollback reaches as far as the move any more

    def prove(self, plan: Plan, commands: Sequence[str]) -> Service | None:
        """Restart and check the tool, and go back if that fails. Returns its service, if any."""
        if not (self._is_service or self._health):
            self._record.unlink(missing_ok=True)
            return None
        self._has_changed = bool(plan.packages or plan.removed or self._is_resumed)
        try:
            failure = self._failure(commands)
        except WheelhookError:
            self._go_back()
            raise
        if failure:
            cause, _, said = failure.partition("\n")
            lines = [f"{cause}. {self._go_back()}", *(f"  {line}" for line in said.splitlines())]
            if plan.apt:
                lines.append("It may need these system packages, which `install_apt` installs:")
                lines.append(f"  {' '.join(plan.apt)}")
            raise UnhealthyError("\n".join(lines), apt=plan.apt)
        self._record.unlink()
        return self._service if self._is_service else None

    def settle(self) -> None:
        """After a rollback, have the tool's links and its service follow."""
        if failure := self._restore():
            raise UnhealthyError(failure)

    def _failure(self, commands: Sequence[str]) -> str | None:
        if self._wanted:
            if self._wanted is not True or not self._service.unit:
                self._service.write(self._service.unit_for(self._command(commands)))
            self._service.enable()
        since = time.time()
        if self._is_service and (self._wanted or self._has_changed):
            self._output.show_event(Event("step", f"Starting {self._service.name}", is_slow=True))
            if failure := self._service.restart():
                return failure
        if self._health:
            self._output.show_event(Event("step", "Running the health check"))
            deadline = time.monotonic() + (PATIENT_SECONDS if self._is_service else 0)
            while failure := _failure_of(self._health, self._venv):
                if time.monotonic() >= deadline:
                    log = self._service.log(since) if self._is_service else ""
                    return failure + (log and f"The service's log:\n{log}")
                time.sleep(PATIENT_SECONDS / 10)
        return None

    def _command(self, commands: Sequence[str]) -> list[str]:
        """The service's command line, which starts with a program of the tool's venv."""
        name = self._venv.name
        if isinstance(self._wanted, str):
            program, *arguments = shlex.split(self._wanted)
        elif name in commands or len(commands) == 1:
            program, arguments = name if name in commands else commands[0], []
        else:
            program, arguments = "", []
        if not (path := self._venv / "bin" / program).is_file():
            raise InputError(
                f"which command is the service? {name} has {', '.join(commands)}. "
                "Name one with --service-command, and any arguments in the same quotes."
            )
        return [str(path), *arguments]

    def _changes(self) -> list[str]:
        """The venv's changes, newest first, each known by its time."""
        return [change.time.isoformat() for change in self._session.history()]

    def _unproven_changes(self) -> int:
        proven = json.loads(self._record.read_bytes())["change"]
        return len(list(itertools.takewhile(lambda new: new not in proven, self._changes())))

    def _go_back(self) -> str:
        """Undo what is unproven. Returns a sentence on how the tool now stands."""
        unit, count = json.loads(self._record.read_bytes())["unit"], self._unproven_changes()
        is_another_unit = unit != self._service.unit
        if is_another_unit:
            self._service.write(unit) if unit else self._service.remove()
        try:
            for _ in range(count):
                self._session.rollback()
        except InstallError as error:
            return f"The new version stays, since {error}"
        if not (count or is_another_unit):
            self._record.unlink()
            if self._has_changed:
                return "It stays as it is, since its history has no earlier version:"
            return "Nothing had changed:"
        failure = self._restore()
        if not (self._venv / "pyvenv.cfg").exists():
            return f"{self._venv.name} has been removed again:"
        return f"The earlier version is back{', and does not stay up either' if failure else ''}:"

    def _restore(self) -> str | None:
        self._record.unlink(missing_ok=True)
        if any(package.name == self._venv.name for package in self._session.list()):
            toolbox.link_current_commands(self._session, self._venv)
        elif switching.former(self._venv):  # its first install on this Python has been rolled back
            switching.go_back(self._venv)
            with type(self._session)(python=self._venv, user=False) as session:
                toolbox.link_current_commands(session, self._venv)
        else:
            toolbox.remove_tool(self._venv)  # its first install has been rolled back
            return None
        return self._service.restart() if self._service.is_enabled else None


def _failure_of(health: str, venv: Path) -> str | None:
    """Run a health check in a shell that finds the tool's commands. Returns what went wrong."""
    path = os.pathsep.join([str(venv / "bin"), *os.get_exec_path()])
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(
            ["/bin/sh", "-c", health],
            env={**os.environ, "PATH": path},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        try:
            status = process.wait(HEALTH_SECONDS)
            outcome = status and f"failed with status {status}"
        except subprocess.TimeoutExpired:
            outcome = f"did not end in {HEALTH_SECONDS} seconds"
        finally:
            if process.poll() is None:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()
        log.seek(max(os.fstat(log.fileno()).st_size - _SHOWN_BYTES, 0))
        said = log.read().decode(errors="replace").splitlines()[-_SHOWN_LINES:]
    return "\n".join([f"the health check {outcome}", *said, ""]) if outcome else None
