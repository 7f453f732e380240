"""What one call of the library works with."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

from packaging.version import Version

from wheelhook.devices.system import System
from wheelhook.environment.graph import PackageGraph, Replacements
from wheelhook.environment.installation import Installation
from wheelhook.environment.installed import Distribution
from wheelhook.model.device import Device
from wheelhook.model.environment import Environment
from wheelhook.model.events import Reporter
from wheelhook.model.policy import Policy
from wheelhook.model.recipe import Recipe
from wheelhook.model.releases import Home
from wheelhook.model.requirements import NO_OVERRIDES, Overrides, Requirement
from wheelhook.model.settings import NONE, Settings
from wheelhook.plugins.manager import Plugins
from wheelhook.store.cache import Store
from wheelhook.store.client import Client
from wheelhook.store.threads import Latch, Once

T = TypeVar("T")


@dataclass(frozen=True)
class Operation:
    """The settings, policy, plugins, client, cache, reporter and device of one call.

    It is made after the inputs are read, since a requirements file can hold settings.
    """

    settings: Settings
    plugins: Plugins
    client: Client
    store: Store
    reporter: Reporter
    device: Device
    #: The interpreter on this machine that runs builds.
    python: Path
    #: Derives the policy for a device. Verbs that take in no file never call it.
    policy_for: Callable[[Device], Policy]
    #: Installs system packages on this machine, if the user has allowed that.
    install_apt: Callable[[Sequence[str]], object] | None = None
    #: By project, the source that it came from in the environment or lock that is being changed.
    homes: Mapping[str, Home] = field(default_factory=dict)
    #: The overrides in files and in uv's settings. Its `configured` covers our own settings too.
    overrides_in_files: Overrides = NO_OVERRIDES
    #: Those that last from the environment or lock that is being changed. See `under_kept`.
    kept_overrides: Overrides | None = None
    #: The projects that this call is for. See `keeping`.
    asked_for: Collection[str] = ()
    #: The project whose main command has to work, if the environment is an application's own.
    application: str = ""
    #: Is given each new package's commands before a commit, and may raise to stop it.
    on_commands: Callable[[Mapping[str, Sequence[str]]], object] | None = None
    #: Whether others choose its packages, so that their code may run only in a root.
    is_confined: bool = False
    #: Is given a project and the tools for its build before they are installed, and may raise.
    check_build_tools: Callable[[str, Collection[str]], object] | None = None
    #: Released by the first request. Threads pay off only when there is a network to wait for.
    went_online: Latch = field(default_factory=Latch)
    #: The listings and wheels that the devices share, in a call that has several.
    common: dict[Hashable, Any] | None = None

    @property
    def hook(self) -> Any:
        return self.plugins.hook

    @property
    def installs_system_packages(self) -> bool:
        """Whether the device is this machine, and what it lacks may be installed."""
        return self.install_apt is not None and self.device.root == "/"

    @functools.cached_property
    def system(self) -> System:
        """The device's system packages, and where a build for it runs."""
        return self.system_of(self.device)

    def system_of(self, device: Device) -> System:
        return self.plugins.system(device, self.settings)

    @functools.cached_property
    def policy(self) -> Policy:
        return self.policy_for(self.device)

    def under(self, policy: Policy) -> Operation:
        """The same call, under a policy that was made from its own."""
        return replace(self, policy_for=lambda device: policy)

    def keeping(
        self, homes: Mapping[str, Home | None], asked_for: Collection[str] = ()
    ) -> Operation:
        """The same call, in which these projects keep their sources unless the user frees them."""
        free = self.settings.may_change_source
        kept = {name: home for name, home in homes.items() if home and not free(name)}
        is_all_public = all(home.is_public for home in kept.values())
        return self if is_all_public else replace(self, homes=kept, asked_for=asked_for)

    def recipe(self, name: str, version: Version) -> Recipe:
        """What the user and the plugins say that a project needs on the device."""
        return self._recipes.get((name, version), lambda: self._ask_for_recipe(name, version))

    @functools.cached_property
    def _recipes(self) -> Once[tuple[str, Version], Recipe]:
        return Once()

    def _ask_for_recipe(self, name: str, version: Version) -> Recipe:
        return self.plugins.recipe(name, version, self.device, self.settings)

    @functools.cached_property
    def replacements(self) -> Replacements:
        answers = self.hook.wheelhook_stand_ins(device=self.device, settings=self.settings)
        pairs = {old: new for answer in answers for old, new in answer.items()}
        return Replacements(pairs, self.settings.replace)

    @functools.cached_property
    def given_overrides(self) -> Overrides:
        """Those that this call was given. `override` and `exclude` beat the files."""
        settings, in_files = self.settings, self.overrides_in_files
        lines = [Requirement.parse(text) for text in settings.override if text != NONE]
        latest = {(line.name, line.marker): line._replace(origin="`override`") for line in lines}
        words = Overrides(tuple(latest.values()), frozenset(settings.exclude) - {NONE})
        return replace(in_files | words, configured=in_files.configured)

    @functools.cached_property
    def overrides(self) -> Overrides:
        """All the overrides and exclusions that hold."""
        return (self.kept_overrides or NO_OVERRIDES) | self.given_overrides

    def lasting(self, record: Overrides, *, is_renewed: bool = False) -> Overrides:
        """A venv's or a lock's overrides, less those that the settings drop.

        Where the packages are asked for again, a file that is named replaces its kind.
        """
        settings = self.settings
        if NONE in settings.override or (is_renewed and settings.overrides):
            record = record.only(record.excluded)
        if NONE in settings.exclude or (is_renewed and settings.excludes):
            record = record.only(record.names - record.excluded)
        return record

    def under_kept(self, records: Iterable[Overrides]) -> Operation:
        """The same call, under these earlier overrides too, unless it has settled that already."""
        if self.kept_overrides is not None:
            return self
        kept = Overrides.merged(filter(None, records))
        return replace(self, kept_overrides=self.lasting(kept)) if kept else self

    def graph(self, packages: Mapping[str, Distribution]) -> PackageGraph:
        """These installed packages, with what they require on the device."""
        overrides = self.under_kept(package.overrides for package in packages.values()).overrides
        return PackageGraph(packages, self.device, self.replacements, overrides)

    def installation(self, environment: Environment, *, is_undoable: bool = False) -> Installation:
        """What commits a plan to an environment, under this call's settings and policy."""
        return Installation(
            environment,
            self.store,
            self.settings,
            self.reporter,
            rehash=self.policy.checks_hashes,
            is_undoable=is_undoable,
        )

    def shared(self, key: Hashable, make: Callable[[], T]) -> T:
        """What `make` gives. In a call for several devices, they all get the same one."""
        if self.common is None:
            return make()
        value: T = self.common[key] if key in self.common else self.common.setdefault(key, make())
        return value

    def for_device(self, device: Device) -> Operation:
        """The same call, as it goes on to another of its devices."""
        return replace(self, device=device)
