"""Debian's architectures, and whether a device runs Debian or something that derives from it."""

from __future__ import annotations

import os
import re
from typing import NamedTuple

from wheelhook.model.device import Device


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
# For a device that has only the ID from its /etc/os-release, as in an earlier release's file.
_OTHER_SYSTEMS = re.compile(
    r"almalinux|alpine|amzn|arch|centos|fedora|gentoo|manjaro|opensuse|rhel|rocky|sles|void"
)


def architecture_of(device: Device) -> Architecture | None:
    return _BY_MACHINE.get(device.machine) if device.hard_float else None


def kernels_architecture() -> Architecture | None:
    """The architecture whose programs this machine runs at full speed."""
    machine = os.uname().machine
    return None if machine == "armv6l" else _BY_MACHINE.get(machine)  # Debian's armhf is ARMv7


def is_debian_like(device: Device) -> bool:
    """Whether it has apt and Debian's package names. One that doesn't say is taken to have them."""
    if device.libc != "glibc":
        return False
    if device.family in ("debian", "ubuntu"):
        return True
    # A derivative need not name its parent, so look at the files of one that was probed or mounted.
    if device.family and (device.evidence or device.root not in (None, "/")):
        return os.path.exists(f"{device.root}/etc/debian_version")
    return not device.family and not _OTHER_SYSTEMS.match(device.os)
