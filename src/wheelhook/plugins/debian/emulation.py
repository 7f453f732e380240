"""How this machine can run a root's programs, and what those programs are told about the board."""

from __future__ import annotations

import ctypes
import enum
import functools
import json
import os
import re
import select
import subprocess
import weakref
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from wheelhook.devices.machine import Command, script_command, why_not_linux
from wheelhook.model.device import Device
from wheelhook.model.facts import BOARDS, LOWEST_ARM_LEVELS
from wheelhook.model.settings import Settings
from wheelhook.plugins.debian.apt import advice, why_no_apt
from wheelhook.plugins.debian.architectures import ARM64, ARMHF, Architecture, kernels_architecture

_SYSTEM_TABLE = "/proc/sys/fs/binfmt_misc"


class Method(enum.Enum):
    """How a root's programs get run."""

    NATIVE = enum.auto()
    #: By qemu, from a binfmt_misc table of the namespace's own. That needs Linux 6.7.
    OWN_TABLE = enum.auto()
    #: By whatever the machine has registered.
    SYSTEM_TABLE = enum.auto()


class Emulation(NamedTuple):
    """The `method` that works here, or else the `obstacle`: what is missing, and how to get it.

    The system's table may expect its emulator inside the root, at `interpreter`.
    """

    method: Method | None = None
    obstacle: str = ""
    interpreter: str = ""


def enter_command(plan: dict[str, Any]) -> Command:
    """The command that has enter_script.py carry out a plan."""
    defaults = {"root": None, "binfmt": None, "is_32_bit": False, "network": False}
    # Even the first process gets none of our variables: the command could read them in /proc.
    variables = {name: os.environ[name] for name in ("LD_LIBRARY_PATH",) if name in os.environ}
    variables["PLAN"] = json.dumps({**defaults, **plan})  # any user could read an argument
    return Command(script_command(Path(__file__).with_name("enter_script.py")), "/", variables)


def binfmt_rule(architecture: Architecture, emulator: str) -> str:
    """A rule that hands the architecture's little-endian ELF programs to `emulator`."""
    elf_class = architecture.bits // 32
    magic = b"\x7fELF" + bytes([elf_class, 1, 1, *[0] * 9, 2, 0, architecture.elf_machine, 0])
    # Any OS ABI, and position-independent programs too.
    mask = bytes([*[255] * 7, 0, *[255] * 8, 254, 255, 255, 255])
    escaped = ["".join(f"\\x{byte:02x}" for byte in part) for part in (magic, mask)]
    # F has the kernel open the emulator now, so that it need not be in the root.
    return "|".join(["", architecture.qemu, "M", "", *escaped, emulator, "F"])


@functools.cache
def find_emulation(architecture: Architecture) -> Emulation:
    """Find how this machine can run the architecture's programs. Nothing is downloaded."""
    if obstacle := why_not_linux() or _why_no_compilers() or why_no_apt() or _why_no_namespaces():
        return Emulation(obstacle=obstacle)
    own = kernels_architecture()
    if own == architecture or ((own, architecture) == (ARM64, ARMHF) and _runs_32_bit_code()):
        return Emulation(Method.NATIVE)
    if not _entry_failure({"binfmt": binfmt_rule(architecture, "/bin/sh")}):
        return Emulation(Method.OWN_TABLE)
    return _by_system_table(architecture)


def _why_no_compilers() -> str | None:
    if kernels_architecture() is None:
        return f"Debian has no compilers that run on {os.uname().machine}. Use a PC, or a newer Pi"
    return None


def _why_no_namespaces() -> str | None:
    failure = _entry_failure({})
    if not failure:
        return None
    if _read("/proc/sys/kernel/apparmor_restrict_unprivileged_userns") == "1":
        cure = "Run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0"
    elif _read("/proc/sys/kernel/unprivileged_userns_clone") == "0":
        cure = "Run: sudo sysctl kernel.unprivileged_userns_clone=1"
    elif _read("/proc/sys/user/max_user_namespaces") == "0":
        cure = "Run: sudo sysctl user.max_user_namespaces=10000"
    else:
        cure = (
            "In Docker, pass --security-opt seccomp=unconfined --security-opt apparmor=unconfined"
        )
    return f"this machine allows no user namespace ({failure}). {cure}"


def _runs_32_bit_code() -> bool:
    # Many 64-bit ARM servers can't, and Debian's armhf libraries won't load with 16 KiB pages.
    return os.sysconf("SC_PAGE_SIZE") == 4096 and not _entry_failure({"is_32_bit": True})


def _by_system_table(architecture: Architecture) -> Emulation:
    registered = _read(f"{_SYSTEM_TABLE}/qemu-{architecture.qemu}")
    found = re.match(r"enabled\ninterpreter (/.*)\nflags: (\w*)", registered)
    if found:
        return Emulation(Method.SYSTEM_TABLE, interpreter="" if "F" in found[2] else found[1])
    obstacle = (
        f"nothing here runs {architecture.name} programs: a namespace has a binfmt_misc table "
        f"of its own only from Linux 6.7, and the system's lacks qemu. {advice().qemu}"
    )
    return Emulation(obstacle=obstacle)


