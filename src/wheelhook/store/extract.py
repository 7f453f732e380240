"""Unpacks a tar or zip archive that is no wheel, keeping all of it inside one folder."""

import os
import shutil
import stat
import tarfile
import zipfile
from pathlib import Path

from wheelhook.model import limits
from wheelhook.model.errors import VerificationError


def extract(archive: str, filename: str, folder: str) -> str:
    """Unpack an archive into `folder`, and return the project's folder.

    Links are made last, so that nothing can be written through one.
    """
    try:
        unpack = _extract_zip if zipfile.is_zipfile(archive) else _extract_tar
        _make_links(unpack(archive, folder), folder)
    except (
        ValueError,
        EOFError,
        KeyError,
        FileExistsError,
        RuntimeError,
        tarfile.TarError,
        zipfile.BadZipFile,
    ) as error:
        raise VerificationError(f"{filename} is refused: {error}. Pin another version.") from None
    entries = os.listdir(folder)
    if len(entries) == 1 and os.path.isdir(f"{folder}/{entries[0]}"):
        return f"{folder}/{entries[0]}"
    return folder


def _extract_zip(archive: str, folder: str) -> dict[str, str]:
    """Unpack all but the symbolic links, and return the target of each of those."""
    links = {}
    with zipfile.ZipFile(archive) as packed:
        _check_members([(member.filename, member.file_size) for member in packed.infolist()])
        for member in packed.infolist():
            mode = member.external_attr >> 16
            if stat.S_ISLNK(mode):
                links[member.filename] = packed.read(member).decode()
            else:
                path = packed.extract(member, folder)
                os.chmod(path, os.stat(path).st_mode | mode & 0o111)
    return links


def _extract_tar(archive: str, folder: str) -> dict[str, str]:
    """As `_extract_zip`. By hand, since bookworm's Python has no extraction filters."""
    links = {}
    with tarfile.open(archive) as packed:
        _check_members([(member.name, member.size) for member in packed])
        for member in packed:
            path = os.path.join(folder, member.name)
            os.makedirs(path if member.isdir() else os.path.dirname(path), exist_ok=True)
            if member.issym():
                links[member.name] = member.linkname
            elif not member.isdir() and (stream := packed.extractfile(member)):
                with open(path, "wb") as out:
                    shutil.copyfileobj(stream, out)
                os.chmod(path, 0o755 if member.mode & 0o100 else 0o644)
                os.utime(path, (member.mtime, member.mtime))
    return links


def _make_links(links: dict[str, str], folder: str) -> None:
    # With every parent a real folder first, no link can be made by way of another.
    for name in links:
        os.makedirs(os.path.dirname(f"{folder}/{name}"), exist_ok=True)
    for name, target in links.items():
        os.symlink(target, f"{folder}/{name}")
    for name in links:
        if not Path(os.path.realpath(f"{folder}/{name}")).is_relative_to(os.path.realpath(folder)):
            raise ValueError(f"the link {name!r} leads out of its folder")


def _check_members(members: list[tuple[str, int]]) -> None:
    if len(members) > limits.MEMBERS or sum(size for _, size in members) > limits.UNPACKED_BYTES:
        raise ValueError("it is past the limit on members or unpacked size")
    for name, _ in members:
        if name.startswith("/") or ".." in name.split("/"):
            raise ValueError(f"the path {name!r} escapes its folder")
