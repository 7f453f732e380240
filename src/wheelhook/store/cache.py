"""Where things are in the cache, and keeping it within its limit."""

from __future__ import annotations

import contextlib
import math
import os
import shutil
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from wheelhook.model.reports import CacheInfo
from wheelhook.store.disk import (
    InUseError,
    Records,
    folder_lock,
    give_up,
    is_lack_of_space,
    read_record,
    write_record,
)

_RECORD_FOLDERS = ("pages", "metadata", "probes", "aliases", "fits", "logs")
# A server evicts to a little below the limit, so that it needn't do so again at the next file.
_LOW_WATER = 0.9
# Other processes add to the cache too, and pages aren't counted as they come.
_RECOUNT_SECONDS = 60


class Entry(NamedTuple):
    """A file's folder in the cache, and when it was last `used`, in nanoseconds."""

    used: int
    size: int
    path: str


class Tally:
    """A running count of the cache's size, and of the entries that a server's requests are using.

    An install blocks eviction until it ends. A server is never idle, so each request only pins
    its own entries.
    """

    def __init__(self, root: str, files: str) -> None:
        self._root, self._files = root, files
        self._lock, self._evicting = threading.Lock(), threading.Lock()
        self._request = threading.local()
        self._pins: Counter[str] = Counter()
        self._size, self._counted_at = 0, -math.inf

    @contextlib.contextmanager
    def request(self, limit: int | None) -> Iterator[None]:
        """Pin what this thread uses meanwhile. If it adds anything, evict the rest to `limit`."""
        request = self._request
        request.pins, request.grown = set(), set()
        try:
            with folder_lock(self._files, shared=True):
                yield
                if request.grown and limit is not None:
                    self._keep_within(limit, sum(map(size_of, request.grown)))
        finally:
            with self._lock:
                self._pins -= Counter(request.pins)
            del request.pins, request.grown

    def pin(self, entry: str) -> None:
        pins = getattr(self._request, "pins", None)
        if pins is not None and entry not in pins:
            pins.add(entry)
            with self._lock:
                self._pins[entry] += 1

    def grew(self, entry: str) -> None:
        if hasattr(self._request, "grown"):
            self._request.grown.add(entry)

    def _keep_within(self, limit: int, added: int) -> None:
        with self._evicting:
            self._size += added
            if self._size <= limit and time.monotonic() - self._counted_at < _RECOUNT_SECONDS:
                return
            # An install that is running on this machine needs all that it has fetched.
            with contextlib.suppress(InUseError, OSError), folder_lock(self._root, on_wait=give_up):
                self._size, self._counted_at = self.evict(limit, _LOW_WATER), time.monotonic()

    def evict(self, limit: int, share: float = 1, used_before: float = math.inf) -> int:
        """If the cache is over `limit`, cut it to that `share` of it. Returns the size left.

        The least recently used entries go first. The caller holds the cache's lock.
        """
        entries, records = entries_in(self._files), records_size(self._root)
        size = sum(entry.size for entry in entries) + records
        if limit and size <= limit:
            return size
        if records > limit // 10:
            for name in _RECORD_FOLDERS:
                remove(f"{self._root}/{name}")
            size -= records
        for entry in sorted(entries):
            is_over = size > limit * share or not limit
            if is_over and entry.used < used_before and self._remove_if_idle(entry.path):
                size -= entry.size
        return size

    def _remove_if_idle(self, entry: str) -> bool:
        """Remove an entry, unless a request has it or someone is downloading it."""
        trash = f"{self._root}/evicted"
        remove(trash)
        with contextlib.suppress(InUseError, OSError), folder_lock(entry, on_wait=give_up):
            with self._lock:
                if self._pins[entry]:
                    return False
                os.rename(entry, trash)
            remove(trash)
            return True
        return False


def entries_in(folder: str) -> list[Entry]:
    entries = []
    with contextlib.suppress(FileNotFoundError):
        for name in os.listdir(folder):
            with contextlib.suppress(FileNotFoundError):  # a server has just removed it
                entries.append(_measure(f"{folder}/{name}"))
    return entries


def _measure(entry: str) -> Entry:
    """Measure an entry, and save its size there, since an SD card is slow to walk."""
    used = os.stat(entry).st_mtime_ns
    size = read_record(f"{entry}/size")
    if size is None:
        size = size_of(entry)
        if not os.path.exists(f"{entry}/partial"):  # a download goes on growing
            with contextlib.suppress(OSError):
                write_record(f"{entry}/size", size)
                os.utime(entry, ns=(used, used))
    return Entry(used, size, entry)


def records_size(root: str) -> int:
    return sum(size_of(f"{root}/{name}") for name in _RECORD_FOLDERS)


def size_of(folder: str) -> int:
    """The bytes under a folder. Hard links to one file count once."""
    sizes = {}
    for parent, _, names in os.walk(folder):
        for name in names:
            with contextlib.suppress(OSError):
                status = os.lstat(f"{parent}/{name}")
                sizes[status.st_ino] = status.st_size
    return sum(sizes.values())


def remove(folder: str) -> None:
    shutil.rmtree(folder, ignore_errors=True)


_FORMAT = "v1"
#: In an entry, it says that the unpacked files went to an environment. The next ones will stay.
MOVED_OUT = "moved-out"
# A file's time may lag the clock by this much.
_CLOCK_TICK_NANOSECONDS = 20_000_000


