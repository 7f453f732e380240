"""What was asked for, and what may move."""

from __future__ import annotations

import functools
from collections.abc import Collection, Container, Iterable, KeysView, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import NamedTuple

from packaging.version import Version

from wheelhook.model.device import Device
from wheelhook.model.names import parse_version
from wheelhook.model.releases import DistFile
from wheelhook.model.requirements import Requirement, by_project
from wheelhook.model.wheel import Shipped

ALL = ":all:"
#: Debian's and venv's own tools, which nothing removes unless they are named.
SEEDS = frozenset({"pip", "setuptools", "wheel"})


class Preference(NamedTuple):
    """A version, and the hashes of its files, that is chosen as long as it fits."""

    version: Version
    hashes: frozenset[str] = frozenset()


def preferences_of(lines: Iterable[Requirement]) -> dict[str, Preference]:
    """A preference for each line that pins a version."""
    return {
        line.name: Preference(version, line.hashes)
        for line in lines
        if line.is_pinned and (version := parse_version(next(iter(line.specifier)).version))
    }


class Settled(NamedTuple):
    """What the lock that is being renewed has for a project: its version, and apt packages."""

    version: Version
    apt: Container[str]


class LockFacts(NamedTuple):
    """What a lock says beyond its pins. A pinned requirements file says none of it."""

    #: Its files by project, which are used in place of the indexes.
    files: Mapping[str, Sequence[DistFile]] | None = None
    #: Where it has no file that fits, the indexes may be asked for one.
    may_look_elsewhere: bool = False
    #: Pairs of a project and the index that alone may supply it.
    indexes: Sequence[tuple[str, str]] = ()
    #: The projects whose source it permits building.
    builds: Sequence[str] = ()
    #: What a bundle has beside its wheels.
    bytecode: Sequence[Shipped] = ()
    #: It was made for other devices, so a requirement that it leaves unmet is an error.
    is_foreign: bool = False
    #: A last line for an error that says that nothing fits.
    advice: str = ""


@dataclass(frozen=True)
class Goal:
    """What an environment should come to. What may enter is the `Policy`'s business."""

    _: KW_ONLY
    requirements: Sequence[Requirement]
    #: Bounds of this goal's own. The user's constraints are in the policy.
    constraints: Sequence[Requirement] = ()
    preferred: Mapping[str, Preference] = field(default_factory=dict)
    settled: Mapping[str, Settled] = field(default_factory=dict)
    #: By project, wheels in the cache that are tried before any index is asked.
    cached: Mapping[str, Sequence[DistFile]] | None = None
    #: For these projects, the newest version beats the installed one.
    upgrade: Collection[str] = ()
    #: So it does for all the rest, except the system's own packages.
    upgrade_all: bool = False
    #: Projects to choose afresh, or `ALL`.
    reinstall: Collection[str] = ()
    #: The projects that are required only because they are installed, and not by name.
    implied: Collection[str] = ()
    no_deps: bool = False
    #: Whatever else is installed is removed.
    exact: bool = False
    lock: LockFacts | None = None

    @functools.cached_property
    def required(self) -> dict[str, list[Requirement]]:
        return by_project(self.requirements)

    @property
    def names(self) -> KeysView[str]:
        """The projects that are required directly."""
        return self.required.keys()

    def reinstalls(self, name: str) -> bool:
        return name in self.reinstall or ALL in self.reinstall

    def on(self, device: Device) -> Goal:
        """The goal without the lines whose markers leave the device out."""
        requirements = [line for line in self.requirements if line.applies(device)]
        return replace(self, requirements=requirements)
