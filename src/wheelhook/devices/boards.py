"""Devices by name, as in `BOARD:OS`, and from the file that `wheelhook device --json` wrote."""

import json
import os
import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from packaging.version import Version

from wheelhook.model.device import THIS_MACHINE, Device
from wheelhook.model.errors import InputError
from wheelhook.model.systems import STABLE, SYSTEMS
from wheelhook.model.text import did_you_mean, one_line

LOWEST_ARM_LEVELS = {"armv6l": 6, "armv7l": 7, "aarch64": 8}
_BOTH = {"32": "armv7l", "64": "aarch64"}
# board: (ARM level, the machine for each width)
_BOARDS: dict[str, tuple[int | None, dict[str, str]]] = {
    "pi1": (6, {"32": "armv6l"}),
    "pi-zero": (6, {"32": "armv6l"}),
    "pi2": (7, {"32": "armv7l"}),
    "pi3": (8, _BOTH),
    "pi-zero-2": (8, _BOTH),
    "pi4": (8, _BOTH),
    "pi5": (8, _BOTH),
    "armv6l": (6, {"32": "armv6l"}),
    "armv7l": (7, {"32": "armv7l"}),
    "aarch64": (8, {"64": "aarch64"}),
    "x86_64": (None, {"64": "x86_64"}),
}
ALIASES = {
    "cm1": "pi1",
    "pi0": "pi-zero",
    "pi-zero-w": "pi-zero",
    "pi-zero-2-w": "pi-zero-2",
    "pi-zero-2w": "pi-zero-2",
    "cm0": "pi-zero-2",
    "cm3": "pi3",
    "pi400": "pi4",
    "cm4": "pi4",
    "pi500": "pi5",
    "cm5": "pi5",
    "armhf": "armv7l",
    "arm64": "aarch64",
    "amd64": "x86_64",
}


class _System(NamedTuple):
    """What an OS release comes with. Alpine's libstdc++ has no symbol versions."""

    python: Version
    libc: str
    libc_version: Version
    glibcxx: Version | None


# Ubuntu's long-term releases, from https://packages.ubuntu.com, and Alpine's, from
# https://pkgs.alpinelinux.org: python3, the C library and libstdc++6.
_OTHER_SYSTEMS = [
    ("jammy", "3.10.12", "glibc", "2.35", "3.4.30"),
    ("noble", "3.12.3", "glibc", "2.39", "3.4.33"),
    ("resolute", "3.14.4", "glibc", "2.43", "3.4.35"),
    ("alpine3.22", "3.12.11", "musl", "1.2", ""),
    ("alpine3.23", "3.12.12", "musl", "1.2", ""),
    ("alpine3.24", "3.14.5", "musl", "1.2", ""),
]
_SYSTEMS = {
    name: _System(debian.python, "glibc", debian.glibc, debian.glibcxx)
    for name, debian in SYSTEMS.items()
    if debian.python.release >= (3, 7)
} | {
    name: _System(Version(python), libc, Version(version), Version(cxx) if cxx else None)
    for name, python, libc, version, cxx in _OTHER_SYSTEMS
}
_UBUNTUS = {"ubuntu22.04": "jammy", "ubuntu24.04": "noble", "ubuntu26.04": "resolute"}


def _runs(machine: str, os: str) -> bool:
    return machine != "armv6l" or os not in _UBUNTUS.values()


def _names(board: str) -> list[str]:
    """The names of the devices that a board can be: one for each OS and width."""
    _, machines = _BOARDS[board]
    return [
        f"{board}:{os}-{width}" if len(machines) > 1 else f"{board}:{os}"
        for os in _SYSTEMS
        for width, machine in machines.items()
        if _runs(machine, os)
    ]


def known_devices() -> list[Device]:
    return [named_device(name) for board in _BOARDS for name in _names(board)]


def named_device(name: str, other_names: Iterable[str] = ()) -> Device:
    """The device that a `BOARD:OS` name stands for. An error may also suggest `other_names`."""
    name = name.strip().lower()
    board, _, system_name = name.partition(":")
    os, _, width = re.sub(r"^(ubuntu|alpine)-", r"\1", system_name).partition("-")
    os = _UBUNTUS.get(os, os)
    # Debian's and Ubuntu's armhf is ARMv7, and Alpine's is ARMv6.
    aliases = ALIASES | {"armhf": "armv6l"} if os.startswith("alpine") else ALIASES
    level, machines = _BOARDS.get(aliases.get(board, board), (None, {}))
    if machines and not system_name:
        example = f"{name}:{STABLE[0]}{'-64' if len(machines) > 1 else ''}"
        raise InputError(
            f"the device {name} needs an OS, as in {example}. `wheelhook device --list` has all."
        )
    if not machines or os not in _SYSTEMS or width not in ("", "32", "64"):
        hint = _suggestion(board, os, width) or did_you_mean(name, list(other_names))
        raise InputError(
            f"{name} is neither a known device nor a file.{hint} "
            "`wheelhook device --list` shows the names."
        )
    if not width and len(machines) > 1:
        raise InputError(
            f"{board} runs both widths: say {name}-32 or {name}-64. "
            "`getconf LONG_BIT` on the board tells which."
        )
    if width and width not in machines:
        raise InputError(f"{board} has no {width}-bit OS. Use {board}:{os}.")
    machine = machines[width or next(iter(machines))]
    if not _runs(machine, os):
        raise InputError(f"Ubuntu doesn't run on {board}, which is ARMv6. Name another OS.")
    python, libc, libc_version, glibcxx = _SYSTEMS[os]
    return Device(
        name, machine, python, libc, libc_version, level, glibcxx, os, board=board_in_name(name)
    )


