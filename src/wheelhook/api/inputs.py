"""Reads what a verb was asked for, once, and derives the policy that goes with it."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

from wheelhook.formats import uv_config
from wheelhook.formats.inputs import read_inputs
from wheelhook.formats.pylock import entries_for, pins_of
from wheelhook.formats.requirements_file import Inputs, parse_requirement
from wheelhook.model.device import Device
from wheelhook.model.errors import InputError, NoFitError
from wheelhook.model.policy import Policy
from wheelhook.model.requirements import Requirement, Requirements
from wheelhook.model.settings import Choice, Settings
from wheelhook.store.pages import Pages
from wheelhook.store.text import decode

if TYPE_CHECKING:
    from wheelhook.formats.pylock import Lock


class Asked(NamedTuple):
    """What a verb was asked for: the lines of `inputs`, or else a `lock`.

    `configured` has the constraints that the settings name, which hold for every verb.
    """

    inputs: Inputs
    lock: Lock | None
    configured: Inputs

    @property
    def choices(self) -> list[Choice]:
        """The settings that its files hold."""
        return [*self.inputs.choices, *self.configured.choices]


class InputReader:
    """Reads requirements and their files, which may be on the web, under a session's settings."""

    def __init__(self, settings: Settings, pages: Pages) -> None:
        self._settings, self._pages = settings, pages

    def read(self, requirements: Requirements, *, strict: bool = True) -> Asked:
        inputs, lock = read_inputs(requirements, (), self._read_url, strict=strict)
        # uv's variables may hold logins for the indexes that the lock's own project names.
        if lock and (project := lock.path.with_name("pyproject.toml")).is_file():
            inputs.choices += uv_config.login_choices(project)
        return Asked(inputs, lock, self._constraints(self._settings.constraint, strict=strict))

    def _constraints(self, files: Iterable[str], *, strict: bool = True) -> Inputs:
        return read_inputs(Requirements(), files, self._read_url, strict=strict)[0]

    def _read_url(self, url: str) -> str:
        text: str | None = self._pages.read(url, lambda page: decode(page.body, url), is_users=True)
        if text is None:
            raise InputError(f"{url} does not exist (HTTP 404). Check the address.")
        return text

    def policy(self, asked: Asked | None, device: Device) -> Policy:
        """The hashes and constraints that hold on a device. With no inputs, the settings' do."""
        asked = asked or self.read(Requirements())
        inputs, lock, configured = asked
        for origin, versions in inputs.pythons.items():
            if not versions.contains(device.python, prereleases=True):
                raise NoFitError(
                    f"{origin}: it needs Python {versions}, and {device.name} has {device.python}. "
                    "Name another Python with `python`."
                )
        constraints = [*configured.constraints, *inputs.constraints]
        is_required = self._settings.require_hashes
        is_required |= any(choice.key == "require_hashes" for choice in asked.choices)
        if lock:
            pins = pins_of(entries_for(lock, device))
        else:
            pins = [line for line in inputs.requirements if line.applies(device)]
            # As in pip, one hash calls for all of them.
            is_required |= any(line.hashes for line in [*inputs.requirements, *constraints])
        return Policy(
            pins,
            [line for line in constraints if line.applies(device)],
            is_required,
            build_constraints=[line for line in self._build_constraints() if line.applies(device)],
        )

    def _build_constraints(self) -> list[Requirement]:
        in_files = self._constraints(self._settings.build_constraint).constraints
        lines = self._settings.build_constraint_dependencies
        origin = "uv's build-constraint-dependencies"
        return [*in_files, *(parse_requirement(line, origin) for line in lines)]
