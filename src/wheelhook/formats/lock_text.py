"""Writes a pylock.toml or hashed requirements, and reads the lock that it will replace."""

from __future__ import annotations

import itertools
import json
import os
import re
import shlex
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import tomli_w
from packaging import pylock
from packaging.direct_url import DirectUrl
from packaging.markers import Marker
from packaging.utils import canonicalize_name
from packaging.version import Version

from wheelhook.devices.boards import board_in_name
from wheelhook.devices.system import System
from wheelhook.formats.inputs import is_toml
from wheelhook.formats.older_formats import requirements_as_format_1, without_goal
from wheelhook.formats.pylock import FORMAT, Lock, parse_lock
from wheelhook.formats.requirements_file import (
    COMMENT,
    LOCK_END,
    LOCK_START,
    MADE_UNDER,
    Inputs,
    RequirementsReader,
    logical_lines,
)
from wheelhook.model.containers import grouped_by
from wheelhook.model.device import Device
from wheelhook.model.errors import InputError
from wheelhook.model.events import Reporter
from wheelhook.model.facts import BOARDS
from wheelhook.model.names import project_and_version
from wheelhook.model.plan import Package, Plan, apt_needs
from wheelhook.model.pythons import StandalonePython
from wheelhook.model.releases import DIRECT, DistFile, Home, Role, Source
from wheelhook.model.requirements import NO_OVERRIDES, Overrides, Requirement, by_project
from wheelhook.model.settings import Choice, Settings
from wheelhook.model.urls import (
    PYPI,
    file_url,
    index_above,
    index_name,
    is_local,
    is_web,
    local_path,
)
from wheelhook.model.wheel import BYTECODE_FORMAT, Shipped
from wheelhook.store.text import read_text


class Locked(NamedTuple):
    """One version of one project. `packages` is by device name.

    `other_files` are those that another tool's lock had, for machines that aren't named.
    """

    packages: dict[str, Package]
    marker: str
    other_files: tuple[DistFile, ...] = ()

    @property
    def first(self) -> Package:
        return next(iter(self.packages.values()))


def merge_plans(plans: Sequence[Plan], reporter: Reporter) -> list[Locked]:
    """One entry for each version that any device gets. Warns if markers can't tell them apart."""
    groups: dict[tuple[str, object, str], dict[str, Package]] = {}
    for plan in plans:
        for package in plan.packages:
            key = (package.name, package.version, json.dumps(package.direct_url))
            groups.setdefault(key, {})[plan.device.name] = package
    devices = [plan.device for plan in plans]
    confused: dict[tuple[str, ...], set[str]] = {}
    entries = []
    for (name, _, _), packages in sorted(groups.items()):
        users = [device for device in devices if device.name in packages]
        others = [device for device in devices if device.name not in packages]
        clauses = set()
        for device in users:
            clause, lookalikes = _clause(device, others)
            clauses.add(clause)
            for other in lookalikes:
                pair = tuple(sorted([device.name, other.name]))
                confused.setdefault(pair, set()).add(name)
        marker = _either(sorted(clauses)) if others else ""
        entries.append(Locked(packages, marker))
    for pair, names in sorted(confused.items()):
        reporter.warn(
            "lock",
            f"markers can't tell {' from '.join(pair)}, and they differ in "
            f"{', '.join(sorted(names))}: pip and uv need a lock for each. "
            "`Session.sync()` tells them apart in a pylock.toml",
        )
    return entries


def _reported_machines(device: Device) -> set[str]:
    """The values that pip and uv may see for `platform_machine` on the device."""
    # They ask the kernel, and a 32-bit Pi 4 boots a 64-bit one.
    if device.machine == "armv7l" and device.arm_level == 8:
        return {"armv7l", "armv8l", "aarch64"}
    return {device.machine}


def _distinguishing_key(device: Device, other: Device) -> str | None:
    """The first marker variable that tells two devices apart, if any does."""
    if _reported_machines(device).isdisjoint(_reported_machines(other)):
        return "platform_machine"
    for key in "python_version", "implementation_name":
        if device.markers[key] != other.markers[key]:
            return key
    return None


