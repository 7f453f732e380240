"""Gives each project's Debian package, and what that is built from and needs at run time."""

import functools
import re
from collections.abc import Sequence
from pathlib import Path

from wheelhook.builtins.debian.libraries import nearest_release
from wheelhook.toolkit import Device, Recipe, Wheel, hookimpl, parse_version

_NEEDS_PYGOBJECT = re.compile(r"pygobject(?![\w.-])(?!.*\bextra\b)", re.IGNORECASE)


@hookimpl
def wheelhook_recipe(name: str, device: Device) -> Recipe | None:
    release = nearest_release(device)
    row = _row(name, release) if device.libc == "glibc" else None
    if not row:
        return None
    package, version, build_packages, run_packages = row
    # A relative such as Ubuntu shares Debian's names, but not its versions.
    is_debians = device.os == release
    return Recipe(
        build_packages=_names(build_packages),
        run_packages=tuple(needed for needed in _names(run_packages) if not _is_typelib(needed)),
        debian_package=package if is_debians else "",
        debian_version=parse_version(version) if is_debians else None,
    )


@hookimpl
def wheelhook_apt(wheels: Sequence[Wheel], device: Device) -> dict[str, list[str]]:
    """The GObject typelibs that PyGObject loads, for itself and for the projects that require it.

    Debian also gives them to projects that can do without PyGObject, such as msal-extensions.
    """
    needs = {}
    for wheel in wheels if device.libc == "glibc" else ():
        row = _row(wheel.file.name, nearest_release(device))
        typelibs = list(filter(_is_typelib, _names(row[-1]))) if row else []
        if typelibs and _uses_pygobject(wheel):
            needs[wheel.file.name] = typelibs
    return needs


def _is_typelib(package: str) -> bool:
    return package.startswith("gir1.2-")


def _uses_pygobject(wheel: Wheel) -> bool:
    lines = wheel.metadata.get_all("Requires-Dist")
    return wheel.file.name == "pygobject" or any(map(_NEEDS_PYGOBJECT.match, lines))


@functools.lru_cache(maxsize=4096)
def _row(name: str, release: str) -> list[str] | None:
    # Searched, not parsed: an install asks for a few dozen of its thousands of lines.
    text = _table(release)
    start = text.find(f"\n{name} ") + 1
    return text[start : text.index("\n", start)].split()[1:] if start else None


@functools.cache
def _table(release: str) -> str:
    return Path(__file__).with_name(f"projects-{release}.txt").read_text()


def _names(cell: str) -> tuple[str, ...]:
    return () if cell == "-" else tuple(cell.split(","))
