"""The project that `lock` and `bundle` take by default, and holding it to its own lock."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, Self

from packaging.version import Version

from wheelhook.formats.inputs import LOCK_NAME, is_toml
from wheelhook.formats.project_table import ProjectTable
from wheelhook.formats.pylock import Lock
from wheelhook.formats.requirements_file import parse_requirement
from wheelhook.formats.uv_workspace import UvTable, with_root
from wheelhook.model.containers import reachable
from wheelhook.model.errors import InputError
from wheelhook.model.names import normalise
from wheelhook.model.requirements import (
    Requirement,
    Requirements,
    readable_requirements,
    with_replacements,
)
from wheelhook.model.urls import is_local, local_path
from wheelhook.model.verdict import Verdict
from wheelhook.planning.draft import Outcome
from wheelhook.planning.goal import Goal, preferences_of
from wheelhook.planning.operation import Operation
from wheelhook.store.text import parse_toml, read_text, table

#: In order of precedence, each with the command that renews it.
_LOCKS = {"uv.lock": "uv lock", "poetry.lock": "poetry lock", LOCK_NAME: "Session.lock()"}


class Project:
    """A project's folder, as a requirement names it."""

    def __init__(self, requirement: Requirement) -> None:
        self.requirement, self.folder = requirement, Path(local_path(requirement.url or ""))
        self.pyproject = path = self.folder / "pyproject.toml"
        text = read_text(path) if path.is_file() else ""
        data = parse_toml(text, str(path))
        self.table, self._uv = ProjectTable(data), with_root(UvTable.of_project(path, text))
        self._poetry = table(data, "tool", "poetry")
        #: Whether the project itself is wanted. uv and Poetry let it say that it is no package.
        self.is_built = False not in (
            self._uv[0].settings.get("package"),
            self._poetry.get("package-mode"),
        )

    @classmethod
    def first_in(cls, asked: Requirements) -> Self | None:
        """The project that is named first. Where nothing is named, that in the current folder."""
        lines = [parse_requirement(text, "") for text in asked.packages[:1]]
        lines += [parse_requirement(text, "", editable=True) for text in asked.editables[:1]]
        is_default = not (lines or asked.files or asked.groups)
        line = parse_requirement(".", "") if is_default else next(iter(lines), None)
        if line and line.url and is_local(line.url) and not (line.marker or "#" in line.url):
            folder = Path(local_path(line.url))
            if any(os.path.isfile(folder / name) for name in ("pyproject.toml", "setup.py")):
                return cls(line)
        if is_default:
            raise InputError(
                "this folder has no pyproject.toml or setup.py. Name a requirement, a project's "
                'folder, or a file as in `files="requirements.txt"`.'
            )
        return None

    def own_lock(self, output: Path) -> Path | None:
        """Its lock, unless that is the very file that is being written."""
        paths = [self._uv[-1].path.with_name("uv.lock"), *(self.folder / name for name in _LOCKS)]
        found = next(filter(os.path.isfile, paths), None)
        if not found or os.path.realpath(found) == os.path.realpath(output):
            return None
        return Path(os.path.relpath(found))

    def with_extras(self, extras: Collection[str]) -> Requirement:
        if ":all:" in extras:
            extras = [*self.table.extras, *table(self._poetry, "extras")]
        return self.requirement._replace(extras=frozenset(map(normalise, extras)))

    def as_asked(self, rest: Requirements) -> Requirements:
        """The requirements with the project among them, under their extras."""
        if not self.is_built:
            return replace(rest, files=[self.pyproject])
        line = self.with_extras(rest.extras)
        text = f"{line.url}[{','.join(sorted(line.extras))}]" if line.extras else str(line.url)
        named: Any = {"editables" if line.editable else "packages": [text]}
        return replace(rest, extras=(), **named)


class Wanted(NamedTuple):
    """The `requirements` to read, and the `project` to add to them, if there is one."""

    requirements: Requirements
    project: Project | None = None
    #: The project's lock, if other requirements keep it from being used.
    unused_lock: Path | None = None


def with_project(asked: Requirements, output: Path) -> Wanted:
    """Put a project's own lock in place of the project, if it is all that was asked for."""
    if not (project := Project.first_in(asked)):
        return Wanted(asked)
    named, lock = [*asked.packages, *asked.editables], project.own_lock(output)
    files = list(map(Path, asked.files))
    if len(files) == 1 and (files[0].name in _LOCKS or files[0].name.startswith("pylock.")):
        lock, files = files[0], []
    if named[1:] or files or (lock and asked.constraints):
        return Wanted(asked, unused_lock=lock)
    extras = [*asked.extras, *sorted(project.requirement.extras)]
    rest = replace(asked, packages=(), editables=(), files=[lock] if lock else (), extras=extras)
    # A requirements file can't hold a folder, which has no hash.
    project.is_built &= bool(named) or is_toml(output)
    return Wanted(rest, project)


