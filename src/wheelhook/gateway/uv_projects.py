"""Runs uv on a project without putting the gateway in its uv.lock, and adds the device's wheels.

uv takes a lock as up to date only if it names the indexes in use, and has no option for another
lock's path. So it is run in a folder of links to the project, where only the lock and the files
that uv edits are copies.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from wheelhook.formats.uv_lock import parse_uv_lock
from wheelhook.gateway.addresses import read_exactly, write_exactly
from wheelhook.gateway.arguments import Word
from wheelhook.gateway.command import WrappedCommand
from wheelhook.gateway.offers import Listings
from wheelhook.gateway.private_index import PrivateIndex
from wheelhook.model.device import Device
from wheelhook.model.errors import WheelhookError
from wheelhook.model.releases import DistFile
from wheelhook.store.disk import folder_lock, temporary_folder
from wheelhook.store.threads import uninterrupted

Translation = Callable[[str], str]


class Overlay:
    """A mirror of the file system under `top`, so that a path such as ../library still works.

    The folders on the way to each of `places` are real, and all else in them is a link.
    """

    def __init__(self, command: WrappedCommand, top: Path, places: Iterable[Path]) -> None:
        self._command, self._top = command, top
        folders = {folder for place in places for folder in (place, *place.parents)}
        for folder in sorted(folders):
            self.of(folder).mkdir()
            with contextlib.suppress(PermissionError):  # it may be passed through, but not listed
                for path in set(folder.iterdir()) - folders:
                    self.of(path).symlink_to(path)

    def of(self, path: Path) -> Path:
        """Where an absolute path lies in the overlay."""
        return self._top.joinpath(*path.parts[1:])

    @contextlib.contextmanager
    def editing(self, path: Path, to_copy: Translation, to_file: Translation) -> Iterator[None]:
        """Put a copy in place of a file, which need not exist. If it is changed, so is the file."""
        copy = self.of(path)
        copy.unlink(missing_ok=True)
        original = read_exactly(path) if path.is_file() else None
        if original is not None:
            copy.write_bytes(to_copy(original).encode(errors="surrogateescape"))
        try:
            yield
        finally:
            if copy.is_file():
                edited = to_file(read_exactly(copy)).replace(str(self._top), "")
                if edited != original:
                    with uninterrupted():
                        write_exactly(path, edited)

    def variables(self, outside: Mapping[str, str]) -> dict[str, str]:
        """The environment for uv, with the venv and the caches kept out of the overlay."""
        root = self._command.project.workspace_root()
        venv = root / (outside.get("UV_PROJECT_ENVIRONMENT") or ".venv")
        own = {"UV_PROJECT_ENVIRONMENT": str(venv), "PWD": str(self.of(Path.cwd()))}
        for name in "UV_CACHE_DIR", "UV_PYTHON_INSTALL_DIR":
            if outside.get(name):
                own[name] = str(self._command.folder / outside[name])
        for name in "UV_PROJECT", "UV_WORKING_DIR":
            if os.path.isabs(outside.get(name, "")):
                own[name] = str(self.of(Path(outside[name]).resolve()))
        return {**outside, **own}

    def moved(self, word: Word) -> Word:
        """The word, with a project's path pointing into the overlay and a cache's out of it."""
        command = self._command
        given = command.folder / word.value
        match word.flag:
            case "--cache-dir":
                path = given
            case "--directory":
                path = self.of(command.folder.resolve())
            case "--project":
                path = self.of(command.project.folder.resolve())
            case "--script":
                path = self.of(given.parent.resolve() / given.name)
            case _:
                return word
        return word.with_value(str(path))


@contextlib.contextmanager
def overlay_of(
    command: WrappedCommand, to_gateway: Translation, to_real: Translation
) -> Iterator[Overlay]:
    """An overlay of the command's project.

    Its lock has been through `to_gateway`, and what uv changes there comes back through `to_real`.
    """
    project = command.project
    lock, script = project.lock_file(), project.script()
    places = [Path.cwd(), command.folder.resolve(), project.folder.resolve(), lock.parent]
    with contextlib.ExitStack() as stack:
        # uv's own lock goes by the project's path, which differs in every overlay.
        stack.enter_context(folder_lock(str(lock.parent)))
        top = stack.enter_context(temporary_folder()).resolve() / "overlay"
        overlay = Overlay(command, top, filter(Path.is_dir, places))
        stack.enter_context(overlay.editing(lock, to_gateway, to_real))
        for path in [script] if script else project.pyprojects()[:1]:
            stack.enter_context(overlay.editing(path, str, to_real))
        yield overlay


class MissingWheel(NamedTuple):
    """A locked package with no wheel for the device, and the `wheel` that an index has, if any."""

    label: str
    wheel: DistFile | None


def note_uv_builds(
    command: WrappedCommand, index: PrivateIndex, note: Callable[[str], object]
) -> None:
    """Say what uv is about to build from a lock that we may not add a wheel to."""
    is_sync = command.is_project_command and command.verb in ("sync", "run")
    if not is_sync or command.may_change_lock or command.line.has("--no-sync"):
        return
    lock = command.project.lock_file()
    if lock.is_file():
        for missing in _missing_wheels(read_exactly(lock), lock, index.listings()):
            note(_why_uv_builds(missing, lock))


def _missing_wheels(text: str, lock: Path, listings: Listings) -> Iterator[MissingWheel]:
    """The locked packages that the device may need, has no wheel of, and hasn't installed."""
    device = listings.mirror.device
    with contextlib.suppress(WheelhookError):  # uv says what is wrong with its own lock
        parsed = parse_uv_lock(text, lock)
        assert parsed.walk
        choices = [((), ()), *(([extra], ()) for extra in parsed.extras), ((), parsed.groups)]
        entries = [entry for asked in choices for entry in parsed.walk(device, *asked)]
        for entry in {entry.requirement: entry for entry in entries}.values():
            if not entry.files or any(_tags_fit(file, device) for file in entry.files):
                continue
            name, version = entry.files[0].name, entry.files[0].version
            info = f".venv/lib/*/site-packages/{name.replace('-', '_')}-{version}.dist-info"
            if not any(lock.parent.glob(info)):
                wheel = _wheel_for(entry.files[0], entry.index_url, listings)
                yield MissingWheel(f"{name} {version}", wheel)


def _tags_fit(file: DistFile, device: Device) -> bool:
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
    """The lock's text, with the device's missing wheels added where an index has them."""
    for missing in _missing_wheels(text, lock, listings):
        if missing.wheel:
            text = _with_wheel(text, missing.wheel)
            note(f"{lock.name} gains {missing.wheel.filename} from {missing.wheel.source}")
        else:
            note(_why_uv_builds(missing, lock))
    return text


def _why_uv_builds(missing: MissingWheel, lock: Path) -> str:
    lack = f"{lock.name} has no wheel of {missing.label} for this device"
    cause = f"{lack}, so uv builds it if it is needed"
    if not missing.wheel:
        return f"{cause}; no index has one that fits"
    return (
        f"{cause}. {missing.wheel.source} has one, but the lock may not be changed. "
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
