"""Finds the ways out of a plan that has stopped. Each is tried by resolving, before it is named."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from packaging.version import Version

from wheelhook.devices.standalone import can_get_python
from wheelhook.formats.settings import merge, own_choice
from wheelhook.model.device import Device
from wheelhook.model.errors import BlockedError, Blocker, NoFitError, WayOut, WheelhookError
from wheelhook.model.events import Reporter
from wheelhook.model.requirements import Request, Requirement
from wheelhook.planning.finder import Finder, matching
from wheelhook.planning.goal import Goal
from wheelhook.planning.operation import Operation

Options = Sequence[tuple[str, str]]

# The minor versions of Python to look at, from the device's, and how many of them to resolve for.
_PYTHON_STEPS = (-1, 1, -2, 2, -3, 3, -4)
_MOST_PYTHONS = 2
_ANY = Version("0")


class Adviser:
    """Adds ways out to an error. `resolve` raises if the goal has no solution in an operation."""

    def __init__(
        self,
        error: NoFitError,
        goal: Goal,
        operation: Operation,
        finder: Finder,
        resolve: Callable[[Operation], object],
    ) -> None:
        self._error, self._goal, self._resolve = error, goal, resolve
        self._operation, self._finder = replace(operation, reporter=Reporter()), finder
        # A tool that a build lacks is no part of the goal.
        kinds = {blocker.kind for blocker in error.blockers}
        self._blockers = [
            blocker
            for blocker in error.blockers
            if blocker.name
            and not ("build-failed" in kinds and blocker.required_by and not blocker.version)
        ]

    def ways_out(self) -> tuple[WayOut, ...]:
        """The error's own ways and ours, best first."""
        own = self._error.ways_out
        kinds = {blocker.kind for blocker in self._blockers}
        # A lock's projects and versions are settled.
        frozen = self._frozen_lines() if kinds <= {"no-such-project", "no-such-version"} else {}
        if frozen.keys() & {blocker.name for blocker in self._blockers}:  # name them all at once
            self._blockers = [Blocker(name, None, kind="no-such-version") for name in frozen]
        others = [] if self._goal.lock else [*self._other_projects()]
        if kinds <= {"broken", "conflict", "needs-gpu"}:
            return (*others, *own)
        ways = [*others, *self._other_python()]
        ways += [] if self._goal.lock else self._newer_versions()
        # A failed build's own way out is the cure for that very failure.
        ways = [*own, *ways] if kinds == {"build-failed"} else [*ways, *own]
        ways += self._system_packages()
        ways += [] if self._goal.lock else self._leaving_out(frozen)
        # Mere words come after what can be run, but for a guess at the name.
        ways.sort(key=lambda way: not (way.options or way.command or way in others))
        return tuple(ways)

    def _tried(
        self, reason: str, options: Options, operation: Operation | None = None
    ) -> Iterator[WayOut]:
        """The way out with these options, if it resolves, and with any builds that it needs."""
        operation = operation or self._with(options)
        try:
            self._resolve(operation)
        except BlockedError as error:
            is_cured = not set(error.builds) & {blocker.name for blocker in self._cured_by(options)}
            for way in error.ways_out[:1] if is_cured else ():
                if way.options:
                    yield WayOut(reason, (*options, *way.options), way.apt)
        except WheelhookError:
            pass
        else:
            yield WayOut(reason, tuple(options))

    def _cured_by(self, options: Options) -> list[Blocker]:
        """The blockers that these options are meant to get past without a build."""
        return [
            blocker
            for blocker in self._blockers
            if any(value.partition("=")[0] == blocker.name for _, value in options)
            or (options[0][0] == "python" and self._is_outdated(blocker))
        ]

    def _with(self, options: Options) -> Operation:
        settings = self._operation.settings
        for name, value in options:
            more = getattr(merge([own_choice(name, value, name)]), name)
            change: Any = {name: (*getattr(settings, name), *more)}
            settings = replace(settings, **change)
        return replace(self._operation, settings=settings)

    def _users(self, name: str) -> list[Requirement]:
        lines = [*self._goal.requirements, *self._operation.policy.constraints]
        return [line for line in lines if line.name == name]

    def _wanted(self, blocker: Blocker) -> Version | None:
        """The version that it would have been, as far as that is known."""
        if blocker.version or any(line.url for line in self._users(blocker.name)):
            return blocker.version
        request = Request.of(blocker.name, self._users(blocker.name))
        return next(matching(self._finder.project(blocker.name).versions, request.specifier), None)

    def _wheels(self, name: str, finder: Finder | None = None) -> Iterator[Version]:
        """The versions that have a wheel for the device, newest first."""
        with contextlib.suppress(WheelhookError):
            choices = (finder or self._finder).choices(Request(name))
            yield from (choice.file.version for choice in choices if choice.file.is_wheel)

    def _next_with_a_wheel(self, blocker: Blocker) -> Version | None:
        if not (wanted := self._wanted(blocker)):
            return None
        newer = itertools.takewhile(lambda version: version > wanted, self._wheels(blocker.name))
        return min(newer, default=None)

    def _is_outdated(self, blocker: Blocker) -> bool:
        """Whether a build is not the plain answer, as it is for source that never had a wheel here.

        If later versions have one, this is older than the device's Python, and may well not build.
        """
        return blocker.kind != "needs-build" or bool(self._next_with_a_wheel(blocker))

    # The kinds of way

    def _other_projects(self) -> Iterator[WayOut]:
        """A project's successor, or the one that has a module of this name."""
        pairs, reasons = [], []
        for blocker in self._blockers:
            name = blocker.name
            if new := self._operation.recipe(name, blocker.version or _ANY).instead:
                reasons.append(f"use {new} in place of {name}")
            elif not (blocker.required_by or any(self._wheels(name))):
                projects = self._operation.system.projects_with(name)
                if projects and name not in projects:
                    new = projects[0]
                    reasons.append(f"install {new}, which is imported under that name")
            if new:
                pairs.append(("replace", f"{name}={new}"))
        if pairs:
            reason = f"To {' and '.join(reasons)}"
            is_missing = all(blocker.kind.startswith("no-such") for blocker in self._blockers)
            ways = list(self._tried(reason, pairs))
            # The right name is worth knowing even where no index at hand has it.
            yield from ways or [WayOut(f"You may want to {' and '.join(reasons)}.")] * is_missing

    def _newer_versions(self) -> Iterator[WayOut]:
        nearest = {blocker.name: self._next_with_a_wheel(blocker) for blocker in self._blockers}
        pins = {name: version for name, version in nearest.items() if version}
        if pins and not self._operation.policy.checks_hashes:
            named = " and ".join(f"{name} {version}" for name, version in pins.items())
            nearest_ones = "versions that have wheels" if len(pins) > 1 else "version with a wheel"
            options = [("override", f"{name}=={version}") for name, version in pins.items()]
            yield from self._tried(f"To take {named}, the nearest {nearest_ones}", options)

    def _other_python(self) -> Iterator[WayOut]:
        """The nearest Python that has wheels of the very versions that were wanted."""
        device = self._operation.device
        outdated = filter(self._is_outdated, self._blockers)
        wanted = {blocker.name: self._wanted(blocker) for blocker in outdated}
        if any(one and one in self._wheels(name) for name, one in wanted.items()):
            return  # its contents were at fault, and not its tags

        def has_wheels(other: Device) -> bool:
            finder = self._finder.for_device(other)
            return all(one and one in self._wheels(name, finder) for name, one in wanted.items())

        # A late release of each, since a project may need more than the first.
        pythons = (Version(f"3.{device.python.minor + step}.99") for step in _PYTHON_STEPS)
        fitting = filter(has_wheels, map(device.with_python, pythons)) if wanted else ()
        for other in itertools.islice(fitting, _MOST_PYTHONS):
            minor, operation = other.python_minor, self._operation.for_device(other)
            reason = f"Python {minor} has wheels of {' and '.join(wanted)} as asked for"
            for way in self._tried(reason, [("python", minor)], operation):
                words = WayOut(f"{reason}, but wheelhook can't get that for this device.")
                yield way if can_get_python(device, minor) else words
                return

    def _system_packages(self) -> Iterator[WayOut]:
        """The system's own packages, where they satisfy the user or no version has a wheel."""
        system, packages, others = self._operation.system, [], []
        for blocker in self._blockers if system.name and system.has_own_python else ():
            recipe = self._operation.recipe(blocker.name, blocker.version or _ANY)
            request = Request.of(blocker.name, self._users(blocker.name))
            if not recipe.debian_version or request.hashes or blocker.kind == "broken":
                continue
            if request.allows(recipe.debian_version):
                packages.append(recipe.debian_package)
            elif request.pinned and not any(self._wheels(blocker.name)):
                packages.append(recipe.debian_package)
                others.append(f", and let {blocker.name} be {recipe.debian_version}")
        if packages:
            which = "" if len(packages) == len(self._blockers) else " for some"
            reason = f"To use {system.name}'s{which}, in a venv made with --system-site-packages"
            command = system.install_command(list(dict.fromkeys(packages)))
            yield WayOut(reason + "".join(others), command=command)

    def _frozen_lines(self) -> dict[str, str]:
        """By project, the place of each pinned line that names what only a system can have."""
        return {
            line.name: line.origin
            for line in self._goal.requirements
            if line.is_pinned and line.origin
            if not any(map(line.allows, self._finder.project(line.name).versions))
            if not any(self._wheels(line.name))
        }

    def _leaving_out(self, frozen: Mapping[str, str]) -> Iterator[WayOut]:
        """A dependency that has no file for the device, or the lines that no index knows."""
        names = [
            each.name for each in self._blockers if each.kind == "rejected" and each.required_by
        ]
        reason = f"To go without {' and '.join(names)}, which works only if that is never used"
        if frozen:
            names = list(frozen)
            places = ", ".join(f"{name} ({origin})" for name, origin in frozen.items())
            reason = (
                f"`pip freeze` also lists the system's own packages. If it wrote {places}, "
                f"delete {'those lines' if names[1:] else 'that line'}. To go without, this time"
            )
        if names:
            yield from self._tried(reason, [("exclude", name) for name in names])
