"""Lists of files with their hashes: a package's RECORD, and the sets of files in the cache.

`installer` can write a RECORD too. Importing it would add 30 ms to a warm install on a PC, and it
can't write back another tool's RECORD that has a file name which isn't UTF-8.

An environment may share the cache's files by hard link, and then an edit there edits the cache.
Every file is given one modification time, a little in the past, and any write moves it. A tool can
set that time back, but not the inode's change time. So a shared file is hashed if its change time
is later than the last install, as is any file that may not have reached the disk.
"""

import base64
import contextlib
import csv
import hashlib
import io
import os
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from wheelhook.store.disk import read_record, write_record

_CHUNK_BYTES = 2**16


class RecordRow(NamedTuple):
    """One file. `hash` is `algorithm=digest`; it and `size` are empty if the file may change."""

    path: str
    hash: str = ""
    size: str = ""


def parse_record(text: str) -> list[RecordRow]:
    """The rows that name a file. Blank and malformed lines are skipped."""
    rows = []
    for line in text.splitlines():
        try:
            cells = next(csv.reader([line])) if '"' in line else line.split(",")
        except csv.Error:
            continue
        path, hash_, size, *_ = *cells, "", "", ""
        if path and "\0" not in path:
            rows.append(RecordRow(path, hash_.rstrip("="), size))
    return rows


def format_record(rows: Sequence[tuple[str, str, str]]) -> bytes:
    # `csv` takes four times as long, and is only needed for a name that must be quoted.
    text = "".join([f"{path},{hash_},{size}\n" for path, hash_, size in rows])
    if sum(map(text.count, ',"\r\n')) != 3 * len(rows):
        quoted = io.StringIO()
        csv.writer(quoted, lineterminator="\n").writerows(rows)
        text = quoted.getvalue()
    return text.encode(errors="surrogateescape")


def amend_record(text: str, files: Mapping[str, bytes | None]) -> bytes:
    """The RECORD after these files have been written, or removed where they are None."""
    rows = [row for row in parse_record(text) if row.path not in files]
    for path, data in files.items():
        if data is not None:
            rows.append(RecordRow(path, hash_of_bytes(data), str(len(data))))
    return format_record(rows)


def encode_digest(digest: bytes) -> str:
    """A digest as RECORD spells it."""
    return base64.urlsafe_b64encode(digest).rstrip(b"=").decode()


def hash_of_bytes(data: bytes) -> str:
    return f"sha256={encode_digest(hashlib.sha256(data).digest())}"


def hash_of_file(path: str, algorithm: str = "sha256") -> str:
    hasher = hashlib.new(algorithm)
    # Not `hashlib.file_digest`, which clears a large buffer for each of thousands of small files.
    with open(path, "rb", buffering=0) as stream:
        while chunk := stream.read(_CHUNK_BYTES):
            hasher.update(chunk)
    return f"{algorithm}={encode_digest(hasher.digest())}"


# path under the tree, RECORD's digest, size, mode
Row = tuple[str, str, int, int]


class FileSet(NamedTuple):
    """A list of cached files, which all have the modification time `mtime`.

    `manifest` is where the list is saved. `sealed` says that the files are known to be on the disk.
    `owner` is their user and group, or None if this run made them.
    """

    manifest: str
    mtime: int
    rows: list[Row]
    facts: dict[str, Any]
    sealed: bool = False
    owner: tuple[int, int] | None = None

    @property
    def modules(self) -> dict[str, int]:
        """The sizes of the importable sources, by path."""
        return {
            path: size
            for path, _, size, _ in self.rows
            if path.endswith(".py") and path.startswith(("purelib/", "platlib/"))
        }

    def save(self) -> None:
        write_record(self.manifest, [self.mtime, self.rows, self.facts])

    def seal(self) -> None:
        """Record that the files are intact and on the disk, so later runs needn't hash them."""
        with contextlib.suppress(OSError):
            Path(f"{self.manifest}.sealed").touch()


def new_mtime() -> int:
    """A modification time that no later write can have."""
    return int(time.time()) // 2 * 2 - 2  # FAT keeps even seconds only


def load_intact(manifest: str, tree: str, *, rehash: bool) -> FileSet | None:
    """The file set saved at `manifest`, or None if any of its files under `tree` has changed."""
    record = read_record(manifest)
    if record is None:
        return None
    mtime, rows, facts = record
    try:
        sealed_at = os.stat(f"{manifest}.sealed").st_ctime_ns
    except OSError:
        sealed_at = 0
    try:
        # The record was written with the files, and no environment can chown it through a link.
        status = os.stat(manifest)
        owner = status.st_uid, status.st_gid
        files = FileSet(manifest, mtime, rows, facts, bool(sealed_at), owner)
        is_intact = _is_intact(files, tree, 0 if rehash else sealed_at)
    except OSError:
        return None
    return files if is_intact else None


def _is_intact(files: FileSet, tree: str, sealed_at: int) -> bool:
    """Whether every file is as it was written. With no `sealed_at`, every one is hashed."""
    mtime, owner = files.mtime, files.owner
    for path, digest, size, mode in files.rows:
        status = os.stat(f"{tree}/{path}")
        if status.st_size != size or status.st_mtime != mtime or status.st_mode != mode:
            return False
        if (status.st_uid, status.st_gid) != owner:
            return False
        # Removing a link moves the change time too. Without the first test, every file would be
        # hashed after the last venv that had it was deleted.
        was_touched = status.st_nlink > 1 and status.st_ctime_ns > sealed_at
        if (was_touched or not sealed_at) and hash_of_file(f"{tree}/{path}") != f"sha256={digest}":
            return False
    return True


def discard(manifest: str) -> None:
    """Forget a file set. Its files stay."""
    for path in f"{manifest}.sealed", manifest:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path)
