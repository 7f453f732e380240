"""Answers resolvelib's questions, and keeps what our errors and notes will need."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence

from packaging.version import Version
from resolvelib import AbstractProvider, BaseReporter
from resolvelib.resolvers import Criterion
from resolvelib.structs import RequirementInformation

from wheelhook.model import limits
from wheelhook.model.errors import VerificationError
from wheelhook.model.requirements import Requirement
from wheelhook.model.urls import is_web
from wheelhook.planning.resolver.candidates import Candidate, Candidates, Key
from wheelhook.planning.resolver.lookahead import DeadEnds, Prefetcher

#: By project and version, the requirement that made the resolver drop it.
GivenUp = dict[tuple[str, Version], Requirement]


class TooLongError(Exception):
    """A search has used up its steps."""


class Dependency:
    """A requirement on a project or on one of its extras. `exactly` ties an extra to a project."""

    def __init__(
        self, requirement: Requirement, extra: str = "", exactly: Candidate | None = None
    ) -> None:
        self.requirement, self.exactly = requirement, exactly
        self.key: Key = requirement.name, extra
        #: Equal for the dependencies on a project that allow the same candidates.
        self.bounds = str(requirement.specifier), requirement.url
        operators = {clause.operator for clause in requirement.specifier}
        is_capped = not operators.isdisjoint(("<", "<=", "~="))
        #: A bit for each way in which it leaves little choice: a URL, a pin and an upper bound.
        self.narrowness = bool(requirement.url) << 2 | ("==" in operators) << 1 | is_capped
        #: The last candidate that satisfied it. resolvelib asks about every pin in every round.
        self.satisfied_by: Candidate | None = None


def as_dependencies(requirements: Iterable[Requirement]) -> list[Dependency]:
    return [
        Dependency(requirement, extra)
        for requirement in requirements
        for extra in ("", *sorted(requirement.extras))
    ]


class Provider(AbstractProvider[Dependency, Candidate, Key]):
    """What resolvelib needs to know of projects: their candidates and their dependencies."""

    def __init__(self, candidates: Candidates, prefetcher: Prefetcher) -> None:
        self._candidates, self._prefetcher = candidates, prefetcher
        self._order = {name: place for place, name in enumerate(candidates.goal.names)}
        self._dependencies: dict[tuple[Key, str], list[Dependency]] = {}
        self._matches: dict[tuple[Key, Hashable], Iterator[Candidate]] = {}
        self._dead_ends = DeadEnds(candidates, prefetcher)
        #: Who first required each project, for the chain in an error.
        self.first_parents: dict[str, Candidate] = {}
        #: By project, the paths and URLs that it requires and that were not followed.
        self.unfollowed: dict[str, list[Requirement]] = {}

    def identify(self, requirement_or_candidate: Dependency | Candidate) -> Key:
        return requirement_or_candidate.key

    def narrow_requirement_selection(
        self,
        identifiers: Iterable[Key],
        resolutions: Mapping[Key, Candidate],
        candidates: Mapping[Key, Iterator[Candidate]],
        information: Mapping[Key, Iterator[RequirementInformation[Dependency, Candidate]]],
        backtrack_causes: Sequence[RequirementInformation[Dependency, Candidate]],
    ) -> Iterable[Key]:
        """The projects in the latest conflict are settled before any other."""
        in_conflict = {side.key for cause in backtrack_causes for side in cause if side}
        return [key for key in identifiers if key in in_conflict] or identifiers

    def get_preference(
        self,
        identifier: Key,
        resolutions: Mapping[Key, Candidate],
        candidates: Mapping[Key, Iterator[Candidate]],
        information: Mapping[Key, Iterator[RequirementInformation[Dependency, Candidate]]],
        backtrack_causes: Sequence[RequirementInformation[Dependency, Candidate]],
    ) -> tuple[int, int, str, bool]:
        """The least free choice first, then the user's order: as pip does."""
        name, extra = identifier
        narrowness = 0
        for dependency, _ in information[identifier]:
            narrowness |= dependency.narrowness
        return -narrowness, self._order.get(name, len(self._order)), name, not extra

    def find_matches(
        self,
        identifier: Key,
        requirements: Mapping[Key, Iterator[Dependency]],
        incompatibilities: Mapping[Key, Iterator[Candidate]],
    ) -> Iterable[Candidate] | Callable[[], Iterator[Candidate]]:
        name, extra = identifier
        dependencies = list(requirements[identifier])
        if extra:
            dependencies += requirements.get((name, ""), ())
        refused = {candidate.address for candidate in incompatibilities[identifier]}

        if exact := next((each.exactly for each in dependencies if each.exactly), None):
            is_allowed = all(self.is_satisfied_by(each, exact) for each in dependencies)
            is_left = is_allowed and exact.address not in refused
            return [exact._replace(extra=extra)] if is_left else []

        # Each backjump asks the same question again, with one more version refused.
        distinct = {each.bounds: each.requirement for each in dependencies}
        question = identifier, frozenset(distinct)
        if question not in self._matches:
            usable = self._candidates.usable(name, list(distinct.values()), extra)
            self._matches[question] = self._dead_ends.without(usable)

        def matches() -> Iterator[Candidate]:
            self._matches[question], found = itertools.tee(self._matches[question])
            return (candidate for candidate in found if candidate.address not in refused)

        return matches

    def is_satisfied_by(self, requirement: Dependency, candidate: Candidate) -> bool:
        if requirement.satisfied_by is candidate:
            return True
        asked, exact = requirement.requirement, requirement.exactly
        if exact:
            is_satisfied = (exact.version, exact.file) == (candidate.version, candidate.file)
        elif asked.url:
            is_satisfied = candidate.file == self._candidates.artifacts.direct(asked).file
        else:
            is_satisfied = asked.allows(candidate.version)
        if is_satisfied:
            requirement.satisfied_by = candidate
        return is_satisfied

    def get_dependencies(self, candidate: Candidate) -> list[Dependency]:
        key = candidate.key, f"{candidate.version} {candidate.address}"
        if key not in self._dependencies:
            self._dependencies[key] = self._dependencies_of(candidate)
        return self._dependencies[key]

    def _dependencies_of(self, candidate: Candidate) -> list[Dependency]:
        self._candidates.operation.reporter.progress(candidate.name, "resolve")
        requirements = self._candidates.requirements(candidate)
        # An installed package's URLs were honoured when it was installed.
        if not candidate.listed or candidate.needs_build:
            requirements = [requirement._replace(url=None) for requirement in requirements]
        for requirement in requirements:
            _check_origin(requirement, candidate)
            if requirement.name != candidate.name:
                self.first_parents.setdefault(requirement.name, candidate)
        if not self._candidates.artifacts.follows_urls:
            self.unfollowed[candidate.name] = [line for line in requirements if line.url]
            requirements = [line for line in requirements if not line.url]
        self._prefetcher.expect(requirements)
        self._prefetcher.tried(candidate)

        dependencies = as_dependencies(requirements)
        if candidate.extra:
            project = candidate._replace(extra="")
            dependencies.insert(0, Dependency(Requirement(candidate.name), exactly=project))
        return dependencies


