"""A version of Python that the user asks for, and a standalone build of one."""

from __future__ import annotations

import os
import re
from typing import NamedTuple

from packaging.version import Version

from wheelhook.model.device import Device
from wheelhook.model.releases import DistFile

_REQUEST = re.compile(r"(?:c?python[@-]?)?(3\.\d{1,2}(?:\.\d{1,3})?)", re.ASCII | re.IGNORECASE)
#: Our names for the kinds of machine that python-build-standalone serves, with its own.
TRIPLES = {
    "aarch64-glibc": "aarch64-unknown-linux-gnu",
    "aarch64-musl": "aarch64-unknown-linux-musl",
    "armv7l-glibc": "armv7-unknown-linux-gnueabihf",
    "x86_64-glibc": "x86_64-unknown-linux-gnu",
    "x86_64-musl": "x86_64-unknown-linux-musl",
}


def requested_version(python: str | os.PathLike[str] | None) -> Version | None:
    """The version in "3.11", "3.11.9" or "python3.11". None for a path or any other command."""
    found = _REQUEST.fullmatch(os.fspath(python or "").strip())
    return Version(found[1]) if found and not os.path.exists(found[0]) else None


def is_within(version: Version, wanted: Version) -> bool:
    """Whether a Python's version is the wanted one, which may leave out its last number."""
    return version.release[: len(wanted.release)] == wanted.release


def has_python(device: Device, wanted: Version) -> bool:
    return is_within(device.python, wanted)


def on_python(device: Device, wanted: Version) -> Device:
    """The device with that version of Python, which may be the one that it has."""
    return device if has_python(device, wanted) else device.with_python(wanted)


def platform_of(device: Device) -> str:
    return f"{device.machine}-{device.libc}" + ("" if device.hard_float else "-softfloat")


class StandalonePython(NamedTuple):
    """One of python-build-standalone's archives. `platform` is a key of `TRIPLES`."""

    version: Version
    platform: str
    url: str
    sha256: str

    @property
    def file(self) -> DistFile:
        filename = f"cpython-{self.version}+{self.platform.replace('-', '.')}.tar.gz"
        return DistFile(filename, self.url, self.sha256)

    @property
    def folder_name(self) -> str:
        return f"cpython-{self.version}-{self.platform}-{self.sha256[:12]}"

    @property
    def place_in_bundle(self) -> str:
        return f"python/{self.file.filename}"

    def serves(self, device: Device, wanted: Version) -> bool:
        return self.platform == platform_of(device) and is_within(self.version, wanted)
