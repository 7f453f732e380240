"""Reads and writes RECORD, the list of a package's files and their hashes.

`installer` has a writer too. Importing it would add 30 ms to a warm install on a PC, and it can't
write back another tool's RECORD that has a file name which isn't UTF-8.
"""

import base64
import contextlib
import csv
import hashlib
import io
from collections.abc import Mapping, Sequence
from typing import NamedTuple


class RecordRow(NamedTuple):
    """One file. `hash` is `algorithm=digest`; it and `size` are empty if the file may change."""

    path: str
    hash: str = ""
    size: str = ""


def parse_record(text: str) -> list[RecordRow]:
    """The rows that name a file. Blank and malformed lines are skipped."""
    rows = []
    for line in text.splitlines():
        with contextlib.suppress(csv.Error):
            path, hash_, size, *_ = *next(csv.reader([line])), "", "", ""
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
    with open(path, "rb", buffering=0) as stream:
        return f"{algorithm}={encode_digest(hashlib.file_digest(stream, algorithm).digest())}"
