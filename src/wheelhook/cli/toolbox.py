"""Where tools are kept, and the links that put their commands on PATH."""

from __future__ import annotations

import os
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from wheelhook.cli import switching
from wheelhook.cli.service import Service
from wheelhook.formats.config_files import user_folder
from wheelhook.model.errors import InputError, InstallError, NoFitError
from wheelhook.model.names import is_project_name, normalise
from wheelhook.model.text import did_you_mean
from wheelhook.store.threads import uninterrupted

if TYPE_CHECKING:
    from wheelhook.api.session import Session


def tools_folder() -> Path:
    return user_folder("XDG_DATA_HOME", ".local/share") / "wheelhook/tools"


def _commands_folder() -> Path:
    return user_folder("XDG_BIN_HOME", ".local/bin")


def installed_tools() -> list[str]:
    folder = tools_folder()
    marks = [*folder.glob("*/pyvenv.cfg"), *folder.glob(f"*/{switching.UNFINISHED}")]
    return sorted({mark.relative_to(folder).parts[0] for mark in marks})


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
        path
        for path in _commands_folder().glob("*")
        if path.is_symlink() and path.readlink().parent == venv / "bin"
    )


def link_current_commands(session: Session, venv: Path, *, force: bool = False) -> list[str]:
    """Put on PATH the commands that the tool now has, and return them."""
    commands = list(session.show(venv.name).commands)
    with uninterrupted():
        for path in new_links(venv, commands, force=force):
            link(path, venv)
        for path in links_of(venv):
            if path.name not in commands:
                path.unlink()
    return commands


def new_links(venv: Path, commands: Sequence[str], *, force: bool) -> list[Path]:
    """The links that a tool with these commands lacks. Raises if it can't have them all."""
    if not commands:
        raise NoFitError(
            f"{venv.name} has no commands, so it is no tool. "
            f"Use `wheelhook install --venv {venv.name}` for a library. If the project is yours, "
            "name its commands under [project.scripts] in pyproject.toml."
        )
    folder, own = _commands_folder(), links_of(venv)
    new = [folder / command for command in commands if folder / command not in own]
    if taken := [str(path) for path in new if path.is_dir() or (path.exists() and not force)]:
        raise InstallError(
            f"{' and '.join(taken)} would be replaced. "
            "Remove what is there, or pass --force to `wheelhook tool install`."
        )
    folder.mkdir(parents=True, exist_ok=True)
    is_changing = new or any(path.name not in commands for path in own)
    if is_changing and not os.access(folder, os.W_OK):
        raise InstallError(f"{folder} can't be written to. Check its permissions.")
    return new


def link(path: Path, venv: Path) -> None:
    path.unlink(missing_ok=True)
    path.symlink_to(venv / "bin" / path.name)


def remove_tool(venv: Path) -> None:
    Service(venv.name).remove()
    for path in links_of(venv):
        path.unlink()
    switching.empty(venv)


def path_advice() -> str | None:
    """What to do if the commands' folder is not on PATH."""
    folder = _commands_folder()
    if os.path.realpath(folder) in map(os.path.realpath, os.get_exec_path()):
        return None
    export = f'export PATH={shlex.quote(str(folder))}:"$PATH"'
    return f"{folder} is not on your PATH. Run this, or log in again: {export}"
