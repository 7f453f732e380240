"""Lists a project's candidates in the order that they should be tried."""

import enum
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from wheelhook.environment.installed import Distribution
from wheelhook.model.explanation import JudgedFile
from wheelhook.model.releases import DistFile
from wheelhook.model.requirements import (
    Request,
    Requirement,
    by_project,
    requirements_of,
    with_replacements,
)
from wheelhook.model.verdict import Effect, Verdict, having
from wheelhook.model.wheel import Metadata
from wheelhook.planning.artifacts import Artifacts, Direct
from wheelhook.planning.cuda import is_chosen_already, is_unwanted
from wheelhook.planning.finder import FileId, Finder, identity
from wheelhook.planning.goal import Goal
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

    unbuilt: Unbuilt = Unbuilt.IN_ORDER
    #: By project, the version beside which a candidate must not be stale.
    references: Mapping[str, Version] = {}
    #: The projects that the user named, and whose reference has a wheel that fits. Their older
    #: versions can be stale within its series too.
    named: Collection[str] = ()
    most_steps: int | None = None

    def choices(
        self, finder: Finder, request: Request, dead_ends: set[Version]
    ) -> Iterator[JudgedFile]:
        """The best file of each version that this search may take, in order."""
        name, reference = request.name, self._reference(finder, request)
        is_named = name in self.named and reference == self.references[name]
        for choice in self._in_order(finder, request, dead_ends):
            version = choice.file.version
            if reference and staleness(finder, name, version, reference, within_series=is_named):
                continue
            yield choice

    def _in_order(
        self, finder: Finder, request: Request, dead_ends: set[Version]
    ) -> Iterator[JudgedFile]:
        yield from finder.choices(request, dead_ends, with_source=self.unbuilt is Unbuilt.IN_ORDER)
        if self.unbuilt is Unbuilt.LAST:
            with_source = finder.choices(request, dead_ends, with_source=True)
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


#: A project and one of its extras, or "" for the project itself.
Key = tuple[str, str]


class Candidate(NamedTuple):
    """One version of a project, or of one of its extras. If it is not `listed`, it is installed."""

    name: str
    version: Version
    listed: JudgedFile | None = None
    direct: Direct | None = None
    extra: str = ""

    @property
    def file(self) -> DistFile | None:
        return self.listed.file if self.listed else None

    @property
    def key(self) -> Key:
        return self.name, self.extra

    @property
    def address(self) -> str:
        return self.listed.file.url if self.listed else ""

    @property
    def needs_build(self) -> bool:
        """Whether it is source that may not be built."""
        return self.listed is not None and self.listed.needs_build

    def __str__(self) -> str:
        extra = f"[{self.extra}]" if self.extra else ""
        return f"{self.name}{extra} {self.version}"


