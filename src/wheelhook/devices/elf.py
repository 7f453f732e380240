"""Reads what an ELF file needs in order to run, without running it."""

import itertools
import os
import re
import struct
from collections.abc import Iterator, Sequence
from typing import IO, NamedTuple

_MACHINES = {3: "i686", 40: "arm", 62: "x86_64", 183: "aarch64"}
_HARD_FLOAT, _SOFT_FLOAT = 0x400, 0x200
_WEAK_VERSION = 2
_NEEDED, _SONAME = 1, 14
_MOST_VERSIONS = 10_000  # a damaged table may run in circles; a large real one has a hundred
_DYNAMIC, _VERSIONS_NEEDED, _ARM_ATTRIBUTES = 6, 0x6FFFFFFE, 0x70000003
_SYMBOLS = 11
_LOAD, _STACK, _EXECUTE = 1, 0x6474E551, 1
# The value of Tag_CPU_arch (6), after any other attributes: each a tag, and a text or a number.
_CPU_ARCH = rb"(?s)aeabi\0\x01.{4}(?:[\x04\x05\x41\x43][^\0]*\0|[^\x06][\x80-\xff]*.)*+\x06(.)"
# Tag_CPU_arch values. ARMv6T2 (8) has Thumb-2, which the Pi's ARMv6 lacks.
_ARM_LEVELS = {6: 6, 7: 6, 8: 7, 9: 6, 10: 7, 11: 6, 12: 6, 13: 7}
# Instructions that tell what code was compiled for, as the last bytes of a little-endian word.
_ARMV6_BARRIER = re.compile(rb"\xba.\x07\xee", re.DOTALL)  # mcr p15, 0, rN, c7, c10, 5
_ARMV7_BARRIER = re.compile(rb"\xf0\x7f\xf5")  # dmb
_ARMV7_MOVT = re.compile(rb"[\x40-\x4f]\xe3")
_THUMB_2_PROLOGUE = re.compile(rb"\x2d\xe9[\xf0\xf8][\x40-\x4f]")  # push.w {r4-r7, ..., lr}
# PyPI's ARMv6 builds of maturin and uv have over 1,000 barriers to each ARMv7 instruction.
_BARRIERS_TO_ONE = 20
# jemalloc says this, and aborts, if the kernel's pages are larger than those it was built for.
_JEMALLOC_REFUSAL = re.compile(rb"<jemalloc>: Unsupported system page size")
# The second half of `cmp xN, #M, lsl #12`, and a conditional branch soon after it.
_PAGE_TEST = re.compile(rb"\x40\xf1(?=(?:.{4}){0,2}.{3}\x54)", re.DOTALL)
_BRANCH, _IF_HIGHER, _IF_NOT_HIGHER, _ADD = 0x54, 8, 9, 0x244
_SONAME_TEXT = re.compile(rb"lib[\w+.-]{1,40}\.so\.\d+(?=\0)")
# Searching every library's constants would slow a large install, and the loaders are small.
_LARGEST_LOADER = 2**23
_CHUNK, _OVERLAP = 2**20, 64


class Header(NamedTuple):
    """What an ELF file's first bytes say. `hard_float` is None unless an ARM file states it."""

    machine: str
    bits: int
    hard_float: bool | None


