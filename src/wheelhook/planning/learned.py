"""What the planner's earlier rounds have found."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from wheelhook.model.errors import UnpinnedError
from wheelhook.model.releases import DistFile
from wheelhook.model.requirements import Requirement
from wheelhook.model.verdict import Verdict
from wheelhook.model.wheel import Metadata
from wheelhook.planning.finder import FileId, identity
from wheelhook.planning.undeclared import Lack
from wheelhook.planning.verifier import Clash

#: What brings a requirement with it: a file, an installed package by name, or None for the goal.
Holder = FileId | str | None


class Direct(NamedTuple):
    """The wheel behind a path or URL, and its PEP 610 record."""

    file: DistFile
    record: Mapping[str, Any]


class Learned(NamedTuple):
    """The facts that the next resolve starts from. A lesson is one of these, with only the news."""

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
    #: What each path or URL holds, by `address_of` its requirement.
    directs: Mapping[Requirement, Direct] = {}
    #: By project, the one that replaces it.
    replacements: Mapping[str, str] = {}
    #: Constraints that only inspection shows, such as an old module's `numpy<2`.
    clashes: Mapping[tuple[Holder, Requirement], Clash] = {}
    #: Requirements that were added for a need that no metadata declares.
    added: Mapping[tuple[Holder, Requirement], Lack] = {}

    def with_(self, lesson: Learned) -> Learned:
        merged: list[Any] = [{**known, **news} for known, news in zip(self, lesson, strict=True)]  # type: ignore[dict-item]
        return Learned(*merged)

    @property
    def named(self) -> set[str]:
        """The projects that come from a path or a URL."""
        return {direct.file.name for direct in self.directs.values()}

    def wheel_of(self, file: DistFile) -> DistFile | None:
        """The file itself, or the wheel that was built from it; None if it is yet to be built."""
        return file if file.is_wheel else self.built.get(identity(file))

    def requirements_of(self, holder: Holder) -> list[Requirement]:
        """What it needs beyond its metadata."""
        return [line for whose, line in [*self.clashes, *self.added] if whose == holder]


def address_of(requirement: Requirement) -> Requirement:
    """The parts of a path or URL requirement that decide what it holds."""
    return Requirement(
        "", url=requirement.url, editable=requirement.editable, hashes=requirement.hashes
    )
