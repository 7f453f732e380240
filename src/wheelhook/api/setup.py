"""What a session was given, and the operations that are made from it."""

from __future__ import annotations

import contextlib
import functools
import os
import shlex
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from wheelhook.devices.boards import parse_device
from wheelhook.environment.location import Location, StrPath, find_python
from wheelhook.environment.recovery import recover_if_interrupted
from wheelhook.formats import uv_config
from wheelhook.formats.inputs import read_inputs
from wheelhook.formats.requirements_file import Inputs, parse_requirement
from wheelhook.formats.settings import configured_choices, describe, merge, own_choice
from wheelhook.model.device import THIS_MACHINE, Device
from wheelhook.model.environment import Environment
from wheelhook.model.errors import InputError, NoFitError
from wheelhook.model.events import Event, Reporter
from wheelhook.model.policy import Policy
from wheelhook.model.requirements import Requirement, Requirements
from wheelhook.model.settings import Choice
from wheelhook.planning.operation import Operation
from wheelhook.plugins.manager import Plugins
from wheelhook.store.cache import Store
from wheelhook.store.client import Client
from wheelhook.store.disk import disk_errors, temporary_folder
from wheelhook.store.text import decode, read_text
from wheelhook.store.threads import Work, callers_code, library_call

if TYPE_CHECKING:
    from wheelhook.formats.pylock import Lock

DeviceLike = Device | StrPath


class Reading(NamedTuple):
    """What a verb was asked for: `inputs`, or else a `lock`.

    `standing` has the constraints that the settings name, which hold for every verb.
    """

    inputs: Inputs
    lock: Lock | None
    standing: Inputs