class Binary(NamedTuple):
    """What an ELF file is built for, and the libraries that it needs.

    `versions` maps a needed library to the symbol versions wanted from it. `largest_page` is the
    size of the largest memory page that its segments can be mapped with, and `allocator_page` the
    largest that its allocator accepts. `opened` are the libraries that it may open by name.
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
    allocator_page: int = 65536
    opened: Sequence[str] = ()


class _Section(NamedTuple):
    name: int
    kind: int
    offset: int
    size: int
    link: int
    info: int


class _Segment(NamedTuple):
    kind: int
    flags: int
    offset: int
    address: int
    size: int


class _ElfFile:
    """An ELF file's tables. pyelftools would take a tenth of a dry run to import and to parse."""

    def __init__(self, stream: IO[bytes], start: bytes) -> None:
        self._stream, self.size = stream, stream.seek(0, os.SEEK_END)
        self.order, self.is_64_bit = "<" if start[5] == 1 else ">", start[4] != 1
        layout = "32xQQ8xH2xHH" if self.is_64_bit else "28xII8xH2xHH"
        segments_at, sections_at, segments, sections, self._names = struct.unpack_from(
            self.order + layout, start
        )
        layout = "II16xQQII16x" if self.is_64_bit else "II8xIIII8x"
        self.sections = [_Section(*row) for row in self._table(layout, sections_at, sections)]
        if self.is_64_bit:
            rows = self._table("IIQQ16xQ8x", segments_at, segments)
        else:
            rows = self._table("III8xII4x", segments_at, segments)
            rows = [(kind, flags, *others) for kind, *others, flags in rows]
        self.segments = [_Segment(*row) for row in rows]

    def _table(self, layout: str, offset: int, count: int) -> list[tuple[int, ...]]:
        entry = struct.Struct(self.order + layout)
        return list(entry.iter_unpack(self._read(offset, count * entry.size)))

    def _read(self, offset: int, size: int) -> bytes:
        if offset + size > self.size:
            raise ValueError("a part lies past its end")
        self._stream.seek(offset)
        return self._stream.read(size)

    def data(self, section: _Section) -> bytes:
        return self._read(section.offset, section.size)

    def of_kind(self, kind: int) -> tuple[bytes, bytes]:
        """The bytes of the section of this kind, and of the string table that it refers to."""
        for section in self.sections:
            if section.kind == kind:
                return self.data(section), self.data(self.sections[section.link])
        return b"", b""

    def _section(self, name: str) -> _Section | None:
        names = self.data(self.sections[self._names]) if self.sections else b""
        return next((part for part in self.sections if _text_at(names, part.name) == name), None)

    def named(self, name: str) -> bytes:
        section = self._section(name)
        return self.data(section) if section else b""

    def search(self, name: str, pattern: re.Pattern[bytes]) -> Iterator[tuple[int, bytes]]:
        """The offset and bytes of each short match in a section, which may not fit in memory."""
        section = self._section(name)
        end = section.offset + section.size if section else 0
        for start in range(section.offset if section else 0, end, _CHUNK):
            for found in pattern.finditer(self._read(start, min(_CHUNK + _OVERLAP, end - start))):
                if found.start() < _CHUNK:
                    yield start + found.start(), found[0]

    def instructions(self, offset: int, count: int) -> list[int]:
        """The 64-bit ARM instructions at an offset, or none if that is outside the file."""
        is_inside = 0 <= offset <= self.size - 4 * count
        return [word for (word,) in self._table("I", offset, count)] if is_inside else []


def _text_at(strings: bytes, offset: int) -> str:
    return strings[offset : strings.index(0, offset)].decode(errors="replace")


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


def header_of(path: str | os.PathLike[str]) -> Header | None:
    """A file's header. None unless it can be read and is ELF."""
    try:
        with open(path, "rb") as stream:
            return parse_header(stream.read(64))
    except (OSError, ValueError):
        return None


def read_binary(stream: IO[bytes], module_name: str = "") -> Binary | None:
    """Read what a file needs to run. None unless it is ELF; ValueError if it is damaged.

    `is_module` says that it exports the function that Python calls to import `module_name`.
    """
    start = stream.read(64)
    header = parse_header(start)
    if header is None:
        return None
    try:
        return _read_sections(_ElfFile(stream, start), header, module_name)
    except (struct.error, IndexError, OverflowError, ValueError) as error:
        raise ValueError(f"its ELF structure is damaged ({error})") from error


def _read_sections(file: _ElfFile, header: Header, module_name: str) -> Binary:
    table, strings = file.of_kind(_DYNAMIC)
    entries = struct.iter_unpack(file.order + ("QQ" if file.is_64_bit else "II"), table)
    soname, needed = None, []
    for tag, value in itertools.takewhile(lambda entry: entry[0], entries):
        if tag == _NEEDED:
            needed.append(_text_at(strings, value))
        elif tag == _SONAME:
            soname = _text_at(strings, value)
    return Binary(
        header.machine,
        header.hard_float,
        _arm_level(file) if header.machine == "arm" else None,
        soname,
        needed,
        _versions_needed(file),
        bool(module_name) and f"PyInit_{module_name}\0".encode() in strings,
        _largest_page([segment for segment in file.segments if segment.kind == _LOAD]),
        _has_executable_stack(file.segments, header),
        _allocator_page(file, strings) if header.machine == "aarch64" else 65536,
        _opened(file) if soname and b"dlopen\0" in strings else [],
    )


