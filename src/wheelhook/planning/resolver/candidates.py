"""Lists a project's candidates in the order that they should be tried."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from wheelhook.environment.installed import Distribution
from wheelhook.model.explanation import JudgedFile
from wheelhook.model.releases import DistFile
from wheelhook.model.requirements import Request, Requirement, by_project
from wheelhook.model.verdict import Effect, Verdict, having
from wheelhook.model.wheel import Metadata
from wheelhook.planning import replacements
from wheelhook.planning.artifacts import Artifacts
from wheelhook.planning.dependencies import requirements_of
from wheelhook.planning.finder import FileId, identity
from wheelhook.planning.goal import Goal
from wheelhook.planning.learned import Direct
from wheelhook.planning.resolver.search import Search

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

    def is_installed_as(self, present: Distribution | None) -> bool:
        """Whether a path or URL gave the very file that is there. A folder may have changed."""
        if not self.direct or not present or "dir_info" in self.direct.record:
            return False
        return present.read_json("direct_url.json") == self.direct.record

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
        self.finder = artifacts.finder
        self.constraints = [*goal.constraints, *self.finder.operation.policy.constraints]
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
        try:
            declared = requirements_of(metadata, self.finder.device, candidate.extra)
        except ValueError:
            if file and learned.wheel_of(file):
                raise
            return []  # what is installed, or only estimated, can't be refused for that
        declared += learned.requirements_of(identity(file) if file else candidate.name)
        return replacements.applied(learned.replacements, declared, of=candidate.name)

    def listed(self, name: str, requirements: list[Requirement]) -> Iterator[Candidate]:
        """The candidates in order, with no look at their metadata."""
        request = self.request(name, requirements)
        if named := [line for line in [*requirements, *self.users(name)] if line.url]:
            yield from self._direct(named, request)
            return
        kept = None
        if name in self.installed and request.allows(self.installed[name].version):
            kept = Candidate(name, self.installed[name].version)
        first = kept if kept and name not in self.upgraded else self._preferred(request)
        if first:
            yield first
            kept = None
        futile = self._dead_ends.setdefault(name, set())
        for choice in self._search.choices(self.finder, request, futile):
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

    def _direct(self, named: list[Requirement], request: Request) -> Iterator[Candidate]:
        """The user named this very file, so there is nothing to choose."""
        direct, *others = map(self.artifacts.direct, named)
        judged = self.finder.judge_alone(direct.file)
        is_one_file = all(identity(other.file) == identity(direct.file) for other in others)
        if is_one_file and not judged.rejected and request.allows(direct.file.version):
            yield Candidate(request.name, direct.file.version, judged, direct)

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
