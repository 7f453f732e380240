"""Gathers a command's arguments and files, whatever their format."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from wheelhook.formats.pyproject import Pyproject, add_script
from wheelhook.formats.requirements_file import (
    Inputs,
    RequirementsReader,
    included_location,
    parse_requirement,
)
from wheelhook.model.errors import InputError
from wheelhook.model.names import normalise
from wheelhook.model.requirements import Requirements, check_repeats
from wheelhook.model.urls import is_local, is_web, local_path
from wheelhook.store.text import read_text

if TYPE_CHECKING:
    from wheelhook.formats.pylock import Lock

LOCK_NAME = "pylock.toml"


def is_toml(location: str | os.PathLike[str]) -> bool:
    return os.fspath(location).lower().endswith(".toml")


def read_inputs(
    asked: Requirements,
    configured_constraints: Iterable[str],
    read_url: Callable[[str], str],
    *,
    strict: bool = True,
    folder: Path | None = None,
) -> tuple[Inputs, Lock | None]:
    """Read all that was asked for. Also returns the lock, if that is what it was.

    `folder` is the project that a lock or a group is read for, if that is known.
    """
    inputs = Inputs()
    reader = RequirementsReader(inputs, read_url, strict=strict)
    inputs.requirements += [parse_requirement(text, "") for text in asked.packages]
    inputs.requirements += [parse_requirement(text, "", editable=True) for text in asked.editables]
    locks = []
    has_project = False
    # As in pip, `pylock.toml:dev` names a lock too, and then means no group but that one.
    pairs = [group.rpartition(":") for group in asked.groups]
    by_group = {named for named, _, _ in pairs if Path(named).name.startswith("pylock.")}
    by_group -= set(map(str, asked.files))
    for location in [*map(str, asked.files), *by_group]:
        if not is_web(location) and os.path.isdir(location):
            location = os.path.join(location, LOCK_NAME)
        if location == "-":
            reader.read("/dev/stdin")
        elif not is_web(location) and (lock := _read_uv_or_poetry_lock(Path(location), folder)):
            locks.append(lock)
        elif not is_web(location) and _is_script(Path(location)):
            add_script(Path(location), inputs, strict=strict)
        elif not is_toml(location):
            reader.read(included_location(location, ""))
        elif lock := _read_toml(location, asked.extras, inputs):
            locks.append(lock)
        else:
            has_project = True

    if locks:
        if inputs.requirements or len(locks) > 1 or asked.constraints:
            raise InputError(
                f"{locks[0].path} is a lock, which can't be mixed with other requirements. "
                "Name it alone."
            )
        extras = tuple(map(normalise, asked.extras))
        groups = tuple(
            normalise(name if named and Path(named) == locks[0].path else f"{named}{colon}{name}")
            for named, colon, name in pairs
        )
        lock = locks[0]._replace(chosen_extras=extras, chosen_groups=groups)
        if by_group:
            lock = lock._replace(groups=(*lock.groups, *lock.default_groups), default_groups=())
        return inputs, lock

    if asked.extras and not has_project:
        raise InputError(
            '`extras` picks from a project: add `files="pyproject.toml"`, or write NAME[EXTRA].'
        )
    project = next(filter(is_toml, asked.files), Path(folder or "", "pyproject.toml"))
    for group in asked.groups:
        named, _, name = group.rpartition(":")
        path = Path(named or project)
        Pyproject(read_text(path), path, inputs).add_group(name)
    _add_settings_of_folders(inputs, strict=strict)
    for location in [*configured_constraints, *map(str, asked.constraints)]:
        reader.read(included_location(location, ""), constraints=True)
    try:
        check_repeats([*inputs.requirements, *inputs.constraints])
    except ValueError as error:
        raise InputError(f"{error}. Remove the repeats.") from None
    return inputs, None


def stated_name(text: str) -> str:
    """The project that a requirement names, or its folder's pyproject.toml does. Else nothing."""
    requirement = parse_requirement(text, "")
    if not requirement.name and requirement.url and is_local(requirement.url):
        path = Path(local_path(requirement.url), "pyproject.toml")
        if os.path.isfile(path):
            return Pyproject(read_text(path), path, Inputs()).name
    return requirement.name


def _add_settings_of_folders(inputs: Inputs, *, strict: bool) -> None:
    """Add the indexes of each project that is named by its folder."""
    projects = []
    for requirement in inputs.requirements:
        if requirement.url and is_local(requirement.url):
            path = Path(local_path(requirement.url), "pyproject.toml")
            if os.path.isfile(path):
                with contextlib.suppress(InputError):  # its build reports a file that is broken
                    projects.append((requirement, Pyproject(read_text(path), path, inputs)))
    given = {line.name for line in inputs.requirements if line.url}
    given |= {project.name for _, project in projects}
    for requirement, project in projects:
        project.add_for_folder(requirement, given if strict else None)


def _is_script(path: Path) -> bool:
    """Whether it is Python code. A script that is used as a command has no suffix."""
    if path.suffix or not path.is_file():
        return path.suffix.lower() in (".py", ".pyw")
    return "# /// script" in read_text(path).splitlines()


def _read_uv_or_poetry_lock(path: Path, project: Path | None) -> Lock | None:
    """The lock at `path`, if it is uv's or Poetry's own. Rye's *.lock is a requirements file."""
    name = path.name.lower()
    if ".lock" not in name or not path.is_file():
        return None
    text = read_text(path)
    has_tables = re.search(r"(?m)^[ \t]*\[(\[package\]|metadata)\]", text)
    if not has_tables and name not in ("uv.lock", "poetry.lock"):
        return None
    if re.search(r"(?m)^[ \t]*(python-versions|content-hash)\s*=", text) or name == "poetry.lock":
        from wheelhook.formats.poetry import parse_poetry_lock

        return parse_poetry_lock(text, path)
    from wheelhook.formats.uv_lock import parse_uv_lock

    return parse_uv_lock(text, path, project)


def _read_toml(location: str, extras: Iterable[str], inputs: Inputs) -> Lock | None:
    """Return the lock at `location`. If it is a project instead, add that to `inputs`."""
    if is_web(location):
        raise InputError(
            f"{location}: only a requirements file can be read from a URL. Download it first."
        )
    path = Path(location)
    text = read_text(path)
    if path.name.startswith("pylock") or re.search(r"(?m)^[ \t]*lock-version\s*=", text):
        from wheelhook.formats.pylock import parse_lock

        return parse_lock(text, path)
    Pyproject(text, path, inputs).add_dependencies(extras)
    return None
