"""Devices by name, as in `BOARD:OS`, and from a device file."""

import difflib
import json
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from packaging.version import Version

from wheelhook.model.device import THIS_MACHINE, Device
from wheelhook.model.errors import InputError
from wheelhook.model.facts import BOARDS, LOWEST_ARM_LEVELS, PAGE_SIZES, Board, OsRelease
from wheelhook.model.text import did_you_mean, one_line

_OLDEST_PYTHON = (3, 7)


class Catalogue:
    """The devices that have a name: each board under each OS release, and any whole devices.

    Where two entries have the same name, the later one wins.
    """

    def __init__(self, entries: Iterable[Board | OsRelease | Device]) -> None:
        self._boards: dict[str, Board] = {}
        self._releases: dict[str, OsRelease] = {}
        self._devices: dict[str, Device] = {}
        for entry in entries:
            if isinstance(entry, Board):
                self._boards[entry.name] = entry
            elif isinstance(entry, Device):
                self._devices[entry.name.lower()] = entry
            elif entry.python.release >= _OLDEST_PYTHON:
                self._releases[entry.name] = entry
        boards = self._boards.values()
        self._by_alias = {
            alias: board for board in boards for alias in board.aliases
        } | self._boards

    def all_devices(self) -> list[Device]:
        found = []
        for board in self._boards.values():
            widths = board.machine_by_width
            for release in self._releases.values():
                for width, machine in widths.items():
                    name = f"{board.name}:{release.name}" + (f"-{width}" if len(widths) > 1 else "")
                    if _runs(machine, release) and name not in self._devices:
                        found.append(_device(name, board, machine, release))
        return [*found, *map(self._with_board, self._devices.values())]

    def aliases(self) -> dict[str, str]:
        """By each other name, the board that it stands for."""
        return {alias: board.name for alias, board in self._by_alias.items() if alias != board.name}

    def has_whole_device(self, name: str) -> bool:
        return name.lower() in self._devices

    def device(self, name: str) -> Device:
        """The device that a name stands for. Raises InputError, with advice, if there is none."""
        name = name.strip().lower()
        if name in self._devices:
            return self._with_board(self._devices[name])
        board_name, _, rest = name.partition(":")
        os_name, width = (rest[:-3], rest[-2:]) if rest.endswith(("-32", "-64")) else (rest, "")
        release = self._release(os_name)
        meanings = release.board_aliases if release else {}
        board = self._by_alias.get(meanings.get(board_name, board_name))
        if board and not rest:
            raise InputError(
                f"the device {name} needs an OS, as in {name}:{self._example_os(board)}. "
                "`Session.known_devices()` has all."
            )
        if not (board and release):
            hint = self._suggestion(board_name, os_name, width)
            raise InputError(
                f"{name} is neither a known device nor a file."
                f"{hint or did_you_mean(name, list(self._devices))} "
                "`Session.known_devices()` shows the names."
            )
        widths = board.machine_by_width
        if not width and len(widths) > 1:
            raise InputError(
                f"{board_name} runs both widths: say {name}-32 or {name}-64. "
                "`getconf LONG_BIT` on the board tells which."
            )
        if width and width not in widths:
            raise InputError(
                f"{board_name} has no {width}-bit OS. Use {board_name}:{release.name}."
            )
        machine = widths[width] if width else board.machines[0]
        if not _runs(machine, release):
            raise InputError(
                f"{release.family.title()} doesn't run on {board_name}, "
                f"which is ARMv{LOWEST_ARM_LEVELS[machine]}. Name another OS."
            )
        return _device(name, board, machine, release)

    def board_in(self, name: str) -> str:
        """The `Device.board` that a device's or a board's name implies, or "" if it is unknown."""
        head = name.lower().partition(":")[0]
        if board := self._by_alias.get(head):
            return "" if board.generic else board.name
        for device in self._devices.values():
            if head in (device.board.lower(), device.name.lower().partition(":")[0]):
                return device.board or head
        return ""

    def names_of(self, board: str) -> list[str]:
        """Every name by which a recipe may mean a `Device.board`."""
        others = [*self._by_alias, *self._devices] if board else []
        return [board.lower(), *(name for name in others if self.board_in(name) == board)]

    def board_of_model(self, model: str) -> str:
        """The board of a model such as "Raspberry Pi 5 Model B Rev 1.0", or "" if it is unknown."""
        fitting = [
            (len(start), place, board.name)
            for place, board in enumerate(self._boards.values())
            for start in board.models
            if re.match(rf"{re.escape(start)}(?!\d)", model)
        ]
        return max(fitting)[-1] if fitting else ""

    def _with_board(self, device: Device) -> Device:
        return device if device.board else replace(device, board=self.board_in(device.name))

    def _release(self, name: str) -> OsRelease | None:
        for release in self._releases.values():
            spellings = (known.replace("-", "") for known in (release.name, *release.aliases))
            if name.replace("-", "") in spellings:
                return release
        return None

    def _example_os(self, board: Board) -> str:
        """The newest release that piwheels builds for, as a device's name has it."""
        usual = [own for own in self._releases.values() if own.builder_abi and not own.testing]
        return (usual[-1].name if usual else "OS") + ("-64" if len(board.machines) > 1 else "")

    def _suggestion(self, board: str, os_name: str, width: str) -> str:
        """A sentence that suggests another spelling, of the same CPU and width.

        Names such as armel and arm64, or pi1 and pi4, are a letter apart and share no wheel.
        """

        def plain(word: str) -> str:
            return re.sub(r"^(raspberry|r)(?=pi)", "", re.sub(r"[\W_]", "", word))

        boards = [
            known for known in [*self._boards, *self._by_alias] if plain(known) == plain(board)
        ]
        names = [name for own in self._releases.values() for name in (own.name, *own.aliases)]
        releases = difflib.get_close_matches(os_name, names, n=1)
        if not (boards and releases) or re.search(r"-\d+$", os_name):
            return ""
        return f" Did you mean {boards[0]}:{releases[0]}{width and '-'}{width}?"


def _runs(machine: str, release: OsRelease) -> bool:
    return LOWEST_ARM_LEVELS.get(machine, release.lowest_arm_level) >= release.lowest_arm_level


def _device(name: str, board: Board, machine: str, release: OsRelease) -> Device:
    return Device(
        name,
        machine,
        release.python,
        release.libc,
        release.libc_version,
        board.arm_level,
        release.glibcxx,
        release.name,
        board="" if board.generic else board.name,
        page_size=board.page_size_under(machine, release.family),
        os_family=release.family,
    )


def board_in_name(name: str) -> str:
    """The built-in board that a device's name implies. A stored device leaves that out."""
    return Catalogue(BOARDS.values()).board_in(name)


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
        board=word("board", r"[\w.-]*", "pi4", board_in_name(name)),
        page_size=choice("page_size", 0, *PAGE_SIZES),
        os_family=word("os_family", r"[\w.-]*", "debian"),
        nvidia_gpu=choice("nvidia_gpu", False, True, False),
    )
