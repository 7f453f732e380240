"""Keeps an installer from settling for a stale version."""

from __future__ import annotations

import contextlib
import re
from pathlib import Path

from packaging.version import Version

from wheelhook.gateway.index.offers import Listings, Offer, stale_warning
from wheelhook.gateway.installers.command import WrappedCommand
from wheelhook.gateway.installers.project import static_dependencies
from wheelhook.model.errors import InputError, NoFitError
from wheelhook.model.names import normalise, parse_version
from wheelhook.model.urls import is_local, local_path
from wheelhook.store.text import read_text

# With any of these, the installer is asked for more, or other, than we can see.
_ADDING_FLAGS = ("--group", "--script", "--from", "--with")
_ALTERING_FLAGS = ("--overrides", "--resolution", "--no-deps")
_PIN = re.compile(r'(?m)^name = "(.+)"\nversion = "(.+)"$|^([\w.-]+)(?:\[.*\])?==([\w.!+]+)')


class FallbackGuard:
    """Refuses a stale file where we can see all that the installer was asked for, and else warns.

    Old versions stay listed, since a requirement may call for one. Make it before the installer
    runs, while its lock is still as the user left it.
    """

    def __init__(self, command: WrappedCommand) -> None:
        self._command = command
        self._locked = _locked_versions(command)
        self.warnings: dict[str, NoFitError] = {}

    def admit(self, listings: Listings, offer: Offer, *, whole: bool) -> None:
        file = offer.file
        if (file.name, file.version) in self._locked:
            return
        also_asked = self._also_asked(listings)
        stop = listings.stop_for(offer, also_asked or ())
        if stop and also_asked is not None:
            raise stop
        # An installer that only locks downloads no whole file.
        if stop and (whole or self._command.is_project_command):
            self.warnings[file.name] = stale_warning(offer, stop)

    def _also_asked(self, listings: Listings) -> list[str] | None:
        """The requirements of the projects that were given. None if some can't be seen."""
        command, line, project = self._command, self._command.line, self._command.project
        if not command.is_installer or line.command == ("tool", "run"):
            return None
        if line.has(*_ADDING_FLAGS, *_ALTERING_FLAGS):
            return None
        if any(map(command.is_unread_file, line.words)):
            return None
        if command.is_project_command:
            paths = project.pyprojects()
            if not paths or project.script() or static_dependencies(paths[0].parent) is None:
                return None
            return project.requirements()
        lines: list[str] = []
        for requirement in listings.mirror.unread:
            if not (requirement.url and is_local(requirement.url)):
                return None
            declared = static_dependencies(Path(local_path(requirement.url)), requirement.extras)
            if declared is None:
                return None
            lines += declared
        return lines


def _locked_versions(command: WrappedCommand) -> set[tuple[str, Version | None]]:
    """The pins in the lock or the output file that the installer starts from."""
    outputs = [command.folder / name for name in command.line.values("--output")]
    pins = set()
    for path in filter(Path.is_file, [*command.lock_files(), *outputs]):
        with contextlib.suppress(InputError):
            for found in _PIN.finditer(read_text(path)):
                pins.add((normalise(found[1] or found[3]), parse_version(found[2] or found[4])))
    return pins
