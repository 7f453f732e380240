"""Moves a tool to another Python, whole or not at all.

A venv can't be renamed, so the new one is made where the old one was. The old one's files wait in
a folder inside it, whose name says how far the move has come.
"""

from __future__ import annotations

import contextlib
import shutil
from collections.abc import Iterator
from pathlib import Path

from wheelhook.store.disk import flush_file_system
from wheelhook.store.threads import uninterrupted

# It has some of the old files, and the others are in their places.
_PARTLY = ".wheelhook-former-partly"
# It has them all, and whatever is beside it is unfinished.
_WHOLLY = ".wheelhook-former-wholly"
# The new venv is finished, and this one is kept for a rollback.
_KEPT = ".wheelhook-former"
#: Matches the pyvenv.cfg of a tool that a killed command left set aside.
UNFINISHED = ".wheelhook-former-*/pyvenv.cfg"


@contextlib.contextmanager
def set_aside(venv: Path) -> Iterator[Path]:
    """Empty a tool's folder for the block, which must call `finish`. Yields the old venv."""
    try:
        with uninterrupted():
            old = list(venv.iterdir())
            (venv / _PARTLY).mkdir()
            for path in old:
                path.rename(venv / _PARTLY / path.name)
            _rename(venv, _PARTLY, _WHOLLY)
        yield venv / _WHOLLY
    finally:
        recover(venv)


def finish(venv: Path) -> None:
    """Make the new venv the tool's, if there is an old one."""
    if (venv / _WHOLLY).exists():
        _rename(venv, _WHOLLY, _KEPT)
        shutil.rmtree(venv / _KEPT / _KEPT, ignore_errors=True)


def recover(venv: Path) -> None:
    """Put the old venv back, if a move was left unfinished."""
    with uninterrupted():
        if (venv / _WHOLLY).exists():
            empty(venv, keep=_WHOLLY)
            _rename(venv, _WHOLLY, _PARTLY)
        if (venv / _PARTLY).exists():
            for path in list((venv / _PARTLY).iterdir()):
                path.rename(venv / path.name)
            (venv / _PARTLY).rmdir()


def empty(venv: Path, *, keep: str = "") -> None:
    """Remove what is in the folder. The folder itself is the lock, and goes with that."""
    (venv / "pyvenv.cfg").unlink(missing_ok=True)  # first, so that half a venv is no tool
    for path in [path for path in venv.glob("*") if path.name != keep]:
        shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()


def former(venv: Path) -> Path | None:
    """The venv that the tool had before it last moved, if that is kept."""
    return venv / _KEPT if (venv / _KEPT).is_dir() else None


def go_back(venv: Path) -> None:
    """Put the `former` venv back."""
    _rename(venv, _KEPT, _WHOLLY)
    recover(venv)


def _rename(venv: Path, old: str, new: str) -> None:
    flush_file_system(str(venv))  # the new name promises all that came before, after a power cut
    (venv / old).rename(venv / new)
