"""Boards and OS releases, and how their tables are read.

The built-in tables are in wheelhook/data. A user's wheelhook.toml has the same schema, and goes
through the same functions, each of which raises ValueError for a table that is wrong.
"""

from __future__ import annotations

import functools
import re
import tomllib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import KW_ONLY, dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Protocol, TypeVar

from packaging.version import Version

from wheelhook.model.containers import FrozenDict, frozen, settle
from wheelhook.model.names import parse_version

T = TypeVar("T")

LOWEST_ARM_LEVELS = {"armv6l": 6, "armv7l": 7, "aarch64": 8}
PAGE_SIZES = (4096, 8192, 16384, 32768, 65536)
_WIDTHS = {"armv6l": "32", "armv7l": "32", "aarch64": "64", "x86_64": "64", "riscv64": "64"}
_NAME = re.compile(r"[a-z0-9][a-z0-9._-]*")
_KINDS: dict[Any, str] = {
    str: "text in quotes",
    int: "a whole number",
    float: "a number with a decimal point",
    bool: "true or false",
    list: "a list of text in quotes",
    dict: "a table",
}


def read_table(table: object, what: str, kinds: Mapping[str, type]) -> dict[str, Any]:
    """Check a table's keys and the types of its values, and return it with Python's names.

    A `list` is one of text, and becomes a tuple. An `object` is left for the caller to check.
    """
    if not isinstance(table, Mapping):
        raise ValueError(f"{what} must be a table")
    values = {}
    for written, value in table.items():
        key = str(written).lower().replace("_", "-")
        if key not in kinds:
            raise ValueError(f"{what} has {', '.join(kinds)}, but not {written}")
        if not _is_a(kinds[key], value):
            raise ValueError(f"{key} must be {_KINDS[kinds[key]]}")
        values[key.replace("-", "_")] = tuple(value) if kinds[key] is list else value
    return values


def _is_a(kind: type, value: object) -> bool:
    if kind is list:
        return isinstance(value, list | tuple) and all(isinstance(item, str) for item in value)
    return isinstance(value, Mapping) if kind is dict else kind in (object, type(value))


def python_release_date(python: Version) -> datetime:
    """A day by which a Python 3 had come out. Since 3.9, 3.N has come in October of 2011 + N."""
    return datetime(2011 + python.minor, 12, 31, tzinfo=UTC)


def as_version(key: str, value: object) -> Version:
    # Never a float: 3.10 would be read as 3.1.
    if isinstance(value, Version):
        return value
    if isinstance(value, str) and (version := parse_version(value)):
        return version
    raise ValueError(f"{key} must be a version such as '3.11', not {value!r}")


def _check_names(*names: str) -> None:
    for name in names:
        if not _NAME.fullmatch(name):
            raise ValueError(f"{name!r} must be one word in lower case, such as rock-5b")


@dataclass(frozen=True)
class Board:
    """A kind of board, which is the first half of a device's name."""

    name: str
    #: What `uname -m` says under each OS that it runs: at most one for each width.
    machines: tuple[str, ...]
    _: KW_ONLY
    #: The CPU's ARM version. The default is the lowest that runs all of `machines`.
    arm_level: int | None = None
    aliases: tuple[str, ...] = ()
    #: How /proc/device-tree/model starts on such a board.
    models: tuple[str, ...] = ()
    #: The size of its memory pages under a 64-bit OS of these families, or of any if there is none.
    page_size: int = 4096
    page_size_on: tuple[str, ...] = ()
    #: How `uname -r` ends for its kernel with those pages, and advice on getting smaller ones.
    kernel: str = ""
    small_pages: str = ""
    #: Whether it stands for any board with such a CPU. Its devices then have no `Device.board`.
    generic: bool = False
    #: What a program in a root is told about it.
    emulation: Mapping[str, Any] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        _check_names(self.name, *self.aliases)
        widths = {_WIDTHS.get(machine) for machine in self.machines}
        if not widths or None in widths or len(widths) < len(self.machines):
            raise ValueError(
                f"machines must list at most one of each width, from {', '.join(_WIDTHS)}"
            )
        if self.page_size not in PAGE_SIZES:
            raise ValueError(f"page-size must be one of {', '.join(map(str, PAGE_SIZES))}")
        lowest = max(LOWEST_ARM_LEVELS.get(machine, 0) for machine in self.machines)
        if self.arm_level and not 0 < lowest <= self.arm_level <= 8:
            raise ValueError(f"arm-level can't be {self.arm_level} with these machines")
        settle(self, arm_level=self.arm_level or lowest or None, emulation=frozen(self.emulation))

    @property
    def machine_by_width(self) -> dict[str, str]:
        return {_WIDTHS[machine]: machine for machine in self.machines}

    def page_size_under(self, machine: str, family: str) -> int:
        is_in_force = not self.page_size_on or family in self.page_size_on
        return self.page_size if is_in_force and _WIDTHS.get(machine) == "64" else 4096

    def has_kernel(self, release: str) -> bool:
        """Whether a kernel, as `uname -r` names it, is this board's own."""
        return bool(self.kernel) and self.kernel in release.rpartition("-")[2]


class _HasPython(Protocol):
    """The part of a Device that says which Python it has."""

    @property
    def python(self) -> Version: ...
    @property
    def implementation(self) -> str: ...
    @property
    def abi(self) -> str: ...


