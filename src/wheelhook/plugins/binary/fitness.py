"""Rejects a wheel whose compiled code can't run on the device."""

from collections.abc import Collection, Iterator

from packaging.version import Version

from wheelhook.plugins.binary.contents import (
    Code,
    basename,
    bundled_names,
    code_in,
    is_library,
    linked_libraries,
    names_a_machine,
    used_binaries,
)
from wheelhook.toolkit import (
    BOARDS,
    Binary,
    Device,
    Settings,
    System,
    Verdict,
    Wheel,
    elf_machine,
    has_library,
    hookimpl,
    parse_version,
)


@hookimpl
def wheelhook_inspect(wheel: Wheel, device: Device, settings: Settings) -> Verdict | None:
    code = code_in(wheel, device)
    if code.damaged:
        return Verdict.reject("binary", f"{basename(code.damaged[0])} is a damaged library")
    if not (wheel.file.is_native or code.optional):
        return None
    bundled = bundled_names(wheel)
    for builds in _required_groups(wheel, code, device):
        rejections = [
            _rejection(member, builds[member], device, bundled, settings) for member in builds
        ]
        if rejections and all(rejections):
            return rejections[0]
    if not wheel.file.is_native:
        return _judge_pure(wheel, code, device)
    return Verdict.clear("builder-os", "its ELF headers fit the device")


@hookimpl(specname="wheelhook_inspect")
def wheelhook_inspect_links(wheel: Wheel, device: Device, system: System) -> Verdict | None:
    """Judge the libraries that only other releases of the device's OS have."""
    if not wheel.file.is_native:
        return None
    code = code_in(wheel, device)
    dropped = [
        soname
        for soname in linked_libraries(wheel, code, device)
        if system.lacks_library(soname) and not has_library(device, soname)
    ]
    # Of libraries that are loaded by hand, one that can load may be all that is used.
    has_another = not code.imported and any(
        set(dropped).isdisjoint(binary.needed) for binary in used_binaries(code, device)
    )
    if not dropped or has_another:
        return None
    message = f"needs {' and '.join(dropped)}, which {system.name} {device.os} doesn't have"
    return Verdict.needs_files("binary", message, *dropped)


def _required_groups(wheel: Wheel, code: Code, device: Device) -> Iterator[dict[str, Binary]]:
    """Groups of alternative files. The wheel works only if one file in every group can load."""
    # numpy marks the modules that choose their code at run time as ARMv8, beside plain ones.
    chooses_at_run_time = any(
        binary.arm_level != 8
        for member, binary in code.imported.items()
        if not basename(member).startswith("lib")
    )
    for member, binary in sorted(code.imported.items()):
        is_optional = chooses_at_run_time and binary.arm_level == 8
        yield {member: binary._replace(arm_level=None) if is_optional else binary}

    for name in sorted(set(map(basename, code.for_machine))):
        yield {path: binary for path, binary in code.for_machine.items() if basename(path) == name}

    if wheel.file.is_native and not code.imported:
        # It loads its libraries by hand, or is a program. One build that can run is enough.
        ours, unlabelled = {}, {}
        for member, binary in sorted(code.optional.items()):
            if binary.machine == elf_machine(device.machine):
                ours[member] = binary
            elif not names_a_machine(member) and (binary.needed or ".so" in member):
                unlabelled[member] = binary
        yield ours or unlabelled


def _judge_pure(wheel: Wheel, code: Code, device: Device) -> Verdict | None:
    """Judge a pure wheel's libraries, unless they name their machines, as a debugger's do."""
    machines = {binary.machine for binary in code.optional.values()}
    if elf_machine(device.machine) in machines or any(map(names_a_machine, code.optional)):
        return None
    member = min(code.optional)
    name = basename(member)
    if wheel.file.source == "piwheels" and machines == {"arm"} and device.machine == "aarch64":
        return Verdict.reject("binary", f"piwheels compiled its {name} for 32 bits")
    message = f"its {name} is {code.optional[member].machine} code, which the device can't load"
    return Verdict.warn("binary", message)


