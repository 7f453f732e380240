"""Reads PEP 751 locks: ours, pip's and uv's."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import urljoin

from packaging.markers import Marker
from packaging.specifiers import SpecifierSet

from wheelhook.devices.boards import device_from_json
from wheelhook.formats.requirements_file import strong_hashes
from wheelhook.model.device import Device
from wheelhook.model.errors import InputError
from wheelhook.model.names import is_sha256
from wheelhook.model.releases import DistFile
from wheelhook.model.requirements import Requirement, check_numbers
from wheelhook.model.urls import file_url, index_name, split_login
from wheelhook.model.wheel import BYTECODE_FORMAT, Shipped
from wheelhook.store.text import locate, parse_toml, table

if TYPE_CHECKING:
    from packaging import pylock

FORMAT = 1


class Entry(NamedTuple):
    """One `[[packages]]` table: either `files`, or a path or URL in `requirement`.

    By a device's name, `devices` gives the file chosen for it, and `apt` what that file needs.
    """

    requirement: Requirement
    files: tuple[DistFile, ...] = ()
    devices: Mapping[str, str] = MappingProxyType({})
    apt: Mapping[str, tuple[str, ...]] = MappingProxyType({})
    #: The index that it was locked from, if the lock says.
    index_url: str = ""
    #: The names of its files, where the lock has no more than those.
    bare_filenames: tuple[str, ...] = ()
    bytecode: tuple[Shipped, ...] = ()

    @property
    def filenames(self) -> list[str]:
        return [*self.bare_filenames, *(file.filename for file in self.files)]


class Lock(NamedTuple):
    """A parsed lock. `devices` is empty unless wheelhook wrote it.

    uv's and Poetry's own locks are graphs, and `walk` gives the entries for a device, some extras
    and some groups. `chosen_extras` and `chosen_groups` are what the user asked of it.
    """

    path: Path
    entries: tuple[Entry, ...]
    devices: tuple[Device, ...] = ()
    requires_python: SpecifierSet | None = None
    environments: tuple[Marker, ...] = ()
    extras: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    default_groups: tuple[str, ...] = ()
    walk: Callable[[Device, Collection[str], Collection[str]], list[Entry]] | None = None
    chosen_extras: tuple[str, ...] = ()
    chosen_groups: tuple[str, ...] = ()


def parse_lock(text: str, path: Path) -> Lock:
    """Parse and validate the lock at `path`. Raises an InputError that gives the line."""
    from packaging import pylock

    data = parse_toml(text, str(path))
    tool = table(data, "tool", "wheelhook")
    version = tool.get("format")
    if tool and version != FORMAT:
        advice = "Upgrade it." if isinstance(version, int) else "Write the lock again."
        raise InputError(
            f"{path} has lock format {version!r}; this wheelhook reads {FORMAT}. {advice}"
        )
    lines = origins(text, path, "[[packages]]")
    try:
        lock = pylock.Pylock.from_dict({"packages": [], **data})
        check_numbers(str(lock.requires_python))
        entries = tuple(_entry(package, path, next(lines)) for package in lock.packages)
        devices = tuple(device_from_json(device, str(path)) for device in tool.get("devices", []))
    except (pylock.PylockValidationError, ValueError, TypeError, AttributeError) as error:
        where = _where(error, text, path)
        raise InputError(f"{where}: not a valid lock: {error}. Write it again.") from None
    return Lock(
        path,
        entries,
        devices,
        lock.requires_python,
        tuple(lock.environments or ()),
        tuple(lock.extras or ()),
        tuple(lock.dependency_groups or ()),
        tuple(lock.default_groups or ()),
    )


def origins(text: str, path: Path, header: str = "[[package]]") -> Iterator[str]:
    """The `file:line` of each table with this header, and then of the file's start for ever."""
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip() == header:
            yield f"{path}:{number}"
    yield from itertools.repeat(f"{path}:1")


def _where(error: Exception, text: str, path: Path) -> str:
    """The `file:line` for a validation error, whose context is such as `packages[3].wheels`."""
    context = getattr(error, "context", None) or ""
    if package := re.match(r"packages\[(\d+)\]", context):
        return next(itertools.islice(origins(text, path, "[[packages]]"), int(package[1]), None))
    return locate(text, path, context)


