"""Requirements as users write them: PEP 508, a path or a URL, alone or in pip's file format."""

import contextlib
import json
import os
import re
import shlex
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qs, urljoin, urlsplit

from packaging.specifiers import SpecifierSet

from wheelhook.formats.options import take_option, unabbreviated
from wheelhook.model import limits
from wheelhook.model.errors import InputError
from wheelhook.model.names import is_project_name, normalise, project_and_version
from wheelhook.model.requirements import NO_OVERRIDES, Overrides, Requirement, check_length
from wheelhook.model.settings import DECLARATIONS, Choice
from wheelhook.model.text import did_you_mean
from wheelhook.model.urls import VARIABLE, file_url, is_local, is_web, last_segment, local_path
from wheelhook.store.secrets import UnsetVariableError, note_variable
from wheelhook.store.text import read_text

_URL = re.compile(r"[a-z][a-z0-9+.-]*://|file:", re.IGNORECASE)
_NAMED_URL = re.compile(r"([\w.-]+\s*(?:\[[^\]]*\])?)\s*@\s*(.+)")
_EXTRAS_AT_END = re.compile(r"\[[\w\s,.-]*\]\Z")
_ARCHIVES = (".whl", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".zip")
_OTHER_VCS = ("hg+", "svn+", "bzr+")
_DIGITS = {"sha256": 64, "sha384": 96, "sha512": 128}


def parse_requirement(
    text: str, origin: str, *, editable: bool = False, base: Path | None = None, shown: str = ""
) -> Requirement:
    """Parse a requirement, a path or a URL. Raises an InputError that starts with `origin`.

    `base` is a second place to try a relative path. `shown` replaces `text` in errors.
    """
    text = text.strip()
    is_bare_folder = editable and re.match(r"[\w.-]+(\[|$)", text)
    try:
        check_length(text)
        requirement = _parse(f"./{text}" if is_bare_folder else text, base)
    except ValueError as error:
        where = f"{origin}: " if origin else ""
        raise InputError(
            f"{where}{shown or text!r} is not a requirement: {_advice(text, error)}"
        ) from None
    if editable and not _is_folder(requirement.url):
        raise InputError(
            f"{origin or text}: only a project's folder can be editable. "
            "Clone it, or drop `editables`."
        )
    return requirement._replace(origin=origin, editable=editable)


def parse_hash(text: str) -> str:
    """Check an `algorithm:digest`, and return it in lower case. Raises ValueError."""
    algorithm, _, digest = text.strip().lower().partition(":")
    if algorithm not in _DIGITS:
        raise ValueError("a hash starts with sha256:, sha384: or sha512:")
    if not re.fullmatch(f"[0-9a-f]{{{_DIGITS[algorithm]}}}", digest):
        raise ValueError(f"a {algorithm} hash has {_DIGITS[algorithm]} hex digits")
    return f"{algorithm}:{digest}"


def is_strong_hash(text: str) -> bool:
    return text.lower().startswith(tuple(_DIGITS))


def strong_hashes(texts: Iterable[str]) -> frozenset[str]:
    """Parse a lock's hashes, leaving out weak ones such as MD5. Raises ValueError."""
    return frozenset(map(parse_hash, filter(is_strong_hash, texts)))


def _is_folder(url: str | None) -> bool:
    return bool(url and is_local(url) and os.path.isdir(local_path(url)))


def _parse(text: str, base: Path | None) -> Requirement:
    named = _NAMED_URL.fullmatch(text)
    if named and not _URL.match(text):
        return _parse_location(named[1], named[2], base)
    if _URL.match(text) or _looks_like_path(text.partition(";")[0].strip()):
        return _parse_location("", text, base)
    return Requirement.parse(text)


def _looks_like_path(text: str) -> bool:
    has_separator = "/" in text or "\\" in text
    return has_separator or text.startswith((".", "~")) or text.lower().endswith(_ARCHIVES)


def _parse_location(name: str, text: str, base: Path | None) -> Requirement:
    """Parse `LOCATION[extras] ; marker`. `name` is what stood before an @, with any extras."""
    # In a URL, only a semicolon beside a space starts the marker.
    separator = r"\s+;|;\s+" if _URL.match(text) else ";"
    location, *markers = re.split(separator, text, maxsplit=1)
    location = location.strip()
    extras = ""
    if found := _EXTRAS_AT_END.search(location):
        location, extras = location[: found.start()], found[0]
    url = _as_url(location, base)
    name = name or _name_in(url)

    # packaging reads the extras and the marker, but only after a name.
    head = name or "unnamed"
    if "[" not in head:
        head += extras
    parsed = Requirement.parse("; ".join([head, *markers]))
    return parsed._replace(name=normalise(parsed.name) if name else "", url=url)


