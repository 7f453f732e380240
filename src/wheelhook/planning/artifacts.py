"""What the resolver reads: listings, metadata, and what earlier attempts have found."""

from __future__ import annotations

import contextlib
import copy
import enum
import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from packaging.version import Version

from wheelhook.model.errors import InputError, SourceError, UnpinnedError, VerificationError
from wheelhook.model.explanation import JudgedFile
from wheelhook.model.names import project_in
from wheelhook.model.releases import DistFile, Role
from wheelhook.model.requirements import Requirement, readable_requirements
from wheelhook.model.verdict import Verdict
from wheelhook.model.wheel import Metadata
from wheelhook.planning.finder import FileId, identity, outage_error
from wheelhook.planning.pipeline import Pipeline
from wheelhook.planning.undeclared import Lack
from wheelhook.planning.verifier import Clash, Verifier
from wheelhook.store.threads import Once
from wheelhook.store.wheels import StoredWheel

#: What an added requirement is attached to: a file, an installed package by name, or None for the
#: goal itself.
Owner = FileId | str | None


class Direct(NamedTuple):
    """The wheel behind a path or URL, and its PEP 610 record."""

    file: DistFile
    record: Mapping[str, Any]


class Learned(NamedTuple):
    """What earlier attempts have found. A check that fails returns only the entries to add."""

    #: Files that are not to be offered again, and why.
    rejected: Mapping[FileId, tuple[Verdict, ...]] = {}
    #: Among those, the ones that matched no pinned hash.
    unpinned: Mapping[FileId, UnpinnedError] = {}
    #: By its address, the project of each wheel whose import failed.
    failed_imports: Mapping[str, str] = {}
    #: Installed packages that don't fit, and so can't be counted on.
    misfits: Mapping[str, Verdict] = {}
    #: The true metadata of wheels that their index described otherwise.
    metadata: Mapping[FileId, Metadata] = {}
    #: The wheel that was built from each sdist.
    built: Mapping[FileId, DistFile] = {}
    #: By project, the one that replaces it.
    replacements: Mapping[str, str] = {}
    #: Constraints that only inspection shows, such as an old module's `numpy<2`.
    clashes: Mapping[tuple[Owner, Requirement], Clash] = {}
    #: Requirements that were added for a need that no metadata declares.
    added: Mapping[tuple[Owner, Requirement], Lack] = {}

    def plus(self, more: Learned) -> Learned:
        merged: list[Any] = [{**known, **new} for known, new in zip(self, more, strict=True)]  # type: ignore[dict-item]
        return Learned(*merged)

    def wheel_of(self, file: DistFile) -> DistFile | None:
        """The file itself, or the wheel that was built from it; None if it is yet to be built."""
        return file if file.is_wheel else self.built.get(identity(file))

    def requirements_of(self, owner: Owner) -> list[Requirement]:
        """What it needs beyond its metadata."""
        return [line for whose, line in [*self.clashes, *self.added] if whose == owner]


# A guess is not worth a large download.
LARGEST_SDIST_BYTES = 8 * 2**20


class Reach(enum.Enum):
    """How far to go for a file's metadata."""

    #: Nothing is fetched, so nothing has dependencies.
    LISTINGS = enum.auto()
    #: No wheel is downloaded whole, so all metadata is an estimate.
    ESTIMATES = enum.auto()
    WHEELS = enum.auto()