def _entry_failure(plan: dict[str, Any]) -> str | None:
    """Try to enter the namespaces, and return the error if that fails."""
    arguments, _, variables, *_ = enter_command(plan)
    done = subprocess.run(
        arguments, env=variables, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    if not done.returncode:
        return None
    return done.stderr.strip().rpartition("] ")[2] or "it failed"


def _read(path: str) -> str:
    try:
        return Path(path).read_text().strip()
    except OSError:
        return ""


DEVICE_TREE = "/sys/firmware/devicetree/base"
#: Where a root keeps what it shows in /proc beside the kernel's own files.
PROC_FILES = "/.board"

_IN_OPEN = 0x20


class OpenWatch:
    """Notices, through inotify, when any program opens one of some files."""

    def __init__(self, paths: Iterable[str]) -> None:
        libc = ctypes.CDLL(None)
        self._events = libc.inotify_init1(os.O_CLOEXEC)
        if self._events >= 0:
            weakref.finalize(self, os.close, self._events)
        self._works = self._events >= 0 and all(
            libc.inotify_add_watch(self._events, os.fsencode(path), _IN_OPEN) >= 0 for path in paths
        )

    def may_have_been_opened(self) -> bool:
        if not self._works:
            return True
        events = select.poll()
        events.register(self._events, select.POLLIN)
        return bool(events.poll(0))


class Hardware:
    """An ARM device as a program in a root sees it, from its board's `emulation` table."""

    def __init__(self, device: Device, settings: Settings) -> None:
        self._device = device
        self._board = settings.board.get(device.board) or BOARDS.get(device.board)
        self._facts = self._board.emulation if self._board else {}
        level = device.arm_level or LOWEST_ARM_LEVELS.get(device.machine, 7)
        generic = [board for board in BOARDS.values() if board.generic and board.arm_level]
        nearest = min(generic, key=lambda board: abs((board.arm_level or 0) - level))
        self._cpu = {"variant": 0, **nearest.emulation["cpu"], **self._facts.get("cpu", {})}

    @property
    def qemu_cpu(self) -> str:
        """qemu's name for the CPU. Its 32-bit emulator has no ARMv8 but "max"."""
        if self._device.machine == "aarch64":
            return str(self._cpu["qemu"])
        return "max" if self._device.arm_level == 8 else "cortex-a7"

    @property
    def gcc_cpu(self) -> str:
        """GCC's name for the CPU, or "" if the board may have any of its architecture."""
        device, name = self._device, self.qemu_cpu
        is_known = device.is_raspberry_pi or "qemu" in self._facts.get("cpu", {})
        if not is_known or device.machine == "armv6l" or (self._board and self._board.generic):
            return ""
        if device.arm_level == 8:
            name = str(self._cpu["qemu"])
        if not re.fullmatch(r"cortex-a\d+", name):
            return ""
        has_crypto = device.machine == "aarch64" and "aes" in self._cpu["features_64"].split()
        return f"{name}+crypto" if has_crypto else name

    @property
    def kernel_release(self) -> str:
        """The device's own `uname -r`, or one like Raspberry Pi OS's, but never this machine's."""
        device, board = self._device, self._board
        if device.kernel or not device.is_raspberry_pi:
            return device.kernel or "6.12.0"
        flavour = {"armv6l": "v6", "aarch64": "v8"}.get(device.machine, "v7")
        if board and board.kernel and device.page_size == board.page_size:
            flavour = board.kernel
        return f"6.12.0+rpt-rpi-{flavour}"

    def files(self) -> dict[str, bytes]:
        """The files that describe it, by path. An unknown board has only a CPU."""
        facts, files = self._facts, {}
        cpuinfo = "".join(map(self._core, range(self._cpu["cores"])))
        if "revision" in facts:
            # Some kernels lack the Hardware line, and some name a Pi 4's own chip. Programs know
            # the family's name best: https://github.com/raspberrypi/linux/issues/4270
            cpuinfo += f"Hardware\t: BCM2835\nRevision\t: {facts['revision']:04x}\n"
            cpuinfo += f"Serial\t\t: {0:016}\n"
            files[f"{DEVICE_TREE}/system/linux,revision"] = facts["revision"].to_bytes(4)
        if "model" in facts:
            cpuinfo += f"Model\t\t: {facts['model']}\n"
            files[f"{DEVICE_TREE}/model"] = f"{facts['model']}\0".encode()
        if "compatible" in facts:
            files[f"{DEVICE_TREE}/compatible"] = "\0".join([*facts["compatible"], ""]).encode()
        return {f"{PROC_FILES}/cpuinfo": cpuinfo.encode(), **files}

    def _core(self, number: int) -> str:
        cpu, machine = self._cpu, self._device.machine
        is_64_bit = machine == "aarch64"
        name = f"ARMv7 Processor rev {cpu['revision']} (v7l)"
        if machine == "armv6l":
            name = f"ARMv6-compatible processor rev {cpu['revision']} (v6l)"
        lines = [
            f"processor\t: {number}",
            *([] if is_64_bit else [f"model name\t: {name}"]),
            f"BogoMIPS\t: {cpu['bogomips']:.2f}",
            f"Features\t: {cpu['features_64' if is_64_bit else 'features_32']}",
            "CPU implementer\t: 0x41",
            f"CPU architecture: {8 if is_64_bit else 7}",
            f"CPU variant\t: {cpu['variant']:#x}",
            f"CPU part\t: {cpu['part']:#x}",
            f"CPU revision\t: {cpu['revision']}",
        ]
        return "\n".join(lines) + "\n\n"
