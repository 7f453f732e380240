"""Finds the devices that a session was given by name, by file or not at all."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from wheelhook.devices.boards import parse_device
from wheelhook.devices.image import on_board
from wheelhook.environment.location import Location, StrPath
from wheelhook.model.device import THIS_MACHINE, Device
from wheelhook.model.errors import InputError
from wheelhook.model.settings import Settings
from wheelhook.plugins.manager import Plugins
from wheelhook.store.text import read_text

DeviceLike = Device | StrPath


class DeviceFinder:
    """Turns names and files into devices, as a session's settings and location shape them."""

    def __init__(self, settings: Settings, plugins: Plugins, location: Location) -> None:
        self._settings, self._plugins, self._location = settings, plugins, location

    def find_all(self, names: Iterable[DeviceLike]) -> list[Device]:
        """The named devices. They are sorted, so that their order changes no lock."""
        found: dict[str, Device] = {}
        for device in map(self.find, names):
            if found.setdefault(device.name, device) != device:
                raise InputError(
                    f"two different devices are called {device.name}. Rename one in its file."
                )
        return [self._location.placed(found[name]) for name in sorted(found)]

    def find(self, named: DeviceLike, *, from_files: bool = True) -> Device:
        """The device that a name or a file stands for, with the session's Python and image."""
        if image := self._location.image:
            python = self._plugins.system(image, self._settings).python_version()
            image = image.with_python(python or image.python)
            if named == THIS_MACHINE:
                return image
        device = named if isinstance(named, Device) else self._look_up(os.fspath(named), from_files)
        if image:
            device = on_board(image, device)
        if self._location.given and self._location.given.root:
            device = replace(device, root=str(self._location.given.root))
        if self._settings.python_version:
            device = device.with_python(self._settings.python_version)
        return device

    def _look_up(self, name: str, from_files: bool) -> Device:
        if name == THIS_MACHINE:
            return self._plugins.recognised(self._location.interpreter, self._settings)
        catalogue = self._plugins.catalogue(self._settings)
        is_a_file = os.path.isfile(name) or name.lower().endswith(".json") or "/" in name
        if from_files and is_a_file and not catalogue.has_whole_device(name):
            return parse_device(read_text(Path(name)), name)
        return catalogue.device(name)
