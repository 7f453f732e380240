"""What the user asks for, and what a package requires on a device."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, fields
from typing import NamedTuple

from packaging.markers import Marker
from packaging.requirements import Requirement as Pep508Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from wheelhook.model import limits
from wheelhook.model.containers import grouped_by
from wheelhook.model.device import Device
from wheelhook.model.errors import InputError
from wheelhook.model.names import normalise
from wheelhook.model.urls import split_login, without_variables
from wheelhook.model.wheel import Metadata

# Each is a mistake that is found in published wheels, and what its author meant.
_REPAIRS = [
    (r"(?<=\d)(?=[<>]|[=~!]=)", ","),  # >=7.2.0<8.0.0
    (r"!=~([\d.]*\d)", r"!=\1.*"),  # !=~5.0
    (r"([<>]=?\s*[\d.]*\d)\.\*", r"\1"),  # >=5.1.*
    (r"(?<=\d)\*", ".*"),  # !=3.0*
    (r">\s*dev\b", ">0.0.0dev"),
    (r"""['"]""", ""),  # >='2.7'
    (r",\s*(?=\)|$)", ""),  # >=3.6,
]


def repaired_specifiers(text: str) -> str:
    """A requirement or a Requires-Python, with its known mistakes put right. Markers stay."""
    if len(text) > limits.REQUIREMENT_CHARACTERS:
        return text
    specifiers, semicolon, marker = text.partition(";")
    for pattern, replacement in _REPAIRS:
        # A project's name may end in a digit too, so begin at the first operator.
        start = re.search(r"[<>=!~]|$", specifiers)
        assert start
        name, rest = specifiers[: start.start()], specifiers[start.start() :]
        specifiers = name + re.sub(pattern, replacement, rest.rstrip())
    return specifiers + semicolon + marker


ANY_VERSION = SpecifierSet()
# Python can be set to convert no more than 640 digits.
_HUGE_NUMBER = re.compile(r"\d{641}")


def check_numbers(text: str) -> None:
    """Raise now the ValueError that `packaging` would raise at a specifier's first use."""
    if _HUGE_NUMBER.search(text):
        raise ValueError("a version has a number that is too long")


def check_length(text: str) -> None:
    """Raise ValueError if the text is too long to be one requirement."""
    if len(text) > limits.REQUIREMENT_CHARACTERS:
        raise ValueError(
            f"it is longer than the limit of {limits.REQUIREMENT_CHARACTERS:,} characters"
        )


def parse_specifier(text: str) -> SpecifierSet:
    """A specifier that is safe to compare with. Raises ValueError."""
    check_length(text)
    check_numbers(text)
    return SpecifierSet(text)


class Requirement(NamedTuple):
    """One requirement. A path or URL may have no name until its metadata is read."""

    name: str
    specifier: SpecifierSet = ANY_VERSION
    extras: frozenset[str] = frozenset()
    marker: Marker | None = None
    url: str | None = None
    editable: bool = False
    hashes: frozenset[str] = frozenset()
    origin: str = ""
    #: What is wrong with its line, which matters only where its marker holds.
    fault: str = ""

    @classmethod
    def parse(cls, text: str) -> Requirement:
        """From PEP 508 text. Raises ValueError."""
        check_length(text)
        try:
            parsed = Pep508Requirement(text)
        except (RecursionError, SyntaxError) as error:
            raise ValueError("its marker can't be read") from error
        if not parsed.url:
            check_numbers(text)
        extras = frozenset(map(normalise, parsed.extras))
        return cls(normalise(parsed.name), parsed.specifier, extras, parsed.marker, parsed.url)

    def __str__(self) -> str:
        name = self.name + (f"[{','.join(sorted(self.extras))}]" if self.extras else "")
        if self.url:
            return f"{name} @ {self.url}" if self.name else self.url
        return f"{name}{self.specifier}"

    @property
    def is_pinned(self) -> bool:
        exact = [clause for clause in self.specifier if clause.operator in ("==", "===")]
        return any(not clause.version.endswith("*") for clause in exact)

    def allows(self, version: Version) -> bool:
        return self.specifier.contains(version, prereleases=True)

    def applies(self, device: Device, extra: str = "") -> bool:
        if self.marker is None:
            return True
        environment = {**device.markers, "extra": extra}
        is_wanted = holds(self.marker, environment, self.origin or str(self))
        if is_wanted and self.fault:
            raise InputError(self.fault)
        return is_wanted


