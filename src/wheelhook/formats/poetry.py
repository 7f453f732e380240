"""Reads Poetry's projects with poetry-core, and poetry.lock, which has hashes but no addresses."""

from __future__ import annotations

import contextlib
import itertools
import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from packaging.markers import Marker
from packaging.version import Version
from poetry.core.constraints.version import Version as PoetryVersion
from poetry.core.constraints.version import parse_constraint
from poetry.core.factory import Factory
from poetry.core.packages.dependency import Dependency

from wheelhook.formats.project_table import ProjectTable, by_normal_name, with_extras_decided
from wheelhook.formats.pylock import (
    Entry,
    Lock,
    origins,
    reading_lock,
    with_subdirectory,
)
from wheelhook.formats.requirements_file import parse_hash, parse_requirement
from wheelhook.model.containers import grouped_by, reachable
from wheelhook.model.device import Device
from wheelhook.model.errors import InputError, NoFitError
from wheelhook.model.names import normalise, project_in
from wheelhook.model.requirements import Requirement, check_length, holds, parse_specifier
from wheelhook.model.settings import Choice
from wheelhook.model.urls import PYPI, file_url, is_piwheels, with_login, without_variables
from wheelhook.store.text import locate, parse_toml, read_text, table


class Declared(NamedTuple):
    """One of Poetry's dependencies. `source` is the name of the index that it is pinned to."""

    name: str
    extras: frozenset[str]
    marker: str
    is_optional: bool
    source: str
    allows: Callable[[Version], bool]
    #: As PEP 508 text, without the marker. It raises ValueError if there is no equivalent.
    as_text: Callable[[], str]


def declared_in(dependencies: Any, folder: Path) -> Iterator[Declared]:
    """The dependencies in a table of Poetry's, but for Python itself. Raises ValueError."""
    for name, written in dict(dependencies).items():
        if name.lower() == "python":
            continue
        for form in written if isinstance(written, list) else [written]:
            if not isinstance(form, str | dict):
                raise ValueError(f"the version of {name} must be text in quotes")
            check_length(str(form))
            yield _declared(Factory.create_dependency(name, form, root_dir=folder.absolute()))


def declared_as(text: str, folder: Path) -> Declared:
    """The dependency that a PEP 508 requirement states. Raises ValueError."""
    check_length(text)
    return _declared(Dependency.create_from_pep_508(text, relative_to=folder.absolute()))


def _declared(dependency: Dependency) -> Declared:
    return Declared(
        dependency.name,
        frozenset(dependency.extras),
        "" if dependency.marker.is_any() else str(dependency.marker),
        dependency.is_optional(),
        dependency.source_name or "",
        lambda version: dependency.constraint.allows(PoetryVersion.parse(str(version))),
        lambda: _as_text(dependency),
    )


def _as_text(dependency: Dependency) -> str:
    text = dependency.base_pep_508_name
    if "||" not in text:
        return text
    return f"{dependency.complete_name}{_without_alternatives(dependency.constraint)}"


def _without_alternatives(union: Any) -> str:
    """`^1 || ^3` as `>=1,<4,!=2.*`. PEP 440 has no "or", so only whole series can be left out."""
    first, *_, last = union.ranges
    clauses = []
    if first.min:
        clauses.append(f"{'>=' if first.include_min else '>'}{first.min}")
    if last.max:
        clauses.append(f"{'<=' if last.include_max else '<'}{last.max}")
    for below, above in itertools.pairwise(union.ranges):
        if below.include_max or not above.include_min:
            if below.max != above.min or below.include_max or above.include_min:
                raise ValueError(f"`{union}` can't be said without ||")
            clauses.append(f"!={below.max}")
        else:
            clauses += _series_between(Version(str(below.max)), Version(str(above.min)), union)
    return ",".join(clauses)