def _clause(device: Device, others: Sequence[Device]) -> tuple[str, list[Device]]:
    """A marker that holds on `device` and not on `others`, and those that it can't rule out."""
    keys = set()
    lookalikes = []
    for other in others:
        key = _distinguishing_key(device, other)
        if key is None:
            lookalikes.append(other)
        keys.add(key or "platform_machine")
    terms = [f'{key} == "{device.markers[key]}"' for key in sorted(keys - {"platform_machine"})]
    if "platform_machine" in keys:
        their_machines = {other.machine for other in lookalikes} - {device.machine}
        machines = _reported_machines(device) - their_machines
        either = " or ".join(f'platform_machine == "{machine}"' for machine in sorted(machines))
        terms.insert(0, f"({either})" if terms and len(machines) > 1 else either)
    return " and ".join(terms), lookalikes


def _either(clauses: list[str]) -> str:
    if len(clauses) == 1:
        return clauses[0]
    return " or ".join(f"({clause})" if " and " in clause else clause for clause in clauses)


def pylock_text(
    entries: Sequence[Locked],
    devices: Sequence[Device],
    folder: Path,
    made_with: Mapping[str, Sequence[str]],
    bytecode: Sequence[Shipped] = (),
    pythons: Sequence[StandalonePython] = (),
) -> str:
    """The text of a pylock.toml. Local paths are relative to `folder`, where it will be kept."""
    apt = apt_needs(package for entry in entries for package in entry.packages.values())
    by_wheel = grouped_by(lambda shipped: shipped.wheel, bytecode)
    asked = {key: list(values) for key, values in made_with.items() if values}
    lock = pylock.Pylock(
        lock_version=Version("1.0"),
        created_by="wheelhook",
        packages=[_package(entry, folder, by_wheel) for entry in entries],
        tool={
            "wheelhook": {
                "format": FORMAT,
                "apt": apt,
                **({"pythons": list(map(_python, pythons))} if pythons else {}),
                "devices": list(map(_device, devices)),
                **({"asked": asked} if asked else {}),
            }
        },
    )
    try:
        lock.validate()
    except pylock.PylockValidationError as error:  # such as an sdist that is a .tar.bz2
        raise InputError(
            f"a pylock.toml can't hold these files: {error.message}. "
            "Lock to a requirements.txt instead."
        ) from None
    return tomli_w.dumps(lock.to_dict())


def _python(python: StandalonePython) -> dict[str, str]:
    return {
        "version": str(python.version),
        "platform": python.platform,
        "path": python.place_in_bundle,
        "sha256": python.sha256,
    }


def _device(device: Device) -> dict[str, Any]:
    facts = device.to_json()
    del facts["kernel"]  # it changes with every update, and chooses no wheel
    # Leave out what the name implies, so that a newer wheelhook with more facts writes the same.
    if device.board in BOARDS:
        del facts["board"]
    if device.page_size == implied_page_size(device):
        del facts["page_size"]
    return {key: value for key, value in facts.items() if value not in (None, "")}


def implied_page_size(device: Device) -> int:
    """The page size that a lock's reader gives the device if the lock has none."""
    return replace(device, kernel="", board=board_in_name(device.name), page_size=0).page_size