def _opened(file: _ElfFile) -> list[str]:
    texts = file.search(".rodata", _SONAME_TEXT) if file.size <= _LARGEST_LOADER else ()
    return sorted({text.decode() for _, text in texts})


def _allocator_page(file: _ElfFile, imported: bytes) -> int:
    """The page size that a jemalloc in the file was built for.

    Only its code tells: it compares the kernel's size with its own, and then loads its complaint.
    """
    may_have_it = len(imported) <= 1 or b"madvise\0" in imported
    refusal = next(file.search(".rodata", _JEMALLOC_REFUSAL), None) if may_have_it else None
    if not refusal:
        return 65536
    for offset, _ in file.search(".text", _PAGE_TEST):
        start = offset - 2
        words = [] if start % 4 else file.instructions(start, 4)
        page = (words[0] >> 10 & 0xFFF) << 12 if words else 0
        if page in (4096, 16384) and any(
            # An address and its offset in the file are alike in their last 12 bits.
            word >> 10 == _ADD << 12 | refusal[0] & 0xFFF
            for word in _run_if_higher(file, start, words)
        ):
            return page
    return 65536


def _run_if_higher(file: _ElfFile, start: int, words: list[int]) -> list[int]:
    """The first instructions that are run if the comparison which starts `words` says "higher"."""
    for index, word in enumerate(words):
        if word >> 24 == _BRANCH and word & 0x1F in (_IF_HIGHER, _IF_NOT_HIGHER):
            jump = (word >> 5 & 0x3FFFF) - (word >> 5 & 0x40000)
            step = jump if word & 0x1F == _IF_HIGHER else 1
            return file.instructions(start + 4 * (index + step), 5)
    return []


def exported_names(stream: IO[bytes]) -> set[str]:
    """The functions and variables that a library defines. Empty if it can't be read."""
    try:
        file = _ElfFile(stream, stream.read(64))
        table, strings = file.of_kind(_SYMBOLS)
        symbols = struct.iter_unpack(file.order + ("I2xH16x" if file.is_64_bit else "I10xH"), table)
        return {_text_at(strings, name) for name, section in symbols if section}
    except (struct.error, IndexError, OverflowError, ValueError):
        return set()


def _versions_needed(file: _ElfFile) -> dict[str, list[str]]:
    """The symbol versions, by library. The table is a linked list of linked lists."""
    table, strings = file.of_kind(_VERSIONS_NEEDED)
    libraries = next((part.info for part in file.sections if part.kind == _VERSIONS_NEEDED), 0)
    versions: dict[str, list[str]] = {}
    offset = seen = 0
    for _ in range(libraries):
        count, library, first, step = struct.unpack_from(f"{file.order}2xHIII", table, offset)
        seen += 1 + count
        if seen > _MOST_VERSIONS:
            raise ValueError("its table of versions has no end")
        wanted = versions[_text_at(strings, library)] = []
        position = offset + first
        for _ in range(count):
            flags, name, to_next = struct.unpack_from(f"{file.order}4xH2xII", table, position)
            if not flags & _WEAK_VERSION:
                wanted.append(_text_at(strings, name))
            position += to_next
        offset += step
    return versions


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


def _arm_level(file: _ElfFile) -> int | None:
    found = re.search(_CPU_ARCH, file.of_kind(_ARM_ATTRIBUTES)[0])
    if not found:
        return None
    value = found[1][0]
    level = _ARM_LEVELS.get(value, 5 if value < 6 else 8)
    return 6 if level == 7 and _is_compiled_for_armv6(file) else level


def _is_compiled_for_armv6(file: _ElfFile) -> bool:
    """Whether a file that is marked as ARMv7 is ARMv6 code all the same.

    The linker marks a file with the highest level of its parts. That may be some assembly which
    asks the CPU before it runs, such as the `ring` crate's. The compiled code shows its own target,
    since compilers use the old memory barrier only for ARMv6, and Rust's code is full of barriers.
    """
    if any(byte & 1 for byte in file.named(".init_array")[::4]):
        return False  # Thumb code, as Debian's ARMv7 start-up objects are
    code = file.named(".text")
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
