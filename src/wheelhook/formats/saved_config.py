"""The copy that `wheelhook enable` keeps of a configuration file."""

import re
from pathlib import Path
from typing import NamedTuple

from wheelhook.model.errors import InputError
from wheelhook.store.text import decode, read_text

_HEADER = b"wheelhook saved configuration, format 1: "


class Saved(NamedTuple):
    """A configuration file's `original` bytes, and whether it `existed` at all.

    `written` is what replaced them, by which later edits can be told.
    """

    existed: bool
    written: bytes
    original: bytes

    def to_bytes(self) -> bytes:
        facts = f"{'existed' if self.existed else 'absent'} {len(self.written)}\n"
        return _HEADER + facts.encode() + self.written + self.original


def saved_path(path: Path) -> Path:
    return path.with_name(f".{path.name}.before-wheelhook")


def read_saved(path: Path) -> Saved | None:
    """The copy kept of the file at `path`, or None if `enable` hasn't changed it."""
    try:
        header, _, rest = saved_path(path).read_bytes().partition(b"\n")
    except FileNotFoundError:
        return None
    found = re.fullmatch(_HEADER + rb"(existed|absent) (\d+)", header)
    if not found:
        raise InputError(
            f"{saved_path(path)} is damaged, or a newer wheelhook's. Restore {path} by hand."
        )
    length = int(found[2])
    return Saved(existed=found[1] == b"existed", written=rest[:length], original=rest[length:])


def users_own_text(path: Path) -> str:
    """The file as it was before `enable`. As it is now, a gateway would be its own upstream."""
    saved = read_saved(path)
    return decode(saved.original, str(path)) if saved else read_text(path)
