"""A pyproject.toml whose dependencies, groups or indexes are in [tool.poetry]."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from wheelhook.formats.graph import by_normal_name, with_extras_decided
from wheelhook.formats.poetry import Declared, declared_as, declared_in, index_with_login
from wheelhook.formats.requirements_file import parse_requirement
from wheelhook.model.errors import InputError
from wheelhook.model.names import normalise
from wheelhook.model.requirements import Requirement
from wheelhook.model.settings import Choice
from wheelhook.store.text import locate, table


class PoetryProject:
    """What the project asks for. [project] comes first, as it does in Poetry 2."""

    def __init__(self, data: Mapping[str, Any], text: str, path: Path) -> None:
        self._text, self._path, self._folder = text, path, path.parent
        self._project, self._poetry = table(data, "project"), table(data, "tool", "poetry")
        self._standard_groups = by_normal_name(table(data, "dependency-groups"))
        self._standard_extras = by_normal_name(table(self._project, "optional-dependencies"))
        self._own_extras = by_normal_name(table(self._poetry, "extras"))
        self._groups = by_normal_name(table(self._poetry, "group"))
        if older := table(self._poetry, "dev-dependencies"):  # Poetry 1.1's name for the group dev
            dev = table(self._groups, "dev")
            self._groups["dev"] = {**dev, "dependencies": older | table(dev, "dependencies")}
        self.name = normalise(str(self._project.get("name") or self._poetry.get("name", "")))
        self.extras = tuple({**self._own_extras, **self._standard_extras})
        self.groups = tuple({**self._standard_groups, **self._groups})

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            where = locate(self._text, self._path, "[tool.poetry")
            raise InputError(f"{where}: {error}. Correct it, or use a poetry.lock.") from None

    def main(self, extras: Collection[str]) -> list[Declared]:
        """The dependencies, with those of the extras."""
        with self._reading():
            texts = [text for extra in extras for text in self._standard_extras.get(extra, ())]
            found = []
            if "dependencies" in self._project:
                texts[:0] = self._project["dependencies"]
            else:
                names = [name for extra in extras for name in self._own_extras.get(extra, ())]
                for declared in declared_in(table(self._poetry, "dependencies"), self._folder):
                    if not declared.is_optional or declared.name in map(normalise, names):
                        found.append(declared)
            found += [declared_as(text, self._folder) for text in texts]
        return [need._replace(marker=with_extras_decided(need.marker, extras)) for need in found]

    def group(self, name: str, seen: Collection[str] = ()) -> list[Declared]:
        """A group's dependencies, with those of the groups that it includes."""
        if name in seen:
            return []
        with self._reading():
            own, standard = self._groups.get(name, {}), self._standard_groups.get(name, ())
            found = list(declared_in(table(own, "dependencies"), self._folder))
            found += [declared_as(item, self._folder) for item in standard if isinstance(item, str)]
            included = [item["include-group"] for item in standard if isinstance(item, dict)]
            for other in *included, *own.get("include-groups", ()):
                found += self.group(normalise(other), [*seen, name])
        return found

    def as_requirement(self, declared: Declared) -> Requirement:
        origin = locate(self._text, self._path, f"\n{declared.name} ", declared.name)
        with self._reading():
            text = " ; ".join(filter(None, [declared.as_text(), declared.marker]))
        return parse_requirement(text, origin)

    def index_choices(self) -> Iterator[Choice]:
        """Its sources, as wheelhook's settings."""
        origin = locate(self._text, self._path, "[[tool.poetry.source]]")
        with self._reading():
            pinned = list(declared_in(table(self._poetry, "dependencies"), self._folder))
            pinned += [declared for name in self._groups for declared in self.group(name)]
            for source in self._poetry.get("source", ()):
                if "url" not in source:  # it is PyPI
                    continue
                url = index_with_login(source["name"], source["url"])
                for declared in pinned:
                    if declared.source.lower() == source["name"].lower():
                        yield Choice("package_index", (declared.name, url), origin)
                if source.get("priority") != "explicit":
                    yield Choice("extra_index_url", url, origin)
