"""Writes lock entries as a hashed requirements file, or adds their hashes to one."""

from __future__ import annotations

import itertools
import os
import shlex
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from wheelhook.inputs.requirements_file import COMMENT, logical_lines
from wheelhook.lockfiles.entries import Locked
from wheelhook.model.device import Device
from wheelhook.model.errors import InputError
from wheelhook.model.grouping import grouped_by
from wheelhook.model.plan import apt_needs
from wheelhook.model.releases import DistFile, Role, Source
from wheelhook.model.requirements import Requirement, by_project
from wheelhook.model.settings import Settings
from wheelhook.model.urls import PYPI, index_above, index_name, is_local, local_path

APT_LINE = "# System libraries: sudo apt install "
HEADER = "# Locked by wheelhook (format 1) for "
_HEAD_STARTS = ("#", "-i", "--index-url")


def requirements_text(
    entries: Sequence[Locked],
    devices: Sequence[Device],
    options: Sequence[str],
    earlier: Sequence[Requirement],
) -> str:
    """A whole file. The hashes that `earlier` pinned for the same version stay."""
    lines = [HEADER + ", ".join(device.name for device in devices)]
    if apt := apt_needs(package for entry in entries for package in entry.packages.values()):
        lines.append(f"{APT_LINE}{' '.join(apt)}")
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
