"""Compares one ELF file's headers with a device."""

from collections.abc import Collection

from packaging.version import Version

from wheelhook.plugins.binary.contents import basename, is_library
from wheelhook.toolkit import Binary, Device, Verdict, elf_machine, parse_version

_UNNUMBERED = {"GLIBC_ABI_DT_RELR": "GLIBC_2.36"}
# By the last number of a libstdc++'s newest GLIBCXX_3.4.N, that of its newest CXXABI_1.3.N:
# https://gcc.gnu.org/onlinedocs/libstdc++/manual/abi.html
_CXXABI = dict(enumerate([8, 9, 10, 11, 11, 11, 12, 12, 12, 13, 13, 14, 14, 15, 15], start=20))
# https://sourceware.org/bugzilla/show_bug.cgi?id=32653
_REFUSES_EXECUTABLE_STACKS = Version("2.41")
_SMALL_PAGES = (
    "Or give a Pi 5 pages of 4 KiB: put kernel=kernel8.img in /boot/firmware/config.txt, "
    "and from a PC use the file that `wheelhook device --json` then writes."
)


def rejection(
    member: str, binary: Binary, device: Device, bundled: Collection[str]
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
    if binary.largest_page < device.page_size:
        message = (
            f"{name} is laid out for pages of {binary.largest_page // 1024} KiB, "
            f"and the device's are {device.page_size // 1024} KiB"
        )
        is_a_pi = device.board == "pi5" or "2712" in device.kernel
        return Verdict.reject("binary", message, hint=_SMALL_PAGES if is_a_pi else "")
    is_strict = device.libc == "glibc" and device.libc_version >= _REFUSES_EXECUTABLE_STACKS
    if is_strict and binary.has_executable_stack and is_library(member):
        message = f"{name} wants an executable stack, which glibc {device.libc_version} refuses"
        return Verdict.reject("binary", message)
    return None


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
