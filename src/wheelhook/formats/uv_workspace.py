"""uv's workspaces, and the sources that their projects give to packages."""

import glob
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from wheelhook.formats.project_table import by_normal_name, strings_in
from wheelhook.store.text import locate, parse_toml, read_text, table


def pyprojects_from(folder: Path) -> list[Path]:
    """Each pyproject.toml in or above a folder, nearest first."""
    start = Path(os.path.realpath(folder))
    paths = [each / "pyproject.toml" for each in (start, *start.parents)]
    return list(filter(os.path.isfile, paths))


def workspace_root(folder: Path) -> Path | None:
    """The pyproject.toml of the workspace that has the folder in one of its members, if any."""
    found = pyprojects_from(folder)
    return found[1] if len(found) > 1 and found[0] in members_of(found[1]) else None


def members_of(pyproject: Path) -> list[Path]:
    """The pyproject.toml of each member that a workspace's root lists."""
    text = read_text(pyproject)
    if "workspace" not in text:  # spares most runs the parsing
        return []
    workspace = table(parse_toml(text, str(pyproject)), "tool", "uv", "workspace")

    def listed(key: str) -> set[Path]:
        return {
            Path(os.path.realpath(pyproject.parent / match), "pyproject.toml")
            for pattern in strings_in([workspace.get(key)])
            for match in glob.glob(pattern, root_dir=pyproject.parent, recursive=True)
        }

    return sorted(filter(os.path.isfile, listed("members") - listed("exclude")))


class UvTable(NamedTuple):
    """uv's `settings` in a file: all of a uv.toml, or else the [tool.uv] table."""

    path: Path
    text: str
    settings: Mapping[str, Any]

    @classmethod
    def of_project(cls, path: Path, text: str | None = None) -> "UvTable":
        """The table of a pyproject.toml, or of the `text` of a script's block."""
        text = read_text(path) if text is None else text
        settings = table(parse_toml(text, str(path)), "tool", "uv") if "uv" in text else {}
        return cls(path, text, settings)

    def at(self, *needles: str) -> str:
        return locate(self.text, self.path, *needles)


class Source(NamedTuple):
    """One entry of [tool.uv.sources], as it is `written` in the table of its `owner`."""

    project: str
    written: Mapping[str, Any]
    owner: UvTable

    @property
    def is_conditional(self) -> bool:
        """Whether it holds only under a marker, or for one extra or group."""
        return bool(self.written.keys() & {"marker", "extra", "group"})

    @property
    def origin(self) -> str:
        return self.owner.at("uv.sources", "sources")


def sources_in(*tables: UvTable) -> Iterator[Source]:
    """The sources in a project's table and then its root's. The first to name a package wins."""
    seen = set()
    for owner in tables:
        for project, given in by_normal_name(table(owner.settings, "sources")).items():
            if project not in seen:
                seen.add(project)
                for written in given if isinstance(given, list) else [given]:
                    yield Source(project, table(written), owner)


def with_root(project: UvTable) -> list[UvTable]:
    """A project's table, and that of its workspace's root if it is a member of one."""
    root = workspace_root(project.path.parent) if project.path.name == "pyproject.toml" else None
    return [project, UvTable.of_project(root)] if root else [project]
