"""Finds every place that can name a setting, and merges what they say into `Settings`."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile
from pathlib import Path
from typing import Any

from wheelhook.formats import pip_config, uv_config
from wheelhook.formats import setting_values as values
from wheelhook.formats.config_files import NO_HOME, user_folder
from wheelhook.formats.requirements_file import parse_requirement
from wheelhook.model.device import Device
from wheelhook.model.errors import InputError
from wheelhook.model.requirements import holds
from wheelhook.model.settings import DECLARATIONS, Choice, Declaration, Settings
from wheelhook.model.text import did_you_mean
from wheelhook.model.urls import (
    Login,
    is_piwheels,
    is_web,
    split_login,
)
from wheelhook.store.secrets import take_login, take_tokens
from wheelhook.store.text import locate, parse_toml, read_text, table

#: The settings that can be given to wheelhook by name.
_OWN = {name: declared for name, declared in DECLARATIONS.items() if not declared.is_borrowed}
# Choices that set no setting: an index's credentials, pip's no-cache-dir, a setting of pip's
# or uv's that we don't follow, and a warning to show.
_NOT_SETTINGS = {
    "login": Declaration("index"),
    "no_cache_dir": Declaration("text"),
    "unfollowed": Declaration("unfollowed"),
    "warning": Declaration("text"),
}
# These are part of a project's requirements, so they hold even where settings are ignored.
_OF_SOURCES = ("package_index", "login", "override_dependencies", "exclude_dependencies")


def own_choice(key: str, value: Any, where: str, base: Path | None = None) -> Choice:
    """A setting in wheelhook's own name. A misspelt one is an error."""
    name = key.lower().replace("-", "_")
    if name not in _OWN:
        hint = did_you_mean(key, [known.replace("_", "-") for known in _OWN]) or " Remove it."
        raise InputError(f"{where}: there is no setting {key}.{hint}")
    return Choice(name, value, where, base)


def _declaration_of(choice: Choice) -> Declaration:
    return DECLARATIONS.get(choice.key) or _NOT_SETTINGS[choice.key]


def _converted(choice: Choice) -> list[Any]:
    """The choice's value, or each of its values, checked and converted."""
    declared = _declaration_of(choice)
    convert = getattr(values, f"as_{declared.kind}")
    is_pair = "_and_" in declared.kind and not all("=" in str(one) for one in choice.value)
    is_several = declared.is_list and isinstance(choice.value, list | tuple) and not is_pair
    try:
        return [
            convert(one, choice.base) for one in (choice.value if is_several else [choice.value])
        ]
    except ValueError as error:
        name = choice.key.replace("_", "-")
        shown = "that" if declared.is_secret else repr(choice.value)
        raise InputError(f"{choice.origin}: {name} can't be {shown}: {error}.") from None


def merge(choices: Iterable[Choice]) -> Settings:
    """Check the choices, and merge them into settings.

    Later choices win. Lists add up, the later ones in front, except that devices replace.
    Of a choice that still has a marker, only the login is taken. See `for_devices`.
    """
    converted = [(choice, _converted(choice)) for choice in choices]
    piwheels_root = None
    for choice, given in converted:
        if choice.key == "piwheels_url":
            piwheels_root = split_login(given[0])[0]

    merged: dict[str, Any] = {name: {} for name, declared in _OWN.items() if declared.is_table}
    merged["cache_dir"] = user_folder("XDG_CACHE_HOME", ".cache") / "wheelhook"
    logins: dict[str, Login] = {}
    tokens: dict[str, str] = {}
    lists: dict[str, dict[str, list[Any]]] = {}  # by key, then by file or variable
    for choice, given in converted:
        key, declared = choice.key, _declaration_of(choice)
        if not declared.is_secret:
            given = [_without_secrets(value, logins, tokens) for value in given]
        if key in _NOT_SETTINGS or choice.marker:
            continue
        if key == "index_url" and is_piwheels(given[0], piwheels_root):
            # That names piwheels, so the main index stays what it was.
            key, declared = "extra_index_url", DECLARATIONS["extra_index_url"]
        if key == "device":
            merged[key] = tuple(given)
        elif key == "plugin":
            for name, own in given[0].items():
                merged[key].setdefault(name, {}).update(own)
        elif declared.is_table:
            merged[key].update(given[0])
        elif key in ("only_binary", "no_binary"):
            _merge_binary_choice(merged, key, [name for names in given for name in names])
        elif key == "override":
            merged[key] = (*merged.get(key, ()), *given)
        elif not declared.is_list:
            merged[key] = given[0]
        else:
            place = re.sub(r":\d+$", "", choice.origin)  # the lines of one file keep their order
            lists.setdefault(key, {}).setdefault(place, []).extend(given)
    for key, by_place in lists.items():
        latest_first = [value for given in reversed(by_place.values()) for value in given]
        if "_and_" in DECLARATIONS[key].kind:  # a project or an index has one value
            strongest = dict(reversed(latest_first))
            latest_first = [(name, strongest[name]) for name, _ in latest_first]
        merged[key] = tuple(dict.fromkeys(latest_first))
    # As in pip, a user who can't write a cache does without, unless `cache_dir` names one.
    keys = {choice.key for choice, _ in converted}
    if "cache_dir" not in keys and (
        "no_cache_dir" in keys or not _can_be_made(merged["cache_dir"])
    ):
        merged.setdefault("no_cache", True)
    return Settings(**merged, _logins=logins, _tokens=tokens)


