"""The indexes and the policy in uv's configuration and `UV_*` variables, with uv's precedence."""

import os
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

from wheelhook.formats.config_files import read_saved, shared_folders, user_folder, users_own_text
from wheelhook.formats.peers import key_of, unfollowed
from wheelhook.formats.setting_values import is_on
from wheelhook.formats.uv_workspace import (
    Source,
    UvTable,
    members_of,
    pyprojects_from,
    sources_in,
    with_root,
    workspace_root,
)
from wheelhook.model.errors import InputError
from wheelhook.model.names import normalise
from wheelhook.model.settings import DECLARATIONS, Choice
from wheelhook.model.urls import is_web, with_login
from wheelhook.store.text import parse_toml, read_text, table

#: Our setting for each of uv's keys, and for each of its variables, that has one.
_SETTINGS = {theirs: name for name, declared in DECLARATIONS.items() for theirs in declared.uv}
_KEYS = {key: name for key, name in _SETTINGS.items() if not key.isupper()}
_VARIABLES = {variable: name for variable, name in _SETTINGS.items() if variable.isupper()}
_OVERRULING = ("override_dependencies", "exclude_dependencies")

# uv reads these from the project whatever the configuration, and refuses them in a uv.toml.
_PROJECT_KEYS = (
    "build-backend",
    "conflicts",
    "default-groups",
    "dependency-groups",
    "dev-dependencies",
    "environments",
    "managed",
    "package",
    "required-environments",
    "sources",
    "workspace",
)
# Project commands read these from the project too, but `uv pip` reads them as configuration.
_REQUIREMENT_KEYS = tuple(
    f"{kind}-dependencies" for kind in ("build-constraint", "constraint", "exclude", "override")
)


def user_file() -> Path:
    return user_folder("XDG_CONFIG_HOME", ".config") / "uv/uv.toml"


def without_name(index: str) -> str:
    """The URL of an index that may be written, as uv allows, `name=URL`, with that name's login."""
    named = re.fullmatch(r"([\w.-]+)=(.*)", index)
    return _with_login({"name": named[1], "url": named[2]}) if named else index


def working_folder(named: str | None = None) -> Path:
    """The folder that uv would work in. `named` is its --directory."""
    return Path(named or os.environ.get("UV_WORKING_DIR") or ".").absolute()


def project_folder(working: Path, named: str | None = None) -> Path:
    """Where uv would start to look for its project. `named` is its --project."""
    path = working / (named or os.environ.get("UV_PROJECT") or ".")
    return path.parent if path.name == "pyproject.toml" else path


def files(start: Path | None = None, *, local: bool = True) -> list[Path]:
    """The configuration files that uv would read in the folder `start`, weakest first.

    `local` takes in the project's own, which uv's tool commands don't read.
    """
    if named := os.environ.get("UV_CONFIG_FILE"):
        return [Path(named)]
    if is_on(os.environ.get("UV_NO_CONFIG", "")):
        return []
    found = [
        None if is_on(os.environ.get("UV_NO_SYSTEM_CONFIG", "")) else _system_file(),
        user_file(),
    ]
    if local:
        found.append(_project_file(start or project_folder(working_folder())))
    return [file for file in found if file and os.path.isfile(file)]


def _system_file() -> Path | None:
    candidates = [Path(folder, "uv/uv.toml") for folder in [*shared_folders(), "/etc"]]
    return next(filter(os.path.isfile, candidates), None)


def _project_file(start: Path) -> Path | None:
    """The nearest file that configures uv. In a workspace, the search starts at the root."""
    root = workspace_root(start)
    start = root.parent if root else Path(os.path.realpath(start))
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
    return "tool.uv" in read_text(file) or bool(UvTable.of_project(file).settings)


def _read(file: Path) -> UvTable:
    """uv's settings in a file, as they were before any `enable`."""
    text = users_own_text(file)
    if file.name == "pyproject.toml":
        return UvTable.of_project(file, text)
    return UvTable(file, text, parse_toml(text, str(file)))