class Store:
    """The cache on disk.

    A file's entry is the folder named by its SHA-256. Everything derived from the file lives there.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.root = f"{folder}/{_FORMAT}"
        self.pages = Records(f"{self.root}/pages")
        self.metadata = Records(f"{self.root}/metadata")
        self.probes = Records(f"{self.root}/probes")
        self.aliases = Records(f"{self.root}/aliases")
        #: Build roots. They are outside the size limit, and go only when the cache is emptied.
        self.roots = f"{self.root}/roots"
        #: The lock of each application's last deployment, so that the next keeps its versions.
        self.deployed = f"{self.root}/deployed"
        self.logs = f"{self.root}/logs"
        self.fits = Records(f"{self.root}/fits")
        #: The archives that this process has hashed, with their size and time then.
        self.verified: dict[str, tuple[int, int]] = {}
        #: The hashes of the wheels that this process has built.
        self.built: set[str] = set()
        self.has_grown = False
        #: The entries whose unpacked files an environment has taken, as hard links.
        self.moved_out: set[str] = set()
        #: A gateway's requests lock this folder. Everything else that uses the cache locks `root`.
        self.files = f"{self.root}/files"
        self._scratch = f"{self.root}/scratch"
        self.tally = Tally(self.root, self.files)

    def entry(self, sha256: str) -> str:
        return f"{self.root}/files/{sha256}"

    def has(self, sha256: str | None) -> bool:
        if sha256 is None:
            return False
        return any(os.path.exists(f"{self.entry(sha256)}/{name}") for name in ("archive", "tree"))

    def grew(self, entry: str) -> None:
        self.has_grown = True
        self.tally.grew(entry)
        with contextlib.suppress(FileNotFoundError):
            os.unlink(f"{entry}/size")

    @contextlib.contextmanager
    def scratch(self) -> Iterator[str]:
        """A temporary folder on the cache's file system: /tmp may be a small RAM disk."""
        os.makedirs(self._scratch, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self._scratch, ignore_cleanup_errors=True) as folder:
            yield folder

    def touch(self, entry: str) -> None:
        """Note that an entry is being used, so that pruning takes others first."""
        self.tally.pin(entry)
        with contextlib.suppress(OSError):
            os.utime(entry)

    @contextlib.contextmanager
    def in_use(self, limit: int | None, *, keep_used: bool = False) -> Iterator[None]:
        """Stop others from pruning. Afterwards, if it grew and is idle, prune to `limit`.

        `keep_used` spares the entries that were used meanwhile, until the next pruning. If the
        block fails for lack of space, what it added to the cache is removed.
        """
        start = time.time_ns() - _CLOCK_TICK_NANOSECONDS
        try:
            with contextlib.ExitStack() as held:
                try:
                    held.enter_context(folder_lock(self.root, shared=True))
                except OSError as error:
                    if not is_lack_of_space(error):  # an uninstall needs no cache
                        raise
                yield
        except Exception as error:
            if is_lack_of_space(error):
                self._if_idle(lambda: self._remove_added_since(start))
            raise

        def evict(limit: int) -> None:
            size = self.tally.evict(limit, used_before=start if keep_used else math.inf)
            self.has_grown = size > limit

        if self.moved_out:  # if another process is using them, they stay, as any links would
            self._if_idle(self._remove_moved_out)
        if self.has_grown and limit is not None:
            self._if_idle(lambda: evict(limit))

    def _if_idle(self, tidy: Callable[[], None]) -> None:
        with (
            contextlib.suppress(InUseError, OSError),
            folder_lock(self.root, on_wait=give_up),
            folder_lock(self.files, on_wait=give_up),
        ):
            remove(self._scratch)
            tidy()

    def _remove_moved_out(self) -> None:
        while self.moved_out:
            entry = self.moved_out.pop()
            parts = [part for part in os.scandir(entry) if part.name not in ("archive", MOVED_OUT)]
            for part in sorted(parts, key=os.DirEntry.is_dir):  # the lists before their files
                if not part.name.endswith(".fact"):
                    (remove if part.is_dir() else os.unlink)(part.path)

    def _remove_added_since(self, start: int) -> None:
        """Remove new downloads and trees. A wheel that was built here may have taken hours."""
        for entry in list(os.scandir(self.files)):
            if entry.stat().st_mtime_ns < start:
                continue
            for part in list(os.scandir(entry.path)):
                is_built = part.name == "archive" and entry.name in self.built
                if part.stat().st_ctime_ns >= start and not is_built:
                    (remove if part.is_dir() else os.unlink)(part.path)
            with contextlib.suppress(FileNotFoundError):
                os.unlink(f"{entry.path}/size")
            if not os.listdir(entry.path):
                os.rmdir(entry.path)

    def info(self, limit: int, freed: int = 0) -> CacheInfo:
        entries = entries_in(self.files)
        size = sum(size for _, size, _ in entries) + records_size(self.root)
        names = sorted(os.listdir(self.roots)) if os.path.isdir(self.roots) else []
        roots = {name: size_of(f"{self.roots}/{name}") for name in names}
        return CacheInfo(self.folder, len(entries), size, limit, freed, roots)

    def prune(self, limit: int) -> int:
        """Drop leftovers, then old entries until `limit` holds. Returns the bytes freed."""
        with folder_lock(self.root), folder_lock(self.files):
            before = self.info(limit)
            for _, _, entry in entries_in(self.files):
                if not self.has(os.path.basename(entry)):
                    remove(entry)
            self.tally.evict(limit)
            remove(self._scratch)
            if not limit:
                # Renamed first, so that an interrupted removal leaves no tree half there.
                with contextlib.suppress(FileNotFoundError):
                    os.rename(self.roots, self._scratch)
                remove(self._scratch)
            after = self.info(limit)
            return before.size + sum(before.roots.values()) - after.size - sum(after.roots.values())
