"""pip's requirements file format."""

import contextlib
import os
import re
import shlex
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urljoin

from packaging.specifiers import SpecifierSet

from wheelhook.disk.text import read_text
from wheelhook.inputs.requirement_text import parse_hash, parse_requirement
from wheelhook.model import limits
from wheelhook.model.errors import InputError
from wheelhook.model.requirements import Requirement
from wheelhook.model.settings import Choice
from wheelhook.model.text import did_you_mean
from wheelhook.model.urls import is_local, is_web, local_path

COMMENT = re.compile(r"(^|\s)#.*")
_VARIABLE = re.compile(r"\$\{([A-Z0-9_]+)\}")
_SHORT = {
    "-r": "--requirement",
    "-c": "--constraint",
    "-e": "--editable",
    "-i": "--index-url",
    "-f": "--find-links",
    "-C": "--config-settings",
}
_SETTINGS = {
    "--index-url": "index_url",
    "--pypi-url": "index_url",
    "--extra-index-url": "extra_index_url",
    "--find-links": "find_links",
    "--trusted-host": "trusted_host",
    "--no-index": "no_index",
    "--pre": "pre",
    "--require-hashes": "require_hashes",
    "--no-binary": "no_binary",
    "--only-binary": "only_binary",
}
_SWITCHES = ("--no-index", "--pre", "--require-hashes", "--prefer-binary")
_ALREADY_SO = ("--prefer-binary", "--use-feature")
_NO_SETUP_OPTIONS = "pip has dropped it too. Pass the backend's options with --config-settings"
_USE_PRE = "use --pre, or a specifier that names the pre-release"
_REFUSED = {
    "--global-option": _NO_SETUP_OPTIONS,
    "--install-option": _NO_SETUP_OPTIONS,
    "--all-releases": _USE_PRE,
    "--only-final": _USE_PRE,
}
# pip passes over these after a requirement. They can only narrow the choice, so we follow them.
_MAY_FOLLOW = ("--no-binary", "--only-binary")
_OPTIONS = list(dict.fromkeys([*_SETTINGS, *_ALREADY_SO, *_REFUSED, *_SHORT.values(), "--hash"]))


class UnsetVariableError(InputError):
    """A line names a variable that the environment lacks."""


class Line(NamedTuple):
    """A logical line: continuations joined, comment gone. `first` and `last` count from 1."""

    text: str
    first: int
    last: int


@dataclass(eq=False, repr=False)
class Inputs:
    """Everything that a command was asked for.

    `texts` has each requirements file, by the location that it was read from.
    """

    requirements: list[Requirement] = field(default_factory=list)
    constraints: list[Requirement] = field(default_factory=list)
    choices: list[Choice] = field(default_factory=list)
    texts: dict[str, str] = field(default_factory=dict)
    #: The versions of Python that a script runs on, by where it says so.
    pythons: dict[str, SpecifierSet] = field(default_factory=dict)


def logical_lines(text: str) -> Iterator[Line]:
    """The lines that say something, as pip joins them."""
    parts: list[str] = []
    physical = text.split("\n")
    for number, line in enumerate(physical, 1):
        if line.lstrip().startswith("#"):
            line = ""
        # Unlike pip, forgive the space that an editor left after a backslash.
        continues = line.rstrip().endswith("\\")
        parts.append(line.rstrip().rstrip("\\") if continues else line)
        if not continues or number == len(physical):
            joined = COMMENT.sub("", "".join(parts)).strip()
            if joined:
                yield Line(joined, number - len(parts) + 1, number)
            parts = []


def split_line(text: str, origin: str) -> tuple[str, list[tuple[str, str]]]:
    """The requirement, if there is one, and each option's full name with its value."""
    start = re.search(r"(^|\s)-", text)
    if not start:
        return text, []
    words = iter(_words(text[start.start() :], origin))
    options = []
    for word in words:
        flag, value = _split_option(word)
        name = _full_name(flag, origin)
        if name in _SWITCHES and value is not None:
            raise InputError(f"{origin}: {name} takes no value. Remove it.")
        if name not in _SWITCHES and value is None:
            value = next(words, "")
        if value == "":
            raise InputError(f"{origin}: {name} needs a value. Add one.")
        options.append((name, value or ""))
    return text[: start.start()].strip(), options


