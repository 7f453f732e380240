"""Reads uv.lock. As with a pyproject.toml, the project itself is not installed."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, quote, urlsplit

from packaging.markers import Marker

from wheelhook.formats.project_table import with_extras_decided
from wheelhook.formats.pylock import (
    Entry,
    Lock,
    origins,
    reading_lock,
    sha256_among,
    with_subdirectory,
)
from wheelhook.formats.requirements_file import is_strong_hash, strong_hashes
from wheelhook.model.containers import grouped_by, reachable
from wheelhook.model.device import Device
from wheelhook.model.errors import InputError, NoFitError
from wheelhook.model.names import normalise, parse_filename
from wheelhook.model.releases import DistFile, parse_time
from wheelhook.model.requirements import Overrides, Requirement, holds, parse_specifier
from wheelhook.model.urls import (
    file_url,
    index_name,
    is_web,
    last_segment,
    split_login,
    without_variables,
)
from wheelhook.store.text import parse_toml, table

_VERSION = 1
_FOLDERS = ("editable", "directory", "virtual")


def parse_uv_lock(text: str, path: Path, project: Path | None = None) -> Lock:
    """The lock of the `project` in that folder, by default the one beside it."""
    data = parse_toml(without_variables(text), str(path))
    if str(data.get("version", _VERSION)) != str(_VERSION):
        raise InputError(
            f"{path} has uv's lock format {data['version']!r}, and wheelhook reads {_VERSION}. "
            "Use `uv export -o pylock.toml`."
        )
    with reading_lock(path, "uv"):
        graph = _Graph(data, path, origins(text, path), project or path.parent)
        return Lock(
            path,
            tuple(graph.entries.values()),
            extras=graph.names_of("optional-dependencies", "provides-extras"),
            groups=graph.names_of("dev-dependencies", "requires-dev"),
            walk=graph.walk,
            overrides=_overrides(table(data, "manifest")),
        )


def _overrides(manifest: Mapping[str, Any]) -> Overrides:
    """Those that it was made under, but for any that hold for one package alone."""
    lines = [
        f"{entry['name']}[{','.join(entry.get('extras', ()))}]{entry.get('specifier', '')}"
        + (f"; {entry['marker']}" if "marker" in entry else "")
        for entry in manifest.get("overrides", ())
        if "name" in entry
    ]
    names = [name for name in manifest.get("excludes", ()) if isinstance(name, str)]
    return Overrides.from_record({"overrides": lines, "excludes": names})


class _Graph:
    """The lock's packages, each a node that is known by its position in the file."""

    def __init__(
        self, data: Mapping[str, Any], path: Path, lines: Iterator[str], project: Path
    ) -> None:
        self._path, self._packages = path, list(data["package"])
        self._manifest = table(data, "manifest")
        self._pythons = parse_specifier(data["requires-python"])
        self._environments = tuple(map(Marker, data.get("supported-markers", ())))
        nodes = range(len(self._packages))
        self._by_name = grouped_by(lambda node: self._packages[node]["name"], nodes)
        # A workspace's root may be no project, and then all its members are meant.
        here = os.path.relpath(os.path.realpath(project), os.path.realpath(path.parent))
        own = [n for n, package in enumerate(self._packages) if _folder_of(package) == here]
        members = [self._by_name[name][0] for name in self._manifest.get("members", ())]
        self._roots = own or members
        if not (self._roots or self._manifest):
            raise ValueError("it lacks the project itself, so it may have been cut short")
        self._conflicts = [list(conflict) for conflict in data.get("conflicts", ())]
        self.entries = {
            node: _entry(package, path, origin)
            for (node, package), origin in zip(enumerate(self._packages), lines, strict=False)
            if node not in own and "virtual" not in package["source"]
        }

    def names_of(self, filled: str, declared: str) -> tuple[str, ...]:
        """The roots' extras or groups. An empty one shows only in their metadata."""
        roots = [self._packages[node] for node in self._roots]
        names = [name for root in roots for name in root.get(filled, ())]
        names += [name for root in roots for name in table(root, "metadata").get(declared, ())]
        if filled == "dev-dependencies":
            names += self._manifest.get("dependency-groups", ())
        return tuple(dict.fromkeys(names))

    def walk(self, device: Device, extras: Collection[str], groups: Collection[str]) -> list[Entry]:
        """The entries that are reached by dependencies whose markers hold on the device."""

        def applies(marker: str, own: Collection[str] = ()) -> bool:
            decided = with_extras_decided(marker, {*marks, *own})
            return holds(Marker(decided), device.markers, marker)

        def steps(edges: Any) -> list[tuple[int, str]]:
            found = []
            for edge in edges:
                named = edge.get("extra", edge.get("extras", ()))
                # Its marker may test for the very extra that it turns on.
                own = [_mark("extra", edge["name"], extra) for extra in named]
                if "marker" not in edge or applies(edge["marker"], own):
                    found += [(self._target_of(edge, applies), extra) for extra in ("", *named)]
            return found

        def follow(node: int, extra: str) -> list[tuple[int, str]]:
            active.add(("extra", self._packages[node]["name"], extra))
            return steps(self._edges(node, extra))

        def reached() -> list[int]:
            starts = [(root, extra) for root in self._roots for extra in ("", *extras)]
            group_tables = [table(self._packages[root], "dev-dependencies") for root in self._roots]
            for listed in *group_tables, table(self._manifest, "dependency-groups"):
                starts += steps(edge for group in groups for edge in listed.get(group, ()))
            starts += steps(self._manifest.get("requirements", ()))  # a script's
            return reachable(starts, follow)

        self._check_supports(device)
        with reading_lock(self._path, "uv"):
            active = {
                (kind, self._packages[root]["name"], name)
                for root in self._roots
                for kind, names in (("extra", extras), ("group", groups))
                for name in names
            }
            marks = self._conflict_marks(active)
            found = reached()
            # A group or a dependency may turn on an extra, which changes what the markers say.
            while marks != (now := self._conflict_marks(active)):
                marks = now
                found = reached()
        return [self.entries[node] for node in sorted(found) if node in self.entries]

    def _check_supports(self, device: Device) -> None:
        matches = [holds(marker, device.markers, str(self._path)) for marker in self._environments]
        if not self._pythons.contains(device.python):
            supported = f"Python {self._pythons}"
        elif matches and not any(matches):
            supported = " or ".join(map(str, self._environments))
        else:
            return
        raise NoFitError(
            f"{self._path} is for {supported}, not for {device}. Lock again with this `device`."
        )

    def _edges(self, node: int, extra: str) -> Any:
        package = self._packages[node]
        if extra:
            return table(package, "optional-dependencies").get(extra, ())
        return package.get("dependencies", ())

    def _conflict_marks(self, chosen: Collection[tuple[str, str, str]]) -> set[str]:
        """The made-up extras by which uv's markers test for conflicting extras and groups.

        Each of those `chosen` is "extra" or "group", the package that has it, and its name.
        """
        marks: set[str] = set()
        for conflict in self._conflicts:
            active = [
                (kind, item["package"], item[kind])
                for item in conflict
                for kind in ("extra", "group")
                if (kind, item["package"], item.get(kind)) in chosen
            ]
            if active[1:]:
                names = " and ".join(name for _, _, name in active)
                raise InputError(f"{self._path} says that {names} conflict. Choose one.")
            marks.update(_mark(*item) for item in active)
        return marks

    def _target_of(self, edge: Mapping[str, Any], applies: Callable[[str], bool]) -> int:
        """The package that a dependency means. It gives a version only if there are several."""
        matches = {node: self._packages[node] for node in self._by_name[edge["name"]]}
        for key in edge.keys() & {"version", "source"}:
            matches = {n: package for n, package in matches.items() if package[key] == edge[key]}
        nodes = list(matches)
        if len(nodes) > 1:
            markers = {n: package.get("resolution-markers", ()) for n, package in matches.items()}
            nodes = [n for n in nodes if any(map(applies, markers[n]))]
        if len(nodes) != 1:
            raise ValueError(f"it has no one version of {edge['name']}")
        return nodes[0]


