"""What a project needs that its metadata doesn't say, and what provides a module."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from packaging.version import Version

from wheelhook.model.frozen import frozen, settle
from wheelhook.model.names import is_debian_package
from wheelhook.model.requirements import Requirement


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """What a project needs that its metadata doesn't say, and what Debian has of it."""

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

    def __post_init__(self) -> None:
        for key in "build_packages", "run_packages":
            names = getattr(self, key)
            if isinstance(names, str) or not all(map(is_debian_package, names)):
                raise ValueError(f"{key.replace('_', '-')} must be a list of Debian package names")
            settle(self, **{key: tuple(names)})
        if self.debian_package and not is_debian_package(self.debian_package):
            raise ValueError(f"{self.debian_package!r} is not a Debian package's name")
        for name, value in self.variables.items():
            if not name.isidentifier() or not isinstance(value, str) or "\0" in value:
                raise ValueError(f"the variable {name} needs a plain name, and text in quotes")
        boards = {board: _requirements(board, lines) for board, lines in self.boards.items()}
        settle(
            self,
            variables=frozen(self.variables),
            requirements=_requirements("requirements", self.requirements),
            boards=frozen(boards),
        )


@dataclass(frozen=True, kw_only=True)
class ModuleProvider:
    """What provides a module: a requirement, a Debian package, or either of the two."""

    requirement: str = ""
    debian_package: str = ""

    def __post_init__(self) -> None:
        if not (self.requirement or self.debian_package):
            raise ValueError("a ModuleProvider needs a requirement or a Debian package")
        if self.requirement:
            _check_requirement(self.requirement)
        if self.debian_package and not is_debian_package(self.debian_package):
            raise ValueError(f"{self.debian_package!r} is not a Debian package's name")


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


def combined(recipes: Iterable[Recipe], board: str) -> Recipe:
    """One recipe for a board, from several. Packages add up; for the rest, the first one wins."""
    recipes = list(recipes)
    if not recipes:
        return _NONE
    packaged = next((recipe for recipe in recipes if recipe.debian_package), _NONE)
    variables: dict[str, str] = {}
    requirements: set[str] = set()
    for recipe in reversed(recipes):
        variables.update(recipe.variables)
        requirements.update(recipe.requirements, recipe.boards.get(board, ()))
    return Recipe(
        build_packages=tuple(
            sorted({name for recipe in recipes for name in recipe.build_packages})
        ),
        variables=variables,
        run_packages=tuple(sorted({name for recipe in recipes for name in recipe.run_packages})),
        requirements=tuple(sorted(requirements)),
        debian_package=packaged.debian_package,
        debian_version=packaged.debian_version,
    )
