"""`Session`, the library's front door: a method for each verb, each usable alone.

A verb's module is imported when it is called, so that a command pays only for its own.
"""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Self

from wheelhook.api.goals import goal_for, locking_for
from wheelhook.api.install import dry_install, install
from wheelhook.api.setup import DeviceLike, Setup
from wheelhook.environment.location import StrPath
from wheelhook.formats.inputs import LOCK_NAME
from wheelhook.model.device import Device
from wheelhook.model.environment import Environment
from wheelhook.model.events import Event, Reporter
from wheelhook.model.names import normalise
from wheelhook.model.plan import Plan
from wheelhook.model.requirements import Requirements, as_requirements, as_tuple
from wheelhook.model.settings import Settings
from wheelhook.store.disk import disk_errors
from wheelhook.store.threads import library_call

if TYPE_CHECKING:
    from wheelhook.api.mirror import Mirror
    from wheelhook.devices.system import System
    from wheelhook.model.explanation import Explanation
    from wheelhook.model.reports import (
        CacheInfo,
        Change,
        Details,
        Finding,
        Installed,
        LockResult,
        PluginInfo,
        Repair,
        Why,
    )
    from wheelhook.planning.operation import Operation

Asked = Requirements | Iterable[str]


class Session:
    """One device, one environment and one set of plugins.

    It never prints or exits, and shares nothing with other sessions but the cache on disk.
    `device` is a name, a saved file or a `Device`; `lock` and `bundle` take a list of them.
    The environment is `environment`, else the `target` folder, else `python`'s, else the
    active venv or ./.venv. Other keywords are settings, such as `index_url` or `offline`;
    they beat the configuration files and variables, which `read_config=False` ignores.
    `install_apt` is called before a build on this machine, with the Debian packages that it lacks.
    """

    def __init__(
        self,
        device: DeviceLike | Sequence[DeviceLike] | None = None,
        *,
        python: StrPath | None = None,
        target: StrPath | None = None,
        environment: Environment | None = None,
        plugins: Iterable[object] = (),
        on_event: Callable[[Event], object] | None = None,
        read_config: bool = True,
        install_apt: Callable[[Sequence[str]], object] | None = None,
        **settings: object,
    ) -> None:
        devices = [device] if isinstance(device, Device | str | os.PathLike) else list(device or ())
        with disk_errors():
            self._setup = Setup(
                devices,
                python=python,
                target=target,
                environment=environment,
                plugins=plugins,
                on_event=on_event,
                read_config=read_config,
                install_apt=install_apt,
                options=settings,
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Close idle connections."""
        self._setup.client.close()

    def cancel(self) -> None:
        """Stop this session's calls, now and from now on. Any thread or signal handler may.

        It doesn't wait. Each call raises CancelledError, unless it is making its change already.
        """
        self._setup.work.cancel()

    @property
    def device(self) -> Device:
        return self._setup.device

    @property
    def settings(self) -> Settings:
        return self._setup.settings

    def explain(self, requirement: str) -> Explanation:
        """Every release and file of one project, with its verdicts. Downloads no wheel."""
        from wheelhook.api.explain import explain

        return explain(self._setup, requirement)

    def resolve(
        self,
        requirements: Asked,
        *,
        upgrade: bool | Iterable[str] = False,
        reinstall: Iterable[str] = (),
        no_deps: bool = False,
    ) -> Plan:
        """What `install` would do.

        Wheels are fetched and inspected; the environment is only read.
        """
        return self.install(
            requirements, upgrade=upgrade, reinstall=reinstall, no_deps=no_deps, dry_run=True
        )

    def download(self, requirements: Asked | Plan, folder: StrPath) -> tuple[Path, ...]:
        """Copy into `folder` the verified wheels of a plan, or all that requirements need."""
        from wheelhook.api.download import download

        with goal_for(self._setup, _requirements_or_plan(requirements)) as (operation, goal):
            return download(operation, goal, Path(folder))

    def install(
        self,
        requirements: Asked | Plan,
        *,
        upgrade: bool | Iterable[str] = False,
        reinstall: Iterable[str] = (),
        no_deps: bool = False,
        bytecode: bool = True,
        break_system_packages: bool = False,
        dry_run: bool = False,
    ) -> Plan:
        """Install requirements, or an earlier plan, whole or not at all.

        Returns what was done, or with `dry_run` what would be.
        """
        asked = _requirements_or_plan(requirements)
        with goal_for(
            self._setup,
            asked,
            upgrade=_names(upgrade),
            reinstall=as_tuple(reinstall),
            no_deps=no_deps,
        ) as (operation, goal):
            if dry_run:
                return dry_install(operation, goal, self._setup.location)
            return install(
                operation,
                goal,
                self._setup.location,
                bytecode=bytecode,
                break_system_packages=break_system_packages,
            )

    def sync(
        self,
        lock: StrPath | Requirements,
        *,
        dry_run: bool = False,
        bytecode: bool = True,
        break_system_packages: bool = False,
    ) -> Plan:
        """Make the environment equal to a pylock.toml, a bundle or a pinned requirements file."""
        asked = lock if isinstance(lock, Requirements) else Requirements(files=[lock])
        with goal_for(self._setup, asked, no_deps=True, exact=True) as (operation, goal):
            if dry_run:
                return dry_install(operation, goal, self._setup.location)
            return install(
                operation,
                goal,
                self._setup.location,
                bytecode=bytecode,
                break_system_packages=break_system_packages,
            )

    def uninstall(
        self,
        names: Iterable[str],
        *,
        break_system_packages: bool = False,
        unneeded: bool = False,
        dry_run: bool = False,
    ) -> Plan:
        """Remove packages, whole or not at all. One that isn't installed is a warning.

        With `unneeded`, those that nothing requested depends on go too.
        """
        from wheelhook.api.uninstall import uninstall

        with self._setup.operation() as operation:
            environment = self._setup.location.writable_environment(
                operation.device, break_system_packages=break_system_packages or dry_run
            )
            return uninstall(
                operation, as_tuple(names), environment, unneeded=unneeded, dry_run=dry_run
            )

    def upgrade(
        self, names: Iterable[str] = (), *, dry_run: bool = False, bytecode: bool = True
    ) -> Plan:
        """Move packages to their newest versions that fit: all of them, unless some are named.

        The bounds that a package was installed with hold until it is named.
        """
        from wheelhook.api.upgrade import upgrade_goal

        reading, location = self._setup.read(as_requirements(names)), self._setup.location
        with self._setup.operation(reading) as operation:
            goal = functools.partial(upgrade_goal, operation, reading.inputs)
            if dry_run:
                location.environment(operation.device)  # there has to be one
                return dry_install(operation, goal, location)
            return install(
                operation, goal, location, bytecode=bytecode, break_system_packages=False
            )

    def rollback(self, *, dry_run: bool = False) -> Change:
        """Undo a venv's last change, with no index and no cache. Returns that change."""
        from wheelhook.api.rollback import rollback

        with self._reading() as (operation, environment):
            return rollback(operation, environment, dry_run=dry_run)

    def history(self) -> tuple[Change, ...]:
        """The changes that `rollback` would undo, in turn."""
        from wheelhook.api.rollback import history

        with self._reading() as (operation, environment):
            return history(operation, environment)

    def list(self, *, outdated: bool = False) -> tuple[Installed, ...]:
        """The installed packages; or those with a newer version that fits. Downloads no wheel."""
        from wheelhook.api.listing import list_packages

        with self._reading() as (operation, environment):
            return list_packages(operation, environment, outdated=outdated)

    def why(self, name: str) -> Why:
        """Who asked for an installed package, and what needs it."""
        from wheelhook.api.listing import why

        with self._reading() as (operation, environment):
            return why(operation, environment, name)

    def show(self, name: str) -> Details:
        """What an installed package says of itself, with its commands and its files."""
        from wheelhook.api.listing import show

        with self._reading() as (operation, environment):
            return show(operation, environment, name)

    @contextlib.contextmanager
    def _reading(self) -> Iterator[tuple[Operation, Environment]]:
        with self._setup.operation() as operation:
            yield operation, self._setup.location.environment(operation.device)

    def make_venv(self, folder: StrPath | None = None) -> Path | None:
        """Make a venv with pip, and install there from now on. On a Pi it sees apt's packages.

        With no `folder` it is ./.venv, and None is returned if there is an environment already.
        """
        from wheelhook.api.make_venv import make_venv_for

        with library_call(self._setup.work), disk_errors():
            return make_venv_for(self._setup, None if folder is None else Path(folder))

    def lock(
        self,
        requirements: Asked,
        output: StrPath = LOCK_NAME,
        *,
        upgrade: bool | Iterable[str] = False,
        check: bool = False,
    ) -> LockResult:
        """Write a pylock.toml or, by any name but *.toml, a hashed requirements file.

        Its pins stay, unless `upgrade` is True or names them. With `check`, nothing is written.
        """
        from wheelhook.api.lock import lock

        with locking_for(self._setup, as_requirements(requirements)) as (operation, asked, devices):
            return lock(
                operation, asked, devices, Path(output), upgrade=_names(upgrade), check=check
            )

    def bundle(
        self,
        requirements: Asked,
        folder: StrPath,
        *,
        upgrade: bool | Iterable[str] = False,
        bytecode: bool = True,
    ) -> LockResult:
        """Write a folder that `sync`, pip and any web server can install from, with no index."""
        from wheelhook.api.bundle import bundle

        with locking_for(self._setup, as_requirements(requirements)) as (operation, asked, devices):
            return bundle(
                operation, asked, devices, Path(folder), upgrade=_names(upgrade), bytecode=bytecode
            )

    def check(self) -> tuple[Finding, ...]:
        """What is wrong with the environment, each with its fix. Warnings come as events."""
        from wheelhook.api.check import diagnose

        with self._setup.operation() as operation:
            diagnoses = diagnose(operation, self._setup.location, self._setup.flags())
        return tuple(diagnosis.finding for diagnosis in diagnoses)

    def fix(self, *, dry_run: bool = False) -> Repair:
        """Carry out `check`'s advice. Debian packages are installed only through `install_apt`."""
        from wheelhook.api.repair import repair

        with disk_errors():
            return repair(self._setup, dry_run=dry_run)

    def mirror(
        self, requirements: Asked = (), *, device: Device | str | None = None, build: bool = False
    ) -> Mirror:
        """The same choices, for serving to another installer. `device` is never read as a file.

        With `build`, source that may be built is, and its wheel is listed instead.
        """
        from wheelhook.api.mirror import Mirror

        setup = self._setup
        chosen = None if device is None else setup.find_device(device, from_files=False)
        reading = setup.read(as_requirements(requirements), strict=False)
        operation = setup.new_operation(reading, chosen)
        return Mirror(
            operation,
            reading,
            build=build,
            always_requires_hashes=setup.is_told_to_require_hashes,
            location=setup.location,
        )

    def recover(self) -> None:
        """Finish or undo a change that was killed. Each verb does so first."""
        with library_call(self._setup.work), disk_errors():
            self._setup.recover(Reporter(self._setup.on_event))

    def known_devices(self) -> tuple[Device, ...]:
        """Every device that has a name."""
        return tuple(self._setup.plugins.catalogue(self.settings).all_devices())

    def system(self, device: Device | None = None) -> System:
        """The system packages of a device, by default the session's, and how to install them."""
        return self._setup.plugins.system(device or self.device, self.settings)

    def plugins(self) -> tuple[PluginInfo, ...]:
        return self._setup.plugins.describe()

    def cache_info(self) -> CacheInfo:
        with disk_errors():
            return self._setup.store.info(self.settings.cache_limit)

    def prune_cache(self, limit: int | None = None) -> CacheInfo:
        """Shrink the cache to `limit` bytes, by default the `cache_limit` setting. 0 empties it."""
        store, usual = self._setup.store, self.settings.cache_limit
        with disk_errors():
            return store.info(usual, store.prune(usual if limit is None else limit))


def _requirements_or_plan(value: Asked | Plan) -> Requirements | Plan:
    return value if isinstance(value, Plan) else as_requirements(value)


def _names(upgrade: bool | Iterable[str]) -> bool | set[str]:
    return upgrade if isinstance(upgrade, bool) else set(map(normalise, as_tuple(upgrade)))
