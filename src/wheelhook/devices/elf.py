"""Reads what an ELF file needs in order to run, without running it."""

from __future__ import annotations

import itertools
import os
import re
import struct
from typing import IO, Any, NamedTuple, cast

_MACHINES = {3: "i686", 40: "arm", 62: "x86_64", 183: "aarch64"}
_HARD_FLOAT, _SOFT_FLOAT = 0x400, 0x200
_WEAK_VERSION = 2
_MOST_READS = 100_000  # a large real library takes a few thousand
_DYNAMIC, _VERSIONS_NEEDED, _ARM_ATTRIBUTES = 6, 0x6FFFFFFE, 0x70000003
_LOAD, _STACK, _EXECUTE = 1, 0x6474E551, 1
# Tag_CPU_arch values. ARMv6T2 (8) has Thumb-2, which the Pi's ARMv6 lacks.
_ARM_LEVELS = {6: 6, 7: 6, 8: 7, 9: 6, 10: 7, 11: 6, 12: 6, 13: 7}
# Instructions that tell what code was compiled for, as the last bytes of a little-endian word.
_ARMV6_BARRIER = re.compile(rb"\xba.\x07\xee", re.DOTALL)  # mcr p15, 0, rN, c7, c10, 5
_ARMV7_BARRIER = re.compile(rb"\xf0\x7f\xf5")  # dmb
_ARMV7_MOVT = re.compile(rb"[\x40-\x4f]\xe3")
_THUMB_2_PROLOGUE = re.compile(rb"\x2d\xe9[\xf0\xf8][\x40-\x4f]")  # push.w {r4-r7, ..., lr}
# PyPI's ARMv6 builds of maturin and uv have over 1,000 barriers to each ARMv7 instruction.
_BARRIERS_TO_ONE = 20


class Header(NamedTuple):
    """What an ELF file's first bytes say. `hard_float` is None unless an ARM file states it."""

    machine: str
    bits: int
    hard_float: bool | None


class Binary(NamedTuple):
    """What an ELF file is built for, and the libraries that it needs.

    `versions` maps a needed library to the symbol versions wanted from it. `largest_page` is the
    size of the largest memory page that its segments can be mapped with.
    """

    machine: str
    hard_float: bool | None
    arm_level: int | None
    soname: str | None
    needed: list[str]
    versions: dict[str, list[str]]
    is_module: bool
    largest_page: int = 65536
    has_executable_stack: bool = False


class _LimitedStream:
    """A stream that allows only so many reads: a damaged table can send a parser in circles."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream, self._reads_left = stream, _MOST_READS
        self.seek, self.tell = stream.seek, stream.tell
        self._size = stream.seek(0, os.SEEK_END)

    def read(self, size: int = -1) -> bytes:
        self._reads_left -= 1
        if self._reads_left < 0:
            raise EOFError
        return self._stream.read(min(size, self._size))


def parse_header(data: bytes) -> Header | None:
    """Parse a file's first 64 bytes. None unless it is ELF."""
    if len(data) < 52 or data[:4] != b"\x7fELF":
        return None
    bits = 32 if data[4] == 1 else 64
    order = "<" if data[5] == 1 else ">"
    (number,) = struct.unpack_from(f"{order}H", data, 18)  # e_machine
    (flags,) = struct.unpack_from(f"{order}I", data, 36)  # e_flags, in a 32-bit file
    machine = _MACHINES.get(number, f"machine {number}")
    hard_float = None
    if machine == "arm" and flags & (_HARD_FLOAT | _SOFT_FLOAT):
        hard_float = bool(flags & _HARD_FLOAT)
    return Header(machine, bits, hard_float)


def read_binary(stream: IO[bytes], module_name: str = "") -> Binary | None:
    """Read what a file needs to run. None unless it is ELF; ValueError if it is damaged.

    `is_module` says that it exports the function that Python calls to import `module_name`.
    """
    header = parse_header(stream.read(64))
    if header is None:
        return None
    from elftools.elf.elffile import ELFFile

    try:
        file = ELFFile(cast("IO[bytes]", _LimitedStream(stream)))
        return _read_sections(file, header, module_name)
    except MemoryError:
        raise
    except Exception as error:  # pyelftools raises nearly anything on a damaged file
        raise ValueError(f"its ELF structure is damaged ({type(error).__name__})") from error


