"""Who needs what, among the packages that are installed."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Collection, Iterable, Mapping

from wheelhook.environment.installed import Distribution
from wheelhook.model.containers import reachable
from wheelhook.model.names import normalise
from wheelhook.model.requirements import Requested, Requirement
from wheelhook.planning import replacements
from wheelhook.planning.dependencies import requirements_of
from wheelhook.planning.goal import SEEDS
from wheelhook.planning.operation import Operation


class Inventory:
    """An environment's packages as a graph."""

    def __init__(self, operation: Operation, installed: Mapping[str, Distribution]) -> None:
        self._device, self.installed = operation.device, installed
        self._replacements = replacements.in_force(operation, installed)
        self.own = sorted(name for name in installed if not installed[name].inherited)
        self.requested = {name for name in self.own if installed[name].is_requested}

    def _declared(self, name: str, extra: str) -> list[Requirement]:
        with contextlib.suppress(ValueError):
            declared = requirements_of(self.installed[name].metadata, self._device, extra)
            return replacements.applied(self._replacements, declared, of=name)
        return []

    def _extras_of(self, name: str) -> Collection[str]:
        """The extras that it was asked for with. Where there is no record, any may have been."""
        request = self.installed[name].request or Requested()
        if request.extras is not None:
            return request.extras
        return list(map(normalise, self.installed[name].metadata.get_all("Provides-Extra")))

    def _steps_from(self, names: Iterable[str]) -> list[tuple[str, str]]:
        return [
            (name, extra)
            for name in names
            for extra in ("", *(self._extras_of(name) if name in self.requested else ()))
        ]

    def _next_steps(self, name: str, extra: str) -> list[tuple[str, str]]:
        return [
            (requirement.name, its_extra)
            for requirement in self._declared(name, extra)
            if requirement.name in self.installed
            for its_extra in ("", *requirement.extras)
        ]

    @functools.cached_property
    def requires(self) -> dict[str, dict[str, Requirement]]:
        """By package, the installed ones that it requires, under the extras that are in use."""
        found: dict[str, dict[str, Requirement]] = {name: {} for name in self.installed}

        def follow(name: str, extra: str) -> list[tuple[str, str]]:
            for requirement in self._declared(name, extra):
                if requirement.name in self.installed and requirement.name != name:
                    found[name].setdefault(requirement.name, requirement)
            return self._next_steps(name, extra)

        reachable(self._steps_from(self.installed), follow)
        return found

    @functools.cached_property
    def required_by(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {name: [] for name in self.installed}
        for parent in sorted(self.requires):
            for name in self.requires[parent]:
                found[name].append(parent)
        return found

    def unneeded(self, going: Collection[str] = ()) -> list[str]:
        """The packages that nothing requested depends on, once those that are `going` have gone."""
        roots = [
            name
            for name in self.own
            if name not in going and (name in self.requested or name in SEEDS)
        ]

        def steps(name: str, extra: str) -> list[tuple[str, str]]:
            return [step for step in self._next_steps(name, extra) if step[0] not in going]

        needed = set(reachable(self._steps_from(roots), steps))
        return [name for name in self.own if name not in needed and name not in going]

    def roots(self) -> list[str]:
        """The packages that would not come back as dependencies of the others."""
        needed = set(reachable(self._steps_from(self.requested), self._plain_or_met_steps))
        return [name for name in self.own if name in self.requested or name not in needed]

    def _plain_or_met_steps(self, name: str, extra: str) -> list[tuple[str, str]]:
        is_guess = extra and name in self.requested and extra not in self.as_requested(name).extras
        return [] if is_guess else self._next_steps(name, extra)

    def as_requested(self, name: str) -> Requirement:
        """The requirement that a package was installed by. With no record, its met extras count."""
        distribution = self.installed[name]
        request = distribution.request or Requested()
        requirement = request.on(name)
        if not requirement.allows(distribution.version):
            requirement = Requirement(name, extras=requirement.extras)
        if request.extras is None and distribution.is_requested:
            met = frozenset(extra for extra in self._extras_of(name) if self._is_met(name, extra))
            requirement = requirement._replace(extras=met)
        return requirement

    def _is_met(self, name: str, extra: str) -> bool:
        needs = self._declared(name, extra)
        return bool(needs) and all(
            need.name in self.installed
            and need.allows(self.installed[need.name].version)
            and need.name != name
            for need in needs
        )
