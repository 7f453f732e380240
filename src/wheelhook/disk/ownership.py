"""Gives what root makes in someone else's folder to that someone."""

import contextlib
import os
import stat
from pathlib import Path

Owner = tuple[int, int]


def other_owner(place: Path) -> Owner | None:
    """If we are root: the user and group of `place`, or of the folder that will hold it.

    None if that is root's too.
    """
    if os.geteuid():
        return None
    status = next(folder for folder in (place, *place.absolute().parents) if folder.exists()).stat()
    return (status.st_uid, status.st_gid) if status.st_uid else None


def hand_over(top: str | Path, owner: Owner) -> None:
    """Give away a folder and root's files in it, except for those that are linked elsewhere."""
    for _, _, files, folder in os.fwalk(top):
        links = (entry.name for entry in os.scandir(folder) if entry.is_symlink())
        for name in {".", *files, *links}:
            # FAT keeps no owners.
            with contextlib.suppress(PermissionError, FileNotFoundError):
                status = os.lstat(name, dir_fd=folder)
                if not status.st_uid and (name == "." or status.st_nlink == 1):
                    os.chown(name, *owner, dir_fd=folder, follow_symlinks=False)


def let_all_read(path: str | Path) -> None:
    """Do as `chmod a+rX` does."""
    mode = stat.S_IMODE(os.stat(path).st_mode)
    with contextlib.suppress(PermissionError):
        os.chmod(path, mode | (0o555 if mode & stat.S_IXUSR else 0o444))