def portable_settings(file: Path, *, for_uv_pip: bool = False) -> dict[str, Any]:
    """Those of the file's settings that a uv.toml may hold."""
    settings = dict(_read(file).settings)
    if file.name != "pyproject.toml":
        return settings
    left_out = _PROJECT_KEYS if for_uv_pip else (*_PROJECT_KEYS, *_REQUIREMENT_KEYS)
    return {key: value for key, value in settings.items() if key not in left_out}


def choices(
    configuration: Sequence[Path] | None = None, projects: Sequence[Path] | None = None
) -> Iterator[Choice]:
    """What uv's files, its projects' sources and then its variables say, as wheelhook's settings.

    By default, the files and the project are those that uv would find from the current folder.
    """
    configuration = files() if configuration is None else configuration
    if projects is None:
        projects = pyprojects_from(project_folder(working_folder()))[:1]
    for file in configuration:
        yield from file_choices(file)
    for project in projects:
        tables = with_root(UvTable.of_project(project))
        yield from _pins(tables)
        if not is_on(os.environ.get("UV_NO_CONFIG", "")):
            yield from _overrides(tables[-1])
    for variable, text in os.environ.items():
        if variable.startswith("UV_"):
            yield from _unless_followed(variable, text, f"${variable}")
    for variable, key in _VARIABLES.items():
        text, declared = os.environ.get(variable, ""), DECLARATIONS[key]
        separator = "," if key == "find_links" else None
        for value in filter(None, text.split(separator) if declared.is_list else [text.strip()]):
            is_index = declared.kind == "index"
            yield Choice(key, without_name(value) if is_index else value, f"${variable}")


def workspace_of(folder: Path) -> list[Path]:
    """The pyproject.toml of the folder's project, last, and of the others in its workspace."""
    nearest = pyprojects_from(folder)[:1]
    roots = [workspace_root(folder) or path for path in nearest]
    others = [path for root in roots for path in (root, *members_of(root)) if path not in nearest]
    return [*others, *nearest]


def project_choices(
    project: UvTable, extras: Collection[str] = (), groups: Collection[str] = ()
) -> list[Choice]:
    """The settings that go with a project or a script, wherever it is named from."""
    found: list[Choice] = []
    if file := _project_file(project.path.parent) if _reads_projects_files() else None:
        found += file_choices(file)
    tables = with_root(project)
    if project.path.name != "pyproject.toml":  # no search finds a script's table
        found += _table_choices(project)
    found += _pins(tables, extras, groups)
    found += _overrides(tables[-1])  # in a workspace, uv takes these from the root alone
    return [choice._replace(is_borrowed=True) for choice in found]


def _reads_projects_files() -> bool:
    return not (os.environ.get("UV_CONFIG_FILE") or is_on(os.environ.get("UV_NO_CONFIG", "")))


def choices_for_lock(pyproject: Path) -> Iterator[Choice]:
    """What a lock needs of its project's settings: logins, overrides and the constraints on builds.

    The lock itself says which file comes from where.
    """
    project = UvTable.of_project(Path(os.path.realpath(pyproject.parent), pyproject.name))
    urls = [_with_login(index) for index in _indexes(project)]
    for choice in project_choices(project):
        if choice.key in ("ignore_error_codes", "build_constraint_dependencies", *_OVERRULING):
            yield choice
        elif choice.key in ("index_url", "extra_index_url") and isinstance(choice.value, str):
            urls.append(choice.value)
    for url in filter(is_web, urls):
        yield Choice("login", url, str(pyproject))


def file_choices(file: Path) -> Iterator[Choice]:
    """The settings in one of uv's files, as wheelhook's settings."""
    return _table_choices(_read(file))


def _table_choices(uv: UvTable) -> Iterator[Choice]:
    folder = uv.path.parent
    for section in uv.settings, table(uv.settings, "pip"):
        for key, value in section.items():
            yield from _unless_followed(key, value, uv.at(f"{key} =", key))
        for key, name in _KEYS.items():
            if key in section and name not in _OVERRULING:
                yield Choice(name, section[key], uv.at(key), folder)
        for pair in table(section, "exclude-newer-package").items():
            yield Choice("exclude_newer_package", pair, uv.at("exclude-newer-package"))
    yield from _overrides(uv)
    indexes = _indexes(uv)
    # Of several that claim to be the default, uv takes the first.
    spare = [index for index in indexes if index.get("default")][1:]
    for index in indexes:
        yield from _about_index(index, uv)
        if not index.get("explicit") and not any(index is other for other in spare):
            yield Choice(_setting_for(index), _with_login(index), uv.at(index["url"]), folder)