class Setup:
    """A session's settings, plugins, cache, devices and location, before any input is read."""

    def __init__(
        self,
        devices: Sequence[DeviceLike],
        *,
        python: StrPath | None = None,
        target: StrPath | None = None,
        environment: Environment | None = None,
        plugins: Iterable[object] = (),
        on_event: Callable[[Event], object] | None = None,
        read_config: bool = True,
        install_apt: Callable[[Sequence[str]], object] | None = None,
        options: Mapping[str, object],
    ) -> None:
        self.on_event = on_event and callers_code()(on_event)
        self._install_apt, self.work = install_apt, Work()
        self._python = None
        with contextlib.suppress(InputError):  # it is reported when the environment is needed
            self._python = environment.interpreter if environment else find_python(python)
        venv = self._python.parent.parent if self._python else None
        self._choices = configured_choices(venv) if read_config else []
        self._choices += _given_choices(options, devices)
        if merge(choice for choice in self._choices if choice.key == "isolated").isolated:
            self._choices = [choice for choice in self._choices if not choice.is_borrowed]
        self.settings = merge(self._choices)
        self.plugins = Plugins(plugins, self.settings.disable_plugin)
        self.client = Client(self.settings)
        self.store = Store(
            self._throwaway_cache() if self.settings.no_cache else self.settings.cache_dir
        )
        self.location = Location(python, target, environment, self.settings, self.store.probes)
        with contextlib.suppress(InputError):
            self._python = self.location.command
        self._named_devices = devices or self.settings.device

    def _throwaway_cache(self) -> Path:
        kept = contextlib.ExitStack()
        folder = kept.enter_context(temporary_folder())
        weakref.finalize(self, kept.close)
        return folder

    def read(self, asked: Requirements, *, strict: bool = True) -> Reading:
        """Read the requirements, their files, and the constraints that the settings name."""
        with library_call(self.work), disk_errors():
            inputs, lock = read_inputs(asked, (), self._read_url, strict=strict)
            if lock:
                inputs.choices += _credentials_beside(lock)
            standing, _ = read_inputs(
                Requirements(), self.settings.constraint, self._read_url, strict=strict
            )
        return Reading(inputs, lock, standing)

    def _read_url(self, url: str) -> str:
        from wheelhook.store.pages import Pages

        pages = Pages(self.client, self.store.pages, Reporter(self.on_event))
        text: str | None = pages.read(url, lambda page: decode(page.body, url))
        if text is None:
            raise InputError(f"{url} does not exist (HTTP 404). Check the address.")
        return text

    def new_operation(
        self, reading: Reading | None = None, device: Device | None = None
    ) -> Operation:
        """An operation with the inputs' settings added, for the session's device by default."""
        added = [*reading.inputs.choices, *reading.standing.choices] if reading else []
        reporter = Reporter(self.on_event)
        _announce([*self._choices, *added], reporter)
        settings = merge([*self._choices, *added]) if added else self.settings
        self.plugins.check_tables(settings, reporter)
        with disk_errors():
            device = device or self.device
        return Operation(
            settings=settings,
            plugins=self.plugins,
            client=Client(settings) if added else self.client,
            store=self.store,
            reporter=reporter,
            device=device,
            python=self._python or Path(sys.executable),
            policy_for=functools.partial(self._policy, reading),
            install_apt=self._install_apt,
            work=self.work,
        )

    def _policy(self, reading: Reading | None, device: Device) -> Policy:
        """The one place where a policy is derived. A verb with no inputs still has the settings."""
        self.plugins.require(self.settings.require_plugin)
        inputs, lock, standing = reading or self.read(Requirements())
        for origin, versions in inputs.pythons.items():
            if not versions.contains(device.python, prereleases=True):
                raise NoFitError(
                    f"{origin}: it needs Python {versions}, and {device.name} has {device.python}. "
                    "Name another Python with --python."
                )
        constraints = [*standing.constraints, *inputs.constraints]
        in_files = [*inputs.choices, *standing.choices]
        is_required = self.settings.require_hashes
        is_required |= any(choice.key == "require_hashes" for choice in in_files)
        if lock:
            from wheelhook.formats.pylock import entries_for
            from wheelhook.planning.locked import pins_of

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
        with disk_errors():
            inputs, _ = read_inputs(Requirements(), self.settings.build_constraint, self._read_url)
        lines = self.settings.build_constraint_dependencies
        origin = "uv's build-constraint-dependencies"
        return [*inputs.constraints, *(parse_requirement(line, origin) for line in lines)]

    @property
    def is_told_to_require_hashes(self) -> bool:
        """Whether that was said to wheelhook itself, and not only to pip or uv."""
        return merge(choice for choice in self._choices if not choice.is_borrowed).require_hashes

    @contextlib.contextmanager
    def operation(
        self, reading: Reading | None = None, device: Device | None = None
    ) -> Iterator[Operation]:
        """A new operation, running for the length of the block."""
        operation = self.new_operation(reading, device)
        try:
            with operation.running():
                self.recover(operation.reporter)
                yield operation
        finally:
            if operation.client is not self.client:
                operation.client.close()

    def forget_python(self) -> None:
        """Find the interpreter and its device afresh, now that a venv has been made or mended."""
        self.location.forget_python()
        self._python = self.location.command
        vars(self).pop("devices", None)

    def recover(self, reporter: Reporter) -> None:
        for environment in self.location.all_at_hand():
            recover_if_interrupted(environment, reporter)

    @property
    def device(self) -> Device:
        if len(self.devices) > 1:
            raise InputError("only `lock` and `bundle` take several devices. Pass one --device.")
        return self.devices[0]

    @functools.cached_property
    def devices(self) -> list[Device]:
        """The named devices, else this machine. They are sorted, so their order changes no lock."""
        found: dict[str, Device] = {}
        for device in map(self.find_device, self._named_devices or [THIS_MACHINE]):
            if found.setdefault(device.name, device) != device:
                raise InputError(
                    f"two different devices are called {device.name}. Rename one in its file."
                )
        return [self.location.placed(found[name]) for name in sorted(found)]

    def devices_for(self, lock: Lock | None) -> list[Device]:
        """A lock that is the input brings its own devices, unless some are named."""
        if lock and lock.devices and not self._named_devices:
            return list(lock.devices)
        return self.devices

    def find_device(self, named: DeviceLike, *, from_files: bool = True) -> Device:
        """The device that a name or a file stands for, with the session's Python and image."""
        if image := self.location.image:
            image = image.with_python(
                self.plugins.system(image, self.settings).python_version() or image.python
            )
            if named == THIS_MACHINE:
                return image
        device = named if isinstance(named, Device) else self._look_up(os.fspath(named), from_files)
        if image:
            from wheelhook.devices.image import on_board

            device = on_board(image, device)
        if self.location.given and self.location.given.root:
            device = replace(device, root=str(self.location.given.root))
        if self.settings.python_version:
            device = device.with_python(self.settings.python_version)
        return device

    def _look_up(self, name: str, from_files: bool) -> Device:
        if name == THIS_MACHINE:
            return self.plugins.recognised(self.location.interpreter, self.settings)
        catalogue = self.plugins.catalogue(self.settings)
        is_a_file = os.path.isfile(name) or name.lower().endswith(".json") or "/" in name
        if from_files and is_a_file and not catalogue.has_whole_device(name):
            return parse_device(read_text(Path(name)), name)
        return catalogue.device(name)

    def flags(self) -> str:
        """The options that point a suggested command at the same environment and device."""
        named = [("--python", self.location.python), ("--target", self.location.target)]
        named += [("--prefix", self.settings.prefix), ("--root", self.settings.root)]
        named += [("--image", self.settings.image)]
        named += [
            ("--device", name) for name in self._named_devices if not isinstance(name, Device)
        ]
        words = [f" {flag} {shlex.quote(os.fspath(value))}" for flag, value in named if value]
        return "".join(words) + (" --user" if self.settings.user else "")


def _given_choices(options: Mapping[str, object], devices: Sequence[DeviceLike]) -> list[Choice]:
    given = {key: value for key, value in options.items() if value is not None and value != ()}
    if names := [os.fspath(device) for device in devices if not isinstance(device, Device)]:
        given["device"] = names
    return [own_choice(key, value, f"--{key.replace('_', '-')}") for key, value in given.items()]


def _credentials_beside(lock: Lock) -> list[Choice]:
    """The logins that uv's variables hold for the indexes that the lock's own project names."""
    project = lock.path.with_name("pyproject.toml")
    return list(uv_config.login_choices(project)) if project.is_file() else []


def _announce(choices: Iterable[Choice], reporter: Reporter) -> None:
    for choice in choices:
        if choice.key == "warning":
            reporter.warn("settings", f"{choice.origin} {choice.value}")
        else:
            reporter.detail(describe(choice))
