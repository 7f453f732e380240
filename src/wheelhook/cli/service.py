"""A tool as a systemd service: its unit, and whether it stays up.

Root's tool gets a system unit. Anyone else's gets a user unit, so that no update needs sudo.
"""

from __future__ import annotations

import getpass
import os
import re
import shutil
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path

from wheelhook.formats.config_files import user_folder
from wheelhook.model.errors import InputError, InstallError
from wheelhook.store.disk import replace_file

_HEADING = "# Written by wheelhook, which keeps your edits to any line but ExecStart.\n"
_UNIT = """\
[Unit]
Description={name}
{network}StartLimitIntervalSec=0

[Service]
{start}
WorkingDirectory=~
Environment=PYTHONUNBUFFERED=1
Restart=on-failure
RestartSec=5

[Install]
WantedBy={target}
"""
_NETWORK = "Wants=network-online.target\nAfter=network-online.target\n"
_SYSTEM_UNITS = Path("/etc/systemd/system")
_POLL_SECONDS = 0.5
# A service must stay up for the first of these, and is watched for up to the second while it is
# busy: a small board may spend that long on the import that then fails.
WATCH_SECONDS = 5, 30
_LOG_LINES = 20


class Service:
    """The service of the tool `name`, which may not exist."""

    def __init__(self, name: str) -> None:
        self.name, self._is_system = f"{name}.service", _is_root()
        own = user_folder("XDG_CONFIG_HOME", ".config") / "systemd/user"
        self.path = (_SYSTEM_UNITS if self._is_system else own) / self.name
        self._systemctl = ["systemctl", *([] if self._is_system else ["--user"])]

    @property
    def unit(self) -> str | None:
        """The text of its unit, if wheelhook wrote one."""
        text = self.path.read_text() if self.path.is_file() else ""
        return text if text.startswith(_HEADING) else None

    @property
    def is_enabled(self) -> bool:
        return bool(self.unit) and self._state()["UnitFileState"] == "enabled"

    @property
    def log_command(self) -> list[str]:
        return ["journalctl", "--unit" if self._is_system else "--user-unit", self.name]

    def prepare(self) -> None:
        """Raise unless this service can be ours, and can start at boot."""
        if not shutil.which("systemctl"):
            raise InputError("--service needs systemd, which this machine lacks. Drop it.")
        if not (self._is_system or self.unit):
            # Without it, a user's services run only while that user is logged in.
            _run(["loginctl", "--no-ask-password", "enable-linger"], self._advice())
        other = self._state().get("FragmentPath") or (os.path.lexists(self.path) and self.path)
        if other and not self.unit:
            raise InstallError(
                f"{other} is a service that wheelhook did not write, so nothing has changed. "
                "Remove it, or drop --service and restart it yourself."
            )

    def unit_for(self, command: Sequence[str]) -> str:
        """Its unit, starting this command."""
        start = f"ExecStart={' '.join(map(_quoted, command))}"
        if unit := self.unit:
            return re.sub(r"(?m)^ExecStart=(.*\\\n)*.*", lambda _: start, unit, count=1)
        # A user's manager knows neither of the system's targets.
        network, target = (_NETWORK, "multi-user") if self._is_system else ("", "default")
        fields = {"network": network, "start": start, "target": f"{target}.target"}
        return _HEADING + _UNIT.format(name=self.path.stem, **fields)

    def write(self, unit: str) -> None:
        replace_file(self.path, unit.encode())
        self._control("daemon-reload")

    def enable(self) -> None:
        self._control("enable", "--no-reload", self.name)

    def remove(self) -> None:
        if self.unit:
            self._control("disable", "--now", self.name)
            self.path.unlink()
            self._control("daemon-reload")

    def restart(self) -> str | None:
        """Restart it, and watch it. Returns what went wrong, if it doesn't stay up."""
        since = time.time()
        subprocess.run([*self._systemctl, "restart", self.name], capture_output=True)
        start, state = time.monotonic(), self._state()
        first, is_busy = state, True
        least, most = WATCH_SECONDS
        while state["ActiveState"] == "active" and state["MainPID"] == first["MainPID"]:
            if time.monotonic() - start > (most if is_busy else least):
                return None
            time.sleep(_POLL_SECONDS)
            before, state = state, self._state()
            is_busy = _cpu_seconds(state) - _cpu_seconds(before) > _POLL_SECONDS / 4
        return f"the service {self.name} did not stay up\n{self.log(since)}"

    def log(self, since: float) -> str:
        """The last lines that it has printed since a time."""
        options = [f"--since=@{since:.6f}", f"--lines={_LOG_LINES}", "--output=cat", "--quiet"]
        if not shutil.which("journalctl"):
            return ""
        done = subprocess.run([*self.log_command, *options], capture_output=True)
        return done.stdout.decode(errors="replace")

    def _state(self) -> dict[str, str]:
        names = "ActiveState,MainPID,CPUUsageNSec,FragmentPath,UnitFileState"
        lines = self._control("show", f"--property={names}", self.name).splitlines()
        return dict.fromkeys(names.split(","), "") | dict(
            line.partition("=")[::2] for line in lines
        )

    def _control(self, *arguments: str) -> str:
        return _run([*self._systemctl, *arguments], self._advice())

    def _advice(self) -> str:
        if self._is_system:
            return "A service needs a machine that was started by systemd."
        return (
            "Have systemd run your services from boot, and try again:\n"
            f"  sudo loginctl enable-linger {getpass.getuser()}"
        )


def _is_root() -> bool:
    return os.geteuid() == 0


def _run(command: Sequence[str], advice: str) -> str:
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode:
        raise InstallError(f"{command[0]} failed: {done.stderr.strip()}\n{advice}")
    return done.stdout


def _cpu_seconds(state: dict[str, str]) -> float:
    return int(state["CPUUsageNSec"]) / 1e9 if state["CPUUsageNSec"].isdecimal() else 0


def _quoted(word: str) -> str:
    """One word of a unit's command line, in which systemd expands nothing."""
    escaped = re.sub(r'[\x00-\x1f"\\]', lambda found: f"\\x{ord(found[0]):02x}", word)
    return '"' + escaped.replace("%", "%%").replace("$", "$$") + '"'
