"""The Goal of each verb that installs: from requirements, a lock, a saved plan or what is there."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

from wheelhook.api.inputs import Asked
from wheelhook.environment.graph import PackageGraph
from wheelhook.model.errors import InputError, InstallError
from wheelhook.model.names import is_project_name, normalise
from wheelhook.model.plan import Package, Plan
from wheelhook.model.requirements import RequestedFile, Requirement, pin_of
from wheelhook.model.verdict import Verdict
from wheelhook.planning.goal import ALL, Goal, LockFacts
from wheelhook.planning.locked import locked_goal
from wheelhook.planning.operation import Operation
from wheelhook.store.cache import Store
from wheelhook.store.text import table


def install_goal(
    operation: Operation,
    asked: Asked,
    chosen: Sequence[Package] = (),
    *,
    upgrade: bool | Collection[str] = False,
    reinstall: Sequence[str] = (),
    no_deps: bool = False,
) -> Goal:
    """The goal of having what was asked for, and these `chosen` files with their dependencies."""
    to_reinstall = _project_names(reinstall)
    if asked.lock:
        return replace(locked_goal(operation, asked.lock), reinstall=to_reinstall)

    requirements = [*asked.inputs.requirements, *map(_requirement_for, chosen)]
    unlisted = to_reinstall - {ALL, *(requirement.name for requirement in requirements)}
    requirements += map(Requirement, sorted(unlisted))
    if not requirements:
        operation.reporter.warn("input", "there is nothing to install: no requirement was given")
    moving = {ALL} if upgrade is True else set(upgrade or ())
    if ALL in moving:
        moving = {*moving, *(requirement.name for requirement in requirements)} - {ALL}
    return Goal(
        requirements=requirements,
        files={package.name: package.file for package in chosen},
        implied=unlisted,
        reinstall=to_reinstall,
        upgrade=moving,
        upgrade_all=bool(upgrade) and operation.settings.upgrade_strategy == "eager",
        no_deps=no_deps,
    )


def _requirement_for(package: Package) -> Requirement:
    """The requirement that a package was chosen for, with its extras and bounds."""
    if package.direct_url:
        raise InputError(
            f"{package.name} came from {package.file.url}. Install that, or its whole plan."
        )
    return RequestedFile.parse(package._request).on(package.name)


def _project_names(reinstall: Sequence[str]) -> set[str]:
    for name in reinstall:
        if name != ALL and not is_project_name(name):
            raise InputError(
                f"`reinstall` takes a project's name, not {name!r}. "
                "Give the version as a requirement."
            )
    return set(map(normalise, reinstall))


def sync_goal(operation: Operation, asked: Asked) -> Goal:
    """The goal of having exactly what a lock or a pinned requirements file lists."""
    if asked.lock:
        return replace(locked_goal(operation, asked.lock), exact=True)
    requirements = asked.inputs.requirements
    if not requirements:
        raise InputError(
            "the file lists nothing, so sync would remove every package. Check how it was made."
        )
    for requirement in requirements:
        if not (requirement.is_pinned or requirement.url):
            raise InputError(
                f"{requirement.origin}: sync doesn't resolve, and {requirement} is not pinned. "
                "Run `Session.lock()`."
            )
    return Goal(requirements=requirements, no_deps=True, exact=True, lock=LockFacts())


def upgrade_goal(operation: Operation, asked: Asked, installed: PackageGraph) -> Goal:
    """The goal of having the newest of what is named, or of everything if nothing is."""
    direct = [name for name in installed.own if installed.packages[name].origin]
    # An index's project of the same name is no upgrade for the user's own code.
    pins = [pin_of(name, installed.versions[name]) for name in direct]
    if asked.inputs.requirements:
        named = [_with_its_extras(line, installed) for line in asked.inputs.requirements]
        return Goal(
            requirements=named,
            constraints=pins,
            upgrade={requirement.name for requirement in named},
            upgrade_all=operation.settings.upgrade_strategy == "eager",
            # A dependency that is upgraded by name is still only a dependency.
            implied={line.name for line in named} - installed.requested,
        )

    roots = list(map(installed.as_requested, installed.roots()))
    if held := [f"{root.name}{root.specifier}" for root in roots if _is_capped(root)]:
        message = f"keeping to what was asked for: {', '.join(held)}. Name a package to lift that"
        operation.reporter.tell(Verdict.note("upgrade", message))
    return Goal(
        requirements=roots,
        constraints=pins,
        upgrade=set(installed.own) - set(direct),
        implied=set(installed.own),
    )


def _with_its_extras(requirement: Requirement, installed: PackageGraph) -> Requirement:
    name = requirement.name
    installed.require_installed(name or str(requirement))
    if origin := installed.packages[name].origin:
        raise InputError(f"{name} came from {origin.url}. Install that again to upgrade it.")
    return requirement._replace(extras=requirement.extras | installed.as_requested(name).extras)


def _is_capped(requirement: Requirement) -> bool:
    return any(clause.operator not in (">", ">=") for clause in requirement.specifier)


def saved_plan_goal(operation: Operation, plan: Plan, installed: PackageGraph) -> Goal:
    """The goal of carrying out a plan as it is. Raises if what it assumed is no longer true."""
    if not operation.device.runs_wheels_of(plan.device):
        raise InputError(
            f"the plan is for {plan.device}, not for {operation.device}. Resolve again."
        )
    for name, version in plan.unchanged.items():
        if installed.versions.get(name) != version:
            raise InstallError(
                f"the plan counts on {name} {version}, which is no longer installed. Resolve again."
            )
    for package in plan.packages:
        _require_still_cached(package, operation.store)
    files = {package.name: package.file for package in plan.packages}
    return Goal(
        requirements=[Requirement(name) for name in [*files, *plan.unchanged]],
        files=files,
        reinstall=files.keys(),
        no_deps=True,
        lock=LockFacts(files={}, advice="Nothing was installed. Resolve again."),
        saved_plan=plan,
    )


def _require_still_cached(package: Package, store: Store) -> None:
    """A wheel that was built from a path or URL can't be fetched: its address is the source's."""
    file, record = package.file, package.direct_url
    if not (record and file.sha256):
        return
    was_built = table(record, "archive_info", "hashes").get("sha256") != file.sha256
    if was_built and not store.has(file.sha256):
        raise InstallError(
            f"the plan counts on the wheel that was built from {file.url}, "
            "which is not in this cache. Resolve again."
        )


def under_pins_of(operation: Operation, plan: Plan) -> Operation:
    """A plan pins its files as a lock does. A folder or a repository has no hash to pin."""
    pins = []
    for package in plan.packages:
        pin = pin_of(package.name, package.version, package.file.sha256)
        if package.direct_url and "archive_info" not in package.direct_url:
            pin = Requirement(package.name, url=package.file.url)
        pins.append(pin)
    policy = operation.policy.with_pins(pins)
    policy.require_pins(pins, "in the plan")
    return operation.under(policy if policy.requires_hashes else operation.policy)
