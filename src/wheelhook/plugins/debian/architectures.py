"""Debian's architectures, and the release that a device runs."""

from __future__ import annotations

import os
from typing import NamedTuple

from wheelhook.model.device import Device
from wheelhook.model.systems import SYSTEMS


class Architecture(NamedTuple):
    """A Debian architecture. `qemu` names its emulator, and `elf_machine` is its ELF number."""

    name: str
    triplet: str
    qemu: str
    bits: int
    elf_machine: int


ARMHF = Architecture("armhf", "arm-linux-gnueabihf", "arm", 32, 40)
ARM64 = Architecture("arm64", "aarch64-linux-gnu", "aarch64", 64, 183)
AMD64 = Architecture("amd64", "x86_64-linux-gnu", "x86_64", 64, 62)
_BY_MACHINE = {"armv6l": ARMHF, "armv7l": ARMHF, "armv8l": ARMHF, "aarch64": ARM64, "x86_64": AMD64}


def architecture_of(device: Device) -> Architecture | None:
    return _BY_MACHINE.get(device.machine) if device.hard_float else None


def kernels_architecture() -> Architecture | None:
    """The architecture whose programs this machine runs at full speed."""
    machine = os.uname().machine
    return None if machine == "armv6l" else _BY_MACHINE.get(machine)  # Debian's armhf is ARMv7


def why_not_debian(device: Device) -> str | None:
    """Why no Debian release has the device's system and Python, if none has."""
    system = SYSTEMS.get(device.os)
    if not system or device.libc != "glibc" or not architecture_of(device):
        return f"{device.name} doesn't run Debian or Raspberry Pi OS, for armhf, arm64 or amd64"
    python = system.python
    is_its_python = (
        device.implementation == "cpython" and device.python.release[:2] == python.release[:2]
    )
    if not is_its_python or device.abi not in ("", system.builder_abi):
        return (
            f"Debian {system.name} has CPython {python.major}.{python.minor}, "
            "which is not the device's Python"
        )
    return None
