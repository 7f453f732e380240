"""Which Debian package holds a library, module or program, from the sorted tables beside this.

They are searched, not parsed: an install asks about a few dozen of their thousands of lines.
"""

import base64
import bisect
import functools
import re
import zlib
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from packaging.version import Version

from wheelhook.toolkit import Device, has_library


@functools.cache
def text_of(table: str) -> str:
    return Path(__file__).with_name(table).read_text()


def lines_starting(prefix: str, table: str) -> Iterator[str]:
    text = text_of(table)

    def head_of_line_at(position: int) -> str:
        start = text.rfind("\n", 0, position) + 1
        return text[start : start + len(prefix)]

    after_heading = text.index("\n") + 1
    start = bisect.bisect_left(range(len(text)), prefix, after_heading, key=head_of_line_at)
    while text.startswith(prefix, start):
        end = text.index("\n", start)
        yield text[start:end]
        start = end + 1


def lines_with(words: str, table: str) -> Iterator[str]:
    text = text_of(table)
    end = text.index("\n")
    while (found := text.find(words, end)) >= 0:
        start, end = text.rfind("\n", 0, found) + 1, text.index("\n", found)
        yield text[start:end]


_LIBRARIES = "libraries.txt"
#: The releases that the tables have a column for, oldest first.
RELEASES = ("bullseye", "bookworm", "trixie")
# Ubuntu 24.04 took trixie's t64 names, with an earlier glibc.
_FIRST_GLIBCS = (Version("0"), Version("2.36"), Version("2.39"))
# Raspberry Pi's own archive has these, in versions that Debian's lacks:
# https://archive.raspberrypi.com/debian/pool/main/
_RASPBERRY_PIS = re.compile(r"lib(camera|lgpio|rgpio|pigpio|pisp|kms|drm|wiringpi)", re.IGNORECASE)


def _rows(lines: Iterable[str]) -> dict[str, list[str]]:
    """By the name that starts a line, its package in each release."""
    rows = {}
    for line in lines:
        soname, *names = line.split()
        for column in range(1, len(names)):
            names[column] = names[column - 1] if names[column] == "=" else names[column]
        rows[soname] = names
    return rows


@functools.lru_cache(maxsize=1024)
def _rows_starting(prefix: str, table: str = _LIBRARIES) -> dict[str, list[str]]:
    return _rows(lines_starting(prefix, table))


def _packages_of(soname: str) -> list[str]:
    """Its package in each release, or nothing if the table doesn't know it."""
    return _rows_starting(f"{soname} ").get(soname, [])


@functools.lru_cache(maxsize=1024)
def _rows_of(package: str) -> dict[str, list[str]]:
    rows = _rows(lines_with(f" {package}", _LIBRARIES))
    return {name: row for name, row in rows.items() if package in row}


def _column(device: Device) -> int:
    """The device's column. It goes by glibc, so that Ubuntu gets the nearest release's."""
    return bisect.bisect_right(_FIRST_GLIBCS, device.libc_version) - 1


def nearest_release(device: Device) -> str:
    return RELEASES[_column(device)]


def soname_of(stem: str, device: Device) -> str | None:
    """The library that `ctypes.util.find_library(stem)` would find in the device's release."""
    prefix = f"lib{stem}.so."
    sonames = [name for name in _rows_starting(prefix) if package_of(name, device)]
    return max(sonames, key=lambda name: Version(name.removeprefix(prefix)), default=None)


def package_of(soname: str, device: Device) -> str | None:
    name = (_packages_of(soname) or ["-"] * len(RELEASES))[_column(device)]
    return name if name != "-" else None


def owner_of(name: str, filename: str, device: Device) -> str | None:
    """The package that modules.txt, typelibs.txt, programs.txt or plugins.txt has for a name."""
    row = _rows_starting(f"{name} ", filename).get(name)
    package, _, only_width = row[_column(device)].partition(":") if row else ("-", "", "")
    if package == "-" or (only_width and device.is_32_bit_arm):
        return None
    return package.replace("*", "python3-" + name.lower().replace("_", "-"))


def digest(function: str) -> str:
    """The four letters that stand for a function in functions.txt, which would be large."""
    return base64.b32encode(zlib.crc32(function.encode()).to_bytes(4)).decode()[:4]


def functions_among(names: Collection[str], soname: str, device: Device) -> set[str]:
    """Those of `names` that the release's library has. Empty if the table doesn't know it."""
    row = _rows_starting(f"{soname} ", "functions.txt").get(soname)
    cell = row[RELEASES.index(device.os)] if row and device.os in RELEASES else ""
    digests = set(re.findall("....", cell))
    return {name for name in names if digest(name) in digests}


def lacks(device: Device, soname: str) -> bool:
    """Whether the device's release is known not to have a library that another release has."""
    if device.os not in RELEASES or not _packages_of(soname) or _RASPBERRY_PIS.match(soname):
        return False
    return _packages_of(soname)[RELEASES.index(device.os)] == "-"


def comes_later(name: str, device: Device) -> bool:
    """Whether a library, by pkg-config's name for it, first came after the device's release."""
    rows = _rows_starting(f"lib{name.removeprefix('lib')}.so.").values()
    column = _column(device)
    is_new = all(package == "-" for row in rows for package in row[: column + 1])
    return bool(rows) and is_new and device.os in RELEASES and not _RASPBERRY_PIS.match(name)


def lacks_package(device: Device, package: str) -> bool:
    """As `lacks`, for a library's package."""
    sonames = _rows_of(package)
    return bool(sonames) and all(lacks(device, soname) for soname in sonames)


def has_libraries_of(package: str, device: Device) -> bool:
    """Whether the device has every library of the package, wherever they came from."""
    sonames = [soname for soname in _rows_of(package) if package_of(soname, device) == package]
    return bool(sonames) and all(has_library(device, soname) for soname in sonames)


def renamed_for(package: str, device: Device) -> str:
    """A package's name on the device. piwheels gives the builder's, and trixie renamed many."""
    column, plain = _column(device), _base_name(package)
    ours = (names[column] for names in _rows_of(package).values())
    return next((name for name in ours if _base_name(name) == plain), package)


def package_among(soname: str, packages: Iterable[str]) -> str | None:
    """The one of `packages` that holds a library, by the table or by Debian's naming rule."""
    by_rule = re.sub(r"[-_.]", "", soname.replace(".so", "").lower())
    holders = [by_rule, *(_base_name(name) for name in _packages_of(soname) if name != "-")]
    holding = (package for package in packages if _base_name(package).startswith(tuple(holders)))
    return next(holding, None)


def _base_name(package: str) -> str:
    """The name without the parts that change between releases."""
    return re.sub(r"t64|v5$|[-.]", "", package)