def pin_of(name: str, version: Version, sha256: str | None = None) -> Requirement:
    """The requirement for exactly this version, and for one file of it if a hash is given."""
    hashes = frozenset([f"sha256:{sha256}"] if sha256 else [])
    return Requirement(name, SpecifierSet(f"=={version}"), hashes=hashes)


def by_project(requirements: Iterable[Requirement]) -> dict[str, list[Requirement]]:
    return grouped_by(lambda requirement: requirement.name, requirements)


def check_repeats(requirements: Sequence[Requirement]) -> None:
    """Raise ValueError if so many name one project that merging them would take too long."""
    most = limits.REQUIREMENTS_ON_A_PROJECT
    if len(requirements) > most:
        for name, own in by_project(requirements).items():
            if name and len(own) > most:
                raise ValueError(f"{name} is required more often than the limit of {most} times")


def holds(marker: Marker, environment: Mapping[str, str], where: str) -> bool:
    try:
        return marker.evaluate(environment)
    except (ValueError, KeyError) as error:
        raise InputError(f"{where}: the marker `{marker}` can't be evaluated: {error}") from None


@dataclass(frozen=True)
class Request:
    """All that is being asked of one project at this point of a resolve.

    `pinned` and `hashes` ("sha256:…") are the user's own: a dependency's `==` doesn't count.
    """

    name: str
    specifier: SpecifierSet = ANY_VERSION
    pinned: bool = False
    hashes: frozenset[str] = frozenset()
    origin: str = ""

    def allows(self, version: Version) -> bool:
        """Whether the specifier admits the version. Pre-releases are a rule's business."""
        return self.specifier.contains(version, prereleases=True)

    @classmethod
    def of(
        cls, name: str, users: Iterable[Requirement], others: Iterable[SpecifierSet] = ()
    ) -> Request:
        users = list(users)
        specifier = ANY_VERSION
        for bounds in [*(requirement.specifier for requirement in users), *others]:
            if len(bounds):
                specifier = specifier & bounds if len(specifier) else bounds
        hashed = [requirement for requirement in users if requirement.hashes]
        hashes = hashed[0].hashes if hashed else frozenset()
        hashes = hashes.intersection(*(requirement.hashes for requirement in hashed))
        if hashed and not hashes:
            places = " and ".join(requirement.origin for requirement in hashed)
            raise InputError(f"{places} pin {name} to different hashes. Make them agree.")
        return cls(
            name,
            specifier,
            any(requirement.is_pinned for requirement in users),
            hashes,
            hashed[0].origin if hashed else "",
        )


