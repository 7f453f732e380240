"""The [recipe.NAME] and [module.NAME] tables, whose facts may depend on the device.

The built-in tables are in wheelhook/data/recipes.toml. A user's wheelhook.toml has the same schema,
and goes through the same functions, each of which raises ValueError for a table that is wrong.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import Version

from wheelhook.model.containers import frozen
from wheelhook.model.device import Device
from wheelhook.model.facts import built_in, read_table
from wheelhook.model.names import is_project_name, normalise
from wheelhook.model.recipe import ModuleProvider, Recipe, combined

_RANGES = ("version", "python", "glibc", "kernel")
_CONDITIONS: dict[str, type] = {
    **dict.fromkeys(_RANGES, str),
    **dict.fromkeys(("boards", "machines", "os", "family"), list),
    "raspberry-pi": bool,
}
_RECIPE_FACTS: dict[str, type] = {
    "build-packages": list,
    "run-packages": list,
    "variables": dict,
    "config-settings": dict,
    "build-constraints": object,
    "requirements": object,
    "debian-package": str,
    "warning": str,
    "fault": str,
    "instead": str,
    "evidence": list,
}
_RECIPE_KEYS = {
    **_RECIPE_FACTS,
    "stand-in": str,
    "fuller-builds": list,
    "rule": str,
    "when": object,
    "boards": dict,
}
_MODULE_FACTS = {"requirement": str, "debian-package": str, "evidence": list}
_MODULE_KEYS = {**_MODULE_FACTS, "aliases": list, "when": object}


class Subject(NamedTuple):
    """What conditions are tested on. `boards` are all the names of the device's board."""

    device: Device
    boards: Collection[str]
    version: Version | None = None

    def meets(self, key: str, wanted: Any) -> bool:
        device = self.device
        if key in _RANGES:
            version = self._version_of(key)
            return version is not None and Version(version.base_version) in SpecifierSet(wanted)
        if key == "raspberry_pi":
            return bool(device.is_raspberry_pi == wanted)
        own = {"machines": [device.machine], "os": [device.os], "family": [device.family]}
        return any(name.lower() in own.get(key, self.boards) for name in wanted)

    def _version_of(self, key: str) -> Version | None:
        device = self.device
        if key == "kernel":
            found = re.match(r"\d{1,4}\.\d{1,4}", device.kernel)
            return Version(found[0]) if found else None
        if key == "glibc":
            return device.libc_version if device.libc == "glibc" else None
        return device.python if key == "python" else self.version


class Case(NamedTuple):
    """A `when` table: facts that hold only if all of its conditions do."""

    conditions: Mapping[str, Any]
    facts: Mapping[str, Any]
    #: Of the cases that have the same choice, only the first that fits counts.
    choice: str = ""


def _facts_that_hold(cases: Collection[Case], subject: Subject) -> Iterator[Mapping[str, Any]]:
    chosen = set()
    for conditions, facts, choice in cases:
        if choice in chosen or not all(subject.meets(*item) for item in conditions.items()):
            continue
        if choice:
            chosen.add(choice)
        yield facts


def _first(key: str, cases: Collection[Case], subject: Subject, default: str) -> str:
    return next((facts[key] for facts in _facts_that_hold(cases, subject) if key in facts), default)


def _boards_in(cases: Collection[Case]) -> list[str]:
    return [name for case in cases for name in case.conditions.get("boards", ())]


@dataclass(frozen=True, kw_only=True)
class RecipeTable(Recipe):
    """A recipe as it is written, before its cases are tested on a device."""

    when: tuple[Case, ...] = ()
    #: What to tell whoever installs the project, and the name of the rule that says it.
    warning: str = ""
    rule: str = "recipes"
    #: The project that takes its place whenever that one is installed or asked for.
    stand_in: str = ""
    #: Its other builds that can do all that it does, least first. Only one is ever installed.
    fuller_builds: tuple[str, ...] = ()

    @property
    def named_boards(self) -> list[str]:
        return [*self.boards, *_boards_in(self.when)]

    def recipe_for(self, subject: Subject) -> Recipe:
        cases = [_as_recipe(facts) for facts in _facts_that_hold(self.when, subject)]
        for name, lines in self.boards.items():
            if name.lower() in subject.boards:
                cases.append(Recipe(requirements=lines))
        return combined([*cases, self])

    def warning_for(self, subject: Subject) -> str:
        return _first("warning", self.when, subject, self.warning)


