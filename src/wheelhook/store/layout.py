"""Where things are in the cache, and keeping it small."""

from __future__ import annotations

import contextlib
import math
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from wheelhook.disk.locks import InUseError, folder_lock, give_up
from wheelhook.disk.records import Records
from wheelhook.store.tally import Tally, entries_in, records_size, remove, size_of

if TYPE_CHECKING:
    from wheelhook.model.reports import CacheInfo

_FORMAT = "v1"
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
        #: Debian systems. They are outside the size limit, and go only when the cache is emptied.
        self.roots = f"{self.root}/roots"
        self.logs = f"{self.root}/logs"
        self.fits = Records(f"{self.root}/fits")
        #: The archives that this process has hashed, with their size and time then.
        self.verified: dict[str, tuple[int, int]] = {}
        self.has_grown = False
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
        import tempfile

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
        """Keep pruning away meanwhile. Afterwards, if it grew and is idle, prune it to `limit`.

        `keep_used` spares the entries that were used meanwhile, until the next pruning.
        """
        start = time.time_ns() - _CLOCK_TICK_NANOSECONDS
        with folder_lock(self.root, shared=True):
            yield
        if self.has_grown and limit is not None:
            with (
                contextlib.suppress(InUseError, OSError),
                folder_lock(self.root, on_wait=give_up),
                folder_lock(self.files, on_wait=give_up),
            ):
                remove(self._scratch)
                size = self.tally.evict(limit, used_before=start if keep_used else math.inf)
                self.has_grown = size > limit

    def info(self, limit: int, freed: int = 0) -> CacheInfo:
        from wheelhook.model.reports import CacheInfo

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
