"""The resolves that are worth trying for a goal, best first.

The first takes what pip would. If that needs a build that isn't allowed, older wheels are tried.
If it would break or hide an installed package, a constraint is tried that spares the package.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from packaging.version import Version

from wheelhook.environment.graph import PackageGraph
from wheelhook.environment.installed import Distribution
from wheelhook.model.names import normalise
from wheelhook.model.requirements import Requirement, pin_of
from wheelhook.model.settings import Settings
from wheelhook.model.verdict import Verdict
from wheelhook.planning.artifacts import Learned
from wheelhook.planning.goal import Goal
from wheelhook.planning.resolver.candidates import Search, Unbuilt
from wheelhook.planning.resolver.resolver import Resolution, UnresolvedError

# Each step back in a search costs a request, so sparing a package is worth only so many.
_EXTRA_STEPS = 60
_EXTRA_STEPS_IF_COMPILED = 600


class Protection(NamedTuple):
    """A constraint that would spare an installed package, and the words for why.

    One with extras is a requirement instead, since it may bring packages in.
    """

    constraint: Requirement
    reason: str
    #: Whether it is worth holding other projects back to stale versions.
    allow_stale: bool = False


class Attempt(NamedTuple):
    """One resolve to try. A `resolution` is given if the attempt falls back to an earlier one's."""

    goal: Goal
    search: Search = Search()
    resolution: Resolution | None = None
    #: The protections that its goal has, each with the versions that were chosen without it.
    protections: tuple[tuple[Protection, Mapping[str, Version]], ...] = ()
    #: The constraints of those, and of the protections that were tried in vain.
    tried: frozenset[Requirement] = frozenset()

    def after_failure(self, failure: UnresolvedError) -> list[Attempt]:
        """What source requires was only estimated, so wheels alone may still do."""
        if failure.has_met_unbuilt and self.search.unbuilt is Unbuilt.IN_ORDER:
            return [self._with(self.search._replace(unbuilt=Unbuilt.NOWHERE))]
        return []

    def improvements(
        self, resolution: Resolution, installed: PackageGraph, settings: Settings
    ) -> list[Attempt]:
        """The attempts that might do better, then the one to fall back to. Empty if it is final."""
        if resolution.blockers:
            return self._without_builds(resolution)
        risks = () if self.goal.no_deps else _at_risk(resolution, self.goal, installed, settings)
        protection = next((risk for risk in risks if risk.constraint not in self.tried), None)
        return self._sparing(protection, resolution) if protection else []

    def _with(self, search: Search) -> Attempt:
        return self._replace(search=search)

    def _without_builds(self, newest: Resolution) -> list[Attempt]:
        """Wheels that aren't stale beside the `newest` choices, or else the fewest builds."""
        if self.search.unbuilt is not Unbuilt.IN_ORDER:
            return []
        references, named = dict(self.search.references), set()
        for name, candidate in newest.chosen.items():
            if candidate.listed:
                references[name] = max(candidate.version, references.get(name, candidate.version))
                if name in self.goal.names and not candidate.needs_build:
                    named.add(name)
        search = self.search._replace(references=references, named=named)
        wheels_only = self._with(search._replace(unbuilt=Unbuilt.NOWHERE))
        if self.protections:  # no package is spared at the cost of a build
            return [wheels_only]
        fewest_builds = self._with(search._replace(unbuilt=Unbuilt.LAST))
        return [wheels_only, fewest_builds, fewest_builds._replace(resolution=newest)]

    def _sparing(self, protection: Protection, resolution: Resolution) -> list[Attempt]:
        goal, line, before = self.goal, protection.constraint, resolution.versions
        if line.extras:
            goal = replace(goal, requirements=[*goal.requirements, line])
        else:
            goal = replace(goal, constraints=[*goal.constraints, line])
        if protection.allow_stale:
            search = Search(most_steps=2 * len(before) + _EXTRA_STEPS_IF_COMPILED)
        else:
            search = Search(references=before, most_steps=2 * len(before) + _EXTRA_STEPS)
        tried = self.tried | {line}
        careful = Attempt(goal, search, None, (*self.protections, (protection, before)), tried)
        return [careful, self._replace(resolution=resolution, tried=tried)]

    def with_notes(self, resolution: Resolution, installed: PackageGraph) -> Resolution:
        """The resolution, saying who held each project back in place of the resolver's guess."""
        steps = [versions for _, versions in self.protections] + [resolution.versions]
        held_back: dict[str, tuple[Version, str]] = {}
        for (protection, before), after in zip(self.protections, steps[1:], strict=True):
            for name, version in after.items():
                if version < before.get(name, version):
                    held_back.setdefault(name, (before[name], protection.reason))

        remarks = [remark for remark in resolution.remarks if remark.project not in held_back]
        for name, (newer, reason) in held_back.items():
            chosen = resolution.chosen.get(name)
            is_the_systems = chosen and not chosen.listed and installed.packages[name].inherited
            if chosen and not is_the_systems:
                message = f"{chosen} was chosen, not {newer}: {reason}"
                remarks.append(Verdict("held-back", message, project=name))
        for line in self.tried:
            if line.name in resolution.chosen and line.extras - resolution.extras.get(
                line.name, set()
            ):
                message = (
                    f"{line} is in use, but what {resolution.chosen[line.name]} requires for that "
                    f"can't be had. Name '{line}' to see why"
                )
                remarks.append(Verdict.warn("conflict", message))
        return resolution._replace(remarks=remarks)


