"""Works out which system libraries a set of wheels links or opens, and their packages."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace

from wheelhook.plugins.binary.contents import (
    basename,
    bundled_names,
    code_in,
    is_for_elsewhere,
    is_library,
    names_a_machine,
    used_binaries,
    with_linked,
)
from wheelhook.plugins.binary.opened import Binding, bindings_in, is_imported_by_package
from wheelhook.toolkit import (
    Device,
    Effect,
    Plan,
    System,
    Verdict,
    Wheel,
    elf_machine,
    exported_names,
    has_library,
    hookimpl,
    library_files,
    normalise,
)

# Part of the C library, or of any system that can run Python and a package manager.
_EVERYWHERE = re.compile(
    r"ld(64)?[-.]|lib(c|m|dl|rt|pthread|util|resolv|anl|mvec|gcc_s|z)\.so"
    r"|libc\.musl|libbz2\.so\.1\.0|libnsl\.so\.1|libstdc\+\+\.so\.[6*]"
)
# Qt starts no application without its platform plugin, and takes this one unless it is told not to.
_MAIN_PLUGIN = "/platforms/libqxcb.so"
# What a library opens is a choice of back ends. Every other way to play sound ends in this one.
_MAIN_BACK_END = "libasound.so.2"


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
def wheelhook_inspect(wheel: Wheel, device: Device, system: System) -> Verdict | None:
    """Judge a binding that takes a function which the system's library lacks."""
    for binding in bindings_in(wheel):
        names = [name for group in binding.libraries for name in group]
        for name in names if binding.functions and not _brings_any(wheel, names) else ():
            if absent := _absent_functions(name, binding.functions, system):
                return _too_old(wheel, binding, _soname(name), absent[0], device)
    return None


def _absent_functions(name: str, wanted: Collection[str], system: System) -> list[str]:
    """A copy on the device is asked first, since its owner may have built a newer one."""
    present: set[str] = set()
    for path in library_files(system.device, _soname(name)):
        with open(path, "rb") as stream:
            present |= exported_names(stream).intersection(wanted)
    present = present or set(system.library_functions(name, wanted))
    # The rest may be another object's attributes. A library's own are alike in their first word.
    prefixes = tuple({function.partition("_")[0] + "_" for function in present})
    absent = sorted(each for each in wanted if each.startswith(prefixes) and each not in present)
    return absent if len(absent) < len(present) else []


def _too_old(wheel: Wheel, binding: Binding, soname: str, function: str, device: Device) -> Verdict:
    library = soname.removesuffix(".*")
    message = f"needs {function}, in {binding.member}, which the {library} of {device.os} lacks"
    if not is_imported_by_package(wheel, binding.member):
        return Verdict.warn("library", message)
    # An extra that the binding tries to import is its author's way to a newer library.
    imported = set(map(normalise, binding.imports))
    lines = [line for line in wheel.metadata.get_all("Requires-Dist") if ";" in line]
    names = (re.split(r"[^\w.-]", line)[0] for line in lines if "extra" in line)
    stem = library.partition(".so")[0].removeprefix("lib").lower()
    extra = next((name for name in map(normalise, names) if name in imported and stem in name), "")
    need = Verdict.needs_files("library", message, soname)
    return replace(need, constraint=extra, every_build=True)


@hookimpl
def wheelhook_apt(
    wheels: Sequence[Wheel], beside: Sequence[Wheel], device: Device, system: System
) -> dict[str, list[str]]:
    needs = {}
    for wheel, sonames in _missing(wheels, beside, device):
        file = wheel.file
        unlisted = [soname for soname in sonames if not system.listed_package_with(soname, file)]
        later, _ = _loaded_later(wheel, [*wheels, *beside], system)
        found = _packages([*unlisted, *_missing_by_name(wheel, system), *later], system)
        needs[file.name] = [*system.listed_packages(file), *found]
    return needs


def _packages(libraries: Iterable[str], system: System) -> list[str]:
    return sorted(set(filter(None, map(system.library_package, libraries))))


def _soname(name: str) -> str:
    """The file that "usb", "libusb.so" or "libusb.so.0" stands for, with * for any version."""
    if ".so." in name:
        return name
    return f"{name}.*" if name.endswith(".so") else f"lib{name}.so.*"


