"""Adds the device's wheels to a uv.lock that lacks them, or says what uv will build."""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from wheelhook.gateway.index.offers import Listings
from wheelhook.gateway.installers.addresses import read_exactly
from wheelhook.gateway.installers.command import WrappedCommand
from wheelhook.gateway.installers.private_index import PrivateIndex
from wheelhook.model.device import Device
from wheelhook.model.errors import WheelhookError
from wheelhook.model.releases import DistFile


class Gap(NamedTuple):
    """A locked package with no wheel for the device, and the `wheel` that an index has, if any."""

    label: str
    wheel: DistFile | None


def tell_of_builds(
    command: WrappedCommand, index: PrivateIndex, note: Callable[[str], object]
) -> None:
    """Say what uv is about to build from a lock that we may not add a wheel to."""
    is_sync = command.is_project_command and command.verb in ("sync", "run")
    if not is_sync or command.may_change_lock or command.line.has("--no-sync"):
        return
    lock = command.project.lock_file()
    if lock.is_file():
        for gap in _gaps_in(read_exactly(lock), lock, index.listings()):
            note(_why_uv_builds(gap, lock))


def _gaps_in(text: str, lock: Path, listings: Listings) -> Iterator[Gap]:
    """The gaps among all that the device could need and the project's venv lacks."""
    from wheelhook.formats.uv_lock import parse_uv_lock

    device = listings.mirror.device
    with contextlib.suppress(WheelhookError):  # uv says what is wrong with its own lock
        parsed = parse_uv_lock(text, lock)
        assert parsed.walk
        choices = [((), ()), *(([extra], ()) for extra in parsed.extras), ((), parsed.groups)]
        entries = [entry for asked in choices for entry in parsed.walk(device, *asked)]
        for entry in {entry.requirement: entry for entry in entries}.values():
            if not entry.files or any(_has_its_tags(file, device) for file in entry.files):
                continue
            name, version = entry.files[0].name, entry.files[0].version
            info = f".venv/lib/*/site-packages/{name.replace('-', '_')}-{version}.dist-info"
            if not any(lock.parent.glob(info)):
                wheel = _wheel_for(entry.files[0], entry.index_url, listings)
                yield Gap(f"{name} {version}", wheel)


def _has_its_tags(file: DistFile, device: Device) -> bool:
    fits_platform = not device.platforms.keys().isdisjoint(file.platforms)
    return fits_platform and not device.python_tags.keys().isdisjoint(file.python_tags)


def _wheel_for(locked: DistFile, index_url: str, listings: Listings) -> DistFile | None:
    with contextlib.suppress(WheelhookError):
        for offer in listings.offers(locked.name) or ():
            file = offer.file
            is_ours = file.is_wheel and file.sha256 and not offer.judged.rejected
            # A project that was locked from another index is not this one.
            is_same = listings.mirror.index_of(locked.name, file) == index_url.rstrip("/")
            if file.version == locked.version and is_ours and is_same:
                listings.metadata(offer)  # which inspects it
                return file
    return None


def with_wheels(text: str, lock: Path, listings: Listings, note: Callable[[str], object]) -> str:
    """The lock's text, with the wheels that fill its gaps."""
    for gap in _gaps_in(text, lock, listings):
        if gap.wheel:
            text = _with_wheel(text, gap.wheel)
            note(f"{lock.name} gains {gap.wheel.filename} from {gap.wheel.source}")
        else:
            note(_why_uv_builds(gap, lock))
    return text


def _why_uv_builds(gap: Gap, lock: Path) -> str:
    lack = f"{lock.name} has no wheel of {gap.label} for this device"
    cause = f"{lack}, so uv builds it if it is needed"
    if not gap.wheel:
        return f"{cause}; no index has one that fits"
    return (
        f"{cause}. {gap.wheel.source} has one, but the lock may not be changed. "
        "Run `wheelhook uv sync` once without --locked or --frozen"
    )


def _with_wheel(text: str, wheel: DistFile) -> str:
    line = f'    {{ url = {json.dumps(wheel.url)}, hash = "sha256:{wheel.sha256}" }},\n'
    start = f'[[package]]\nname = "{wheel.name}"\nversion = "{wheel.version}"\n'
    # A package's own keys end at the first blank line.
    found = re.search(rf"{re.escape(start)}(?:.+\n)*", text)
    if not found:
        return text
    keys = found[0]
    if "\nwheels = [\n" in keys:
        keys = keys.replace("\nwheels = [\n", f"\nwheels = [\n{line}")
    else:
        keys += f"wheels = [\n{line}]\n"
    return text[: found.start()] + keys + text[found.end() :]
