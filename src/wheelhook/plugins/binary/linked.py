"""Judges a wheel by the system libraries that it links, which differ between releases."""

import re

from wheelhook.plugins.binary.contents import Code, bundled_names, names_a_machine
from wheelhook.plugins.debian import libraries as debian
from wheelhook.toolkit import SYSTEMS, Binary, Device, Verdict, Wheel, elf_machine, has_library

_TRIXIE = SYSTEMS["trixie"]


def used_binaries(code: Code, device: Device) -> list[Binary]:
    """The files that an import loads or, with none, those that may be loaded by hand."""
    by_hand = [binary for path, binary in code.optional.items() if not names_a_machine(path)]
    used = code.imported.values() or by_hand
    return [binary for binary in used if binary.machine == elf_machine(device.machine)]


def judge_dropped(wheel: Wheel, code: Code, device: Device) -> Verdict | None:
    """A verdict on the libraries that only other releases of Debian have."""
    dropped = [
        soname
        for soname in _sonames(wheel, code, device)
        if debian.lacks(device, soname) and not has_library(device, soname)
    ]
    # Of libraries that are loaded by hand, one that can load may be all that is used.
    has_another = not code.imported and any(
        set(dropped).isdisjoint(binary.needed) for binary in used_binaries(code, device)
    )
    if not dropped or has_another:
        return None
    message = f"needs {' and '.join(dropped)}, which Debian {device.os} doesn't have"
    return Verdict.needs_files("binary", message, *dropped)


def judge_time(wheel: Wheel, code: Code, device: Device) -> Verdict | None:
    """A warning of the libraries whose ABI changed when 32-bit systems took 64-bit time."""
    if not (device.is_32_bit_arm and _is_older_than_trixie(wheel)):
        return None
    packages = {debian.package_of(name, device) or "" for name in _sonames(wheel, code, device)}
    changed = sorted(package for package in packages if "t64" in package)
    if not changed:
        return None
    return Verdict.warn(
        "time64",
        f"it was built before 64-bit time changed the ABI of {', '.join(changed)}; "
        "if it misbehaves, take a newer version or build it",
    )


def _sonames(wheel: Wheel, code: Code, device: Device) -> list[str]:
    needed = {name for binary in used_binaries(code, device) for name in binary.needed}
    return sorted(needed - bundled_names(wheel))


def _is_older_than_trixie(wheel: Wheel) -> bool:
    file = wheel.file
    for system in SYSTEMS.values():
        if system.builder_abi == file.builder_abi:
            return system.glibc < _TRIXIE.glibc
    for platform in file.platforms:
        if found := re.match(r"manylinux(?:_2_(\d+)|\d)", platform):
            return int(found[1] or 0) < _TRIXIE.glibc.minor
    return False
