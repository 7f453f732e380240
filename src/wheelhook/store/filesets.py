"""Lists of cached files, and noticing when one of them has changed.

Environments share these files by hard link, so an edit there is an edit here. Every file
is given one modification time, a little in the past, and any write moves it.
"""

import contextlib
import os
import time
from typing import Any, NamedTuple

from wheelhook.disk.records import read_record, write_record
from wheelhook.store.record_file import hash_of_file

# path under the tree, RECORD's digest, size, mode
Row = tuple[str, str, int, int]


class FileSet(NamedTuple):
    """A list of cached files, which all have the modification time `stamp`.

    `label` is the path of its own record. `sealed` says that the files are known to be on the disk.
    `owner` is their user and group, or None if this run made them.
    """

    label: str
    stamp: int
    rows: list[Row]
    facts: dict[str, Any]
    sealed: bool = False
    owner: tuple[int, int] | None = None

    def save(self) -> None:
        write_record(self.label, [self.stamp, self.rows, self.facts])

    def seal(self) -> None:
        """Note that the files have been flushed, so that later runs needn't hash them."""
        with contextlib.suppress(OSError), open(f"{self.label}.sealed", "w"):
            pass


def new_stamp() -> int:
    """A modification time that no later write can have."""
    return int(time.time()) // 2 * 2 - 2  # FAT keeps even seconds only


def load_intact(label: str, tree: str, *, rehash: bool) -> FileSet | None:
    """The file set saved at `label`, or None if any of its files under `tree` has changed."""
    record = read_record(label)
    if record is None:
        return None
    stamp, rows, facts = record
    sealed = os.path.exists(f"{label}.sealed")
    # Unsealed files may have met a power cut, so they are always hashed.
    must_hash = rehash or not sealed
    try:
        # Its record was written with it, and has no link in an environment that could be chowned.
        status = os.stat(label)
        files = FileSet(label, stamp, rows, facts, sealed, (status.st_uid, status.st_gid))
        if not _statuses_match(files, tree):
            return None
        if must_hash and not _digests_match(files, tree):
            return None
    except OSError:
        return None
    return files


def _statuses_match(files: FileSet, tree: str) -> bool:
    if not files.rows:
        return True
    folder = os.open(tree, os.O_RDONLY)
    try:
        for path, _, size, mode in files.rows:
            status = os.stat(path, dir_fd=folder)
            if status.st_size != size or status.st_mtime != files.stamp or status.st_mode != mode:
                return False
            if (status.st_uid, status.st_gid) != files.owner:
                return False
        return True
    finally:
        os.close(folder)


def _digests_match(files: FileSet, tree: str) -> bool:
    return all(
        hash_of_file(f"{tree}/{path}") == f"sha256={digest}" for path, digest, _, _ in files.rows
    )


def discard(label: str) -> None:
    """Forget a file set. Its files stay."""
    for path in f"{label}.sealed", label:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path)
