"""Answers resolvelib's questions."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from resolvelib import AbstractProvider

from wheelhook.model.errors import VerificationError
from wheelhook.model.requirements import Requirement
from wheelhook.model.urls import is_web
from wheelhook.planner.resolver.candidates import Candidate, Candidates
from wheelhook.planner.resolver.dead_ends import DeadEnds
from wheelhook.planner.resolver.prefetch import Prefetcher

#: A project and one of its extras, or "" for the project itself.
Key = tuple[str, str]


class Dependency(NamedTuple):
    """A requirement on a project, or on one of its extras.

    `exactly` ties an extra to its project. `firmness` has a bit for each way in which it leaves
    little choice: a URL, a pin and an upper bound, from the highest down.
    """

    requirement: Requirement
    extra: str = ""
    exactly: Candidate | None = None
    firmness: int = 0


def as_dependencies(requirements: Iterable[Requirement]) -> list[Dependency]:
    return [
        Dependency(requirement, extra, None, _firmness(requirement))
        for requirement in requirements
        for extra in ("", *sorted(requirement.extras))
    ]


def _firmness(requirement: Requirement) -> int:
    operators = {clause.operator for clause in requirement.specifier}
    is_capped = not operators.isdisjoint(("<", "<=", "~="))
    return bool(requirement.url) << 2 | ("==" in operators) << 1 | is_capped


class Provider(AbstractProvider[Dependency, Candidate, Key]):
    def __init__(self, candidates: Candidates, prefetcher: Prefetcher) -> None:
        self._candidates, self._prefetcher = candidates, prefetcher
        names = dict.fromkeys(requirement.name for requirement in candidates.goal.requirements)
        self._order = {name: place for place, name in enumerate(names)}
        self._dependencies: dict[tuple[Key, str], list[Dependency]] = {}
        self._matches: dict[tuple[Key, Hashable], Iterator[Candidate]] = {}
        self._satisfied: dict[tuple[int, int], tuple[bool, Dependency, Candidate]] = {}
        self._dead_ends = DeadEnds(candidates, prefetcher)
        #: Who first required each project, for the chain in an error.
        self.first_parents: dict[str, Candidate] = {}

    def identify(self, requirement_or_candidate: Dependency | Candidate) -> Key:
        item = requirement_or_candidate
        return (item.requirement.name if isinstance(item, Dependency) else item.name), item.extra

    def narrow_requirement_selection(
        self,
        identifiers: Iterable[Key],
        resolutions: Mapping[Key, Candidate],
        candidates: Mapping[Key, Iterator[Candidate]],
        information: Mapping[Key, Iterator[Any]],
        backtrack_causes: Sequence[Any],
    ) -> Iterable[Key]:
        """Settle whatever clashed last before anything else."""
        involved = {
            self.identify(side) for cause in backtrack_causes for side in cause if side is not None
        }
        identifiers = list(identifiers)
        due = [key for key in identifiers if key in involved] or identifiers
        # Left to choose, resolvelib would build the arguments of `get_preference` for each.
        return [min(due, key=lambda key: self._preference(key, information))]

    def get_preference(
        self,
        identifier: Key,
        resolutions: Mapping[Key, Candidate],
        candidates: Mapping[Key, Iterator[Candidate]],
        information: Mapping[Key, Iterator[Any]],
        backtrack_causes: Sequence[Any],
    ) -> tuple[object, ...]:
        return self._preference(identifier, information)

    def _preference(
        self, key: Key, information: Mapping[Key, Iterator[Any]]
    ) -> tuple[int, int, str, bool]:
        """The least free choice first, then the user's order: as pip does."""
        name, extra = key
        firmness = 0
        for dependency, _ in information[key]:
            firmness |= dependency.firmness
        return -firmness, self._order.get(name, len(self._order)), name, not extra

    def find_matches(
        self,
        identifier: Key,
        requirements: Mapping[Key, Iterator[Dependency]],
        incompatibilities: Mapping[Key, Iterator[Candidate]],
    ) -> Callable[[], Iterator[Candidate]] | list[Candidate]:
        name, extra = identifier
        dependencies = list(requirements[identifier])
        if extra:
            dependencies += requirements.get((name, ""), ())
        refused = set(map(_address, incompatibilities[identifier]))
        if exact := next((need.exactly for need in dependencies if need.exactly), None):
            is_allowed = all(self.is_satisfied_by(need, exact) for need in dependencies)
            is_left = is_allowed and _address(exact) not in refused
            return [exact._replace(extra=extra)] if is_left else []

        # Each backjump asks the same question again, with one more version refused.
        lines = [need.requirement for need in dependencies]
        question = identifier, frozenset((str(line.specifier), line.url) for line in lines)
        if question not in self._matches:
            usable = self._candidates.usable(name, lines, extra)
            self._matches[question] = self._dead_ends.left_out_of(usable)

        def matches() -> Iterator[Candidate]:
            self._matches[question], found = itertools.tee(self._matches[question])
            return (candidate for candidate in found if _address(candidate) not in refused)

        return matches

    def is_satisfied_by(self, requirement: Dependency, candidate: Candidate) -> bool:
        # resolvelib asks this of every pin in every round. The value keeps the key's ids in use.
        key = id(requirement), id(candidate)
        if key not in self._satisfied:
            self._satisfied[key] = self._satisfies(requirement, candidate), requirement, candidate
        return self._satisfied[key][0]

    def _satisfies(self, dependency: Dependency, candidate: Candidate) -> bool:
        asked, exact = dependency.requirement, dependency.exactly
        if exact:
            return (exact.version, exact.file) == (candidate.version, candidate.file)
        if asked.url:
            return candidate.file == self._candidates.artifacts.direct(asked).file
        return asked.allows(candidate.version)

    def get_dependencies(self, candidate: Candidate) -> list[Dependency]:
        key = self.identify(candidate), f"{candidate.version} {_address(candidate)}"
        if key not in self._dependencies:
            self._dependencies[key] = self._dependencies_of(candidate)
        return self._dependencies[key]

    def _dependencies_of(self, candidate: Candidate) -> list[Dependency]:
        self._candidates.finder.operation.reporter.progress(candidate.name, "resolve")
        requirements = self._candidates.requirements(candidate)
        # An installed package's URLs were honoured when it was installed.
        if not candidate.listed or candidate.needs_build:
            requirements = [requirement._replace(url=None) for requirement in requirements]
        for requirement in requirements:
            _check_origin(requirement, candidate)
            if requirement.name != candidate.name:
                self.first_parents.setdefault(requirement.name, candidate)
        self._prefetcher.expect(requirements)
        self._prefetcher.tried(candidate)
        dependencies = as_dependencies(requirements)
        if candidate.extra:
            project = candidate._replace(extra="")
            dependencies.insert(0, Dependency(Requirement(candidate.name), exactly=project))
        return dependencies


def _address(candidate: Candidate) -> str:
    return candidate.listed.file.url if candidate.listed else ""


def _check_origin(requirement: Requirement, parent: Candidate) -> None:
    """A package from an index may name a wheel on the web, but no local file or code to build."""
    if not requirement.url or parent.direct:
        return
    if not (is_web(requirement.url) and requirement.url.partition("#")[0].endswith(".whl")):
        raise VerificationError(
            f"{parent} requires {requirement}, but only you may name a local file or source code. "
            "If you trust it, install that yourself, then use --no-deps."
        )
