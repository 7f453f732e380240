"""Sees that a goal is met already, without loading the resolver or the plugins.

Boot scripts run the same install every day, and on a Pi Zero those imports take seconds.
"""

from __future__ import annotations

from collections.abc import Mapping

from wheelhook.environment.installed import Distribution
from wheelhook.environment.verified import VerifiedPackages
from wheelhook.model.names import normalise
from wheelhook.model.requirements import by_project
from wheelhook.planning.dependencies import requirements_of
from wheelhook.planning.goal import Goal
from wheelhook.planning.operation import Operation


def already_met(
    operation: Operation, goal: Goal, installed: Mapping[str, Distribution]
) -> dict[str, Distribution] | None:
    """The installed packages that meet the goal, or None if there may be work to do."""
    if goal.upgrade or goal.upgrade_all or goal.reinstall:
        return None
    if goal.exact or goal.no_deps or operation.policy.checks_hashes:
        return None
    if operation.settings.replace or operation.settings.try_imports:
        return None
    device, verified = operation.device, VerifiedPackages(operation)
    goal = goal.on(device)
    constraints = by_project([*goal.constraints, *operation.policy.constraints])
    waiting = list(goal.requirements)
    expanded: set[tuple[str, str]] = set()
    while waiting:
        requirement = waiting.pop()
        name, present = requirement.name, installed.get(requirement.name)
        if not present or requirement.url or not requirement.allows(present.version):
            return None
        for extra in "", *requirement.extras:
            if (name, extra) in expanded:
                continue
            expanded.add((name, extra))
            if extra and extra not in map(normalise, present.metadata.get_all("Provides-Extra")):
                return None
            if not extra:
                if present not in verified or not present.metadata.fields:
                    return None
                waiting += constraints.get(name, ())
            try:
                waiting += requirements_of(present.metadata, device, extra)
            except ValueError:
                return None
    return {name: installed[name] for name, _ in sorted(expanded)}
