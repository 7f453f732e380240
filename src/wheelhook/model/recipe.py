"""What a project needs from the operating system."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from packaging.version import Version

from wheelhook.model.frozen import frozen, settle
from wheelhook.model.names import is_debian_package


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """What a project needs from Debian, and what Debian has of it."""

    #: The packages that building it needs, beside a compiler and Python's headers.
    build_packages: tuple[str, ...] = ()
    #: The environment variables of its build.
    variables: Mapping[str, str] = field(default_factory=dict)
    #: The packages that it needs at run time, and that its files don't show.
    run_packages: tuple[str, ...] = ()
    #: Debian's own package of it in the device's release, and that package's version.
    debian_package: str = ""
    debian_version: Version | None = None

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
        settle(self, variables=frozen(self.variables))


_NONE = Recipe()


def combined(recipes: Iterable[Recipe]) -> Recipe:
    """One recipe from several. Packages add up; for the rest, the first recipe wins."""
    recipes = list(recipes)
    if not recipes:
        return _NONE
    packaged = next((recipe for recipe in recipes if recipe.debian_package), _NONE)
    variables: dict[str, str] = {}
    for recipe in reversed(recipes):
        variables.update(recipe.variables)
    return Recipe(
        build_packages=tuple(
            sorted({name for recipe in recipes for name in recipe.build_packages})
        ),
        variables=variables,
        run_packages=tuple(sorted({name for recipe in recipes for name in recipe.run_packages})),
        debian_package=packaged.debian_package,
        debian_version=packaged.debian_version,
    )
