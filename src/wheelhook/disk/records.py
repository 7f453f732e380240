"""Small cached JSON values that are either intact or absent."""

import contextlib
import hashlib
import json
import os
import threading
import zlib
from typing import Any


def read_record(path: str) -> Any:
    """The value saved at `path`, or None if it is missing or damaged."""
    try:
        with open(path, "rb", buffering=0) as stream:
            data = stream.read()
        checksum, body = data[:8], data[8:]
        return json.loads(body) if int(checksum, 16) == zlib.crc32(body) else None
    except (OSError, ValueError):
        return None


def write_record(path: str, value: Any) -> None:
    """Save a value with its checksum. A failure is ignored: the value is only worked out again."""
    data = json.dumps(value, separators=(",", ":")).encode()
    draft = f"{path}.{os.getpid()}-{threading.get_ident()}"
    try:
        with open(draft, "wb") as stream:
            stream.write(b"%08x" % zlib.crc32(data) + data)
        os.replace(draft, path)
    except OSError:
        with contextlib.suppress(OSError):
            os.unlink(draft)


class Records:
    """A folder of records, by any key."""

    def __init__(self, folder: str) -> None:
        self._folder = folder

    def _path(self, key: str) -> str:
        digest = hashlib.sha256(key.encode(errors="replace")).hexdigest()
        return f"{self._folder}/{digest[:40]}"

    def get(self, key: str) -> Any:
        return read_record(self._path(key))

    def put(self, key: str, value: Any) -> None:
        with contextlib.suppress(OSError):
            os.makedirs(self._folder, exist_ok=True)
            write_record(self._path(key), value)