@dataclass(frozen=True)
class Overrides:
    """What the user says in place of the metadata, as uv's overrides and exclusions do.

    The `lines` on a project replace every requirement on it, with its extras and its marker. An
    `excluded` project is required by nothing.
    """

    lines: tuple[Requirement, ...] = ()
    excluded: frozenset[str] = frozenset()
    #: The projects among those that a configuration file or a variable named, and no flag.
    configured: frozenset[str] = frozenset()

    @functools.cached_property
    def names(self) -> frozenset[str]:
        return self.excluded.union(line.name for line in self.lines)

    def __bool__(self) -> bool:
        return bool(self.names)

    def __str__(self) -> str:
        lists = {
            "the override": self.to_record().get("overrides"),
            "the exclusion of": self.excluded,
        }
        return ", ".join(f"{kind} {one}" for kind in lists for one in sorted(lists[kind] or ()))

    def __or__(self, later: Overrides) -> Overrides:
        """Both. Where they name the same project, the `later` holds."""
        own = self.only(self.names - later.names)
        return Overrides(
            own.lines + later.lines,
            own.excluded | later.excluded,
            own.configured | later.configured,
        )

    @staticmethod
    def merged(records: Iterable[Overrides]) -> Overrides:
        return functools.reduce(Overrides.__or__, records, Overrides())

    def only(self, names: Collection[str]) -> Overrides:
        lines = tuple(line for line in self.lines if line.name in names)
        return Overrides(
            lines, self.excluded.intersection(names), self.configured.intersection(names)
        )

    def in_place_of(self, requirement: Requirement, device: Device) -> list[Requirement]:
        """What is required on the device, where this requirement was written."""
        if requirement.name not in self.names:
            return [requirement]
        lines = () if requirement.name in self.excluded else self.lines
        return [
            line._replace(marker=None, origin="")
            for line in lines
            if line.name == requirement.name and line.applies(device)
        ]

    def to_record(self) -> dict[str, list[str]]:
        """The lists that a venv or a lock stores. They have no hash and no login."""
        lines = [
            str(line._replace(url=line.url and split_login(line.url)[0]))
            + (f" ; {line.marker}" if line.marker else "")
            for line in self.lines
        ]
        lists = {"overrides": lines, "excludes": self.excluded, "configured": self.configured}
        return {key: sorted(set(values)) for key, values in lists.items() if values}

    @classmethod
    def from_record(cls, record: Mapping[str, Sequence[str]]) -> Overrides:
        """Raises ValueError for a line that is no requirement."""
        return cls(
            tuple(map(Requirement.parse, record.get("overrides", ()))),
            frozenset(map(normalise, record.get("excludes", ()))),
            frozenset(map(normalise, record.get("configured", ()))),
        )


NO_OVERRIDES = Overrides()

# The file may hold a comment. Any other installer empties it, and so leaves no stale record.
_MARK = "# wheelhook "


class RequestedFile(NamedTuple):
    """A package's REQUESTED file: the extras and bounds that the user named it with.

    `extras` is None if they are unknown, as when another installer wrote the file.
    """

    extras: frozenset[str] | None = None
    specifier: SpecifierSet = ANY_VERSION
    #: The constraints, on any project, that it was installed under.
    constraints: tuple[str, ...] = ()
    #: So are these, which hold for the whole environment.
    overrides: Overrides = NO_OVERRIDES

    @classmethod
    def parse(cls, text: str) -> RequestedFile:
        """From a REQUESTED file. One that can't be read says no more than an empty one."""
        with contextlib.suppress(ValueError, KeyError, TypeError, AttributeError, RecursionError):
            if text.startswith(_MARK) and (data := json.loads(text[len(_MARK) :]))["format"] == 1:
                extras = data["extras"]
                known = None if extras is None else frozenset(map(normalise, extras))
                constraints = tuple(map(str, data.get("constraints", ())))
                specifier = parse_specifier(str(data["specifier"]))
                return cls(known, specifier, constraints, Overrides.from_record(data))
        return cls()

    def to_text(self) -> str:
        if self == RequestedFile():
            return ""
        extras = None if self.extras is None else sorted(self.extras)
        data = {"format": 1, "extras": extras, "specifier": str(self.specifier)}
        if self.constraints:
            data["constraints"] = list(self.constraints)
        return f"{_MARK}{json.dumps(data | self.overrides.to_record())}\n"

    def on(self, name: str) -> Requirement:
        return Requirement(name, self.specifier, self.extras or frozenset())


@dataclass(frozen=True)
class Requirements:
    """The command line's REQ, `-r`, `-c`, `-e`, `--extra` and `--group`."""

    _: KW_ONLY
    packages: Sequence[str] = ()
    files: Sequence[str | os.PathLike[str]] = ()
    constraints: Sequence[str | os.PathLike[str]] = ()
    editables: Sequence[str] = ()
    extras: Sequence[str] = ()
    groups: Sequence[str] = ()

    def __post_init__(self) -> None:
        for field in fields(self):
            object.__setattr__(self, field.name, as_tuple(getattr(self, field.name)))


