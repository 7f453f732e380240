"""A Debian system in a folder, made of hard links, and a Python in it that writes bytecode.

Bytecode depends on the version of Python, not on the CPU.
"""

from __future__ import annotations

import contextlib
import glob
import os
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from wheelhook.devices.probe import Interpreter, probe
from wheelhook.model.device import Device
from wheelhook.model.errors import InputError
from wheelhook.model.events import Reporter
from wheelhook.model.settings import Settings
from wheelhook.model.systems import SYSTEMS
from wheelhook.plugins.debian.architectures import kernels_architecture
from wheelhook.plugins.debian.archive import package_in
from wheelhook.store.cache import Store
from wheelhook.store.disk import flush_file_system, folder_lock, link_or_copy

# Since bookworm these are links into /usr, but older packages still install under them.
_MERGED = ("bin", "sbin", "lib", "lib64")
# The packages' own scripts would link these libraries one folder up, the later ones winning.
_ALTERNATIVES = (
    "blas",
    "lapack",
    "atlas",
    "openblas-serial",
    "openblas-openmp",
    "openblas-pthread",
)


class RootFileSystem:
    """A root file system that costs a fraction of a second, and can be thrown away.

    Its files are the cache's own, so a command in it must see them read-only.
    """

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self._trees: list[str] = []
        for name in _MERGED:
            os.makedirs(f"{folder}/usr/{name}")
            os.symlink(f"usr/{name}", f"{folder}/{name}")

    def add(self, trees: Iterable[str], *, replace: bool = False) -> None:
        """Link in the trees that it lacks. With `replace`, their files replace those there."""
        for tree in trees:
            if tree in self._trees:
                continue
            self._trees.append(tree)
            with os.scandir(tree) as entries:
                for entry in entries:
                    if entry.is_dir(follow_symlinks=False):
                        place = f"usr/{entry.name}" if entry.name in _MERGED else entry.name
                        _link_folder(entry.path, f"{self.folder}/{place}", replace)
        for alternative in _ALTERNATIVES:
            for library in glob.glob(f"usr/lib/*/{alternative}/lib*.so*", root_dir=self.folder):
                parent, _, name = library.rsplit("/", 2)
                self.link(f"/{parent}/{name}", f"{alternative}/{name}")

    def has(self, path: str) -> bool:
        return os.path.lexists(self.folder + path)

    def has_package(self, name: str) -> bool:
        return any(package_in(tree) == name for tree in self._trees)

    def write(self, path: str, text: str, *, executable: bool = False) -> None:
        place = Path(self.vacate(path))
        place.write_text(text)
        place.chmod(0o755 if executable else 0o644)

    def link(self, path: str, target: str) -> None:
        os.symlink(target, self.vacate(path))

    def package_with_library(self, soname: str, triplet: str) -> str | None:
        paths = f"usr/lib/{triplet}/{soname}", f"lib/{triplet}/{soname}"
        for tree in self._trees:
            if any(os.path.lexists(f"{tree}/{path}") for path in paths):
                return package_in(tree)
        return None

    def vacate(self, path: str) -> str:
        """Clear a path for a new file. Writing into the old one would change the cache."""
        place = self.folder + path
        os.makedirs(os.path.dirname(place), exist_ok=True)
        if os.path.lexists(place):
            os.unlink(place)
        return place


def _link_folder(source: str, target: str, replace: bool) -> None:
    try:
        os.mkdir(target)
    except FileExistsError:
        # A package's link may be absolute, and from outside the root would lead into this machine.
        if os.path.islink(target) or not os.path.isdir(target):
            os.unlink(target)
            os.mkdir(target)
    with os.scandir(source) as entries:
        for entry in entries:
            place = f"{target}/{entry.name}"
            if entry.is_dir(follow_symlinks=False):
                _link_folder(entry.path, place, replace)
                continue
            try:
                link_or_copy(entry.path, place)
            except FileExistsError:
                if replace and (os.path.islink(place) or not os.path.isdir(place)):
                    os.unlink(place)
                    link_or_copy(entry.path, place)


def make_once(folder: str, fill: Callable[[str], object]) -> None:
    """Have `fill` make a folder in the cache, whole or not at all, unless it is there."""
    if os.path.isdir(folder):
        return
    draft = f"{folder}.lock/draft"
    with folder_lock(f"{folder}.lock"):
        if not os.path.isdir(folder):
            shutil.rmtree(draft, ignore_errors=True)
            fill(draft)
            flush_file_system(draft)
            os.rename(draft, folder)


# Debian's Python starts through its own loader, since this machine's C library may be older.
_LAUNCHER = """#!/bin/sh
libraries="${{0%/*}}/usr/lib/{triplet}"
exec "$libraries/{loader}" --library-path "$libraries" "${{0%/*}}/usr/bin/python{minor}" "$@"
"""


def bytecode_python(
    device: Device, store: Store, settings: Settings, reporter: Reporter
) -> Interpreter | None:
    """A Python on this machine, or else Debian's if that is cached or may be fetched."""
    for command in _local_commands(device):
        with contextlib.suppress(InputError):  # a version manager's shim may have nothing behind it
            python = probe(command, store.probes)
            if python.cache_tag == cache_tag_of(device):
                return python
    return _debians_python(device, store, settings, reporter)


def cache_tag_of(device: Device) -> str:
    """What the device's Python puts in the names of bytecode files."""
    digits = device.python_minor.replace(".", "")
    return f"cpython-{digits}" if device.implementation == "cpython" else f"pypy{digits}"


def _local_commands(device: Device) -> Iterator[Path]:
    if sys.implementation.cache_tag == cache_tag_of(device):
        yield Path(sys.executable)
    for folder in filter(os.path.isabs, os.get_exec_path()):
        command = Path(folder, f"python{device.python_minor}")
        if os.access(command, os.X_OK):
            yield command


def _debians_python(
    device: Device, store: Store, settings: Settings, reporter: Reporter
) -> Interpreter | None:
    from wheelhook.plugins.debian.archive import Archive

    native, version = kernels_architecture(), device.python.release[:2]
    releases = [name for name, system in SYSTEMS.items() if system.python.release[:2] == version]
    if not (native and releases and device.implementation == "cpython"):
        return None
    archive = Archive(store.roots, releases[0], native.name, settings, reporter)
    command = Path(archive.folder, "python/python")
    if not (settings.fetch_python or command.exists()):
        return None

    def assemble(folder: str) -> None:
        files = RootFileSystem(folder)
        files.add(archive.trees(["python3"]))
        loader = min(Path(folder, "usr/lib", native.triplet).glob("ld-linux*")).name
        script = _LAUNCHER.format(triplet=native.triplet, loader=loader, minor=device.python_minor)
        files.write("/python", script, executable=True)

    make_once(str(command.parent), assemble)
    return probe(command, store.probes)
