"""Readers of what earlier releases stored, where this release stores it differently."""

import contextlib
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from packaging.pylock import Pylock

from wheelhook.formats.requirements_file import LOCK_END, LOCK_START
from wheelhook.model.urls import USERINFO
from wheelhook.store.disk import replace_file
from wheelhook.store.filesets import parse_record


def restore_uv_lock_backup(lock: Path) -> None:
    """Put back the uv.lock that wheelhook 0.1 set aside while uv ran, if that run was killed."""
    backup = lock.with_name(f".{lock.name}.wheelhook-backup")
    gateway_address = rb"http://127\.0\.0\.1:\d+/wheelhook-[0-9a-f]+/"
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        original = backup.read_bytes()
        if lock.is_file() and re.search(gateway_address, lock.read_bytes()):
            replace_file(lock, original)
        backup.unlink()


def requirements_as_format_1(text: str) -> str:
    """A hashed requirements file as format 1 had it: with no last line, and no login's variable."""
    text = text.replace(f"{LOCK_START}2)", f"{LOCK_START}1)", 1).replace(f"{LOCK_END}\n", "")
    return USERINFO.sub("://", text)


def changed_in_unhashed_history(
    kept: Mapping[str, str], size: int, hash_of: Callable[[str], str]
) -> list[str]:
    """The changed files of a history entry that has no hashes.json, by its old RECORDs.

    `kept` says where each old file is. Raises ValueError if they don't add up to `size`.
    """
    claims: dict[str, set[str]] = {}
    for record in kept:
        if record.endswith(".dist-info/RECORD"):
            site = os.path.dirname(os.path.dirname(record))
            for row in parse_record(Path(kept[record]).read_text(errors="surrogateescape")):
                if row.hash.startswith("sha256="):
                    path = os.path.normpath(os.path.join(site, row.path))
                    claims.setdefault(path, set()).add(row.hash)
    vouched_for = sorted(claims.keys() & kept.keys())
    differing = [path for path in vouched_for if hash_of(kept[path]) not in claims[path]]
    if not differing and sum(os.lstat(file).st_size for file in kept.values()) != size:
        raise ValueError
    return differing


def without_goal(lock: Pylock | None) -> Pylock | None:
    """One of our locks as releases before 0.3 wrote it: with no word of what was asked for."""

    def less(tool: Mapping[str, Any] | None, key: str) -> dict[str, Any]:
        own = (tool or {}).get("wheelhook", {})
        return {"wheelhook": {name: value for name, value in own.items() if name != key}}

    if lock is None:
        return None
    packages = [replace(package, tool=less(package.tool, "homes")) for package in lock.packages]
    return replace(lock, packages=packages, tool=less(lock.tool, "asked"))