def _entry(package: pylock.Package, path: Path, origin: str) -> Entry:
    tool = table(dict(package.tool or {}), "wheelhook")
    pinned = SpecifierSet(f"=={package.version}" if package.version else "")
    requirement = Requirement(package.name, pinned, marker=package.marker, origin=origin)
    files: list[DistFile] = []
    if vcs := package.vcs:
        url = f"{vcs.type}+{_url(vcs, path)}@{vcs.commit_id}"
        requirement = requirement._replace(url=with_subdirectory(url, vcs.subdirectory))
    elif folder := package.directory:
        url = file_url(path.parent / folder.path / (folder.subdirectory or ""))
        requirement = requirement._replace(url=url, editable=bool(folder.editable))
    elif archive := package.archive:
        url = with_subdirectory(_url(archive, path), archive.subdirectory)
        requirement = requirement._replace(url=url, hashes=_hashes(archive))
    else:
        files, hashes = _files(package, table(tool, "sources"), path)
        requirement = requirement._replace(hashes=hashes)
    devices = {name: str(filename) for name, filename in table(tool, "devices").items()}
    apt = {name: tuple(map(str, packages)) for name, packages in table(tool, "apt").items()}
    bytecode = tuple(_shipped(tool.get("bytecode", []), path))
    return Entry(requirement, tuple(files), devices, apt, package.index or "", bytecode=bytecode)


def _shipped(listed: Any, lock: Path) -> Iterator[Shipped]:
    for item in listed:
        if item.get("format") != BYTECODE_FORMAT:
            continue  # it only saves time, so a later kind can be done without
        shipped = Shipped(*(item.get(key) for key in Shipped._fields))
        is_sound = (
            isinstance(shipped.wheel, str)
            and re.fullmatch(r"bytecode/[\w.!+-]+\.zip", shipped.path)
            and is_sha256(shipped.sha256)
            and re.fullmatch(r"[\w-]+ [0-9a-f]{8}", f"{shipped.tag} {shipped.magic}")
        )
        if not is_sound:
            raise ValueError(f"the entry for the bytecode of {shipped.wheel} is malformed")
        yield shipped._replace(path=os.path.abspath(lock.parent / shipped.path))


def _files(
    package: pylock.Package, sources: Mapping[str, Any], path: Path
) -> tuple[list[DistFile], frozenset[str]]:
    """A package's wheels and sdist, and all their hashes."""
    index = index_name(split_login(package.index)[0]) if package.index else "the lock"
    listed: list[Any] = list(package.wheels or ())
    if package.sdist:
        listed.append(package.sdist)
    files = []
    all_hashes: set[str] = set()
    for item in listed:
        hashes = _hashes(item)
        all_hashes |= hashes
        file = DistFile(
            item.filename,
            _url(item, path),
            sha256=sha256_among(hashes),
            size=item.size,
            requires_python=str(package.requires_python) if package.requires_python else None,
            upload_time=item.upload_time,
            source=str(sources.get(item.filename, index)),
        )
        files.append(file)
    return files, frozenset(all_hashes)


def with_subdirectory(url: str, subdirectory: str | None) -> str:
    return f"{url}#subdirectory={subdirectory}" if subdirectory else url


def _url(item: Any, lock: Path) -> str:
    """Where a file or a repository is: at its `path` if that exists, or else at its `url`."""
    if item.path and (not item.url or os.path.exists(lock.parent / item.path)):
        return file_url(lock.parent / item.path)
    return item.url if "://" in item.url else urljoin(file_url(lock), item.url)


def _hashes(item: Any) -> frozenset[str]:
    strong = strong_hashes(f"{name}:{digest}" for name, digest in item.hashes.items())
    if not strong:
        raise ValueError(f"a file has only weak hashes ({', '.join(item.hashes)})")
    return strong


def sha256_among(hashes: Collection[str]) -> str | None:
    return next((pin.removeprefix("sha256:") for pin in hashes if pin.startswith("sha256:")), None)