def _series_between(start: Version, stop: Version, union: object) -> list[str]:
    if start.micro or stop.micro or (start.major != stop.major and (start.minor or stop.minor)):
        raise ValueError(f"`{union}` can't be said without ||")
    if start.major == stop.major:
        return [f"!={start.major}.{minor}.*" for minor in range(start.minor, stop.minor)[:100]]
    return [f"!={major}.*" for major in range(start.major, stop.major)[:100]]


def python_allowed(constraint: str) -> Callable[[Version], bool]:
    check_length(constraint)
    parsed = parse_constraint(constraint)
    return lambda version: parsed.allows(PoetryVersion.parse(str(version)))


def index_with_login(name: str, url: str) -> str:
    """An index's URL, with any credentials that Poetry's variables hold for its name."""
    prefix = "POETRY_HTTP_BASIC_" + re.sub(r"\W", "_", name).upper()
    user, password = (os.environ.get(f"{prefix}_{key}", "") for key in ("USERNAME", "PASSWORD"))
    return with_login(url, user, password)


class PoetryProject:
    """What the project asks for. [project] comes first, as it does in Poetry 2."""

    def __init__(self, data: Mapping[str, Any], text: str, path: Path) -> None:
        self._text, self._path, self._folder = text, path, path.parent
        self._project, self._poetry = ProjectTable(data), table(data, "tool", "poetry")
        self._own_extras = by_normal_name(table(self._poetry, "extras"))
        self._groups = by_normal_name(table(self._poetry, "group"))
        if older := table(self._poetry, "dev-dependencies"):  # Poetry 1.1's name for the group dev
            dev = table(self._groups, "dev")
            self._groups["dev"] = {**dev, "dependencies": older | table(dev, "dependencies")}
        self.name = self._project.name
        self.extras = tuple({**self._own_extras, **self._project.extras})
        self.groups = tuple({**self._project.groups, **self._groups})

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
            texts = [text for extra in extras for text in self._project.extras.get(extra, ())]
            found = []
            if self._project.dependencies is not None:
                texts[:0] = self._project.dependencies
            else:
                names = [name for extra in extras for name in self._own_extras.get(extra, ())]
                for declared in declared_in(table(self._poetry, "dependencies"), self._folder):
                    if not declared.is_optional or declared.name in map(normalise, names):
                        found.append(declared)
            found += [declared_as(text, self._folder) for text in dict.fromkeys(texts)]
        return [need._replace(marker=with_extras_decided(need.marker, extras)) for need in found]

    def group(self, name: str, seen: Collection[str] = ()) -> list[Declared]:
        """A group's dependencies, with those of the groups that it includes."""
        if name in seen:
            return []
        with self._reading():
            own, standard = self._groups.get(name, {}), self._project.groups.get(name, ())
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
        """Its sources, as wheelhook's settings.

        Primary sources come before supplemental ones, and PyPI is among them only if it is listed
        or none is primary. The last is the main index, unless PyPI is there to be that.
        """
        origin = locate(self._text, self._path, "[[tool.poetry.source]]")
        with self._reading():
            sources = list(map(_Source.of, self._poetry.get("source", ())))
            pinned = list(declared_in(table(self._poetry, "dependencies"), self._folder))
            pinned += [declared for name in self._groups for declared in self.group(name)]
            urls = {"pypi": PYPI} | {source.name: source.url for source in sources}
            searched = [source for source in sources if source.priority != "explicit"]
            searched.sort(key=lambda source: _PRIORITIES.index(source.priority))
            # piwheels only adds builds of PyPI's packages, so it can't take PyPI's place.
            own = [one for one in searched if one.name != "pypi" and not is_piwheels(one.url)]
            has_primary = any(source.priority in ("default", "primary") for source in own)
            has_pypi = any(source.name == "pypi" for source in searched) or not (
                has_primary or any(source.name == "pypi" for source in sources)
            )
            for declared in pinned:
                name = declared.source.lower()
                if name and name not in urls:
                    raise ValueError(f"{declared.name} names the source {name}, which isn't listed")
                if name and (name != "pypi" or own):
                    pin = declared.name, urls[name]
                    yield Choice("package_index", pin, origin, marker=_on_device(declared.marker))
            for source in searched:
                if not has_pypi and own and source is own[-1]:
                    yield Choice("index_url", source.url, origin)
                elif source.name != "pypi":
                    yield Choice("extra_index_url", source.url, origin)


