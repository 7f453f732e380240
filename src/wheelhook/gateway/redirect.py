"""Makes the gateway an installer's only index, in its variables, configuration and files."""

from __future__ import annotations

import os
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomli_w

from wheelhook.formats import pip_config, uv_config
from wheelhook.formats.requirements_file import (
    expand_variables,
    included_location,
    logical_lines,
    split_line,
)
from wheelhook.gateway.command import WrappedCommand
from wheelhook.model.settings import Settings
from wheelhook.store.disk import temporary_place
from wheelhook.store.text import read_text, table

_INDEX_OPTIONS = ("--index-url", "--pypi-url", "--extra-index-url", "--find-links", "--no-index")
_UV_VARIABLES = (
    "UV_INDEX",
    "UV_DEFAULT_INDEX",
    "UV_INDEX_URL",
    "UV_EXTRA_INDEX_URL",
    "UV_FIND_LINKS",
    "UV_NO_INDEX",
)
_UV_INDEX_KEYS = (
    "index",
    "index-url",
    "extra-index-url",
    "find-links",
    "no-index",
    "index-strategy",
    "proxy-index",
)
# The gateway answers only once it has the whole file, and does its own retrying.
INSTALLER_TIMEOUT_SECONDS = 3600


def empty_index(index: str) -> str:
    """The gateway's index that has no project, to put in place of a configured extra one.

    The gateway itself would stay in use beside the user's `-i`, and could outbid it.
    """
    return f"{index.rstrip('/').removesuffix('/simple')}/empty/"


def variables_for(
    command: WrappedCommand,
    settings: Settings,
    index: str,
    scratch: Path,
    copies: RequirementCopies,
) -> dict[str, str]:
    """The environment in which the command, and any pip or uv that it starts, asks `index`."""
    variables = {name: value for name, value in os.environ.items() if name not in _UV_VARIABLES}
    if (place := temporary_place()) != "/tmp":  # pip downloads, unpacks and builds there
        variables["TMPDIR"] = place
    _redirect_pip(variables, command, settings.proxy, index, scratch)
    # The gateway applies them too, but it never sees a path, a URL or what is installed.
    if constraints := " ".join(map(_as_reference, map(copies.for_installer, settings.constraint))):
        variables["PIP_CONSTRAINT"] = constraints
        if not command.locks_to_install():
            variables["UV_CONSTRAINT"] = constraints
    if files := [copies.for_installer(file) for file in settings.build_constraint]:
        for name in "PIP_BUILD_CONSTRAINT", "UV_BUILD_CONSTRAINT":
            variables[name] = " ".join(map(_as_reference, files))
    _redirect_uv(variables, command, index, scratch)
    # A tool's receipt beats any configuration. One that names another index has to.
    is_upgrade = command.line.command == ("tool", "upgrade")
    if is_upgrade and command.main_indexes_of_tools() <= {settings.index_url.rstrip("/")}:
        variables["UV_DEFAULT_INDEX"] = index
    no_proxy = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    exempt = f"{no_proxy},127.0.0.1" if no_proxy else "127.0.0.1"
    if not exempt.startswith("*,"):
        variables |= {"no_proxy": exempt, "NO_PROXY": exempt}
    for name in "PIP_TIMEOUT", "PIP_DEFAULT_TIMEOUT", "UV_HTTP_TIMEOUT":
        variables[name] = str(INSTALLER_TIMEOUT_SECONDS)
    return variables | {"PIP_RETRIES": "1", "UV_HTTP_RETRIES": "1"}


