"""Decides which of a project's files an installer is shown, and remembers them."""

from __future__ import annotations

import collections
import contextlib
import functools
import hashlib
import math
import threading
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

from packaging.version import Version

from wheelhook.model.errors import (
    Cause,
    InputError,
    NoFitError,
    RelistedError,
)
from wheelhook.model.explanation import JudgedFile, JudgedRelease
from wheelhook.model.releases import DistFile
from wheelhook.model.requirements import Requirement
from wheelhook.model.wheel import Metadata
from wheelhook.store.threads import Once

if TYPE_CHECKING:
    from wheelhook.api.mirror import Mirror


# How many files can be found by their address without another lookup.
_MOST_FOUND = 4096
# The first files on a page, which its reader is about to ask for.
_FIRST_FILES = 3
# Finding stale versions takes a resolve, so the answer lasts longer than a listing.
_STALE_SECONDS, _MOST_STALE = 600, 256


class Offer(NamedTuple):
    """A file on a project's page. `yanked` is the reason, True without one, or False."""

    judged: JudgedFile
    yanked: bool | str
    released: datetime | None = None
    is_private: bool = False

    @property
    def file(self) -> DistFile:
        return self.judged.file

    @property
    def key(self) -> str:
        """The part of its address that tells it from other files of the same name."""
        return self.file.sha256 or key_of_url(self.file.url)


def key_of_url(url: str) -> str:
    """The key of a file whose source lists no SHA-256."""
    return hashlib.sha256(url.encode()).hexdigest()


def _reasons(name: str, stale: Iterable[Version], cause: str) -> Mapping[Version, str]:
    return {
        version: f"wheelhook: it is stale, and {cause}. To take it, pin {name}=={version}"
        for version in stale
    }


class ListingRules(NamedTuple):
    """What an installer is shown, and for how long."""

    #: How long a listing is reused.
    seconds: float
    #: How many projects' listings are kept, if not all.
    most_projects: int | None = None
    #: One file per version.
    best_only: bool = False
    #: Other machines' files too, for a universal lock.
    every_platform: bool = False
    #: Mark as yanked the versions that the device can't have, so that uv prefers those it can.
    yank_unfit: bool = False
    #: Mark stale versions as yanked, so that only a pin gets one. For requirements we can't see.
    yank_stale: bool = False
    #: Mark as private what the server's owner needs a login for.
    mark_private: bool = False


class _Lookup:
    """One lookup of a project's offers. Clients that ask at the same moment share it."""

    def __init__(self, earlier: list[Offer]) -> None:
        #: The previous lookup's offers, until this one has finished; then its own.
        self.earlier = earlier
        self.since = time.monotonic()
        self.offers: Once[None, list[Offer] | None] = Once()
        self.is_invalid = False
        self.stops: dict[Version, NoFitError | None] = {}


