"""Where tools are kept: a venv for each, and links to its commands in a folder on PATH."""

from __future__ import annotations

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from wheelhook.formats.config_files import user_folder
from wheelhook.model.errors import InputError, InstallError
from wheelhook.model.names import is_project_name, normalise
from wheelhook.model.text import did_you_mean


def tools_folder() -> Path:
    return user_folder("XDG_DATA_HOME", ".local/share").absolute() / "wheelhook/tools"


def commands_folder() -> Path:
    return user_folder("XDG_BIN_HOME", ".local/bin").absolute()


def installed_tools() -> list[str]:
    return sorted(path.parent.name for path in tools_folder().glob("*/pyvenv.cfg"))


def venv_of(name: str) -> Path:
    """The venv of an installed tool."""
    known = installed_tools()
    if not (is_project_name(name) and normalise(name) in known):
        hint = did_you_mean(name, known) or " `wheelhook tool list` shows those that are."
        raise InputError(f"the tool {name} is not installed.{hint}")
    return tools_folder() / normalise(name)


def links_of(venv: Path) -> list[Path]:
    """The commands on PATH that lead into a tool's venv."""
    return sorted(
        link
        for link in commands_folder().glob("*")
        if link.is_symlink() and link.readlink().parent == venv / "bin"
    )


def link(venv: Path, commands: Sequence[str], *, force: bool = False) -> None:
    """Make these the tool's only commands on PATH. Another's is replaced only with `force`."""
    folder, own = commands_folder(), links_of(venv)
    new = [folder / command for command in commands if folder / command not in own]
    taken = [str(path) for path in new if path.exists()]
    if taken and not force:
        raise InstallError(
            f"{' and '.join(taken)} would be replaced. "
            "Remove what is there, or pass --force to `wheelhook tool install`."
        )
    folder.mkdir(parents=True, exist_ok=True)
    for path in own:
        if path.name not in commands:
            path.unlink()
    for path in new:
        path.unlink(missing_ok=True)
        path.symlink_to(venv / "bin" / path.name)


def remove(venv: Path) -> None:
    for path in links_of(venv):
        path.unlink()
    if venv.exists():
        shutil.rmtree(venv)


def path_advice() -> str | None:
    """What to do if the commands' folder is not on PATH."""
    folder = commands_folder()
    if os.path.realpath(folder) in map(os.path.realpath, os.get_exec_path()):
        return None
    return f'{folder} is not on your PATH. Run this, or log in again: export PATH="{folder}:$PATH"'