class Candidates:
    """The candidates of one resolve, and what they require. Safe to share between threads."""

    def __init__(
        self,
        goal: Goal,
        artifacts: Artifacts,
        installed: Mapping[str, Distribution],
        search: Search,
    ) -> None:
        self._search = search
        self.most_steps = search.most_steps
        #: Whether source that may not be built was among the candidates.
        self.has_met_unbuilt = False
        self.goal, self.artifacts, self.installed = goal, artifacts, installed
        self.finder, self.operation = artifacts.finder, artifacts.operation
        self.constraints = [*goal.constraints, *self.operation.policy.constraints]
        self.upgraded = set(goal.upgrade)
        if goal.upgrade_all:
            self.upgraded.update(name for name in installed if not installed[name].inherited)
        self._users = by_project([*goal.requirements, *self.constraints])
        self._metadata: dict[FileId, Metadata] = {}
        self._requirements: dict[tuple[str, str], list[Requirement]] = {}
        self._is_usable: dict[tuple[FileId, str], bool] = {}
        self._dead_ends: dict[str, set[Version]] = {}

    def mark_dead_end(self, candidate: Candidate) -> None:
        """Note that it fails whatever else is chosen, so that it is never tried again."""
        if candidate.listed and not candidate.extra:
            self._dead_ends.setdefault(candidate.name, set()).add(candidate.version)

    def users(self, name: str) -> list[Requirement]:
        """The user's own requirements and constraints on a project."""
        return self._users.get(name, [])

    def request(self, name: str, requirements: Iterable[Requirement]) -> Request:
        return Request.of(name, self.users(name), (line.specifier for line in requirements))

    def metadata(self, candidate: Candidate) -> Metadata:
        if not candidate.listed:
            return self.installed[candidate.name].metadata
        # The first answer stands for the whole resolve, even if the verified wheel then arrives.
        key = identity(candidate.listed.file)
        if key not in self._metadata:
            self._metadata.setdefault(key, self.artifacts.metadata(candidate.listed))
        return self._metadata[key]

    def requirements(self, candidate: Candidate) -> list[Requirement]:
        if self.goal.no_deps:
            return []
        key = candidate.address, str(candidate)
        if key not in self._requirements:
            self._requirements[key] = self._requirements_of(candidate)
        return self._requirements[key]

    def _requirements_of(self, candidate: Candidate) -> list[Requirement]:
        file, learned = candidate.file, self.artifacts.learned
        metadata = self.metadata(candidate)
        is_free = candidate.listed and not is_chosen_already(candidate.listed.file, self.goal)
        if is_free and candidate.listed and is_unwanted(candidate.listed, self.artifacts):
            return []  # if it is chosen the plan stops, and its libraries may be large to look at
        try:
            declared = requirements_of(
                metadata, self.finder.device, candidate.extra, self.operation.overrides
            )
        except ValueError:
            if file and learned.wheel_of(file):
                raise
            return []  # what is installed, or only estimated, can't be refused for that
        declared += learned.requirements_of(identity(file) if file else candidate.name)
        return with_replacements(declared, learned.replacements, of=candidate.name)

    def listed(self, name: str, requirements: list[Requirement]) -> Iterator[Candidate]:
        """The candidates in order, with no look at their metadata."""
        request = self.request(name, requirements)
        if named := [line for line in [*requirements, *self.users(name)] if line.url]:
            direct, *others = map(self.artifacts.direct, named)
            if all(identity(other.file) == identity(direct.file) for other in others):
                yield from self._only(direct.file, request, direct)
            return
        if name in self.goal.files:
            yield from self._only(self.goal.files[name], request)
            return
        kept = None
        if name in self.installed and request.allows(self.installed[name].version):
            kept = Candidate(name, self.installed[name].version)
        first = kept if kept and name not in self.upgraded else self._preferred(request)
        if first:
            yield first
            kept = None
        dead_ends = self._dead_ends.setdefault(name, set())
        for choice in self._search.choices(self.finder, request, dead_ends):
            version = choice.file.version
            self.has_met_unbuilt |= choice.needs_build
            # An upgrade keeps what is there, if that is as new.
            if kept and kept.version >= version:
                yield kept
                first, kept = kept, None
            if not first or version != first.version:
                yield Candidate(name, version, choice)
        if kept:
            yield kept

    def usable(self, name: str, requirements: list[Requirement], extra: str) -> Iterator[Candidate]:
        """As `listed`, less those whose own metadata rules them out."""
        passed = set()
        while True:
            for candidate in self.listed(name, requirements):
                if candidate.version in passed:
                    continue
                if extra:
                    candidate = candidate._replace(extra=extra)
                if not self._passes_on_metadata(candidate):
                    break  # now that it is rejected, the same version may offer another file
                passed.add(candidate.version)
                yield candidate
            else:
                return

    def _only(
        self, file: DistFile, request: Request, direct: Direct | None = None
    ) -> Iterator[Candidate]:
        """The user named this very file, so there is nothing to choose."""
        judged = self.finder.judge_alone(file)
        if not judged.rejected and request.allows(file.version):
            yield Candidate(request.name, file.version, judged, direct)

    def _preferred(self, request: Request) -> Candidate | None:
        """What an earlier lock chose: the very file if it still fits, else the same version."""
        preference = self.goal.preferred.get(request.name)
        if not preference or not request.allows(preference.version):
            return None
        same_version = replace(
            request, specifier=SpecifierSet(f"=={preference.version}"), pinned=True
        )
        is_completing = self.goal.lock and self.goal.lock.may_look_elsewhere
        attempts = [same_version]
        if preference.hashes:
            attempts.insert(0, replace(same_version, hashes=preference.hashes))
        for attempt in attempts:
            for choice in self.finder.choices(attempt):
                # When a lock is being completed, a wheel that it lacks beats its source code.
                if is_completing and attempt is not same_version and not choice.file.is_wheel:
                    break
                if choice.file.version == preference.version:
                    return Candidate(request.name, preference.version, choice)
        return None

    def _passes_on_metadata(self, candidate: Candidate) -> bool:
        """Apply early the verifier's check of Requires-Python, which can spare a download."""
        if not (file := candidate.file):
            return True
        key = identity(file), candidate.extra
        if key not in self._is_usable:
            declared = self.finder.judge_declared(
                file, self.metadata(candidate).get("Requires-Python")
            )
            rejections = list(having(declared, Effect.REJECT))
            try:
                self.requirements(candidate)
            except ValueError as error:
                rejections.append(Verdict.reject("metadata", str(error)))
            if rejections:
                self.finder.reject(file, *rejections)
            self._is_usable[key] = not rejections
        return self._is_usable[key]