def _name_in(url: str) -> str:
    """The project that a wheel's file name or an `#egg=` names, or else nothing."""
    egg = parse_qs(urlsplit(url).fragment).get("egg", [""])[0]
    filename = last_segment(url)
    known = project_and_version(filename)
    if known and filename.endswith(".whl"):
        return known[0]
    return egg if is_project_name(egg.partition("[")[0]) else ""


def _as_url(location: str, base: Path | None) -> str:
    if location.lower().startswith(_OTHER_VCS):
        raise ValueError("git is the only version control that wheelhook can fetch from")
    if _URL.match(location) and not is_local(location):
        urlsplit(location).port  # noqa: B018 - raises ValueError for a bad address
        return location
    fragment = ""
    if is_local(location):
        location, fragment = local_path(location), urlsplit(location).fragment
    if not os.path.exists(location):
        location = location.replace("\\", "/")
    path = os.path.expanduser(location)
    if base and not os.path.exists(path) and os.path.exists(base / path):
        path = str(base / path)
    return file_url(path) + (f"#{fragment}" if fragment else "")


def _advice(text: str, error: ValueError) -> str:
    if len(text) > limits.REQUIREMENT_CHARACTERS:
        return f"{error}. Check that this is the right file."
    if re.match(r"[\w.\[\], -]+=[^=]", text):
        return "a single = is no operator. Use == to pin a version."
    if re.fullmatch(r"[\w.-]+\s+v?\d[\w.]*", text):
        return "put == between the name and the version."
    if re.search("[\u2018\u2019\u201c\u201d\u2013\u2014]", text):
        return "it has typographic quotes or dashes. Type plain ones."
    return f"{str(error).splitlines()[0].rstrip('.')}. Write it as in `name[extra]>=1.0 ; marker`."


#: The first and the last line of a lock that wheelhook writes. Format 1 has no such last line.
LOCK_START, LOCK_END = "# Locked by wheelhook (format ", "# End of the lock"
#: It starts the comment in which such a lock has its overrides, as JSON.
MADE_UNDER = "# wheelhook made this under "
CUT_SHORT = "is cut short. Copy it again, or delete it and lock again."
COMMENT = re.compile(r"(^|\s)#.*")
_REMOTE = re.compile(r"(git\+)?(?:https?|ssh)://([^/?#]*)(.*)", re.IGNORECASE)
_SHORT = {
    "-r": "--requirement",
    "-c": "--constraint",
    "-e": "--editable",
    "-i": "--index-url",
    "-f": "--find-links",
    "-C": "--config-settings",
}
_SETTINGS = {
    f"--{option}": name
    for name, declared in DECLARATIONS.items()
    if declared.in_requirements
    for option in declared.pip
}
_SWITCHES = (
    *(option for option, name in _SETTINGS.items() if DECLARATIONS[name].kind == "switch"),
    "--prefer-binary",
)
_WITHOUT_EFFECT = ("--prefer-binary", "--use-feature")
_NO_SETUP_OPTIONS = "pip has dropped it too. Pass the backend's options with `config_settings`"
_USE_PRE = "use `pre`, or a specifier that names the pre-release"
_REFUSED = {
    "--global-option": _NO_SETUP_OPTIONS,
    "--install-option": _NO_SETUP_OPTIONS,
    "--all-releases": _USE_PRE,
    "--only-final": _USE_PRE,
}
# pip ignores these after a requirement. They can only narrow the choice, so we follow them.
_MAY_FOLLOW = ("--no-binary", "--only-binary")
_OPTIONS = list(
    dict.fromkeys([*_SETTINGS, *_WITHOUT_EFFECT, *_REFUSED, *_SHORT.values(), "--hash"])
)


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
    #: Those that a locked requirements file was made under.
    overrides: Overrides = NO_OVERRIDES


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
    words = deque(_words(text[start.start() :], origin))
    options = []
    while words:
        name, value, _ = take_option(
            words, lambda flag: _full_name(flag, origin), lambda name: name not in _SWITCHES
        )
        if name in _SWITCHES and value is not None:
            raise InputError(f"{origin}: {name} takes no value. Remove it.")
        if name not in _SWITCHES and not value:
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


def _full_name(flag: str, origin: str) -> str:
    """The long name of a short flag, or of an unambiguous abbreviation."""
    name = _SHORT.get(flag) or unabbreviated(flag, _OPTIONS)
    if name in _OPTIONS:
        return name
    if not flag.startswith("-"):
        raise InputError(
            f"{origin}: there is a stray word after the options. "
            "Give each requirement its own line."
        )
    hint = did_you_mean(flag, _OPTIONS) or " Remove it."
    raise InputError(f"{origin}: {flag} is no option of a requirements file.{hint}")


