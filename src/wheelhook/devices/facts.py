"""Turns a probe's raw facts into a Device, distrusting `uname`."""

import re
from collections.abc import Mapping
from typing import Any

from packaging.version import Version

from wheelhook.devices import elf
from wheelhook.devices.boards import board_of_model
from wheelhook.model.device import THIS_MACHINE, Device
from wheelhook.model.errors import InputError

_LIBC_FOLDER = re.compile(r"(/usr)?/lib(32|64)?(/[\w]+-linux-\w+)?/[^/]+$")
_ARM_MACHINES = {5: "armv5tel", 6: "armv6l"}


def device_from_facts(facts: Mapping[str, Any]) -> Device:
    """The device that the probe script's facts describe, with the evidence for each field."""
    header = elf.parse_header(bytes.fromhex(facts["elf_header"]))
    if facts["platform"] != "linux" or header is None:
        raise InputError(
            f"{facts['executable']} is not a Linux Python. "
            "Name a board with --device, and use --target."
        )
    binary = facts["binary"]
    evidence = {
        "machine": f"the {header.bits}-bit ELF header of {binary} (uname says {facts['uname']})"
    }
    machine, level = header.machine, None
    if machine == "arm":
        level, evidence["arm_level"] = _arm_level(facts)
        machine = _ARM_MACHINES.get(level, "armv7l")
    elif machine == "aarch64":
        level, evidence["arm_level"] = 8, "its width: every 64-bit ARM CPU is ARMv8"
    elif machine.startswith("machine "):
        machine = facts["uname"]

    if facts["glibc"]:
        libc, libc_version = "glibc", facts["glibc"]
    else:
        libc, libc_version = "musl", facts["musl"] or "1.1"
    evidence["libc"] = f"{facts['libc_path'] or 'the C library'}, as the interpreter loads it"
    if facts["glibcxx"]:
        evidence["glibcxx"] = "the symbol versions in libstdc++.so.6"
    else:
        evidence["glibcxx"] = "a search for libstdc++.so.6"
    evidence["page_size"] = "the running kernel"
    evidence["os"] = "/etc/os-release"
    evidence["python"] = facts["executable"]
    root, replaced = _LIBC_FOLDER.subn("", facts["libc_path"])
    return Device(
        name=THIS_MACHINE,
        machine=machine,
        python=Version(".".join(map(str, facts["python"]))),
        libc=libc,
        libc_version=Version(".".join(re.findall(r"\d+", libc_version)[:2])),
        arm_level=level,
        glibcxx=Version(facts["glibcxx"]) if facts["glibcxx"] else None,
        os=release_name(facts["os_release"]),
        implementation=facts["implementation"],
        abi=_abi_tag(facts["soabi"]),
        hard_float=header.hard_float is not False,
        kernel=facts["kernel"],
        root=root if replaced and root else "/",
        evidence=evidence,
        board=board_of_model(facts.get("model", "")),
        page_size=facts.get("page_size", 0),
    )


def release_name(os_release: str) -> str:
    """The code name in the text of /etc/os-release, or else the distribution's name."""
    fields = dict(re.findall(r"""(?m)^(\w+)=["']?([^"'\n]*)""", os_release))
    return str(fields.get("VERSION_CODENAME") or fields.get("ID", ""))


def _arm_level(facts: Mapping[str, Any]) -> tuple[int, str]:
    """The ARM architecture version of a 32-bit system's CPU, and how that is known."""
    cpuinfo, uname = facts["cpuinfo"], facts["uname"]
    named = re.match(r"armv(\d)", uname)
    level = int(named[1]) if named else 8
    reason = f"the CPU, which the kernel calls {uname}"
    if "CPU architecture" not in cpuinfo or "QEMU" in cpuinfo:
        # An emulator offers its best CPU, whatever board the image is being built for.
        built_for = elf.arm_level_of(facts["binary"])
        if built_for and built_for < level:
            reason = "the interpreter's ARM attributes, because the CPU is emulated"
            return max(built_for, 6), reason
        return level, f"{reason} (emulated)"
    # "CPU architecture" is no help: it says 7 on a Pi Zero and on a 32-bit Pi 4 kernel alike.
    if level == 7 and re.search(r"^Features.*\bcrc32\b", cpuinfo, re.MULTILINE):
        return 8, "the crc32 feature in /proc/cpuinfo"
    return level, reason


def _abi_tag(soabi: str) -> str:
    parts = soabi.split("-")
    return f"cp{parts[1]}" if parts[0] == "cpython" else "_".join(parts[:2])
