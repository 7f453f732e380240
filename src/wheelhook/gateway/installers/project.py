"""The files of the uv project, or the script, that a command works on."""

from __future__ import annotations

import contextlib
import glob
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from wheelhook.gateway.installers.arguments import CommandLine
from wheelhook.model.errors import InputError
from wheelhook.model.names import normalise
from wheelhook.store.text import parse_toml, read_text, table

_HIDING_KEYS = {"workspace", "override-dependencies", "constraint-dependencies"}


class UvProject:
    """Finds a project's files as uv does. It caches nothing, since the command may create them."""

    def __init__(self, line: CommandLine, working_folder: Path) -> None:
        self._line, self._working_folder = line, working_folder
        self.folder = working_folder / (line.value("--project") or ".")

    def pyprojects(self) -> list[Path]:
        """Each pyproject.toml in or above the project's folder, nearest first."""
        start = self.folder.resolve()
        paths = [folder / "pyproject.toml" for folder in (start, *start.parents)]
        return [path for path in paths if path.is_file()]

    def read(self) -> dict[str, Any]:
        """The contents of the nearest pyproject.toml, or nothing."""
        paths = self.pyprojects()
        return _read(paths[0]) if paths else {}

    def requirements(self) -> list[str]:
        """Its dependencies, with those of every extra and group, then the positional words."""
        data = self.read()
        lists = [
            table(data, "project").get("dependencies"),
            *table(data, "project", "optional-dependencies").values(),
            *table(data, "dependency-groups").values(),
        ]
        return [*_strings_in(lists), *self._line.values("")]

    def has_direct_sources(self) -> bool:
        """Whether it depends on a path, a URL or a repository."""
        sources = table(self.read(), "tool", "uv", "sources").values()
        lines = self.requirements()
        return any("index" not in str(source) for source in sources) or "://" in " ".join(lines)

    def script(self) -> Path | None:
        """The script with inline metadata that the command works on, in place of a project."""
        flagged = self._line.value("--script")
        first_word = next((word for word in self._line.tail[:2] if word != "--"), "")
        path = self._working_folder / (flagged or first_word)
        with contextlib.suppress(OSError, ValueError), open(path, "rb") as stream:
            if flagged or b"# /// script" in stream.read(2**16):
                return path.parent.resolve() / path.name
        return None

    def workspace_root(self) -> Path:
        """The folder that has the project's uv.lock and .venv."""
        nearest, *outer = self.pyprojects() or [self.folder.resolve() / "pyproject.toml"]
        if outer and _has_member(outer[0], nearest.parent):
            return outer[0].parent
        return nearest.parent

    def lock_file(self) -> Path:
        """Where uv's lock is, or will appear."""
        script = self.script()
        return Path(f"{script}.lock") if script else self.workspace_root() / "uv.lock"


def static_dependencies(folder: Path, extras: frozenset[str] = frozenset()) -> list[str] | None:
    """A project's dependencies, or None unless its pyproject.toml states them all."""
    try:
        data = _read(folder / "pyproject.toml")
    except InputError:
        return None
    project, uv = table(data, "project"), table(data, "tool", "uv")
    if not project or "dependencies" in str(project.get("dynamic")) or uv.keys() & _HIDING_KEYS:
        return None
    if any("index" not in source for source in table(uv, "sources").values()):
        return None
    optional = table(project, "optional-dependencies")
    chosen = [lines for name, lines in optional.items() if normalise(name) in extras]
    return _strings_in([project.get("dependencies"), *chosen])


def _read(pyproject: Path) -> dict[str, Any]:
    return parse_toml(read_text(pyproject), str(pyproject))


def _strings_in(lists: Iterable[object]) -> list[str]:
    """Whatever is malformed is skipped, since the installer will report it."""
    items = [item for listed in lists if isinstance(listed, list) for item in listed]
    return [item for item in items if isinstance(item, str)]


def _has_member(pyproject: Path, folder: Path) -> bool:
    """Whether a project is a workspace that takes in the folder."""
    workspace = table(_read(pyproject), "tool", "uv", "workspace")

    def lists_it(key: str) -> bool:
        return any(
            (pyproject.parent / match).resolve() == folder
            for pattern in _strings_in([workspace.get(key)])
            for match in glob.glob(pattern, root_dir=pyproject.parent, recursive=True)
        )

    return lists_it("members") and not lists_it("exclude")
