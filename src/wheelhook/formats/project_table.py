"""The standard tables of a pyproject.toml: [project] and [dependency-groups]."""

import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from wheelhook.model.names import normalise
from wheelhook.store.text import table


class ProjectTable:
    """What a parsed pyproject.toml says. Names are normalised, but lists are not checked."""

    def __init__(self, pyproject: Mapping[str, Any]) -> None:
        project = table(pyproject, "project")
        # Poetry 1 has the name and the version in its own table.
        identity = project if "name" in project else table(pyproject, "tool", "poetry")
        self.name = normalise(str(identity.get("name", "")))
        self.version = str(identity.get("version", ""))
        #: None if the key is absent.
        self.dependencies: Any = project.get("dependencies")
        #: Whether the dependencies can be known without building the project.
        self.is_static = bool(project) and "dependencies" not in strings_in(
            [project.get("dynamic")]
        )
        self.has_static_extras = "optional-dependencies" not in strings_in([project.get("dynamic")])
        self.extras = by_normal_name(table(project, "optional-dependencies"))
        self.groups = by_normal_name(table(pyproject, "dependency-groups"))

    def requirements(self, extras: Iterable[str] = (), groups: Iterable[str] = ()) -> list[str]:
        """The dependencies, with those of these extras and groups. Malformed ones are skipped."""
        optional = [*map(self.extras.get, extras), *map(self.groups.get, groups)]
        return strings_in([self.dependencies, *optional])


def strings_in(lists: Iterable[object]) -> list[str]:
    """The strings in those of the values that are lists."""
    items = [item for listed in lists if isinstance(listed, list) for item in listed]
    return [item for item in items if isinstance(item, str)]


def by_normal_name(named: Mapping[str, Any]) -> dict[str, Any]:
    """A table of projects, extras or groups, with its keys normalised."""
    return {normalise(name): value for name, value in named.items()}


def with_extras_decided(marker: str, active: Collection[str]) -> str:
    """A marker with each test of `extra` replaced by its answer.

    packaging evaluates a marker for one extra at a time, and a lock's may test several.
    """

    def answer(found: re.Match[str]) -> str:
        is_true = (normalise(found[2]) in active) == (found[1] == "==")
        return "os_name == 'posix'" if is_true else "os_name != 'posix'"

    return re.sub(r"""\bextra\s*([=!]=)\s*['"]([^'"]*)['"]""", answer, marker)