def first_attempts(
    goal: Goal, learned: Learned, reusable: Mapping[str, Distribution]
) -> list[Attempt]:
    """The goal as it is. Failing that, also resolve installed packages that need another numpy.

    Such a package is no part of the goal, so its constraint would otherwise be final. One from a
    path or URL is never replaced.
    """
    contested = {constraint.name for owner, constraint in learned.clashes if owner}
    rivals = {
        constraint: clash.file.name
        for (owner, constraint), clash in learned.clashes.items()
        if not owner and constraint.name in contested
        if clash.file.name in reusable and not reusable[clash.file.name].origin
    }
    if not rivals:
        return [Attempt(goal)]
    wider = replace(
        goal,
        requirements=[*goal.requirements, *map(Requirement, rivals.values())],
        constraints=[line for line in goal.constraints if line not in rivals],
    )
    return [Attempt(goal), Attempt(wider)]


def _at_risk(
    resolution: Resolution, goal: Goal, installed: PackageGraph, settings: Settings
) -> Iterator[Protection]:
    """A protection for each thing that the resolution would hide, break or leave out."""
    packages, free = installed.packages, settings.may_change_source
    replaced = {
        name: candidate.version
        for name, candidate in resolution.chosen.items()
        if candidate.listed and name in packages and candidate.version != packages[name].version
    }
    hidden = [
        packages[name]
        for name in replaced
        if packages[name].inherited and not (goal.reinstalls(name) or name in goal.upgrade)
    ]
    # Other compiled packages may have been built against it, whatever they declare.
    for inherited in sorted(hidden, key=lambda package: not package.is_compiled):
        same = pin_of(inherited.name, inherited.version)
        reason = f"that would hide the system's {inherited.name} {inherited.version}"
        yield Protection(same, reason, allow_stale=inherited.is_compiled)

    for name, version in replaced.items():
        if packages[name].inherited:
            continue
        if packages[name].is_direct and not (resolution.chosen[name].direct or free(name)):
            yield Protection(
                pin_of(name, packages[name].version), f"it came from {packages[name].place}"
            )
        request = packages[name].request
        is_named = (name in goal.names or name in goal.upgrade) and name not in goal.implied
        if request and not (is_named or request.on(name).allows(version)):
            bound = Requirement(name, request.specifier)
            yield Protection(bound, f"you asked for {bound}")
        offered = map(normalise, resolution.metadata[name].get_all("Provides-Extra"))
        in_use = installed.extras_that_stay(name, replaced).intersection(offered)
        if left_out := in_use - resolution.extras.get(name, set()):
            with_extras = Requirement(name, extras=frozenset(left_out))
            yield Protection(with_extras, f"{with_extras} is in use")

    for dependent, requirement in installed.broken_by(replaced, ()):
        if requirement.allows(installed.versions[requirement.name]):
            reason = f"{dependent.name} {dependent.version} requires {requirement}"
            yield Protection(Requirement(requirement.name, requirement.specifier), reason)
