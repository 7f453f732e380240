"""Resolves a goal into one candidate per project."""

import collections
import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from packaging.version import Version
from resolvelib import resolvers
from resolvelib.structs import State

from wheelhook.environment.installed import Distribution
from wheelhook.model import limits
from wheelhook.model.errors import NoFitError
from wheelhook.model.names import normalise
from wheelhook.model.requirements import Request, Requirement
from wheelhook.model.verdict import Effect, Verdict
from wheelhook.model.wheel import Metadata
from wheelhook.planning.artifacts import Artifacts
from wheelhook.planning.finder import matching
from wheelhook.planning.goal import Goal
from wheelhook.planning.reasons import passed_over
from wheelhook.planning.resolver.candidates import Candidate, Candidates, Key, Search
from wheelhook.planning.resolver.failures import impossible
from wheelhook.planning.resolver.lookahead import Prefetcher
from wheelhook.planning.resolver.provider import (
    Dependency,
    GivenUp,
    Observer,
    Provider,
    TooLongError,
    as_dependencies,
)


class Resolution(NamedTuple):
    """A consistent set of candidates. Each mapping is by project."""

    chosen: dict[str, Candidate]
    #: Every requirement on it, the user's and the packages'.
    asked: dict[str, list[Requirement]]
    required_by: dict[str, tuple[str, ...]]
    #: The metadata that the choice rests on, which may not have been verified.
    metadata: dict[str, Metadata]
    remarks: list[Verdict]
    #: Its extras that were resolved with it.
    extras: dict[str, set[str]]

    @property
    def versions(self) -> dict[str, Version]:
        return {name: candidate.version for name, candidate in self.chosen.items()}

    def request(self, name: str, users: Iterable[Requirement]) -> Request:
        """All that these lines of the user's, and the chosen packages, ask of a project."""
        own = [line for line in users if line.name == name]
        return Request.of(name, own, (line.specifier for line in self.asked.get(name, ())))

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
    """Choose a version and a file of every project. Raises UnresolvedError."""
    candidates = Candidates(goal, artifacts, installed, search)
    with contextlib.closing(Prefetcher(candidates)) as prefetcher:
        prefetcher.expect(goal.requirements)
        provider, observer = Provider(candidates, prefetcher), Observer(candidates)
        roots = as_dependencies(goal.requirements)
        try:
            # Not `resolvelib.Resolver`, whose last step recurses for ever on a cycle of packages
            # that only an abandoned version required.
            state = resolvers.Resolution(provider, observer).resolve(roots, limits.RESOLVER_ROUNDS)
        except resolvers.ResolutionImpossible as conflict:
            causes = [(each.requirement, by) for each, by in conflict.causes if not each.exactly]
            explain = functools.partial(impossible, causes, candidates, provider.first_parents)
        except (TooLongError, resolvers.ResolutionTooDeep):
            explain = functools.partial(_too_long, observer)
        else:
            return _resolution(state, candidates, observer.given_up, provider.unfollowed)
    raise UnresolvedError(explain, has_met_unbuilt=candidates.has_met_unbuilt)


def _still_required(state: State[Dependency, Candidate, Key]) -> set[Key]:
    """The pins that the goal leads to, without those that only an abandoned version asked for."""
    children: dict[int, list[Key]] = collections.defaultdict(list)
    for key, criterion in state.criteria.items():
        for parent in criterion.iter_parent():
            children[id(parent)].append(key)
    reached, waiting = set(), children[id(None)]
    while waiting:
        if (key := waiting.pop()) not in reached:
            reached.add(key)
            waiting += children[id(state.mapping[key])]
    return reached


def _resolution(
    state: State[Dependency, Candidate, Key],
    candidates: Candidates,
    given_up: GivenUp,
    unfollowed: Mapping[str, Sequence[Requirement]],
) -> Resolution:
    resolution = Resolution({}, {}, {}, {}, [], {})
    keys = sorted(_still_required(state))
    names = {name for name, _ in keys}
    for name, extra in keys:
        candidate, criterion = state.mapping[name, extra], state.criteria[name, extra]
        if extra:
            resolution.extras.setdefault(name, set()).add(extra)
            resolution.remarks.extend(_unknown_extra(candidate, candidates))
            continue
        parents = {parent.name for parent in criterion.iter_parent() if parent} & names - {name}
        asked = [dependency.requirement for dependency in criterion.iter_requirement()]
        resolution.chosen[name] = candidate
        resolution.asked[name] = asked
        resolution.required_by[name] = tuple(sorted(parents))
        resolution.metadata[name] = candidates.metadata(candidate)
        resolution.remarks.extend(_repairs(candidate, candidates))
        resolution.remarks.extend(_held_back(candidate, asked, candidates, given_up))
        for requirement in unfollowed.get(name, ()):
            message = f"{candidate} requires {requirement}, which was not followed"
            resolution.remarks.append(Verdict("explain", message, Effect.WARN, project=name))
    return resolution


def _too_long(observer: Observer) -> NoFitError:
    worst = ", ".join(name for name, _ in observer.rejections.most_common(3))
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
    if chosen.direct or name in candidates.goal.files:
        return
    if chosen.listed and (notice := finder.project(name).notice):
        yield Verdict.note("project-status", notice)
    preference = candidates.goal.preferred.get(name)
    stays = not chosen.listed and name not in candidates.upgraded
    if stays or (preference and preference.version == chosen.version):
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
