"""The indexes and the policy in uv's configuration and `UV_*` variables, with uv's precedence."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from wheelhook.formats.config_files import read_saved, shared_folders, user_folder, users_own_text
from wheelhook.formats.setting_values import is_on
from wheelhook.model.errors import InputError
from wheelhook.model.settings import DECLARATIONS, Choice
from wheelhook.model.urls import is_web, with_login
from wheelhook.store.text import locate, parse_toml, read_text, table

#: Our setting for each of uv's keys, and for each of its variables, that has one.
_SETTINGS = {theirs: name for name, declared in DECLARATIONS.items() for theirs in declared.uv}
_KEYS = {key: name for key, name in _SETTINGS.items() if not key.isupper()}
_VARIABLES = {variable: name for variable, name in _SETTINGS.items() if variable.isupper()}

# uv reads these from the project whatever the configuration, and refuses them in a uv.toml.
_PROJECT_KEYS = (
    "build-backend",
    "build-constraint-dependencies",
    "conflicts",
    "constraint-dependencies",
    "default-groups",
    "dependency-groups",
    "dev-dependencies",
    "environments",
    "exclude-dependencies",
    "managed",
    "override-dependencies",
    "package",
    "required-environments",
    "sources",
    "workspace",
)


def user_file() -> Path:
    return user_folder("XDG_CONFIG_HOME", ".config") / "uv/uv.toml"


def without_name(index: str) -> str:
    """The URL of an index that may be written, as uv allows, `name=URL`, with that name's login."""
    named = re.fullmatch(r"([\w.-]+)=(.*)", index)
    return _with_login({"name": named[1], "url": named[2]}) if named else index


def files(start: Path | None = None, *, local: bool = True) -> list[Path]:
    """The configuration files that uv would read in the folder `start`, weakest first.

    `local` takes in the project's own, which uv's tool commands don't read.
    """
    if named := os.environ.get("UV_CONFIG_FILE"):
        return [Path(named)]
    if is_on(os.environ.get("UV_NO_CONFIG", "")):
        return []
    found = [_system_file(), user_file()]
    if local:
        found.append(_project_file((start or Path()).absolute()))
    return [file for file in found if file and os.path.isfile(file)]


def _system_file() -> Path | None:
    candidates = [Path(folder, "uv/uv.toml") for folder in [*shared_folders(), "/etc"]]
    return next(filter(os.path.isfile, candidates), None)


def _project_file(start: Path) -> Path | None:
    for folder in start, *start.parents:
        for file in folder / "uv.toml", folder / "pyproject.toml":
            if os.path.isfile(file) and _has_settings(file):
                return file
    return None


def _has_settings(file: Path) -> bool:
    """Whether the user configures uv there. A uv.toml that `enable` made doesn't count."""
    if file.name == "uv.toml":
        saved = read_saved(file)
        return saved is None or saved.existed
    return "tool.uv" in read_text(file)


def read_settings(file: Path) -> tuple[str, dict[str, Any]]:
    """The file's text and uv's settings in it, as they were before any `enable`."""
    text = users_own_text(file)
    data = parse_toml(text, str(file))
    return text, table(data, "tool", "uv") if file.name == "pyproject.toml" else data


def portable_settings(file: Path) -> dict[str, Any]:
    """Those of the file's settings that a uv.toml may hold."""
    _, settings = read_settings(file)
    if file.name != "pyproject.toml":
        return settings
    return {key: value for key, value in settings.items() if key not in _PROJECT_KEYS}


def choices() -> Iterator[Choice]:
    """What uv's files and then its variables say, as wheelhook's settings."""
    for file in files():
        yield from file_choices(file)
    for variable, key in _VARIABLES.items():
        text, declared = os.environ.get(variable, ""), DECLARATIONS[key]
        separator = "," if key == "find_links" else None
        for value in filter(None, text.split(separator) if declared.is_list else [text.strip()]):
            is_index = declared.kind == "index"
            yield Choice(key, without_name(value) if is_index else value, f"${variable}")


def login_choices(file: Path) -> Iterator[Choice]:
    """The credentials for the indexes that a file names. The indexes themselves are not added."""
    for choice in file_choices(file):
        if choice.key == "ignore_error_codes":
            yield choice
    indexes = read_settings(file)[1].get("index", [])
    for url in map(_with_login, indexes):
        if is_web(url):
            yield Choice("login", url, str(file))


def file_choices(file: Path) -> Iterator[Choice]:
    """The settings in one of uv's files, as wheelhook's settings."""
    text, settings = read_settings(file)
    indexes = settings.get("index", [])
    if not isinstance(indexes, list) or not all(map(_has_url, indexes)):
        raise InputError(f"{locate(text, file, 'index')}: each [[index]] needs a url. Add it.")
    for section in settings, table(settings, "pip"):
        for key, name in _KEYS.items():
            if key in section:
                origin = locate(text, file, key)
                yield Choice(name, section[key], origin, file.parent)
        for pair in table(section, "exclude-newer-package").items():
            yield Choice("exclude_newer_package", pair, locate(text, file, "exclude-newer-package"))
    for index in indexes:
        url = _with_login(index)
        origin = locate(text, file, index["url"])
        for project in _pinned_to(index, table(settings, "sources")):
            yield Choice("package_index", (project, url), origin, file.parent)
        if isinstance(codes := index.get("ignore-error-codes"), list):
            yield Choice("ignore_error_codes", [f"{index['url']}={code}" for code in codes], origin)
        if not index.get("explicit"):
            yield Choice(_setting_for(index), url, origin, file.parent)


def _has_url(index: Any) -> bool:
    return isinstance(index, dict) and isinstance(index.get("url"), str)


def _pinned_to(index: dict[str, Any], sources: dict[str, Any]) -> list[str]:
    """The projects that [tool.uv.sources] takes from this index."""
    if "name" not in index:
        return []
    return [project for project in sources if table(sources, project).get("index") == index["name"]]


def _setting_for(index: dict[str, Any]) -> str:
    if index.get("format") == "flat":
        return "find_links"
    return "index_url" if index.get("default") else "extra_index_url"


def _with_login(index: dict[str, Any]) -> str:
    """The index's URL, with any credentials that uv's variables hold for its name."""
    prefix = "UV_INDEX_" + re.sub(r"\W", "_", str(index.get("name", ""))).upper()
    user = os.environ.get(f"{prefix}_USERNAME", "")
    password = os.environ.get(f"{prefix}_PASSWORD", "")
    return with_login(index["url"], user, password)
