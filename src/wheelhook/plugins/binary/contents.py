"""Finds a wheel's ELF files, and sorts them by whether an import will load them."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from wheelhook.toolkit import Binary, Device, Wheel, elf_machine, read_binary

_LIBRARY = re.compile(r"\.so(\.\d[\w.]*)?$")
# These patterns are compiled when first used, since an install from the cache needs none.
_MODULE = r"(?:^|/)(\w+)(?:\.(abi3t?|cpython-[\w-]+|pypy[\w-]+))?\.so$"
_PROGRAM = r"\.data/scripts/|(^|/)bin/[^/.]+$"
_ELSEWHERE = r"(?<![a-z])(tests?|examples?|docs?|win(32|dows)?|mac(os)?|osx|darwin|\w*bsd)(?![a-z])"
_PLUGIN = r"/(plugins|qml)/"
# With more files than this that have no suffix, they are data, such as time zones.
_MOST_HELPERS = 60
_NAMES_A_MACHINE = (
    r"(?<![a-z0-9])(x86|x64|amd64|i[3-6]86|aarch64|arm(64|hf|el|11|v\d\w*)?|cortex|neon"
    r"|riscv\d*|ppc\w*|mips\w*|s390x)(?![a-z])"
)
_FOLDERS_OF_MACHINES = {
    "aarch64": r"aarch64|arm64",
    "armv7l": r"armv7[a-z]*|armhf|armeabi-v7a",
    "armv6l": r"armv6[a-z]*|arm11",
    "x86_64": r"x86[-_]64|x64|amd64",
}
_OTHER_SYSTEMS = r"android|jni|bsd|qnx|ohos|solaris"


class Code(NamedTuple):
    """A wheel's ELF files: those that an import loads, and the rest, which it may not use.

    Of the rest, `for_machine` are the libraries in a folder named for the device's machine.
    """

    imported: dict[str, Binary]
    optional: dict[str, Binary]
    damaged: list[str]
    for_machine: dict[str, Binary]


def _headers(wheel: Wheel) -> dict[str, Any]:
    """By ELF member, the fields of its `Binary`, or None if it is damaged. They are cached."""
    headers: dict[str, Any] = wheel.remember("elf-4", lambda: _read_all(wheel))
    return headers


def _read_all(wheel: Wheel) -> dict[str, Any]:
    found: dict[str, Any] = {}
    helpers = _possible_helpers(wheel)
    for member in wheel.members:
        is_program = member in helpers or (wheel.file.is_native and re.search(_PROGRAM, member))
        if (is_program or is_library(member)) and wheel.head(member, 4) == b"\x7fELF":
            module = re.search(_MODULE, member)
            entry_point = module[1] if module and not module[2] else ""
            with wheel.open(member) as stream:
                try:
                    found[member] = read_binary(stream, entry_point)
                except ValueError:
                    found[member] = None
    return found


def _possible_helpers(wheel: Wheel) -> list[str]:
    """The files that are named as programs are, wherever in a package they lie."""
    plain = [member for member in wheel.members if "." not in basename(member)]
    plain = [path for path in plain if basename(path).islower() and ".dist-info/" not in path]
    if len(plain) > _MOST_HELPERS:
        return []
    return [member for member in plain if not is_for_elsewhere(member)]


def is_for_elsewhere(member: str) -> bool:
    """Whether its path says that it is a test, an example or for another OS."""
    return bool(re.search(_ELSEWHERE, member.lower()))


def is_library(member: str) -> bool:
    return bool(_LIBRARY.search(member))


def basename(member: str) -> str:
    return member.rpartition("/")[2]


def names_a_machine(member: str) -> bool:
    """Whether its path names a CPU, as that of one of several builds to pick from at run time."""
    module = re.search(_MODULE, member)
    path = member[: module.end(1)] if module else member
    return bool(re.search(_NAMES_A_MACHINE, path.lower().partition("/")[2]))


def _is_in_folder_for(device: Device, member: str) -> bool:
    names = _FOLDERS_OF_MACHINES.get(device.machine)
    folders = member.lower().partition("/")[2].rpartition("/")[0]
    if not names or not is_library(member) or re.search(_OTHER_SYSTEMS, folders):
        return False
    return bool(re.search(rf"(?<![a-z0-9])({names})(?![a-z0-9])", folders))


def bundled_names(wheel: Wheel) -> set[str]:
    """The names under which the loader could find the wheel's own libraries."""
    names = {basename(member) for member in wheel.members if ".so" in member}
    if names and wheel.file.is_native:
        names.update(filter(None, (Binary(*row).soname for row in _headers(wheel).values() if row)))
    return names