def _words(text: str, origin: str) -> list[str]:
    lexer = shlex.shlex(text, posix=True)
    lexer.whitespace_split = True
    lexer.commenters = ""
    lexer.escape = ""  # keep Windows' backslashes
    try:
        return list(lexer)
    except ValueError:
        raise InputError(f"{origin}: a quotation mark is never closed. Close it.") from None


def _split_option(word: str) -> tuple[str, str | None]:
    """The flag, and the value if one is attached, as in `--hash=X` or `-rX`."""
    if word.startswith("--"):
        flag, equals, value = word.partition("=")
        return flag, value if equals else None
    return word[:2], word[2:] or None


def _full_name(flag: str, origin: str) -> str:
    """The long name of a short flag, or of an unambiguous abbreviation."""
    if flag in _SHORT or flag in _OPTIONS:
        return _SHORT.get(flag, flag)
    starting = [option for option in _OPTIONS if len(flag) > 2 and option.startswith(flag)]
    if len(starting) == 1:
        return starting[0]
    if not flag.startswith("-"):
        raise InputError(
            f"{origin}: there is a stray word after the options. "
            "Give each requirement its own line."
        )
    hint = did_you_mean(flag, _OPTIONS) or " Remove it."
    raise InputError(f"{origin}: {flag} is no option of a requirements file.{hint}")


def expand_variables(text: str, origin: str) -> str:
    """Replace each `${NAME}` from the environment. Unlike in pip, an unset one is an error."""

    def value(found: re.Match[str]) -> str:
        if found[1] not in os.environ:
            raise UnsetVariableError(
                f"{origin}: the environment variable {found[1]} is not set. Set it."
            )
        return os.environ[found[1]]

    return _VARIABLE.sub(value, text)


def included_location(name: str, parent: str) -> str:
    """Where `-r name` points from the file at `parent`."""
    if is_web(name) or is_web(parent):
        return urljoin(parent, name)
    name = local_path(name) if is_local(name) else os.path.expanduser(name.replace("\\", "/"))
    return os.path.join(os.path.dirname(parent), name)


