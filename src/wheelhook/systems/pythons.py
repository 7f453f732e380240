"""Finds a Python that runs here at full speed, and writes another device's bytecode.

Bytecode depends on the version of Python, not on the CPU.
"""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from wheelhook.devices.probe import Interpreter, probe
from wheelhook.model.device import Device
from wheelhook.model.errors import InputError
from wheelhook.model.events import Reporter
from wheelhook.model.settings import Settings
from wheelhook.model.systems import SYSTEMS
from wheelhook.store.layout import Store
from wheelhook.systems.architectures import kernels_architecture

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
    from wheelhook.systems.archive import Archive
    from wheelhook.systems.rootfs import RootFileSystem, make_once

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
