"""Packs a wheel's bytecode into a zip file, and unpacks one into the cache.

Its members are hash-checked .pyc files (PEP 552), named as in the unpacked wheel. The zip's comment
gives the format and the wheel's hash.
"""

from __future__ import annotations

import shutil
import struct
import zipfile
from collections.abc import Iterator
from pathlib import Path

from wheelhook.model import limits
from wheelhook.model.errors import VerificationError
from wheelhook.model.wheel import BYTECODE_FORMAT, Shipped
from wheelhook.store import filesets
from wheelhook.store.archive import open_zip, refusing
from wheelhook.store.bytecode import Bytecode
from wheelhook.store.cache import Store
from wheelhook.store.disk import folder_lock, replacing, require_space
from wheelhook.store.download import digest_of
from wheelhook.store.filesets import FileSet
from wheelhook.store.unpack import Tree
from wheelhook.store.wheels import StoredWheel

# PEP 552: the magic number, flags, and either the source's time and size or its hash.
_HEADER_BYTES = 16
_CHECKED_HASH = struct.pack("<I", 0b11)


def _comment(wheel_sha256: str | None) -> bytes:
    return f"wheelhook bytecode, format {BYTECODE_FORMAT}, of sha256:{wheel_sha256}".encode()


def pack(wheel: StoredWheel, bytecode: Bytecode, path: Path) -> str:
    """Write portable bytecode to `path`, and return that file's SHA-256."""
    with replacing(path) as stream, zipfile.ZipFile(stream, "w") as archive:
        archive.comment = _comment(wheel.file.sha256)
        for name, *_ in bytecode.files.rows:
            data = Path(bytecode.tree, name).read_bytes()
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
    return digest_of(str(path))


def unpack(store: Store, wheel: StoredWheel, shipped: Shipped, *, is_portable: bool) -> Bytecode:
    """Unpack a bundle's bytecode into the cache. Unless it `is_portable`, it is checked by time.

    The wheel's hash doesn't cover it, so it gets its own folder, named by the archive's hash.
    """
    sources = wheel.unpacked()
    tree = f"{wheel.entry}/shipped-{shipped.sha256}{'-portable' if is_portable else ''}"
    manifest = f"{tree}-files"
    _verify(shipped)
    with folder_lock(wheel.entry):
        cached = filesets.load_intact(manifest, tree, rehash=True)
        if cached and cached.mtime == sources.mtime:
            return Bytecode(tree, cached)
        filesets.discard(manifest)
        shutil.rmtree(tree, ignore_errors=True)
        store.grew(wheel.entry)
        written = Tree(tree, sources.mtime)
        with refusing(shipped.path), open_zip(shipped.path) as archive:
            size = sum(member.file_size for member in archive.infolist())
            require_space(wheel.entry, size, shipped.path)
            for name, data, source_size in members(archive, shipped, wheel.file.sha256, sources):
                if not is_portable:
                    header = struct.pack("<III", 0, sources.mtime, source_size)
                    data = data[:4] + header + data[_HEADER_BYTES:]
                written.write(name, [data])
        files = FileSet(manifest, sources.mtime, written.rows, {})
        files.save()
    return Bytecode(tree, files)


def _verify(shipped: Shipped) -> None:
    actual = digest_of(shipped.path)
    if actual != shipped.sha256:
        raise VerificationError(
            f"the hash of {shipped.path} is wrong; nothing was installed\n"
            f"  expected sha256:{shipped.sha256}\n  received sha256:{actual}\n"
            "Copy the bundle again, or delete that file to have it compiled here."
        )


def members(
    archive: zipfile.ZipFile, shipped: Shipped, wheel_sha256: str | None, sources: FileSet
) -> Iterator[tuple[str, bytes, int]]:
    """Each member's name, bytes and source's size. Raises ValueError if it doesn't belong."""
    if archive.comment != _comment(wheel_sha256):
        raise ValueError(f"it is not the bytecode of {shipped.wheel}")
    expected = {}
    for path, size in sources.modules.items():
        folder, _, name = path.rpartition("/")
        expected[f"{folder}/__pycache__/{name[:-3]}.{shipped.tag}.pyc"] = size
    start = bytes.fromhex(shipped.magic) + _CHECKED_HASH
    for member in archive.infolist():
        if member.filename not in expected or member.file_size > limits.DOCUMENT_BYTES:
            raise ValueError(f"{member.filename!r} is the bytecode of no module in the wheel")
        if member.compress_type != zipfile.ZIP_DEFLATED or member.header_offset < 0:
            raise ValueError("its zip directory is damaged")
        data = archive.read(member)
        if not data.startswith(start) or len(data) <= _HEADER_BYTES:
            raise ValueError(f"{member.filename} is unchecked bytecode, or another Python's")
        yield member.filename, data, expected.pop(member.filename)
