"""A device's operating system: its packages, and the libraries that it has already."""

from __future__ import annotations

import contextlib
import functools
import glob
import os
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Protocol

from packaging.version import Version

from wheelhook.devices import elf
from wheelhook.devices.probe import Interpreter, local_python
from wheelhook.model.device import Device
from wheelhook.model.errors import (
    InputError,
    InstallError,
    NoFitError,
    SourceError,
    VerificationError,
)
from wheelhook.model.events import Event, Reporter
from wheelhook.model.facts import OS_RELEASES
from wheelhook.model.releases import DistFile
from wheelhook.model.settings import Settings
from wheelhook.model.text import one_line
from wheelhook.model.verdict import Verdict
from wheelhook.store.cache import Store

if TYPE_CHECKING:
    from wheelhook.devices.machine import Machine


class Console(Protocol):
    """The user's terminal, while system packages are being installed."""

    #: Whether the user may be asked for a password.
    may_ask: bool

    def note(self, message: str) -> None:
        """Tell the user something."""

    def show_event(self, event: Event) -> None:
        """Show progress, or a detail."""

    def paused(self) -> contextlib.AbstractContextManager[None]:
        """Leave the terminal to another program, for the length of the block."""


class System:
    """A device's system packages: what provides what, what is missing, and how it is installed.

    A plugin subclasses it, and overrides what it knows. As it stands it is the system of a device
    that no plugin has claimed, which names no package and no package manager.
    """

    #: The distribution, such as "Debian", and its package manager, such as "apt".
    name = ""
    manager = "the system"

    def __init__(self, device: Device) -> None:
        self.device = device

    # Which package provides it

    def library_package(self, name: str) -> str | None:
        """The package of a library: "libzbar.so.0", "zbar" or "Gtk-3.0.typelib"."""
        return None

    def module_package(self, name: str) -> str | None:
        """The package of a Python module, if the device's Python can use that."""
        return None

    def projects_with(self, module: str) -> Sequence[str]:
        """The projects that have a module of this name, in any letter case: "pil" is pillow's."""
        return ()

    def tool_packages(self, tool: str) -> Sequence[str]:
        """The packages of what a build needs: "cc", "Python.h", "pkg-config" or "cargo"."""
        return ()

    def file_package(self, patterns: Sequence[str], store: Store, reporter: Reporter) -> str | None:
        """The package with a file, as in `Build.package_with`. It may download an index."""
        return None

    def listed_packages(self, file: DistFile) -> Sequence[str]:
        """What the device needs of the packages that piwheels lists, under Debian's names."""
        return ()

    def listed_package_with(self, soname: str, file: DistFile) -> str | None:
        """The one of `listed_packages` that has a library."""
        return None

    def lacks_library(self, soname: str) -> bool:
        """Whether this release is known not to have a library that other releases have."""
        return False

    def library_functions(self, name: str, functions: Collection[str]) -> Collection[str]:
        """Those of `functions` that the release's library has, or none if that isn't known."""
        return ()

    def gets_library_later(self, name: str) -> bool:
        """Whether a library, by pkg-config's name for it, came only in a later release."""
        return False

    # What is installed

    @property
    def has_own_python(self) -> bool:
        """Whether the device's Python is the one that the system's Python packages are for."""
        release = OS_RELEASES.get(self.device.os)
        return bool(release and release.has_python_of(self.device))

    def python_version(self) -> Version | None:
        """The exact version of the Python in a mounted image, which can't be run and asked."""
        return None

    def missing(self, packages: Collection[str]) -> Sequence[str]:
        """Those that the device lacks. That is all of them, unless its `root` is here to read."""
        return sorted(set(packages))

    def dependents(self, package: str, folder: str) -> Sequence[str]:
        """The installed packages that depend on one, if its modules are those in `folder`."""
        return ()

    # Installing

    def install_command(self, packages: Sequence[str]) -> str:
        """The command that the user is told to run on the device."""
        return f"install {' '.join(packages)} with the system's package manager"

    def search_command(self, filename: str) -> str | None:
        """A command that finds the package with a file."""
        return None

    def install(self, packages: Sequence[str], console: Console) -> None:
        """Install packages on this machine, which the user has asked for, or raise InstallError."""
        raise InstallError(
            "`install_apt` can't install packages on this system. "
            f"Do so yourself: {self.install_command(packages)}"
        )

    # Where a build runs, when it can't run on the device

    def why_no_root(self) -> str | None:
        """Why this machine can't make a root for the device, with any cure; None if it can."""
        return f"no plugin can make a root for {self.device.name}, as one does for Debian"

    def root(self, store: Store, reporter: Reporter, *, as_the_board: bool = False) -> Machine:
        """A throw-away copy of the device's OS. With `as_the_board`, it emulates that exactly."""
        raise NoFitError(f"{self.why_no_root()}.")

    def bytecode_python(self, store: Store, reporter: Reporter) -> Interpreter | None:
        """The release's Python for this machine's CPU, if that is cached or may be fetched."""
        return None


def find_bytecode_python(
    device: Device,
    system_of: Callable[[Device], System],
    store: Store,
    settings: Settings,
    reporter: Reporter,
) -> Interpreter | None:
    """A Python that writes the device's bytecode: this machine's, a release's or a standalone one.

    Bytecode depends only on the version of Python, so the release need not be the device's.
    It only saves time, so a Python that can't be fetched is no failure.
    """
    if python := local_python(device, store.probes):
        return python
    plain = replace(device, abi="", root=None)
    others = [
        replace(plain, os=release.name, libc=release.libc)
        for release in OS_RELEASES.values()
        if release.has_python_of(plain)
    ]
    ways = [
        functools.partial(system_of(other).bytecode_python, store, reporter)
        for other in dict.fromkeys([plain, *others])
    ]
    if device.implementation == "cpython":
        from wheelhook.devices.standalone import StandalonePythons

        standalone = StandalonePythons(settings, store, reporter)
        ways.append(functools.partial(standalone.for_this_machine, device.python_minor))
    failure = ""
    for way in ways:
        try:
            if python := way():
                return python
        except (InputError, InstallError, NoFitError, SourceError, VerificationError) as error:
            failure = one_line(str(error))
    if failure:
        message = f"no Python {device.python_minor} could be fetched to write bytecode: {failure}"
        reporter.tell(Verdict.note("bytecode", message))
    return None


def has_library(device: Device, soname: str) -> bool:
    """Whether the device's loader would find the library. False if the device is elsewhere."""
    return any(library_files(device, soname))


def library_files(device: Device, soname: str) -> Iterator[str]:
    """The device's copies of a library. There are none if the device is elsewhere.

    A name such as "libzbar.so.*" stands for any version.
    """
    if device.root is None or "/" in soname:
        return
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
    paths = [f"{folder}/{soname}" for folder in folders if folder]
    if soname.endswith(".so.*"):
        paths = [found for path in paths for found in glob.glob(glob.escape(path[:-1]) + "*")]
    yield from (path for path in paths if _is_for(device, path))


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
