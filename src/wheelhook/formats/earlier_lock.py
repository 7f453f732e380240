"""Reads the lock that is about to be replaced."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from wheelhook.formats.inputs import is_toml
from wheelhook.formats.lock_text import APT_LINE, HEADER, implied_page_size
from wheelhook.formats.pylock import Lock, parse_lock
from wheelhook.formats.requirements_file import Inputs, RequirementsReader
from wheelhook.model.containers import grouped_by
from wheelhook.model.device import Device
from wheelhook.model.errors import InputError
from wheelhook.model.releases import DistFile
from wheelhook.model.requirements import Requirement
from wheelhook.store.text import read_text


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
        if self.text and is_toml(path):
            if "lock-version" not in self.text:
                raise InputError(
                    f"{path} is not a lock, and would be overwritten. Name another output."
                )
            self.pylock = parse_lock(self.text, path)
        elif self.text:
            lines = _pinned_lines(self.text, path)
            self.standing_lines = [line for line in lines if self._is_kept(line.name)]
        entries = self.pylock.entries if self.pylock else ()
        self._entries = grouped_by(lambda entry: entry.requirement.name, entries)
        files = [file for entry in entries for file in entry.files]
        self._files = {(file.filename, file.source): file for file in files}

    def pins(self, device: Device, twin: Device | None) -> list[Requirement]:
        """The pins to keep for a device. `twin` is the lock's own device that it matches.

        A device that is new to the lock starts from the versions that all the others share.
        """
        if not self.pylock:
            return [line for line in self.standing_lines if line.applies(device)]
        return [
            entry.requirement
            for entry in self.pylock.entries
            if self._is_kept(entry.requirement.name)
            and (twin.name in entry.devices if twin else entry.requirement.marker is None)
        ]

    def apt_of(self, name: str, twin: Device | None) -> Collection[str]:
        """The Debian packages that it names for a project. A requirements file has one list."""
        if not (self.pylock and twin):
            lines = [line for line in (self.text or "").split("\n") if line.startswith(APT_LINE)]
            return " ".join(lines).split()  # the words of the commands do no harm
        own = self._entries.get(name, ())
        return [package for entry in own for package in entry.apt.get(twin.name, ())]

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


def _pinned_lines(text: str, path: Path) -> list[Requirement]:
    inputs = Inputs()
    RequirementsReader(inputs, lambda url: "", strict=False).parse(text, str(path))
    is_all_pinned = all(line.is_pinned or line.url for line in inputs.requirements)
    if not (text.startswith(HEADER) or is_all_pinned):
        raise InputError(
            f"{path} holds unpinned requirements, which would be lost. Name another output."
        )
    return inputs.requirements