def _package(entry: Locked, folder: Path, bytecode: dict[str, list[Shipped]]) -> pylock.Package:
    first = entry.first
    direct = DirectUrl.from_dict(first.direct_url) if first.direct_url else None
    files = [] if direct else _files_of(entry)
    chosen = {device: package.file.filename for device, package in entry.packages.items()}
    archives = [item for name in sorted(set(chosen.values())) for item in bytecode.get(name, ())]
    tool = {
        "devices": chosen,
        "sources": {
            file.filename: "local" if file.source.startswith("/") else file.source for file in files
        },
        "homes": {
            file.filename: {**_location(file.index, folder), "role": file.role.value}
            for file in files
            if file.index and not Home.of(file).is_public
        },
        "apt": {device: package.apt for device, package in entry.packages.items() if package.apt},
        "bytecode": [_bytecode(archive, folder) for archive in archives],
    }
    wheels = [pylock.PackageWheel(**_file(file, folder)) for file in files if file.is_wheel]
    sdists = [pylock.PackageSdist(**_file(file, folder)) for file in files if not file.is_wheel]
    package = pylock.Package(
        name=canonicalize_name(first.name),
        # A folder or a repository can change, so it has no fixed version.
        version=None if direct and not direct.archive_info else first.version,
        marker=Marker(entry.marker) if entry.marker else None,
        wheels=wheels or None,
        sdist=sdists[-1] if sdists else None,
        tool={"wheelhook": {key: value for key, value in tool.items() if value}},
    )
    return _from_direct_url(package, direct, folder) if direct else package


def _files_of(entry: Locked) -> list[DistFile]:
    """The devices' files and those for other machines, by name. There can be only one sdist."""
    own = [package.file for package in entry.packages.values()]
    has_sdist = not all(file.is_wheel for file in own)
    others = [file for file in entry.other_files if file.is_wheel or not has_sdist]
    by_name = {file.filename: file for file in [*others, *own]}
    return [by_name[filename] for filename in sorted(by_name)]


def _bytecode(shipped: Shipped, folder: Path) -> dict[str, Any]:
    path = os.path.relpath(shipped.path, folder)
    return {"format": BYTECODE_FORMAT, **shipped._asdict(), "path": path}


def _from_direct_url(package: pylock.Package, direct: DirectUrl, folder: Path) -> pylock.Package:
    """The package, with the repository, the folder or the archive that it comes from."""
    if vcs := direct.vcs_info:
        repository = pylock.PackageVcs(
            type=vcs.vcs,
            url=direct.url,
            requested_revision=vcs.requested_revision,
            commit_id=vcs.commit_id,
            subdirectory=direct.subdirectory,
        )
        return replace(package, vcs=repository)
    place = {**_location(direct.url, folder), "subdirectory": direct.subdirectory}
    if direct.dir_info:
        directory = pylock.PackageDirectory(**place, editable=direct.dir_info.editable)
        return replace(package, directory=directory)
    assert direct.archive_info and direct.archive_info.hashes
    return replace(
        package, archive=pylock.PackageArchive(**place, hashes=direct.archive_info.hashes)
    )


def _file(file: DistFile, folder: Path) -> dict[str, Any]:
    """The fields that a wheel and an sdist share."""
    hashes = {"sha256": file.sha256}
    return {
        "name": file.filename,
        **_location(file.url, folder),
        "size": file.size,
        "hashes": hashes,
    }


def _location(url: str, folder: Path) -> dict[str, Any]:
    return {"path": os.path.relpath(local_path(url), folder)} if is_local(url) else {"url": url}


APT_LINE = "# System libraries: "
_HEAD_STARTS = ("#", "-i", "--index-url")


def requirements_text(
    entries: Sequence[Locked],
    devices: Sequence[Device],
    options: Sequence[str],
    earlier: Sequence[Requirement],
    system_of: Callable[[Device], System],
    overrides: Overrides,
) -> str:
    """The text of a hashed requirements file. It keeps `earlier`'s hashes for the same versions."""
    lines = [f"{LOCK_START}2) for {', '.join(device.name for device in devices)}"]
    for alike in grouped_by(lambda device: system_of(device).name, devices).values():
        packages = (entry.packages.get(device.name) for entry in entries for device in alike)
        if needed := apt_needs(filter(None, packages)):
            lines.append(APT_LINE + system_of(alike[0]).install_command(needed))
    lines += [*_made_under(overrides), *options]
    earlier_of = by_project(earlier)
    for entry in entries:
        own = earlier_of.get(entry.first.name, ())
        kept = {pin for pinned in own if _pins(pinned, entry) for pin in pinned.hashes}
        lines.append(_requirement(entry, _hashes(entry) | kept))
    return "\n".join([*lines, LOCK_END]) + "\n"