class Artifacts:
    """The files that a resolve may choose among, with their metadata.

    `open_direct` fetches or builds what a path or URL holds. Without it, the resolver doesn't
    follow such a requirement. A `pipeline` is told of the files that will probably be chosen.
    """

    def __init__(
        self,
        verifier: Verifier,
        reach: Reach = Reach.WHEELS,
        pipeline: Pipeline | None = None,
        open_direct: Callable[[Requirement], Direct] | None = None,
    ) -> None:
        self.operation, self.verifier, self.finder = verifier.operation, verifier, verifier.finder
        self.learned = Learned()
        self._reach, self._pipeline, self._open_direct = reach, pipeline, open_direct
        self._estimates: Once[FileId, Metadata | None] = Once()
        self._directs: dict[tuple[object, ...], Direct] = {}

    def knowing(self, more: Learned) -> Artifacts:
        """The same files, in the light of what another attempt has found."""
        other = copy.copy(self)
        other.learned, other.finder = self.learned.plus(more), self.finder.without(more.rejected)
        return other

    def metadata(self, listed: JudgedFile) -> Metadata:
        """A file's metadata. For source that is yet to be built it is an estimate, or empty."""
        key, wheel = identity(listed.file), self.learned.wheel_of(listed.file)
        if self._reach is Reach.LISTINGS:
            return Metadata(())
        if wheel and self._reach is Reach.WHEELS:
            return self.learned.metadata.get(key) or self.verifier.fetcher.metadata(wheel)
        # Where a build will tell the truth, a wrong guess must not steer the choice first.
        will_be_built = self._reach is Reach.WHEELS and not listed.rejected
        estimate = functools.partial(_estimated_metadata, listed.file, self.verifier, will_be_built)
        return self._estimates.get(key, estimate) or Metadata(())

    def board_requirements(
        self, wheel: StoredWheel, file: DistFile, *, ask: bool
    ) -> list[Requirement]:
        """What a pure wheel doesn't require, but the same version does when it is built on a Pi.

        A setup.py may add requirements for the board that it runs on. The project's own wheel was
        built on a PC and lacks them, while piwheels' has them. A source that is on demand is asked
        only with `ask`.
        """
        device = self.finder.device
        if (
            not device.is_raspberry_pi
            or file.is_native
            or not file.is_wheel
            or file.role is not Role.MAIN
        ):
            return []
        # It is a second opinion, which only matters where an import is missing.
        project = self.finder.project(file.name, complete=ask, lenient=not ask)
        if ask and project.outage:
            raise outage_error(project, f"only it can say what {file.name} needs on a Pi")
        for rebuilt in project.files_of(file.version):
            # Under another Python, the difference may be backports that would do harm here.
            is_alike = rebuilt.builder_abi == f"cp{device.python.major}{device.python.minor}"
            if rebuilt.role is not Role.SUPPLEMENT or rebuilt.is_native or not is_alike:
                continue
            declared = {line.name for line in readable_requirements(wheel.metadata, device)}
            if declared.issuperset(rebuilt.likely_needs) and not ask:
                continue
            theirs = readable_requirements(self.verifier.fetcher.metadata(rebuilt), device)
            return [line for line in theirs if line.name not in declared and not line.url]
        return []

    def expect(self, listed: JudgedFile) -> None:
        """Note that this file will probably be chosen."""
        if self._pipeline:
            self._pipeline.start_early(listed, self.fetch)

    def fetch(self, file: DistFile) -> StoredWheel:
        """The wheel for a chosen file. An sdist, path or URL was admitted before it was opened."""
        if not file.is_wheel:
            return self.verifier.fetcher.wheel(self.learned.built[identity(file)])
        if any(direct.file == file for direct in self._directs.copy().values()):
            return self.verifier.fetcher.wheel(file)
        return self.verifier.fetch(file)

    def any_wheel(self, name: str, version: Version) -> StoredWheel | None:
        """A wheel of a release, for any device: its Python code is the same in them all."""
        project = self.finder.project(name)
        files = project.release(version).files if version in project else ()
        wheels = [file for file in files if file.is_wheel]
        return self.fetch(min(wheels, key=lambda file: file.size or 0)) if wheels else None

    @property
    def follows_urls(self) -> bool:
        return self._open_direct is not None

    @property
    def direct_names(self) -> set[str]:
        """The projects that have come from a path or a URL."""
        return {direct.file.name for direct in self._directs.values()}

    def direct(self, requirement: Requirement) -> Direct:
        """What a requirement's path or URL holds. It is fetched or built only once."""
        assert self._open_direct
        address = requirement.url, requirement.editable, requirement.hashes
        if address not in self._directs:
            self._directs[address] = self._open_direct(requirement)
        direct = self._directs[address]
        if requirement.name and direct.file.name != requirement.name:
            raise InputError(
                f"{requirement.origin or requirement}: {requirement.url} holds {direct.file.name}, "
                f"not {requirement.name}. Correct the name."
            )
        return direct


def _estimated_metadata(file: DistFile, verifier: Verifier, must_be_exact: bool) -> Metadata | None:
    """The metadata of another platform's wheel of the release, else its sdist's PKG-INFO."""
    siblings = verifier.finder.project(file.name).files_of(file.version)
    for other in _files_to_read([file, *siblings]):
        # An estimate that fails leaves the failure to whoever needs the file.
        with contextlib.suppress(SourceError, VerificationError):
            if metadata := _metadata_in(other, verifier, must_be_exact):
                is_anothers = other.is_native and not file.is_wheel
                return _confirmed_by(file, metadata, verifier) if is_anothers else metadata
    return None


def _confirmed_by(sdist: DistFile, metadata: Metadata, verifier: Verifier) -> Metadata:
    """Another platform's metadata, less the requirements that the source's own list lacks.

    A wheel may require what only wheels do, such as a copy of a library for its own platform.
    """
    from wheelhook.planning.building.sources import survey

    if not metadata.get_all("Requires-Dist") or (sdist.size or 0) > LARGEST_SDIST_BYTES:
        return metadata
    own = survey(sdist, verifier.fetcher).metadata
    if not (listed := set(map(project_in, own.get_all("Requires-Dist")))):
        return metadata
    fields = metadata.fields
    return Metadata(
        tuple(
            (key, value)
            for key, value in fields
            if key != "requires-dist" or project_in(value) in listed
        )
    )


def _files_to_read(files: list[DistFile]) -> list[DistFile]:
    """One wheel, for Linux if there is one, then one sdist."""
    # A supplement's wheels are rebuilds, and its server is small.
    wheels = [
        file
        for file in files
        if file.is_wheel and (file.has_metadata or file.role is not Role.SUPPLEMENT)
    ]
    wheels.sort(key=lambda file: file.is_native and "linux" not in file.platforms[0])
    sdists = [file for file in files if not file.is_wheel]
    small = [file for file in sdists if (file.size or 0) <= LARGEST_SDIST_BYTES]
    return [*wheels[:1], *small[:1]]


def _metadata_in(file: DistFile, verifier: Verifier, must_be_exact: bool) -> Metadata | None:
    if file.is_wheel:
        # A setup.py may add requirements on Windows alone, with no marker.
        is_alike = not file.is_native or "linux" in file.platforms[0]
        return verifier.fetcher.peek(file) if is_alike or not must_be_exact else None
    from wheelhook.planning.building.sources import survey

    found = survey(file, verifier.fetcher)
    return found.metadata if found.is_exact or not must_be_exact else None
