"""What the resolver reads: listings, metadata, and what earlier rounds have learned."""

from __future__ import annotations

import copy
import enum

from wheelhook.model.errors import InputError
from wheelhook.model.explanation import JudgedFile
from wheelhook.model.releases import DistFile
from wheelhook.model.requirements import Requirement
from wheelhook.model.wheel import Metadata
from wheelhook.planning.finder import FileId, identity
from wheelhook.planning.learned import Direct, Learned, address_of
from wheelhook.planning.pipeline import Pipeline
from wheelhook.planning.verifier import Verifier
from wheelhook.store.threads import Once
from wheelhook.store.wheels import StoredWheel


class UnopenedError(Exception):
    """The resolver met a path or URL that the planner has yet to fetch or build."""

    def __init__(self, requirement: Requirement) -> None:
        self.requirement = requirement


class Reach(enum.Enum):
    """How far to go for a file's metadata."""

    LISTINGS = enum.auto()
    #: No wheel is downloaded whole, so all metadata is an estimate.
    ESTIMATES = enum.auto()
    WHEELS = enum.auto()


class Artifacts:
    """The files that one resolve may choose among, with their metadata.

    A `pipeline` is told of the files that will probably be chosen.
    """

    def __init__(
        self, verifier: Verifier, reach: Reach = Reach.WHEELS, pipeline: Pipeline | None = None
    ) -> None:
        self.verifier, self.finder, self.learned = verifier, verifier.finder, Learned()
        self._reach, self._pipeline = reach, pipeline
        self._estimates: Once[FileId, Metadata | None] = Once()

    def knowing(self, learned: Learned) -> Artifacts:
        """The same files, in the light of what has been learned."""
        other = copy.copy(self)
        other.learned, other.finder = learned, self.finder.without(learned.rejected)
        return other

    def metadata(self, listed: JudgedFile) -> Metadata:
        """A file's metadata. For source that is yet to be built it is an estimate, or empty."""
        key, wheel = identity(listed.file), self.learned.wheel_of(listed.file)
        if self._reach is Reach.LISTINGS:
            return Metadata(())
        if wheel and self._reach is Reach.WHEELS:
            return self.learned.metadata.get(key) or self.verifier.fetcher.metadata(wheel)
        return self._estimates.get(key, lambda: self._estimate(listed)) or Metadata(())

    def _estimate(self, listed: JudgedFile) -> Metadata | None:
        from wheelhook.planning.estimates import estimated_metadata

        # Where a build will tell the truth, a wrong guess must not steer the choice first.
        will_be_built = self._reach is Reach.WHEELS and not listed.rejected
        return estimated_metadata(listed.file, self.verifier, must_be_exact=will_be_built)

    def expect(self, listed: JudgedFile) -> None:
        """Note that this file will probably be chosen."""
        if self._pipeline:
            self._pipeline.start_early(listed, self.fetch)

    def foresee(self, file: DistFile) -> None:
        """As `expect`, before the file's metadata is fetched."""
        if self._pipeline:
            self._pipeline.count_on(file)

    def fetch(self, file: DistFile) -> StoredWheel:
        """The wheel for a chosen file. An sdist, path or URL was admitted before it was opened."""
        if not file.is_wheel:
            return self.verifier.fetcher.wheel(self.learned.built[identity(file)])
        if any(direct.file == file for direct in self.learned.directs.values()):
            return self.verifier.fetcher.wheel(file)
        return self.verifier.fetch(file)

    def direct(self, requirement: Requirement) -> Direct:
        """What a requirement's path or URL holds. Raises UnopenedError if that is not known yet."""
        direct = self.learned.directs.get(address_of(requirement))
        if direct is None:
            raise UnopenedError(requirement)
        if requirement.name and direct.file.name != requirement.name:
            raise InputError(
                f"{requirement.origin or requirement}: {requirement.url} holds {direct.file.name}, "
                f"not {requirement.name}. Correct the name."
            )
        return direct
