"""`check --fix`: carries out check's own advice, in one transaction."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from wheelhook.api.check import Diagnosis, diagnose, moved_from
from wheelhook.api.install import dry_install, install
from wheelhook.api.setup import Setup
from wheelhook.environment.history import History
from wheelhook.environment.installed import Distribution, all_distributions
from wheelhook.environment.venvs import make_venv, sees_the_system, stranded_in, successor_python
from wheelhook.model.plan import Plan
from wheelhook.model.reports import Repair
from wheelhook.model.requirements import Requirement, pin_of
from wheelhook.model.verdict import Verdict
from wheelhook.planning.goal import SEEDS, Goal, Preference
from wheelhook.planning.inventory import Inventory
from wheelhook.planning.operation import Operation


def repair(setup: Setup, *, dry_run: bool) -> Repair:
    """Mend what can be mended, and check again."""
    location = setup.location
    with setup.operation() as operation:
        diagnoses = diagnose(operation, location, setup.flags())
        found = tuple(diagnosis.finding for diagnosis in diagnoses)
        environment = location.as_if_mended(operation.device)
        stranded = list(stranded_in(environment).values())
        is_to_install = bool(stranded) or any(fix.reinstall or fix.install for fix in diagnoses)
        plan = Plan(operation.device)
        if is_to_install:
            # Before the venv is touched, so that a package that can't be had leaves it as it was.
            operation = under_earlier_pins(operation, [*all_distributions(environment), *stranded])
            goal = functools.partial(_goal, operation, diagnoses, stranded)
            plan = dry_install(operation, goal, location, stranded)
        apt = sorted({*plan.apt, *(package for fix in diagnoses for package in fix.apt)})
        if dry_run or not found:
            return Repair(found, replace(plan, apt=tuple(apt)), found)
        if apt and operation.install_apt:
            operation.install_apt(apt)

    if (location.broken_venv or stranded or moved_from(environment)) and not location.given:
        venv = environment.data
        python = successor_python(venv) or location.interpreter.command
        make_venv(venv, python, with_system=sees_the_system(venv))
        setup.forget_python()
    with setup.operation() as operation:
        if is_to_install:
            operation = under_earlier_pins(operation, [*all_distributions(environment), *stranded])
            plan = install(
                operation,
                functools.partial(_goal, operation, diagnoses, stranded),
                location,
                bytecode=True,
                break_system_packages=False,
                is_undoable=False,
                stranded=stranded,
            )
        if stranded:
            History(environment).prune(0)  # it has the other Python's files
        _tell_of_moves(operation, plan, stranded)
        remaining = diagnose(operation, location, setup.flags())
        plan = replace(plan, warnings=operation.reporter.warnings)
    return Repair(found, plan, tuple(diagnosis.finding for diagnosis in remaining))


def under_earlier_pins(operation: Operation, packages: Iterable[Distribution]) -> Operation:
    """Where hashes are required, a file that was installed under a pin may come in again."""
    if not operation.policy.requires_hashes:
        return operation
    pins = {
        package.name: pin_of(package.name, package.version, str(package.receipt.get("sha256")))
        for package in packages
        if package.receipt.get("pinned")
    }
    return operation.under(operation.policy.with_pins(pins.values()))


def _goal(
    operation: Operation,
    diagnoses: Sequence[Diagnosis],
    stranded: Sequence[Distribution],
    installed: Mapping[str, Distribution],
) -> Goal:
    """The same versions again wherever they fit, from the cache if it has them."""
    broken = {package.name: package for fix in diagnoses for package in fix.reinstall}
    # What has been installed for the new Python since is the user's later word.
    coming = {
        package.name: package
        for package in stranded
        if package.name not in installed or installed[package.name].inherited
    }
    inventory = Inventory(operation, {**installed, **coming, **broken})
    names = [*broken, *(name for name in inventory.roots() if name in coming)]
    names += [name for name in coming if coming[name].origin and name not in names]
    requirements = [_requirement(inventory, name) for name in names]
    requirements += [fix.install._replace(marker=None) for fix in diagnoses if fix.install]
    undeclared = {fix.install.name for fix in diagnoses if fix.install and fix.is_undeclared}
    # An old pip or setuptools doesn't run on a new Python.
    same = {name: coming[name] for name in coming.keys() - SEEDS} | broken
    return Goal(
        requirements=requirements,
        preferred={name: Preference(package.version) for name, package in same.items()},
        cached={name: list(broken[name].cached_wheels(operation.store)) for name in broken},
        reinstall={*broken, *coming},
        implied={requirement.name for requirement in requirements} - undeclared,
    )


def _requirement(inventory: Inventory, name: str) -> Requirement:
    requested, origin = inventory.as_requested(name), inventory.installed[name].origin
    return origin._replace(extras=requested.extras) if origin else requested


def _tell_of_moves(operation: Operation, plan: Plan, stranded: Sequence[Distribution]) -> None:
    versions = {package.name: package.version for package in stranded}
    for package in plan.packages:
        before = versions.get(package.name, package.version)
        if before != package.version:
            message = f"{package.name} moves from {before} to {package.version}, for the new Python"
            operation.reporter.tell(Verdict.note("venv", message))
