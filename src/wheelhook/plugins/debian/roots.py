"""The device's own Debian release, assembled in a folder, as a Machine.

The values are from real boards' /proc/cpuinfo:

- Pi 1: https://github.com/hyperion-project/hyperion/pull/805
- Zero: https://github.com/home-assistant/hassbian-scripts/pull/155
- Zero 2: https://github.com/pinout-xyz/Pinout.xyz/issues/471
- Pi 2: https://github.com/motom001/DoorPi/issues/42
- Pi 3, 4 and 5: https://github.com/hrw/arm-socs-table/issues/6, /31 and /96

Kernels differ in the Hardware line: some lack it, and some name a Pi 4's own chip. Here it has the
family's name, which programs know best: https://github.com/raspberrypi/linux/issues/4270
"""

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
from typing import NamedTuple

from wheelhook.devices.machine import BUILD_FOLDER, Command, Machine, Output, execute
from wheelhook.devices.probe import Interpreter
from wheelhook.model.device import Device
from wheelhook.model.environment import Environment
from wheelhook.model.errors import NoFitError
from wheelhook.model.events import Reporter
from wheelhook.model.settings import Settings
from wheelhook.plugins.debian.apt import added_sources, cache_name
from wheelhook.plugins.debian.architectures import (
    AMD64,
    ARM64,
    ARMHF,
    architecture_of,
    kernels_architecture,
    why_not_debian,
)
from wheelhook.plugins.debian.archive import Archive, Contents, package_in
from wheelhook.plugins.debian.emulation import Method, binfmt_rule, enter_command, find_emulation
from wheelhook.plugins.debian.rootfs import RootFileSystem, bytecode_python, make_once
from wheelhook.store.cache import Store
from wheelhook.store.threads import affordable_workers

DEVICE_TREE = "/sys/firmware/devicetree/base"
#: Where a root keeps what it shows in /proc beside the kernel's own files.
PROC_FILES = "/.board"

_ARMV6 = "half thumb fastmult vfp edsp java tls"
_ARMV7 = "half thumb fastmult vfp edsp neon vfpv3 tls vfpv4 idiva idivt vfpd32 lpae evtstrm"
_ARMV8 = "fp asimd evtstrm crc32 cpuid"
_ARMV8_2 = (
    "fp asimd evtstrm aes pmull sha1 sha2 crc32 atomics fphp asimdhp cpuid asimdrdm lrcpc dcpop "
    "asimddp"
)


class _Chip(NamedTuple):
    name: str
    cores: int
    bogomips: float
    variant: int
    part: int
    revision: int
    features_32: str
    features_64: str = ""


class _Board(NamedTuple):
    model: str
    compatible: str
    revision: int
    chip: _Chip


_BCM2835 = _Chip("bcm2835", 1, 697.95, 0, 0xB76, 7, _ARMV6)
_BCM2836 = _Chip("bcm2836", 4, 38.4, 0, 0xC07, 5, _ARMV7)
_BCM2837 = _Chip("bcm2837", 4, 38.4, 0, 0xD03, 4, f"{_ARMV7} crc32", _ARMV8)
_BCM2711 = _Chip("bcm2711", 4, 108, 0, 0xD08, 3, f"{_ARMV7} crc32", _ARMV8)
_BCM2712 = _Chip("bcm2712", 4, 108, 4, 0xD0B, 1, f"{_ARMV7} crc32", _ARMV8_2)
_BOARDS = {
    "pi1": _Board("Raspberry Pi Model B Rev 2", "model-b", 0x000D, _BCM2835),
    "pi-zero": _Board("Raspberry Pi Zero W Rev 1.1", "model-zero-w", 0x9000C1, _BCM2835),
    "pi-zero-2": _Board("Raspberry Pi Zero 2 W Rev 1.0", "model-zero-2-w", 0x902120, _BCM2837),
    "pi2": _Board("Raspberry Pi 2 Model B Rev 1.1", "2-model-b", 0xA01041, _BCM2836),
    "pi3": _Board("Raspberry Pi 3 Model B Rev 1.2", "3-model-b", 0xA02082, _BCM2837),
    "pi4": _Board("Raspberry Pi 4 Model B Rev 1.2", "4-model-b", 0xC03112, _BCM2711),
    "pi5": _Board("Raspberry Pi 5 Model B Rev 1.0", "5-model-b", 0xD04170, _BCM2712),
}
_LEAST_CHIPS = {"armv6l": _BCM2835, "aarch64": _BCM2837}