def code_in(wheel: Wheel, device: Device) -> Code:
    """The wheel's compiled code. Of a pure wheel's, none counts as imported."""
    is_native = wheel.file.is_native

    def may_have_code() -> bool:
        return ".so" in "".join(wheel.members) or bool(_possible_helpers(wheel))

    if not (is_native or wheel.remember("has-code-1", may_have_code)):
        return Code({}, {}, [], {})
    headers = _headers(wheel)
    binaries = {member: Binary(*row) for member, row in headers.items() if row}

    def sort() -> list[list[str]]:
        for_machine = [path for path in binaries if _is_in_folder_for(device, path)]
        if not is_native:
            return [[], [], for_machine]
        unread = [member for member in headers if member not in binaries]
        damaged = [member for member in unread if _is_imported(member, False, device)]
        return [list(_imported(binaries, device)), damaged, for_machine]

    key = f"code-2-{is_native}-{device.implementation}-{device.python_minor}-{device.machine}"
    loaded, damaged, for_machine = wheel.remember(key, sort)
    imported = {member: binaries[member] for member in loaded}
    optional = {member: binary for member, binary in binaries.items() if member not in imported}
    return Code(imported, optional, damaged, {path: binaries[path] for path in for_machine})


def _imported(binaries: dict[str, Binary], device: Device) -> dict[str, Binary]:
    """The device's extension modules, and the wheel's own libraries that those link."""
    modules = [path for path in binaries if _is_imported(path, binaries[path].is_module, device)]
    return with_linked(modules, binaries)


def with_linked(members: Iterable[str], binaries: dict[str, Binary]) -> dict[str, Binary]:
    """These files, and those of `binaries` that loading them loads."""
    providers: dict[tuple[str, str], list[str]] = {}
    for member, binary in binaries.items():
        for name in {basename(member), binary.soname or ""}:
            providers.setdefault((name, binary.machine), []).append(member)
    imported: dict[str, Binary] = {}
    waiting = list(members)
    while waiting:
        member = waiting.pop()
        if member not in imported:
            imported[member] = binary = binaries[member]
            for name in binary.needed:
                found = providers.get((name, binary.machine), [])
                if len(found) == 1:
                    waiting += found
    return imported


def _is_imported(member: str, has_entry_point: bool, device: Device) -> bool:
    module = re.search(_MODULE, member)
    if not module or names_a_machine(member):
        return False
    if not module[2] or module[2].startswith("abi3"):
        return bool(module[2]) or has_entry_point
    # Python only looks for its own suffix, such as cpython-311-arm-linux-gnueabihf.
    python, _, triplet = module[2].removeprefix("cpython-").partition("-")
    is_our_version = python.rstrip("dmt") == device.python_minor.replace(".", "")
    if device.implementation == "cpython" and not is_our_version:
        return False
    return not triplet or elf_machine(device.machine).replace("i686", "i386") in triplet


def used_binaries(code: Code, device: Device) -> list[Binary]:
    """The files that an import loads or, with none, those that may be loaded by hand."""
    by_hand = {path: binary for path, binary in code.optional.items() if not names_a_machine(path)}
    core = [binary for path, binary in by_hand.items() if not re.search(_PLUGIN, path)]
    used = code.imported.values() or core or by_hand.values()
    return [binary for binary in used if binary.machine == elf_machine(device.machine)]


def linked_libraries(wheel: Wheel, code: Code, device: Device) -> list[str]:
    """The libraries that its code links, and that it doesn't bring itself."""
    needed = {name for binary in used_binaries(code, device) for name in binary.needed}
    return sorted(needed - bundled_names(wheel))
