"""Works out which system libraries a set of wheels links or opens, and their packages."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from wheelhook.plugins.binary.contents import basename, bundled_names, code_in, used_binaries
from wheelhook.toolkit import (
    Device,
    Effect,
    Plan,
    System,
    Verdict,
    Wheel,
    has_library,
    hookimpl,
    parse_source,
)

# Part of the C library, or of any system that can run Python and a package manager.
_EVERYWHERE = re.compile(
    r"ld(64)?[-.]|lib(c|m|dl|rt|pthread|util|resolv|anl|mvec|gcc_s|z)\.so"
    r"|libc\.musl|libnsl\.so\.1|libstdc\+\+\.so\.[6*]"
)


def _missing(
    wheels: Sequence[Wheel], beside: Sequence[Wheel], device: Device
) -> Iterator[tuple[Wheel, list[str]]]:
    """Each wheel, with the libraries it loads that neither a wheel nor the device has."""
    bundled = {name for wheel in wheels for name in bundled_names(wheel)}
    lacks_cxx = device.root is not None and device.glibcxx is None
    for wheel in wheels:
        used = used_binaries(code_in(wheel, device), device) if wheel.file.is_native else []
        needed = {name for binary in used for name in binary.needed}
        names = {
            name
            for name in needed - bundled
            if not _EVERYWHERE.match(name) or (lacks_cxx and "stdc++" in name)
        }
        names = {name for name in names if not has_library(device, name)}
        if names:
            names -= {basename(member) for other in beside for member in other.members}
        yield wheel, sorted(names)


@hookimpl
def wheelhook_inspect(wheel: Wheel) -> None:
    """Read its modules now, while other wheels are still arriving. The plan will need them."""
    opened_by_name(wheel)


@hookimpl
def wheelhook_apt(
    wheels: Sequence[Wheel], beside: Sequence[Wheel], device: Device, system: System
) -> dict[str, list[str]]:
    needs = {}
    for wheel, sonames in _missing(wheels, beside, device):
        file = wheel.file
        unlisted = [soname for soname in sonames if not system.listed_package_with(soname, file)]
        found = map(system.library_package, [*unlisted, *_missing_by_name(wheel, device)])
        needs[file.name] = [*system.listed_packages(file), *filter(None, found)]
    return needs


def _missing_by_name(wheel: Wheel, device: Device) -> Iterator[str]:
    """The libraries that it opens as "usb", "libusb.so" or "libusb.so.0", and won't find."""
    for name in opened_by_name(wheel):
        soname = name
        if ".so." not in name:
            soname = f"{name}.*" if name.endswith(".so") else f"lib{name}.so.*"
        stem = soname.partition(".so")[0]
        is_bundled = any(own.startswith(stem) for own in bundled_names(wheel))
        if not (is_bundled or _EVERYWHERE.match(soname) or has_library(device, soname)):
            yield name


@hookimpl
def wheelhook_planned(
    plan: Plan, wheels: Sequence[Wheel], beside: Sequence[Wheel], system: System
) -> Iterator[Verdict]:
    for wheel, sonames in _missing(wheels, beside, plan.device):
        for soname in sonames:
            if warning := _warning(wheel, soname, system):
                yield replace(warning, filenames=_files_that_link(wheel, soname, plan.device))


def _files_that_link(wheel: Wheel, soname: str, device: Device) -> tuple[str, ...]:
    """The imported files that can't be loaded without a library, if only through one another."""
    binaries = code_in(wheel, device).imported
    missing = set() if soname.startswith("libpython") else {soname}  # Python itself has that
    files: list[str] = []
    while more := [
        path for path in binaries if path not in files and missing & set(binaries[path].needed)
    ]:
        files += more
        missing = {
            name for path in more for name in (basename(path), binaries[path].soname) if name
        }
    return tuple(files)


def _warning(wheel: Wheel, soname: str, system: System) -> Verdict | None:
    """A warning of a missing library, unless the plan's list of packages says all that is known."""
    package = system.library_package(soname) or system.listed_package_with(soname, wheel.file)
    if not package:
        message = f"needs {soname}, which no wheel brings"
        hint = f"install the system package that has {soname}"
        if search := system.search_command(soname):
            message += f"; `{search}` finds its package"
            hint = f"install the package that `{search}` finds"
    elif system.device.root is not None:
        message = f"needs {soname}, which is missing; it is in {package}"
        hint = system.install_command([package])
    else:
        return None
    return Verdict(
        "library", message, Effect.WARN, hint, project=wheel.file.name, system_package=package or ""
    )


_OPENERS = ("find_library", "CDLL", "LoadLibrary", "dlopen")
_ELSEWHERE = r"(?<![a-z])(tests?|examples?|docs?|win(32|dows)?|mac(os)?|osx|darwin|\w*bsd)(?![a-z])"
# A binding is small. Reading every module of the large projects would double a cold resolve.
_MOST_MODULES = 150
_MODULE_BYTES = 2**20


def opened_by_name(wheel: Wheel) -> list[str]:
    """The literal names that a pure wheel gives, such as "zbar" or "libzbar.so.0"."""
    if wheel.file.is_native:  # a wheel that was built for a platform brings what it opens
        return []
    names: list[str] = wheel.remember("opened-1", lambda: _scan(wheel))
    return names


def _scan(wheel: Wheel) -> list[str]:
    modules = [
        member
        for member in wheel.members
        if member.endswith(".py") and not re.search(_ELSEWHERE, member.lower())
    ]
    if len(modules) > _MOST_MODULES:
        return []
    names: set[str] = set()
    for member in modules:
        source = wheel.head(member, _MODULE_BYTES)
        has_bindings = b"ctypes" in source or b"cffi" in source
        if has_bindings and any(opener.encode() in source for opener in _OPENERS):
            names |= _names_in(source)
    return sorted(names)


def _names_in(source: bytes) -> set[str]:
    """The strings passed to an opener: directly, or through a variable or a loop."""
    tree = parse_source(source)
    nodes = list(ast.walk(tree)) if tree else []
    bound: dict[str, set[str]] = {}
    for node in nodes:
        if isinstance(node, ast.For) and isinstance(node.target, ast.Name):
            bound.setdefault(node.target.id, set()).update(_strings(node.iter))
        elif isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name):
            bound.setdefault(node.targets[0].id, set()).update(_strings(node.value))

    names: set[str] = set()
    for node in nodes:
        if not (isinstance(node, ast.Call) and node.args):
            continue
        function = getattr(node.func, "attr", None) or getattr(node.func, "id", "")
        if function.endswith(_OPENERS):
            argument = node.args[0]
            names |= _strings(argument)
            if isinstance(argument, ast.Name):
                names |= bound.get(argument.id, set())
    return names


def _strings(node: ast.expr) -> set[str]:
    items = node.elts if isinstance(node, ast.Tuple | ast.List) else [node]
    values = [item.value for item in items if isinstance(item, ast.Constant)]
    return {value for value in values if isinstance(value, str)}
