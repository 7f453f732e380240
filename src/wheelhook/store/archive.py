"""Checks a wheel's structure from its zip directory, before a byte of it is unpacked.

`installer` can't do this for us. It has no size limits, and it meets a member `../x`, or a file
`lib` beside `lib/__init__.py`, only while writing. It accepts both `lib/__init__.py` and
`lib-1.0.data/platlib/lib/__init__.py`, though in a venv they are one file.
"""

import configparser
import contextlib
import io
import os
import re
import stat
import struct
import zipfile
import zlib
from collections.abc import Iterator
from typing import IO, Any

from wheelhook.model import limits
from wheelhook.model.environment import SCHEMES
from wheelhook.model.errors import VerificationError
from wheelhook.model.names import normalise
from wheelhook.model.text import in_bytes
from wheelhook.model.wheel import Metadata, check_limits
from wheelhook.store.text import check_ini

_UNSAFE = re.compile(r"(^|/)\.{0,2}(/|$)|[\\\x00-\x1f\x7f]|^[A-Za-z]:")
_ENTRY_POINT = re.compile(r"([\w.]+)\s*:\s*([\w.]+)\s*(\[.*\])?")
_LONGEST_NAME_BYTES = 255
_DEEPEST = 100
_IN_MEMORY_BYTES = 2 * 2**20
_COMPRESSIONS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
_ENCRYPTED = 1

# The records that end a zip file (APPNOTE.TXT, 4.3.14 to 4.3.16), with only the fields we read.
_END = struct.Struct("<4s6xHI6x")  # signature, members, size of the directory
_ZIP64_END = struct.Struct("<4s28xQQ8x")  # the same
_ZIP64_LOCATOR = struct.Struct("<4s4xQ4x")  # signature, offset of the zip64 end record
_LONGEST_COMMENT_BYTES = 2**16


@contextlib.contextmanager
def refusing(filename: str) -> Iterator[None]:
    """Turn whatever a bad archive raises into one clear error."""
    try:
        yield
    except (
        ValueError,
        EOFError,
        RuntimeError,
        struct.error,
        zipfile.BadZipFile,
        zlib.error,
        configparser.Error,
    ) as error:
        raise VerificationError(
            f"{filename} is refused: {str(error).rstrip('.')}. Nothing was installed. "
            "Pin another version, and tell the wheel's publisher."
        ) from None


def open_zip(source: str | IO[bytes]) -> zipfile.ZipFile:
    """Open an archive, unless its directory is so vast that reading it would use up the memory."""
    if isinstance(source, str):
        with open(source, "rb") as stream:
            # Each system call hands the GIL over, which costs more than a small member does.
            if os.fstat(stream.fileno()).st_size <= _IN_MEMORY_BYTES:
                return open_zip(io.BytesIO(stream.read()))
            members, size = _declared_directory(stream)
    else:
        members, size = _declared_directory(source)
    if members > limits.MEMBERS or size > limits.DOCUMENT_BYTES:
        raise ValueError(f"it has more members than the limit of {limits.MEMBERS:,}")
    try:
        return zipfile.ZipFile(source)
    except OSError as error:
        raise ValueError(f"its zip directory is damaged ({error})") from None


def _declared_directory(stream: IO[bytes]) -> tuple[int, int]:
    """The zip directory's members and bytes, which `zipfile` tells only after reading it all."""
    length = stream.seek(0, os.SEEK_END)
    start = stream.seek(max(0, length - _LONGEST_COMMENT_BYTES - _END.size))
    tail = stream.read()
    position = tail.rfind(b"PK\5\6", 0, max(0, len(tail) - _END.size + 4))
    if position < 0:
        return 0, 0  # not a zip file, as `zipfile` will say
    _, members, size = _END.unpack_from(tail, position)
    return _declared_zip64_directory(stream, start + position) or (members, size)


def _declared_zip64_directory(stream: IO[bytes], end: int) -> tuple[int, int] | None:
    """The members and bytes from the zip64 record, if the plain end record at `end` follows one."""
    locator = end - _ZIP64_LOCATOR.size
    adjacent = locator - _ZIP64_END.size
    if adjacent < 0:
        return None
    stream.seek(locator)
    signature, pointed_at = _ZIP64_LOCATOR.unpack(stream.read(_ZIP64_LOCATOR.size))
    if signature != b"PK\6\7":
        return None
    # The record belongs where the locator points, but `zipfile` also takes one just before it.
    declared = []
    for offset in {min(pointed_at, adjacent), adjacent}:
        stream.seek(offset)
        signature, members, size = _ZIP64_END.unpack(stream.read(_ZIP64_END.size))
        if signature == b"PK\6\6":
            declared.append((members, size))
    return max(declared, key=lambda directory: directory[1], default=None)


def dist_info_of(archive: zipfile.ZipFile) -> str:
    """The name of the wheel's one .dist-info folder."""
    tops = {name.partition("/")[0] for name in archive.namelist()}
    folders = [top for top in tops if top.endswith(".dist-info")]
    if len(folders) != 1:
        raise ValueError(f"it has {len(folders)} .dist-info folders instead of one")
    return folders[0]


def read_member(archive: zipfile.ZipFile, name: str) -> str:
    """A metadata file's text. Raises ValueError if it is missing or too large."""
    try:
        member = archive.getinfo(name)
    except KeyError:
        raise ValueError(f"it has no {name}") from None
    if member.file_size > limits.METADATA_BYTES and not name.endswith("/RECORD"):
        raise ValueError(f"{name} is larger than the limit of {limits.METADATA_BYTES // 2**20} MiB")
    with archive.open(member) as stream:
        return stream.read(min(member.file_size, limits.DOCUMENT_BYTES)).decode(errors="replace")


