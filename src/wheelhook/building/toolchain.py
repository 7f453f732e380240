"""Equips a root for building: the device's headers, and this machine's compilers."""

from __future__ import annotations

import contextlib
import io
import itertools
import re
import zipfile
from collections.abc import Collection, Iterable

from wheelhook.building.failures import COMPILERS, missing_in
from wheelhook.devices.elf import read_binary
from wheelhook.model.device import Device
from wheelhook.model.errors import NoFitError
from wheelhook.model.events import Reporter
from wheelhook.systems.roots import DebianRoot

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
# Each takes a pass over Debian's list of files.
_MOST_LOOKUPS = 6
# How many packages one build may be given, one after each failure.
_MOST_ADDITIONS = 6
#: By PyPI's name, the Debian package of a program whose output doesn't depend on where it runs.
PROGRAMS = {"cmake": "cmake", "ninja": "ninja-build", "patchelf": "patchelf", "swig": "swig"}
_NATIVE = {*PROGRAMS.values(), "make", "git"}
_BINUTILS = ("ar", "as", "ld", "nm", "objcopy", "objdump", "ranlib", "readelf", "strip")
_DRIVERS = {"gcc": ("gcc", "cc"), "g++": ("g++", "c++"), "gfortran": ("gfortran",), "cpp": ("cpp",)}
_TOOLS_OF_BACKENDS = {
    r"meson": (COMPILERS, "ninja-build", "patchelf"),
    r"scikit.build|cmake": (COMPILERS, "cmake", "ninja-build"),
    r"cython|mypy|cffi|pybind11|nanobind|pythran": (COMPILERS,),
}

# Debian's start-up objects and static libraries are ARMv7. A shared library needs no more of them
# than this, and takes libgcc's routines from the board's own libgcc_s.
_ARMV6_START = """
#define OWN __attribute__((visibility("hidden"), weak))
extern int __cxa_atexit(void (*)(void *), void *, void *);
extern int __register_atfork(void (*)(void), void (*)(void), void (*)(void), void *);
extern void __cxa_finalize(void *);
OWN void *__dso_handle = &__dso_handle;
OWN int atexit(void (*function)(void)) {
    return __cxa_atexit((void (*)(void *))function, 0, __dso_handle);
}
OWN int pthread_atfork(void (*before)(void), void (*parent)(void), void (*child)(void)) {
    return __register_atfork(before, parent, child, __dso_handle);
}
__attribute__((destructor)) static void finalize(void) { __cxa_finalize(__dso_handle); }
"""
_ARMV6_FLAGS = "-marm -march=armv6kz+fp -mtune=arm1176jzf-s -mfpu=vfp"
_ARMV6_DRIVER = """#!/bin/sh
case " $* " in *" -shared "*)
    linking="-nostartfiles -shared-libgcc -Wl,/usr/local/lib/armv6-start.o"
esac
exec {compiler} "$@" {flags} $linking
"""


def tools_for(build_requirements: Iterable[str]) -> set[str]:
    """The packages that these backends would look for, and fetch or fail without."""
    text = " ".join(build_requirements).lower()
    found = [tools for pattern, tools in _TOOLS_OF_BACKENDS.items() if re.search(pattern, text)]
    return set().union(*found)


class Toolchain:
    """Adds build packages to a root, each of the architecture that serves best."""

    def __init__(self, root: DebianRoot, device: Device, reporter: Reporter) -> None:
        self.root, self._is_armv6, self._reporter = root, device.machine == "armv6l", reporter
        self.packages: set[str] = set()
        #: The packages that were added because a step failed without them.
        self.additions: list[str] = []
        root.files.link("/usr/bin/awk", "mawk")

    def add(self, packages: Collection[str]) -> None:
        """Add packages. The compilers come too, since a build that needs any is compiling."""
        wanted = self.packages.union(packages)
        if wanted == self.packages:
            return
        own = wanted - _NATIVE - {COMPILERS, "gfortran"}
        self.root.install({*own, "python3-dev", "libc6-dev", "pkg-config"})
        compilers = map(self._compiler_package, ["gcc", "g++", *(wanted & {"gfortran"})])
        self.root.install_tools({*compilers, "make", *(wanted & _NATIVE)})
        self.packages = wanted
        self._link_compilers()

    def add_what_is_missing(self, log: str) -> bool:
        """Add a package that a failed step's log shows to be missing. False if there is none."""
        if len(self.additions) >= _MOST_ADDITIONS:
            return False
        root = self.root
        for missing in itertools.islice(missing_in(log), _MOST_LOOKUPS):
            package = missing.package or root.contents.package_with(missing.paths) or missing.guess
            if not package or package in self.packages or root.files.has_package(package):
                continue
            self._reporter.step(f"Adding {package}, for {missing.name}", is_slow=True)
            with contextlib.suppress(NoFitError):  # it is another release's, or clashes
                self.add([package])
                self.additions.append(package)
                return True
        return False

    def linked_packages(self, wheel: str) -> tuple[str, ...]:
        """The packages of the libraries that a new wheel links, less every system's own."""
        sonames: set[str] = set()
        with zipfile.ZipFile(wheel) as archive:
            for member in archive.namelist():
                if ".so" in member:
                    with contextlib.suppress(ValueError):  # the verifier will say what is wrong
                        binary = read_binary(io.BytesIO(archive.read(member)))
                        sonames.update(binary.needed if binary else ())
        files, triplet = self.root.files, self.root.architecture.triplet
        packages = {files.package_with_library(soname, triplet) for soname in sonames}
        return tuple(sorted(name for name in packages if name and name not in _IN_EVERY_SYSTEM))

    def _compiler_package(self, driver: str) -> str:
        architecture = self.root.architecture
        if architecture == self.root.native:
            return driver
        return f"{driver}-{architecture.triplet.replace('_', '-')}"

    def _link_compilers(self) -> None:
        """Give the cross compilers the usual names, such as cc, so that any build uses them."""
        files, triplet = self.root.files, self.root.architecture.triplet
        for tool in _BINUTILS:
            files.link(f"/usr/local/bin/{tool}", f"/usr/bin/{triplet}-{tool}")
        for driver, names in _DRIVERS.items():
            compiler = f"/usr/bin/{triplet}-{driver}"
            if not files.has(compiler):
                continue
            for name in *names, f"{triplet}-{driver}":
                if self._is_armv6:
                    script = _ARMV6_DRIVER.format(compiler=compiler, flags=_ARMV6_FLAGS)
                    files.write(f"/usr/local/bin/{name}", script, executable=True)
                else:
                    files.link(f"/usr/local/bin/{name}", compiler)
        if self._is_armv6 and not files.has("/usr/local/lib/armv6-start.o"):
            files.write("/usr/local/lib/armv6-start.c", _ARMV6_START)
            compiling = ["cc", "-O2", "-fPIC", "-c", "/usr/local/lib/armv6-start.c", "-o"]
            failure = self.root.make_file("/usr/local/lib/armv6-start.o", compiling)
            if failure is not None:
                raise NoFitError(f"the compiler for ARMv6 doesn't work:\n{failure}")
