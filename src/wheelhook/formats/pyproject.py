"""Dependencies, extras and groups from pyproject.toml, or from a script's PEP 723 comment."""

import re
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any

from packaging.markers import Marker
from packaging.specifiers import InvalidSpecifier, SpecifierSet

from wheelhook.formats.project_table import ProjectTable, by_normal_name
from wheelhook.formats.requirements_file import Inputs, parse_requirement
from wheelhook.model import limits
from wheelhook.model.errors import InputError
from wheelhook.model.names import normalise
from wheelhook.model.requirements import Requirement
from wheelhook.model.text import did_you_mean
from wheelhook.store.text import locate, parse_toml, read_text, table

ALL_EXTRAS = ":all:"
_POETRYS_GROUPS = {"group", "dev-dependencies"}
# Extras that name each other under markers would otherwise pile up conditions without end.
_LONGEST_CONDITION = 2000


class Pyproject:
    """Adds what a pyproject.toml asks for to `inputs`. The project itself is not installed."""

    def __init__(
        self, text: str, path: Path, inputs: Inputs, data: dict[str, Any] | None = None
    ) -> None:
        self._text, self._path, self._inputs = text, path, inputs
        self._data = data or parse_toml(text, str(path))
        self._project = ProjectTable(self._data)
        self._extras, self._groups = self._project.extras, self._project.groups
        self._uv = table(self._data, "tool", "uv")
        self._poetry = None
        if table(self._data, "tool", "poetry"):
            from wheelhook.formats.poetry import PoetryProject

            self._poetry = PoetryProject(self._data, text, path)
        self._added_extras: set[tuple[str, str]] = set()
        self._added_groups: set[str] = set()

    def add_dependencies(self, extras: Iterable[str]) -> None:
        """Add the project's dependencies, those of `extras`, and uv's constraints."""
        if poetry := self._poetry:
            self._inputs.choices += poetry.index_choices()
            if self._project.dependencies is None:
                chosen = poetry.extras if ALL_EXTRAS in extras else list(map(normalise, extras))
                for extra in chosen:
                    self._require(extra, poetry.extras, "extra")
                self._inputs.requirements += map(poetry.as_requirement, poetry.main(chosen))
                return
        if not self._project.is_static:
            raise InputError(
                f"{self._at('dynamic')}: the dependencies aren't listed under [project]. "
                "Name the project's folder to build and install it, or export a requirements file."
            )
        if self._uv.get("override-dependencies"):
            raise InputError(
                f"{self._at('override-dependencies')}: overrides can't be honoured. "
                "Use `uv export`."
            )
        if ALL_EXTRAS in extras:
            extras = self._extras
        self._add_extra("", None)
        for extra in extras:
            self._add_extra(normalise(extra), None)
        key = "constraint-dependencies"
        for text in self._strings(self._uv.get(key), key):
            self._inputs.constraints.append(parse_requirement(text, self._at(text)))

    def add_group(self, name: str, including: Sequence[str] = ()) -> None:
        """Add a dependency group and those that it includes. `including` are the groups above."""
        # packaging's DependencyGroupResolver refuses a path as a requirement, and repeats a group
        # for each way to it: 20 groups that include the next twice give a million requirements.
        name = normalise(name)
        if name in including:
            raise InputError(
                f"{self._at('include-group')}: the group {name} includes itself. Break the cycle."
            )
        if name in self._added_groups:
            return
        if self._poetry and table(self._data, "tool", "poetry").keys() & _POETRYS_GROUPS:
            self._require(name, self._poetry.groups, "dependency group")
            self._inputs.requirements += map(self._poetry.as_requirement, self._poetry.group(name))
            return
        self._require(name, self._groups, "dependency group")
        if not isinstance(self._groups[name], list):
            raise self._not_strings(name)
        for entry in self._within_limit(self._groups[name], name):
            if isinstance(entry, str):
                self._add(entry, None)
            elif isinstance(entry, dict) and isinstance(entry.get("include-group"), str):
                self.add_group(entry["include-group"], [*including, name])
            else:
                raise self._not_strings(name)
        self._added_groups.add(name)

    def _add_extra(self, extra: str, condition: Marker | None) -> None:
        """Add an extra's requirements, each under `condition`. The extra "" is the plain ones."""
        condition_text = str(condition or "")
        if (extra, "") in self._added_extras or (extra, condition_text) in self._added_extras:
            return
        if len(condition_text) > _LONGEST_CONDITION:
            return
        self._added_extras.add((extra, condition_text))
        if extra:
            self._require(extra, self._extras, "extra")
            texts = self._strings(self._extras[extra], extra)
        else:
            texts = self._strings(self._project.dependencies, "dependencies")
        for text in texts:
            self._add(text, condition)

    def _add(self, text: str, condition: Marker | None) -> None:
        """Add one requirement. One that names the project itself stands for its dependencies."""
        origin = self._at(text, text.partition(";")[0])
        requirement = parse_requirement(text, origin, base=self._path.parent)
        requirement = requirement._replace(marker=_both(condition, requirement.marker))
        if requirement.name and requirement.name == self._project.name:
            for extra in ["", *sorted(requirement.extras)]:
                self._add_extra(extra, requirement.marker)
        else:
            self._refuse_uv_source(requirement)
            self._inputs.requirements.append(requirement)

    def _refuse_uv_source(self, requirement: Requirement) -> None:
        source = by_normal_name(table(self._uv, "sources")).get(requirement.name)
        is_index = isinstance(source, dict) and source.keys() == {"index"}
        if source is not None and not is_index:
            raise InputError(
                f"{self._at('[tool.uv.sources]')}: the source of {requirement.name} can't be "
                f"honoured. Write it as `{requirement.name} @ URL`, or use `uv export`."
            )

    def _require(self, name: str, known: Collection[str], kind: str) -> None:
        if name not in known:
            hint = did_you_mean(name, list(known)) or f" It has: {', '.join(known) or 'none'}."
            raise InputError(f"{self._path} has no {kind} {name}.{hint}")

    def _strings(self, value: Any, key: str) -> list[str]:
        """The value of `key`, which must be a list of strings if it is there."""
        if value is None:
            return []
        if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
            raise self._not_strings(key)
        return self._within_limit(value, key)

    def _within_limit(self, entries: list[Any], key: str) -> list[Any]:
        if len(entries) + len(self._inputs.requirements) > limits.REQUIREMENTS:
            raise InputError(
                f"{self._at(key)}: this is past the limit of {limits.REQUIREMENTS:,} requirements. "
                "Check that this is the right file."
            )
        return entries

    def _not_strings(self, key: str) -> InputError:
        return InputError(f'{self._at(key)}: {key} must be a list of strings, as in ["flask>=3"].')

    def _at(self, *needles: str) -> str:
        """`file:line` of the first needle, in quotes if it is found so."""
        quoted = [f'"{needle}"' for needle in needles]
        return locate(self._text, self._path, *quoted, *needles)