def _suggestion(board: str, os: str, width: str) -> str:
    """A sentence that suggests another spelling, of the same CPU and width.

    Names such as armel and arm64, or pi1 and pi4, are a letter apart and share no wheel.
    """
    import difflib

    def plain(word: str) -> str:
        return re.sub(r"^(raspberry|r)(?=pi)", "", re.sub(r"[\W_]", "", word))

    boards = [known for known in [*_BOARDS, *ALIASES] if plain(known) == plain(board)]
    systems = difflib.get_close_matches(os, [*_SYSTEMS, *_UBUNTUS], n=1)
    if not (boards and systems) or width not in ("", "32", "64"):
        return ""
    return f" Did you mean {boards[0]}:{systems[0]}{width and '-'}{width}?"


def board_in_name(name: str) -> str:
    """The Raspberry Pi model that a device's name starts with, or nothing."""
    board = name.lower().partition(":")[0]
    board = ALIASES.get(board, board)
    return board if board in _BOARDS and board.startswith("pi") else ""


def board_of_model(model: str) -> str:
    """The board of a model such as "Raspberry Pi 5 Model B Rev 1.0", or nothing."""
    found = re.match(r"Raspberry Pi (Compute Module )?(Zero 2|Zero|\d*)", model)
    if not found:
        return ""
    if found[2].startswith("Zero"):
        return f"pi-{found[2].lower().replace(' ', '-')}"
    return board_in_name(f"{'cm' if found[1] else 'pi'}{found[2] or 1}")


_NEXT_STEP = "Write it again on the board: wheelhook device --json > board.json"
_VERSION = r"\d{1,3}(\.\d{1,3}){1,2}"
# As wheels' tags and `uname -m` have them. Debian's names, such as armhf, would fit no wheel.
_MACHINE = (
    r"armv5tel|armv[678]l|aarch64|x86_64|i[3-6]86"
    r"|(alpha|ia64|loongarch|m68k|mips|parisc|ppc|riscv|s390|sh4|sparc)\w*"
)
_FLAGS = re.ASCII | re.IGNORECASE | re.DOTALL


def parse_device(text: str, where: str) -> Device:
    try:
        data = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{where}:{getattr(error, 'lineno', 1)}: not JSON. {_NEXT_STEP}") from None
    return device_from_json(data, where, rename=True)


def device_from_json(data: Any, where: str, *, rename: bool = False) -> Device:
    """Validate a saved device. `where` is its file, for errors.

    With `rename`, a probed device takes the name of that file: here it is not "this machine".
    """
    if not isinstance(data, Mapping) or data.get("format") is None:
        raise InputError(f'{where} is not a device file: it has no "format". {_NEXT_STEP}')

    def refusal(key: str, wanted: str) -> InputError:
        shown = json.dumps(data.get(key), default=str)[:60]
        fault = f"can't be {shown}" if data.get(key) is not None else "is missing"
        return InputError(f'{where}: "{key}" {fault}: it takes {wanted}. {_NEXT_STEP}')

    def choice(key: str, default: Any, *allowed: object) -> Any:
        value = default if data.get(key) is None else data[key]
        if not any(type(value) is type(one) and value == one for one in (default, *allowed)):
            raise refusal(key, " or ".join(map(json.dumps, allowed)))
        return value

    def text(key: str, pattern: str, example: str, default: str = "") -> str:
        value = default if data.get(key) in (None, "") else data[key]
        if not isinstance(value, str) or not re.fullmatch(pattern, value.strip(), _FLAGS):
            raise refusal(key, f'text such as "{example}"')
        return value.strip()

    def word(key: str, pattern: str, example: str, default: str = "") -> str:
        return text(key, pattern, example, default).lower()

    if type(data["format"]) is int and data["format"] > 1:
        raise InputError(
            f"{where} has device format {data['format']}; this wheelhook reads format 1. "
            "Upgrade it."
        )
    choice("format", 1, 1)
    name = text("name", ".*", "garden", THIS_MACHINE)
    if rename and name == THIS_MACHINE:
        name = os.path.basename(where)
    machine = word("machine", _MACHINE, 'armv6l", "armv7l" or "aarch64')
    python = Version(word("python", _VERSION, "3.11.2"))
    implementation = word("implementation", r"\w+", "cpython", "cpython")
    abi = f"cp{python.major}{python.minor}"
    glibcxx = word("glibcxx", f"({_VERSION})?", "3.4.30")
    return Device(
        name=one_line(name),
        machine=machine,
        python=python,
        libc=word("libc", "glibc|musl", 'glibc" or "musl'),
        libc_version=Version(word("libc_version", _VERSION, "2.36")),
        arm_level=choice("arm_level", None, 5, 6, 7, 8) or LOWEST_ARM_LEVELS.get(machine),
        glibcxx=Version(glibcxx) if glibcxx else None,
        os=word("os", r"[\w. -]*", "bookworm"),
        implementation=implementation,
        abi=word("abi", f"({abi}[a-z]*)?" if implementation == "cpython" else r"\w*", abi),
        hard_float=choice("hard_float", True, True, False),
        kernel=one_line(text("kernel", ".*", "6.12.25+rpt-rpi-v8")),
        board=word("board", r"[\w-]*", "pi4", board_in_name(name)),
        page_size=choice("page_size", 0, 4096, 8192, 16384, 32768, 65536),
    )
