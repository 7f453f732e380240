"""Where configuration files are, and the copy that `wheelhook enable` keeps of one."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from wheelhook.model.errors import InputError
from wheelhook.store.text import decode, read_text

_HEADER = b"wheelhook saved configuration, format 1: "
#: The home folder of system users, who have none.
NO_HOME = "/nonexistent"


def user_folder(variable: str, default: str) -> Path:
    """An XDG base directory. For a user with no home, it is in one that never exists.

    The specification has a path that isn't absolute ignored, such as `~/data` in a unit file.
    """
    if os.path.isabs(named := os.environ.get(variable, "")):
        return Path(named)
    home = os.path.expanduser("~") if os.environ.get("HOME") != "" else ""
    return Path(home if os.path.isabs(home) else NO_HOME, default)


def shared_folders() -> list[str]:
    """The XDG folders of configuration for all users."""
    return (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":")


class Saved(NamedTuple):
    """A configuration file's `original` bytes, and whether it `existed` at all.

    `written` is what `enable` put in their place, so that later edits can be noticed.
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
