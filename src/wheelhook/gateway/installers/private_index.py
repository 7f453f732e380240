"""The gateway of one wrapped command, which records what the installer asks for and downloads."""

from __future__ import annotations

import contextlib
import re
import threading
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from packaging.version import Version

from wheelhook.gateway.index.app import Gateway, Observer
from wheelhook.gateway.index.offers import ListingRules, Listings, Offer
from wheelhook.gateway.installers.command import WrappedCommand
from wheelhook.gateway.installers.downloads import Downloads
from wheelhook.gateway.installers.fallbacks import FallbackGuard
from wheelhook.model.errors import (
    InputError,
    RelistedError,
    VetoError,
    WheelhookError,
    reworded,
)
from wheelhook.model.releases import DistFile

if TYPE_CHECKING:
    from wheelhook.api.session import Session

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
        is_foreign = not session.settings.device and command.line.has(
            "--universal", "--python-platform", "--platform"
        )
        self._rules = ListingRules(
            seconds=_LISTING_SECONDS,
            best_only=True,
            every_platform=command.is_project_command or is_foreign,
            steer=command.is_project_command and not is_foreign,
        )
        self._lock = threading.Lock()
        self._by_python: dict[tuple[int, int], Listings] = {}
        self._downloads: dict[Listings, Downloads] = {}
        self._fallbacks = FallbackGuard(command)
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
                )
                listings = Listings(mirror, self._rules)
                if self._rules.steer:
                    listings.note_requirements(self._command.project.requirements())
                self._by_python[python.major, python.minor] = listings
            return self._by_python[python.major, python.minor]

    def app(self, secret: str) -> Gateway:
        """The WSGI app, for paths that start with `secret`."""
        settings = self._session.settings

        def listings_for(prefix: str, user_agent: str) -> Listings:
            if prefix != secret:
                raise InputError("this gateway serves one command only")
            # tox, nox and uv pick their own Pythons, and pip and uv say which in their User-Agent.
            python = _AGENTS_PYTHON.search(user_agent)
            if python and not (settings.device or settings.python_version):
                return self.listings(Version(python[1]))
            return self.listings()

        # Load what the first request needs while the installer starts. An error will recur there.
        with contextlib.suppress(WheelhookError):
            self.listings()
        return Gateway(listings_for, self, hears_of_reuse=True)

    def answered(self, client: str, request: str, status: int) -> None:
        self.was_asked = True

    def failed(self, error: WheelhookError) -> None:
        self.errors[str(error)] = error
        if isinstance(error, RelistedError):
            self.was_relisted = True

    def admit(self, listings: Listings, offer: Offer, *, whole: bool) -> None:
        self._fallbacks.admit(listings, offer, whole=whole)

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
        problems += self._fallbacks.warnings.values()
        apt: set[str] = set()
        is_installed = self._command.installs_where_we_look
        for listings, downloads in self._downloads.items():
            try:
                apt.update(listings.mirror.review(downloads.files(), is_installed=is_installed).apt)
            except VetoError as veto:
                headline = "the plan was vetoed, but the installer had finished by then"
                problems.append(reworded(f"{headline}\n{veto.reasons}", veto))
                status = 1
        return Report(status, problems, tuple(sorted(apt)))

    def _diagnosis(self) -> list[WheelhookError]:
        failures: list[WheelhookError] = []
        for listings in self._by_python.values():
            if listings.asked:
                failures += listings.mirror.failures(listings.asked)
        return failures