def hardware_files(device: Device) -> dict[str, bytes]:
    """The files that describe an ARM device, by path. An unknown board has only a CPU."""
    board = _BOARDS.get(device.board)
    chip = board.chip if board else _LEAST_CHIPS.get(device.machine, _BCM2836)
    cpuinfo = "".join(_core(number, chip, device.machine) for number in range(chip.cores))
    if not board:
        return {f"{PROC_FILES}/cpuinfo": cpuinfo.encode()}
    cpuinfo += (
        f"Hardware\t: BCM2835\nRevision\t: {board.revision:04x}\n"
        f"Serial\t\t: {0:016}\nModel\t\t: {board.model}\n"
    )
    return {
        f"{PROC_FILES}/cpuinfo": cpuinfo.encode(),
        f"{DEVICE_TREE}/model": f"{board.model}\0".encode(),
        f"{DEVICE_TREE}/compatible": f"raspberrypi,{board.compatible}\0brcm,{chip.name}\0".encode(),
        f"{DEVICE_TREE}/system/linux,revision": board.revision.to_bytes(4),
    }


def kernel_release(device: Device) -> str:
    """The device's own `uname -r`, or one like Raspberry Pi OS's. It is never this machine's."""
    if device.kernel:
        return device.kernel
    flavour = {"armv6l": "v6", "aarch64": "v8"}.get(device.machine, "v7")
    if device.page_size == 16384:
        flavour = "2712"
    return f"6.12.0+rpt-rpi-{flavour}" if device.board else "6.12.0"


def _core(number: int, chip: _Chip, machine: str) -> str:
    is_64_bit = machine == "aarch64"
    name = f"ARMv7 Processor rev {chip.revision} (v7l)"
    if machine == "armv6l":
        name = f"ARMv6-compatible processor rev {chip.revision} (v6l)"
    lines = [
        f"processor\t: {number}",
        *([] if is_64_bit else [f"model name\t: {name}"]),
        f"BogoMIPS\t: {chip.bogomips:.2f}",
        f"Features\t: {chip.features_64 if is_64_bit else chip.features_32}",
        "CPU implementer\t: 0x41",
        f"CPU architecture: {8 if is_64_bit else 7}",
        f"CPU variant\t: {chip.variant:#x}",
        f"CPU part\t: {chip.part:#x}",
        f"CPU revision\t: {chip.revision}",
    ]
    return "\n".join(lines) + "\n\n"


_BUNDLE = "/etc/ssl/certs/ca-certificates.crt"
_BUNDLE_VARIABLES = ("SSL_CERT_FILE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "CARGO_HTTP_CAINFO")
_PROXY_VARIABLES = ("http_proxy", "https_proxy", "all_proxy", "no_proxy")


def network_files(settings: Settings) -> dict[str, str]:
    """This machine's files for looking up names and trusting servers, by their paths in a root."""
    import ssl

    from requests.utils import DEFAULT_CA_BUNDLE_PATH

    bundle = settings.cert or ssl.get_default_verify_paths().cafile or DEFAULT_CA_BUNDLE_PATH
    files = {path: path for path in ("/etc/resolv.conf", "/etc/hosts")}
    files[_BUNDLE] = os.path.abspath(bundle)
    return {inside: path for inside, path in files.items() if os.path.isfile(path)}


def network_variables(settings: Settings) -> dict[str, str]:
    """The variables that name the proxy and the CA bundle."""
    variables = {
        name: value for name, value in os.environ.items() if name.lower() in _PROXY_VARIABLES
    }
    if settings.proxy:
        names = "http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"
        variables |= dict.fromkeys(names, settings.proxy)
    return variables | dict.fromkeys(_BUNDLE_VARIABLES, _BUNDLE)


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
