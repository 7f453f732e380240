"""Checks and converts one setting's value, as it was written.

There is an `as_KIND` for each kind in model/settings.py. It takes the value and the folder that
relative paths start at, and raises ValueError with advice.
"""

import os
import re
from collections.abc import Callable, Mapping
from datetime import UTC, date, datetime, time, timedelta
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from packaging.version import Version

from wheelhook.model.facts import Board, OsRelease, read_board, read_os_release
from wheelhook.model.names import is_project_name, normalise
from wheelhook.model.recipe_tables import ModuleTable, RecipeTable, read_module, read_recipe
from wheelhook.model.requirements import Requirement
from wheelhook.model.settings import NONE, TORCH_BACKENDS, AptArchive
from wheelhook.model.urls import (
    file_url,
    host_of,
    is_local,
    is_web,
    local_path,
    split_login,
)

# All that pip takes.
_TRUTH = {
    **dict.fromkeys(["1", "true", "t", "yes", "y", "on"], True),
    **dict.fromkeys(["0", "false", "f", "no", "n", "off"], False),
}
# An age as uv takes it: "1 week 2 days", "36h", or ISO 8601's "P7D" and "PT12H".
_AGE = (
    r"(?i)P(?=.)(\d{1,5}[WD])*(T(\d{1,6}[HMS])+)?"
    r"|(\d{1,6} ?(w(eeks?)?|d(ays?)?|h(ours?|rs?)?|m(inutes?|ins?)?|s(econds?|ecs?)?),? ?)+(ago)?"
)
_UNITS = {
    unit[0]: timedelta(**{unit: 1}) for unit in ("weeks", "days", "hours", "minutes", "seconds")
}


def as_text(value: Any, base: Path | None) -> str:
    if not isinstance(value, str | os.PathLike) or "\0" in os.fspath(value):
        raise ValueError("it must be text in quotes")
    return str(os.fspath(value)).strip()


def as_switch(value: Any, base: Path | None) -> bool:
    truth = _TRUTH.get(str(value).strip().lower())
    if truth is None:
        raise ValueError("it must be true or false")
    return truth


def is_on(text: str) -> bool:
    """Whether pip or uv would take a switch with this value as set."""
    return bool(text.strip()) and _TRUTH.get(text.strip().lower(), True)


def as_path(value: Any, base: Path | None) -> Path:
    text = os.path.expanduser(as_text(value, base))
    if text.partition("/")[0] == "~":
        raise ValueError("this user has no home folder. Set HOME, or give a whole path")
    return ((base or Path()) / text).absolute()


def as_location(value: Any, base: Path | None) -> str:
    """A web address as it is, or a folder as a `file:` URL.

    As in pip, a folder is looked for beside the file that names it, then in the current one.
    """
    text = as_text(value, base)
    if is_web(text):
        if not urlsplit(text).hostname or urlsplit(text).port == 0:
            raise ValueError("it names no host")
        return text
    if "://" in text and not is_local(text):
        raise ValueError("it must start with https://, http:// or file://")
    text = local_path(text) if is_local(text) else text.replace("\\", "/")
    beside = as_path(text, base)
    return file_url(beside if os.path.exists(beside) else as_path(text, None))


def as_index(value: Any, base: Path | None) -> str:
    url = as_location(value, base)
    is_bare_path = is_local(url) and not is_local(as_text(value, base))
    if is_bare_path and not os.path.isdir(local_path(url)):
        raise ValueError("it is neither a folder nor an address that starts with https://")
    return url.rstrip("/")


def as_piwheels(value: Any, base: Path | None) -> str:
    return as_index(value, base).removesuffix("/simple")


def as_torch_backend(value: Any, base: Path | None) -> str:
    word = as_text(value, base).lower()
    if not re.fullmatch(TORCH_BACKENDS, word):
        raise ValueError("it must be auto, cpu, pypi, or one of PyTorch's such as cu130")
    return word


def as_python_version(value: Any, base: Path | None) -> Version:
    text = str(value).strip()
    # Not a number: TOML reads 3.10 as 3.1.
    if not isinstance(value, str | Version) or not re.fullmatch(r"3\.\d{1,2}(\.\d{1,3})?", text):
        raise ValueError('write it like "3.11" or "3.9.2"')
    version = Version(text)
    if version.release < (3, 7):
        raise ValueError("the oldest Python that wheelhook plans for is 3.7")
    return version