def _made_under(overrides: Overrides) -> list[str]:
    return [MADE_UNDER + json.dumps(overrides.to_record())] if overrides else []


def amended_text(
    text: str,
    requirements: Sequence[Requirement],
    entries: Sequence[Locked],
    options: Sequence[str],
    overrides: Overrides,
) -> str:
    """The user's own file, comments and all, with what the devices need added."""
    lines = text.removesuffix("\n").split("\n")
    by_line = {int(pinned.origin.rpartition(":")[2]): pinned for pinned in requirements}
    entries_of = grouped_by(lambda entry: entry.first.name, entries)
    unplaced = {id(entry): entry for entry in entries}
    for line in logical_lines(text):
        requirement = by_line.get(line.first)
        if not requirement:
            continue
        own = entries_of.get(requirement.name, ())
        matched = [entry for entry in own if _pins(requirement, entry)]
        for entry in matched:
            unplaced.pop(id(entry), None)
        new = {pin for entry in matched for pin in _hashes(entry)} - requirement.hashes
        if new:
            _append_hashes(lines, line.last - 1, new)
        elif requirement.name in overrides.names and not matched:
            lines[line.first - 1 : line.last] = map(
                "# {}".format, lines[line.first - 1 : line.last]
            )

    lines = [line for line in lines if not line.startswith(MADE_UNDER)]
    present = {line.text for line in logical_lines(text)}
    links = [line for line in options if line.startswith("--find-links") and line not in present]
    head = list(itertools.takewhile(lambda line: line.startswith(_HEAD_STARTS), lines))
    added = [_requirement(entry, _hashes(entry)) for entry in unplaced.values()]
    added += _made_under(overrides)
    end = lines.index(LOCK_END) if LOCK_END in lines[len(head) :] else len(lines)
    return "\n".join([*head, *links, *lines[len(head) : end], *added, *lines[end:]]) + "\n"


def _append_hashes(lines: list[str], last: int, hashes: set[str]) -> None:
    """Add to the requirement that ends at `lines[last]`, before its comment."""
    while not COMMENT.sub("", lines[last]).strip():
        last -= 1
    code = COMMENT.sub("", lines[last]).rstrip()
    comment = lines[last][len(code) :]
    lines[last] = code.rstrip("\\ ") + _hash_lines(hashes) + comment


def source_options(
    entries: Sequence[Locked], settings: Settings, sources: Mapping[str, Source], folder: Path
) -> list[str]:
    """The lines that let pip and uv find the same files. `sources` are by name."""
    packages = [package for entry in entries for package in entry.packages.values()]
    files = [package.file for package in packages if not package.direct_url]
    pages = {file: _links_page(file, sources) for file in files}
    options = []
    if settings.index_url != PYPI and not settings.no_index:
        options.append(f"--index-url {settings.index_url}")

    indexes = {file.source for file in files if not pages[file] and file.role is not Role.ADDITIVE}
    homes = dict(settings.package_index).values()
    for url in dict.fromkeys([*settings.extra_index_url, *settings.folder_index, *homes]):
        if index_name(url) in indexes:
            options.append(f"--extra-index-url {url}")

    used = {file.source for file in files}
    for url in settings.find_links:
        if index_name(url) in used:
            options.append(f"--find-links {_as_word(url, folder)}")
    by_project = sorted({(file.name, page) for file, page in pages.items() if page})
    return options + [f"--find-links {page}" for _, page in by_project]


def _as_word(url: str, folder: Path) -> str:
    """An address, or a path from `folder`, as pip, uv and wheelhook all read it."""
    path = os.path.relpath(local_path(url), folder) if is_local(url) else url
    # Quotes don't stop a comment or a variable, and only a whole `file:` address can escape them.
    return shlex.quote(url if re.search(r"[#$\\\r\n]", path) else path)


