"""Measures the cache, and evicts entries to keep it within its limit."""

import contextlib
import math
import os
import threading
import time
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from wheelhook.disk.locks import InUseError, folder_lock, give_up
from wheelhook.disk.records import read_record, write_record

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

    An install keeps eviction away until it ends. A server is never idle, so each request only pins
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
            # An install on this machine counts on all that it has fetched.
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
    import shutil

    shutil.rmtree(folder, ignore_errors=True)
