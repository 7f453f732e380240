"""Turns a resolution, whose wheels have been inspected, into a Plan."""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from wheelhook.environment.graph import SEEDS
from wheelhook.environment.installed import Distribution
from wheelhook.model import limits
from wheelhook.model.dependencies import readable_requirements, unmet, with_replacements
from wheelhook.model.errors import Blocker, NoFitError
from wheelhook.model.plan import BUILD_RECORD, Package, Plan
from wheelhook.model.requirements import RequestedFile
from wheelhook.model.verdict import Verdict
from wheelhook.planning.artifacts import Artifacts, Learned
from wheelhook.planning.finder import identity
from wheelhook.planning.goal import Goal, changed_requests, request_after
from wheelhook.planning.installed import InstalledPackages
from wheelhook.planning.operation import Operation
from wheelhook.planning.resolver.resolver import Resolution
from wheelhook.planning.review import Inspected
from wheelhook.planning.undeclared import why_added
from wheelhook.store.wheels import StoredWheel


class Outcome(NamedTuple):
    """A plan, with all that carrying it out needs."""

    plan: Plan
    #: By project, the verified wheel of each package that it installs.
    wheels: Mapping[str, StoredWheel] = {}
    #: The wheels of packages that stay, and whose files a package that goes has overwritten.
    originals: Mapping[str, Sequence[StoredWheel]] = {}
    #: The new packages that fit whatever is beside them, and so need no second inspection.
    sound: Collection[str] = ()
    #: Whether a module has to come from the system's packages.
    needs_system: bool = False


def draft_plan(
    goal: Goal,
    resolution: Resolution,
    inspected: Mapping[str, Inspected],
    artifacts: Artifacts,
    installed: InstalledPackages,
) -> Plan:
    """The plan of a resolution. Its apt packages are left to the review."""
    operation, learned, chosen = artifacts.operation, artifacts.learned, resolution.chosen
    policy, packages = operation.policy, []
    owners = {identity(judged.file): name for name, (judged, _) in inspected.items()}
    added = [
        lack
        for (owner, line), lack in learned.added.items()
        if line.name in chosen and (owner in owners or lack.project not in inspected)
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
            request = RequestedFile()
        package = Package(
            artifacts.verifier.fetcher.with_hash(judged.file),
            requested=request is not None,
            _request=request.to_text() if request else "",
            _is_pinned=policy.requires_hashes or bool(policy.hashes(name, wheel.file.version)),
            _added={str(lack.requirement): lack.reason for lack in added if lack.project == name},
            direct_url=direct.record if direct else None,
            built=_build_record(wheel),
            required_by=resolution.required_by[name],
            replaces=operation.replacements.replaced_by(name, predecessor),
        )
        packages.append(package)

    kept = {name: installed.all[name] for name in chosen if name not in inspected}
    unwanted = {old for old, new in learned.replacements.items() if new in chosen}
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
            *(
                Verdict.note("replace", f"{new} stands in for {old}")
                for old, new in sorted(learned.replacements.items())
                if new in in_use
            ),
        ),
        _requests=changed_requests(goal, kept),
    )
    if goal.lock and goal.lock.is_foreign:
        _require_complete(operation, plan, installed.all, inspected)
    return plan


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
    """Refuse a lock that was made for other devices, if it leaves a requirement unmet here."""
    versions = {name: installed[name].version for name in installed if name not in plan.removed}
    versions |= {package.name: package.version for package in plan.packages}
    in_force = operation.replacements.in_force(installed, versions)
    for name, (_, wheel) in sorted(inspected.items()):
        declared = readable_requirements(wheel.metadata, plan.device)
        if missing := unmet(with_replacements(declared, in_force), versions):
            raise NoFitError(
                f"the lock was not made for {plan.device}, where {name} requires {missing[0]}. "
                "Lock again with this `device`.",
                blockers=[Blocker(missing[0].name, None, (name,))],
            )
