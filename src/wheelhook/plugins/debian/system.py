"""The `System` of Debian, Raspberry Pi OS, Ubuntu and their relatives.

Most runs only look up packages, so the code that runs apt is imported when it is needed.
"""

from __future__ import annotations

import contextlib
import functools
import re
import shlex
import shutil
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from packaging.version import Version

from wheelhook.devices.image import inside
from wheelhook.model.errors import InputError, NoFitError, SourceError
from wheelhook.model.events import Reporter
from wheelhook.plugins.debian import tables
from wheelhook.plugins.debian.architectures import architecture_of, is_debian_like
from wheelhook.store.cache import Store
from wheelhook.toolkit import (
    COMPILERS,
    SYSTEMS,
    Console,
    Device,
    DistFile,
    Settings,
    System,
    elf_machine,
    hookimpl,
    is_debian_package,
)

if TYPE_CHECKING:
    from wheelhook.devices.machine import Machine
    from wheelhook.devices.probe import Interpreter
    from wheelhook.model.pythons import StandalonePython

# Parts of the standard library that Debian packages apart. These names hold in every release.
_SPLIT_OFF = {
    "tkinter": "python3-tk",
    "_tkinter": "python3-tk",
    "turtle": "python3-tk",
    "idlelib": "idle",
    "ensurepip": "python3-venv",
}
_SPLIT_OFF_BEFORE_TRIXIE = {"distutils": "python3-distutils", "lib2to3": "python3-lib2to3"}
_TOOLS = {"cc": COMPILERS, "Python.h": "python3-dev", "pkg-config": "pkg-config"}
# These have a newer compiler than their `rustc`, for the sake of their web browsers.
_RELEASES_WITH_RUSTC_WEB = ("bullseye", "bookworm", "trixie")
_DPKG_ARCHITECTURES = {"arm": "armhf", "aarch64": "arm64", "x86_64": "amd64", "i686": "i386"}
_DPKG_FIELD = re.compile(r"(?m)^(Package|Status|Architecture|Version|Provides|Depends): (.*)")


@hookimpl
def wheelhook_system(device: Device, settings: Settings) -> System | None:
    return Debian(device, settings) if is_debian_like(device) else None


