"""Gets a file, or only its metadata, by the cheapest way there is."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import IO, cast

from wheelhook.model import limits
from wheelhook.model.errors import GoneError, UnreachableError, WheelhookError
from wheelhook.model.events import Reporter
from wheelhook.model.releases import DistFile
from wheelhook.model.urls import is_local, is_web, local_path, origin, split_login
from wheelhook.model.wheel import Metadata, check_limits
from wheelhook.store.archive import dist_info_of, open_zip, read_member, refusing
from wheelhook.store.cache import Store
from wheelhook.store.client import BusyError, Client
from wheelhook.store.disk import folder_lock
from wheelhook.store.download import Download, PluginFetch, RemoteFile, check_other_hash, digest_of
from wheelhook.store.secrets import UnsetVariableError
from wheelhook.store.threads import Latch, Once
from wheelhook.store.wheels import SkimmedWheel, StoredWheel

# Below this, a whole wheel costs about what its last piece would.
_SMALL_BYTES = 2**19

# File name, URL and hash. Wheels built from one repository share their URL.
_Listed = tuple[str, str, str | None]


class Fetcher:
    """Fetches one operation's files through the cache. Safe to share between threads.

    `opened` has the wheels that have been fetched, and may be shared with other fetchers.
    """

    def __init__(
        self,
        store: Store,
        client: Client,
        plugins: PluginFetch,
        reporter: Reporter,
        went_online: Latch,
        find_moved: Callable[[DistFile], DistFile | None],
        opened: dict[_Listed, StoredWheel],
    ) -> None:
        self.store = store
        self._client, self._plugins, self._reporter = client, plugins, reporter
        self._went_online, self._find_moved = went_online, find_moved
        #: The origins that turned out to have no PEP 658 files.
        self._without_metadata: set[str] = set()
        self._hashed: Once[str, str] = Once()
        self._wheels: Once[_Listed, StoredWheel] = Once()
        self._metadata: Once[_Listed, Metadata] = Once()
        self._skimmed: Once[_Listed, SkimmedWheel | None] = Once()
        self._opened = opened
        self._is_plugins: Once[str, bool] = Once()
        self._plugin_streams: dict[str, Iterable[bytes]] = {}

    def with_hash(self, file: DistFile) -> DistFile:
        """`file`, with the hash that its bytes have if its source gave none."""
        if file.sha256:
            return file
        return replace(file, sha256=self._hashed.get(file.url, lambda: self._find_hash(file)))

    def archive(self, file: DistFile) -> str:
        """The path of the file's verified bytes. A damaged copy is replaced."""
        file = self.with_hash(file)
        assert file.sha256
        entry = self.store.entry(file.sha256)
        self.store.touch(entry)
        if not self.holds(file.sha256):
            with folder_lock(entry):
                if not (self.holds(file.sha256) or self._has_linked(file, entry)):
                    self._download(file, f"{entry}/partial")
        return f"{entry}/archive"

    def _has_linked(self, file: DistFile, entry: str) -> bool:
        """Spare the disk a copy of a local wheel, if nobody else can change it."""
        if not (is_local(file.url) and file.is_wheel) or file.other_hash:
            return False
        with contextlib.suppress(OSError):
            status = os.stat(path := os.path.realpath(local_path(file.url)))
            is_ours = status.st_uid == os.geteuid() and not status.st_mode & 0o022
            if is_ours and not self._is_for_a_plugin(file) and digest_of(path) == file.sha256:
                os.link(path, f"{entry}/archive")
                self.store.verified[str(file.sha256)] = _signature(path)
                self.store.grew(entry)
                return True
        return False

    def wheel(self, file: DistFile) -> StoredWheel:
        def load() -> StoredWheel:
            hashed = self.with_hash(file)
            wheel = StoredWheel(self.store, hashed, lambda: self.archive(hashed))
            self._opened[_key(file)] = wheel
            return wheel

        known = self._opened.get(_key(file))
        return known if known and known.file == file else self._wheels.get(_key(file), load)

    def skim(self, file: DistFile) -> SkimmedWheel | None:
        """A wheel that is too large to download for a look, if its server sends pieces of it.

        It needs a listed hash, since only the whole file could give one.
        """

        def read() -> SkimmedWheel | None:
            with contextlib.suppress(WheelhookError):  # the download will say what is wrong
                remote = RemoteFile(self._client, file.url)
                if remote.size > limits.INSPECTED_BYTES:
                    return SkimmedWheel(self.store, file, lambda: self.archive(file), remote)
            return None

        # Where an index lists no sizes, it isn't worth a request to measure a pure wheel.
        may_be_large = file.size > limits.INSPECTED_BYTES if file.size else file.is_native
        is_remote = file.is_wheel and is_web(file.url) and not self.store.has(file.sha256)
        if not (may_be_large and is_remote and file.sha256) or self._is_for_a_plugin(file):
            return None
        return self._skimmed.get(_key(file), read)

    def metadata(self, file: DistFile) -> Metadata:
        """A wheel's metadata: unverified, unless the wheel itself has been fetched."""
        if verified := self._opened.get(_key(file)):
            return verified.metadata
        is_large = file.size is None or file.size > _SMALL_BYTES
        return self._metadata.get(
            _key(file), lambda: self.peek(file, by_range=is_large) or self.wheel(file).metadata
        )

    def peek(self, file: DistFile, *, by_range: bool = True) -> Metadata | None:
        """A wheel's metadata, if it can be had without downloading the wheel."""
        if is_local(file.url) or self.store.has(file.sha256 or self._known_hash(file)):
            return self.wheel(file).metadata
        metadata = self._cached_metadata(file) or self._remote_metadata(file, by_range)
        return metadata if metadata and metadata.describes(file) else None

    def holds(self, sha256: str) -> bool:
        """Whether the archive is in the cache, undamaged."""
        path = f"{self.store.entry(sha256)}/archive"
        try:
            signature = _signature(path)
            if self.store.verified.get(sha256) != signature and digest_of(path) != sha256:
                self._reporter.detail(
                    f"the cached copy of sha256:{sha256} is damaged; fetching it again"
                )
                return False
        except OSError:
            return False
        self.store.verified[sha256] = signature
        return True

    def _download(self, file: DistFile, partial: str) -> str:
        self._went_online.release()
        try:
            sha256 = self._receive(file, partial)
        except GoneError:
            moved = self._find_moved(file)
            if not moved or not file.sha256 or moved.sha256 != file.sha256:
                raise
            self._reporter.detail(f"{file.filename} has moved to {moved.url}")
            sha256 = self._receive(replace(file, url=moved.url), partial)
        except UnsetVariableError:
            # If its index signs its links, a fresh listing has the token.
            self._find_moved(file)
            sha256 = self._receive(file, partial)
        entry = self.store.entry(sha256)
        self.store.touch(entry)
        os.makedirs(entry, exist_ok=True)
        os.replace(partial, f"{entry}/archive")
        self.store.verified[sha256] = _signature(f"{entry}/archive")
        self.store.grew(entry)
        return sha256

    def _receive(self, file: DistFile, partial: str) -> str:
        return Download(file, partial, self._client, self._fetch_by_plugin, self._reporter).run()

    def _is_for_a_plugin(self, file: DistFile) -> bool:
        """Whether a plugin fetches it. Its answer is kept for the download that follows."""

        def ask() -> bool:
            chunks = self._plugins(file, 0)
            if chunks is not None:
                self._plugin_streams[file.url] = chunks
            return chunks is not None

        return self._is_plugins.get(file.url, ask)

    def _fetch_by_plugin(self, file: DistFile, offset: int) -> Iterable[bytes] | None:
        stream = self._plugin_streams.pop(file.url, None)
        return stream if stream is not None and offset == 0 else self._plugins(file, offset)

    def _known_hash(self, file: DistFile) -> str | None:
        """The SHA-256 from an earlier download. A match by URL alone counts only offline."""
        is_reliable = _has_strong_hash(file) or self._client.settings.offline
        return self.store.aliases.get(self._alias(file)) if is_reliable else None

    def _alias(self, file: DistFile) -> str:
        """The key under which the SHA-256 of a file that was listed without one is kept."""
        if _has_strong_hash(file):
            return file.other_hash
        # A variable in the path may choose among files. A token in the query may be new each time.
        path, mark, query = split_login(file.url)[0].partition("?")
        return f"{self._client.secrets.reveal(path)}{mark}{query}{file.other_hash}"

    def _find_hash(self, file: DistFile) -> str:
        if is_local(file.url):
            with contextlib.suppress(OSError):  # the download will say what is wrong
                check_other_hash(file, local_path(file.url))
                return digest_of(local_path(file.url))
        elif known := self._known_hash(file):
            return known
        with self.store.scratch() as folder:
            sha256 = self._download(file, f"{folder}/partial")
        self.store.aliases.put(self._alias(file), sha256)
        return sha256

    def _cached_metadata(self, file: DistFile) -> Metadata | None:
        fields = self.store.metadata.get(file.sha256) if file.sha256 else None
        return Metadata(tuple(map(tuple, fields))) if fields else None

    def _remote_metadata(self, file: DistFile, by_range: bool) -> Metadata | None:
        """Read by PEP 658, else by Range. None means that the wheel must be downloaded."""
        # A plugin's mirror may be the only way to its files.
        if self._client.settings.offline or not is_web(file.url) or self._is_for_a_plugin(file):
            return None
        self._went_online.release()
        readers: list[Callable[[DistFile], str | None]] = []
        if file.has_metadata and origin(file.url) not in self._without_metadata:
            readers.append(self._read_metadata_file)
        if by_range:
            readers.append(self._read_by_range)
        for read in readers:
            try:
                if text := read(file):
                    metadata = Metadata.parse(check_limits(text))
                    if file.sha256:
                        self.store.metadata.put(file.sha256, metadata.fields)
                    return metadata
            except BusyError:
                continue
            except UnreachableError:
                raise
            except (WheelhookError, ValueError):
                continue
        return None

    def _read_metadata_file(self, file: DistFile) -> str | None:
        address, mark, query = file.url.partition("?")
        with self._client.get(f"{address}.metadata{mark}{query}", {}) as response:
            body = self._client.body(response, limits.METADATA_BYTES)
        if response.status_code == 404:
            self._without_metadata.add(origin(file.url))
        return body.decode(errors="replace") if response.status_code == 200 else None

    def _read_by_range(self, file: DistFile) -> str:
        with (
            refusing(file.filename),
            open_zip(cast("IO[bytes]", RemoteFile(self._client, file.url))) as archive,
        ):
            return read_member(archive, f"{dist_info_of(archive)}/METADATA")


def _key(file: DistFile) -> _Listed:
    return file.filename, file.url, file.sha256


def _has_strong_hash(file: DistFile) -> bool:
    return bool(file.other_hash) and not file.other_hash.startswith(("md5", "sha1"))


def _signature(path: str) -> tuple[int, int]:
    status = os.stat(path)
    return status.st_size, status.st_mtime_ns
