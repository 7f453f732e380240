"""Keeps a plan from breaking the packages that it doesn't name."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from packaging.version import Version

from wheelhook.environment.installed import Distribution
from wheelhook.model.device import Device
from wheelhook.model.requirements import Requirement, pin_of
from wheelhook.model.verdict import Verdict
from wheelhook.planning.choosing import Chooser
from wheelhook.planning.dependencies import readable_requirements
from wheelhook.planning.goal import Goal
from wheelhook.planning.resolver.resolver import Resolution

# Each step back in a search costs a request, so sparing a package is worth only so many.
_EXTRA_STEPS = 60
_EXTRA_STEPS_IF_FIRM = 600


class _Protection(NamedTuple):
    """A constraint that would spare an installed package, and the words for why.

    Only a firm one may hold other projects back to stale versions.
    """

    constraint: Requirement
    reason: str
    is_firm: bool = False


def choose_sparing(
    chooser: Chooser, goal: Goal, installed: Mapping[str, Distribution], device: Device
) -> Resolution:
    """Choose versions, preferring those that neither break nor hide an installed package."""
    resolution = chooser.choose(goal)
    if goal.no_deps:
        return resolution
    tried: set[Requirement] = set()
    held_back: dict[str, tuple[Version, str]] = {}
    while True:
        risks = _at_risk(resolution, goal, installed, device)
        protection = next((risk for risk in risks if risk.constraint not in tried), None)
        if protection is None:
            return _with_notes(resolution, held_back, installed)
        tried.add(protection.constraint)
        careful = replace(goal, constraints=[*goal.constraints, protection.constraint])
        before = resolution.versions
        steps = 2 * len(before) + (_EXTRA_STEPS_IF_FIRM if protection.is_firm else _EXTRA_STEPS)
        if sparing := chooser.try_instead(careful, {} if protection.is_firm else before, steps):
            for name, version in sparing.versions.items():
                if version < before.get(name, version):
                    held_back.setdefault(name, (before[name], protection.reason))
            goal, resolution = careful, sparing


def _at_risk(
    resolution: Resolution, goal: Goal, installed: Mapping[str, Distribution], device: Device
) -> Iterator[_Protection]:
    replaced = {
        name: candidate.version
        for name, candidate in resolution.chosen.items()
        if candidate.listed and name in installed and candidate.version != installed[name].version
    }
    if not replaced:
        return
    hidden = [
        installed[name]
        for name in replaced
        if installed[name].inherited and not (goal.reinstalls(name) or name in goal.upgrade)
    ]
    # Other compiled packages may have been built against it, whatever they declare.
    for inherited in sorted(hidden, key=lambda package: not package.is_compiled):
        same = pin_of(inherited.name, inherited.version)
        reason = f"that would hide the system's {inherited.name} {inherited.version}"
        yield _Protection(same, reason, is_firm=inherited.is_compiled)

    for name, version in replaced.items():
        request = installed[name].request
        is_named = (name in goal.names or name in goal.upgrade) and name not in goal.implied
        if request and not (
            is_named or installed[name].inherited or request.on(name).allows(version)
        ):
            bound = Requirement(name, request.specifier)
            yield _Protection(bound, f"you asked for {bound}")

    for dependent in installed.values():
        if dependent.name in resolution.chosen:
            continue
        for requirement in readable_requirements(dependent.metadata, device):
            name = requirement.name
            if (
                name in replaced
                and not requirement.allows(replaced[name])
                and requirement.allows(installed[name].version)
            ):
                reason = f"{dependent.name} {dependent.version} requires {requirement}"
                yield _Protection(Requirement(name, requirement.specifier), reason)


def _with_notes(
    resolution: Resolution,
    held_back: Mapping[str, tuple[Version, str]],
    installed: Mapping[str, Distribution],
) -> Resolution:
    """Say who held each project back, in place of the resolver's own guess."""
    remarks = [remark for remark in resolution.remarks if remark.project not in held_back]
    for name, (newer, reason) in held_back.items():
        chosen = resolution.chosen.get(name)
        is_spared = chosen and not chosen.listed and installed[name].inherited
        if chosen and not is_spared:
            message = f"{chosen} was chosen, not {newer}: {reason}"
            remarks.append(Verdict("held-back", message, project=name))
    return resolution._replace(remarks=remarks)