def as_tuple(value: str | os.PathLike[str] | Iterable[str]) -> tuple[str, ...]:
    """A lone string is one item, not a sequence of letters."""
    return (os.fspath(value),) if isinstance(value, str | os.PathLike) else tuple(value)


def as_requirements(value: Requirements | Iterable[str]) -> Requirements:
    return value if isinstance(value, Requirements) else Requirements(packages=as_tuple(value))


_SHORT_LINE = 500
_ONLY_UNDER_EXTRA = re.compile(
    r""";(?:\s*\([^()]*\)\s*and|(?:(?!\bor\b)[^()])*)\s*extra\s*==\s*['"]([\w.-]+)['"]\s*$"""
)


@functools.lru_cache(maxsize=8192)
def _parsed(line: str) -> Requirement:
    """A line that had to be repaired keeps its text in `origin`, for the warning."""
    line = without_variables(line)
    try:
        return Requirement.parse(line)
    except ValueError:
        return Requirement.parse(repaired_specifiers(line))._replace(origin=line)


def requirements_of(
    metadata: Metadata, device: Device, extra: str = "", overrides: Overrides = NO_OVERRIDES
) -> list[Requirement]:
    """The plain requirements, or those that `extra` adds.

    Raises ValueError for a line that can't be read.
    """
    requirements = []
    for line in dict.fromkeys(metadata.get_all("Requires-Dist")):
        # Most lines belong to extras that nobody asked for, and parsing is the costly part.
        guard = len(line) < _SHORT_LINE and _ONLY_UNDER_EXTRA.search(line)
        if guard and normalise(guard[1]) != extra:
            continue
        try:
            requirement = _parsed(line)
            # An extra that names its own project only stands for other extras.
            if requirement.name in overrides.names and not _is_own(requirement, metadata):
                if extra in _extras_in(requirement.marker):
                    requirements += overrides.in_place_of(requirement, device)
            elif requirement.applies(device, extra) and not (extra and requirement.applies(device)):
                requirements.append(requirement)
        except (ValueError, InputError):
            raise ValueError(f"its requirement {line!r} can't be read") from None
    check_repeats(requirements)
    return requirements


def _is_own(requirement: Requirement, metadata: Metadata) -> bool:
    return requirement.name == normalise(metadata.get("Name") or "")


def _extras_in(marker: Marker | None) -> list[str]:
    """The extras that a line is for, on any device. A plain line is for the extra ""."""
    return list(map(normalise, re.findall(r'extra == "([^"]+)"', str(marker)))) or [""]


def readable_requirements(
    metadata: Metadata, device: Device, extra: str = "", overrides: Overrides = NO_OVERRIDES
) -> list[Requirement]:
    """As `requirements_of`, but empty if a line can't be read."""
    try:
        return requirements_of(metadata, device, extra, overrides)
    except ValueError:
        return []


class SameVersions(str):
    """The name of a replacement that is another build of a project, with the same versions."""


def with_replacements(
    requirements: Iterable[Requirement], replacements: Mapping[str, str], of: str = ""
) -> list[Requirement]:
    """The requirements, with any version of a replacement in place of what it replaces.

    They are those `of` one project, which may require the very project that it replaces.
    """
    result = []
    for requirement in requirements:
        new = replacements.get(requirement.name)
        if new is None or requirement.url:
            result.append(requirement)
        elif new != of:
            bounds = requirement.specifier if isinstance(new, SameVersions) else ANY_VERSION
            result.append(Requirement(str(new), bounds))
    return result


def unmet(
    requirements: Iterable[Requirement], versions: Mapping[str, Version]
) -> list[Requirement]:
    """The requirements that these versions don't satisfy."""
    return [
        requirement
        for requirement in requirements
        if requirement.name not in versions or not requirement.allows(versions[requirement.name])
    ]
