"""The index of one wrapped command: what it offers, what was downloaded, and its address."""

from __future__ import annotations

import contextlib
import hmac
import os
import re
import socket
import threading
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from packaging.version import Version

from wheelhook.gateway.app import Gateway, Observer
from wheelhook.gateway.command import WrappedCommand, static_dependencies
from wheelhook.gateway.offers import ListingRules, Listings, Offer
from wheelhook.gateway.server import KEY_BYTES, kept_key, listen
from wheelhook.model.errors import (
    InputError,
    RelistedError,
    VetoError,
    WheelhookError,
    reworded,
)
from wheelhook.model.explanation import JudgedFile
from wheelhook.model.names import normalise, parse_version
from wheelhook.model.releases import DistFile
from wheelhook.model.urls import is_local, local_path
from wheelhook.store.text import read_text
from wheelhook.store.threads import Once, start_thread

if TYPE_CHECKING:
    from wheelhook.api.mirror import Mirror
    from wheelhook.api.session import Session


class Downloads:
    """The files that an installer took for one device, as far as its requests show."""

    def __init__(self) -> None:
        self._whole: dict[str, JudgedFile] = {}
        self._read: dict[str, dict[str, JudgedFile]] = {}
        self._had_a_copy: set[str] = set()

    def add(self, listed: JudgedFile, *, whole: bool, had_a_copy: bool) -> None:
        name = listed.file.name
        if whole:
            self._whole[name] = listed
        else:
            self._read.setdefault(name, {})[listed.file.filename] = listed
        if had_a_copy:
            self._had_a_copy.add(name)

    def files(self) -> list[JudgedFile]:
        read = {name: list(files.values()) for name, files in self._read.items()}
        # uv installs a wheel from its own cache without asking. If it read about several versions
        # of that project, there is no telling which.
        cached = {
            name: files[0]
            for name, files in read.items()
            if name in self._had_a_copy and len(files) == 1
        }
        if self._whole:
            return list((cached | self._whole).values())
        # An installer that only locks downloads no whole file.
        fresh = {name: files[-1] for name, files in read.items() if name not in self._had_a_copy}
        return list((cached | fresh).values())


# With any of these, the installer is asked for more, or other, than we can see.
_ADDING_FLAGS = ("--group", "--script", "--from", "--with")
_ALTERING_FLAGS = ("--overrides", "--resolution", "--no-deps")
_PIN = re.compile(r'(?m)^name = "(.+)"\nversion = "(.+)"$|^([\w.-]+)(?:\[.*\])?==([\w.!+]+)')


class FallbackGuard:
    """Stops an installer from falling back to a stale version.

    Old versions stay listed, since a requirement may call for one. Make it before the installer
    runs, while its lock is still as the user left it.
    """

    def __init__(self, command: WrappedCommand) -> None:
        self._command = command
        self.locked = _locked_versions(command)

    def sees_all(self, mirror: Mirror) -> bool:
        """Whether it can tell a fallback from a version that was asked for."""
        return self._project_requirements(mirror) is not None

    def admit(self, listings: Listings, offer: Offer) -> None:
        if (offer.file.name, offer.file.version) in self.locked:
            return
        also_asked = self._project_requirements(listings.mirror)
        if also_asked is not None and (stop := listings.stop_for(offer, also_asked)):
            raise stop

    def _project_requirements(self, mirror: Mirror) -> list[str] | None:
        """The requirements of the projects that were given. None if some can't be seen."""
        command, line, project = self._command, self._command.line, self._command.project
        if not command.is_installer or line.command == ("tool", "run"):
            return None
        if line.has(*_ADDING_FLAGS, *_ALTERING_FLAGS):
            return None
        if any(map(command.is_file_we_cannot_read, line.words)):
            return None
        if command.is_project_command:
            paths = project.pyprojects()
            if not paths or project.script() or static_dependencies(paths[0].parent) is None:
                return None
            return project.requirements()
        lines: list[str] = []
        for requirement in mirror.unread:
            if not (requirement.url and is_local(requirement.url)):
                return None
            declared = static_dependencies(Path(local_path(requirement.url)), requirement.extras)
            if declared is None:
                return None
            lines += declared
        return lines


def _locked_versions(command: WrappedCommand) -> set[tuple[str, Version]]:
    """The pins in the lock or the output file that the installer starts from."""
    outputs = [command.folder / name for name in command.line.values("--output")]
    pins = set()
    for path in filter(Path.is_file, [*command.lock_files(), *outputs]):
        with contextlib.suppress(InputError):
            for found in _PIN.finditer(read_text(path)):
                if version := parse_version(found[2] or found[4]):
                    pins.add((normalise(found[1] or found[3]), version))
    return pins