def as_moment(value: Any, base: Path | None) -> datetime | None:
    """A time, a date, an age such as "7 days", or false for none. A date includes its whole day."""
    text = str(value).strip()
    if text.lower() == "false":
        return None
    try:
        if re.fullmatch(_AGE, text):
            parts = re.findall(r"(\d+) ?([a-z])", text.lower())
            age = sum((int(count) * _UNITS[unit] for count, unit in parts), timedelta())
            return datetime.now(UTC) - age
        if re.fullmatch(r"\d{4}-\d\d-\d\d", text):
            return datetime.combine(date.fromisoformat(text), time.max, UTC)
        moment = datetime.fromisoformat(text.upper())
    except (ValueError, OverflowError):
        raise ValueError("write it like 2025-01-31, 2025-01-31T12:00:00Z or '7 days'") from None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def as_size(value: Any, base: Path | None) -> int:
    found = re.fullmatch(r"(\d{1,15}(?:\.\d+)?) ?([kmgt]?)(i?)b?", str(value).strip().lower())
    if not found:
        raise ValueError("write it like 500MB or 2GB")
    number, prefix, is_binary = found.groups()
    step = 1024 if is_binary else 1000
    power = ["", "k", "m", "g", "t"].index(prefix)
    return int(float(number) * step**power)


def as_seconds(value: Any, base: Path | None) -> float:
    if not re.fullmatch(r"\d{1,6}(\.\d+)?", str(value).strip()) or not float(value):
        raise ValueError("it must be a number of seconds above 0")
    return float(value)


def as_count(value: Any, base: Path | None) -> int:
    if not re.fullmatch(r"\d{1,3}", str(value).strip()):
        raise ValueError("it must be a whole number")
    return int(value)


def _one_of(*choices: str, **synonyms: str) -> Callable[[Any, Path | None], str]:
    def convert(value: Any, base: Path | None) -> str:
        word = str(value).strip().lower()
        if word not in choices and word not in synonyms:
            raise ValueError(f"it must be {' or '.join(choices)}")
        return synonyms.get(word, word)

    return convert


as_link_mode = _one_of("hardlink", "copy", clone="copy")
as_upgrade_strategy = _one_of("only-if-needed", "eager")
as_keyring_provider = _one_of("disabled", "subprocess", auto="disabled", **{"import": "subprocess"})
as_plugin = as_text


def as_python_downloads(value: Any, base: Path | None) -> str:
    """As in uv, which also takes true and false. Its "manual" allows none of ours."""
    word = str(value).strip().lower()
    if word in _TRUTH:
        return "automatic" if _TRUTH[word] else "never"
    return _one_of("automatic", "never", auto="automatic", manual="never")(word, base)


def as_unfollowed(value: Any, base: Path | None) -> Any:
    return value


def as_project(value: Any, base: Path | None) -> str:
    return normalise(as_text(value, base))


def as_project_and_index(pair: Any, base: Path | None) -> tuple[str, str]:
    return normalise(pair[0]), as_index(pair[1], base)


def as_project_and_moment(pair: Any, base: Path | None) -> tuple[str, datetime | None]:
    name, moment = pair.partition("=")[::2] if isinstance(pair, str) else pair
    if not (is_project_name(name) and moment != ""):
        raise ValueError("write it as NAME=DATE, like setuptools=2025-01-31 or setuptools=false")
    return normalise(name), as_moment(moment, base)


def as_index_and_moment(pair: Any, base: Path | None) -> tuple[str, datetime | None]:
    return as_index(pair[0], base), as_moment(pair[1], base)


def as_requirement(value: Any, base: Path | None) -> tuple[str, ...]:
    """A requirement and then any hashes. uv writes one that has hashes as a table."""
    if not isinstance(value, Mapping):
        return (as_text(value, base),)
    hashes = value.get("hashes", [])
    if not isinstance(hashes, list):
        raise ValueError("its hashes must be a list")
    return tuple(as_text(part, base) for part in [value.get("requirement"), *hashes])


def as_override(value: Any, base: Path | None) -> str:
    text = _not_a_file(value, "overrides")
    try:
        if text != NONE:
            Requirement.parse(text)
    except ValueError:
        raise ValueError("write a requirement with its name, like 'pillow==10.4.0'") from None
    return text


def as_exclusion(value: Any, base: Path | None) -> str:
    text = _not_a_file(value, "excludes")
    if text != NONE and not is_project_name(text):
        raise ValueError("it takes one project's name, with no version")
    return normalise(text)


def _not_a_file(value: Any, plural: str) -> str:
    """uv takes a file under the singular too, and a file's name is a valid project's name."""
    text = as_text(value, None)
    if "@" not in text and os.path.isfile(text) and ("." in text or "/" in text):
        raise ValueError(f"that is a file. Name it with `{plural}`")
    return text


def as_projects(value: Any, base: Path | None) -> list[str]:
    """Names with commas between them, as in pip's --no-binary."""
    names = [name for name in re.split(r"[\s,]+", as_text(value, base).lower()) if name]
    if not all(name in (":all:", ":none:") or is_project_name(name) for name in names):
        raise ValueError("it takes projects' names, :all: or :none:")
    return list(map(normalise, names))


def as_config_setting(value: Any, base: Path | None) -> tuple[str, str, str]:
    """KEY=VALUE, or a pair of the project that it is for and that."""
    project, text = value if isinstance(value, tuple) else ("", value)
    key, equals, setting = as_text(text, base).partition("=")
    if not (key and equals):
        raise ValueError("write it as KEY=VALUE")
    return project, key, setting


