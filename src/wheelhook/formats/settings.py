"""Names the settings, and merges what each place says of them into Settings."""

import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from wheelhook.formats import setting_values as values
from wheelhook.model.errors import InputError
from wheelhook.model.names import normalise
from wheelhook.model.settings import Choice, Settings
from wheelhook.model.text import did_you_mean
from wheelhook.model.urls import (
    Login,
    is_piwheels,
    is_web,
    origin,
    split_login,
)

# Debian's home for users who have none.
NO_HOME = "/nonexistent"
_Convert = Callable[[Any, Path | None], Any]
_SWITCHES = """
    break_system_packages fetch_python isolated json no_build_isolation no_cache no_index no_input
    no_piwheels no_undeclared_deps offline pre quiet refresh require_hashes require_virtualenv
    compile_tests no_image_archives system try_imports user verbose
"""
SINGLE: dict[str, _Convert] = {
    **dict.fromkeys(_SWITCHES.split(), values.as_switch),
    "python_version": values.as_python_version,
    "index_url": values.as_index,
    "piwheels_url": lambda value, base: values.as_index(value, base).removesuffix("/simple"),
    "exclude_newer": values.as_moment,
    "cache_dir": values.as_path,
    "cache_limit": values.as_size,
    "link_mode": values.one_of("hardlink", "copy", clone="copy"),
    "cert": values.as_path,
    "client_cert": values.as_path,
    "proxy": values.as_text,
    "timeout": values.as_seconds,
    "retries": values.as_count,
    "plugin": values.as_tables,
    "recipe": values.as_recipes,
    "apt_archive": values.as_apt_archives,
    "debian_mirror": values.as_mirror,
    "upgrade_strategy": values.one_of("only-if-needed", "eager"),
    "history_limit": values.as_size,
    "image": values.as_path,
    "prefix": values.as_path,
    "root": values.as_path,
    "keyring_provider": values.one_of(
        "disabled", "subprocess", auto="disabled", **{"import": "subprocess"}
    ),
    "max_fallback": values.as_fallback,
}
REPEATED: dict[str, _Convert] = {
    "device": values.as_device,
    "extra_index_url": values.as_index,
    "find_links": values.as_location,
    "build": lambda value, base: normalise(values.as_text(value, base)),
    "constraint": values.as_constraint,
    "build_constraint": values.as_constraint,
    "trusted_host": values.as_host,
    "disable_plugin": values.as_text,
    "require_plugin": values.as_text,
    "replace": values.as_replacement,
    "only_binary": values.as_projects,
    "no_binary": values.as_projects,
    "config_settings": values.as_config_setting,
    "ignore_error_codes": values.as_error_code,
}
# Only pip's and uv's configuration can say these.
_BORROWED: dict[str, _Convert] = {
    "folder_index": values.as_index,
    "package_index": lambda value, base: (normalise(value[0]), values.as_index(value[1], base)),
    "exclude_newer_package": lambda pair, base: (
        normalise(pair[0]),
        values.as_moment(pair[1], base),
    ),
    "build_constraint_dependencies": values.as_text,
    "login": values.as_index,
    "no_cache_dir": values.as_text,
    "warning": values.as_text,
}


def own_choice(key: str, value: Any, where: str, base: Path | None = None) -> Choice:
    """A setting in wheelhook's own name. A misspelt one is an error."""
    name = key.lower().replace("-", "_")
    if name not in SINGLE and name not in REPEATED:
        known = [setting.replace("_", "-") for setting in [*SINGLE, *REPEATED]]
        hint = did_you_mean(key, known) or " Remove it."
        raise InputError(f"{where}: there is no setting {key}.{hint}")
    return Choice(name, value, where, base)


def _converted(choice: Choice) -> list[Any]:
    """The choice's value, or each of its values, checked and converted."""
    convert = SINGLE.get(choice.key) or REPEATED.get(choice.key) or _BORROWED[choice.key]
    is_list = choice.key in REPEATED and isinstance(choice.value, list | tuple)
    given = choice.value if is_list else [choice.value]
    try:
        return [convert(value, choice.base) for value in given]
    except ValueError as error:
        name = choice.key.replace("_", "-")
        may_hold_a_password = choice.key in ("proxy", "apt_archive")
        shown = "that" if may_hold_a_password else repr(choice.value)
        raise InputError(f"{choice.origin}: {name} can't be {shown}: {error}.") from None


