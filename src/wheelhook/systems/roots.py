"""The device's own Debian release, assembled in a folder, as a Machine."""

from __future__ import annotations

import contextlib
import functools
import io
import os
import re
import shutil
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from wheelhook.devices.probe import Interpreter
from wheelhook.disk.workers import affordable_workers
from wheelhook.model.device import Device
from wheelhook.model.environment import Environment
from wheelhook.model.errors import NoFitError
from wheelhook.model.events import Reporter
from wheelhook.model.settings import Settings
from wheelhook.store.layout import Store
from wheelhook.systems.apt_sources import added_sources, cache_name
from wheelhook.systems.architectures import (
    AMD64,
    ARM64,
    ARMHF,
    architecture_of,
    kernels_architecture,
    why_not_debian,
)
from wheelhook.systems.archive import Archive, package_in
from wheelhook.systems.commands import BUILD_FOLDER, Command, Output, execute
from wheelhook.systems.contents import Contents
from wheelhook.systems.emulation import Method, binfmt_rule, enter_command, find_emulation
from wheelhook.systems.hardware import DEVICE_TREE, PROC_FILES, hardware_files, kernel_release
from wheelhook.systems.machine import Machine
from wheelhook.systems.network import network_files, network_variables
from wheelhook.systems.pythons import bytecode_python
from wheelhook.systems.rootfs import RootFileSystem, make_once

_BASE = ("python3", "libstdc++6", "libc-bin", "dash")
# Its qemu can emulate a Pi 5's pages, which trixie's can't.
_QEMU_RELEASE = "bookworm"
# qemu's default has pointer authentication, which it is very slow to emulate.
_FAST_CPUS = {ARM64: "cortex-a72", ARMHF: "cortex-a15"}
_BOARD_CPUS_64 = {"pi4": "cortex-a72", "pi5": "cortex-a76"}
_CROSS_LIBC = re.compile(r"(libc6|libc6-dev|linux-libc-dev)-\w+-cross")
_COMPILER_BYTES = 64 * 2**20


def root_obstacle(device: Device) -> str | None:
    """Why this machine can't enter a root for the device, with the cure if there is one."""
    if obstacle := why_not_debian(device):
        return obstacle
    architecture = architecture_of(device)
    assert architecture
    return find_emulation(architecture).obstacle or None