def as_error_code(value: Any, base: Path | None) -> tuple[str, int]:
    index, _, code = as_text(value, base).rpartition("=")
    if not index or not re.fullmatch(r"[45]\d\d", code):
        raise ValueError("write it as HOST=STATUS, like wheels.example=403")
    return host_of(split_login(index)[0]) if is_web(index) else index.lower(), int(code)


def as_device(value: Any, base: Path | None) -> str:
    """A device's name, or the path of a device file beside the configuration."""
    if base and os.path.isfile(as_path(value, base)):
        return str(as_path(value, base))
    return as_text(value, base)


def as_constraint(value: Any, base: Path | None) -> Any:
    return value if is_web(as_text(value, base)) else str(as_path(value, base))


def as_host(value: Any, base: Path | None) -> str:
    return as_text(value, base).lower().split("://")[-1].rstrip("/")


def _tables(value: Any, setting: str, owner: str, convert: Callable[..., Any]) -> dict[str, Any]:
    """Each table of a setting that is written as [setting.NAME], converted."""
    if not (isinstance(value, Mapping) and all(isinstance(own, Mapping) for own in value.values())):
        raise ValueError(f"it must hold a table for each {owner}, as in [{setting}.NAME]")
    tables = {}
    for name, written in value.items():
        try:
            tables[name] = convert(name, written)
        except ValueError as error:
            raise ValueError(f"in [{setting}.{name}], {error}") from None
    return tables


def as_plugin_tables(value: Any, base: Path | None) -> dict[str, Any]:
    return _tables(value, "plugin", "plugin", lambda name, table: dict(table))


def as_age(value: Any, base: Path | None) -> timedelta | None:
    text = str(value).strip().lower()
    if text == "any":
        return None
    if not (span := re.fullmatch(r"(\d{1,4}) ?(day|week|month|year)s?", text)):
        raise ValueError("write it like '6 months', '2 years' or 'any'")
    return int(span[1]) * timedelta(days={"day": 1, "week": 7, "month": 30, "year": 365}[span[2]])


def as_mirror(value: Any, base: Path | None) -> str:
    url = as_index(value, base)
    if re.search(r"[\s#]", url):  # it becomes one word in a sources.list
        raise ValueError("it has a space or a # in it")
    return url


def as_apt_archives(value: Any, base: Path | None) -> dict[str, AptArchive]:
    return _tables(
        value, "apt-archive", "archive", lambda name, table: _as_apt_archive(table, base)
    )


def _as_apt_archive(written: Mapping[str, Any], base: Path | None) -> AptArchive:
    if unknown := written.keys() - AptArchive._fields:
        raise ValueError(f"an archive has {', '.join(AptArchive._fields)}, but not {min(unknown)}")
    if not all(isinstance(written.get(key), str | Path) for key in ("url", "keyring")):
        raise ValueError("it needs a url and a keyring, each in quotes")
    url = as_mirror(written["url"], base)
    if split_login(url)[1]:
        raise ValueError("the url has a login. Put that in /etc/apt/auth.conf")
    if is_web(as_text(written["keyring"], base)):
        raise ValueError("the keyring must be a file. Download it, and give its path")
    suite = as_text(written.get("suite", ""), base)
    is_flat = suite.endswith("/")
    components = written.get("components", [] if is_flat else ["main"])
    if not isinstance(components, list | tuple) or bool(components) == is_flat:
        raise ValueError('components must be a list like ["main"], or absent if suite ends in /')
    for word in [suite, *components] if suite else components:
        if not (isinstance(word, str) and re.fullmatch(r"[\w.+~/-]+", word)):
            raise ValueError(f"a suite or a component is one word, which {word!r} is not")
    return AptArchive(url, as_path(written["keyring"], base), suite, tuple(components))


def as_replacement(value: Any, base: Path | None) -> tuple[str, str]:
    names = [name.strip() for name in as_text(value, base).split("=")]
    if len(names) != 2 or not all(map(is_project_name, names)):
        raise ValueError("write it as OLD=NEW, like rpi-gpio=rpi-lgpio")
    old, new = map(normalise, names)
    if old == new:
        raise ValueError("a project can't replace itself")
    return old, new


def as_recipes(value: Any, base: Path | None) -> dict[str, RecipeTable]:
    recipes = _tables(value, "recipe", "project", read_recipe)
    return {normalise(name): recipe for name, recipe in recipes.items()}


def as_modules(value: Any, base: Path | None) -> dict[str, ModuleTable]:
    return _tables(value, "module", "module", read_module)


def as_boards(value: Any, base: Path | None) -> dict[str, Board]:
    return _tables(value, "board", "board", read_board)


def as_os_releases(value: Any, base: Path | None) -> dict[str, OsRelease]:
    return _tables(value, "os", "release", read_os_release)
