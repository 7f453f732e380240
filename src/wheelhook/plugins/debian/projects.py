"""What Debian's packaging tells of a project: its package, and what it needs to build and run."""

import functools
import re
from collections.abc import Sequence

from wheelhook.plugins.binary.contents import code_in, linked_libraries
from wheelhook.plugins.debian.architectures import is_debian_like
from wheelhook.plugins.debian.tables import lines_starting, nearest_release, package_of
from wheelhook.toolkit import (
    SYSTEMS,
    Device,
    Recipe,
    Verdict,
    Wheel,
    hookimpl,
    parse_version,
)

_NEEDS_PYGOBJECT = re.compile(r"pygobject(?![\w.-])(?!.*\bextra\b)", re.IGNORECASE)


@hookimpl
def wheelhook_recipe(name: str, device: Device) -> Recipe | None:
    release = nearest_release(device)
    row = _row(name, release) if is_debian_like(device) else None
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
    for wheel in wheels if is_debian_like(device) else ():
        row = _row(wheel.file.name, nearest_release(device))
        typelibs = list(filter(_is_typelib, _names(row[-1]))) if row else []
        if typelibs and _uses_pygobject(wheel):
            needs[wheel.file.name] = typelibs
    return needs


@hookimpl
def wheelhook_inspect(wheel: Wheel, device: Device) -> Verdict | None:
    """Warn of the libraries whose ABI changed when 32-bit systems took 64-bit time."""
    is_at_risk = wheel.file.is_native and device.is_32_bit_arm and is_debian_like(device)
    if not (is_at_risk and _is_older_than_trixie(wheel)):
        return None
    sonames = linked_libraries(wheel, code_in(wheel, device), device)
    packages = {package_of(name, device) or "" for name in sonames}
    changed = sorted(package for package in packages if "t64" in package)
    if not changed:
        return None
    return Verdict.warn(
        "time64",
        f"it was built before 64-bit time changed the ABI of {', '.join(changed)}; "
        "if it misbehaves, take a newer version or build it",
    )


def _is_older_than_trixie(wheel: Wheel) -> bool:
    file, trixie = wheel.file, SYSTEMS["trixie"]
    for release in SYSTEMS.values():
        if release.builder_abi == file.builder_abi:
            return release.glibc < trixie.glibc
    for platform in file.platforms:
        if found := re.match(r"manylinux(?:_2_(\d+)|\d)", platform):
            return int(found[1] or 0) < trixie.glibc.minor
    return False


def _is_typelib(package: str) -> bool:
    return package.startswith("gir1.2-")


def _uses_pygobject(wheel: Wheel) -> bool:
    lines = wheel.metadata.get_all("Requires-Dist")
    return wheel.file.name == "pygobject" or any(map(_NEEDS_PYGOBJECT.match, lines))


@functools.lru_cache(maxsize=4096)
def _row(name: str, release: str) -> list[str] | None:
    line = next(lines_starting(f"{name} ", f"projects-{release}.txt"), None)
    return line.split()[1:] if line else None


def _names(cell: str) -> tuple[str, ...]:
    return () if cell == "-" else tuple(cell.split(","))