def with_inputs(choices: Sequence[Choice], added: Sequence[Choice]) -> list[Choice]:
    """A session's choices and those of a command's files, weakest first.

    A project's settings for uv beat uv's files and all of pip's settings, but not uv's variables.
    All else in an input beats even a flag.
    """
    if merge(choice for choice in choices if choice.key == "isolated").isolated:
        added = [choice for choice in added if not choice.is_borrowed or choice.key in _OF_SOURCES]
    weaker = list(takewhile(lambda one: one.is_borrowed and one.origin[:4] != "$UV_", choices))
    projects = [choice for choice in added if choice.is_borrowed]
    return [
        *(choice for choice in weaker if choice not in projects),
        *(choice for place, choice in enumerate(projects) if choice not in projects[:place]),
        *choices[len(weaker) :],
        *(choice for choice in added if not choice.is_borrowed),
    ]


def for_devices(choices: Iterable[Choice], devices: Sequence[Device]) -> Iterator[Choice]:
    """The choices that hold on the devices, without their markers."""
    for choice in choices:
        if choice.marker:
            marker = parse_requirement(f"any; {choice.marker}", choice.origin).marker
            assert marker
            answers = {holds(marker, device.markers, choice.origin) for device in devices}
            if len(answers) > 1:
                raise InputError(
                    f"{choice.origin}: the source of {choice.value[0]} holds on only some of these "
                    "devices. Make a separate lock or bundle for those."
                )
            if not any(answers):
                continue
        yield choice._replace(marker="")


def _merge_binary_choice(merged: dict[str, Any], key: str, names: list[str]) -> None:
    """Add to only_binary or no_binary. As in pip, that takes a project out of the other."""
    opposite = "no_binary" if key == "only_binary" else "only_binary"
    for name in names:
        if name == ":none:":
            merged[key] = ()
        elif name == ":all:":
            merged[key], merged[opposite] = (name,), ()
        else:
            merged[key] = (*merged.get(key, ()), name)
            merged[opposite] = tuple(other for other in merged.get(opposite, ()) if other != name)


def _without_secrets(value: Any, logins: dict[str, Login], tokens: dict[str, str]) -> Any:
    """The value with the credentials of any URL in it moved to `logins` and `tokens`."""
    if isinstance(value, tuple):
        return tuple(_without_secrets(part, logins, tokens) for part in value)
    if not isinstance(value, str) or not is_web(value):
        return value
    url, login = take_login(value)
    if login:
        logins[url] = login
    return take_tokens(url, tokens)


def describe(choice: Choice) -> str:
    """A choice and its origin, for --verbose. Nothing that may be a password is shown."""
    value = choice.value
    if choice.key == "proxy":
        value = str(value).rpartition("@")[2]
    elif _declaration_of(choice).is_secret:
        value = "(not shown)"
    elif isinstance(value, list | tuple):
        value = " ".join(map(str, value))
    return f"{choice.key.replace('_', '-')} = {value} (from {choice.origin})"


def _can_be_made(folder: Path) -> bool:
    if folder.is_relative_to(NO_HOME):
        return False
    nearest = next(filter(os.path.exists, (folder, *folder.parents)), folder)
    return nearest == folder or os.access(nearest, os.W_OK)


# In a variable, values of these kinds may have commas between them as well as spaces.
_KINDS_OF_NAME = ("project", "exclusion", "plugin", "replacement")


def configured_choices(venv: Path | None, of_uv: Iterable[Choice] | None = None) -> list[Choice]:
    """Every setting in a file or a variable, weakest first.

    wheelhook's own configuration beats pip's and uv's. `of_uv` stands in for what uv would read in
    the current folder.
    """
    borrowed = [*pip_config.choices(venv), *(uv_config.choices() if of_uv is None else of_uv)]
    if of_uv is None:  # variables beat files, but no variable of pip's beats uv's own files for uv
        borrowed.sort(key=lambda choice: choice.origin.startswith("$"))
    marked = [choice._replace(is_borrowed=True) for choice in borrowed]
    return [*marked, *_from_files(), *_from_environment()]


def _from_files() -> Iterator[Choice]:
    """The system's file, the user's, then those of the nearest folder that has any."""
    for folder in Path("/etc"), user_folder("XDG_CONFIG_HOME", ".config") / "wheelhook":
        yield from _read(folder / "wheelhook.toml") or ()
    here = Path.cwd()
    for folder in here, *here.parents:
        in_project = _read(folder / "pyproject.toml")
        in_own_file = _read(folder / "wheelhook.toml")
        if in_project is not None or in_own_file is not None:
            yield from in_project or ()
            yield from in_own_file or ()
            return


def _read(path: Path) -> list[Choice] | None:
    """A file's choices. None if it is missing, or is a pyproject.toml without our table."""
    if not os.path.isfile(path):
        return None
    text = read_text(path)
    if path.name == "wheelhook.toml":
        settings = parse_toml(text, str(path))
    elif "wheelhook" in text:  # spares most runs the parsing
        settings = table(parse_toml(text, str(path)), "tool", "wheelhook")
        if not settings:
            return None
    else:
        return None
    version = settings.pop("format", 1)
    if version != 1:
        raise InputError(
            f"{path} has settings format {version!r}; this wheelhook reads format 1. Upgrade it."
        )
    return [
        own_choice(key, value, locate(text, path, f"{key} =", key), path.parent)
        for key, value in settings.items()
    ]


def _from_environment() -> Iterator[Choice]:
    for key, declared in _OWN.items():
        variable = f"WHEELHOOK_{key.upper()}"
        value = os.environ.get(variable, "").strip()
        if declared.is_table or not value:
            continue
        if declared.is_list and declared.kind in _KINDS_OF_NAME:
            yield Choice(key, re.split(r"[\s,]+", value), f"${variable}")
        elif declared.is_list and not os.path.exists(value):  # a path may have spaces in it
            yield Choice(key, value.split(), f"${variable}")
        else:
            yield Choice(key, value, f"${variable}")
