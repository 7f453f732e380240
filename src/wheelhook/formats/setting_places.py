"""Finds every place that can name a setting, in order of precedence."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from wheelhook.formats import pip_config, uv_config
from wheelhook.formats.settings import REPEATED, SINGLE, own_choice, user_folder
from wheelhook.model.errors import InputError
from wheelhook.model.settings import Choice
from wheelhook.store.text import locate, parse_toml, read_text, table

# These settings take names, which a variable may also separate with commas.
_NAMES = ("build", "disable_plugin", "require_plugin", "replace")


def configured_choices(venv: Path | None) -> list[Choice]:
    """Every setting in a file or a variable, weakest first.

    What is said to wheelhook beats what was said to pip or uv.
    """
    borrowed = [*pip_config.choices(venv), *uv_config.choices()]
    borrowed.sort(key=lambda choice: choice.origin.startswith("$"))  # variables beat files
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
    for key in [*SINGLE, *REPEATED]:
        variable = f"WHEELHOOK_{key.upper()}"
        value = os.environ.get(variable, "").strip()
        if key in ("plugin", "recipe", "apt_archive") or not value:
            continue
        # An existing path is one value, even with spaces in it.
        if key in SINGLE or (key != "build" and os.path.exists(value)):
            yield Choice(key, value, f"${variable}")
        else:
            separator = r"[\s,]+" if key in _NAMES else r"\s+"
            yield Choice(key, re.split(separator, value), f"${variable}")