#: Strongest first. Poetry 1 had `default` and `secondary`.
_PRIORITIES = ("default", "primary", "secondary", "supplemental", "explicit")


class _Source(NamedTuple):
    """One [[tool.poetry.source]]. Its name is in lower case."""

    name: str
    url: str
    priority: str

    @classmethod
    def of(cls, written: Mapping[str, Any]) -> _Source:
        name = written["name"]
        older = next((key for key in ("default", "secondary") if written.get(key)), "primary")
        priority = written.get("priority", older).lower()
        if priority not in _PRIORITIES:
            raise ValueError(f"{name}'s priority must be primary, supplemental or explicit")
        url = index_with_login(name, written["url"]) if name.lower() != "pypi" else PYPI
        return cls(name.lower(), url, priority)


def _on_device(marker: str) -> str:
    """The marker, unless it tests an extra, which no device can answer."""
    return "" if "extra" in marker else marker


_MAIN = "main"


def parse_poetry_lock(text: str, path: Path) -> Lock:
    data = parse_toml(without_variables(text), str(path))
    with reading_lock(path, "poetry"):
        # It comes last, so a lock that was cut short lacks it.
        version = str(data["metadata"].get("lock-version", "1"))
        if version.partition(".")[0] not in ("1", "2"):
            raise InputError(
                f"{path} has Poetry's lock format {version}, and wheelhook reads 1 and 2. "
                "Use `poetry export`."
            )
        graph = _Graph(data, path, origins(text, path))
        entries = tuple(graph.entries)
        return Lock(path, entries, extras=graph.extras, groups=graph.groups, walk=graph.walk)


