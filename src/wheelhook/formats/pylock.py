"""What a lock holds, how a pylock.toml (PEP 751) is read, and which entries a device takes."""

from __future__ import annotations

import contextlib
import itertools
import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple, cast
from urllib.parse import urljoin

from packaging import pylock
from packaging.markers import Environment
from packaging.specifiers import SpecifierSet
from packaging.utils import parse_wheel_filename
from packaging.version import Version

from wheelhook.devices.boards import device_from_json
from wheelhook.formats.requirements_file import CUT_SHORT, strong_hashes
from wheelhook.model.device import Device
from wheelhook.model.errors import InputError, NoFitError
from wheelhook.model.json_fields import required, required_list, typed
from wheelhook.model.names import is_sha256
from wheelhook.model.pythons import TRIPLES, StandalonePython, requested_version
from wheelhook.model.releases import DistFile, Role
from wheelhook.model.requirements import NO_OVERRIDES, Overrides, Requirement, check_numbers
from wheelhook.model.urls import file_url, index_name, split_login, without_variables
from wheelhook.model.wheel import BYTECODE_FORMAT, Shipped
from wheelhook.store.text import locate, parse_toml, table

FORMAT = 1


class Entry(NamedTuple):
    """One `[[packages]]` table: either `files`, or a path or URL in `requirement`.

    `devices` maps a device's name to the file chosen for it, and `apt` to the system packages that
    this file needs.
    """

    requirement: Requirement
    files: tuple[DistFile, ...] = ()
    devices: Mapping[str, str] = MappingProxyType({})
    apt: Mapping[str, tuple[str, ...]] = MappingProxyType({})
    #: The index that it was locked from, if the lock says.
    index_url: str = ""
    #: The names of its files, if the lock gives no addresses.
    bare_filenames: tuple[str, ...] = ()
    bytecode: tuple[Shipped, ...] = ()

    @property
    def filenames(self) -> list[str]:
        return [*self.bare_filenames, *(file.filename for file in self.files)]


class Lock(NamedTuple):
    """A parsed lock. `devices` is empty unless wheelhook wrote it.

    A pylock.toml has a `document`. uv's and Poetry's own locks have `walk` instead, which follows
    their dependencies for a device, some extras and some groups. `chosen_extras` and
    `chosen_groups` are those that the user asked for.
    """

    path: Path
    entries: tuple[Entry, ...]
    devices: tuple[Device, ...] = ()
    document: pylock.Pylock | None = None
    extras: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    default_groups: tuple[str, ...] = ()
    walk: Callable[[Device, Collection[str], Collection[str]], list[Entry]] | None = None
    chosen_extras: tuple[str, ...] = ()
    chosen_groups: tuple[str, ...] = ()
    #: The "extras", "groups", "constraints" and "python" that wheelhook made it with.
    made_with: Mapping[str, Sequence[str]] = MappingProxyType({})
    overrides: Overrides = NO_OVERRIDES
    #: The Pythons that a bundle carries.
    pythons: tuple[StandalonePython, ...] = ()

    @property
    def python(self) -> Version | None:
        """The version of Python that was asked for, if one was."""
        return requested_version("".join(self.made_with.get("python", ())))