def _overrides(uv: UvTable) -> Iterator[Choice]:
    """Its overrides and exclusions. We don't follow those that hold for one package alone."""
    for name in _OVERRULING:
        key = key_of(name)
        entries = uv.settings.get(key, [])
        for entry in entries if isinstance(entries, list) else [entries]:
            if "package" in table(entry):
                yield from unfollowed("uv", f"scoped-{key}", True, uv.at(key))
            else:
                yield Choice(name, [entry], uv.at(key), uv.path.parent)


def allows_prereleases(value: Any) -> bool:
    """Whether this value of uv's `prerelease` means our `pre`."""
    return bool(value == "allow")


def _unless_followed(name: str, value: Any, origin: str) -> Iterator[Choice]:
    if key_of(name) == "prerelease" and allows_prereleases(value):
        yield Choice("pre", True, origin)
    yield from unfollowed("uv", name, value, origin)


def _indexes(uv: UvTable) -> list[dict[str, Any]]:
    indexes = uv.settings.get("index", [])
    if not isinstance(indexes, list) or not all(map(_has_url, indexes)):
        raise InputError(f"{uv.at('index')}: each [[index]] needs a url. Add it.")
    return indexes


def _indexes_by_name(tables: Sequence[UvTable]) -> dict[str, tuple[dict[str, Any], UvTable]]:
    """Each named index, with its table. The first table that has a name wins."""
    return {
        str(index["name"]): (index, uv)
        for uv in reversed(tables)
        for index in _indexes(uv)
        if "name" in index
    }


def index_called(name: str, configuration: Sequence[Path]) -> str | None:
    """The URL or the folder of the index with this name, in files that are weakest first."""
    if not (found := _indexes_by_name([_read(file) for file in configuration[::-1]]).get(name)):
        return None
    url: str = found[0]["url"]
    return url if "://" in url else str(found[1].path.parent / url)


def _about_index(index: dict[str, Any], uv: UvTable) -> Iterator[Choice]:
    """An index's own settings."""
    url, origin = index["url"], uv.at(index["url"])
    for key, value in index.items():
        yield from unfollowed("uv-index", key, value, uv.at(f"{key} =", url))
    if index.get("default") and index.get("explicit"):  # which leaves uv with no main index
        yield from unfollowed("uv-index", "explicit-default", True, origin)
    if isinstance(codes := index.get("ignore-error-codes"), list):
        yield Choice("ignore_error_codes", [f"{url}={code}" for code in codes], origin)
    if "exclude-newer" in index:
        yield Choice("exclude_newer_index", (url, index["exclude-newer"]), origin, uv.path.parent)


def _pins(
    tables: Sequence[UvTable], extras: Collection[str] = (), groups: Collection[str] = ()
) -> Iterator[Choice]:
    """The index that [tool.uv.sources] gives to each package, with that index's own settings."""
    named = _indexes_by_name(tables)
    for source in sources_in(*tables):
        name = source.written.get("index")
        if str(name) in named and name and applies(source, extras, groups):
            index, uv = named[name]
            pin, marker = (source.project, _with_login(index)), source.written.get("marker", "")
            yield Choice("package_index", pin, source.origin, uv.path.parent, marker=str(marker))
            yield from _about_index(index, uv)


def applies(source: Source, extras: Collection[str], groups: Collection[str]) -> bool:
    """Whether a source holds with these extras and groups, on the devices that it is for."""
    wanted = {"extra": extras, "group": groups}
    return all(
        normalise(str(source.written[kind])) in names
        for kind, names in wanted.items()
        if kind in source.written
    )


def index_names(tables: Sequence[UvTable]) -> list[str]:
    """The names by which the sources in these tables can ask for an index."""
    return [str(index["name"]) for uv in tables for index in _indexes(uv) if "name" in index]


def _has_url(index: Any) -> bool:
    return isinstance(index, dict) and isinstance(index.get("url"), str)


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
