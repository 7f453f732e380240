"""Reads the device that `wheelhook device --json` wrote."""

import json
import os
import re
from collections.abc import Mapping
from typing import Any

from packaging.version import Version

from wheelhook.devices.boards import LOWEST_ARM_LEVELS, board_in_name
from wheelhook.model.device import THIS_MACHINE, Device
from wheelhook.model.errors import InputError
from wheelhook.model.text import one_line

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