def _links_page(file: DistFile, sources: Mapping[str, Source]) -> str | None:
    if file.source in sources:
        return sources[file.source].links_page(file.name)
    # It is from a lock, and its source is not in use now.
    index = index_above(file.url, file.name)
    return f"{index}/{file.name}/" if index else None


def _pins(requirement: Requirement, entry: Locked) -> bool:
    """Whether a requirement on the entry's project is for this very version."""
    is_exact = requirement.is_pinned and requirement.allows(entry.first.version)
    return is_exact or requirement.url is not None


def _hashes(entry: Locked) -> set[str]:
    record = entry.first.direct_url
    if record is None:
        return {f"sha256:{package.file.sha256}" for package in entry.packages.values()}
    if "archive_info" not in record:
        raise InputError(
            f"{record['url']} is a folder or a repository, which has no hash. "
            "Lock to a pylock.toml."
        )
    return {f"sha256:{record['archive_info']['hashes']['sha256']}"}


def _requirement(entry: Locked, hashes: set[str]) -> str:
    first, record = entry.first, entry.first.direct_url
    line = f"{first.name} @ {record['url']}" if record else f"{first.name}=={first.version}"
    if record and "subdirectory" in record:
        line += f"#subdirectory={quote(record['subdirectory'])}"
    if entry.marker:
        line += f" ; {entry.marker}"
    return line + _hash_lines(hashes)


def _hash_lines(hashes: Iterable[str]) -> str:
    return "".join(f" \\\n    --hash={pin}" for pin in sorted(hashes))


