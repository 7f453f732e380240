"""Turns what a user asked for into a Goal."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from wheelhook.api.setup import Setup
from wheelhook.formats.requirements_file import Inputs
from wheelhook.model.device import Device
from wheelhook.model.errors import InputError
from wheelhook.model.names import is_project_name, normalise
from wheelhook.model.plan import Plan
from wheelhook.model.requirements import Requirement, Requirements, pin_of
from wheelhook.planning.goal import ALL, Goal, LockFacts
from wheelhook.planning.operation import Operation

if TYPE_CHECKING:
    from wheelhook.formats.pylock import Lock


@contextlib.contextmanager
def goal_for(
    setup: Setup,
    asked: Requirements | Plan,
    *,
    upgrade: bool | Collection[str] = False,
    reinstall: Sequence[str] = (),
    no_deps: bool = False,
    exact: bool = False,
) -> Iterator[tuple[Operation, Goal | Plan]]:
    """Read the inputs, and run an operation for their goal. An earlier plan is its own goal."""
    if isinstance(asked, Plan):
        with setup.operation() as operation:
            yield _with_pins_of(asked, operation), asked
        return

    reading, to_reinstall = setup.read(asked), _project_names(reinstall)
    with setup.operation(reading) as operation:
        if reading.lock:
            from wheelhook.planning.locked import locked_goal

            goal = locked_goal(operation, reading.lock)
        elif exact:
            _check_is_pinned(reading.inputs)
            goal = Goal(requirements=reading.inputs.requirements, no_deps=True, lock=LockFacts())
        else:
            goal = _goal_of(operation, reading.inputs, to_reinstall - {ALL}, upgrade)
            goal = replace(goal, no_deps=no_deps)
        yield operation, replace(goal, reinstall=to_reinstall, exact=exact)


@contextlib.contextmanager
def locking_for(
    setup: Setup, asked: Requirements
) -> Iterator[tuple[Operation, Inputs | Lock, list[Device]]]:
    """Read the inputs of `lock` or `bundle`, and run an operation for their devices."""
    reading = setup.read(asked)
    devices = setup.devices_for(reading.lock)
    with setup.operation(reading, devices[0]) as operation:
        yield operation, reading.lock or reading.inputs, devices


def _with_pins_of(plan: Plan, operation: Operation) -> Operation:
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


def _goal_of(
    operation: Operation, inputs: Inputs, reinstall: set[str], upgrade: bool | Collection[str]
) -> Goal:
    unlisted = reinstall - {requirement.name for requirement in inputs.requirements}
    requirements = [*inputs.requirements, *map(Requirement, sorted(unlisted))]
    if not requirements:
        operation.reporter.warn("input", "there is nothing to install: no requirement was given")
    goal = Goal(requirements=requirements, implied=unlisted)
    if not upgrade:
        return goal
    moving = {ALL} if upgrade is True else set(upgrade)
    if ALL in moving:
        moving = {*goal.names, *moving} - {ALL}
    return replace(goal, upgrade=moving, upgrade_all=operation.settings.upgrade_strategy == "eager")


def _project_names(reinstall: Sequence[str]) -> set[str]:
    for name in reinstall:
        if name != ALL and not is_project_name(name):
            raise InputError(
                f"--reinstall takes a project's name, not {name!r}. "
                "Give the version as a requirement."
            )
    return set(map(normalise, reinstall))


def _check_is_pinned(inputs: Inputs) -> None:
    if not inputs.requirements:
        raise InputError(
            "the file lists nothing, so sync would remove every package. Check how it was made."
        )
    for requirement in inputs.requirements:
        if not (requirement.is_pinned or requirement.url):
            raise InputError(
                f"{requirement.origin}: sync doesn't resolve, and {requirement} is not pinned. "
                "Run `wheelhook lock`."
            )