# A program under `run` may live for months, and an outage must not outlast it.
_LISTING_SECONDS = 60
_AGENTS_PYTHON = re.compile(r'"python":\s*"(3\.\d{1,2}\.\d{1,3})')


class Report(NamedTuple):
    """How a wrapped command ended. `problems` are for printing under the installer's own error."""

    status: int
    problems: list[WheelhookError]
    apt: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()


class PrivateIndex(Observer):
    """The listings for each Python that a command installs into, and what it did with them."""

    def __init__(self, session: Session, command: WrappedCommand) -> None:
        self._session, self._command, self._device = session, command, session.device
        self.requirements = command.requirements()
        settings = session.settings
        if (settings.require_hashes or settings.constraint) and command.can_require_hashes:
            files = [*self.requirements.files, *command.locks_to_install()]
            self.requirements = replace(self.requirements, files=files)
        is_for_other_machines = not session.settings.device and command.line.has(
            "--universal", "--python-platform", "--platform"
        )
        self._rules = ListingRules(
            seconds=_LISTING_SECONDS,
            best_only=True,
            every_platform=command.is_project_command or is_for_other_machines,
            yank_unfit=command.is_project_command and not is_for_other_machines,
        )
        self._lock = threading.Lock()
        self._by_python: dict[tuple[int, int], Listings] = {}
        self._downloads: dict[Listings, Downloads] = {}
        self._fallbacks = FallbackGuard(command)
        self._has_looked_ahead: Once[None, None] = Once()
        self.errors: dict[str, WheelhookError] = {}
        self.was_asked = False
        #: Whether a file that was offered has been withdrawn, since the caller last reset this.
        self.was_relisted = False

    def listings(self, python: Version | None = None) -> Listings:
        """The listings for a version of Python: by default, the device's own."""
        python = python or self._device.python
        with self._lock:
            if (python.major, python.minor) not in self._by_python:
                mirror = self._session.mirror(
                    self.requirements,
                    device=self._device.with_python(python),
                    build=self._command.takes_built_wheels,
                    locked=() if self._command.line.has("--upgrade") else self._fallbacks.locked,
                )
                rules = self._rules._replace(yank_stale=not self._fallbacks.sees_all(mirror))
                listings = Listings(mirror, rules)
                if self._rules.yank_unfit:
                    listings.note_requirements(self._command.project.requirements())
                self._by_python[python.major, python.minor] = listings
            return self._by_python[python.major, python.minor]

    def app(self, secret: str) -> Gateway:
        """The WSGI app, for paths that start with `secret`."""
        settings = self._session.settings

        def listings_for(prefix: str, user_agent: str) -> Listings:
            if prefix != secret:
                raise InputError("this gateway serves one command only")
            self._has_looked_ahead.get(None, self._look_ahead)
            # tox, nox and uv pick their own Pythons, and pip and uv say which in their User-Agent.
            python = _AGENTS_PYTHON.search(user_agent)
            if python and not (settings.device or settings.python_version):
                return self.listings(Version(python[1]))
            return self.listings()

        return Gateway(listings_for, self, revalidate=True)

    def start(self) -> None:
        """Prepare for the first request, while the installer starts."""
        start_thread(lambda: self._has_looked_ahead.get(None, self._look_ahead))

    def _look_ahead(self) -> None:
        command = self._command
        with contextlib.suppress(WheelhookError):  # it will recur at a request
            mirror = self.listings().mirror
            if command.is_plain_install and self._fallbacks.sees_all(mirror):
                upgrade = command.line.has("--upgrade")
                mirror.look_ahead(upgrade=upgrade, ignores_installed=bool(command.target()))

    def answered(self, client: str, request: str, status: int) -> None:
        self.was_asked = True

    def failed(self, error: WheelhookError) -> None:
        self.errors[str(error)] = error
        if isinstance(error, RelistedError):
            self.was_relisted = True

    def admit(self, listings: Listings, offer: Offer) -> None:
        self._fallbacks.admit(listings, offer)

    def served(self, listings: Listings, offer: Offer, *, whole: bool, had_a_copy: bool) -> None:
        if not offer.judged.rejected:
            downloads = self._downloads.setdefault(listings, Downloads())
            downloads.add(offer.judged, whole=whole, had_a_copy=had_a_copy)

    def find(self, name: str, key: str, filename: str) -> DistFile | None:
        """The file behind one of the gateway's addresses."""
        asked = [listings for listings in self._by_python.values() if name in listings.asked]
        offers = (listings.find(name, key, filename) for listings in asked or [self.listings()])
        return next((offer.file for offer in offers if offer), None)

    def index_of(self, name: str, file: DistFile | None) -> str:
        """The real index that a lock should name for a project."""
        return self.listings().mirror.index_of(name, file)

    def report(self, status: int) -> Report:
        """Explain the installer's failure, or review what it downloaded."""
        problems = list(self.errors.values())
        if status:
            return Report(status, problems or self._diagnosis())
        apt: set[str] = set()
        is_installed = self._command.installs_to_known_place
        for listings, downloads in self._downloads.items():
            try:
                apt.update(listings.mirror.review(downloads.files(), is_installed=is_installed).apt)
            except VetoError as veto:
                headline = f"{veto.finding}, but the installer had finished by then"
                problems.append(reworded(f"{headline}\n{veto.reasons}", veto))
                status = 1
        return Report(status, problems, tuple(sorted(apt)))

    def _diagnosis(self) -> list[WheelhookError]:
        """Why nothing fits, for each project that the installer asked about."""
        failures: list[WheelhookError] = []
        for listings in self._by_python.values():
            if listings.stale_errors:
                failures += list(listings.stale_errors.values())[:1]  # the rest follow from it
            elif listings.asked:
                failures += listings.mirror.failures(listings.asked)
        return failures