@dataclass(frozen=True)
class OsRelease:
    """A release of an operating system, which is the second half of a device's name."""

    name: str
    #: The distribution, such as "debian" or "alpine". It tells which system packages it has.
    family: str
    python: Version
    libc_version: Version
    _: KW_ONLY
    libc: str = "glibc"
    #: The newest GLIBCXX symbol version of its C++ library, if that has any.
    glibcxx: Version | None = None
    aliases: tuple[str, ...] = ()
    #: The oldest version of Linux that a board runs it with, for the marker `platform_release`.
    kernel: str = "0"
    #: The oldest ARM version that it runs on.
    lowest_arm_level: int = 0
    #: The boards' aliases that mean something else under this OS.
    board_aliases: Mapping[str, str] = field(default_factory=dict)
    #: What piwheels calls its builders that run it.
    builder_abi: str = ""
    #: Whether it is unfinished, so that its versions may still rise.
    testing: bool = False

    def __post_init__(self) -> None:
        _check_names(self.name, self.family, *self.aliases, *map(str, self.board_aliases.values()))
        if self.libc not in ("glibc", "musl"):
            raise ValueError("libc must be glibc or musl")
        settle(
            self,
            python=as_version("python", self.python),
            libc_version=as_version("libc-version", self.libc_version),
            glibcxx=as_version("glibcxx", self.glibcxx) if self.glibcxx else None,
            board_aliases=frozen(self.board_aliases),
        )

    @property
    def glibc(self) -> Version:
        """Its `libc_version`, under the name that `SYSTEMS` is read by."""
        return self.libc_version

    def has_python_of(self, device: _HasPython) -> bool:
        """Whether the device's Python is of this release's own kind, and can use its packages."""
        usual_abi = f"cp{self.python.major}{self.python.minor}"
        return (
            device.implementation == "cpython"
            and device.python.release[:2] == self.python.release[:2]
            and device.abi.removesuffix("m") in ("", usual_abi)
        )


_BOARD_KEYS = {
    "machines": list,
    "arm-level": int,
    "aliases": list,
    "models": list,
    "page-size": int,
    "page-size-on": list,
    "kernel": str,
    "small-pages": str,
    "generic": bool,
    "emulation": dict,
    "evidence": list,
}
_EMULATION_KEYS = {"model": str, "compatible": list, "revision": int, "cpu": dict}
_CPU_KEYS = {
    "qemu": str,
    "cores": int,
    "bogomips": float,
    "variant": int,
    "part": int,
    "revision": int,
    "features-32": str,
    "features-64": str,
}
_OS_KEYS = {
    "family": str,
    "python": str,
    "libc": str,
    "libc-version": str,
    "glibcxx": str,
    "kernel": str,
    "aliases": list,
    "lowest-arm-level": int,
    "board-aliases": dict,
    "builder-abi": str,
    "testing": bool,
    "evidence": list,
}


def read_board(name: str, table: object) -> Board:
    """The board in a [board.NAME] table."""
    values = read_table(table, "a board", _BOARD_KEYS)
    values.pop("evidence", None)
    emulation = read_table(values.pop("emulation", {}), "emulation", _EMULATION_KEYS)
    emulation["cpu"] = read_table(emulation.get("cpu", {}), "a cpu", _CPU_KEYS)
    if not 0 <= emulation.get("revision", 0) < 2**32:
        raise ValueError("revision must be a code such as 0xd04170")
    return Board(name, values.pop("machines", ()), **values, emulation=emulation)


def read_os_release(name: str, table: object) -> OsRelease:
    """The release in an [os.NAME] table."""
    values = read_table(table, "an OS", _OS_KEYS)
    values.pop("evidence", None)
    if not values.keys() >= {"family", "python", "libc_version"}:
        raise ValueError("it needs a family, a python and a libc-version")
    return OsRelease(name, **values)


@functools.cache
def data_file(filename: str) -> dict[str, Any]:
    return tomllib.loads((Path(__file__).parents[1] / "data" / filename).read_text("utf-8"))


class LazyMapping(Mapping[str, T]):
    """A mapping that is made when it is first used, so that importing it reads no file."""

    def __init__(self, make: Callable[[], Mapping[str, T]]) -> None:
        self._items = functools.cache(make)

    def __getitem__(self, name: str) -> T:
        return self._items()[name]

    def __contains__(self, name: object) -> bool:
        return name in self._items()

    def __iter__(self) -> Iterator[str]:
        return iter(self._items())

    def __len__(self) -> int:
        return len(self._items())


def built_in(filename: str, key: str, read: Callable[[str, Any], T]) -> Mapping[str, T]:
    """The [KEY.NAME] tables of one of wheelhook's own data files, by name."""
    return LazyMapping(
        lambda: FrozenDict(
            {name: read(name, table) for name, table in data_file(filename)[key].items()}
        )
    )


BOARDS = built_in("boards.toml", "board", read_board)
OS_RELEASES = built_in("os.toml", "os", read_os_release)
#: The Debian releases behind Raspberry Pi OS and piwheels' builders, oldest first.
SYSTEMS: Mapping[str, OsRelease] = LazyMapping(
    lambda: {name: release for name, release in OS_RELEASES.items() if release.builder_abi}
)