class LockedProject(NamedTuple):
    """A project, as `requirement` asks for it, with the lock that has its dependencies."""

    project: Project
    requirement: Requirement
    lock: Lock

    def goal(self, operation: Operation, locked: Goal) -> Goal:
        """The lock's goal with the project in it. Raises if the lock is plainly out of date."""
        assert locked.lock
        name = self.project.table.name
        others = [
            line
            for line in locked.requirements
            if line.name != name and line.url != self.requirement.url
        ]
        versions: dict[str, Version | None] = dict.fromkeys(line.name for line in others)
        versions |= {name: pin.version for name, pin in preferences_of(others).items()}
        needed = self._require(operation, name, self._declared(operation), versions)
        own = [self.requirement] if self.project.is_built else []

        # `check` says whether it is complete, in words that suit a project.
        goal = replace(locked, lock=locked.lock._replace(is_complete=True))
        if not self._may_hold_groups:
            return replace(goal, requirements=[*own, *others])
        return replace(
            goal,
            requirements=[*(own or needed), *(line for line in others if line.url)],
            constraints=[line for line in others if not line.url],
            no_deps=False,
        )

    def _declared(self, operation: Operation) -> list[Requirement]:
        """What its pyproject.toml requires of other projects on the device."""
        texts = self.project.table.requirements(self.requirement.extras)
        lines = [parse_requirement(text, str(self.project.pyproject)) for text in texts]
        others = [line for line in lines if line.name != self.project.table.name]
        return list(
            Goal(requirements=others).on(operation.device, operation.overrides).requirements
        )

    @property
    def _may_hold_groups(self) -> bool:
        """Whether its packages may include a dev group's, with nothing to tell them by."""
        lock = self.lock
        is_mixed = not lock.devices or lock.made_with.get("groups")
        return bool(lock.document and is_mixed and not lock.chosen_groups)

    def check(self, operation: Operation, outcome: Outcome, locked: Collection[str]) -> None:
        """Compare what the wheels really require with the packages that are `locked`."""
        wheels, packages = outcome.wheels, outcome.plan.packages
        own = [one.name for one in packages if one.file.url == self.requirement.url]
        name = own[0] if own else self.project.table.name
        versions = {one.name: one.version for one in packages if one.name in {name, *locked}}

        def follow(owner: str, extra: str) -> list[tuple[str, str]]:
            metadata = wheels[owner].metadata
            lines = readable_requirements(metadata, operation.device, extra, operation.overrides)
            met = self._require(operation, owner, lines, versions)
            return [(line.name, extra) for line in met for extra in ("", *line.extras)]

        roots = [self.requirement._replace(name=name)]
        if not own:
            roots = self._require(operation, name, self._declared(operation), versions)
        starts = [(root.name, extra) for root in roots for extra in ("", *root.extras)]
        spare = sorted(wheels.keys() - set(reachable(starts, follow)))
        if spare and roots and not self.lock.chosen_groups:
            message = (
                f"{self.lock.path} has {', '.join(spare)}, which {name} doesn't require. "
                f"If it is out of date, {self._cure}"
            )
            if self.lock.devices:  # wheelhook may have added them, for an undeclared import
                operation.reporter.tell(Verdict.note("lock", message))
            else:
                operation.reporter.warn("lock", message)

    def _require(
        self,
        operation: Operation,
        owner: str,
        lines: Iterable[Requirement],
        versions: Mapping[str, Version | None],
    ) -> list[Requirement]:
        """Raise unless the lock meets the requirements. Returns those that it has a package for."""
        pairs = operation.replacements.in_force({}, versions)
        pairs = {old: new for old, new in pairs.items() if old not in versions}
        needed = with_replacements(lines, pairs, owner)
        for line in needed:
            version = versions.get(line.name)
            is_met = line.name in versions and (version is None or line.allows(version))
            if not is_met:
                raise InputError(
                    f"{self.lock.path} is out of date: {owner} requires {line}, and it has "
                    f"{version or 'none'} for {operation.device.name}. To renew it, {self._cure}."
                )
        return [line for line in needed if line.name in versions]

    @property
    def _cure(self) -> str:
        return f"run `{_LOCKS.get(self.lock.path.name, _LOCKS[LOCK_NAME])}`"
