"""Turns a resolution, whose wheels have been inspected, into a Plan."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from wheelhook.environment.installed import Distribution
from wheelhook.model import limits
from wheelhook.model.errors import Blocker, NoFitError
from wheelhook.model.plan import BUILD_RECORD, Package, Plan
from wheelhook.model.requirements import Requested
from wheelhook.model.verdict import Verdict
from wheelhook.planning import replacements
from wheelhook.planning.artifacts import Artifacts
from wheelhook.planning.dependencies import unmet
from wheelhook.planning.dependents import effects_of, versions_after
from wheelhook.planning.finder import identity
from wheelhook.planning.goal import SEEDS, Goal
from wheelhook.planning.installed import InstalledPackages
from wheelhook.planning.learned import Learned
from wheelhook.planning.operation import Operation
from wheelhook.planning.requested import changed_requests, request_after
from wheelhook.planning.resolver.resolver import Resolution
from wheelhook.planning.review import Inspected
from wheelhook.planning.undeclared import why_added
from wheelhook.store.wheels import StoredWheel


class Outcome(NamedTuple):
    """A plan, and the verified wheel of each package that it installs.

    The `provisional` packages fit only beside certain others, or lack something, so they must be
    inspected every time. `needs_system` says that a module has to come from apt.
    """

    plan: Plan
    wheels: dict[str, StoredWheel]
    provisional: set[str]
    needs_system: bool


def draft_plan(
    goal: Goal,
    resolution: Resolution,
    inspected: Mapping[str, Inspected],
    artifacts: Artifacts,
    installed: InstalledPackages,
) -> Plan:
    """The plan of a resolution. Its apt packages are left to the review."""
    operation, learned, chosen = artifacts.finder.operation, artifacts.learned, resolution.chosen
    policy, packages = operation.policy, []
    holders = {identity(judged.file): name for name, (judged, _) in inspected.items()}
    added = [
        lack
        for (holder, line), lack in learned.added.items()
        if line.name in chosen and (holder in holders or lack.project not in inspected)
    ]
    # A package that stays can't record what it needs, so that counts as requested.
    for_others = {
        lack.requirement.name
        for lack in added
        if lack.requirement and lack.project not in inspected
    }
    for name, (judged, wheel) in sorted(inspected.items()):
        predecessor, direct = installed.predecessors.get(name), chosen[name].direct
        request = request_after(goal, name, wheel.file.version, predecessor)
        if request is None and name in for_others:
            request = Requested()
        package = Package(
            artifacts.verifier.fetcher.with_hash(judged.file),
            requested=request is not None,
            _request=request.to_text() if request else "",
            _is_pinned=policy.requires_hashes or bool(policy.hashes(name, wheel.file.version)),
            _added={str(lack.requirement): lack.reason for lack in added if lack.project == name},
            direct_url=direct.record if direct else None,
            built=_build_record(wheel),
            required_by=resolution.required_by[name],
            replaces=replacements.replaced_by(name, predecessor, operation.settings),
        )
        packages.append(package)

    kept = {name: installed.all[name] for name in chosen if name not in inspected}
    unwanted = replacements.displaced(learned.replacements, chosen)
    if goal.exact:
        unwanted |= installed.all.keys() - chosen.keys() - SEEDS
    in_use = [name for name in chosen if name in inspected or resolution.required_by[name]]
    plan = Plan(
        operation.device,
        tuple(packages),
        unchanged={name: chosen[name].version for name in kept},
        removed={name: installed.all[name].version for name in unwanted & installed.all.keys()},
        warnings=(
            *resolution.remarks,
            *_held_back_by_clashes(resolution, learned),
            *(Verdict.note("import", why_added(lack)) for lack in added),
            *replacements.notes(learned.replacements, in_use),
        ),
        _requests=changed_requests(goal, kept),
    )
    plan = with_removals(operation, plan, installed.all)
    if goal.lock and goal.lock.is_foreign:
        _require_complete(operation, plan, installed.all, inspected)
    return plan


def with_removals(operation: Operation, plan: Plan, installed: Mapping[str, Distribution]) -> Plan:
    """The plan for this environment: with all that it removes, and what that does to the rest."""
    going = {*plan.removed, *(package.name for package in plan.packages)}
    removed = {
        name: distribution.version
        for name, distribution in installed.items()
        if name in going and not distribution.inherited
    }
    plan = replace(plan, device=operation.device, removed=removed)
    effects = effects_of(operation, plan, installed)
    return replace(plan, warnings=(*operation.reporter.warnings, *plan.warnings, *effects))


def _held_back_by_clashes(resolution: Resolution, learned: Learned) -> Iterator[Verdict]:
    for clash in learned.clashes.values():
        chosen = resolution.chosen.get(clash.constraint.name)
        if chosen and chosen.version != clash.version:
            message = f"{chosen} was chosen, not {clash.version}: {clash}"
            yield Verdict.note(clash.verdict.rule, message)


def _build_record(wheel: StoredWheel) -> dict[str, Any] | None:
    member = f"{wheel.dist_info}/{BUILD_RECORD}"
    if member not in wheel.members:
        return None
    try:
        record = json.loads(wheel.head(member, limits.METADATA_BYTES))
    except (ValueError, RecursionError):
        return None
    return record if isinstance(record, dict) else None


def _require_complete(
    operation: Operation,
    plan: Plan,
    installed: Mapping[str, Distribution],
    inspected: Mapping[str, Inspected],
) -> None:
    versions = versions_after(plan, installed)
    in_force = replacements.in_force(operation, installed, versions)
    for name, (_, wheel) in sorted(inspected.items()):
        if missing := unmet(wheel.metadata, versions, plan.device, in_force):
            raise NoFitError(
                f"the lock was not made for {plan.device}, where {name} requires {missing[0]}. "
                "Lock again with this --device.",
                blockers=[Blocker(missing[0].name, None, (name,))],
            )
