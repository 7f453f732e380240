"""Says what a plan does to the packages that are not part of it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace

from wheelhook.environment.graph import PackageGraph
from wheelhook.environment.installed import Distribution
from wheelhook.model.plan import Plan
from wheelhook.model.verdict import Verdict
from wheelhook.planning.operation import Operation


def with_effects(operation: Operation, plan: Plan, installed: PackageGraph) -> Plan:
    """The plan for this environment: with all that it removes, and warnings of what that does."""
    added = {package.name: package.version for package in plan.packages}
    going = {*plan.removed, *added}
    removed = {name: installed.versions[name] for name in installed.own if name in going}
    plan = replace(plan, device=operation.device, removed=removed)

    effects = [*_hiding(operation, plan, installed), *_namesakes(plan, installed.packages)]
    for dependent, requirement in installed.broken_by(added, removed):
        if requirement.name in added:
            message = (
                f"{dependent.name} {dependent.version} requires {requirement}, "
                f"but {requirement.name} becomes {added[requirement.name]}; "
                "name both to have them resolved together"
            )
            effects.append(Verdict.warn("conflict", message))
    return replace(plan, warnings=(*operation.reporter.warnings, *plan.warnings, *effects))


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
