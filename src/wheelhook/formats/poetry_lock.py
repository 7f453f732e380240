"""Reads poetry.lock, which has versions and hashes but no addresses."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from packaging.markers import Marker
from packaging.version import Version

from wheelhook.formats.graph import by_normal_name, reachable, reading, with_extras_decided
from wheelhook.formats.poetry import Declared, declared_in, index_with_login, python_allowed
from wheelhook.formats.poetry_project import PoetryProject
from wheelhook.formats.pylock import Entry, Lock, origins, with_subdirectory
from wheelhook.formats.requirements_file import parse_hash
from wheelhook.model.device import Device
from wheelhook.model.errors import InputError, NoFitError
from wheelhook.model.names import normalise, project_in
from wheelhook.model.requirements import Requirement, holds, parse_specifier
from wheelhook.model.urls import PYPI, file_url
from wheelhook.store.text import parse_toml, read_text, table

_MAIN = "main"


def parse_poetry_lock(text: str, path: Path) -> Lock:
    data = parse_toml(text, str(path))
    with reading(path, "poetry"):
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
        with reading(self._path, "poetry"):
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
                starts = self._steps(roots, wanted, device, ())  # it fails for an outdated lock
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
            (self._meeting(dependency, among, device), extra)
            for dependency in dependencies
            if _holds(dependency.marker, device, extras) and dependency.name != own_name
            for extra in ("", *dependency.extras)
        ]

    def _meeting(self, dependency: Declared, among: Collection[int], device: Device) -> int:
        """The newest locked version that satisfies a dependency, and suits the device."""
        versions = {
            node: Version(self._packages[node]["version"])
            for node in among
            if self.entries[node].requirement.name == dependency.name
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
