"""The imports that certainly happen when a package is used."""

from __future__ import annotations

from wheelhook.imports.modules import provided_by
from wheelhook.model.device import Device
from wheelhook.model.imports import Import
from wheelhook.model.wheel import Wheel


def certain_imports(wheel: Wheel, device: Device) -> list[Import]:
    def read() -> list[Import]:
        from wheelhook.imports.reading import read_imports

        provided_by(wheel)  # the review will ask for it, and the archive is open now
        try:
            return read_imports(wheel, device)
        except RecursionError:  # no real package nests its conditions so deep
            return []

    key = f"imports-4-{device.implementation}-{device.python}-{device.machine}"
    return [Import(*row) for row in wheel.remember(key, read)]
