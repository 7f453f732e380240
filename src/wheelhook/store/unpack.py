"""Has `installer` install a wheel into the cache, as a tree with a folder per scheme."""

from __future__ import annotations

import hashlib
import io
import os
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, BinaryIO, cast

import installer
from installer.destinations import WheelDestination
from installer.records import Hash, RecordEntry
from installer.scripts import Script
from installer.sources import WheelContentElement, WheelSource
from installer.utils import Scheme

from wheelhook.store.archive import destination, read_member
from wheelhook.store.filesets import Row, encode_digest, parse_record
from wheelhook.store.threads import raise_if_cancelled

# Written afresh by every install, or only true of the RECORD that we replace.
_NOT_INSTALLED = (
    "INSTALLER",
    "REQUESTED",
    "direct_url.json",
    "wheelhook.json",
    "RECORD",
    "RECORD.jws",
    "RECORD.p7s",
)
_CHUNK_BYTES = 2**18


class _CheckedWheel(WheelSource):
    """A wheel that `examine` passed, in the one spelling that `installer` understands.

    `installer.sources.WheelFile` looks for the .data folder under the file name's spelling, so
    it puts `Lib-1.0.data/scripts/x` of lib-1.0-py3-none-any.whl into purelib.
    """

    def __init__(self, archive: zipfile.ZipFile, contents: Mapping[str, Any]) -> None:
        name, _, version = contents["dist_info"].removesuffix(".dist-info").rpartition("-")
        super().__init__(name, version)
        self._archive = archive
        self._root: str = contents["root"]
        self._scripts: list[tuple[str, str, str]] = contents["scripts"]
        #: Each member that is installed, with its scheme and its path there.
        self.installed = list(self._installed(contents["members"]))

    def _installed(self, members: Iterable[str]) -> Iterator[tuple[str, str, str]]:
        dist_info = self.dist_info_dir
        skipped = {f"{dist_info}/{name}" for name in _NOT_INSTALLED}
        generated = {name for name, _, _ in self._scripts}
        for member in members:
            scheme, path = destination(member, dist_info, self._root)
            is_generated = scheme == "scripts" and path in generated
            is_bytecode = "__pycache__" in member.split("/")[:-1]
            if not (path in skipped or is_generated or is_bytecode):
                yield member, scheme, path

    @property
    def dist_info_filenames(self) -> list[str]:
        return ["WHEEL", "entry_points.txt"]

    def read_dist_info(self, filename: str) -> str:
        """The file as `examine` understood it, which is what was checked."""
        if filename == "WHEEL":
            # From the real file, `installer` would take `Root-Is-Purelib: True` for false, and
            # find no Wheel-Version after a byte-order mark.
            is_purelib = "true" if self._root == "purelib" else "false"
            return f"Wheel-Version: 1.0\nRoot-Is-Purelib: {is_purelib}\n"
        lines = [f"{name} = {module}:{function}\n" for name, module, function in self._scripts]
        return "[console_scripts]\n" + "".join(lines)

    def get_contents(self) -> Iterator[WheelContentElement]:
        data_dir = self.data_dir
        for member, scheme, path in self.installed:
            # `installer` loops for ever on a plain file that has the .data folder's own name.
            is_in_root = member == path and member != data_dir
            name = member if is_in_root else f"{data_dir}/{scheme}/{path}"
            info = self._archive.getinfo(member)
            is_executable = bool((info.external_attr >> 16) & 0o111)
            with self._archive.open(info) as stream:
                yield (name, "", ""), cast("BinaryIO", stream), is_executable


class Tree(WheelDestination):
    """Writes each file under `folder` with the time `mtime`, and lists it in `rows`."""

    def __init__(self, folder: str, mtime: int) -> None:
        self._folder, self._mtime = folder, mtime
        self._made: set[str] = set()
        self.rows: list[Row] = []

    def write_script(self, name: str, module: str, attr: str, section: Any) -> RecordEntry:
        # The wheel format's own placeholder, which each install replaces.
        name, code = Script(name, module, attr, section).generate("python", "posix")
        return self.write_file(Scheme("scripts"), name, io.BytesIO(code), is_executable=True)

    def write_file(
        self, scheme: Scheme, path: Any, stream: BinaryIO, is_executable: bool
    ) -> RecordEntry:
        chunks = iter(lambda: stream.read(_CHUNK_BYTES), b"")
        self.write(f"{scheme}/{path}", chunks, is_executable=is_executable or scheme == "scripts")
        _, digest, size, _ = self.rows[-1]
        return RecordEntry(path, Hash("sha256", digest), size)

    def write(self, path: str, chunks: Iterable[bytes], *, is_executable: bool = False) -> None:
        target = f"{self._folder}/{path}"
        parent = target.rpartition("/")[0]
        if parent not in self._made:
            os.makedirs(parent, exist_ok=True)
            self._made.add(parent)
        hasher = hashlib.sha256()
        mode = 0o777 if is_executable else 0o666
        descriptor = os.open(target, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
        try:
            for chunk in chunks:
                raise_if_cancelled()
                hasher.update(chunk)
                while chunk:
                    written = os.write(descriptor, chunk)
                    chunk = chunk[written:]
            os.utime(descriptor, (self._mtime, self._mtime))
            status = os.fstat(descriptor)
        finally:
            os.close(descriptor)
        self.rows.append((path, encode_digest(hasher.digest()), status.st_size, status.st_mode))

    def finalize_installation(
        self, scheme: Scheme, record_file_path: str, records: Iterable[Any]
    ) -> None:
        """RECORD depends on the environment, so each install writes its own."""


def unpack(
    archive: zipfile.ZipFile, contents: Mapping[str, Any], folder: str, mtime: int
) -> tuple[list[Row], list[str]]:
    """Unpack a wheel into `folder`.

    Returns the files written, and the members that the wheel's own RECORD is wrong about.
    """
    source = _CheckedWheel(archive, contents)
    tree = Tree(folder, mtime)
    installer.install(source, tree, {})

    # Not `WheelFile.validate_record`, which would inflate and hash every member a second time.
    recorded = _recorded_hashes(archive, source.dist_info_dir)
    actual = {path: f"sha256={digest}" for path, digest, _, _ in tree.rows}
    stale = []
    for member, scheme, path in source.installed:
        claimed = recorded.get(member, "")
        if claimed != actual[f"{scheme}/{path}"] and not claimed.startswith(("sha384=", "sha512=")):
            stale.append(member)
    return tree.rows, stale


def _recorded_hashes(archive: zipfile.ZipFile, dist_info: str) -> dict[str, str]:
    """The `algorithm=digest` that the wheel's RECORD gives for each member."""
    try:
        rows = parse_record(read_member(archive, f"{dist_info}/RECORD"))
    except ValueError:
        return {}
    return {row.path.replace("\\", "/"): row.hash for row in rows}
