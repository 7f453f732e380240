"""What a project needs that its metadata doesn't say, and what provides a module."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field

from packaging.version import Version

from wheelhook.model.containers import frozen, settle
from wheelhook.model.names import is_project_name, is_system_package
from wheelhook.model.requirements import Requirement


@dataclass(frozen=True)
class Recipe:
    """What a project needs that its metadata doesn't say, and what Debian has of it."""

    _: KW_ONLY
    #: The packages that building it needs, beside a compiler and Python's headers.
    build_packages: tuple[str, ...] = ()
    #: The environment variables of its build.
    variables: Mapping[str, str] = field(default_factory=dict)
    #: The packages that it needs at run time, and that its files don't show.
    run_packages: tuple[str, ...] = ()
    #: Debian's own package of it in the device's release, and that package's version.
    debian_package: str = ""
    debian_version: Version | None = None
    #: The Python packages that it needs on the device, such as "gpiod>=2".
    requirements: tuple[str, ...] = ()
    #: More of those for particular boards, by `Device.board`, such as "pi5".
    boards: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    #: Settings for its build backend, as pip's --config-settings gives them.
    config_settings: Mapping[str, str | Sequence[str]] = field(default_factory=dict)
    #: Limits on the versions of its build requirements, such as "cython<3".
    build_constraints: tuple[str, ...] = ()
    #: Why it can't work on the device, if that is certain. An install then stops.
    fault: str = ""
    #: The project to offer where it can't be had, or can't work.
    instead: str = ""

    def __post_init__(self) -> None:
        for key in "build_packages", "run_packages":
            names = getattr(self, key)
            if isinstance(names, str) or not all(map(is_system_package, names)):
                raise ValueError(
                    f"{key.replace('_', '-')} must be a list of system packages' names"
                )
            settle(self, **{key: tuple(names)})
        if self.debian_package and not is_system_package(self.debian_package):
            raise ValueError(f"{self.debian_package!r} is not a system package's name")
        if self.instead and not is_project_name(self.instead):
            raise ValueError("instead must be a project's name")
        for name, value in self.variables.items():
            if not name.isidentifier() or not isinstance(value, str) or "\0" in value:
                raise ValueError(f"the variable {name} needs a plain name, and text in quotes")
        for name, setting in self.config_settings.items():
            values = setting if isinstance(setting, list | tuple) else [setting]
            if not all(isinstance(value, str) for value in values):
                raise ValueError(f"the config setting {name} needs text in quotes, or a list of it")
        boards = {board: _requirements(board, lines) for board, lines in self.boards.items()}
        settle(
            self,
            variables=frozen(self.variables),
            requirements=_requirements("requirements", self.requirements),
            boards=frozen(boards),
            config_settings=frozen(self.config_settings),
            build_constraints=_requirements("build-constraints", self.build_constraints),
        )


@dataclass(frozen=True)
class ModuleProvider:
    """What provides a module: a requirement, a Debian package, or either of the two."""

    _: KW_ONLY
    requirement: str = ""
    debian_package: str = ""

    def __post_init__(self) -> None:
        if not (self.requirement or self.debian_package):
            raise ValueError("a ModuleProvider needs a requirement or a Debian package")
        if self.requirement:
            _check_requirement(self.requirement)
        if self.debian_package and not is_system_package(self.debian_package):
            raise ValueError(f"{self.debian_package!r} is not a system package's name")


def _requirements(key: str, lines: object) -> tuple[str, ...]:
    if not isinstance(lines, list | tuple):
        raise ValueError(f'{key} must be a list, such as ["gpiod>=2"]')
    for line in lines:
        _check_requirement(line)
    return tuple(lines)


def _check_requirement(line: object) -> None:
    try:
        is_by_name = isinstance(line, str) and not Requirement.parse(line).url
    except ValueError:
        is_by_name = False
    if not is_by_name:
        raise ValueError(f"{line!r} is not a requirement such as 'gpiod>=2'")


_NONE = Recipe()
_FLAGS = ("CFLAGS", "CPPFLAGS", "CXXFLAGS", "LDFLAGS", "RUSTFLAGS")


def combined(recipes: Iterable[Recipe], board: str = "") -> Recipe:
    """One recipe for a board, from several.

    Packages, constraints and compilers' flags add up. For the rest, the first one wins.
    """
    recipes = list(recipes)
    if not recipes:
        return _NONE
    packaged = next((recipe for recipe in recipes if recipe.debian_package), _NONE)
    variables: dict[str, str] = {}
    config_settings: dict[str, str | Sequence[str]] = {}
    for recipe in reversed(recipes):
        config_settings.update(recipe.config_settings)
        for name, value in recipe.variables.items():
            adds_up = name in _FLAGS and name in variables
            variables[name] = f"{variables[name]} {value}" if adds_up else value
    return Recipe(
        build_packages=_union(recipe.build_packages for recipe in recipes),
        variables=variables,
        run_packages=_union(recipe.run_packages for recipe in recipes),
        requirements=_union(
            recipe.requirements + recipe.boards.get(board, ()) for recipe in recipes
        ),
        debian_package=packaged.debian_package,
        debian_version=packaged.debian_version,
        config_settings=config_settings,
        build_constraints=_union(recipe.build_constraints for recipe in recipes),
        fault=next(filter(None, (recipe.fault for recipe in recipes)), ""),
        instead=next(filter(None, (recipe.instead for recipe in recipes)), ""),
    )


def _union(lists: Iterable[tuple[str, ...]]) -> tuple[str, ...]:
    return tuple(sorted({name for names in lists for name in names}))
