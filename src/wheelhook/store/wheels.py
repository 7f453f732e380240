"""A verified wheel in the cache."""

from __future__ import annotations

import contextlib
import functools
import os
import shutil
import tempfile
import threading
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any, cast
from urllib.parse import quote

from wheelhook.model.errors import VerificationError
from wheelhook.model.names import normalise, parse_version
from wheelhook.model.releases import DistFile
from wheelhook.model.wheel import Metadata
from wheelhook.store import filesets
from wheelhook.store.archive import examine, open_zip, refusing
from wheelhook.store.cache import MOVED_OUT, Store
from wheelhook.store.disk import folder_lock, read_record, require_space, write_record
from wheelhook.store.download import RemoteFile
from wheelhook.store.filesets import FileSet

_IN_MEMORY_BYTES = 2 * 2**20
_BLOCK_BYTES = 4096


class StoredWheel:
    """A wheel in the cache whose hash, structure and identity are checked. Implements `Wheel`.

    `archive` gives the path of the verified file, fetching it again if it must.
    """

    def __init__(self, store: Store, file: DistFile, archive: Callable[[], str]) -> None:
        assert file.sha256
        self.file, self.archive = file, archive
        self.entry = store.entry(file.sha256)
        self.tree = f"{self.entry}/tree"
        self._store = store
        self._files: FileSet | None = None
        self._was_hashed = False
        self._open_zip: zipfile.ZipFile | None = None
        self._readers, self._lock = 0, threading.Lock()
        self._remembered: dict[str, Any] = {}
        store.touch(self.entry)
        self._contents = self.remember("contents", self._examine)
        self.metadata = Metadata(tuple(map(tuple, self._contents["metadata"])))
        self.members: tuple[str, ...] = tuple(self._contents["members"])
        self.dist_info: str = self._contents["dist_info"]
        self.root_scheme: str = self._contents["root"]
        self._check_identity()

    @property
    def size(self) -> int | None:
        """The bytes of its archive, if they are listed or the cache still has that."""
        with contextlib.suppress(OSError):
            return self.file.size or os.path.getsize(f"{self.entry}/archive")
        return None

    def claim_files(self) -> bool:
        """Whether the caller may keep the unpacked files. Only the wheel's first install may."""
        with contextlib.suppress(OSError):
            if not self.unpacked().sealed:
                Path(self.entry, MOVED_OUT).touch(exist_ok=False)
                return True
        return False

    @property
    def unpacked_size(self) -> int:
        return int(self._contents["size"])

    def _check_identity(self) -> None:
        """Refuse a wheel whose .dist-info or METADATA is of another project or version."""
        file, metadata = self.file, self.metadata
        project, _, version = self.dist_info.removesuffix(".dist-info").rpartition("-")
        is_own_project = normalise(project) == file.name
        is_own_version = parse_version(version) in (None, file.version)
        if not (is_own_project and is_own_version and metadata.describes(file)):
            raise VerificationError(
                f"{file.filename} is refused: its metadata, in {self.dist_info}, is of "
                f"{metadata.get('Name')} {metadata.get('Version')}. "
                "Pin another version, and tell the wheel's publisher."
            )

    def remember(self, key: str, compute: Callable[[], Any]) -> Any:
        if key not in self._remembered:
            path = f"{self.entry}/{quote(key, safe='')}.fact"
            if (record := read_record(path)) is None:
                with self.reading():
                    record = [compute()]
                write_record(path, record)
            self._remembered[key] = record[0]
        return self._remembered[key]

    @contextlib.contextmanager
    def reading(self) -> Iterator[None]:
        """Keep the archive open once it is needed, since reading its directory is slow."""
        with self._lock:
            self._readers += 1
        try:
            yield
        finally:
            with self._lock:
                self._readers -= 1
                if self._open_zip and not self._readers:
                    self._open_zip.close()
                    self._open_zip = None

    @contextlib.contextmanager
    def _zip(self) -> Iterator[zipfile.ZipFile]:
        """The open archive. Whatever it raises for being damaged becomes a VerificationError."""
        with self.reading():
            with self._lock:
                if not self._open_zip:
                    path = self.archive()
                    with refusing(self.file.filename):
                        self._open_zip = open_zip(path)
            with refusing(self.file.filename):
                yield self._open_zip

    def _examine(self) -> dict[str, Any]:
        with self._zip() as archive:
            return examine(archive)

    @functools.cached_property
    def _member_set(self) -> frozenset[str]:
        return frozenset(self.members)

    def _unpacked_path(self, member: str) -> str | None:
        """Where the member is in the tree, if it can be read from there instead of the zip."""
        path = f"{self.tree}/{self.root_scheme}/{member}"
        return path if self._files and member in self._member_set and os.path.isfile(path) else None

    def head(self, member: str, size: int) -> bytes:
        if path := self._unpacked_path(member):
            with open(path, "rb") as stream:
                return stream.read(size)
        with self._zip() as archive, archive.open(member) as packed:
            return packed.read(size)

    @contextlib.contextmanager
    def open(self, member: str) -> Iterator[IO[bytes]]:
        if path := self._unpacked_path(member):
            with open(path, "rb") as stream:
                yield stream
        else:
            with self._seekable(member) as copy:
                yield copy

    def _seekable(self, member: str) -> IO[bytes]:
        """A copy of the member, since seeking backwards in a zip would unpack it again."""
        with self._zip() as archive, contextlib.ExitStack() as on_failure:
            copy = on_failure.enter_context(
                tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES, dir=self._store.root)
            )
            with archive.open(member) as stream:
                shutil.copyfileobj(stream, copy, 2**18)
            on_failure.pop_all()
        copy.seek(0)
        return copy

    def metadata_file(self) -> bytes:
        def read() -> str:
            with self.open(f"{self.dist_info}/METADATA") as stream:
                return stream.read().decode("latin-1")  # which keeps every byte

        text: str = self.remember("metadata-file", read)
        return text.encode("latin-1")

    def unpacked(self, *, rehash: bool = False) -> FileSet:
        """The wheel's files under `tree`, which are unpacked now unless they are intact."""
        manifest = f"{self.entry}/files"
        if not self._files or (rehash and not self._was_hashed):
            self._files = filesets.load_intact(manifest, self.tree, rehash=rehash)
            self._was_hashed = rehash
        if not self._files:
            with self._zip() as archive, folder_lock(self.entry):
                # Another process may have unpacked it while we waited for the lock.
                intact = filesets.load_intact(manifest, self.tree, rehash=rehash)
                self._files = intact or self._unpack(archive, manifest)
        return self._files

    def _unpack(self, archive: zipfile.ZipFile, manifest: str) -> FileSet:
        from wheelhook.store.unpack import unpack  # `installer` is slow to import

        filesets.discard(manifest)
        shutil.rmtree(self.tree, ignore_errors=True)
        size = self.unpacked_size + _BLOCK_BYTES * len(self.members)
        require_space(self.entry, size, self.file.filename)
        self._store.grew(self.entry)
        mtime = filesets.new_mtime()
        try:
            rows, stale = unpack(archive, self._contents, self.tree, mtime)
        except BaseException:
            shutil.rmtree(self.tree, ignore_errors=True)
            raise
        files = FileSet(manifest, mtime, rows, {"stale": stale[:1], "stale_count": len(stale)})
        files.save()
        return files


class SkimmedWheel(StoredWheel):
    """A large wheel that stays on its server, where its directory and its metadata are read.

    Its code looks empty to `head`. Nothing here is verified, so none of it is kept in the cache.
    """

    def __init__(
        self, store: Store, file: DistFile, archive: Callable[[], str], remote: RemoteFile
    ) -> None:
        with refusing(file.filename):
            self._remote_zip, self._size = open_zip(cast("IO[bytes]", remote)), remote.size
        super().__init__(store, file, archive)

    @property
    def size(self) -> int:
        return self._size

    def remember(self, key: str, compute: Callable[[], Any]) -> Any:
        if key not in self._remembered:
            self._remembered[key] = compute()
        return self._remembered[key]

    @contextlib.contextmanager
    def _zip(self) -> Iterator[zipfile.ZipFile]:
        with refusing(self.file.filename):
            yield self._remote_zip

    def head(self, member: str, size: int) -> bytes:
        is_metadata = member.startswith(f"{self.dist_info}/") or member.endswith(".pth")
        return super().head(member, size) if is_metadata else b""

    def unpacked(self, *, rehash: bool = False) -> FileSet:
        return StoredWheel(self._store, self.file, self.archive).unpacked(rehash=rehash)
