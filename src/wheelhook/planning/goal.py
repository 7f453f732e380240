"""What was asked for, what may move, and what to remember of that."""

from __future__ import annotations

import functools
from collections.abc import Collection, Container, Iterable, KeysView, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import NamedTuple

from packaging.version import Version

from wheelhook.environment.installed import Distribution
from wheelhook.model.device import Device
from wheelhook.model.names import parse_version
from wheelhook.model.plan import Plan
from wheelhook.model.releases import DistFile
from wheelhook.model.requirements import (
    ANY_VERSION,
    NO_OVERRIDES,
    Overrides,
    Request,
    RequestedFile,
    Requirement,
    by_project,
)
from wheelhook.model.wheel import Shipped

ALL = ":all:"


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


class LockedVersion(NamedTuple):
    """What the lock that is being renewed has for a project: its version, and system packages."""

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
    #: It was resolved for this very device, perhaps with replacements that aren't set here.
    is_complete: bool = False
    #: A last line for an error that says that nothing fits.
    advice: str = ""


@dataclass(frozen=True)
class Goal:
    """What an environment should come to. What may enter is the `Policy`'s business."""

    _: KW_ONLY
    requirements: Sequence[Requirement]
    #: Bounds of this goal's own. The user's constraints are in the policy.
    constraints: Sequence[Requirement] = ()
    #: The user's constraints, to be recorded for later verbs. With None, the earlier record stays.
    constraints_to_keep: tuple[str, ...] | None = None
    #: The overrides that its lock or saved plan was made under. The operation has all that hold.
    made_under: Overrides = NO_OVERRIDES
    #: Of those that hold, the ones to be recorded with the packages that it names.
    overrides_to_keep: Overrides = NO_OVERRIDES
    preferred: Mapping[str, Preference] = field(default_factory=dict)
    #: By project, a file that is chosen already. It is verified, and no other will do.
    files: Mapping[str, DistFile] = field(default_factory=dict)
    #: What the lock that is being renewed has. Nothing is added to it for a version that stays.
    earlier_lock: Mapping[str, LockedVersion] = field(default_factory=dict)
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
    #: The projects that were named, and whose replacements are required in their place.
    replaced: Collection[str] = ()
    no_deps: bool = False
    #: Whatever else is installed is removed.
    exact: bool = False
    lock: LockFacts | None = None
    #: The saved plan that it was made from, whose removals and records are carried out as they are.
    saved_plan: Plan | None = None

    @functools.cached_property
    def required(self) -> dict[str, list[Requirement]]:
        return by_project(self.requirements)

    @property
    def names(self) -> KeysView[str]:
        """The projects that are required directly."""
        return self.required.keys()

    def reinstalls(self, name: str) -> bool:
        return name in self.reinstall or ALL in self.reinstall

    def on(self, device: Device, overrides: Overrides = NO_OVERRIDES) -> Goal:
        """The goal under the overrides, without the lines whose markers leave the device out."""
        requirements = []
        for line in self.requirements:
            lines = [line] if self.saved_plan else overrides.in_place_of(line, device)
            is_locked = (self.lock or line.hashes) and line.applies(device)
            if lines and is_locked and _is_within(line, lines):
                lines = [line]
            requirements += [each for each in lines if each.applies(device)]
        return replace(self, requirements=requirements)


def _is_within(pin: Requirement, overrides: Sequence[Requirement]) -> bool:
    """Whether a locked line is one that these overrides could have led to."""
    pinned = preferences_of([pin]).get(pin.name)
    return not pinned or all(line.allows(pinned.version) for line in overrides)


def request_after(
    goal: Goal, name: str, version: Version, predecessor: Distribution | None, overrides: Overrides
) -> RequestedFile | None:
    """What a package will have been requested with, or None if it is only a dependency.

    `overrides` are all that hold. It records those that it had, and the goal's if that is for it.
    """
    request = _bounds_after(goal, name, version, predecessor)
    if request is None:
        return None
    names = predecessor.overrides.names if predecessor else frozenset()
    if name in goal.names or goal.names <= set(goal.implied):
        names |= goal.overrides_to_keep.names
    own = overrides.only(names)
    # What came from a path or URL stays as it is, and that place may not last.
    lines = tuple(line._replace(url=None) for line in own.lines)
    return request._replace(overrides=Overrides.from_record(replace(own, lines=lines).to_record()))


def _bounds_after(
    goal: Goal, name: str, version: Version, predecessor: Distribution | None
) -> RequestedFile | None:
    """Extras add up. Bounds last until others are given, it is upgraded by name, or they break."""
    before = None
    if predecessor and predecessor.is_requested:
        before = predecessor.request or RequestedFile()
    if before and not before.on(name).allows(version):
        before = before._replace(specifier=ANY_VERSION)
    if name in goal.implied or name not in goal.names:
        return before
    if goal.lock:  # its pins are the lock's, and it doesn't say who wanted what
        return before or RequestedFile()

    lines = [line._replace(hashes=frozenset()) for line in goal.required[name]]
    extras = frozenset(extra for line in lines for extra in line.extras)
    specifier = Request.of(name, lines).specifier
    constraints = goal.constraints_to_keep
    if before is None:
        return RequestedFile(extras, specifier, constraints or ())
    if not (specifier or name in goal.upgrade):
        specifier = before.specifier
    all_extras = None if before.extras is None else before.extras | extras
    constraints = before.constraints if constraints is None else constraints
    return RequestedFile(all_extras, specifier, constraints)


def changed_requests(
    goal: Goal, staying: Mapping[str, Distribution], overrides: Overrides
) -> dict[str, str]:
    """The new REQUESTED text for the packages that stay, but are now wanted in another way."""
    named = set() if goal.lock else goal.names - set(goal.implied)
    changed = {}
    for name, present in staying.items():
        if not (name in named or overrides or present.overrides):
            continue
        request = request_after(goal, name, present.version, present, overrides)
        if request and name not in named and request.overrides == present.overrides:
            continue
        is_ours_to_change = not present.inherited and present.info.endswith(".dist-info")
        if request is not None and request != present.request and is_ours_to_change:
            changed[name] = request.to_text()
    return changed
