"""What Debian's packaging tells of a project: its package, and what it needs to build and run."""

import functools
import os
import re
from collections.abc import Iterator, Sequence

from wheelhook.plugins.binary.contents import basename, code_in, linked_libraries
from wheelhook.plugins.binary.opened import bindings_in, runs_any
from wheelhook.plugins.debian.architectures import is_debian_like
from wheelhook.plugins.debian.tables import (
    lines_starting,
    lines_with,
    nearest_release,
    owner_of,
    package_of,
)
from wheelhook.toolkit import (
    SYSTEMS,
    Device,
    Plan,
    Recipe,
    System,
    Verdict,
    Wheel,
    elf_machine,
    hookimpl,
    parse_version,
)

_NEEDS_PYGOBJECT = re.compile(r"pygobject(?![\w.-])(?!.*\bextra\b)", re.IGNORECASE)
_PYTHON_IN_A_NAME = re.compile(r"^py(thon)?3?-?|-?py(thon)?3?$")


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


@hookimpl(specname="wheelhook_apt")
def wheelhook_apt_to_run(
    wheels: Sequence[Wheel], device: Device, system: System
) -> dict[str, list[str]]:
    """The programs that a wheel's main job runs, and the plugins of the libraries that it opens."""
    needs = {}
    for wheel in wheels if is_debian_like(device) else ():
        opened = {name for each in bindings_in(wheel) for names in each.libraries for name in names}
        libraries = filter(None, map(system.library_package, opened))
        plugins = filter(None, (owner_of(name, "plugins.txt", device) for name in libraries))
        needs[wheel.file.name] = [*plugins, *_program_packages(wheel, device)[0]]
    return needs


@hookimpl
def wheelhook_planned(plan: Plan, wheels: Sequence[Wheel], system: System) -> Iterator[Verdict]:
    """Mention the optional programs of what the user asked for. A dependency's would be noise."""
    requested = {package.name for package in plan.packages if package.requested}
    for wheel in wheels if is_debian_like(plan.device) else ():
        optional = _program_packages(wheel, plan.device)[1] if wheel.file.name in requested else ()
        if packages := system.missing(optional):
            message = f"only optional parts run the programs of {', '.join(packages)}"
            yield Verdict("optional", message, project=wheel.file.name)


def _program_packages(wheel: Wheel, device: Device) -> tuple[set[str], set[str]]:
    """The packages of the programs that its main job runs, and those that optional parts do.

    A program counts if something says that it matters, and the code has its name too.
    """
    row = next(lines_starting(f"{wheel.file.name} ", "runs.txt"), "- - -").split()
    needed = {package: _programs_of(package, device) for package in _names(row[1])}
    optional = {package: _programs_of(package, device) for package in _names(row[2])}
    for program in _wrapped_programs(wheel, device):
        if package := owner_of(program, "programs.txt", device):
            needed.setdefault(package, [program])

    def lacking(packages: dict[str, list[str]]) -> set[str]:
        return {
            package
            for package, programs in packages.items()
            if not _has_any(wheel, programs, device) and runs_any(wheel, programs)
        }

    return lacking(needed), lacking(optional) - needed.keys()


def _programs_of(package: str, device: Device) -> list[str]:
    names = (line.split()[0] for line in lines_with(f" {package}", "programs.txt"))
    return [name for name in names if owner_of(name, "programs.txt", device) == package]


def _wrapped_programs(wheel: Wheel, device: Device) -> Iterator[str]:
    """What may be programs that it is there to run, by its name, its summary or its own copies."""
    yield _PYTHON_IN_A_NAME.sub("", wheel.file.name)
    summary = (wheel.metadata.get("Summary") or "").lower()
    if "wrapper" in summary and "command" in summary:
        yield from re.findall(r"[\w-]+", summary)
    for path, binary in code_in(wheel, device).optional.items():
        if binary.machine != elf_machine(device.machine):
            yield re.split(r"[-_]", basename(path))[0]


def _has_any(wheel: Wheel, programs: Sequence[str], device: Device) -> bool:
    """Whether the wheel or the device has one of the programs already."""
    optional = code_in(wheel, device).optional
    foreign = {path for path in optional if optional[path].machine != elf_machine(device.machine)}
    own = {basename(member) for member in wheel.members if member not in foreign}
    for member in wheel.members:
        if member.endswith(".dist-info/entry_points.txt"):
            own.update(re.findall(r"(?m)^[\w-]+", wheel.head(member, 2**16).decode("latin-1")))
    folders = ("usr/bin", "usr/local/bin") if device.root else ()
    paths = (f"{device.root}/{folder}/{name}" for folder in folders for name in programs)
    return not own.isdisjoint(programs) or any(map(os.path.lexists, paths))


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
