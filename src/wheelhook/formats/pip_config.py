"""pip's configuration files and `PIP_*` variables, with pip's precedence."""

import configparser
import os
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from pathlib import Path

from wheelhook.formats.config_files import shared_folders, user_folder, users_own_text
from wheelhook.formats.peers import unfollowed
from wheelhook.model.errors import InputError
from wheelhook.model.settings import DECLARATIONS, Choice
from wheelhook.model.urls import is_web
from wheelhook.store.text import check_ini, locate

#: Our setting for each of pip's options that has one.
_SETTINGS = {option: name for name, declared in DECLARATIONS.items() for option in declared.pip}
#: The usual name of each of those options, since some have two.
_USUAL_NAMES = {option: DECLARATIONS[name].pip[0] for option, name in _SETTINGS.items()}


def user_file() -> Path:
    return user_folder("XDG_CONFIG_HOME", ".config") / "pip/pip.conf"


def _files(venv: Path | None) -> list[Path]:
    """The configuration files that pip would read, weakest first."""
    named = os.environ.get("PIP_CONFIG_FILE")
    if named == os.devnull:
        return []
    files = [Path(folder, "pip/pip.conf") for folder in shared_folders()]
    files.append(Path("/etc/pip.conf"))
    if not (named and os.path.exists(named)):
        files += [Path(os.path.expanduser("~/.pip/pip.conf")), user_file()]
    if venv:
        files.append(venv / "pip.conf")
    if named:
        files.append(Path(named))
    return [file for file in files if os.path.isfile(file)]


def parse_sections(text: str, where: str) -> dict[str, dict[str, str]]:
    """Each section's options, under the names that pip gives them."""
    parser = configparser.RawConfigParser(strict=False)
    try:
        parser.read_string(check_ini(text), where)
    except ValueError as error:
        raise InputError(f"{where} can't be read: {error}. Correct it.") from None
    except (configparser.Error, AttributeError) as error:
        raise InputError(
            f"{where}:{_line_of(error)}: not a `[section]` or a `name = value` under one. "
            "Correct it."
        ) from None
    return {
        section: {_key(name): value for name, value in parser.items(section)}
        for section in parser.sections()
    }


def _line_of(error: Exception) -> int:
    """Where configparser failed. Its errors have one line number, a list of them, or none."""
    if line := getattr(error, "lineno", None):
        return int(line)
    if errors := getattr(error, "errors", None):
        return int(errors[0][0])
    return 1


def _key(name: str) -> str:
    return name.lower().replace("_", "-").removeprefix("--")


def effective(
    venv: Path | None, command: str = "install", read: Callable[[Path], str] = users_own_text
) -> dict[str, tuple[str, str]]:
    """Each option that `pip COMMAND` would have, with its value and where that was written."""
    sections: dict[str, dict[str, tuple[str, str]]] = {"global": {}, command: {}}
    for file in _files(venv):
        text = read(file)
        for section, options in parse_sections(text, str(file)).items():
            if section not in sections:
                continue
            for name, value in options.items():
                origin = locate(text, file, f"{name} ", f"{name}=", name.replace("-", "_"))
                sections[section][name] = (value, origin)
    variables = {
        _key(name.removeprefix("PIP_")): (value, f"${name}")
        for name, value in os.environ.items()
        if name.startswith("PIP_")
    }
    merged = {}
    for layer in sections["global"], sections[command], variables:
        for name, (value, origin) in layer.items():
            if value.strip():
                merged[_USUAL_NAMES.get(name, name)] = (value, origin)
    return merged


def _last_moment_before(text: str) -> str:
    """pip's limit as ours. For pip a date is its first moment, in the local time zone."""
    try:
        limit = datetime.fromisoformat(text.strip()).astimezone()
        return (limit - timedelta(microseconds=1)).isoformat()
    except (ValueError, OverflowError):  # an age, or a mistake that is reported later
        return text


def choices(venv: Path | None) -> Iterator[Choice]:
    """What `pip install` is configured to do, as wheelhook's settings."""
    for name, (value, origin) in effective(venv).items():
        if name == "extra-index-url":
            # A folder here is a machine's wheelhouse, which pip merges, not a private index.
            for url in value.split():
                yield Choice("extra_index_url" if is_web(url) else "folder_index", url, origin)
        elif name == "uploaded-prior-to":
            yield Choice("exclude_newer", _last_moment_before(value), origin)
        elif key := _SETTINGS.get(name):
            yield Choice(key, value.split() if DECLARATIONS[key].is_list else value, origin)
        elif name == "no-cache-dir":
            yield Choice("no_cache_dir", value, origin)
        else:
            yield from unfollowed("pip", name, value, origin)