class _Graph:
    """The lock's packages, each a node that is known by its position in the file.

    From format 2.1 each says when it is wanted. Before, only the project's dependencies tell.
    """

    def __init__(self, data: Mapping[str, Any], path: Path, lines: Iterator[str]) -> None:
        self._path, self._packages = path, list(data.get("package", ()))
        self._python = data["metadata"]["python-versions"]
        older_files = by_normal_name(table(data, "metadata", "files"))
        self.entries = [
            _entry(package, older_files, path, origin)
            for package, origin in zip(self._packages, lines, strict=False)
        ]
        self._nodes = grouped_by(
            lambda node: self.entries[node].requirement.name, range(len(self.entries))
        )
        self._has_groups = all("groups" in package for package in self._packages)
        self._project = _project_beside(path)
        if not (self._project or self._has_groups):
            raise InputError(
                f"{path} is from before Poetry 2, and needs its pyproject.toml beside it. "
                "Copy that too."
            )
        extras = list(map(normalise, data.get("extras", ())))
        groups = [normalise(name) for locked in self._packages for name in locked.get("groups", ())]
        if self._project:
            extras += self._project.extras
            groups += self._project.groups
        self.extras, self.groups = tuple(dict.fromkeys(extras)), tuple(dict.fromkeys(groups))

    def walk(self, device: Device, extras: Collection[str], groups: Collection[str]) -> list[Entry]:
        with reading_lock(self._path, "poetry"):
            if not python_allowed(self._python)(device.python):
                raise NoFitError(
                    f"{self._path} is for Python {self._python}, not for {device}. "
                    "Widen the project's Python, and run `poetry lock`."
                )
            wanted = list(range(len(self._packages)))
            if self._has_groups:
                wanted = [node for node in wanted if self._is_wanted(node, device, extras, groups)]
            if self._project:
                roots = self._project.main(extras)
                for group in groups:
                    roots += self._project.group(group)
                # This fails for an outdated lock.
                starts = self._steps(roots, set(wanted), device, ())
                if not self._has_groups:
                    wanted = reachable(starts, lambda node, extra: self._edges(node, extra, device))
        return [self.entries[node] for node in sorted(wanted)]

    def _is_wanted(
        self, node: int, device: Device, extras: Collection[str], groups: Collection[str]
    ) -> bool:
        package = self._packages[node]
        markers = package.get("markers", "")
        for group in package["groups"]:
            marker = markers.get(group, "") if isinstance(markers, dict) else markers
            if normalise(group) in (_MAIN, *groups) and _holds(marker, device, extras):
                return True
        return False

    def _edges(self, node: int, extra: str, device: Device) -> list[tuple[int, str]]:
        package = self._packages[node]
        listed = by_normal_name(table(package, "extras")).get(extra, ())
        names = {project_in(text) for text in listed}
        declared = declared_in(table(package, "dependencies"), self._path.parent)
        if extra:
            due = [dependency for dependency in declared if dependency.name in names]
        else:
            due = [dependency for dependency in declared if not dependency.is_optional]
        return self._steps(due, range(len(self._packages)), device, [extra])

    def _steps(
        self,
        dependencies: Iterable[Declared],
        among: Collection[int],
        device: Device,
        extras: Collection[str],
    ) -> list[tuple[int, str]]:
        own_name = self._project.name if self._project else ""
        return [
            (self._locked_version_of(dependency, among, device), extra)
            for dependency in dependencies
            if _holds(dependency.marker, device, extras) and dependency.name != own_name
            for extra in ("", *dependency.extras)
        ]

    def _locked_version_of(
        self, dependency: Declared, among: Collection[int], device: Device
    ) -> int:
        """The newest locked version that satisfies a dependency, and suits the device."""
        versions = {
            node: Version(self._packages[node]["version"])
            for node in self._nodes.get(dependency.name, ())
            if node in among
        }
        fitting = [node for node, version in versions.items() if dependency.allows(version)]
        if not fitting:
            raise InputError(
                f"{self._path} has no version of {dependency.name} that the project allows, "
                "so it is out of date. Run `poetry lock`."
            )

        def preference(node: int) -> tuple[bool, Version]:
            allows = python_allowed(self._packages[node].get("python-versions", "*"))
            return allows(device.python), versions[node]

        return max(fitting, key=preference)


def _holds(marker: str, device: Device, extras: Collection[str]) -> bool:
    if marker == "<empty>":
        return False
    return not marker or holds(Marker(with_extras_decided(marker, extras)), device.markers, marker)


def _project_beside(lock: Path) -> PoetryProject | None:
    path = lock.with_name("pyproject.toml")
    if not path.is_file():
        return None
    text = read_text(path)
    return PoetryProject(parse_toml(text, str(path)), text, path)


def _entry(
    package: Mapping[str, Any], older_files: Mapping[str, Any], path: Path, origin: str
) -> Entry:
    name, source = normalise(package["name"]), table(package, "source")
    files = package.get("files") or older_files.get(name, ())
    hashes = frozenset(
        parse_hash(file["hash"]) for file in files if not file["hash"].startswith(("md5", "sha1"))
    )
    kind = source.get("type", "legacy")
    if kind == "legacy":
        index = index_with_login(source["reference"], source["url"]) if source else PYPI
        pin = parse_specifier(f"=={package['version']}")
        requirement = Requirement(name, pin, hashes=hashes, origin=origin)
        filenames = tuple(file["file"] for file in files)
        return Entry(requirement, index_url=index, bare_filenames=filenames)
    if kind == "git":
        address = re.sub(r"^(\w+@[\w.-]+):", r"ssh://\1/", source["url"])
        url = f"git+{address}@{source['resolved_reference']}"
    else:
        url = source["url"] if kind == "url" else file_url(path.parent / source["url"])
    url = with_subdirectory(url, source.get("subdirectory"))
    return Entry(Requirement(name, url=url, hashes=hashes, origin=origin))