def _mark(kind: str, owner: str, name: str) -> str:
    return f"{kind}-{len(owner)}-{owner}-{name}"


def _folder_of(package: Mapping[str, Any]) -> str | None:
    return next((package["source"][kind] for kind in _FOLDERS if kind in package["source"]), None)


def _entry(package: Mapping[str, Any], path: Path, origin: str) -> Entry:
    source, name = package["source"], normalise(package["name"])
    listed = [*package.get("wheels", ()), *filter(None, [package.get("sdist")])]
    pins = [item.get("hash", "") for item in listed]
    hashes = strong_hashes(pins)
    if "registry" in source:
        index = _as_url(source["registry"], path)
        files = tuple(filter(None, (_file(item, index) for item in listed)))
        pin = parse_specifier(f"=={package['version']}")
        if not all(map(is_strong_hash, pins)):
            hashes = frozenset()
        return Entry(Requirement(name, pin, hashes=hashes, origin=origin), files, index_url=index)
    if "git" in source:
        url = _git_url(source["git"])
    elif folder := _folder_of(package):
        url = _as_url(folder, path)
    else:
        archive = _as_url(source.get("url") or source["path"], path)
        url = with_subdirectory(archive, source.get("subdirectory"))
    return Entry(Requirement(name, url=url, hashes=hashes, origin=origin))


def _as_url(location: str, lock: Path) -> str:
    return location if "://" in location else file_url(lock.parent / location)


def _file(item: Mapping[str, Any], index: str) -> DistFile | None:
    """A locked file, or None if it is neither a wheel nor an sdist, such as an egg."""
    url = item["url"] if "url" in item else f"{index}/{quote(item['path'])}"
    if is_web(index) and not is_web(url):
        raise ValueError(f"{index} can't have a file at {url}")
    if not parse_filename(last_segment(url)):
        return None
    return DistFile(
        last_segment(url),
        url,
        sha256=sha256_among(strong_hashes([item.get("hash", "")])),
        size=int(item["size"]) if "size" in item else None,
        upload_time=parse_time(item.get("upload-time")),
        source=index_name(split_login(index)[0]),
    )


def _git_url(locked: str) -> str:
    """uv writes the commit as the fragment, and a subdirectory in the query."""
    parts = urlsplit(locked)
    url = f"git+{parts._replace(query='', fragment='').geturl()}@{parts.fragment}"
    return with_subdirectory(url, parse_qs(parts.query).get("subdirectory", [""])[0])