class EarlierLock:
    """What a lock's path holds now, if anything. A file that is no lock is refused.

    Its pins are kept, unless `upgrade` is True or names them.
    """

    def __init__(self, path: Path, upgrade: bool | Collection[str]) -> None:
        self.path, self._upgrade = path, upgrade
        self.text = read_text(path) if path.exists() else None
        self.pylock: Lock | None = None
        #: The lines of a requirements file whose pins are kept.
        self.standing_lines: list[Requirement] = []
        self._lines: list[Requirement] = []
        self._choices: list[Choice] = []
        self.overrides = NO_OVERRIDES
        if self.text and path.name.lower() in ("uv.lock", "poetry.lock"):
            raise InputError(
                f"{path} is another tool's lock, and would be lost. Write to pylock.toml."
            )
        if self.text and is_toml(path):
            if "lock-version" not in self.text:
                raise InputError(
                    f"{path} is not a lock, and would be overwritten. Name another output."
                )
            self.pylock = parse_lock(self.text, path)
            self.overrides = self.pylock.overrides
        elif self.text:
            inputs = _pinned_inputs(self.text, path)
            self._lines, self._choices = inputs.requirements, inputs.choices
            self.overrides = inputs.overrides
            self.standing_lines = [line for line in self._lines if self._is_kept(line.name)]
        entries = self.pylock.entries if self.pylock else ()
        self._entries = grouped_by(lambda entry: entry.requirement.name, entries)
        files = [file for entry in entries for file in entry.files]
        self._files = {(file.filename, file.source): file for file in files}

    @property
    def devices(self) -> Sequence[Device | str]:
        """The devices that it was made for. A requirements file has only their names."""
        if self.pylock:
            return self.pylock.devices
        header = (self.text or "").partition("\n")[0]
        return header.partition(") for ")[2].split(", ") if header.startswith(LOCK_START) else ()

    @property
    def made_with(self) -> Mapping[str, Sequence[str]]:
        return self.pylock.made_with if self.pylock else {}

    @property
    def homes(self) -> dict[str, Home]:
        """By project, the source that it was locked from. See `sources` too."""
        files = [file for file in self._files.values() if file.source != DIRECT]
        homes = [(file.name, Home.of(file)) for file in files]
        # If one device's file is private, the project is.
        return dict(sorted(homes, key=lambda pair: not pair[1].is_public)) | self._in_folders()

    def _in_folders(self) -> dict[str, Home]:
        """A requirements file's pins that one of its own `find_links` folders has a file for."""
        homes = {}
        pins = by_project(self._lines)
        for choice in self._choices:
            folder = self.path.parent / str(choice.value)
            for path in folder.iterdir() if choice.key == "find_links" and folder.is_dir() else ():
                name, version = project_and_version(path.name) or ("", None)
                if version and any(line.allows(version) for line in pins.get(name, ())):
                    homes[name] = Home(os.path.abspath(folder), file_url(folder), Role.ADDITIVE)
        return homes

    def sources(self, settings: Settings) -> list[Choice]:
        """The sources that a requirements file names. Its main index yields to one that is set."""
        keys = {"extra_index_url", "find_links"}
        if settings.index_url == PYPI:
            keys.add("index_url")
        is_free = ":all:" in settings.change_source
        return [choice for choice in self._choices if choice.key in keys and not is_free]

    def archive_hashes(self, requirement: Requirement) -> frozenset[str]:
        """The hashes that it has for a file on the web, which mustn't change unnoticed."""
        url = (requirement.url or "").partition("#")[0]
        entries = [entry.requirement for own in self._entries.values() for entry in own]
        for line in [*entries, *self.standing_lines]:
            if (
                is_web(url)
                and (line.url or "").partition("#")[0] == url
                and self._is_kept(line.name)
            ):
                return line.hashes
        return frozenset()

    def differs_from(self, text: str, *, in_goal: bool = False) -> bool:
        """Whether `text` says something else. In a pylock.toml, layout doesn't count.

        Nor does a record of what was asked for, where it has none, unless `in_goal`.
        """
        if self.pylock and text != self.text:
            new = parse_lock(text, self.path).document
            return self.pylock.document not in ([new] if in_goal else [new, without_goal(new)])
        return self.text not in (text, requirements_as_format_1(text))

    def pins(self, device: Device, locked: Device | None) -> list[Requirement]:
        """The pins to keep for a device. `locked` is the lock's own device that it matches.

        A device that is new to the lock starts from the versions that all the others share.
        """
        if not self.pylock:
            return [line for line in self.standing_lines if line.applies(device)]
        return [
            entry.requirement
            for entry in self.pylock.entries
            if self._is_kept(entry.requirement.name)
            and (locked.name in entry.devices if locked else entry.requirement.marker is None)
        ]

    def apt_of(self, name: str, locked: Device | None) -> Collection[str]:
        """The system packages that it names for a project. A requirements file has one list."""
        if not (self.pylock and locked):
            lines = [line for line in (self.text or "").split("\n") if line.startswith(APT_LINE)]
            return " ".join(lines).split()  # the words of the commands do no harm
        own = self._entries.get(name, ())
        return [package for entry in own for package in entry.apt.get(locked.name, ())]

    def as_recorded(self, device: Device) -> Device:
        """The device to write down: without a page size, if the lock has it without one."""
        for recorded in self.pylock.devices if self.pylock else ():
            is_same = recorded == replace(device, kernel="")
            if is_same and recorded.page_size == implied_page_size(recorded):
                return recorded
        return device

    def namesake_of(self, file: DistFile) -> DistFile | None:
        """The file of the same name and source, if the lock has one and its pin is kept."""
        return self._files.get((file.filename, file.source)) if self._is_kept(file.name) else None

    def _is_kept(self, name: str) -> bool:
        if isinstance(self._upgrade, bool):
            return not self._upgrade
        return name not in self._upgrade


def _pinned_inputs(text: str, path: Path) -> Inputs:
    inputs = Inputs()
    RequirementsReader(inputs, lambda url: "", strict=False).parse(text, str(path))
    is_all_pinned = all(line.is_pinned or line.url for line in inputs.requirements)
    if not (text.startswith(LOCK_START) or is_all_pinned):
        raise InputError(
            f"{path} holds unpinned requirements, which would be lost. Name another output."
        )
    return inputs
