"""Reads what a verb was asked for, once, and derives the policy that goes with it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from wheelhook.formats import uv_config
from wheelhook.formats.inputs import read_inputs
from wheelhook.formats.pylock import entries_for, pins_of
from wheelhook.formats.requirements_file import (
    Inputs,
    RequirementsReader,
    parse_hash,
    parse_requirement,
)
from wheelhook.model.device import Device
from wheelhook.model.errors import InputError, NoFitError
from wheelhook.model.names import project_in
from wheelhook.model.policy import Policy
from wheelhook.model.requirements import Overrides, Requirement, Requirements
from wheelhook.model.settings import Choice, Settings
from wheelhook.store.pages import Pages
from wheelhook.store.text import decode

if TYPE_CHECKING:
    from wheelhook.api.project import LockedProject
    from wheelhook.formats.lock_text import EarlierLock
    from wheelhook.formats.pylock import Lock
    from wheelhook.model.pythons import StandalonePython


class Asked(NamedTuple):
    """What a verb was asked for: the lines of `inputs`, or else a `lock`.

    `configured` has the constraints that the settings name, which hold for every verb.
    """

    inputs: Inputs
    lock: Lock | None
    configured: Inputs
    #: Whether any file was named that holds constraints, or could.
    names_files: bool = False
    #: What a lock that is made from it must record. See `Lock.made_with`.
    made_with: Mapping[str, Sequence[str]] = {}
    #: The project that is wanted together with its `lock`.
    project: LockedProject | None = None
    #: The lock of a project that is named, if other requirements keep it from being used.
    unused_lock: Path | None = None
    #: The Pythons that a bundle must carry.
    pythons: Sequence[StandalonePython] = ()

    def constraints_to_keep(self, device: Device) -> tuple[str, ...] | None:
        """Its own constraints, for later verbs. None if it has no say, so earlier ones stay."""
        if not (self.names_files or self.inputs.constraints):
            return None
        lines = [
            line for line in self.inputs.constraints if line.specifier and line.applies(device)
        ]
        return tuple(f"{line.name}{line.specifier}" for line in lines)

    @property
    def made_under(self) -> Overrides:
        """The overrides that its lock, of either kind, was made under."""
        return self.lock.overrides if self.lock else self.inputs.overrides

    @property
    def choices(self) -> list[Choice]:
        """The settings that its files hold."""
        return [*self.inputs.choices, *self.configured.choices]


class InputReader:
    """Reads requirements and their files, which may be on the web, under a session's settings."""

    def __init__(self, settings: Settings, pages: Pages) -> None:
        self._settings, self._pages = settings, pages

    def read(
        self, requirements: Requirements, *, strict: bool = True, folder: Path | None = None
    ) -> Asked:
        inputs, lock = read_inputs(requirements, (), self._read_url, strict=strict, folder=folder)
        if lock and (project := lock.path.with_name("pyproject.toml")).is_file():
            inputs.choices += uv_config.choices_for_lock(project)
        if lock and (pairs := lock.made_with.get("replace")):
            inputs.choices.append(Choice("replace", list(pairs), str(lock.path)))
        configured = self._constraints(self._settings.constraint, strict=strict)
        names_files = bool(requirements.files or requirements.constraints)
        asked = Asked(inputs, lock, configured, names_files)
        opposites = "require_hashes", "no_require_hashes"
        if strict and all(self._is_set(switch, asked) for switch in opposites):
            raise InputError("`require_hashes` and `no_require_hashes` are both set. Drop one.")
        return asked

    def read_to_renew(self, requirements: Requirements, earlier: EarlierLock) -> Asked:
        """As `read`, with an earlier lock's sources, extras, groups and constraints.

        Naming an extra or a group replaces those, and ":none:" clears them. Naming a file of
        constraints replaces those. A project comes with its own lock, and is the default.
        """
        from wheelhook.api.project import LockedProject, with_project

        requirements, project, unused_lock = with_project(requirements, earlier.path)
        before, extras, groups = earlier.made_with, requirements.extras, requirements.groups
        if not (extras or groups):
            has_project = project or any(
                str(file).lower().endswith((".toml", ".lock")) for file in requirements.files
            )
            extras = before.get("extras", ()) if has_project else ()
            groups = before.get("groups", ())
        extras, groups = (
            [name for name in names if name != ":none:"] for names in (extras, groups)
        )
        requirements = replace(requirements, extras=extras, groups=groups)
        if project and not requirements.files:
            requirements = project.as_asked(requirements)
        asked = self.read(requirements, folder=project.folder if project else None)
        if project and (lock := asked.lock):
            if lock.document and not lock.extras:  # it can't choose, so it must have them all
                extras = extras or lock.made_with.get("extras", ())
                lock = lock._replace(chosen_extras=())
            locked = LockedProject(project, project.with_extras(extras), lock)
            asked = asked._replace(lock=lock, project=locked)

        if requirements.constraints:
            lines = [line for line in asked.inputs.constraints if line.specifier]
            constraints = [
                f"{line.name}{line.specifier}" + (f"; {line.marker}" if line.marker else "")
                for line in lines
            ]
        else:
            constraints = [] if asked.lock else list(before.get("constraints", ()))
            origin = f"{earlier.path} was made under that"
            asked.inputs.constraints += [parse_requirement(line, origin) for line in constraints]
        asked.inputs.choices[:0] = earlier.sources(self._settings)
        made_with = {"extras": extras, "groups": groups, "constraints": constraints}
        return asked._replace(made_with=made_with, unused_lock=unused_lock)

    def _constraints(self, files: Iterable[str], *, strict: bool = True) -> Inputs:
        return read_inputs(Requirements(), files, self._read_url, strict=strict)[0]

    def _read_url(self, url: str) -> str:
        text: str | None = self._pages.read(url, lambda page: decode(page.body, url), is_users=True)
        if text is None:
            raise InputError(f"{url} does not exist (HTTP 404). Check the address.")
        return text

    def overrides(self, typed: Settings) -> Overrides:
        """Those in files and in uv's settings. `typed` are the flags and keywords alone."""
        settings = self._settings
        lines = list(_of_uv(settings.override_dependencies, "override-dependencies"))
        excluded = set(settings.exclude_dependencies)
        configured = {*excluded, *(line.name for line in lines), *settings.exclude}
        configured.update(map(project_in, settings.override))
        named = {*typed.exclude, *map(project_in, typed.override)}
        for file in dict.fromkeys([*settings.overrides, *settings.excludes]):
            own = self._named_lines(file)
            lines += own if file in settings.overrides else ()
            excluded.update(line.name for line in own if file in settings.excludes)
            is_typed = file in (*typed.overrides, *typed.excludes)
            (named if is_typed else configured).update(line.name for line in own)
        only_configured = frozenset(filter(None, configured - named))
        return Overrides(tuple(dict.fromkeys(lines)), frozenset(excluded), only_configured)

    def _named_lines(self, file: str) -> list[Requirement]:
        inputs = Inputs()
        RequirementsReader(inputs, self._read_url).read(file)
        for choice in inputs.choices if not self._settings.uv_command else ():
            if choice.key != "warning":
                raise InputError(
                    f"{choice.origin}: an option has no effect in a file of overrides or "
                    "exclusions. Move it to your requirements."
                )
        for line in inputs.requirements:
            if not line.name:
                raise InputError(f"{line.origin}: this needs a name. Write it as `NAME @ PLACE`.")
        return inputs.requirements

    def policy(self, asked: Asked | None, device: Device, overrides: Overrides) -> Policy:
        """The hashes and constraints that hold on a device. With no inputs, the settings' do."""
        asked = asked or self.read(Requirements())
        inputs, lock, configured = asked.inputs, asked.lock, asked.configured
        for origin, versions in inputs.pythons.items():
            if not versions.contains(device.python, prereleases=True):
                raise NoFitError(
                    f"{origin}: it needs Python {versions}, and {device.name} has {device.python}. "
                    "Name another Python with `python`."
                )
        constraints = [*configured.constraints, *inputs.constraints]
        is_required = self._is_set("require_hashes", asked)
        if lock:
            pins = pins_of(entries_for(lock, device))
        else:
            hashed = [line for line in overrides.lines if line.hashes]
            names = {line.name for line in hashed}
            lines = [*(line for line in inputs.requirements if line.name not in names), *hashed]
            pins = [line for line in lines if line.applies(device)]
            # As in pip, one hash calls for all of them.
            if not self._is_set("no_require_hashes", asked):
                is_required |= any(line.hashes for line in [*lines, *constraints])
        constraints += _of_uv(self._settings.constraint_dependencies, "constraint-dependencies")
        return Policy(
            pins,
            [line for line in constraints if line.applies(device)],
            is_required,
            build_constraints=[line for line in self._build_constraints() if line.applies(device)],
        )

    def _is_set(self, switch: str, asked: Asked) -> bool:
        """Whether the settings, or one of the files, turn a switch on."""
        in_files = any(choice.key == switch for choice in asked.choices)
        return in_files or getattr(self._settings, switch)

    def _build_constraints(self) -> list[Requirement]:
        in_files = self._constraints(self._settings.build_constraint).constraints
        lines = self._settings.build_constraint_dependencies
        return [*in_files, *_of_uv(lines, "build-constraint-dependencies")]


def _of_uv(lines: Iterable[Sequence[str]], key: str) -> Iterator[Requirement]:
    """The lines that one of uv's settings lists, each a requirement and then any hashes."""
    for text, *hashes in lines:
        try:
            checked = frozenset(map(parse_hash, hashes))
        except ValueError as error:
            raise InputError(f"uv's {key}: {error}. Correct the hash of {text}.") from None
        yield parse_requirement(text, f"uv's {key}")._replace(hashes=checked)
