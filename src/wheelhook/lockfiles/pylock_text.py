"""Writes lock entries as PEP 751's pylock.toml."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import tomli_w
from packaging.direct_url import DirectUrl

from wheelhook.devices.boards import board_in_name
from wheelhook.inputs.pylock import FORMAT
from wheelhook.lockfiles.entries import Locked
from wheelhook.model.bytecode import BYTECODE_FORMAT, Shipped
from wheelhook.model.device import Device
from wheelhook.model.grouping import grouped_by
from wheelhook.model.plan import apt_needs
from wheelhook.model.releases import DistFile
from wheelhook.model.urls import is_local, local_path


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
