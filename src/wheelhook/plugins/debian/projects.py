"""Gives the Debian package of a project, module or typelib, and what a project's package needs."""

import functools
import re
from collections.abc import Sequence

from wheelhook.plugins.debian.libraries import lines_starting, nearest_release, owner_of
from wheelhook.toolkit import (
    SYSTEMS,
    Build,
    Device,
    ModuleProvider,
    Recipe,
    Remedy,
    Wheel,
    hookimpl,
    parse_version,
)

_NEEDS_PYGOBJECT = re.compile(r"pygobject(?![\w.-])(?!.*\bextra\b)", re.IGNORECASE)
# Parts of the standard library that Debian packages apart. These names hold in every release.
_SPLIT_OFF = {
    "tkinter": "python3-tk",
    "_tkinter": "python3-tk",
    "turtle": "python3-tk",
    "idlelib": "idle",
    "ensurepip": "python3-venv",
}
_SPLIT_OFF_BEFORE_TRIXIE = {"distutils": "python3-distutils", "lib2to3": "python3-lib2to3"}


@hookimpl
def wheelhook_recipe(name: str, device: Device) -> Recipe | None:
    release = nearest_release(device)
    row = _row(name, release) if device.libc == "glibc" else None
    if not row:
        return None
    package, version, build_packages, run_packages = row
    # A relative such as Ubuntu shares Debian's names, but not its versions.
    is_debians = device.os == release
    # Without a version it is never advised. It would remove Raspberry Pi OS's python3-rpi-lgpio.
    is_harmful = package == "python3-rpi.gpio" and release != "bullseye"
    return Recipe(
        build_packages=_names(build_packages),
        run_packages=tuple(needed for needed in _names(run_packages) if not _is_typelib(needed)),
        debian_package=package if is_debians else "",
        debian_version=parse_version(version) if is_debians and not is_harmful else None,
    )


@hookimpl
def wheelhook_remedy(build: Build) -> list[Remedy]:
    """Offer Debian's own package of a project that fails to build."""
    package, version, device = (
        build.recipe.debian_package,
        build.recipe.debian_version,
        build.device,
    )
    system = SYSTEMS.get(device.os)
    if not (version and system) or system.python.release[:2] != device.python.release[:2]:
        return []
    return [
        Remedy.advice(
            f"Or use Debian's {build.name} {version}, in a venv made with --system-site-packages:\n"
            f"  sudo apt install {package}"
        )
    ]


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


@hookimpl
def wheelhook_module(name: str, device: Device) -> ModuleProvider | None:
    """Name the package that has a module, if the device's Python can use Debian's packages."""
    nearest = nearest_release(device)
    release = SYSTEMS["forky" if device.os == "forky" else nearest]  # it has trixie's names
    if device.libc != "glibc" or device.python.release[:2] != release.python.release[:2]:
        return None
    split_off = _SPLIT_OFF | ({} if nearest == "trixie" else _SPLIT_OFF_BEFORE_TRIXIE)
    if name not in split_off:
        package = owner_of(name, "modules.txt", device)
    else:
        # Any other Python, such as pyenv's or Docker's, has a standard library of its own.
        package = split_off[name] if device.python == release.python else None
    return ModuleProvider(debian_package=package) if package else None


@hookimpl
def wheelhook_library(name: str, device: Device) -> str | None:
    return owner_of(name, "typelibs.txt", device) if name.endswith(".typelib") else None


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