def parse_lock(text: str, path: Path) -> Lock:
    """Parse and validate the lock at `path`. Raises an InputError that gives the line."""
    data = parse_toml(text, str(path))
    if "${" in text and data.get("created-by") != "wheelhook":  # an index may have written that
        data = parse_toml(without_variables(text), str(path))
    tool = table(data, "tool", "wheelhook")
    version = tool.get("format")
    if tool and version != FORMAT:
        advice = "Upgrade it." if isinstance(version, int) else "Write the lock again."
        raise InputError(
            f"{path} has lock format {version!r}; this wheelhook reads {FORMAT}. {advice}"
        )
    lines = origins(text, path, "[[packages]]")
    try:
        # Ours lists its devices last, so it is known to be whole even with no packages.
        lock = pylock.Pylock.from_dict({"packages": [], **data} if tool else data)
        check_numbers(str(lock.requires_python))
        entries = tuple(_entry(package, path, next(lines)) for package in lock.packages)
        devices = tuple(device_from_json(device, str(path)) for device in tool.get("devices", []))
        asked = table(tool, "asked")
        made_with = {key: required_list(asked, key, str) for key in asked}
        overrides = Overrides.from_record(made_with)
        pythons = tuple(_carried_python(item, path) for item in tool.get("pythons", []))
    except (pylock.PylockValidationError, ValueError, TypeError, AttributeError) as error:
        where = _where(error, text, path)
        raise InputError(f"{where}: not a valid lock: {error}. Write it again.") from None
    # The devices come after the packages.
    named = {name for entry in entries for name in entry.devices}
    is_whole = devices and named <= {device.name for device in devices}
    if lock.created_by == "wheelhook" and not is_whole:
        raise InputError(f"{path} {CUT_SHORT}")
    return Lock(
        path,
        entries,
        devices,
        lock,
        tuple(lock.extras or ()),
        tuple(lock.dependency_groups or ()),
        tuple(lock.default_groups or ()),
        made_with=made_with,
        overrides=overrides,
        pythons=pythons,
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
        files = [_with_home(file, table(tool, "homes", file.filename), path) for file in files]
    devices = {name: str(filename) for name, filename in table(tool, "devices").items()}
    apt = {name: tuple(map(str, packages)) for name, packages in table(tool, "apt").items()}
    bytecode = tuple(_bytecode_archives(tool.get("bytecode", []), path))
    return Entry(requirement, tuple(files), devices, apt, package.index or "", bytecode=bytecode)


def _with_home(file: DistFile, home: Mapping[str, Any], lock: Path) -> DistFile:
    """The file, with the address of its source if the lock has that."""
    if not home:
        return file
    address = typed(home, "url", str) or file_url(lock.parent / required(home, "path", str))
    return replace(file, index=address, role=Role(required(home, "role", str)))


def _bytecode_archives(listed: Any, lock: Path) -> Iterator[Shipped]:
    for item in listed:
        if item.get("format") != BYTECODE_FORMAT:
            continue  # bytecode only saves time, so a newer format is ignored
        shipped = Shipped(*(item.get(key) for key in Shipped._fields))
        is_valid = (
            isinstance(shipped.wheel, str)
            and re.fullmatch(r"bytecode/[\w.!+-]+\.zip", shipped.path)
            and is_sha256(shipped.sha256)
            and re.fullmatch(r"[\w-]+ [0-9a-f]{8}", f"{shipped.tag} {shipped.magic}")
        )
        if not is_valid:
            raise ValueError(f"the entry for the bytecode of {shipped.wheel} is malformed")
        yield shipped._replace(path=os.path.abspath(lock.parent / shipped.path))


def _carried_python(item: Any, lock: Path) -> StandalonePython:
    version, platform, path, sha256 = (
        required(item, key, str) for key in ("version", "platform", "path", "sha256")
    )
    python = StandalonePython(Version(version), platform, file_url(lock.parent / path), sha256)
    is_valid = requested_version(version) and platform in TRIPLES and is_sha256(sha256)
    if not (is_valid and path == python.place_in_bundle):
        raise ValueError(f"the entry for Python {version} is malformed")
    return python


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


def locked_device(lock: Lock, device: Device) -> Device | None:
    """The lock's device whose files this one takes: the same name, else the nearest that fits."""
    level = device.arm_level or 0
    fitting = [
        locked
        for locked in lock.devices
        if device.runs_wheels_of(locked) and (locked.arm_level or 0) <= level
    ]

    def nearness(locked: Device) -> tuple[object, ...]:
        return (
            locked.name == device.name,
            locked.page_size >= device.page_size,
            locked.arm_level or 0,
            locked.page_size == device.page_size,
            locked.libc_version,
            locked.python == device.python,
        )

    return max(fitting, key=nearness, default=None)


def entries_for(lock: Lock, device: Device) -> list[Entry]:
    """The entries that apply to the device.

    Markers can't tell a Pi 5 from a Pi 4, so a lock that lists this device has the answer itself.
    """
    extras, groups = lock.chosen_extras, lock.chosen_groups
    _check_known(lock, "extra", extras, [*lock.extras, ":all:"])
    _check_known(lock, "group", groups, [*lock.groups, *lock.default_groups])
    if own := locked_device(lock, device):
        return [_narrowed(entry, own.name) for entry in lock.entries if own.name in entry.devices]

    extras = lock.extras if ":all:" in extras else extras
    if not lock.walk:
        return _selected(lock, device, extras, [*lock.default_groups, *groups])
    chosen: dict[str, Entry] = {}
    for entry in lock.walk(device, extras, groups):
        line = entry.requirement
        if chosen.setdefault(line.name, entry) is not entry:
            raise InputError(
                f"{line.origin}: {line.name} is locked twice for {device}. "
                "Lock again with this `device`."
            )
    return list(chosen.values())


def _selected(
    lock: Lock, device: Device, extras: Collection[str], groups: Collection[str]
) -> list[Entry]:
    """The entries of a pylock.toml that PEP 751 selects for the device."""
    assert lock.document
    packages = lock.document.packages
    # `select` would also pick one wheel by its tags, or fail. Plugins choose among the files here,
    # so it is told that every tag fits.
    wheels = [wheel for package in packages for wheel in package.wheels or ()]
    tags = {tag for wheel in wheels for tag in parse_wheel_filename(wheel.filename)[3]}
    try:
        selection = lock.document.select(
            environment=cast("Environment", device.markers),
            tags=list(tags),
            extras=extras,
            dependency_groups=groups,
        )
        chosen = {id(package) for package, _ in selection}
    except pylock.PylockSelectError as error:
        raise NoFitError(
            f"{lock.path} is not for {device}. {error}. Lock again with this `device`."
        ) from None
    except (ValueError, KeyError) as error:
        raise InputError(f"{lock.path} has a marker that can't be evaluated: {error}") from None
    entries = zip(packages, lock.entries, strict=True)
    return [entry for package, entry in entries if id(package) in chosen]


def _check_known(lock: Lock, kind: str, asked: Sequence[str], known: Sequence[str]) -> None:
    if unknown := set(asked) - set(known):
        raise InputError(
            f"{lock.path} has no {kind} {min(unknown)}. Lock again with it, or leave it out."
        )


def _narrowed(entry: Entry, device: str) -> Entry:
    """The entry with only the file that was chosen for one of the lock's devices."""
    apt = entry.apt.get(device, ())
    files = tuple(
        replace(file, apt=apt) for file in entry.files if file.filename == entry.devices[device]
    )
    hashes = frozenset(f"sha256:{file.sha256}" for file in files if file.sha256)
    requirement = entry.requirement._replace(hashes=hashes or entry.requirement.hashes)
    return entry._replace(requirement=requirement, files=files)


# What reading TOML of the wrong shape can raise.
_MALFORMED = (LookupError, TypeError, ValueError, OverflowError, AttributeError, RecursionError)


@contextlib.contextmanager
def reading_lock(path: Path, tool: str) -> Iterator[None]:
    """Turn whatever reading a malformed uv.lock or poetry.lock raises into one clear error."""
    try:
        yield
    except _MALFORMED as error:
        what = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise InputError(f"{path} is not a valid lock: {what}. Run `{tool} lock` again.") from None


def pins_of(entries: Sequence[Entry]) -> list[Requirement]:
    """The requirements of entries that are known to apply."""
    return [entry.requirement._replace(marker=None) for entry in entries]
