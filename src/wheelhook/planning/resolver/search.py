"""How widely one resolve looks."""

import enum
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from packaging.version import Version

from wheelhook.model.explanation import JudgedFile
from wheelhook.model.requirements import Request
from wheelhook.planning.finder import Finder
from wheelhook.planning.reasons import staleness


class Unbuilt(enum.Enum):
    """Where source that may not be built comes among a project's candidates."""

    #: By its version, like any wheel. This gives what pip would take.
    IN_ORDER = enum.auto()
    #: After every wheel. This gives the fewest builds.
    LAST = enum.auto()
    NOWHERE = enum.auto()


class Search(NamedTuple):
    """Which versions a resolve may take, and how long it may try."""

    unbuilt: Unbuilt = Unbuilt.NOWHERE
    #: By project, the version beside which a candidate must not be stale.
    references: Mapping[str, Version] = {}
    #: The projects that the user named, and whose reference has a wheel that fits. Their older
    #: versions can be stale within its series too.
    named: Collection[str] = ()
    most_steps: int | None = None

    def choices(
        self, finder: Finder, request: Request, futile: set[Version]
    ) -> Iterator[JudgedFile]:
        """The best file of each version that this search may take, in order."""
        name, reference = request.name, self._reference(finder, request)
        is_named = name in self.named and reference == self.references[name]
        for choice in self._in_order(finder, request, futile):
            version = choice.file.version
            if reference and staleness(finder, name, version, reference, within_series=is_named):
                continue
            yield choice

    def _in_order(
        self, finder: Finder, request: Request, futile: set[Version]
    ) -> Iterator[JudgedFile]:
        yield from finder.choices(request, futile, with_source=self.unbuilt is Unbuilt.IN_ORDER)
        if self.unbuilt is Unbuilt.LAST:
            with_source = finder.choices(request, futile, with_source=True)
            yield from (choice for choice in with_source if choice.needs_build)

    def _reference(self, finder: Finder, request: Request) -> Version | None:
        reference = self.references.get(request.name)
        if reference and request.allows(reference):
            return reference
        if self.unbuilt is Unbuilt.IN_ORDER:
            return None
        # An older version of something else asks for this project, or bounds it.
        newest = next(finder.choices(request, with_source=True), None)
        return newest.file.version if newest and newest.needs_build else None