class Listings:
    """The pages of the index for one device, cached for a short while."""

    def __init__(self, mirror: Mirror, rules: ListingRules) -> None:
        self.mirror, self._rules = mirror, rules
        self._lookups: collections.OrderedDict[str, _Lookup] = collections.OrderedDict()
        self._lock = threading.Lock()
        self._needed_here: dict[str, bool] = {}
        self._found: collections.OrderedDict[tuple[str, str], Offer] = collections.OrderedDict()
        self._stale = functools.lru_cache(_MOST_STALE)(self._find_stale)
        #: The projects whose pages are private.
        self.private: set[str] = set()
        #: By project, the error that explains why its old versions are yanked.
        self.stale_errors: dict[str, NoFitError] = {}

    @property
    def asked(self) -> list[str]:
        """The projects that the installer has asked about."""
        return list(self._lookups)

    def offers(
        self, name: str, *, allow_stale: bool = False, after: float = -math.inf
    ) -> list[Offer] | None:
        """A project's page, or None if no source has it. It is listed `after` that moment."""
        lookup = self._lookup(name, allow_stale, after)
        try:
            offers = lookup.offers.get(None, lambda: self._list(name))
        except Exception:
            lookup.is_invalid = True  # the next client gets a try of its own
            raise
        if not lookup.is_invalid:
            lookup.earlier = offers or []
            self._remember(lookup.earlier[:_FIRST_FILES])
        return offers

    def _lookup(self, name: str, allow_stale: bool, after: float = -math.inf) -> _Lookup:
        seconds, most = self._rules.seconds, self._rules.most_projects
        with self._lock:
            lookup = self._lookups.pop(name, None)
            if (
                lookup is None
                or lookup.is_invalid
                or lookup.since < after
                or (time.monotonic() - lookup.since >= seconds and not allow_stale)
            ):
                lookup = _Lookup(lookup.earlier if lookup else [])
            self._lookups[name] = lookup
            if most is not None and len(self._lookups) > most:
                self._lookups.popitem(last=False)
        return lookup

    def find(self, name: str, key: str, filename: str) -> Offer | None:
        """The offer behind an address.

        Only what a source listed is found: this is no open proxy. What was found or listed before
        doesn't wait for a lookup that is under way.
        """
        with self._lock:
            offer = self._found.get((key, filename))
            earlier = self._lookups[name].earlier if name in self._lookups else []

        def among(offers: list[Offer] | None) -> Offer | None:
            for offer in offers or ():
                if offer.key == key and offer.file.filename == filename:
                    return offer
            return None

        offer = (
            offer
            or among(earlier)
            or among(self.offers(name, allow_stale=True))
            or among(self.offers(name))
        )
        self._remember([offer] if offer else [])
        return offer

    def _remember(self, offers: Iterable[Offer]) -> None:
        with self._lock:
            for offer in offers:
                self._found[offer.key, offer.file.filename] = offer
                self._found.move_to_end((offer.key, offer.file.filename))
            while len(self._found) > _MOST_FOUND:
                self._found.popitem(last=False)

    def open(self, offer: Offer) -> BinaryIO:
        """The verified file."""
        with self._forgetting_if_withdrawn(offer):
            return self.mirror.open(offer.judged)

    def metadata(self, offer: Offer) -> bytes:
        """The METADATA of a verified wheel."""
        with self._forgetting_if_withdrawn(offer):
            metadata = self.mirror.fetch(offer.judged).metadata or b""
        if self._rules.yank_unfit:
            lines = Metadata.parse(metadata.decode(errors="replace")).get_all("Requires-Dist")
            self.note_requirements(lines, needed=self._needed_here.get(offer.file.name, True))
        return metadata

    @contextlib.contextmanager
    def _forgetting_if_withdrawn(self, offer: Offer) -> Iterator[None]:
        try:
            # Reading another platform's file locks its version, so the device's must pass too.
            if offer.judged.rejected and (ours := self._device_file_of_same_version(offer)):
                self.mirror.fetch(ours.judged)
            yield
        except RelistedError:
            lookup = self._lookup(offer.file.name, allow_stale=True)
            with self._lock:
                lookup.is_invalid, lookup.earlier = True, []
                self._found.clear()
            raise

    def stop_for(self, offer: Offer, also_asked: Sequence[str] = ()) -> NoFitError | None:
        """The error that an install would give instead of a stale offer. See `Mirror.stop_for`."""
        lookup = self._lookup(offer.file.name, allow_stale=True)
        if offer.file.version not in lookup.stops:
            lookup.stops[offer.file.version] = self.mirror.stop_for(offer.judged, also_asked)
        return lookup.stops[offer.file.version]

    def _device_file_of_same_version(self, foreign: Offer) -> Offer | None:
        for offer in self.offers(foreign.file.name, allow_stale=True) or ():
            if offer.file.version == foreign.file.version and not offer.judged.rejected:
                return offer
        return None

    def note_requirements(self, lines: Iterable[str], *, needed: bool = True) -> None:
        """Learn which projects this device needs. `yank_unfit` applies only to those."""
        for line in lines:
            try:
                requirement = Requirement.parse(line)
                is_optional = "extra" in str(requirement.marker)
                applies = is_optional or requirement.applies(self.mirror.device)
            except (ValueError, InputError):
                continue
            if needed and applies:
                self._needed_here[requirement.name] = True
            else:
                self._needed_here.setdefault(requirement.name, False)

    def _list(self, name: str) -> list[Offer] | None:
        releases = self.mirror.listing(name)
        if releases is None:
            return None
        has_any = any(judged.accepted for judged in releases)
        yank_unfit = self._rules.yank_unfit and has_any and self._needed_here.get(name, True)
        stale: Mapping[Version, str] = {}
        if self._rules.yank_stale:
            versions = tuple(judged.release.version for judged in releases if judged.accepted)
            newest = releases[0].release.version if releases else None
            stale = self._stale(name, versions, newest, time.monotonic() // _STALE_SECONDS)
            stale = {**self._stale_until_built(releases), **stale}
        is_private = self._rules.mark_private and self.mirror.needs_login(releases)
        (self.private.add if is_private else self.private.discard)(name)
        return [
            offer._replace(is_private=is_private)
            for judged in releases
            for offer in self._offers_of(judged, yank_unfit, stale.get(judged.release.version))
        ]

    def to_build(self, offers: Iterable[Offer]) -> JudgedFile | None:
        """The file that an installer takes unless it is told otherwise, if that needs a build."""
        usable = (offer for offer in offers if not offer.yanked)
        first = min(usable, key=lambda offer: offer.file.version.is_prerelease, default=None)
        return first.judged if first and self.mirror.is_to_be_built(first.judged) else None

    def _stale_until_built(self, releases: Sequence[JudgedRelease]) -> Mapping[Version, str]:
        """An installer that takes only wheels would pass over the sdist, and take one of these."""
        offers = [offer for judged in releases for offer in self._offers_of(judged, False, None)]
        if not (sdist := self.to_build(offers)):
            return {}
        versions = {offer.file.version for offer in offers if offer.file.is_wheel}
        cause = f"{sdist.file.name} {sdist.file.version} has not been built"
        return _reasons(sdist.file.name, self.mirror.stale_beside(sdist.file, versions), cause)

    def _find_stale(
        self, name: str, versions: Sequence[Version], *rest_of_key: object
    ) -> Mapping[Version, str]:
        """The reason to give for each of the versions that is stale."""
        stale, error = self.mirror.stale_among(name, versions)
        if not error:
            self.stale_errors.pop(name, None)
            return {}
        self.stale_errors[name] = error
        cause = f"a newer {name} needs a build of {' and '.join(error.builds)}"
        return _reasons(name, stale, cause)

    def _offers_of(
        self, judged: JudgedRelease, yank_unfit: bool, why_stale: str | None
    ) -> Iterator[Offer]:
        release, shown = judged.release, self._shown(judged)
        # uv itself keeps a version from a Python that is too old for it.
        is_left_to_uv = all(Cause.PYTHON_VERSION in listed.causes for listed in shown)
        for listed in shown:
            yanked: bool | str = why_stale or False
            if listed.file.yanked or release.yanked:
                yanked = release.yank_reason or True
            elif yank_unfit and not judged.accepted and not is_left_to_uv:
                yanked = f"wheelhook: no wheel of this version fits {self.mirror.device.name}"
            yield Offer(listed, yanked, release.released)

    def _shown(self, judged: JudgedRelease) -> list[JudgedFile]:
        if not self._rules.every_platform:
            return judged.accepted[:1] if self._rules.best_only else judged.accepted
        by_filename: dict[str, JudgedFile] = {}
        for listed in judged.files:
            if listed.causes.isdisjoint({Cause.UNFIT, Cause.FORBIDDEN}):
                by_filename.setdefault(listed.file.filename, listed)
        return list(by_filename.values())