class DebianRoot(Machine):
    """A throw-away copy of the device's release. The caller has checked `root_obstacle`.

    Commands see none of the user's variables, and no network unless they ask. With `as_the_board`,
    qemu emulates the board's own CPU and page size, and not the ones that it is fastest at.
    """

    python = "/usr/bin/python3"
    path = "/usr/local/bin:/usr/bin:/usr/sbin"

    def __init__(
        self,
        device: Device,
        store: Store,
        settings: Settings,
        reporter: Reporter,
        *,
        as_the_board: bool = False,
    ) -> None:
        architecture, native = architecture_of(device), kernels_architecture()
        assert architecture and native
        self.architecture, self.native = architecture, native
        self._board, self._store, self._settings, self._reporter = device, store, settings, reporter
        self._emulation = find_emulation(architecture)
        added = added_sources(device.os, settings, reporter)
        self._archive = Archive(
            store.roots, device.os, architecture.name, settings, reporter, added
        )
        self.contents = Contents(store.roots, device.os, architecture, settings, reporter)
        self._packages: set[str] = set()
        self._binfmt: str | None = None

        self.device = replace(device, root=None, board="", page_size=4096)
        if device.is_32_bit_arm:  # Debian's Python is ARMv7 code, even where it builds for a Zero
            self.device = replace(self.device, machine="armv7l", arm_level=7)
        self._variables = {"PATH": self.path, "HOME": "/tmp", "LANG": "C.UTF-8"}
        if device.is_arm:
            self._variables["QEMU_CPU"] = _cpu(device) if as_the_board else _FAST_CPUS[architecture]
            self._variables["QEMU_UNAME"] = kernel_release(device)
        if as_the_board and device.page_size != 4096:
            self._variables["QEMU_PAGESIZE"] = str(device.page_size)
        board = f"{device.machine} {device.board} {_cpu(device)} {kernel_release(device)}"
        self.fingerprint = f"root {cache_name(device.os, architecture.name, added)} {board}"
        self.caveat = _caveat(device, self._emulation.method) if device.is_arm else ""

    @functools.cached_property
    def bytecode_python(self) -> Interpreter:
        settings = replace(self._settings, fetch_python=True)
        python = bytecode_python(self._board, self._store, settings, self._reporter)
        assert python
        return python

    def start(self, folder: str, packages: Collection[str] = ()) -> None:
        self.files = RootFileSystem(folder)
        self._add_bytecode(self.install([*_BASE, *packages]))
        self.files.write("/etc/passwd", "root:x:0:0:root:/tmp:/bin/sh\n")
        self.files.write("/etc/group", "root:x:0:\n")
        self._describe_hardware()
        if self._emulation.method is Method.OWN_TABLE:
            self._binfmt = binfmt_rule(self.architecture, self._emulator())
        elif self._emulation.interpreter:
            self.files.link(self._emulation.interpreter, "/usr/bin/qemu")
            shutil.copy(self._emulator(), f"{folder}/usr/bin/qemu")

    def install(self, packages: Collection[str]) -> list[str]:
        """Add packages of the device's architecture, or raise NoFitError. Returns every tree."""
        trees = self._archive.trees({*self._packages, *packages})
        self._packages.update(packages)
        self.files.add(trees)
        return trees

    def install_tools(self, packages: Collection[str]) -> None:
        """Add packages of this machine's architecture, which run at full speed."""
        archive = self._archive  # else Debian's libraries would replace an added archive's
        if self.native != self.architecture:
            archive = self._archive_of(self._board.os, self.native.name)
        trees = archive.trees(packages)
        # A cross compiler brings an older copy of the C library and the kernel's headers, which
        # would hide the device's own.
        wanted = [tree for tree in trees if not _CROSS_LIBC.fullmatch(package_in(tree))]
        self.files.add(wanted, replace=True)

    def add_packages(self, packages: Collection[str]) -> bool:
        wanted = set(packages) - self._packages
        try:
            self.install(wanted)
        except NoFitError:  # one may be from Raspberry Pi's own archive
            for package in sorted(wanted):
                with contextlib.suppress(NoFitError):
                    self.install([package])
        if wanted or not self.files.has("/etc/ld.so.cache"):
            # The packages' scripts would write this, and ctypes looks nowhere else.
            self.make_file("/etc/ld.so.cache", ["/sbin/ldconfig", "-X", "-C"])
        return bool(wanted & self._packages)

    def make_file(self, path: str, arguments: Sequence[str]) -> str | None:
        """Have a command write a file of the root, whose name is added to its `arguments`.

        Returns the command's output if it fails.
        """
        with self._store.scratch() as scratch, open(f"{scratch}/log", "w+b") as log:
            folder = os.path.realpath(scratch)  # the root itself is read-only from inside
            if self.run(Command([*arguments, f"{folder}/made"], folder, {}, (), [folder]), log):
                log.seek(0)
                return log.read().decode(errors="replace")
            shutil.move(f"{folder}/made", self.files.vacate(path))
        return None

    def make_venv(self, folder: str) -> Environment:
        # By hand, since `python3 -m venv` is slow when emulated.
        minor = self.device.python_minor
        venv = replace(Environment.in_image("/", folder, minor), root=None)
        os.makedirs(venv.purelib)
        os.makedirs(venv.scripts)
        configuration = "home = /usr/bin\ninclude-system-site-packages = false\n"
        Path(folder, "pyvenv.cfg").write_text(configuration)
        for name in "python", "python3", f"python{minor}":
            os.symlink(f"/usr/bin/python{minor}", venv.scripts / name)
        return venv

    def run(self, command: Command, output: Output) -> int:
        is_native = self._emulation.method is Method.NATIVE
        variables = dict(self._variables)
        if command.network:
            variables |= network_variables(self._settings)
        for name, value in command.variables.items():
            variables[name] = _renamed(value, command)
        plan = {
            "root": self.files.folder,
            "proc_files": PROC_FILES,
            "network": command.network,
            "binfmt": self._binfmt,
            "is_32_bit": is_native and self.architecture.bits < self.native.bits,
            "command": [_renamed(argument, command) for argument in command.arguments],
            "cwd": _renamed(command.cwd, command),
            "variables": variables,
        }
        with self._store.scratch() as tmp:  # it is HOME too, and a build may fill it
            plan["mounts"] = [(os.path.realpath(tmp), "/tmp", True), *self._mounts(command)]
            return execute(enter_command(plan)._replace(seconds=command.seconds), output)

    def _mounts(self, command: Command) -> list[tuple[str, str, bool]]:
        """What a command is shown: each path here, its name inside, and whether it is writable."""
        writable, readable = list(command.writable), list(command.readable)
        if command.build_folder:
            writable.insert(0, command.build_folder)
            if Path(self.files.folder).is_relative_to(command.build_folder):
                readable.append(self.files.folder)  # its files are the cache's own
        mounts = [
            (path, name, path not in readable)
            for path in [*writable, *readable]
            for name in dict.fromkeys([_renamed(path, command), path])
        ]
        if command.network:
            mounts += [(path, name, False) for name, path in network_files(self._settings).items()]
        return mounts

    def _archive_of(self, release: str, architecture: str) -> Archive:
        return Archive(self._store.roots, release, architecture, self._settings, self._reporter)

    def _describe_hardware(self) -> None:
        os.mkdir(self.files.folder + PROC_FILES)
        if self._board.is_arm:
            for path, data in hardware_files(self._board).items():
                Path(self.files.vacate(path)).write_bytes(data)
        if self.files.has(DEVICE_TREE):
            self.files.link(f"{PROC_FILES}/device-tree", DEVICE_TREE)

    def _add_bytecode(self, trees: list[str]) -> None:
        """Compile the standard library, as its scripts would. Else each start takes seconds."""
        minor = self.device.python_minor
        parts = (f"libpython{minor}-minimal", f"libpython{minor}-stdlib", "python3-distutils")
        library = [tree for tree in trees if package_in(tree) in parts]

        def compile_into(folder: str) -> None:
            RootFileSystem(folder).add(library)
            command = [str(self.bytecode_python.command), "-I", "-m", "compileall", "-qq"]
            workers = affordable_workers(_COMPILER_BYTES)
            command += [f"-j{workers}", f"{folder}/usr/lib/python{minor}"]
            execute(Command(command, "/", os.environ), io.BytesIO())

        folder = f"{self._archive.folder}/bytecode/{len(library)}-{os.path.basename(library[0])}"
        make_once(folder, compile_into)
        self.files.add([folder])

    def _emulator(self) -> str:
        others = [other.qemu for other in (ARMHF, ARM64, AMD64) if other != self.native]
        programs = [f"./usr/bin/qemu-{name}-static" for name in others]
        archive = self._archive_of(_QEMU_RELEASE, self.native.name)
        (tree,) = archive.trees(["qemu-user-static"], only=programs)
        emulator = Path(f"{tree}/usr/bin/qemu-{self.architecture.qemu}-static")
        if self._board.machine != "armv6l":
            return str(emulator)

        # qemu's uname goes by the CPU, which Debian's code needs to be ARMv7, and has no option.
        def rename_machine(folder: str) -> None:
            os.mkdir(folder)
            copy = Path(shutil.copy(emulator, f"{folder}/qemu"))
            copy.write_bytes(copy.read_bytes().replace(b"armv7l\0", b"armv6l\0"))

        folder = f"{archive.folder}/armv6l/{os.path.basename(tree)}"
        make_once(folder, rename_machine)
        return f"{folder}/qemu"


def _renamed(text: str, command: Command) -> str:
    """The text, with the command's build folder under its fixed name."""
    if not command.build_folder:
        return text
    return re.sub(rf"{re.escape(command.build_folder)}(?![\w.-])", BUILD_FOLDER, text)


def _cpu(board: Device) -> str:
    """qemu's name for the board's CPU. Its 32-bit emulator has no ARMv8 but "max"."""
    if board.machine == "aarch64":
        return _BOARD_CPUS_64.get(board.board, "cortex-a53")
    return "max" if board.arm_level == 8 else "cortex-a7"


def _caveat(board: Device, method: Method | None) -> str:
    if method is Method.NATIVE:
        return "imports ran on this machine's CPU and pages, not the device's"
    if board.arm_level == 6:
        return (
            "imports ran on an emulated ARMv7, since Debian's Python is ARMv7 code; "
            "only the headers speak for this ARMv6 CPU"
        )
    pages = f"{board.page_size // 1024} KiB pages"
    cpu = "ARMv8 that has every extension" if _cpu(board) == "max" else _cpu(board)
    return f"imports ran on an emulated {cpu}, with {pages} and none of the board's hardware"
