"""Resolves a goal into one candidate per project."""

from __future__ import annotations

import collections
import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import resolvelib
from packaging.version import Version

from wheelhook.environment.installed import Distribution
from wheelhook.finder.finder import matching
from wheelhook.finder.reasons import passed_over
from wheelhook.model import limits
from wheelhook.model.errors import NoFitError
from wheelhook.model.names import normalise
from wheelhook.model.requirements import Requirement
from wheelhook.model.verdict import Verdict
from wheelhook.model.wheel import Metadata
from wheelhook.planner.artifacts import Artifacts
from wheelhook.planner.goal import Goal
from wheelhook.planner.resolver.candidates import Candidate, Candidates
from wheelhook.planner.resolver.failures import impossible
from wheelhook.planner.resolver.prefetch import Prefetcher
from wheelhook.planner.resolver.provider import Dependency, Key, Provider, as_dependencies
from wheelhook.planner.resolver.search import Search

#: By project and version, the requirement that made the resolver drop it.
GivenUp = dict[tuple[str, Version], Requirement]


class Resolution(NamedTuple):
    """A consistent set of candidates. Each mapping is by project."""

    chosen: dict[str, Candidate]
    #: Every requirement on it, the user's and the packages'.
    asked: dict[str, list[Requirement]]
    required_by: dict[str, tuple[str, ...]]
    #: The metadata that the choice rests on, which may not have been verified.
    metadata: dict[str, Metadata]
    remarks: list[Verdict]

    @property
    def versions(self) -> dict[str, Version]:
        return {name: candidate.version for name, candidate in self.chosen.items()}

    @property
    def blockers(self) -> list[Candidate]:
        """The choices that are source, and may not be built."""
        return [candidate for candidate in self.chosen.values() if candidate.needs_build]


class UnresolvedError(Exception):
    """A resolve failed. Working out why is costly, and often not needed, so `explain` does it."""

    def __init__(self, explain: Callable[[], NoFitError], *, has_met_unbuilt: bool) -> None:
        self.explain, self.has_met_unbuilt = explain, has_met_unbuilt


class _Watcher(resolvelib.BaseReporter[Dependency, Candidate, Key]):
    """Remembers why a version was given up, and stops a search that has gone on too long."""

    def __init__(self, candidates: Candidates, most_steps: int) -> None:
        self._candidates, self._most_steps = candidates, most_steps
        self.given_up: GivenUp = {}
        self.rejections: collections.Counter[str] = collections.Counter()
        self._steps = 0

    def rejecting_candidate(self, criterion: Any, candidate: Candidate) -> None:
        dependency, _ = criterion.information[-1]
        self.given_up.setdefault((candidate.name, candidate.version), dependency.requirement)
        self.rejections[candidate.name] += 1
        if all(parent in (None, candidate) for _, parent in criterion.information):
            self._candidates.mark_dead_end(candidate)
        self._step()

    def starting_round(self, index: int) -> None:
        self._step()

    def _step(self) -> None:
        self._steps += 1
        if self._steps > self._most_steps:
            raise resolvelib.ResolutionTooDeep(self._steps)


def resolve(
    goal: Goal, artifacts: Artifacts, installed: Mapping[str, Distribution], search: Search
) -> Resolution:
    """Choose a version and a file of every project."""
    candidates = Candidates(goal, artifacts, installed, search)
    watcher = _Watcher(candidates, search.most_steps or limits.RESOLVER_ROUNDS)
    with contextlib.closing(Prefetcher(candidates)) as prefetcher:
        prefetcher.expect(goal.requirements)
        provider = Provider(candidates, prefetcher)
        roots = as_dependencies(goal.requirements)
        try:
            result = resolvelib.Resolver(provider, watcher).resolve(roots, limits.RESOLVER_ROUNDS)
        except resolvelib.ResolutionImpossible as failure:
            causes = [(need.requirement, by) for need, by in failure.causes if not need.exactly]
            explain = functools.partial(impossible, causes, candidates, provider.first_parents)
        except resolvelib.ResolutionTooDeep:
            explain = functools.partial(_too_long, watcher)
        else:
            return _resolution(result, candidates, watcher.given_up)
    raise UnresolvedError(explain, has_met_unbuilt=candidates.has_met_unbuilt)


def _resolution(result: Any, candidates: Candidates, given_up: GivenUp) -> Resolution:
    resolution = Resolution({}, {}, {}, {}, [])
    for (name, extra), candidate in sorted(result.mapping.items()):
        if extra:
            resolution.remarks.extend(_unknown_extra(candidate, candidates))
            continue
        information = result.criteria[name, ""].information
        parents = {parent.name for _, parent in information if parent and parent.name != name}
        asked = [dependency.requirement for dependency, _ in information]
        resolution.chosen[name] = candidate
        resolution.asked[name] = asked
        resolution.required_by[name] = tuple(sorted(parents))
        resolution.metadata[name] = candidates.metadata(candidate)
        resolution.remarks.extend(_repairs(candidate, candidates))
        resolution.remarks.extend(_held_back(candidate, asked, candidates, given_up))
    return resolution


def _too_long(watcher: _Watcher) -> NoFitError:
    worst = ", ".join(name for name, _ in watcher.rejections.most_common(3))
    return NoFitError(
        f"no solution was found within the limit of {limits.RESOLVER_ROUNDS:,} resolver rounds. "
        f"Narrow the search with a lower bound or a pin on {worst or 'your requirements'}."
    )


def _repairs(candidate: Candidate, candidates: Candidates) -> Iterator[Verdict]:
    if not candidate.listed:
        return
    for requirement in candidates.requirements(candidate):
        if requirement.origin:
            message = (
                f"its requirement {requirement.origin!r} is malformed, "
                f"and was read as {requirement}"
            )
            yield Verdict.warn("metadata", message).about(str(candidate))


def _unknown_extra(candidate: Candidate, candidates: Candidates) -> Iterator[Verdict]:
    provided = candidates.metadata(candidate).get_all("Provides-Extra")
    if candidate.extra not in map(normalise, provided):
        message = f"{candidate.name} {candidate.version} has no extra called {candidate.extra}"
        yield Verdict.warn("extra", message)


def _held_back(
    chosen: Candidate, requirements: list[Requirement], candidates: Candidates, given_up: GivenUp
) -> Iterator[Verdict]:
    """What the index says of the project, and whether a newer version was passed over."""
    finder, name = candidates.finder, chosen.name
    if chosen.listed and not chosen.direct and (notice := finder.project(name).notice):
        yield Verdict.note("project-status", notice)
    preference = candidates.goal.preferred.get(name)
    stays = not chosen.listed and name not in candidates.upgraded
    if stays or chosen.direct or (preference and preference.version == chosen.version):
        return
    versions = finder.project(name).versions
    if not versions or versions[0] <= chosen.version:
        return
    request = candidates.request(name, requirements)
    newest = next(matching(versions, request.specifier), None)
    if newest is None or newest <= chosen.version:
        return
    if note := passed_over(finder, request, chosen.version, given_up):
        yield note