def _brings_any(wheel: Wheel, names: Iterable[str]) -> bool:
    stems = tuple(_soname(name).partition(".so")[0] for name in names)
    return any(own.startswith(stems) for own in bundled_names(wheel))


def _is_present(name: str, device: Device) -> bool:
    return bool(_EVERYWHERE.match(_soname(name))) or has_library(device, _soname(name))


def _missing_by_name(wheel: Wheel, system: System) -> Iterator[str]:
    """The libraries that its Python code opens and won't find: of each choice, the first."""
    for names in (group for binding in bindings_in(wheel) for group in binding.libraries):
        if not (_brings_any(wheel, names) or any(_is_present(n, system.device) for n in names)):
            yield from [name for name in names if system.library_package(name)][:1]


def _loaded_later(
    wheel: Wheel, others: Sequence[Wheel], system: System
) -> tuple[set[str], dict[str, set[str]]]:
    """The missing libraries that no import loads: those of plugins, programs and back ends.

    First come those that the wheel's main job needs. Then, by file, those of its optional parts.
    """
    device = system.device
    code = code_in(wheel, device)
    binaries = {
        path: binary
        for path, binary in (code.imported | code.optional).items()
        if binary.machine == elf_machine(device.machine)
    }
    parts = [
        path
        for path in binaries
        if path in code.optional and not is_for_elsewhere(path)
        if path in code.for_machine or not names_a_machine(path)
    ]
    main = [path for path in parts if not is_library(path) or path.endswith(_MAIN_PLUGIN)]
    main += [path for path in parts if path in code.for_machine]
    loaded = with_linked(main, binaries) | code.imported
    linked = {name for binary in used_binaries(code, device) for name in binary.needed}
    linked = linked if wheel.file.is_native else set()
    needed = {name for binary in loaded.values() for name in binary.needed}
    optional = {path: set(binaries[path].needed) for path in parts if path not in loaded}
    for path, binary in binaries.items():
        if binary.opened and (path in loaded or not code.imported):
            needed.update({_MAIN_BACK_END}.intersection(binary.opened))
            opened = [name for name in binary.opened if not _brings_any(wheel, [name])]
            optional[path] = {*optional.get(path, ()), *opened}

    names = needed.union(*optional.values()) - linked
    missing = {name for name in names if not _is_present(name, device)}
    if missing:
        missing -= {name for other in others for name in bundled_names(other)}
    return needed & missing, {path: own & missing - needed for path, own in optional.items()}


def _optional_note(
    wheel: Wheel, others: Sequence[Wheel], system: System, named: Collection[str]
) -> Iterator[Verdict]:
    """What its optional parts need, beyond the packages that are `named` already."""
    _, optional = _loaded_later(wheel, others, system)
    # A part that wants more of a bundled toolkit is for another wheel: the system's won't fit.
    toolkits = tuple(name[:6] for name in bundled_names(wheel) if name.startswith("libQt"))
    parts = {
        path: set(_packages(sonames, system)).difference(named)
        for path, sonames in sorted(optional.items())
        if not any(soname.startswith(toolkits) for soname in sonames)
    }
    if packages := system.missing(set().union(*parts.values())):
        neediest = max(parts, key=lambda path: len(parts[path].intersection(packages)))
        # auditwheel puts a hash in the name of a library that it bundles.
        example = re.split(r"-[0-9a-f]{8}\b|\.so", basename(neediest))[0]
        message = f"only optional parts, as in {example}, use {', '.join(packages)}"
        yield Verdict("optional", message, project=wheel.file.name)


@hookimpl
def wheelhook_planned(
    plan: Plan, wheels: Sequence[Wheel], beside: Sequence[Wheel], system: System
) -> Iterator[Verdict]:
    for wheel, sonames in _missing(wheels, beside, plan.device):
        for soname in sonames:
            if warning := _warning(wheel, soname, system):
                yield replace(warning, filenames=_files_that_link(wheel, soname, plan.device))
        yield from _optional_note(wheel, [*wheels, *beside], system, plan.apt)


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
