"""Says what a plan does to the packages that are not part of it."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence

from packaging.version import Version

from wheelhook.environment.installed import Distribution
from wheelhook.model.plan import Plan
from wheelhook.model.requirements import Requirement
from wheelhook.model.verdict import Verdict
from wheelhook.planning import replacements
from wheelhook.planning.dependencies import readable_requirements, unmet
from wheelhook.planning.operation import Operation


def _staying(plan: Plan, installed: Mapping[str, Distribution]) -> list[Distribution]:
    going = {*plan.removed, *(package.name for package in plan.packages)}
    return [distribution for name, distribution in installed.items() if name not in going]


def versions_after(plan: Plan, installed: Mapping[str, Distribution]) -> dict[str, Version]:
    versions = {package.name: package.version for package in _staying(plan, installed)}
    return versions | {package.name: package.version for package in plan.packages}


def effects_of(
    operation: Operation, plan: Plan, installed: Mapping[str, Distribution]
) -> list[Verdict]:
    """A warning for each package that the plan breaks, hides, or takes from another source."""
    effects = [*_hiding(operation, plan, installed), *_namesakes(plan, installed)]
    changed = {package.name for package in plan.packages} & installed.keys()
    outside = [other for other in _staying(plan, installed) if other.name not in plan.unchanged]
    versions = versions_after(plan, installed)
    for dependent, requirement in broken_by(operation, changed, outside, versions):
        message = (
            f"{dependent.name} {dependent.version} requires {requirement}, "
            f"but {requirement.name} becomes {versions[requirement.name]}; "
            "name both to have them resolved together"
        )
        effects.append(Verdict.warn("conflict", message))
    return effects


def _namesakes(plan: Plan, installed: Mapping[str, Distribution]) -> Iterator[Verdict]:
    """An index's project may only share its name with the user's own code, which it replaces."""
    for package in plan.packages:
        if package.name not in plan.removed or package.direct_url:
            continue
        if origin := installed[package.name].origin:
            message = (
                f"{package.name} came from {origin.url}, and is replaced by version "
                f"{package.version} from {package.file.source}"
            )
            yield Verdict.warn("origin", message)


def broken_by(
    operation: Operation,
    changed: Collection[str],
    staying: Sequence[Distribution],
    versions: Mapping[str, Version],
) -> Iterator[tuple[Distribution, Requirement]]:
    """The requirements on `changed` projects that `versions` leave unmet, each with its package."""
    if not changed:
        return
    in_force = replacements.in_force(operation, {other.name: other for other in staying}, changed)
    for dependent in staying:
        for requirement in unmet(dependent.metadata, versions, operation.device, in_force):
            if requirement.name in changed:
                yield dependent, requirement


def _hiding(
    operation: Operation, plan: Plan, installed: Mapping[str, Distribution]
) -> Iterator[Verdict]:
    """Name each package of the system's that the plan hides, with what depends on it."""
    for package in plan.packages:
        hidden = installed.get(package.name)
        if not hidden or not hidden.inherited or hidden.version == package.version:
            continue
        message = f"{package.name} {package.version} hides the system's {hidden.version}"
        if dependents := _dependents(operation, hidden, _staying(plan, installed)):
            message += "; these depend on that, and may stop working in this venv: "
            yield Verdict.warn("hidden", message + ", ".join(dependents))
        else:
            yield Verdict.note("hidden", message)


def _dependents(
    operation: Operation, hidden: Distribution, others: list[Distribution]
) -> list[str]:
    device = operation.device
    # A distribution moves most requirements out of a package's metadata, and into its own.
    package = operation.recipe(hidden.name, hidden.version).debian_package
    from_system = operation.system.dependents(package, hidden.site) if package else []
    dependents = list(from_system)
    for other in others:
        required = {line.name for line in readable_requirements(other.metadata, device)}
        if not other.inherited or hidden.name not in required:
            continue
        if operation.recipe(other.name, other.version).debian_package not in from_system:
            dependents.append(other.name)
    return dependents
