"""Readers of what earlier releases stored, where this release stores it differently."""

import contextlib
import re
from pathlib import Path

from wheelhook.store.disk import replace_file


def restore_uv_lock_backup(lock: Path) -> None:
    """Put back the uv.lock that wheelhook 0.1 set aside while uv ran, if that run was killed."""
    backup = lock.with_name(f".{lock.name}.wheelhook-backup")
    gateway_address = rb"http://127\.0\.0\.1:\d+/wheelhook-[0-9a-f]+/"
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        original = backup.read_bytes()
        if lock.is_file() and re.search(gateway_address, lock.read_bytes()):
            replace_file(lock, original)
        backup.unlink()
