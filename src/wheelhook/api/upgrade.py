"""`upgrade`: the goal of moving what is installed, within what was asked for."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from wheelhook.api.listing import require_installed
from wheelhook.environment.installed import Distribution
from wheelhook.formats.requirements_file import Inputs
from wheelhook.model.errors import InputError
from wheelhook.model.requirements import Requirement, pin_of
from wheelhook.model.verdict import Verdict
from wheelhook.planning.goal import Goal
from wheelhook.planning.inventory import Inventory
from wheelhook.planning.operation import Operation


def upgrade_goal(
    operation: Operation, inputs: Inputs, installed: Mapping[str, Distribution]
) -> Goal:
    """The newest of what `inputs` name, or of everything if they name nothing."""
    inventory = Inventory(operation, installed)
    from_elsewhere = [name for name in inventory.own if installed[name].origin]
    # An index's project of the same name is no upgrade for the user's own code.
    pins = [pin_of(name, installed[name].version) for name in from_elsewhere]
    if inputs.requirements:
        named = _named(inputs.requirements, inventory)
        return Goal(
            requirements=named,
            constraints=pins,
            upgrade={requirement.name for requirement in named},
            upgrade_all=operation.settings.upgrade_strategy == "eager",
            # A dependency that is upgraded by name is still only a dependency.
            implied={line.name for line in named if not installed[line.name].is_requested},
        )

    roots = [inventory.as_requested(name) for name in inventory.roots()]
    if held := [f"{root.name}{root.specifier}" for root in roots if _is_capped(root)]:
        message = f"keeping to what was asked for: {', '.join(held)}. Name a package to lift that"
        operation.reporter.tell(Verdict.note("upgrade", message))
    return Goal(
        requirements=roots,
        constraints=pins,
        upgrade=set(inventory.own) - set(from_elsewhere),
        implied=set(inventory.own),
    )


def _named(requirements: Sequence[Requirement], inventory: Inventory) -> list[Requirement]:
    """The requirements, each with the extras that its package has."""
    named = []
    for requirement in requirements:
        name = requirement.name
        require_installed(name or str(requirement), inventory.installed)
        if origin := inventory.installed[name].origin:
            raise InputError(f"{name} came from {origin.url}. Install that again to upgrade it.")
        named.append(
            requirement._replace(extras=requirement.extras | inventory.as_requested(name).extras)
        )
    return named


def _is_capped(requirement: Requirement) -> bool:
    return any(clause.operator not in (">", ">=") for clause in requirement.specifier)
