"""What sources list: releases and their files."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, NamedTuple

from packaging.version import Version

from wheelhook.model.containers import settle
from wheelhook.model.names import FileName, is_hash, is_sha256, parse_filename
from wheelhook.model.urls import index_above, is_pypi, is_web


class Role(enum.Enum):
    """How a source's answer combines with the others'."""

    EXCLUSIVE = "exclusive"  # a name that it has comes from it alone
    PREFERRED = "preferred"  # the main source supplies only the older versions that it lacks
    MAIN = "main"
    SUPPLEMENT = "supplement"  # merged with the main source, and ranked after it
    ADDITIVE = "additive"  # adds files, whichever source has the name


@dataclass(frozen=True)
class DistFile:
    """One wheel or sdist. Its project, version and tags are read from `filename`."""

    filename: str
    url: str
    sha256: str | None = None
    size: int | None = None
    requires_python: str | None = None
    upload_time: datetime | None = None
    yanked: bool = False
    has_metadata: bool = False
    builder_abi: str | None = None
    apt: tuple[str, ...] = ()
    likely_needs: tuple[str, ...] = ()
    source: str = ""
    role: Role = Role.MAIN
    #: A hash of another kind that its source lists, such as "sha512:…". It is checked too.
    other_hash: str = ""
    #: The whole address of the index, folder or page that listed it, if that is known.
    index: str = field(default="", compare=False, kw_only=True)
    #: Only the builder sets it, so no listing and no lock can.
    _is_built: bool = field(default=False, repr=False, kw_only=True)
    _parsed: FileName = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        if not (parsed := parse_filename(self.filename)):
            raise ValueError(f"{self.filename!r} is not the name of a wheel or an sdist")
        if self.sha256 is not None and not is_sha256(self.sha256):
            raise ValueError(f"the SHA-256 of {self.filename} is not 64 lower-case hex digits")
        if self.other_hash and not is_hash(self.other_hash):
            raise ValueError(f"the hash of {self.filename} is not an algorithm and its hex digits")
        settle(self, _parsed=parsed, apt=tuple(self.apt), likely_needs=tuple(self.likely_needs))

    @property
    def name(self) -> str:
        return self._parsed.project

    @property
    def version(self) -> Version:
        return self._parsed.version

    @property
    def build_tag(self) -> str:
        return self._parsed.build

    @property
    def platforms(self) -> tuple[str, ...]:
        return self._parsed.platforms

    @property
    def python_tags(self) -> list[tuple[str, str]]:
        """Its (python, abi) tag pairs."""
        return [(python, abi) for python in self._parsed.pythons for abi in self._parsed.abis]

    @property
    def is_wheel(self) -> bool:
        return bool(self._parsed.platforms)

    @property
    def is_native(self) -> bool:
        return self.is_wheel and "any" not in self._parsed.platforms

    @property
    def is_built(self) -> bool:
        """Whether wheelhook made this wheel itself, from an sdist that the rules had accepted.

        What comes from a path or a URL is not, since no rule has seen its source code.
        """
        return self._is_built


@dataclass(frozen=True)
class Release:
    """One version. `skip_reason` and `unbuilt` say why piwheels has no file for it."""

    version: Version
    files: Sequence[DistFile] = ()
    yanked: bool = False
    yank_reason: str = ""
    released: datetime | None = None
    skip_reason: str = ""
    unbuilt: bool = False
    #: What an index says of the whole project, such as that it is archived.
    notice: str = ""

    def __post_init__(self) -> None:
        if type(self.files) is not LazyFiles:
            settle(self, files=tuple(self.files))


class LazyFiles(Sequence[DistFile]):
    """Files that are parsed when first used: a resolver reaches few of a project's versions."""

    __slots__ = ("_files", "_make", "_rows")

    def __init__(self, make: Callable[[Any], DistFile], rows: Sequence[Any]) -> None:
        self._make, self._rows = make, rows
        self._files: tuple[DistFile, ...] | None = None

    def _parsed(self) -> tuple[DistFile, ...]:
        if self._files is None:
            self._files = tuple(map(self._make, self._rows))
        return self._files

    def __getitem__(self, index: Any) -> Any:
        return self._parsed()[index]

    def __iter__(self) -> Iterator[DistFile]:
        return iter(self._parsed())

    def __len__(self) -> int:
        return len(self._rows)


class Source:
    """Somewhere that lists releases. Subclass it, set `name` and `role`, and write `releases`."""

    name: str = "unnamed"
    role: Role = Role.ADDITIVE
    #: Where it is, with no login. A package that it supplies is looked up there ever after.
    address: str = ""
    #: Ask it only when the other sources have no accepted file for the version at hand.
    on_demand: bool = False
    #: If it can't be reached, warn and go on for as long as that holds no version back.
    optional: bool = False
    #: What to tell the user when an optional source is needed after all.
    outage_hint: str = ""
    #: Names what it lists, if that is the same for every device. A lock then asks it only once.
    identity: str = ""

    def releases(self, project: str) -> Iterable[Release] | None:
        """The releases of `project` (a normalised name), or None if it has no such project.

        Raise `SourceError` on failure: None must only ever mean "not there".
        """
        raise NotImplementedError

    def releases_patiently(self, project: str) -> Iterable[Release] | None:
        """As `releases`, for an optional source whose answer has turned out to matter."""
        return self.releases(project)

    def links_page(self, project: str) -> str | None:
        """A page of links to the project's files, if pip and uv need one to find them.

        A hashed requirements file names it with `--find-links`.
        """
        return None


#: The source of a file that was named by its path or URL.
DIRECT = "direct"
# These say that nothing private was involved, or that nothing is known.
_PUBLIC_NAMES = ("", "PyPI", "piwheels", "PyTorch", "the lock")


class Home(NamedTuple):
    """The source that a package came from, where alone it is looked up again.

    Earlier releases recorded only its `name`. The address is then at best a `guess`.
    """

    name: str
    address: str = ""
    role: Role = Role.MAIN
    guess: str = ""

    @classmethod
    def of(cls, file: DistFile) -> Home:
        guess = "" if file.index else index_above(file.url, file.name) or ""
        return cls(file.source, file.index, file.role, guess)

    @property
    def is_public(self) -> bool:
        return is_pypi(self.address) if self.address else self.name in _PUBLIC_NAMES

    def __str__(self) -> str:
        return self.address if is_web(self.address) else self.name


def parse_time(text: str | None) -> datetime | None:
    """An ISO 8601 time, in UTC unless it says otherwise. None if it can't be read."""
    try:
        parsed = datetime.fromisoformat(text or "")
        return parsed.astimezone(UTC) if parsed.tzinfo else parsed.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        return None
