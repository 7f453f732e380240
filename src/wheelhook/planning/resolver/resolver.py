"""Resolves a goal into one candidate per project."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from packaging.version import Version

from wheelhook.environment.installed import Distribution
from wheelhook.model import limits
from wheelhook.model.errors import NoFitError
from wheelhook.model.names import normalise
from wheelhook.model.requirements import Requirement
from wheelhook.model.verdict import Verdict
from wheelhook.model.wheel import Metadata
from wheelhook.planning.artifacts import Artifacts
from wheelhook.planning.finder import matching
from wheelhook.planning.goal import Goal
from wheelhook.planning.reasons import passed_over
from wheelhook.planning.resolver.candidates import Candidate, Candidates, Key
from wheelhook.planning.resolver.failures import impossible
from wheelhook.planning.resolver.prefetch import Prefetcher
from wheelhook.planning.resolver.provider import GivenUp, Provider, TooLongError, as_dependencies
from wheelhook.planning.resolver.search import Search
from wheelhook.planning.resolver.solver import ConflictError, Criterion, Solver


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


def resolve(
    goal: Goal, artifacts: Artifacts, installed: Mapping[str, Distribution], search: Search
) -> Resolution:
    """Choose a version and a file of every project."""
    candidates = Candidates(goal, artifacts, installed, search)
    with contextlib.closing(Prefetcher(candidates)) as prefetcher:
        prefetcher.expect(goal.requirements)
        provider = Provider(candidates, prefetcher)
        try:
            solution = Solver(provider).solve(as_dependencies(goal.requirements))
        except ConflictError as conflict:
            causes = [(need.requirement, by) for need, by in conflict.asks if not need.exactly]
            explain = functools.partial(impossible, causes, candidates, provider.first_parents)
        except TooLongError:
            explain = functools.partial(_too_long, provider)
        else:
            return _resolution(solution, candidates, provider.given_up)
    raise UnresolvedError(explain, has_met_unbuilt=candidates.has_met_unbuilt)


def _resolution(
    solution: Mapping[Key, Criterion], candidates: Candidates, given_up: GivenUp
) -> Resolution:
    resolution = Resolution({}, {}, {}, {}, [])
    for (name, extra), criterion in sorted(solution.items()):
        candidate = criterion.pin
        assert candidate
        if extra:
            resolution.remarks.extend(_unknown_extra(candidate, candidates))
            continue
        parents = {parent.name for _, parent in criterion.asks if parent and parent.name != name}
        asked = [dependency.requirement for dependency, _ in criterion.asks]
        resolution.chosen[name] = candidate
        resolution.asked[name] = asked
        resolution.required_by[name] = tuple(sorted(parents))
        resolution.metadata[name] = candidates.metadata(candidate)
        resolution.remarks.extend(_repairs(candidate, candidates))
        resolution.remarks.extend(_held_back(candidate, asked, candidates, given_up))
    return resolution


def _too_long(provider: Provider) -> NoFitError:
    worst = ", ".join(name for name, _ in provider.rejections.most_common(3))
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