class ModuleTable(NamedTuple):
    """What provides a module, as it is written."""

    requirement: str = ""
    debian_package: str = ""
    #: The other modules that come from the same place.
    aliases: tuple[str, ...] = ()
    when: tuple[Case, ...] = ()

    @property
    def named_boards(self) -> list[str]:
        return _boards_in(self.when)

    def providers_for(self, subject: Subject) -> tuple[str, str]:
        """The requirement and the Debian package. Either may be empty."""
        return (
            _first("requirement", self.when, subject, self.requirement),
            _first("debian_package", self.when, subject, self.debian_package),
        )


def read_recipe(name: str, table: object) -> RecipeTable:
    """The recipe in a [recipe.NAME] table."""
    values = read_table(table, "a recipe", _RECIPE_KEYS)
    values.pop("evidence", None)
    cases = _read_cases(values.pop("when", ()), _RECIPE_FACTS, _as_recipe)
    recipe = RecipeTable(**values, when=cases)
    if recipe.stand_in and not is_project_name(recipe.stand_in):
        raise ValueError("stand-in must be a project's name")
    if normalise(recipe.stand_in) == normalise(name):
        raise ValueError("a project can't stand in for itself")
    if not all(isinstance(each, str) and is_project_name(each) for each in recipe.fuller_builds):
        raise ValueError("fuller-builds must be a list of projects' names")
    fuller_builds = tuple(map(normalise, recipe.fuller_builds))
    return replace(recipe, stand_in=normalise(recipe.stand_in), fuller_builds=fuller_builds)


def read_module(name: str, table: object) -> ModuleTable:
    """What a [module.NAME] table says."""
    values = read_table(table, "a module", _MODULE_KEYS)
    values.pop("evidence", None)
    cases = _read_cases(values.pop("when", ()), _MODULE_FACTS, _check_provider)
    _check_provider(values)
    if any("version" in case.conditions for case in cases):
        raise ValueError("a module has no version to test")
    return ModuleTable(**values, when=cases)


def _read_cases(
    tables: object, fact_keys: Mapping[str, type], check: Callable[[Mapping[str, Any]], object]
) -> tuple[Case, ...]:
    if not isinstance(tables, list | tuple):
        raise ValueError("when must be a list of tables, so its heading needs [[double brackets]]")
    cases = []
    for table in tables:
        facts = read_table(table, "a case", {**_CONDITIONS, "choice": str, **fact_keys})
        tested = [key for key in facts if key.replace("_", "-") in _CONDITIONS]
        conditions = {key: facts.pop(key) for key in tested}
        for key in conditions.keys() & set(_RANGES):
            try:
                SpecifierSet(conditions[key])
            except InvalidSpecifier:
                raise ValueError(f'{key} must be a range of versions, such as ">=3.11"') from None
        facts.pop("evidence", None)
        choice = facts.pop("choice", "")
        check(facts)
        cases.append(Case(frozen(conditions), frozen(facts), choice))
    return tuple(cases)


def _as_recipe(facts: Mapping[str, Any]) -> Recipe:
    return Recipe(**{own.name: facts[own.name] for own in fields(Recipe) if own.name in facts})


def _check_provider(facts: Mapping[str, Any]) -> None:
    requirement, package = facts.get("requirement", ""), facts.get("debian_package", "")
    if requirement or package:
        ModuleProvider(requirement=requirement, debian_package=package)


RECIPES = built_in("recipes.toml", "recipe", read_recipe)
MODULES = built_in("recipes.toml", "module", read_module)
