"""Reads the device from a mounted image, without running any of it."""

from __future__ import annotations

import contextlib
import os
import re
from dataclasses import replace
from pathlib import Path

from packaging.version import Version

from wheelhook.devices import elf
from wheelhook.devices.probe import family_name, release_name
from wheelhook.model.device import Device
from wheelhook.model.errors import InputError
from wheelhook.model.facts import BOARDS, LOWEST_ARM_LEVELS, OS_RELEASES, SYSTEMS

_MOST_LINKS = 40


def inside(root: Path, path: str) -> Path:
    """Where a path of the image is on this machine. Its links are followed as the board would."""
    parts: list[str] = []
    waiting, links = path.split("/")[::-1], 0
    while waiting:
        part = waiting.pop()
        if part == "..":
            parts[-1:] = []
        elif part not in ("", "."):
            place = root.joinpath(*parts, part)
            if not place.is_symlink():
                parts.append(part)
                continue
            links += 1
            if links > _MOST_LINKS:
                raise InputError(f"{path} in {root} is a link to itself. Correct the image.")
            target = os.readlink(place)
            parts = [] if target.startswith("/") else parts
            waiting += target.split("/")[::-1]
    return root.joinpath(*parts)


def is_raspberry_pi_os(root: Path) -> bool:
    return inside(root, "/etc/rpi-issue").exists()


def device_in_image(root: Path) -> Device:
    """The least capable board that the image boots on, with the largest pages that it may have."""
    python = inside(root, "/usr/bin/python3")
    header = elf.header_of(python)
    minor = re.fullmatch(r"python(3\.\d\d?)", python.name)
    if not (header and minor):
        raise InputError(
            f"{root} has no /usr/bin/python3. "
            "Mount the image's root partition, and give it python3."
        )
    machine = header.machine
    if machine == "arm":
        machine = "armv7l" if (elf.arm_level_of(str(python)) or 6) > 6 else "armv6l"
    described = _read(inside(root, "/etc/os-release")) or _read(inside(root, "/usr/lib/os-release"))
    libc, libc_version = _c_library(root, header)
    name = release_name(described.decode(errors="replace")) or _debian_with(libc_version)
    patches = re.findall(rb"GLIBCXX_3\.4\.(\d{1,4})", _library(root, "libstdc++.so.6", header))
    kernels = [path.name for path in inside(root, "/lib/modules").glob("*")]
    page_sizes = [
        board.page_size for board in BOARDS.values() if any(map(board.has_kernel, kernels))
    ]
    return Device(
        f"image:{name}",
        machine,
        _python_version(minor[1], name),
        libc,
        libc_version,
        LOWEST_ARM_LEVELS.get(machine),
        Version(f"3.4.{max(map(int, patches))}") if patches else None,
        name,
        hard_float=header.hard_float is not False,
        root=str(root),
        page_size=max(page_sizes, default=4096) if machine == "aarch64" else 4096,
        os_family=family_name(described.decode(errors="replace")),
    )


def on_board(image: Device, board: Device) -> Device:
    """The image's system, on a board that the user has named."""
    is_same_width = elf.elf_machine(image.machine) == elf.elf_machine(board.machine)
    is_able = (image.arm_level or 0) <= (board.arm_level or 0)
    if not (is_same_width and is_able and image.python_minor == board.python_minor):
        raise InputError(
            f"{image.root} is {image}, which is not {board}. Drop or correct `device`."
        )
    return replace(
        image,
        name=board.name,
        machine=board.machine,
        arm_level=board.arm_level,
        board=board.board,
        page_size=board.page_size,
    )


def _read(path: Path) -> bytes:
    with contextlib.suppress(OSError):
        return path.read_bytes()
    return b""


def _library(root: Path, soname: str, like: elf.Header) -> bytes:
    """The bytes of a system library for the Python's own machine, or none."""
    for top in "/usr/lib", "/lib":
        folders = sorted(path.name for path in inside(root, top).glob("*-linux-*"))
        for folder in *folders, "":
            data = _read(inside(root, f"{top}/{folder}/{soname}"))
            header = elf.parse_header(data)
            if header and header.machine == like.machine:
                return data
    return b""


def _c_library(root: Path, like: elf.Header) -> tuple[str, Version]:
    found = re.search(rb"release version (\d{1,4}\.\d{1,4})", _library(root, "libc.so.6", like))
    if found:
        return "glibc", Version(found[1].decode())
    if any(inside(root, "/lib").glob("ld-musl-*")):
        return "musl", Version("1.2")
    raise InputError(f"{root} has no C library. Mount the image's root partition.")


def _debian_with(glibc: Version) -> str:
    """The Debian release with this glibc, for a root that has no os-release."""
    return next((name for name, system in SYSTEMS.items() if system.glibc == glibc), "")


def _python_version(minor: str, release: str) -> Version:
    """The release's usual patch version. `System.python_version` may know the true one."""
    usual = OS_RELEASES[release].python if release in OS_RELEASES else None
    return usual if usual and str(usual).startswith(f"{minor}.") else Version(f"{minor}.0")