def expand_variables(text: str, origin: str) -> str:
    """Replace each `${NAME}` from the environment, except where an address may hold a secret.

    Unlike in pip, an unset one is an error.
    """
    if "${" not in text:
        return text
    words = re.split(r"(\s+)", text)
    return "".join(_expanded_word(word, origin) if "${" in word else word for word in words)


def _expanded_word(word: str, origin: str) -> str:
    if len(word) > limits.REQUIREMENT_CHARACTERS:
        return word  # it is no address or path, as its reader will say
    done, end = "", 0
    for found in VARIABLE.finditer(word):
        value = os.environ.get(found[1])
        if value is None and found[1] == "PROJECT_ROOT":  # as in uv, and in what PDM exports
            value = os.getcwd()
        if value is None:
            raise UnsetVariableError(
                f"{origin}: the environment variable {found[1]} is not set. Set it."
            )
        done, end = done + word[end : found.start()], found.end()
        if _may_be_secret(done, value, word[end:]):
            note_variable(found[1])
            value = found[0]
        done += value
    return done + word[end:]


def _may_be_secret(before: str, value: str, after: str) -> bool:
    """Whether it is in a login, a folder or a query. A host, file name or revision must be read."""
    address = _REMOTE.search(before)
    if not address or "#" in address[3]:
        return False
    is_git, _, path = address.groups()
    if not path:
        return "@" in after.partition("/")[0]
    if "?" in path:
        return True
    rest = VARIABLE.sub(lambda found: os.environ.get(found[1], ""), after)
    rest = re.split(r"[?#\[;'\"]", rest)[0]
    is_filename = "/" not in rest and (value + rest).lower().endswith(_ARCHIVES)
    return not (is_filename or (is_git and "@" in path + value))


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
        self._count = self._lines = 0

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
        if _is_cut_short(text):
            raise InputError(f"{location} {CUT_SHORT}")
        base = None if is_web(location) else Path(location).parent
        if not constraints:
            self._inputs.overrides |= _made_under(text, location)
        for line in logical_lines(text):
            self._parse_line(line, location, base, constraints)

    def _parse_line(self, line: Line, location: str, base: Path | None, constraints: bool) -> None:
        origin = f"{location}:{line.first}"
        self._lines += 1
        if len(line.text) > limits.LINE_CHARACTERS or self._lines > limits.REQUIREMENTS:
            raise InputError(
                f"{origin}: this is past the limit of {limits.REQUIREMENTS:,} lines, each of "
                f"{limits.LINE_CHARACTERS:,} characters. Check that this is the right file."
            )
        try:
            written, options = split_line(expand_variables(line.text, origin), origin)
        except UnsetVariableError as error:
            self._add(_with_unset_variable(line.text, origin, error), constraints)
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
            elif follows_requirement and name not in _WITHOUT_EFFECT:
                self._add_trailing_option(name, value, written, origin)
            elif name == "--editable":
                written, editable = value, self._strict
            elif name in ("--requirement", "--constraint"):
                included = _included(value, location, origin)
                self.read(included, constraints=name == "--constraint", named_in=origin)
            elif name == "--find-links" and _is_left_out(value, base):
                message = f"names the folder {value}, which isn't there, and so counts as empty"
                self._inputs.choices.append(Choice("warning", message, origin))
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

    def _add_trailing_option(self, name: str, value: str, written: str, origin: str) -> None:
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
                "Move it to `files`."
            )
        self._inputs.constraints.append(requirement)


def _made_under(text: str, location: str) -> Overrides:
    found = re.search(f"(?m)^{MADE_UNDER}(.*)", text)
    try:
        return Overrides.from_record(json.loads(found[1]) if found else {})
    except (ValueError, TypeError, AttributeError, RecursionError):
        raise InputError(
            f"{location}: the line `{MADE_UNDER}…` is damaged. Delete it, and lock again."
        ) from None


def _is_cut_short(text: str) -> bool:
    if text.startswith(f"{LOCK_START}1)"):
        return text.rstrip().endswith("\\")
    return text.startswith(LOCK_START) and f"\n{LOCK_END}" not in text


def _with_unset_variable(text: str, origin: str, error: InputError) -> Requirement:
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


def _is_left_out(folder: str, base: Path | None) -> bool:
    """Whether it is a project's own folder, and absent: git keeps no folder that is empty."""
    is_beside = base is not None and re.fullmatch(r"(\./)?\w[\w.-]*/?", folder)
    return bool(is_beside) and not any(
        os.path.lexists(Path(top or "", folder)) for top in (base, None)
    )