class Observer(BaseReporter[Dependency, Candidate, Key]):
    """Notes why candidates are dropped, and ends a search that goes on too long."""

    def __init__(self, candidates: Candidates) -> None:
        self._candidates = candidates
        self._steps_left = candidates.most_steps or limits.RESOLVER_ROUNDS
        self.given_up: GivenUp = {}
        self.rejections: collections.Counter[str] = collections.Counter()

    def starting_round(self, index: int) -> None:
        self._take_step()

    def rejecting_candidate(
        self, criterion: Criterion[Dependency, Candidate], candidate: Candidate
    ) -> None:
        # The last dependency is the candidate's own, which conflicts with the rest.
        *_, last = criterion.iter_requirement()
        self.given_up.setdefault((candidate.name, candidate.version), last.requirement)
        self.rejections[candidate.name] += 1
        if all(parent in (None, candidate) for parent in criterion.iter_parent()):
            self._candidates.mark_dead_end(candidate)
        self._take_step()

    def _take_step(self) -> None:
        self._steps_left -= 1
        if self._steps_left < 0:
            raise TooLongError


def _check_origin(requirement: Requirement, parent: Candidate) -> None:
    """A package from an index may name a wheel on the web, but no local file or code to build."""
    if not requirement.url or parent.direct:
        return
    if not (is_web(requirement.url) and requirement.url.partition("#")[0].endswith(".whl")):
        raise VerificationError(
            f"{parent} requires {requirement}, but only you may name a local file or source code. "
            "If you trust it, install that yourself, then use `no_deps`."
        )
