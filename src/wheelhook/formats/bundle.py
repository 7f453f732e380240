"""What a bundle says of itself: that it is one, what its application is, and how to install it."""

from __future__ import annotations

import contextlib
import os
import re
import shlex
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from packaging.version import Version

from wheelhook.formats.inputs import LOCK_NAME
from wheelhook.formats.pylock import Lock, parse_lock
from wheelhook.model.errors import InputError
from wheelhook.model.names import is_project_name, normalise, project_in
from wheelhook.model.pythons import StandalonePython
from wheelhook.model.wheel import Metadata
from wheelhook.store.archive import dist_info_of, open_zip, read_member, refusing
from wheelhook.store.text import read_text

MARK = ".wheelhook-bundle"
ZIPAPP = "wheelhook.pyz"
_SCRIPT = re.compile(r"[^/]+\.data/(scripts|data/bin)/[^/]+")


def is_bundle(path: str | os.PathLike[str]) -> bool:
    """Whether a folder is a bundle. `cp bundle/*` leaves the mark behind, so that isn't needed."""
    signs = [MARK], [LOCK_NAME, "apt.txt", "simple"]
    return any(all(os.path.exists(Path(path, name)) for name in names) for names in signs)


def application_of(folder: str | os.PathLike[str]) -> str:
    """The name of a bundle's application. Raises an InputError if that can't be told.

    Where the bundle has no record, it is the one package with commands that no other requires.
    """
    return _application(_lock_of(folder))


def install_command(folder: str | os.PathLike[str], shown: str) -> str:
    """The command that installs a bundle on a board with only Python, if it is at `shown` there."""
    lock, words = _lock_of(folder), ["sync", shown, "--venv"]
    with contextlib.suppress(InputError):
        if _summary_of(lock, _application(lock)).has_commands:
            words = ["tool", "install", shown]
    if any(entry.apt for entry in lock.entries):
        words.append("--apt")
    return shlex.join(["python3", f"{shown}/{ZIPAPP}", *words])


def python_of(path: str | os.PathLike[str]) -> tuple[Version | None, Sequence[StandalonePython]]:
    """The Python that a bundle, or one of our locks, was asked to be for, and those it carries."""
    lock = Path(path, LOCK_NAME) if os.path.isdir(path) else Path(path)
    text = read_text(lock) if lock.suffix == ".toml" and lock.is_file() else ""
    if "[tool.wheelhook.asked]" not in text or "\npython = [" not in text:  # spares a parse
        return None, ()
    parsed = parse_lock(text, lock)
    return parsed.python, parsed.pythons


def _lock_of(folder: str | os.PathLike[str]) -> Lock:
    path = Path(folder, LOCK_NAME)
    return parse_lock(read_text(path), path)


def _application(lock: Lock) -> str:
    names = {entry.requirement.name for entry in lock.entries}
    for name in lock.made_with.get("application", ()):
        if is_project_name(name) and normalise(name) in names:
            return normalise(name)
    summaries = {name: _summary_of(lock, name) for name in sorted(names)}
    required = {other for name, own in summaries.items() for other in own.requires - {name}}
    found = [name for name, own in summaries.items() if own.has_commands and name not in required]
    if len(found) != 1:
        doubt = f": it could be {' or '.join(found)}" if found else ""
        raise InputError(
            f"{lock.path.parent} doesn't say which package is its application{doubt}. "
            "Bundle it again with the application named first, or install it with `Session.sync()`."
        )
    return found[0]


class _Summary(NamedTuple):
    has_commands: bool
    #: The projects that it requires on any device, without extras.
    requires: set[str | None]


def _summary_of(lock: Lock, name: str) -> _Summary:
    """Read one of a project's wheels. It is verified only when it is installed."""
    files = [file for entry in lock.entries for file in entry.files if file.name == name]
    path = lock.path.with_name(files[0].filename) if files else None
    if not (path and path.is_file()):
        raise InputError(f"{lock.path.parent} lacks the wheel of {name}. Copy the bundle again.")
    with refusing(path.name), open_zip(str(path)) as wheel:
        info = dist_info_of(wheel)
        lines = Metadata.parse(read_member(wheel, f"{info}/METADATA")).get_all("Requires-Dist")
        plain = [line for line in lines if "extra" not in line.partition(";")[2]]
        return _Summary(_has_commands(wheel, info), set(map(project_in, plain)))


def _has_commands(wheel: zipfile.ZipFile, info: str) -> bool:
    members, points = wheel.namelist(), f"{info}/entry_points.txt"
    text = read_member(wheel, points) if points in members else ""
    has_entry_point = re.search(r"(?m)^\[(console|gui)_scripts\]\s+[^\[\s]", text)
    return bool(has_entry_point) or any(map(_SCRIPT.fullmatch, members))