# Below the ports that the kernel hands out by itself.
_PORTS = range(20000, 32000)
# Up to this many commands can run at once, each on a port that it will get again.
_PORTS_TO_TRY = 4
_DECIDING_SETTINGS = """
    index_url extra_index_url package_index find_links folder_index piwheels_url no_piwheels
    torch_url torch_backend no_index plugin recipe config_settings
"""
_SOURCE_OPTION = re.compile(r"(?m)^\s*(?:-[if]|--(?:extra-|no-)?(?:index|find-links|pypi)).*")


class Port(NamedTuple):
    """A listening socket, and the first part of the gateway's paths.

    That is a secret, so that other users of this machine can't reach a private index through us.
    """

    listener: socket.socket
    secret: str

    @property
    def root(self) -> str:
        return f"http://127.0.0.1:{self.listener.getsockname()[1]}/{self.secret}"


def open_port(session: Session, requirements_files: Iterable[str]) -> Port:
    """Start listening, at the same address as last time if the same files would be served.

    pip and uv cache by address, so a new one means downloading everything again. But uv trusts a
    cached wheel by its name alone, so the address must change with the sources.
    `requirements_files` are the texts of the command's own files.
    """
    facts = repr(list(_deciding_facts(session, requirements_files))).encode(errors="replace")
    settings = session.settings
    path = settings.cache_dir / f"gateway-key-{os.geteuid()}"
    key = (not settings.no_cache and kept_key(path)) or os.urandom(KEY_BYTES)
    digest = hmac.digest(key, facts, "sha256")
    first, secret = int.from_bytes(digest[-4:]), f"wheelhook-{digest[:8].hex()}"
    for number in range(first, first + _PORTS_TO_TRY):
        with contextlib.suppress(InputError):  # it is in use
            return Port(listen("127.0.0.1", _PORTS[number % len(_PORTS)]), secret)
    return Port(listen("127.0.0.1", 0), secret)


def _deciding_facts(session: Session, requirements_files: Iterable[str]) -> Iterator[object]:
    """Everything that decides which bytes are served under a file's name."""
    settings = session.settings
    yield session.device.to_json() | {"kernel": ""}
    yield [getattr(settings, name) for name in _DECIDING_SETTINGS.split()]
    yield [plugin.name for plugin in session.plugins() if plugin.enabled]
    lines = [line for text in requirements_files for line in _SOURCE_OPTION.findall(text)]
    yield lines
    # A wheel in a folder is often built again under the same name.
    folders = [local_path(url) for url in settings.find_links if is_local(url)]
    for folder in [*folders, *(re.split(r"[\s=]", line.strip())[-1] for line in lines)]:
        with contextlib.suppress(OSError, ValueError), os.scandir(folder) as entries:
            yield sorted((entry.name, entry.stat().st_mtime_ns) for entry in entries)
