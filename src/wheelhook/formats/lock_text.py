"""Merges the devices' plans into lock entries, and writes a pylock.toml or hashed requirements."""

from __future__ import annotations

import itertools
import json
import os
import shlex
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import tomli_w
from packaging.direct_url import DirectUrl

from wheelhook.devices.boards import board_in_name
from wheelhook.devices.system import System
from wheelhook.formats.pylock import FORMAT
from wheelhook.formats.requirements_file import COMMENT, logical_lines
from wheelhook.model.containers import grouped_by
from wheelhook.model.device import Device
from wheelhook.model.errors import InputError
from wheelhook.model.events import Reporter
from wheelhook.model.facts import BOARDS
from wheelhook.model.plan import Package, Plan, apt_needs
from wheelhook.model.releases import DistFile, Role, Source
from wheelhook.model.requirements import Requirement, by_project
from wheelhook.model.settings import Settings
from wheelhook.model.urls import PYPI, index_above, index_name, is_local, local_path
from wheelhook.model.wheel import BYTECODE_FORMAT, Shipped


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
    """One entry for each version that any device gets. Warns of devices that markers confuse."""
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
            clause, twins = _clause(device, others)
            clauses.add(clause)
            for twin in twins:
                pair = tuple(sorted([device.name, twin.name]))
                confused.setdefault(pair, set()).add(name)
        marker = _either(sorted(clauses)) if others else ""
        entries.append(Locked(packages, marker))
    for pair, names in sorted(confused.items()):
        reporter.warn(
            "lock",
            f"markers can't tell {' from '.join(pair)}, and they differ in "
            f"{', '.join(sorted(names))}: pip and uv need a lock for each. "
            "`wheelhook sync` tells them apart in a pylock.toml",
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
    """A marker that holds on `device` and on none of `others`, but for those returned."""
    keys = set()
    twins = []
    for other in others:
        key = _distinguishing_key(device, other)
        if key is None:
            twins.append(other)
        keys.add(key or "platform_machine")
    terms = [f'{key} == "{device.markers[key]}"' for key in sorted(keys - {"platform_machine"})]
    if "platform_machine" in keys:
        twins_machines = {twin.machine for twin in twins} - {device.machine}
        machines = _reported_machines(device) - twins_machines
        either = " or ".join(f'platform_machine == "{machine}"' for machine in sorted(machines))
        terms.insert(0, f"({either})" if terms and len(machines) > 1 else either)
    return " and ".join(terms), twins


def _either(clauses: list[str]) -> str:
    if len(clauses) == 1:
        return clauses[0]
    return " or ".join(f"({clause})" if " and " in clause else clause for clause in clauses)


def pylock_text(
    entries: Sequence[Locked],
    devices: Sequence[Device],
    folder: Path,
    bytecode: Sequence[Shipped] = (),
) -> str:
    """A whole lock. `folder` is where it will be kept: local paths are relative to it."""
    head: dict[str, Any] = {"lock-version": "1.0", "created-by": "wheelhook"}
    if not entries:
        head["packages"] = []
    apt = apt_needs(package for entry in entries for package in entry.packages.values())
    tool = {"format": FORMAT, "apt": apt, "devices": list(map(_device, devices))}
    by_wheel = grouped_by(lambda shipped: shipped.wheel, bytecode)
    packages = [_package_text(_package(entry, folder, by_wheel)) for entry in entries]
    return "\n".join([tomli_w.dumps(head), *packages, tomli_w.dumps({"tool": {"wheelhook": tool}})])


def _device(device: Device) -> dict[str, Any]:
    facts = device.to_json()
    del facts["kernel"]  # it changes with every update, and chooses no wheel
    # A lock must not go stale when a device gains a fact, so it has none that the name implies.
    if device.board in BOARDS:
        del facts["board"]
    if device.page_size == implied_page_size(device):
        del facts["page_size"]
    return {key: value for key, value in facts.items() if value not in (None, "")}


def implied_page_size(device: Device) -> int:
    """The page size that a lock's reader gives the device if the lock has none."""
    return replace(device, kernel="", board=board_in_name(device.name), page_size=0).page_size


def _package_text(package: dict[str, Any]) -> str:
    # Rendered as a table and then marked as an item, so that a short entry is never inline.
    return tomli_w.dumps({"packages": package}).replace("[packages]", "[[packages]]", 1)


def _package(entry: Locked, folder: Path, bytecode: dict[str, list[Shipped]]) -> dict[str, Any]:
    first = entry.first
    direct = DirectUrl.from_dict(first.direct_url) if first.direct_url else None
    table: dict[str, Any] = {"name": first.name}
    if not direct or direct.archive_info:  # source that can change has no fixed version
        table["version"] = str(first.version)
    if entry.marker:
        table["marker"] = entry.marker
    tool: dict[str, Any] = {
        "devices": {name: package.file.filename for name, package in entry.packages.items()}
    }
    if direct:
        table |= _direct(direct, folder)
    else:
        own = [package.file for package in entry.packages.values()]
        has_sdist = not all(file.is_wheel for file in own)
        others = [file for file in entry.other_files if file.is_wheel or not has_sdist]
        by_name = {file.filename: file for file in [*others, *own]}
        files = [by_name[filename] for filename in sorted(by_name)]
        table |= _listed(files, folder)
        tool["sources"] = {
            file.filename: "local" if file.source.startswith("/") else file.source for file in files
        }
    tool["apt"] = {name: package.apt for name, package in entry.packages.items() if package.apt}
    filenames = sorted(bytecode.keys() & tool["devices"].values())
    tool["bytecode"] = [_bytecode(item, folder) for name in filenames for item in bytecode[name]]
    return {**table, "tool": {"wheelhook": {key: value for key, value in tool.items() if value}}}


def _bytecode(shipped: Shipped, folder: Path) -> dict[str, Any]:
    path = os.path.relpath(shipped.path, folder)
    return {"format": BYTECODE_FORMAT, **shipped._asdict(), "path": path}


def _direct(direct: DirectUrl, folder: Path) -> dict[str, Any]:
    table: dict[str, Any] = _location(direct.url, folder)
    if vcs := direct.vcs_info:
        kind, table = "vcs", {"type": vcs.vcs, "url": direct.url}
        table |= {"requested-revision": vcs.requested_revision, "commit-id": vcs.commit_id}
    elif direct.dir_info:
        kind = "directory"
        table["editable"] = direct.dir_info.editable
    else:
        assert direct.archive_info
        kind = "archive"
        table["hashes"] = direct.archive_info.hashes
    table["subdirectory"] = direct.subdirectory
    return {kind: {key: value for key, value in table.items() if value is not None}}


def _listed(files: Sequence[DistFile], folder: Path) -> dict[str, Any]:
    wheels = [_file(file, folder) for file in files if file.is_wheel]
    tables: dict[str, Any] = {"wheels": wheels} if wheels else {}
    for file in files:
        if not file.is_wheel:
            tables["sdist"] = _file(file, folder)
    return tables


def _file(file: DistFile, folder: Path) -> dict[str, Any]:
    table: dict[str, Any] = {"name": file.filename, **_location(file.url, folder)}
    if file.size is not None:
        table["size"] = file.size
    return {**table, "hashes": {"sha256": file.sha256}}


def _location(url: str, folder: Path) -> dict[str, str]:
    return {"path": os.path.relpath(local_path(url), folder)} if is_local(url) else {"url": url}


APT_LINE = "# System libraries: "
HEADER = "# Locked by wheelhook (format 1) for "
_HEAD_STARTS = ("#", "-i", "--index-url")


def requirements_text(
    entries: Sequence[Locked],
    devices: Sequence[Device],
    options: Sequence[str],
    earlier: Sequence[Requirement],
    system_of: Callable[[Device], System],
) -> str:
    """A whole file. The hashes that `earlier` pinned for the same version stay."""
    lines = [HEADER + ", ".join(device.name for device in devices)]
    for alike in grouped_by(lambda device: system_of(device).name, devices).values():
        packages = (entry.packages.get(device.name) for entry in entries for device in alike)
        if needed := apt_needs(filter(None, packages)):
            lines.append(APT_LINE + system_of(alike[0]).install_command(needed))
    lines += options
    earlier_of = by_project(earlier)
    for entry in entries:
        own = earlier_of.get(entry.first.name, ())
        kept = {pin for pinned in own if _pins(pinned, entry) for pin in pinned.hashes}
        lines.append(_requirement(entry, _hashes(entry) | kept))
    return "\n".join(lines) + "\n"


def amended_text(
    text: str,
    requirements: Sequence[Requirement],
    entries: Sequence[Locked],
    options: Sequence[str],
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

    present = {line.text for line in logical_lines(text)}
    links = [line for line in options if line.startswith("--find-links") and line not in present]
    head = list(itertools.takewhile(lambda line: line.startswith(_HEAD_STARTS), lines))
    added = [_requirement(entry, _hashes(entry)) for entry in unplaced.values()]
    return "\n".join([*head, *links, *lines[len(head) :], *added]) + "\n"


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
            location = os.path.relpath(local_path(url), folder) if is_local(url) else url
            options.append(f"--find-links {shlex.quote(location)}")
    by_project = sorted({(file.name, page) for file, page in pages.items() if page})
    return options + [f"--find-links {page}" for _, page in by_project]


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
        line += f"#subdirectory={record['subdirectory']}"
    if entry.marker:
        line += f" ; {entry.marker}"
    return line + _hash_lines(hashes)


def _hash_lines(hashes: Iterable[str]) -> str:
    return "".join(f" \\\n    --hash={pin}" for pin in sorted(hashes))