def examine(archive: zipfile.ZipFile) -> dict[str, Any]:
    """What the cache keeps about a valid wheel. Raises ValueError for any other."""
    _check_totals(archive.infolist())
    for member in archive.infolist():
        _check_member(member)
    members = [member for member in archive.infolist() if not member.filename.endswith("/")]
    dist_info = dist_info_of(archive)
    wheel = Metadata.parse(read_member(archive, f"{dist_info}/WHEEL"))
    if not (wheel.get("Wheel-Version") or "").startswith("1."):
        raise ValueError(
            f"its Wheel-Version is {wheel.get('Wheel-Version')}, and only 1.x is known"
        )
    root = "purelib" if (wheel.get("Root-Is-Purelib") or "").lower() == "true" else "platlib"
    names = [member.filename for member in members]
    entry_points = f"{dist_info}/entry_points.txt"
    scripts = _scripts(read_member(archive, entry_points)) if entry_points in names else []
    _check_destinations([destination(name, dist_info, root) for name in names])
    metadata = check_limits(read_member(archive, f"{dist_info}/METADATA"))
    return {
        "dist_info": dist_info,
        "root": root,
        "metadata": Metadata.parse(metadata).fields,
        "members": names,
        "scripts": scripts,
        "size": sum(member.file_size for member in members),
    }


def destination(member: str, dist_info: str, root: str) -> tuple[str, str]:
    """A member's scheme, and its path there."""
    top, _, rest = member.partition("/")
    if not rest or not _is_data_folder(top, dist_info):
        return root, member
    scheme, _, path = rest.partition("/")
    if scheme not in SCHEMES or not path:
        raise ValueError(f"{member!r} is in no known .data folder")
    return scheme, path


def _is_data_folder(folder: str, dist_info: str) -> bool:
    """Whether it is this wheel's .data folder, which may be spelt unlike the .dist-info one."""
    if not folder.endswith(".data"):
        return False
    project = folder.removesuffix(".data").rpartition("-")[0]
    own_project = dist_info.removesuffix(".dist-info").rpartition("-")[0]
    return normalise(project) == normalise(own_project)


def _check_totals(members: list[zipfile.ZipInfo]) -> None:
    if len(members) > limits.MEMBERS:
        raise ValueError(f"it has more members than the limit of {limits.MEMBERS:,}")
    unpacked = sum(member.file_size for member in members)
    packed = sum(member.compress_size for member in members)
    plausible = max(limits.UNPACKED_RATIO_FROM_BYTES, packed * limits.UNPACKED_RATIO)
    if unpacked > min(limits.UNPACKED_BYTES, plausible):
        raise ValueError(
            f"it unpacks from {in_bytes(packed)} to {in_bytes(unpacked)}, past the size limit"
        )


def _check_member(member: zipfile.ZipInfo) -> None:
    # `filename` is cut short at a NUL byte. The whole name is in an undocumented attribute.
    name = getattr(member, "orig_filename", member.filename)
    _check_path(name.removesuffix("/"))
    if stat.S_IFMT(member.external_attr >> 16) not in (0, stat.S_IFREG, stat.S_IFDIR):
        raise ValueError(f"{name!r} is a link or a special file")
    if member.flag_bits & _ENCRYPTED or member.compress_type not in _COMPRESSIONS:
        raise ValueError(f"{name!r} is encrypted, or compressed in a way that wheels don't use")
    if member.header_offset < 0:
        raise ValueError("its zip directory is damaged")


def _check_path(path: str) -> None:
    if _UNSAFE.search(path):
        raise ValueError(f"the path {path!r} is malformed or escapes its folder")
    if len(path) > _LONGEST_NAME_BYTES // 4:  # a character is at most four bytes
        parts = path.encode().split(b"/")
        if len(parts) > _DEEPEST or max(map(len, parts)) > _LONGEST_NAME_BYTES:
            raise ValueError(f"the path {path[:80]!r}… is too long")


def _check_destinations(destinations: list[tuple[str, str]]) -> None:
    """Refuse members that would collide in a venv, where purelib and platlib are one folder."""
    files: set[str] = set()
    for scheme, path in destinations:
        place = f"{'purelib' if scheme == 'platlib' else scheme}/{path}"
        if place in files:
            raise ValueError(f"it has a duplicate member, {path!r}")
        files.add(place)
    for folder in {place.rpartition("/")[0] for place in files}:
        while folder:
            if folder in files:
                raise ValueError(f"{folder.partition('/')[2]!r} is both a file and a folder")
            folder = folder.rpartition("/")[0]


class _EntryPointsParser(configparser.RawConfigParser):
    def optionxform(self, optionstr: str) -> str:
        return optionstr  # a script's name keeps its case


def _scripts(text: str) -> list[tuple[str, str, str]]:
    """The name, module and function of each script in an entry_points.txt."""
    # Not `installer.utils.parse_entrypoints`: it passes the name `../a`, fails an assertion on
    # `a = module` and on uneven indentation, and refuses a name repeated in any section.
    parser = _EntryPointsParser(delimiters="=", strict=False)
    parser.read_string(check_ini("\n".join(line.strip() for line in text.splitlines())))
    scripts = {}
    for section in "gui_scripts", "console_scripts":
        if not parser.has_section(section):
            continue
        for name, target in parser.items(section):
            _check_path(name)
            found = _ENTRY_POINT.fullmatch(target)
            if "/" in name or not found:
                raise ValueError(f"the script {name!r} escapes its folder, or names no function")
            scripts[name] = (name, found[1], found[2])
    return list(scripts.values())