def _both(first: Marker | None, second: Marker | None) -> Marker | None:
    """A marker that holds where both do."""
    if first and second and str(first) != str(second):
        return Marker(f"({first}) and ({second})")
    return second or first


_EXAMPLE = '  # /// script\n  # dependencies = ["gpiozero"]\n  # ///'


def add_script(path: Path, inputs: Inputs) -> None:
    """Add what a script asks for to `inputs`. None of it is run."""
    text = _script_block(read_text(path), path)
    data = parse_toml(text, str(path))
    if {"index", "index-url", "extra-index-url"} & table(data, "tool", "uv").keys():
        raise InputError(
            f"{locate(text, path, 'index')}: a script's own index can't be followed. "
            "Move it to uv.toml, or pass `extra_index_url`."
        )
    project = {"dependencies": data.get("dependencies", [])}
    Pyproject(text, path, inputs, {**data, "project": project}).add_dependencies(())
    if "requires-python" in data:
        origin = locate(text, path, "requires-python")
        try:
            inputs.pythons[origin] = SpecifierSet(str(data["requires-python"]))
        except InvalidSpecifier:
            raise InputError(f'{origin}: write requires-python like ">=3.11".') from None


def _script_block(source: str, path: Path) -> str:
    """The TOML in the script's block, on the lines that it has in the script."""
    lines = [line.rstrip() for line in source.splitlines()]
    if lines.count("# /// script") != 1:
        fault = "has more than one" if "# /// script" in lines else "has no"
        raise InputError(f"{path} {fault} block of requirements. It needs one like:\n{_EXAMPLE}")
    start = end = lines.index("# /// script") + 1
    closing = None
    while end < len(lines) and re.match("#( |$)", lines[end]):
        closing = end if lines[end] == "# ///" else closing
        end += 1
    if closing is None:
        raise InputError(f"{path}:{start}: the block isn't closed. End it with the line `# ///`.")
    return "\n" * start + "\n".join(line[2:] for line in lines[start:closing])