class RequirementsReader:
    """Adds requirements files, and those that they include, to `inputs`.

    Without `strict`, options that only pip or uv can honour are left to them.
    """

    def __init__(
        self, inputs: Inputs, read_url: Callable[[str], str], *, strict: bool = True
    ) -> None:
        self._inputs, self._read_url, self._strict = inputs, read_url, strict
        self._open: list[str] = []
        self._count = 0

    def read(self, location: str, *, constraints: bool = False, named_in: str = "") -> None:
        """Add the file at a path or URL. `named_in` is the line that includes it, for errors."""
        identity = location if is_web(location) else os.path.realpath(location)
        self._count += 1
        if identity in self._open:
            raise InputError(
                f"{named_in}: {location} includes itself. Remove one of the -r or -c lines."
            )
        if len(self._open) >= limits.INCLUDE_DEPTH or self._count > limits.INCLUDED_FILES:
            raise InputError(
                f"{named_in}: includes go past the limit of {limits.INCLUDE_DEPTH} deep or "
                f"{limits.INCLUDED_FILES} files. Flatten them."
            )
        text = self._read_url(location) if is_web(location) else read_text(Path(location), named_in)
        self._inputs.texts[location] = text
        self._open.append(identity)
        self.parse(text, location, constraints=constraints)
        self._open.pop()

    def parse(self, text: str, location: str, *, constraints: bool = False) -> None:
        """Add a file's text, as if it had been read from `location`."""
        base = None if is_web(location) else Path(location).parent
        for line in logical_lines(text):
            self._parse_line(line, location, base, constraints)

    def _parse_line(self, line: Line, location: str, base: Path | None, constraints: bool) -> None:
        origin = f"{location}:{line.first}"
        try:
            written, options = split_line(expand_variables(line.text, origin), origin)
        except UnsetVariableError as error:
            self._add(_unfinished(line.text, origin, error), constraints)
            return
        follows_requirement = bool(written)
        hashes, config, editable = set(), [], False
        for name, value in options:
            if name == "--hash":
                hashes.add(_hash(value, origin))
            elif name == "--config-settings":
                config.append(value)
            elif name in _REFUSED:
                if self._strict:
                    raise InputError(f"{origin}: {name} can't be honoured: {_REFUSED[name]}.")
            elif follows_requirement and name not in _ALREADY_SO:
                self._follow(name, value, written, origin)
            elif name == "--editable":
                written, editable = value, self._strict
            elif name in ("--requirement", "--constraint"):
                included = _included(value, location, origin)
                self.read(included, constraints=name == "--constraint", named_in=origin)
            elif name in _SETTINGS:
                self._inputs.choices.append(Choice(_SETTINGS[name], value or True, origin, base))
        project = ""
        if written:
            # An expanded variable may be a secret, so errors show the line as it was written.
            shown = line.text if "${" in line.text else ""
            parsed = parse_requirement(written, origin, editable=editable, base=base, shown=shown)
            self._add(parsed._replace(hashes=frozenset(hashes)), constraints)
            project = parsed.url or parsed.name
        elif hashes:
            raise InputError(
                f"{origin}: this --hash belongs to no requirement. End the line above with \\."
            )
        if config:
            pairs = [(project, setting) for setting in config]
            self._inputs.choices.append(Choice("config_settings", pairs, origin))

    def _follow(self, name: str, value: str, written: str, origin: str) -> None:
        """Deal with an option that stands after a requirement, and is not about it alone."""
        if name in _MAY_FOLLOW:
            # There, :all: is meant for that requirement.
            project = parse_requirement(written, origin).name if value == ":all:" else value
            self._inputs.choices.append(Choice(_SETTINGS[name], project, origin))
        elif name in _SETTINGS:
            message = f"has {name} after a requirement, where pip ignores it, and so do we"
            self._inputs.choices.append(Choice("warning", message, origin))
        else:
            raise InputError(f"{origin}: {name} can't follow a requirement. Give it its own line.")

    def _add(self, requirement: Requirement, is_constraint: bool) -> None:
        if not is_constraint:
            self._inputs.requirements.append(requirement)
            return
        if self._strict and (not requirement.name or requirement.extras or requirement.editable):
            raise InputError(
                f"{requirement.origin}: a constraint needs a name, and can't have extras or -e. "
                "Move it to -r."
            )
        self._inputs.constraints.append(requirement)


def _unfinished(text: str, origin: str, error: InputError) -> Requirement:
    """The requirement on a line with an unset variable: an error only where its marker holds."""
    requirement = re.split(r"\s-", text)[0]
    name = re.match(r"[\w.-]*", requirement)
    with contextlib.suppress(ValueError):
        if name and ";" in requirement and not text.startswith("-"):
            marker = requirement.rpartition(";")[2]
            parsed = Requirement.parse(f"{name[0] or 'unnamed'} ; {marker}")
            return parsed._replace(origin=origin, fault=str(error))
    raise error


def _included(name: str, parent: str, origin: str) -> str:
    try:
        location = included_location(name, parent)
    except ValueError:
        raise InputError(f"{origin}: that is not a valid address. Correct it.") from None
    if is_web(parent) and not is_web(location):
        raise InputError(f"{origin}: a remote file can't include a local one. Download it first.")
    return location


def _hash(text: str, origin: str) -> str:
    try:
        return parse_hash(text)
    except ValueError as error:
        raise InputError(f"{origin}: {error}. Copy the whole hash again.") from None
