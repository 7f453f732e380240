"""Turns an inspected resolution into a Plan, and says what that does to the other packages."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from wheelhook.environment.graph import SEEDS, PackageGraph
from wheelhook.environment.installed import Distribution
from wheelhook.model import limits
from wheelhook.model.errors import Blocker, NoFitError
from wheelhook.model.names import project_in
from wheelhook.model.plan import BUILD_RECORD, Package, Plan
from wheelhook.model.releases import DIRECT
from wheelhook.model.requirements import (
    RequestedFile,
    SameVersions,
)
from wheelhook.model.verdict import Verdict
from wheelhook.planning.artifacts import Artifacts, Learned
from wheelhook.planning.finder import Finder, identity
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
    """The plan of a resolution. Its system packages are left to the review."""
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
        request = request_after(goal, name, wheel.file.version, predecessor, operation.overrides)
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
            size=wheel.size if judged.file.is_wheel else judged.file.size,
            installed_size=wheel.unpacked_size,
            required_by=resolution.required_by[name],
            replaces=operation.replacements.replaced_by(name, predecessor),
        )
        packages.append(package)

    kept = {name: installed.all[name] for name in chosen if name not in inspected}
    unwanted = {old for old, new in learned.replacements.items() if new in chosen}
    if goal.exact:
        unwanted |= installed.all.keys() - chosen.keys() - SEEDS
    going = {*inspected, *unwanted}
    staying = {name: package for name, package in installed.all.items() if name not in going}
    in_use = [name for name in chosen if name in inspected or resolution.required_by[name]]
    wanted = {*goal.replaced, *installed.all}
    for metadata in resolution.metadata.values() if learned.replacements else ():
        wanted.update(map(project_in, metadata.get_all("Requires-Dist")))
    return Plan(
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
                if new in in_use and (old in wanted or not isinstance(new, SameVersions))
            ),
        ),
        _requests=changed_requests(goal, staying, operation.overrides),
    )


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


def with_effects(operation: Operation, plan: Plan, installed: PackageGraph) -> Plan:
    """The plan for this environment: with all that it removes, and warnings of what that does."""
    added = {package.name: package.version for package in plan.packages}
    going = {*plan.removed, *added}
    removed = {name: installed.versions[name] for name in installed.own if name in going}
    plan = replace(plan, device=operation.device, removed=removed)

    effects = list(_hiding(operation, plan, installed))
    for dependent, requirement in installed.broken_by(added, removed):
        # The system's packages may never be used from here. The others' are faults.
        if requirement.name in added and dependent.inherited:
            message = (
                f"{dependent.name} {dependent.version} requires {requirement}, "
                f"but {requirement.name} becomes {added[requirement.name]}; "
                "name both to have them resolved together"
            )
            effects.append(Verdict.warn("conflict", message))
    return replace(plan, warnings=(*operation.reporter.warnings, *plan.warnings, *effects))


def refuse_namesakes(finder: Finder, goal: Goal, plan: Plan, installed: PackageGraph) -> None:
    """Keep an index's project from replacing a package with which it may only share its name.

    A lock that has its files, or a file that was chosen, is the user's word for where it is from.
    """
    settings = finder.settings
    for package in plan.packages:
        name, present = package.name, installed.packages.get(package.name)
        is_named = package.direct_url or name in goal.files or package.file.source == DIRECT
        is_locked = goal.lock and (goal.lock.files or {}).get(name)
        if (
            not present
            or present.inherited
            or is_named
            or is_locked
            or settings.may_change_source(name)
        ):
            continue
        if present.is_direct:
            why = f"{name} came from {present.place}"
        elif present.home or settings.no_index or _is_listed(finder, present):
            continue
        else:  # pip and uv record no source, but it can't have been one of these
            why = f"another installer put {name} {present.version} here, which no source lists"
        raise NoFitError(
            f"{why}. Version {package.version} from {package.file.source} would replace it, and "
            "may only share its name.\n"
            f'Name its own source or, to replace it, pass `change_source="{name}"`.',
            blockers=[Blocker(name, package.version, package.required_by)],
        )


def _is_listed(finder: Finder, package: Distribution) -> bool:
    project = finder.project(package.name, complete=True, lenient=True)
    return package.version in project or package.version in project.superseded


def _hiding(operation: Operation, plan: Plan, installed: PackageGraph) -> Iterator[Verdict]:
    """Name each package of the system's that the plan hides, with what depends on it."""
    going = {*plan.removed, *(package.name for package in plan.packages)}
    for package in plan.packages:
        hidden = installed.packages.get(package.name)
        if not hidden or not hidden.inherited or hidden.version == package.version:
            continue
        message = f"{package.name} {package.version} hides the system's {hidden.version}"
        parents = [name for name in installed.required_by[hidden.name] if name not in going]
        others = [installed.packages[name] for name in parents]
        if dependents := _dependents(operation, hidden, others):
            message += "; these depend on that, and may stop working in this venv: "
            yield Verdict.warn("hidden", message + ", ".join(dependents))
        else:
            yield Verdict.note("hidden", message)


def _dependents(
    operation: Operation, hidden: Distribution, others: list[Distribution]
) -> list[str]:
    # A distribution moves most requirements out of a package's metadata, and into its own.
    package = operation.recipe(hidden.name, hidden.version).debian_package
    from_system = operation.system.dependents(package, hidden.site) if package else []
    dependents = list(from_system)
    for other in others:
        if not other.inherited:
            continue
        if operation.recipe(other.name, other.version).debian_package not in from_system:
            dependents.append(other.name)
    return dependents
