"""The Debian root of one build, as toolchain plugins see it."""

from __future__ import annotations

import contextlib
import io
import zipfile
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path

from wheelhook.devices.elf import read_binary
from wheelhook.devices.machine import Command
from wheelhook.model.build import COMPILERS, Root
from wheelhook.plugins.debian.roots import DebianRoot

#: What every Debian system has, and no package bothers to depend on.
ESSENTIALS = (
    "bash",
    "coreutils",
    "diffutils",
    "findutils",
    "grep",
    "gzip",
    "mawk",
    "perl-base",
    "sed",
    "tar",
)
_IN_EVERY_SYSTEM = ("libc6", "libgcc-s1", "libgcc1", "libstdc++6", "zlib1g")
#: By PyPI's name, the Debian package of a program whose output doesn't depend on where it runs.
PROGRAMS = {"cmake": "cmake", "ninja": "ninja-build", "patchelf": "patchelf", "swig": "swig"}
_NATIVE = {*PROGRAMS.values(), "make", "git"}
_FROM_TOOLCHAINS = {COMPILERS, "gfortran"}


class BuildRoot(Root):
    """A started DebianRoot. `run` carries out a command as a step of the build."""

    def __init__(
        self, machine: DebianRoot, caches: str, work: Path, run: Callable[[Command], None]
    ) -> None:
        self._machine, self._caches, self._work, self._run = machine, caches, work, run
        self.triplet, self.native_triplet = machine.architecture.triplet, machine.native.triplet
        self.architecture = machine.architecture.name
        #: The folders from `cache`, which every later command can read.
        self.readable: list[str] = []
        self.link("/usr/bin/awk", "mawk")

    def add(self, packages: Collection[str]) -> None:
        """Add a recipe's packages, each of the architecture that serves best."""
        if libraries := set(packages) - _NATIVE - _FROM_TOOLCHAINS:
            self.install(libraries)
        if programs := _NATIVE.intersection(packages):
            self.install_tools(programs)

    def install(self, packages: Collection[str]) -> None:
        self._machine.install(packages)

    def install_tools(self, packages: Collection[str]) -> None:
        self._machine.install_tools(packages)

    def has(self, path: str) -> bool:
        return self._machine.files.has(path)

    def write(self, path: str, text: str, *, executable: bool = False) -> None:
        self._machine.files.write(path, text, executable=executable)

    def link(self, path: str, target: str) -> None:
        self._machine.files.link(path, target)

    def cache(self, name: str) -> Path:
        folder = Path(self._caches, name).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        self.readable.append(str(folder))
        return folder

    def run(
        self,
        arguments: Sequence[str],
        *,
        variables: Mapping[str, str] | None = None,
        writable: Sequence[Path] = (),
        network: bool = False,
    ) -> None:
        folders = list(map(str, writable))
        self._run(
            Command(arguments, str(self._work), variables or {}, (), folders, network=network)
        )

    def linked_packages(self, wheel: str) -> tuple[str, ...]:
        """The packages of the libraries that a new wheel links, less every system's own."""
        sonames: set[str] = set()
        with zipfile.ZipFile(wheel) as archive:
            for member in archive.namelist():
                if ".so" in member:
                    with contextlib.suppress(ValueError):  # the verifier will say what is wrong
                        binary = read_binary(io.BytesIO(archive.read(member)))
                        sonames.update(binary.needed if binary else ())
        files = self._machine.files
        packages = {files.package_with_library(soname, self.triplet) for soname in sonames}
        return tuple(sorted(name for name in packages if name and name not in _IN_EVERY_SYSTEM))