def merge(choices: Iterable[Choice]) -> Settings:
    """Check the choices, and merge them into settings.

    Later choices win. Lists add up, the later ones in front, except that devices replace.
    """
    converted = [(choice, _converted(choice)) for choice in choices]
    piwheels_root = None
    for choice, given in converted:
        if choice.key == "piwheels_url":
            piwheels_root = split_login(given[0])[0]

    merged: dict[str, Any] = {
        "cache_dir": user_folder("XDG_CACHE_HOME", ".cache") / "wheelhook",
        "plugin": {},
        "recipe": {},
        "apt_archive": {},
    }
    logins: dict[str, Login] = {}
    lists: dict[str, dict[str, list[Any]]] = {}  # by key, then by file or variable
    for choice, given in converted:
        key = choice.key
        if key not in ("proxy", "config_settings"):
            given = [_without_login(value, logins) for value in given]
        if key == "index_url" and is_piwheels(given[0], piwheels_root):
            key = "extra_index_url"  # that names piwheels; the main index stays what it was
        if key == "device":
            merged[key] = tuple(given)
        elif key == "plugin":
            for name, own in given[0].items():
                merged[key].setdefault(name, {}).update(own)
        elif key in ("recipe", "apt_archive"):
            merged[key].update(given[0])
        elif key in ("only_binary", "no_binary"):
            _control_formats(merged, key, [name for names in given for name in names])
        elif key in SINGLE:
            merged[key] = given[0]
        elif key not in ("warning", "no_cache_dir", "login"):
            place = re.sub(r":\d+$", "", choice.origin)  # the lines of one file keep their order
            lists.setdefault(key, {}).setdefault(place, []).extend(given)
    for key, by_place in lists.items():
        latest_first = [value for given in reversed(by_place.values()) for value in given]
        merged[key] = tuple(dict.fromkeys(latest_first))
    # As in pip, a service's user gets by without a cache. One that is named for us is kept.
    keys = {choice.key for choice, _ in converted}
    if "cache_dir" not in keys and (
        "no_cache_dir" in keys or not _can_be_made(merged["cache_dir"])
    ):
        merged.setdefault("no_cache", True)
    return Settings(**merged, _logins=logins)


def _control_formats(merged: dict[str, Any], key: str, names: list[str]) -> None:
    """As in pip, a later word on a project undoes an earlier one, and :all: undoes them all."""
    opposite = "no_binary" if key == "only_binary" else "only_binary"
    for name in names:
        if name == ":none:":
            merged[key] = ()
        elif name == ":all:":
            merged[key], merged[opposite] = (name,), ()
        else:
            merged[key] = (*merged.get(key, ()), name)
            merged[opposite] = tuple(other for other in merged.get(opposite, ()) if other != name)


def _without_login(value: Any, logins: dict[str, Login]) -> Any:
    """The value with the credentials of any URL in it moved to `logins`."""
    if isinstance(value, tuple):
        return tuple(_without_login(part, logins) for part in value)
    if not isinstance(value, str) or not is_web(value):
        return value
    url, login = split_login(value)
    if login:
        logins[origin(url)] = login
    return url


def describe(choice: Choice) -> str:
    """A choice and its origin, for --verbose. Plugins' tables and a proxy's login are hidden."""
    value = choice.value
    if choice.key in ("plugin", "config_settings"):
        value = "(not shown)"
    elif choice.key == "proxy":
        value = str(value).rpartition("@")[2]
    elif isinstance(value, list | tuple):
        value = " ".join(map(str, value))
    return f"{choice.key.replace('_', '-')} = {value} (from {choice.origin})"


def user_folder(variable: str, default: str) -> Path:
    """An XDG base directory. For a user with no home, it is in one that never exists."""
    home = os.path.expanduser("~") if os.environ.get("HOME") != "" else ""
    return Path(os.environ.get(variable) or f"{home if os.path.isabs(home) else NO_HOME}/{default}")


def shared_folders() -> list[str]:
    """The XDG folders of configuration for all users."""
    return (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":")


def _can_be_made(folder: Path) -> bool:
    if folder.is_relative_to(NO_HOME):
        return False
    nearest = next(filter(os.path.exists, (folder, *folder.parents)), folder)
    return nearest == folder or os.access(nearest, os.W_OK)