_UNNUMBERED = {"GLIBC_ABI_DT_RELR": "GLIBC_2.36"}
# By the last number of a libstdc++'s newest GLIBCXX_3.4.N, that of its newest CXXABI_1.3.N:
# https://gcc.gnu.org/onlinedocs/libstdc++/manual/abi.html
_CXXABI = dict(enumerate([8, 9, 10, 11, 11, 11, 12, 12, 12, 13, 13, 14, 14, 15, 15], start=20))
# https://sourceware.org/bugzilla/show_bug.cgi?id=32653
_REFUSES_EXECUTABLE_STACKS = Version("2.41")


def _rejection(
    member: str, binary: Binary, device: Device, bundled: Collection[str], settings: Settings
) -> Verdict | None:
    """Why the device can't load the file, if it can't. `bundled` are the wheel's own libraries."""
    name = basename(member)
    problem = (
        _wrong_cpu(binary, device)
        or _wrong_libc(binary, device, bundled)
        or _newer_cxx(binary, device, bundled)
    )
    if problem:
        return Verdict.reject("binary", f"{name} {problem}")
    if (page := min(binary.largest_page, binary.allocator_page)) < device.page_size:
        fault = "is laid out" if page == binary.largest_page else "has a jemalloc that was built"
        message = (
            f"{name} {fault} for pages of {page // 1024} KiB, "
            f"and the device's are {device.page_size // 1024} KiB"
        )
        return Verdict.reject("binary", message, hint=_how_to_get_small_pages(device, settings))
    is_strict = device.libc == "glibc" and device.libc_version >= _REFUSES_EXECUTABLE_STACKS
    if is_strict and binary.has_executable_stack and is_library(member):
        message = f"{name} wants an executable stack, which glibc {device.libc_version} refuses"
        return Verdict.reject("binary", message)
    return None


def _how_to_get_small_pages(device: Device, settings: Settings) -> str:
    for board in {**BOARDS, **settings.board}.values():
        if board.name == device.board or board.has_kernel(device.kernel):
            return board.small_pages
    return ""


def _wrong_cpu(binary: Binary, device: Device) -> str | None:
    is_comparable = device.is_arm or not binary.machine.startswith("machine")
    if is_comparable and binary.machine != elf_machine(device.machine):
        return f"is {binary.machine} code, and the device is {device.machine}"
    if binary.hard_float not in (None, device.hard_float):
        kind = "hard" if binary.hard_float else "soft"
        return f"uses the {kind}-float ABI, and the device doesn't"
    # NEON's attribute proves nothing: libraries that have it choose their code at run time.
    if binary.arm_level and device.arm_level and binary.arm_level > device.arm_level:
        return (
            f"is ARMv{binary.arm_level} code: "
            f"an Illegal instruction on this ARMv{device.arm_level} CPU"
        )
    return None


def _wrong_libc(binary: Binary, device: Device, bundled: Collection[str]) -> str | None:
    if device.libc == "glibc" and any(needed.startswith("libc.musl") for needed in binary.needed):
        return "is built for musl, and the device has glibc"
    if glibc := _newest(binary, "GLIBC_", bundled):
        if device.libc != "glibc":
            return f"needs glibc, and the device has {device.libc}"
        if glibc > device.libc_version:
            return f"needs GLIBC_{glibc}, and the device has glibc {device.libc_version}"
    return None


def _newer_cxx(binary: Binary, device: Device, bundled: Collection[str]) -> str | None:
    if not device.glibcxx:
        return None
    present = {"GLIBCXX_": device.glibcxx}
    if number := _CXXABI.get(device.glibcxx.micro):
        present["CXXABI_"] = Version(f"1.3.{number}")
    for prefix, version in present.items():
        needed = _newest(binary, prefix, bundled)
        if needed and needed > version:
            return f"needs {prefix}{needed}, and the device's libstdc++ has {version}"
    return None


def _newest(binary: Binary, prefix: str, bundled: Collection[str]) -> Version | None:
    """The newest symbol version of this kind that the file wants from the system."""
    names = [
        _UNNUMBERED.get(name, name)
        for library, wanted in binary.versions.items()
        # libgcc has symbol versions called GLIBC_ too, even on musl.
        if library not in bundled and "libgcc" not in library
        for name in wanted
    ]
    numbers = [name.removeprefix(prefix) for name in names if name.startswith(prefix)]
    return max(filter(None, map(parse_version, numbers)), default=None)