class Debian(System):
    """A relative of Debian gets the package names of the nearest release, but no root."""

    name, manager = "Debian", "apt"

    def __init__(self, device: Device, settings: Settings) -> None:
        super().__init__(device)
        self._settings = settings
        release = settings.os.get(device.os) or SYSTEMS.get(device.os)
        self._release = release if release and release.family == "debian" else None

    # Which package provides it

    def library_package(self, name: str) -> str | None:
        if name.endswith(".typelib"):
            return self._owner(name, "typelibs.txt")
        return tables.package_of(self._soname(name), self.device)

    def _soname(self, name: str) -> str:
        stem = name.removesuffix(".so").removeprefix("lib") if name.endswith(".so") else name
        return name if ".so." in name else tables.soname_of(stem, self.device) or ""

    def module_package(self, name: str) -> str | None:
        nearest = tables.nearest_release(self.device)
        release = self._release or SYSTEMS[nearest]
        if not release.has_python_of(self.device) or release.python < SYSTEMS[nearest].python:
            return None
        split_off = _SPLIT_OFF | ({} if nearest == "trixie" else _SPLIT_OFF_BEFORE_TRIXIE)
        if name not in split_off:
            return self._owner(name, "modules.txt")
        # Any other Python, such as pyenv's or Docker's, has a standard library of its own.
        return split_off[name] if self.device.python == release.python else None

    def projects_with(self, module: str) -> Sequence[str]:
        spelling = re.escape(module.replace("-", "_"))
        names = re.findall(rf"(?mi)^({spelling}) ", tables.text_of("modules.txt"))
        projects = f"projects-{tables.nearest_release(self.device)}.txt"
        packages = filter(None, (self._owner(name, "modules.txt") for name in names))
        rows = (
            row.split() for each in packages for row in tables.lines_with(f" {each} ", projects)
        )
        return [row[0] for row in rows if row[1].startswith("python3-")]

    def _owner(self, name: str, table: str) -> str | None:
        """The package of a module or a typelib. Disabling the plugin `debian` hides these."""
        if "debian" in self._settings.disable_plugin:
            return None
        return tables.owner_of(name, table, self.device)

    def tool_packages(self, tool: str) -> Sequence[str]:
        web = "-web" if self.device.os in _RELEASES_WITH_RUSTC_WEB else ""
        if tool == "cargo":
            return f"cargo{web}", f"rustc{web}"
        if tool == "rust-std":
            return (f"libstd-rust{web}-dev",)
        return (_TOOLS[tool],) if tool in _TOOLS else ()

    def file_package(self, patterns: Sequence[str], store: Store, reporter: Reporter) -> str | None:
        from wheelhook.plugins.debian.archive import Contents

        architecture = architecture_of(self.device)
        if not (self._release and architecture and shutil.which("apt-get")):
            return None
        contents = Contents(store.roots, self.device.os, architecture, self._settings, reporter)
        return contents.package_with(patterns)

    def listed_packages(self, file: DistFile) -> Sequence[str]:
        listed = self._in_this_release(file)
        return [package for package in listed if not tables.has_libraries_of(package, self.device)]

    def listed_package_with(self, soname: str, file: DistFile) -> str | None:
        return tables.package_among(soname, self.listed_packages(file))

    def _in_this_release(self, file: DistFile) -> Iterator[str]:
        for package in filter(is_debian_package, file.apt):
            renamed = tables.renamed_for(package, self.device)
            if not tables.lacks_package(self.device, renamed):
                yield renamed

    def lacks_library(self, soname: str) -> bool:
        return tables.lacks(self.device, soname)

    def library_functions(self, name: str, functions: Collection[str]) -> Collection[str]:
        return tables.functions_among(functions, self._soname(name), self.device)

    def gets_library_later(self, name: str) -> bool:
        return tables.comes_later(name, self.device)

    # What is installed

    @property
    def has_own_python(self) -> bool:
        return bool(self._release and self._release.has_python_of(self.device))

    def python_version(self) -> Version | None:
        minor = self.device.python_minor
        for fields in self._dpkg_status():
            found = re.match(rf"{re.escape(minor)}\.\d\d?", fields.get("Version", ""))
            if found and fields["Package"] == f"python{minor}":
                return Version(found[0])
        return None

    def missing(self, packages: Collection[str]) -> Sequence[str]:
        """A package counts under its own name, a virtual one, or the one with or without "t64"."""
        present: set[str] = set()
        for fields in self._installed() if packages else ():
            virtual = re.findall(r"(?:^|,)\s*([^\s,]+)", fields.get("Provides", ""))
            present.update(name.replace("t64", "") for name in [fields["Package"], *virtual])
        return sorted({name for name in packages if name.replace("t64", "") not in present})

    def dependents(self, package: str, folder: str) -> Sequence[str]:
        if not folder.endswith("/lib/python3/dist-packages"):
            return ()
        return sorted(
            fields["Package"]
            for fields in self._installed()
            if package in re.split(r"[\s,|:]+", fields.get("Depends", ""))
        )

    def _installed(self) -> Iterator[dict[str, str]]:
        """The packages that are installed for the device's architecture."""
        architectures = ("all", _DPKG_ARCHITECTURES.get(elf_machine(self.device.machine)))
        for fields in self._dpkg_status():
            is_installed = fields.get("Status", "").endswith(" installed")
            if is_installed and fields.get("Architecture") in architectures:
                yield fields

    def _dpkg_status(self) -> Iterator[dict[str, str]]:
        """The fields of each package that dpkg knows. There are none if the device is elsewhere."""
        if self.device.root is None:
            return
        try:
            path = inside(Path(self.device.root), "/var/lib/dpkg/status")
            stanzas = path.read_text(errors="replace").split("\n\n")
        except OSError:
            return
        for stanza in stanzas:
            if "Package" in (fields := dict(_DPKG_FIELD.findall(stanza))):
                yield fields

    # Installing

    def install_command(self, packages: Sequence[str]) -> str:
        return f"sudo apt install {' '.join(packages)}"

    def search_command(self, filename: str) -> str:
        return f"apt-file search {shlex.quote(filename)}"

    def install(self, packages: Sequence[str], console: Console) -> None:
        from wheelhook.plugins.debian.apt_get import install_packages

        install_packages(packages, console)

    # Where a build runs

    def why_no_root(self) -> str | None:
        from wheelhook.plugins.debian.emulation import find_emulation

        release, architecture = self._release, architecture_of(self.device)
        if not (release and architecture):
            return (
                f"{self.device.name} doesn't run Debian or Raspberry Pi OS, "
                "for armhf, arm64 or amd64"
            )
        if not (self.has_own_python or self._standalone_python):
            python = f"{release.python.major}.{release.python.minor}"
            return (
                f"Debian {release.name} has CPython {python}, which is not the device's Python, "
                "and no standalone build of that can be had"
            )
        return find_emulation(architecture).obstacle or None

    @functools.cached_property
    def _standalone_python(self) -> StandalonePython | None:
        """The Python for a root, where the device's is not the release's own."""
        from wheelhook.devices.standalone import StandalonePythons

        device, minor = self.device, self.device.python_minor
        is_plain = device.abi in ("", f"cp{minor.replace('.', '')}")
        if self.has_own_python or not (device.implementation == "cpython" and is_plain):
            return None
        pythons = StandalonePythons(self._settings, Store(self._settings.cache_dir), Reporter())
        with contextlib.suppress(InputError, NoFitError, SourceError):
            return pythons.find(device, Version(minor))
        return None

    def root(self, store: Store, reporter: Reporter, *, as_the_board: bool = False) -> Machine:
        from wheelhook.plugins.debian.roots import DebianRoot

        return DebianRoot(
            self.device,
            store,
            self._settings,
            reporter,
            as_the_board=as_the_board,
            standalone=self._standalone_python,
        )

    def bytecode_python(self, store: Store, reporter: Reporter) -> Interpreter | None:
        from wheelhook.plugins.debian.archive import debians_python

        if not self.has_own_python:
            return None
        return debians_python(self.device, store, self._settings, reporter)
