"""What a device already has, when its files are on this machine: libraries and Debian packages."""

import contextlib
import glob
import os
import re
from collections.abc import Iterable, Iterator

from wheelhook.devices import elf
from wheelhook.model.device import Device

_DEBIAN_ARCHITECTURES = {"arm": "armhf", "aarch64": "arm64", "x86_64": "amd64", "i686": "i386"}
_DPKG_FIELD = re.compile(r"^(Package|Status|Architecture|Provides|Depends): (.*)", re.MULTILINE)


def has_library(device: Device, soname: str) -> bool:
    """Whether the device's loader would find the library. False if the device is elsewhere."""
    if device.root is None or "/" in soname:
        return False
    root = device.root.rstrip("/")
    folders = [] if root else os.environ.get("LD_LIBRARY_PATH", "").split(":")
    for prefix in "/lib", "/usr/lib", "/usr/local/lib":
        folders += [
            root + prefix,
            f"{root}{prefix}64",
            *glob.glob(f"{glob.escape(root)}{prefix}/*-linux-*"),
        ]
    for configuration in glob.glob(f"{glob.escape(root)}/etc/ld.so.conf.d/*.conf"):
        with contextlib.suppress(OSError), open(configuration, errors="replace") as lines:
            folders += [root + line.strip() for line in lines if line.startswith("/")]
    return any(_is_for(device, f"{folder}/{soname}") for folder in folders if folder)


def has_typelib(device: Device, filename: str) -> bool:
    """Whether PyGObject would find it. False if the device is elsewhere."""
    if device.root is None:
        return False
    pattern = f"girepository-1.0/{glob.escape(filename)}"
    folders = "usr/lib", "usr/lib/*", "usr/local/lib", "usr/local/lib/*"
    return any(glob.glob(f"{folder}/{pattern}", root_dir=device.root) for folder in folders)


def _is_for(device: Device, path: str) -> bool:
    header = elf.header_of(path)
    return header is not None and header.machine == elf.elf_machine(device.machine)


def missing_packages(device: Device, packages: Iterable[str]) -> tuple[str, ...]:
    """The Debian packages that the device lacks, under their own name or its `t64` twin."""
    wanted = sorted(set(packages))
    if not wanted or device.root is None:
        return tuple(wanted)
    present = {_without_t64(name) for name in _installed_packages(device)}
    return tuple(name for name in wanted if _without_t64(name) not in present)


def _without_t64(name: str) -> str:
    return name.replace("t64", "")


def dependent_packages(device: Device, package: str) -> list[str]:
    """The installed Debian packages that depend on one."""
    return sorted(
        fields["Package"]
        for fields in _dpkg_entries(device)
        if package in re.split(r"[\s,|:]+", fields.get("Depends", ""))
    )


def _installed_packages(device: Device) -> set[str]:
    """The names that dpkg counts as installed, virtual ones included."""
    names = set()
    for fields in _dpkg_entries(device):
        names.add(fields["Package"])
        names.update(re.findall(r"(?:^|,)\s*([^\s,]+)", fields.get("Provides", "")))
    return names


def _dpkg_entries(device: Device) -> Iterator[dict[str, str]]:
    """The packages that are installed for the device's architecture."""
    try:
        with open(f"{device.root}/var/lib/dpkg/status", errors="replace") as status:
            stanzas = status.read().split("\n\n")
    except OSError:
        return
    architectures = ("all", _DEBIAN_ARCHITECTURES.get(elf.elf_machine(device.machine)))
    for stanza in stanzas:
        fields = dict(_DPKG_FIELD.findall(stanza))
        is_installed = "Package" in fields and fields.get("Status", "").endswith(" installed")
        if is_installed and fields.get("Architecture") in architectures:
            yield fields