def _read_sections(file: Any, header: Header, module_name: str) -> Binary:
    soname, level, is_module = None, None, False
    needed: list[str] = []
    versions: dict[str, list[str]] = {}
    for index, kind in enumerate(_section_types(file)):
        if kind == _DYNAMIC:
            section = file.get_section(index)
            for tag in section.iter_tags():
                if tag.entry.d_tag == "DT_NEEDED":
                    needed.append(tag.needed)
                elif tag.entry.d_tag == "DT_SONAME":
                    soname = tag.soname
            if module_name:
                strings = file.get_section(section["sh_link"]).data()
                is_module = f"PyInit_{module_name}\0".encode() in strings
        elif kind == _VERSIONS_NEEDED:
            for library, wanted in file.get_section(index).iter_versions():
                versions[library.name] = [
                    version.name for version in wanted if not version["vna_flags"] & _WEAK_VERSION
                ]
        elif kind == _ARM_ATTRIBUTES and header.machine == "arm":
            level = _arm_level(file.get_section(index))
    if level == 7 and _is_compiled_for_armv6(file):
        level = 6
    segments = _segments(file)
    return Binary(
        header.machine,
        header.hard_float,
        level,
        soname,
        needed,
        versions,
        is_module,
        _largest_page([segment for segment in segments if segment.kind == _LOAD]),
        _has_executable_stack(segments, header),
    )


class _Segment(NamedTuple):
    kind: int
    flags: int
    offset: int
    address: int
    size: int


def _segments(file: Any) -> list[_Segment]:
    """The program headers. As with sections, pyelftools' own objects cost too much."""
    if not file["e_phnum"]:
        return []
    order = "<" if file.little_endian else ">"
    file.stream.seek(file["e_phoff"])
    table = file.stream.read(file["e_phnum"] * file["e_phentsize"])
    if file.elfclass == 64:
        return [_Segment(*row) for row in struct.iter_unpack(f"{order}IIQQ16xQ8x", table)]
    return [
        _Segment(kind, flags, offset, address, size)
        for kind, offset, address, size, flags in struct.iter_unpack(f"{order}III8xII4x", table)
    ]


def _largest_page(loaded: list[_Segment]) -> int:
    return next((size for size in (65536, 16384) if _can_be_mapped(loaded, size)), 4096)


def _can_be_mapped(loaded: list[_Segment], page: int) -> bool:
    if any((segment.address - segment.offset) % page for segment in loaded):
        return False
    # Where two share a page, the later one's bytes and permissions replace the earlier one's.
    for earlier, later in itertools.pairwise(loaded):
        shares_a_page = earlier.address + earlier.size > later.address // page * page
        is_shifted = earlier.address - earlier.offset != later.address - later.offset
        if shares_a_page and (is_shifted or earlier.flags & ~later.flags):
            return False
    return True


def _has_executable_stack(segments: list[_Segment], header: Header) -> bool:
    for segment in segments:
        if segment.kind == _STACK:
            return bool(segment.flags & _EXECUTE)
    # On these machines, glibc takes a file that doesn't say for one that wants it.
    return header.machine in ("arm", "i686", "x86_64")


def _section_types(file: Any) -> list[int]:
    """Each section's type. Having pyelftools parse every section costs ten times as much."""
    size = file["e_shnum"] * file["e_shentsize"]
    file.stream.seek(file["e_shoff"])
    table = file.stream.read(size)
    if len(table) < size:
        raise EOFError
    if not table:
        return []
    order = "<" if file.little_endian else ">"
    entry = f"{order}4xI{file['e_shentsize'] - 8}x"
    return [kind for (kind,) in struct.iter_unpack(entry, table)]


def _arm_level(section: Any) -> int | None:
    for vendor in section.iter_subsections("aeabi"):
        for scope in vendor.iter_subsubsections():
            for attribute in scope.iter_attributes("TAG_CPU_ARCH"):
                return _ARM_LEVELS.get(attribute.value, 5 if attribute.value < 6 else 8)
    return None


def _is_compiled_for_armv6(file: Any) -> bool:
    """Whether a file that is marked as ARMv7 is ARMv6 code all the same.

    The linker marks a file with the highest level of its parts. That may be some assembly which
    asks the CPU before it runs, such as the `ring` crate's. The compiled code shows its own target,
    since compilers use the old memory barrier only for ARMv6, and Rust's code is full of barriers.
    """
    constructors = file.get_section_by_name(".init_array")
    if constructors and any(byte & 1 for byte in constructors.data()[::4]):
        return False  # Thumb code, as Debian's ARMv7 start-up objects are
    text = file.get_section_by_name(".text")
    code = text.data() if text else b""
    barriers = _count(_ARMV6_BARRIER, code)
    if not barriers or _count(_THUMB_2_PROLOGUE, code):
        return False
    newer = _count(_ARMV7_BARRIER, code) + _count(_ARMV7_MOVT, code)
    return barriers > _BARRIERS_TO_ONE * newer


def _count(instruction: re.Pattern[bytes], code: bytes) -> int:
    return sum(found.end() % 4 == 0 for found in instruction.finditer(code))


def arm_level_of(path: str) -> int | None:
    """The ARM architecture version that the file is built for, if it can be read and says so."""
    try:
        with open(path, "rb") as stream:
            binary = read_binary(stream)
    except (OSError, ValueError):
        return None
    return binary.arm_level if binary else None


def elf_machine(device_machine: str) -> str:
    """A device's machine as an ELF header names it: every 32-bit ARM is "arm"."""
    return "arm" if device_machine.startswith("arm") else device_machine
