"""`uninstall`."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping
from dataclasses import replace

from wheelhook.api.install import announce
from wheelhook.environment import recovery as locking
from wheelhook.environment.installation import Installation
from wheelhook.environment.installed import Distribution, distributions, nameless
from wheelhook.model.environment import Environment
from wheelhook.model.errors import InstallError
from wheelhook.model.names import normalise
from wheelhook.model.plan import Plan
from wheelhook.planning.dependents import broken_by, versions_after
from wheelhook.planning.inventory import Inventory
from wheelhook.planning.operation import Operation


def uninstall(
    operation: Operation,
    names: Iterable[str],
    environment: Environment,
    *,
    unneeded: bool,
    dry_run: bool,
) -> Plan:
    """Remove packages, whole or not at all. One that isn't ours to remove is a warning."""
    reporter = operation.reporter
    with locking.locked(environment, reporter):
        installed = distributions(environment)
        known = {package.name: package for package in nameless(environment)} | installed
        removed = {}
        for name in map(normalise, names):
            if name not in known:
                reporter.warn("uninstall", f"{name} is not installed")
            elif known[name].inherited:
                reporter.warn(
                    "uninstall", f"{name} belongs to the system, in {known[name].site}, and stays"
                )
            else:
                removed[name] = known[name].version
        if unneeded:
            _refuse_if_unreadable(known, removed)
            orphans = Inventory(operation, installed).unneeded(removed)
            removed |= {name: installed[name].version for name in orphans}
        plan = Plan(operation.device, removed=removed)
        staying = [installed[name] for name in installed if name not in removed]
        versions = versions_after(plan, installed)
        for dependent, requirement in broken_by(operation, removed, staying, versions):
            reporter.warn("conflict", f"{dependent.name} still requires {requirement}")
        if dry_run:
            return replace(plan, warnings=reporter.warnings)
        Installation(operation, environment, is_undoable=True).commit(plan, {})
    return announce(operation, plan, environment)


def _refuse_if_unreadable(known: Mapping[str, Distribution], going: Container[str]) -> None:
    for name, distribution in known.items():
        if not (distribution.inherited or name in going or distribution.metadata.fields):
            raise InstallError(
                f"{name} has lost its METADATA, so what it needs is unknown. "
                "Run `wheelhook check --fix` first."
            )
