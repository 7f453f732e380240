"""Dependencies, extras and groups from pyproject.toml, or from a script's PEP 723 comment."""

import os
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any

from packaging.markers import Marker
from packaging.specifiers import InvalidSpecifier, SpecifierSet

from wheelhook.formats import uv_config
from wheelhook.formats.project_table import ProjectTable
from wheelhook.formats.requirements_file import Inputs, parse_requirement
from wheelhook.formats.uv_workspace import UvTable, sources_in, with_root
from wheelhook.model import limits
from wheelhook.model.errors import InputError
from wheelhook.model.names import normalise, project_in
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
        self.name = self._project.name
        self._extras, self._groups = self._project.extras, self._project.groups
        whole_path = Path(os.path.realpath(path.parent), path.name)
        self._uv = with_root(UvTable(whole_path, text, table(self._data, "tool", "uv")))
        if older := self._strings(self._uv[0].settings.get("dev-dependencies"), "dev-dependencies"):
            dev = self._groups.get("dev", [])
            self._groups["dev"] = [*dev, *older] if isinstance(dev, list) else dev
        self._poetry = None
        if table(self._data, "tool", "poetry"):
            from wheelhook.formats.poetry import PoetryProject

            self._poetry = PoetryProject(self._data, text, path)
        self._added_extras: set[tuple[str, str]] = set()
        self._added_groups: set[str] = set()
        self._added_names: set[str] = set()

    def add_dependencies(self, extras: Iterable[str]) -> None:
        """Add the project's dependencies and those of `extras`, with its settings."""
        self._add_dependencies(extras)
        self._add_settings()

    def add_group(self, name: str) -> None:
        """Add a dependency group and those that it includes, with the project's settings."""
        written = table(self._data, "dependency-groups")
        counts = Counter(map(normalise, written))
        if twins := [one for one in written if counts[normalise(one)] > 1]:
            raise InputError(
                f"{self._at(twins[-1])}: {' and '.join(twins)} name the same group. Rename one."
            )
        self._add_group(name)
        self._add_settings()

    def add_for_folder(self, requirement: Requirement, given: Collection[str] | None) -> None:
        """Add the settings that go with a project that is installed from its folder.

        `given` are the packages that the command names by path or URL, which need no source.
        It is None if pip or uv is to install the project, and so judges its sources.
        """
        extras = set(map(normalise, requirement.extras))
        if given is not None:
            needed = map(project_in, self._project.requirements(extras))
            self._added_names |= {name for name in needed if name and name not in given}
            self._check_uv_sources(extras)
            self._add_constraints()
        self._add_indexes(extras)

    def _add_indexes(self, extras: Collection[str]) -> None:
        self._inputs.choices += uv_config.project_choices(self._uv[0], extras, self._added_groups)
        if self._poetry:
            self._inputs.choices += self._poetry.index_choices()

    def _add_settings(self) -> None:
        """Add the indexes and constraints that go with what has been added, or refuse it."""
        extras = {extra for extra, _ in self._added_extras}
        self._check_uv_sources(extras)
        self._add_indexes(extras)
        self._add_constraints()

    def _add_constraints(self) -> None:
        root = self._uv[-1]  # in a workspace, uv takes these from the root alone
        key = "constraint-dependencies"
        entries = root.settings.get(key)
        if isinstance(entries, list):  # a table has hashes, and is read with the settings
            entries = [entry for entry in entries if not isinstance(entry, dict)]
        for text in self._strings(entries, key):
            constraint = parse_requirement(text, root.at(text))
            if constraint not in self._inputs.constraints:
                self._inputs.constraints.append(constraint)

    def _check_uv_sources(self, extras: Collection[str]) -> None:
        """Refuse a source that is needed, unless it is one of the project's indexes."""
        for source in sources_in(*self._uv):
            name, index = source.project, source.written.get("index")
            if name in self._added_names and uv_config.applies(source, extras, self._added_groups):
                if index is None or source.written.keys() - {"index", "marker", "extra", "group"}:
                    raise InputError(
                        f"{source.origin}: the source of {name} can't be honoured. "
                        f"Write it as `{name} @ URL`, or use `uv export`."
                    )
                if index not in uv_config.index_names(self._uv):
                    raise InputError(
                        f"{source.origin}: {name} is to come from the index {index}, which the "
                        "project doesn't define. Add a [[tool.uv.index]] with that name."
                    )

    def _add_dependencies(self, extras: Iterable[str]) -> None:
        if (poetry := self._poetry) and self._project.dependencies is None:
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
        if ALL_EXTRAS in extras:
            extras = self._extras
        self._add_extra("", None)
        for extra in extras:
            self._add_extra(normalise(extra), None)

    def _add_group(self, name: str, including: Sequence[str] = ()) -> None:
        """`including` are the groups above this one."""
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
                self._add_group(entry["include-group"], [*including, name])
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
            self._added_names.add(requirement.name)
            self._inputs.requirements.append(requirement)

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


def add_script(path: Path, inputs: Inputs, *, strict: bool = True) -> None:
    """Add what a script asks for to `inputs`. None of it is run.

    `strict` is false if uv is to install it, and so would go to the script's indexes itself.
    """
    text = _script_block(read_text(path), path)
    data = parse_toml(text, str(path))
    if not strict and {"index", "index-url", "extra-index-url"} & table(data, "tool", "uv").keys():
        raise InputError(
            f"{locate(text, path, 'index')}: a script's own index can't be followed behind uv. "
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
    openings = [number for number, line in enumerate(lines, 1) if line == "# /// script"]
    blocks: list[tuple[int, int]] = []
    end = 0
    for start in openings:
        if start <= end:  # it is among the comments that were just searched
            continue
        end, closing = start, None
        while end < len(lines) and re.match("#( |$)", lines[end]):
            closing = end if lines[end] == "# ///" else closing
            end += 1
        if closing is not None:  # PEP 723 ignores a block that is never closed
            blocks += [(each, closing) for each in openings if start <= each <= closing]
        if len(blocks) > 1:
            break
    if openings and not blocks:
        raise InputError(
            f"{path}:{openings[0]}: the block isn't closed. End it with the line `# ///`."
        )
    if len(blocks) != 1:
        fault = "has more than one" if blocks else "has no"
        raise InputError(f"{path} {fault} block of requirements. It needs one like:\n{_EXAMPLE}")
    start, closing = blocks[0]
    return "\n" * start + "\n".join(line[2:] for line in lines[start:closing])
