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
_PAGE_SIZES = (0, 4096, 8192, 16384, 32768, 65536)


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
    if not isinstance(data, Mapping) or not isinstance(data.get("format"), int):
        raise InputError(f"{where} is not a device file. {_NEXT_STEP}")
    if data["format"] != 1:
        raise InputError(
            f"{where} has device format {data['format']!r}; this wheelhook reads format 1. "
            "Upgrade it."
        )

    def field(key: str, pattern: str, default: str | None = None) -> str:
        value = data.get(key) or default
        if value is None:
            raise InputError(f'{where}: "{key}" is missing. {_NEXT_STEP}')
        if not isinstance(value, str) or not re.fullmatch(pattern, value.strip().lower(), re.ASCII):
            shown = json.dumps(value, default=str)
            raise InputError(f'{where}: "{key}" can\'t be {shown}. {_NEXT_STEP}')
        return value.strip().lower()

    level = data.get("arm_level")
    hard_float = data.get("hard_float", True)
    if level not in (None, 5, 6, 7, 8) or not isinstance(hard_float, bool):
        raise InputError(
            f'{where}: "arm_level" must be 6, 7, 8 or null, and "hard_float" true or false. '
            f"{_NEXT_STEP}"
        )
    page_size = data.get("page_size") or 0
    if page_size not in _PAGE_SIZES:
        raise InputError(f'{where}: "page_size" must be in bytes, like 4096 or 16384. {_NEXT_STEP}')
    name = str(data.get("name") or THIS_MACHINE)
    if rename and name == THIS_MACHINE:
        name = os.path.basename(where)
    machine = field("machine", r"\w+")
    return Device(
        name=one_line(name),
        machine=machine,
        python=Version(field("python", _VERSION)),
        libc=field("libc", "glibc|musl"),
        libc_version=Version(field("libc_version", _VERSION)),
        arm_level=level or LOWEST_ARM_LEVELS.get(machine),
        glibcxx=Version(field("glibcxx", _VERSION)) if data.get("glibcxx") else None,
        os=field("os", r"[\w. -]*", ""),
        implementation=field("implementation", r"\w+", "cpython"),
        abi=field("abi", r"\w*", ""),
        hard_float=hard_float,
        kernel=one_line(str(data.get("kernel", ""))),
        board=field("board", r"[\w-]*", board_in_name(name)),
        page_size=page_size,
    )
