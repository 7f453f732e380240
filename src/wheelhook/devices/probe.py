"""Asks an interpreter about itself, and turns the answer into a Device, distrusting `uname`."""

import contextlib
import json
import os
import re
import subprocess
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from packaging.version import Version

from wheelhook.devices import elf
from wheelhook.devices.boards import Catalogue
from wheelhook.devices.elf import header_of
from wheelhook.model.device import THIS_MACHINE, Device
from wheelhook.model.environment import Environment
from wheelhook.model.errors import InputError
from wheelhook.model.facts import BOARDS
from wheelhook.store.disk import Records

_LIBC_FOLDER = re.compile(r"(/usr)?/lib(32|64)?(/[\w]+-linux-\w+)?/[^/]+$")
_JETSON = re.compile("NVIDIA|Jetson")
_ARM_MACHINES = {5: "armv5tel", 6: "armv6l"}


def device_from_facts(facts: Mapping[str, Any]) -> Device:
    """The device that the probe script's facts describe, with the evidence for each field."""
    header = elf.parse_header(bytes.fromhex(facts["elf_header"]))
    if facts["platform"] != "linux" or header is None:
        raise InputError(
            f"{facts['executable']} is not a Linux Python. "
            "Name a board with `device`, and use `target`."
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
    model = facts.get("model", "")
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
        board=Catalogue(BOARDS.values()).board_of_model(model) if model else "",
        os_family=family_name(facts["os_release"]),
        page_size=facts.get("page_size", 0),
        # It decides nothing on a PC.
        nvidia_gpu=machine == "aarch64" and bool(facts.get("nvidia") or _JETSON.search(model)),
    )


def release_name(os_release: str) -> str:
    """The code name in the text of /etc/os-release, or else the distribution's name."""
    fields = _fields(os_release)
    return str(fields.get("VERSION_CODENAME") or fields.get("ID", ""))


def family_name(os_release: str) -> str:
    """The most distant ancestor that /etc/os-release names, or else the distribution itself."""
    fields = _fields(os_release)
    return "".join(f"{fields.get('ID', '')} {fields.get('ID_LIKE', '')}".lower().split()[-1:])


def _fields(os_release: str) -> dict[str, str]:
    return dict(re.findall(r"""(?m)^(\w+)=["']?([^"'\n]*)""", os_release))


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


_TIMEOUT_SECONDS = 120
_SCRIPT_VERSION = 5


class Interpreter(NamedTuple):
    """A probed Python: the `command` that starts it, its device, and where it keeps packages."""

    command: Path
    device: Device
    executable: str
    is_venv: bool
    paths: dict[str, str]
    site: list[str]
    cache_tag: str
    magic: str
    #: As `paths`, under the prefix "/", and for the user's own site if it reads that.
    prefix_paths: dict[str, str]
    user_paths: dict[str, str]
    #: The board's own description of itself, from the device tree.
    model: str = ""

    @property
    def environment(self) -> Environment:
        """Where it keeps packages, and the folders that it inherits."""
        return self.environment_at(self.paths)

    def environment_at(self, scheme: Mapping[str, str]) -> Environment:
        """The environment of one of its install schemes."""
        paths = {name: Path(path) for name, path in scheme.items()}
        include = "include/site" if self.is_venv else "include"
        headers = paths["data"] / include / f"python{self.device.python_minor}"
        own = {os.path.realpath(paths[name]) for name in ("purelib", "platlib")}
        inherited = tuple(
            Path(folder)
            for folder in self.site
            if os.path.isdir(folder) and os.path.realpath(folder) not in own
        )
        folders = paths["purelib"], paths["platlib"], paths["scripts"], headers, paths["data"]
        return Environment(*folders, self.executable, self.command, inherited)


def probe(command: Path, cache: Records) -> Interpreter:
    """Ask the Python at `command` about itself, unless `cache` has its answer."""
    key = _cache_key(command)
    facts = cache.get(key) if key else None
    if facts is None:
        facts = _run(command)
        if key:
            cache.put(key, facts)
    return Interpreter(
        command=command,
        device=device_from_facts(facts),
        executable=facts["executable"],
        is_venv=facts["is_venv"],
        paths=facts["paths"],
        site=facts["site"],
        cache_tag=facts["cache_tag"],
        magic=facts["magic"],
        prefix_paths=facts["prefix_paths"],
        user_paths=facts["user_paths"],
        model=facts.get("model", ""),
    )


def local_python(device: Device, cache: Records) -> Interpreter | None:
    """A Python on this machine that writes the same bytecode as the device's, if there is one."""
    for command in _local_commands(device):
        with contextlib.suppress(InputError):  # a version manager's shim may have nothing behind it
            python = probe(command, cache)
            if python.cache_tag == cache_tag_of(device):
                return python
    return None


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


def _cache_key(command: Path) -> str | None:
    """All that could change the answer, moving the card to another board included."""
    if not header_of(command):
        return None  # a shim or a wrapper may start anything
    parts: list[object] = [
        _SCRIPT_VERSION,
        str(command),
        os.path.realpath(command),
        tuple(os.uname()),
    ]
    parts += [
        os.environ.get(name) for name in ("QEMU_CPU", "LD_LIBRARY_PATH", "HOME", "PYTHONUSERBASE")
    ]
    for path in command, "/etc/ld.so.cache", "/etc/os-release":
        with contextlib.suppress(OSError):
            status = os.stat(path)
            parts.append((status.st_size, status.st_mtime_ns))
    for path in command.parent.parent / "pyvenv.cfg", Path("/proc/device-tree/model"):
        with contextlib.suppress(OSError):
            parts.append(path.read_bytes())
    return repr(parts)


def _run(command: Path) -> dict[str, Any]:
    script = Path(__file__).with_name("probe_script.py").read_text()
    # -I would hide the user's site folder, so keep the current folder off the path by hand.
    code = f"import sys; sys.path[:] = filter(None, sys.path); exec({script!r})"
    try:
        done = subprocess.run(
            [str(command), "-E", "-B", "-c", code],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_TIMEOUT_SECONDS,
        )
        # A wrapper or a sitecustomize may print something too.
        answer = done.stdout[done.stdout.rindex(b'{"platform"') :]
        facts: dict[str, Any] = json.loads(answer.splitlines()[0])
    except (OSError, subprocess.TimeoutExpired) as error:
        reason = getattr(error, "strerror", None) or "it never answered"
        raise InputError(
            f"can't run the Python at {command}: {reason}. "
            "For another machine's, use `device` with `target`."
        ) from None
    except ValueError:
        last_line = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        reason = last_line or f"exit status {done.returncode}"
        raise InputError(
            f"{command} is not a working Python 3.7 or later ({reason}). Name one with `python`."
        ) from None
    return facts
