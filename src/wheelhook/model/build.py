"""A source build as plugins see it, how it failed, and what would cure that."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import NamedTuple, Protocol

from packaging.version import Version

from wheelhook.model.device import Device
from wheelhook.model.recipe import Recipe

#: The C and C++ compilers, by Debian's name for them.
COMPILERS = "build-essential"
#: Matches a line of a log that only passes on the failure of another program.
COMMAND_FAILED = r"\b[Cc]ommand .{1,200} failed with exit|returned non-zero exit status"


class Root(Protocol):
    """A throw-away copy of the device's Debian release, in which a build for it runs."""

    #: The GNU names of the device's architecture and of this machine's, as in "aarch64-linux-gnu".
    triplet: str
    native_triplet: str
    #: The board's CPU as GCC's -mcpu names it, or "" if only its architecture is known.
    cpu: str
    #: The newest release of Debian, or "" if that is the device's own.
    later_release: str

    def install(self, packages: Collection[str]) -> None:
        """Add Debian packages of the device's architecture. Raises NoFitError if it can't."""

    def install_tools(self, packages: Collection[str]) -> None:
        """Add Debian packages of this machine's architecture, whose programs run at full speed."""

    def install_later(self, folder: str, tools: Collection[str], packages: Collection[str]) -> None:
        """Unpack tools and packages of `later_release` under a folder, apart from the root's."""

    def has(self, path: str) -> bool:
        """Whether it has a file, such as "/usr/bin/make"."""

    def write(self, path: str, text: str, *, executable: bool = False) -> None:
        """Add or replace a file."""

    def link(self, path: str, target: str) -> None:
        """Add or replace a symbolic link."""

    def cache(self, name: str) -> Path:
        """A folder that outlasts the build. It has the same path inside, where it is read-only."""

    def run(
        self,
        arguments: Sequence[str],
        *,
        variables: Mapping[str, str] | None = None,
        writable: Sequence[Path] = (),
        network: bool = False,
    ) -> None:
        """Run a command in `Build.work`, with its output in the build's log.

        It may write to the build's folders and to `writable`. A failure fails the build.
        """


class Build(Protocol):
    """One attempt to build a project. Every attempt starts from freshly unpacked source."""

    #: The project's normalised name, or "" if nothing says it before the build.
    name: str
    #: The unpacked source, and an empty folder for anything else that the build needs.
    project: Path
    work: Path
    device: Device
    #: All the recipes for it, with the remedies so far.
    recipe: Recipe
    #: The build requirements in its pyproject.toml.
    requirements: Sequence[str]
    #: Whether its source has any C, C++, Cython, Fortran or Rust.
    is_compiled: bool
    #: Where it runs, or None if that is this machine.
    root: Root | None

    def jobs(self, bytes_each: int) -> int:
        """How many jobs of this size the machine's cores and free memory allow at once."""

    def package_with(self, patterns: Sequence[str]) -> str | None:
        """The system package that has a file, if the build lacks it and may be given it.

        A pattern is a regular expression for a path below / or /usr, with TRIPLET for the device's.
        """

    def report(self, message: str) -> None:
        """Tell the user of a step that may take minutes."""


class BuildFailure(NamedTuple):
    """How an attempt failed."""

    #: The end of its output, the few lines of that which matter, and the one that ended the build.
    log: str
    excerpt: str
    cause: str
    #: When the source was released, if that is known.
    released: datetime | None
    #: The build requirements that were installed.
    tools: Mapping[str, Version]
    #: Gives the date of each of a tool's versions that the build could use.
    dates_of: Callable[[str], Mapping[Version, datetime]]


class Remedy(NamedTuple):
    """A change that may cure a failed build. Make one with the class methods."""

    message: str
    recipe: Recipe | None = None
    is_guess: bool = False
    is_older_version: bool = False

    @classmethod
    def cure(cls, message: str, recipe: Recipe) -> Remedy:
        """Add `recipe` for every later attempt. `message` completes "Trying again with …"."""
        return cls(message, recipe)

    @classmethod
    def guess(cls, message: str, recipe: Recipe) -> Remedy:
        """As `cure`, but tried only when no cure is left, and dropped for the next guess."""
        return cls(message, recipe, is_guess=True)

    @classmethod
    def older_version(cls, message: str) -> Remedy:
        """Go back to the newest version that builds. `message` says what this one needs."""
        return cls(message, is_older_version=True)

    @classmethod
    def advice(cls, message: str) -> Remedy:
        """Tell the user what to do, if nothing helps."""
        return cls(message)
