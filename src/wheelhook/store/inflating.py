"""Unpacks a wheel's large members with libdeflate, where the system has that library.

It is nearly three times as fast as zlib, but only takes a member whole, in memory.
"""

from __future__ import annotations

import copy
import functools
import io
import zipfile
from typing import IO, Any

_SMALLEST_BYTES = 2**16
_LARGEST_BYTES = 32 * 2**20


def open_whole(archive: zipfile.ZipFile, member: str) -> IO[bytes]:
    """As `archive.open`, for a caller that will read the member to its end."""
    info = archive.getinfo(member)
    is_deflated = info.compress_type == zipfile.ZIP_DEFLATED
    is_worth_it = max(_SMALLEST_BYTES, info.compress_size) <= info.file_size <= _LARGEST_BYTES
    if is_deflated and is_worth_it and (library := _libdeflate()):
        data = _inflated(library, _packed(archive, info), info)
        if data is not None:
            return io.BytesIO(data)
    return archive.open(info)  # for a damaged member too, so that the error is always the same


def _packed(archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> bytes:
    """The member's compressed bytes, which `zipfile` gives if it is told that they are stored."""
    stored = copy.copy(info)  # so that `zipfile` still checks its flags and its bounds
    stored.compress_type, stored.file_size = zipfile.ZIP_STORED, info.compress_size
    del stored.CRC  # which is that of the unpacked bytes
    with archive.open(stored) as stream:
        return stream.read()


def _inflated(library: Any, packed: bytes, info: zipfile.ZipInfo) -> bytes | None:
    """The member's bytes, or None unless they have its size and its checksum."""
    decompressor = library.libdeflate_alloc_decompressor()
    if not decompressor:
        raise MemoryError
    try:
        # Filled in place before anyone else has it, since a copy would double the memory.
        data = bytes(info.file_size)
        error = library.libdeflate_deflate_decompress(
            decompressor, packed, len(packed), data, len(data), None
        )
    finally:
        library.libdeflate_free_decompressor(decompressor)
    is_sound = not error and library.libdeflate_crc32(0, data, len(data)) == info.CRC
    return data if is_sound else None


@functools.cache
def _libdeflate() -> Any:
    try:
        import ctypes

        library = ctypes.CDLL("libdeflate.so.0")
    except (ImportError, OSError):
        return None
    pointer, size, checksum = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_uint32
    library.libdeflate_alloc_decompressor.restype = pointer
    library.libdeflate_free_decompressor.argtypes = [pointer]
    library.libdeflate_deflate_decompress.argtypes = [pointer, *(pointer, size) * 2, pointer]
    library.libdeflate_crc32.argtypes = [checksum, pointer, size]
    library.libdeflate_crc32.restype = checksum
    return library