def _redirect_pip(
    variables: dict[str, str], command: WrappedCommand, proxy: str | None, index: str, scratch: Path
) -> None:
    python = command.python()
    venv = Path(python).parent.parent if python else None
    if proxy:
        # pip sends even loopback through a configured proxy, and no variable can unset that. So its
        # configuration becomes variables, and the proxy one that NO_PROXY can exempt.
        for name, (value, _) in pip_config.effective(venv, command.group).items():
            variables[f"PIP_{name.upper().replace('-', '_')}"] = value
        variables |= {"PIP_CONFIG_FILE": os.devnull, "http_proxy": proxy, "https_proxy": proxy}
    for name in "PIP_PROXY", "PIP_PYPI_URL":
        variables.pop(name, None)
    variables |= {"PIP_INDEX_URL": index, "PIP_NO_INDEX": "0", "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
    # An empty variable doesn't override pip's configuration, so each gets a harmless value.
    configured = pip_config.effective(venv, command.group, read_text)
    if not command.is_installer or "extra-index-url" in configured:
        variables["PIP_EXTRA_INDEX_URL"] = empty_index(index)
    if not command.is_installer or "find-links" in configured:
        (scratch / "no-links").mkdir()
        variables["PIP_FIND_LINKS"] = (scratch / "no-links").as_uri()


def _redirect_uv(
    variables: dict[str, str], command: WrappedCommand, index: str, scratch: Path
) -> None:
    variables["UV_INDEX_STRATEGY"] = "first-index"
    files = command.uv_files()
    keys = (choice.key for file in files for choice in uv_config.file_choices(file))
    # A variable that went before a configured extra index would go before the user's `-i` too.
    if command.is_uv or "extra_index_url" in keys:
        _write_uv_config(files, index, scratch / "uv.toml", for_uv_pip=command.group == "pip")
        variables["UV_CONFIG_FILE"] = str(scratch / "uv.toml")
        variables.pop("UV_NO_CONFIG", None)
    if not command.is_uv:
        # Not UV_DEFAULT_INDEX, which `uv add` would save in the project.
        variables["UV_INDEX_URL"] = index
    elif names := pinned_indexes(command):
        variables["UV_INDEX"] = " ".join(f"{name}={index}" for name in names)


def pinned_indexes(command: WrappedCommand) -> list[str]:
    """The indexes that [tool.uv.sources] names, for the gateway to take their place.

    There are none for `uv add`, which would save the gateway's address in the project.
    """
    if command.group in ("add", "tool"):
        return []
    sources = command.project.index_sources()
    # The gateway has one listing of a package, so uv must tell when a conditional source holds.
    direct = {str(source.written["index"]) for source in sources if source.is_conditional}
    return sorted({str(source.written["index"]) for source in sources} - direct)


def _write_uv_config(files: list[Path], index: str, path: Path, *, for_uv_pip: bool) -> None:
    """Write the user's configuration as one file, with the gateway as its only index."""
    merged: dict[str, Any] = {}
    for file in files:
        merged = _combined(merged, uv_config.portable_settings(file, for_uv_pip=for_uv_pip))
    for section in merged, table(merged, "pip"):
        for key in _UV_INDEX_KEYS:
            section.pop(key, None)
    if "http-proxy" in merged:
        merged["no-proxy"] = [*merged.get("no-proxy", []), "127.0.0.1"]
    path.write_text(tomli_w.dumps({**merged, "index": [{"url": index, "default": True}]}))


def _combined(weaker: Any, stronger: Any) -> Any:
    """Two settings merged as uv does it: tables by key, and lists end to end."""
    if isinstance(weaker, dict) and isinstance(stronger, dict):
        return weaker | {key: _combined(weaker.get(key), value) for key, value in stronger.items()}
    if isinstance(weaker, list) and isinstance(stronger, list):
        return stronger + weaker
    return stronger


class RequirementCopies:
    """Copies of requirements files without their indexes, which would beat every flag."""

    def __init__(self, texts: Mapping[str, str], scratch: Path) -> None:
        self._texts, self._scratch = texts, scratch
        #: The name that the user gave, by its copy's path.
        self.originals: dict[str, str] = {}

    def for_installer(self, location: str) -> str:
        """The file itself, or a copy if it or any file that it includes names an index."""
        text = self._texts.get(included_location(location, ""))
        if text is None:
            return location
        lines = text.split("\n")
        is_changed = False
        for line in logical_lines(text):
            if not line.text.startswith("-"):
                continue
            _, options = split_line(expand_variables(line.text, location), location)
            rewritten, differs = self._without_indexes(options, location)
            is_changed |= differs
            if not any(name == "--editable" for name, _ in options):
                # Blank lines keep the numbers in the installer's errors true.
                padding = [""] * (line.last - line.first)
                lines[line.first - 1 : line.last] = [rewritten, *padding]
        if not is_changed:
            return location
        copy = self._scratch / f"requirements-{len(self.originals)}.txt"
        copy.write_text("\n".join(lines), encoding="utf-8")
        self.originals[str(copy)] = location
        return str(copy)

    def _without_indexes(self, options: list[tuple[str, str]], location: str) -> tuple[str, bool]:
        """A line of options as the copy has it, and whether its meaning has changed."""
        kept = []
        differs = False
        for name, value in options:
            if name in _INDEX_OPTIONS:
                differs = True
            elif name in ("--requirement", "--constraint"):
                included = included_location(value, included_location(location, ""))
                given = self.for_installer(included)
                differs |= given != included
                kept.append(f"{name} {_as_reference(given)}")
            else:
                kept.append(f"{name} {shlex.quote(value)}" if value else name)
        return " ".join(kept), differs


def _as_reference(location: str) -> str:
    """A form that pip and uv both read from another folder, whatever characters it has."""
    if "://" in location:
        return location
    path = Path(location).absolute()
    return str(path) if shlex.quote(str(path)) == str(path) else path.as_uri()
