"""`install`, `sync` and their dry runs."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from wheelhook.environment import recovery as locking
from wheelhook.environment.installed import Distribution, distributions, nameless
from wheelhook.environment.location import Location
from wheelhook.environment.verified import VerifiedPackages
from wheelhook.model.environment import Environment
from wheelhook.model.errors import InputError, InstallError
from wheelhook.model.plan import Plan
from wheelhook.planning.goal import Goal
from wheelhook.planning.operation import Operation
from wheelhook.planning.requested import changed_requests
from wheelhook.planning.shortcut import already_met

if TYPE_CHECKING:
    from wheelhook.environment.bytecode import BytecodeSupply

#: Makes a goal from what is installed, once the environment's lock is held.
GoalMaker = Callable[[Mapping[str, Distribution]], Goal]


def install(
    operation: Operation,
    goal: Goal | Plan | GoalMaker,
    location: Location,
    *,
    bytecode: bool,
    break_system_packages: bool,
    is_undoable: bool = True,
    stranded: Sequence[Distribution] = (),
) -> Plan:
    """Bring the environment to the goal, whole or not at all. Returns what was done.

    The `stranded` packages were installed for another Python, and go in the same change.
    """
    environment = location.writable_environment(
        operation.device, break_system_packages=break_system_packages
    )
    with locking.locked(environment, operation.reporter):
        installed = distributions(environment)
        goal = goal(installed) if callable(goal) else goal
        plan = None if stranded else _nothing_to_do(operation, goal, installed)
        if plan and not (plan._requests and os.access(environment.purelib, os.W_OK)):
            location.finish(environment)
            return plan

        from wheelhook.environment.installation import Installation
        from wheelhook.planning import planner

        if isinstance(goal, Plan):
            _check_still_true(goal, operation, installed)
        supply = _bytecode_supply(operation, goal, location, environment) if bytecode else None
        with Installation(operation, environment, supply, is_undoable=is_undoable) as installation:
            outcome = planner.plan(
                operation,
                goal,
                installed,
                installation,
                former=[*stranded, *nameless(environment)],
                search_path=location.search_path(environment),
            )
            plan = outcome.plan
            _spare_ourselves(plan, environment)
            installation.commit(plan, outcome.wheels, stranded)
        location.finish(environment, needs_system=outcome.needs_system)
        now = distributions(environment)
        sound = now.keys() & outcome.wheels.keys() - outcome.provisional
        VerifiedPackages(operation).add(now[name] for name in sound)
    # Only once the lock is free, since a plugin may start another install there.
    return announce(operation, plan, environment)


def dry_install(
    operation: Operation,
    goal: Goal | Plan | GoalMaker,
    location: Location,
    stranded: Sequence[Distribution] = (),
) -> Plan:
    """What `install` would do. Wheels are fetched and verified; the environment is only read."""
    environment = location.environment_at_hand(operation.device)
    installed = distributions(environment) if environment else {}
    goal = goal(installed) if callable(goal) else goal
    if plan := _nothing_to_do(operation, goal, installed):
        return plan

    from wheelhook.planning import planner

    if isinstance(goal, Plan):
        _check_still_true(goal, operation, installed)
    search_path = location.search_path(environment) if environment else None
    return planner.plan(operation, goal, installed, former=stranded, search_path=search_path).plan


def announce(operation: Operation, plan: Plan, environment: Environment) -> Plan:
    """Tell the plugins of a committed plan, and return it with every warning."""
    warnings = dict.fromkeys([*plan.warnings, *operation.reporter.warnings])
    plan = replace(plan, warnings=tuple(warnings))
    if plan.packages or plan.removed:
        operation.hook.wheelhook_installed(
            plan=plan, environment=environment, settings=operation.settings
        )
    return plan


def _nothing_to_do(
    operation: Operation, goal: Goal | Plan, installed: Mapping[str, Distribution]
) -> Plan | None:
    if not isinstance(goal, Goal) or (present := already_met(operation, goal, installed)) is None:
        return None
    needed = (package for distribution in present.values() for package in distribution.apt)
    return Plan(
        operation.device,
        unchanged={name: distribution.version for name, distribution in present.items()},
        apt=tuple(operation.system.missing(set(needed))),
        warnings=operation.reporter.warnings,
        _requests=changed_requests(goal.on(operation.device), present),
    )


def _bytecode_supply(
    operation: Operation, goal: Goal | Plan, location: Location, environment: Environment
) -> BytecodeSupply:
    from wheelhook.environment.bytecode import BytecodeSupply

    return BytecodeSupply(
        operation,
        location.interpreter if environment.interpreter else None,
        goal.lock.bytecode if isinstance(goal, Goal) and goal.lock else (),
        # A folder for another device has yet to be copied there, which may change its times.
        is_portable=not (environment.interpreter or environment.root),
    )


def _check_still_true(
    plan: Plan, operation: Operation, installed: Mapping[str, Distribution]
) -> None:
    if not operation.device.runs_wheels_of(plan.device):
        raise InputError(
            f"the plan is for {plan.device}, not for {operation.device}. Resolve again."
        )
    for name, version in plan.unchanged.items():
        if name not in installed or installed[name].version != version:
            raise InstallError(
                f"the plan counts on {name} {version}, which is no longer installed. Resolve again."
            )


def _spare_ourselves(plan: Plan, environment: Environment) -> None:
    if "wheelhook" not in plan.removed or any(new.name == "wheelhook" for new in plan.packages):
        return
    with contextlib.suppress(OSError):
        if os.path.samefile(environment.data, sys.prefix):
            raise InstallError(
                "this would remove wheelhook from the venv that it runs in. "
                "Give it its own, with pipx."
            )
