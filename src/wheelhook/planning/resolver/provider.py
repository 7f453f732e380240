"""Answers the solver's questions, and keeps what its errors and notes will need."""

import collections
import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

from packaging.version import Version

from wheelhook.model import limits
from wheelhook.model.errors import VerificationError
from wheelhook.model.requirements import Requirement
from wheelhook.model.urls import is_web
from wheelhook.planning.resolver.candidates import Candidate, Candidates, Key
from wheelhook.planning.resolver.dead_ends import DeadEnds
from wheelhook.planning.resolver.prefetch import Prefetcher

#: Lists some candidates, best first, as often as it is called.
Matches = Callable[[], Iterator[Candidate]]
#: By project and version, the requirement that made the resolver drop it.
GivenUp = dict[tuple[str, Version], Requirement]


class TooLongError(Exception):
    """A search has used up its steps."""


class Dependency(NamedTuple):
    """A requirement on a project, or on one of its extras.

    `exactly` ties an extra to its project. `firmness` has a bit for each way in which it leaves
    little choice: a URL, a pin and an upper bound, from the highest down.
    """

    requirement: Requirement
    extra: str = ""
    exactly: Candidate | None = None
    firmness: int = 0

    @property
    def key(self) -> Key:
        return self.requirement.name, self.extra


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


class Provider:
    def __init__(self, candidates: Candidates, prefetcher: Prefetcher) -> None:
        self._candidates, self._prefetcher = candidates, prefetcher
        self._order = {name: place for place, name in enumerate(candidates.goal.names)}
        self._dependencies: dict[tuple[Key, str], list[Dependency]] = {}
        self._matches: dict[tuple[Key, Hashable], Iterator[Candidate]] = {}
        self._steps_left = candidates.most_steps or limits.RESOLVER_ROUNDS
        self._dead_ends = DeadEnds(candidates, prefetcher)
        #: Who first required each project, for the chain in an error.
        self.first_parents: dict[str, Candidate] = {}
        self.given_up: GivenUp = {}
        self.rejections: collections.Counter[str] = collections.Counter()

    def take_step(self) -> None:
        self._steps_left -= 1
        if self._steps_left < 0:
            raise TooLongError

    def reject(
        self, candidate: Candidate, asks: Sequence[tuple[Dependency, Candidate | None]]
    ) -> None:
        """Note that the last of these, which is the candidate's, conflicts with the rest."""
        dependency, _ = asks[-1]
        self.given_up.setdefault((candidate.name, candidate.version), dependency.requirement)
        self.rejections[candidate.name] += 1
        if all(parent in (None, candidate) for _, parent in asks):
            self._candidates.mark_dead_end(candidate)
        self.take_step()

    def preference(self, key: Key, needs: Iterable[Dependency]) -> tuple[int, int, str, bool]:
        """The least free choice first, then the user's order: as pip does."""
        name, extra = key
        firmness = 0
        for need in needs:
            firmness |= need.firmness
        return -firmness, self._order.get(name, len(self._order)), name, not extra

    def matches(self, key: Key, needs: Sequence[Dependency], refused: frozenset[str]) -> Matches:
        name, extra = key
        if exact := next((need.exactly for need in needs if need.exactly), None):
            is_allowed = all(self.satisfies(need, exact) for need in needs)
            is_left = is_allowed and exact.address not in refused
            return ([exact._replace(extra=extra)] if is_left else []).__iter__

        # Each backjump asks the same question again, with one more version refused.
        lines = [need.requirement for need in needs]
        question = key, frozenset((str(line.specifier), line.url) for line in lines)
        if question not in self._matches:
            usable = self._candidates.usable(name, lines, extra)
            self._matches[question] = self._dead_ends.left_out_of(usable)

        def matches() -> Iterator[Candidate]:
            self._matches[question], found = itertools.tee(self._matches[question])
            return (candidate for candidate in found if candidate.address not in refused)

        return matches

    def satisfies(self, dependency: Dependency, candidate: Candidate) -> bool:
        asked, exact = dependency.requirement, dependency.exactly
        if exact:
            return (exact.version, exact.file) == (candidate.version, candidate.file)
        if asked.url:
            return candidate.file == self._candidates.artifacts.direct(asked).file
        return asked.allows(candidate.version)

    def dependencies(self, candidate: Candidate) -> list[Dependency]:
        key = candidate.key, f"{candidate.version} {candidate.address}"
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


def _check_origin(requirement: Requirement, parent: Candidate) -> None:
    """A package from an index may name a wheel on the web, but no local file or code to build."""
    if not requirement.url or parent.direct:
        return
    if not (is_web(requirement.url) and requirement.url.partition("#")[0].endswith(".whl")):
        raise VerificationError(
            f"{parent} requires {requirement}, but only you may name a local file or source code. "
            "If you trust it, install that yourself, then use --no-deps."
        )
