"""`Session`, the library's front door: what a program was set up with, and a method for each verb.

A verb imports its own modules, so that a command pays only for its own.
"""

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
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, Self, TypeVar

from packaging.version import Version

from wheelhook.api.devices import DeviceFinder, DeviceLike
from wheelhook.api.inputs import Asked, InputReader
from wheelhook.devices.system import System
from wheelhook.environment.graph import PackageGraph
from wheelhook.environment.location import Location, StrPath, find_python
from wheelhook.environment.recovery import recover_if_interrupted
from wheelhook.formats.config_files import user_folder
from wheelhook.formats.inputs import LOCK_NAME, stated_name
from wheelhook.formats.peers import check_unfollowed
from wheelhook.formats.settings import (
    configured_choices,
    describe,
    for_devices,
    merge,
    own_choice,
    with_inputs,
)
from wheelhook.model.device import THIS_MACHINE, Device
from wheelhook.model.environment import Environment
from wheelhook.model.errors import InputError, InstallError, SourceError
from wheelhook.model.events import Event, Reporter
from wheelhook.model.explanation import Explanation
from wheelhook.model.names import normalise
from wheelhook.model.plan import Package, Plan
from wheelhook.model.policy import Policy
from wheelhook.model.reports import (
    CacheInfo,
    Change,
    Deployment,
    Details,
    Finding,
    Installed,
    LockResult,
    PluginInfo,
    Repair,
    Why,
)
from wheelhook.model.requirements import NO_OVERRIDES, Requirements, as_requirements, as_tuple
from wheelhook.model.settings import Choice, Settings
from wheelhook.planning.operation import Operation
from wheelhook.plugins.manager import Plugins
from wheelhook.store.cache import Store
from wheelhook.store.client import Client
from wheelhook.store.disk import disk_errors, temporary_folder
from wheelhook.store.pages import Pages
from wheelhook.store.threads import Calls, callers_code

if TYPE_CHECKING:
    from packaging.version import Version

    from wheelhook.api.mirror import Mirror
    from wheelhook.devices.standalone import StandalonePythons
    from wheelhook.formats.lock_text import EarlierLock
    from wheelhook.model.pythons import StandalonePython
    from wheelhook.planning.goal import Goal

Named = Requirements | Iterable[str]
Installable = Requirements | Iterable[str | Package] | Package | Plan
P = ParamSpec("P")
T = TypeVar("T")


def _verb(method: Callable[Concatenate[Session, P], T]) -> Callable[Concatenate[Session, P], T]:
    """Make a method one call that `cancel` can stop, and in which a failing disk is our error."""

    @functools.wraps(method)
    def call(session: Session, /, *arguments: P.args, **options: P.kwargs) -> T:
        with session._calls.running(), disk_errors():
            return method(session, *arguments, **options)

    return call


class Session:
    """One device, one environment and one set of plugins.

    It never prints or exits, and shares nothing with other sessions but the cache on disk.

    `device` is a name, a saved file or a `Device`; `lock` and `bundle` take a list of them.
    The environment is `environment`, else the `target` folder, else `python`'s, else the active
    venv, else the venv that this program runs in (unless `use_own_venv` is false), else ./.venv.
    Other keywords are settings, such as `index_url` or `offline`; they beat the configuration
    files and variables, which `read_config=False` ignores. `install_apt` is called with the system
    packages that this machine lacks, before a build and before a plan is committed.
    `on_commands` is given each new package's commands before that, and may raise to stop it.
    `application` names the project that the environment is for, whose main command must then work.
    `inherited` are the `choices` of an outer session. Configuration that it didn't see beats them.
    `uv_choices` stand in for uv's configuration, when it serves a uv that reads other files.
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
        on_commands: Callable[[Mapping[str, Sequence[str]]], object] | None = None,
        use_own_venv: bool = True,
        application: str = "",
        inherited: Sequence[Choice] = (),
        uv_choices: Iterable[Choice] | None = None,
        **settings: object,
    ) -> None:
        devices = [device] if isinstance(device, Device | str | os.PathLike) else list(device or ())
        self._on_event = on_event and callers_code()(on_event)
        self.install_apt, self._application, self._calls = install_apt, application, Calls()
        self._on_commands = on_commands
        active = os.environ.get("VIRTUAL_ENV")
        if not active and use_own_venv and target is None and sys.prefix != sys.base_prefix:
            active = sys.prefix

        with disk_errors():
            self._choices = (
                _configured(python, environment, active, uv_choices) if read_config else []
            )
            seen = [(choice.key, choice.value, choice.origin) for choice in inherited]
            self._choices = [*inherited, *(new for new in self._choices if new[:3] not in seen)]
            self._choices += _given_choices(settings, devices)
            if merge(choice for choice in self._choices if choice.key == "isolated").isolated:
                self._choices = [choice for choice in self._choices if not choice.is_borrowed]
            self._fleet = _take_fleet(self._choices, is_for_a_folder=target is not None)
            self._settings = merged = merge(self._choices)
            self._plugins = Plugins(plugins, merged.disable_plugin)
            self._client = Client(merged)
            self._store = Store(self._throwaway_cache() if merged.no_cache else merged.cache_dir)
            probes = self._store.probes
            self._location = Location(python, target, environment, merged, probes, active)
        self._named_devices = devices or merged.device
        self._device_finder = DeviceFinder(merged, self._plugins, self._location)

    def _throwaway_cache(self) -> Path:
        kept = contextlib.ExitStack()
        folder = kept.enter_context(temporary_folder())
        weakref.finalize(self, kept.close)
        return folder

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Close idle connections."""
        self._client.close()

    def cancel(self) -> None:
        """Stop the call that is under way. Any thread or signal handler may, and it doesn't wait.

        The call raises CancelledError, unless it is making its change already. Later calls work.
        """
        self._calls.cancel()

    @property
    def settings(self) -> Settings:
        return self._settings

    @property
    def choices(self) -> tuple[Choice, ...]:
        """What its settings were merged from, in a form that holds in any folder."""
        return tuple(choice._replace(base=choice.base or Path.cwd()) for choice in self._choices)

    @property
    def device(self) -> Device:
        if len(self._devices) > 1:
            raise InputError("only `lock` and `bundle` take several devices. Pass one `device`.")
        return self._location.with_wanted_python(self._devices[0])

    @property
    def venv(self) -> Path | None:
        """The venv on this machine that it installs into, if that is where packages go."""
        with contextlib.suppress(InputError, InstallError):
            environment = self._environment()
            is_a_folder = environment.purelib == environment.data or not environment.interpreter
            if not is_a_folder and (environment.data / "pyvenv.cfg").exists():
                return environment.data
        return None

    @functools.cached_property
    def _devices(self) -> list[Device]:
        return self._device_finder.find_all(self._named_devices or [THIS_MACHINE])

    # Changing an environment

    @_verb
    def install(
        self,
        requirements: Installable,
        *,
        upgrade: bool | Iterable[str] = False,
        reinstall: Iterable[str] = (),
        no_deps: bool = False,
        bytecode: bool = True,
        break_system_packages: bool = False,
        dry_run: bool = False,
        in_place_of: StrPath | None = None,
    ) -> Plan:
        """Install requirements, a chosen `Package` or an earlier `Plan`, whole or not at all.

        Returns what was done, or with `dry_run` what would be. If the environment is `in_place_of`
        a venv with another Python, what was asked for there is installed too.
        """
        from wheelhook.api.install import install

        with self._goal_of(
            requirements, upgrade=_names(upgrade), reinstall=as_tuple(reinstall), no_deps=no_deps
        ) as (operation, make_goal):
            return install(
                operation,
                self._location,
                make_goal,
                dry_run=dry_run,
                bytecode=bytecode,
                break_system_packages=break_system_packages,
                in_place_of=Path(in_place_of) if in_place_of else None,
            )

    def resolve(
        self,
        requirements: Installable,
        *,
        upgrade: bool | Iterable[str] = False,
        reinstall: Iterable[str] = (),
        no_deps: bool = False,
    ) -> Plan:
        """What `install` would do.

        Wheels up to 100 MB are fetched and inspected; the environment is only read.
        """
        return self.install(
            requirements, upgrade=upgrade, reinstall=reinstall, no_deps=no_deps, dry_run=True
        )

    @_verb
    def download(self, requirements: Installable, folder: StrPath) -> tuple[Path, ...]:
        """Copy into `folder` the verified wheels of a plan, or all that requirements need."""
        from wheelhook.api.install import download

        device = None
        if isinstance(requirements, Plan):
            device, requirements = requirements.device, replace(requirements, unchanged={})
        with self._goal_of(requirements, device) as (operation, make_goal):
            return download(operation, make_goal(operation.graph({})), Path(folder))

    @_verb
    def sync(
        self,
        lock: StrPath | Requirements,
        *,
        dry_run: bool = False,
        bytecode: bool = True,
        break_system_packages: bool = False,
    ) -> Plan:
        """Make the environment equal to a pylock.toml, a bundle or a pinned requirements file."""
        from wheelhook.api.goals import sync_goal
        from wheelhook.api.install import install

        asked = self._read(lock if isinstance(lock, Requirements) else Requirements(files=[lock]))
        with self._operation(asked) as operation:
            goal = sync_goal(operation, asked)
            return install(
                operation,
                self._location,
                lambda installed: goal,
                dry_run=dry_run,
                bytecode=bytecode,
                break_system_packages=break_system_packages,
            )

    @_verb
    def upgrade(
        self, names: Iterable[str] = (), *, dry_run: bool = False, bytecode: bool = True
    ) -> Plan:
        """Move packages to their newest versions that fit: all of them, unless some are named.

        The bounds that a package was installed with hold until it is named.
        """
        from wheelhook.api.goals import upgrade_goal
        from wheelhook.api.install import install

        asked = self._read(names)
        with self._operation(asked) as operation:
            self._location.environment(operation.device)  # even a dry run needs one
            make_goal = functools.partial(upgrade_goal, operation, asked)
            return install(operation, self._location, make_goal, dry_run=dry_run, bytecode=bytecode)

    @_verb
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
        from wheelhook.api.install import uninstall

        with self._operation() as operation:
            environment = self._location.writable_environment(
                operation.device, break_system_packages=break_system_packages or dry_run
            )
            return uninstall(
                operation, as_tuple(names), environment, unneeded=unneeded, dry_run=dry_run
            )

    @_verb
    def rollback(self, *, dry_run: bool = False) -> Change:
        """Undo a venv's last change, with no index and no cache. Returns that change."""
        from wheelhook.api.rollback import rollback

        with self._operation() as operation:
            return rollback(operation, self._environment(), dry_run=dry_run)

    @_verb
    def fix(self, *, dry_run: bool = False) -> Repair:
        """Carry out `check`'s advice. System packages are installed only through `install_apt`."""
        from wheelhook.api.check import repair

        with self._operation() as operation:
            return repair(operation, self._location, self._flags(), dry_run=dry_run)

    @_verb
    def make_venv(
        self, folder: StrPath | None = None, *, with_pip: bool = True, bundle: StrPath | None = None
    ) -> Path | None:
        """Make a venv, and install there from now on. On a Pi it sees the OS's packages.

        With no `folder` it is where `python` says, or else ./.venv, and None is returned if there
        is an environment already. If `python`, `python_version` or the `bundle` that it is for
        names a version that this machine lacks, it gets the bundle's Python, or downloads one.
        """
        from wheelhook.api.admission import objection_to_pip
        from wheelhook.formats.bundle import python_of

        version, carried = python_of(bundle) if bundle else (None, ())

        if named := self.settings.python_version:
            version = Version(f"{named.major}.{named.minor}")

        def provide(device: Device, wanted: Version, present: Path | None) -> Path:
            build = next((build for build in carried if build.serves(device, wanted)), None)
            if present and not build:
                return present
            pythons = self._standalone()
            with self._store.in_use(self.settings.cache_limit):
                # Not in the cache, which may be emptied while venvs still need it.
                lasting = user_folder("XDG_DATA_HOME", ".local/share") / "wheelhook/pythons"
                return pythons.unpacked(build or pythons.find(device, wanted), lasting)

        def objection_to(wheel: Path) -> str | None:
            with self._operation() as operation:
                return objection_to_pip(operation, wheel)

        def find_device() -> Device:
            vars(self).pop("_devices", None)
            return self.device

        path, reporter = None if folder is None else Path(folder), Reporter(self._on_event)
        venv = self._location.make_venv(
            path,
            find_device,
            reporter,
            objection_to,
            provide,
            with_pip=with_pip,
            version=version,
        )
        del self._devices  # this machine is now known by another Python
        return venv

    @_verb
    def recover(self) -> None:
        """Finish or undo a change that was killed. Each verb does so first."""
        self._recover(Reporter(self._on_event))

    # Looking around

    @_verb
    def explain(self, requirement: str) -> Explanation:
        """A project's releases and files with their verdicts, and its dependencies. No download."""
        from wheelhook.api.explain import explain

        asked = self._read([requirement])
        with self._operation(asked) as operation:
            return explain(operation, asked.inputs.requirements[0])

    @_verb
    def check(self) -> tuple[Finding, ...]:
        """What is wrong with the environment, each with its fix. Warnings come as events."""
        from wheelhook.api.check import diagnose

        with self._operation() as operation:
            diagnoses = diagnose(operation, self._location, self._flags())
        return tuple(diagnosis.finding for diagnosis in diagnoses)

    @_verb
    def list(self, *, outdated: bool = False) -> tuple[Installed, ...]:
        """The installed packages; or those with a newer version that fits. Downloads no wheel."""
        from wheelhook.api.listing import list_packages

        with self._operation() as operation:
            return list_packages(operation, self._environment(), outdated=outdated)

    @_verb
    def why(self, name: str) -> Why:
        """Who asked for an installed package, and what needs it."""
        from wheelhook.api.listing import why

        with self._operation() as operation:
            return why(operation, self._environment(), name)

    @_verb
    def show(self, name: str) -> Details:
        """What an installed package says of itself, with its commands and its files."""
        from wheelhook.api.listing import show

        with self._operation() as operation:
            return show(operation, self._environment(), name)

    @_verb
    def history(self) -> tuple[Change, ...]:
        """The changes that `rollback` would undo, in turn."""
        from wheelhook.api.rollback import history

        with self._operation() as operation:
            return history(operation, self._environment())

    def known_devices(self) -> tuple[Device, ...]:
        """Every device that has a name."""
        return tuple(self._plugins.catalogue(self.settings).all_devices())

    def board_aliases(self) -> dict[str, str]:
        """By each other name for a board, such as pi400, the one in `known_devices`."""
        return self._plugins.catalogue(self.settings).aliases()

    def system(self, device: Device | None = None) -> System:
        """The system packages of a device, by default the session's, and how to install them."""
        return self._plugins.system(device or self.device, self.settings)

    def plugins(self) -> tuple[PluginInfo, ...]:
        """Every plugin, disabled or not."""
        return self._plugins.describe()

    @_verb
    def cache_info(self) -> CacheInfo:
        """Where the cache is, and how much it holds."""
        return self._store.info(self.settings.cache_limit)

    @_verb
    def prune_cache(self, limit: int | None = None) -> CacheInfo:
        """Shrink the cache to `limit` bytes, by default the `cache_limit` setting. 0 empties it."""
        usual = self.settings.cache_limit
        return self._store.info(usual, self._store.prune(usual if limit is None else limit))

    # Preparing for other machines and other installers

    @_verb
    def lock(
        self,
        requirements: Named = (),
        output: StrPath = LOCK_NAME,
        *,
        upgrade: bool | Iterable[str] = False,
        check: bool = False,
    ) -> LockResult:
        """Write a pylock.toml or, by any name but *.toml, a hashed requirements file.

        Its pins stay, unless `upgrade` is True or names them. With `check`, nothing is written.
        With no requirements it takes the project in the current folder, as `bundle` does.
        """
        from wheelhook.api.lock import lock
        from wheelhook.formats.lock_text import EarlierLock

        earlier = EarlierLock(Path(output), _names(upgrade))
        with self._locking(requirements, earlier) as (operation, asked, devices):
            return lock(operation, asked, devices, earlier, check=check)

    @_verb
    def bundle(
        self,
        requirements: Named = (),
        folder: StrPath = "bundle",
        *,
        upgrade: bool | Iterable[str] = False,
        bytecode: bool = True,
    ) -> LockResult:
        """Write a folder that `sync`, pip and any web server can install from, with no index.

        With no requirements it takes the project in the current folder, with its own lock.
        """
        from wheelhook.api.bundle import bundle, lock_of_bundle
        from wheelhook.formats.lock_text import EarlierLock

        earlier = EarlierLock(lock_of_bundle(Path(folder)), _names(upgrade))
        provide = functools.partial(self._python_to_carry, earlier, upgrade is True)
        with self._locking(requirements, earlier, provide) as (operation, asked, devices):
            return bundle(operation, asked, devices, earlier, bytecode=bytecode)

    @_verb
    def deploy(
        self,
        requirements: Named,
        to: str | Iterable[str],
        *,
        upgrade: bool | Iterable[str] = False,
        rollback: bool = False,
        service: bool | str = False,
        health: str | None = None,
        force: bool = False,
        apt: bool | Callable[[str, Sequence[str]], bool] = False,
        ask_password: Callable[[str], str | None] | None = None,
    ) -> tuple[Deployment, ...]:
        """Bundle an application for each of the ssh hosts `to`, and install it there as a tool.

        With no requirements it is the project in the current folder, with its own lock.
        A host's failure is returned, not raised. `service` is True or a command, `health` is a
        command, and `force` replaces commands of the same names. `apt` allows system packages; a
        function there is asked, with the host and the packages. `ask_password` is given a host
        whose sudo needs one.
        """
        from wheelhook.api.bundle import bundle
        from wheelhook.api.deploy import Deployer, Orders
        from wheelhook.api.lock import under_earlier
        from wheelhook.api.pythons import with_python
        from wheelhook.formats.bundle import is_bundle
        from wheelhook.formats.lock_text import EarlierLock

        def write_bundle(
            device: Device, folder: Path, python: Version | None, present: Version | None
        ) -> None:
            earlier = EarlierLock(folder / LOCK_NAME, _names(upgrade))

            def provide(device: Device, python: Version) -> StandalonePython | Version:
                return present or self._python_to_carry(earlier, False, asked, device, python)

            for_it, devices = with_python(asked, [device], python, provide)
            with self._operation(for_it, devices[0]) as operation:
                operation = under_earlier(operation, for_it, earlier)
                bundle(operation, for_it, devices, earlier, bytecode=True)

        if rollback and (service or health):
            raise InputError(
                "a rollback only goes back. Drop the service's and the health options."
            )
        orders = Orders(service, health, force, apt, ask_password)
        wanted = as_requirements(requirements)
        with self._operation() as operation, self._store.scratch() as scratch:
            deployer = Deployer(operation, as_tuple(to), orders, Path(scratch))
            if rollback:
                return deployer.roll_back(self.name_of(next(iter(wanted.packages), ".")))
            if any(map(is_bundle, wanted.packages)):  # which is read as its lock
                wanted = replace(wanted, packages=(), files=[*wanted.files, *wanted.packages])
            asked = self._reader().read_to_renew(wanted, EarlierLock(Path(scratch, LOCK_NAME), ()))
            python = self._location.wanted or (asked.lock.python if asked.lock else None)
            return deployer.deploy(asked, python, write_bundle)

    @_verb
    def name_of(self, requirement: str) -> str:
        """The project that a requirement, a path, a URL or a bundle stands for."""
        from wheelhook.api.install import planned_name
        from wheelhook.formats.bundle import application_of, is_bundle

        if is_bundle(requirement):
            return application_of(requirement)
        if name := stated_name(requirement):
            return name
        with self._goal_of([requirement], no_deps=True) as (operation, make_goal):
            return planned_name(operation, make_goal(operation.graph({})))

    @_verb
    def mirror(
        self,
        requirements: Named = (),
        *,
        device: Device | str | None = None,
        build: bool = False,
        for_strangers: bool = False,
        locked: Iterable[tuple[str, Version]] = (),
    ) -> Mirror:
        """The same choices, for serving to another installer. `device` is never read as a file.

        With `build`, source that may be built is, and its wheel is listed instead.
        One `for_strangers` lists earlier builds, and builds only in `Mirror.build`, in a root.
        `locked` are the projects and versions in the lock that the installer starts from.
        """
        from wheelhook.api.mirror import Mirror

        chosen = None if device is None else self._device_finder.find(device, from_files=False)
        asked = self._read(requirements, strict=False)
        # What was said only to pip or uv is theirs to apply.
        own = merge(choice for choice in self._choices if not choice.is_borrowed)
        return Mirror(
            self._new_operation(asked, chosen, is_behind=True),
            asked,
            self._calls,
            build=build,
            for_strangers=for_strangers,
            always_requires_hashes=own.require_hashes,
            location=self._location,
            locked=locked,
        )

    # What the verbs share

    def _reader(self, settings: Settings | None = None) -> InputReader:
        pages = Pages(self._client, self._store.pages, Reporter(self._on_event))
        return InputReader(settings or self.settings, pages)

    def _read(self, requirements: Named, *, strict: bool = True) -> Asked:
        return self._reader().read(as_requirements(requirements), strict=strict)

    @contextlib.contextmanager
    def _goal_of(
        self, wanted: Installable, device: Device | None = None, **how: Any
    ) -> Iterator[tuple[Operation, Callable[[PackageGraph], Goal]]]:
        """A running operation for whatever `install` takes, and the way to make its goal."""
        from wheelhook.api.goals import install_goal, saved_plan_goal, under_pins_of

        if isinstance(wanted, Plan):
            with self._operation(device=device) as operation:
                pinned = under_pins_of(operation, wanted)
                yield pinned, functools.partial(saved_plan_goal, pinned, wanted)
            return
        requirements, chosen = _requirements_and_packages(wanted)
        asked = self._read(requirements)
        with self._operation(asked) as operation:
            goal = install_goal(operation, asked, chosen, **how)
            yield operation, lambda installed: goal

    @contextlib.contextmanager
    def _operation(
        self,
        asked: Asked | None = None,
        device: Device | None = None,
        others: Sequence[Device] = (),
    ) -> Iterator[Operation]:
        """A new operation, which holds the cache for the length of the block."""
        operation = self._new_operation(asked, device, others)
        try:
            with self._store.in_use(operation.settings.cache_limit):
                self._recover(operation.reporter)
                yield operation
        finally:
            if operation.client is not self._client:
                operation.client.close()

    def _new_operation(
        self,
        asked: Asked | None,
        device: Device | None,
        others: Sequence[Device] = (),
        *,
        is_behind: bool = False,
    ) -> Operation:
        """An operation with the inputs' own settings added, by default for the session's device.

        `others` are the devices for which the same settings will be used. `is_behind` says that
        pip or uv will do the installing.
        """
        device, reporter = device or self.device, Reporter(self._on_event)
        choices = with_inputs(self._choices, asked.choices if asked else [])
        choices = list(for_devices(choices, [device, *others]))
        is_changed = choices != self._choices
        for choice in choices:
            if choice.key == "warning":
                reporter.warn("settings", f"{choice.origin} {choice.value}")
            else:
                reporter.detail(describe(choice))
        settings = merge(choices) if is_changed else self.settings
        self._plugins.check_tables(settings)
        if asked:  # the other verbs work with what is installed, and must not be locked out
            check_unfollowed(
                choices, settings.harmless_setting, has_lock=bool(asked.lock), is_behind=is_behind
            )

        if is_behind:  # only uv overrules metadata, and only as it is told itself
            settings = replace(settings, override=(), exclude=())
        overrides = NO_OVERRIDES
        is_ours = asked and not is_behind
        with contextlib.nullcontext() if is_ours else contextlib.suppress(InputError, SourceError):
            if settings.uv_command or not is_behind:
                typed = [one for one in choices if one.origin == f"`{one.key}`"]
                overrides = self._reader(settings).overrides(merge(typed))

        def policy_for(device: Device) -> Policy:
            self._plugins.require(self.settings)
            return self._reader(settings).policy(asked, device, overrides)

        python = None
        with contextlib.suppress(InputError):  # it is reported when the environment is needed
            python = self._location.command
        return Operation(
            settings=settings,
            plugins=self._plugins,
            client=Client(settings) if is_changed else self._client,
            store=self._store,
            reporter=reporter,
            device=device,
            python=python or Path(sys.executable),
            policy_for=policy_for,
            overrides_in_files=overrides,
            install_apt=self.install_apt,
            application=normalise(self._application),
            on_commands=self._on_commands,
        )

    def _environment(self) -> Environment:
        return self._location.environment(self.device)

    def _recover(self, reporter: Reporter) -> None:
        for environment in self._location.all_at_hand():
            recover_if_interrupted(environment, reporter)

    @contextlib.contextmanager
    def _locking(
        self,
        requirements: Named,
        earlier: EarlierLock,
        provide: Callable[[Asked, Device, Version], StandalonePython] | None = None,
    ) -> Iterator[tuple[Operation, Asked, Sequence[Device]]]:
        """A running operation for a lock. What isn't named now stays as the earlier lock has it.

        `provide` finds the Python that a bundle carries for a device that lacks the wanted one.
        """
        from wheelhook.api.lock import under_earlier
        from wheelhook.api.pythons import with_own_pythons, with_python

        asked = self._reader().read_to_renew(as_requirements(requirements), earlier)
        if self._named_devices:
            devices: Sequence[Device] = self._devices
        elif self._fleet:
            devices = self._device_finder.find_all(self._fleet)
        elif asked.lock and asked.lock.devices:
            devices = with_own_pythons(asked.lock.devices, asked.lock.made_with)
        else:
            devices = self._device_finder.find_all(earlier.devices)
            devices = with_own_pythons(devices, earlier.made_with) or self._devices
        locks = [] if self.settings.python_version else filter(None, [asked.lock, earlier.pylock])
        python = self._location.wanted or next((lock.python for lock in locks if lock.python), None)
        provider = functools.partial(provide, asked) if provide else lambda device, wanted: wanted
        asked, devices = with_python(asked, devices, python, provider)
        with self._operation(asked, devices[0], () if asked.lock else devices[1:]) as operation:
            yield under_earlier(operation, asked, earlier), asked, devices

    def _standalone(self) -> StandalonePythons:
        from wheelhook.devices.standalone import StandalonePythons

        return StandalonePythons(self.settings, self._store, Reporter(self._on_event))

    def _python_to_carry(
        self, earlier: EarlierLock, is_upgrade: bool, asked: Asked, device: Device, wanted: Version
    ) -> StandalonePython:
        from wheelhook.api.pythons import carried_before

        locks = [asked.lock, None if is_upgrade else earlier.pylock]
        pinned = carried_before(locks, device, wanted, self._store)
        return pinned or self._standalone().find(device, wanted)

    def _flags(self) -> str:
        """The options that point the command in a `Finding` at the same environment and device."""
        named = [("--python", self._location.python), ("--target", self._location.target)]
        named += [("--prefix", self.settings.prefix), ("--root", self.settings.root)]
        named += [("--image", self.settings.image)]
        named += [
            ("--device", name) for name in self._named_devices if not isinstance(name, Device)
        ]
        words = [f" {flag} {shlex.quote(os.fspath(value))}" for flag, value in named if value]
        return "".join(words) + (" --user" if self.settings.user else "")


def _configured(
    python: StrPath | None,
    environment: Environment | None,
    active: str | None,
    of_uv: Iterable[Choice] | None,
) -> list[Choice]:
    """What the files and variables say. A venv may have a pip.conf of its own."""
    command = None
    with contextlib.suppress(InputError):  # it is reported when the environment is needed
        command = environment.interpreter if environment else find_python(python, active)
    return configured_choices(command.parent.parent if command else None, of_uv)


def _take_fleet(choices: list[Choice], *, is_for_a_folder: bool) -> Sequence[str]:
    """Remove the devices that a file lists for `lock` and `bundle` alone, and return them.

    A project's list of one still holds where packages go to a folder or an image for that board.
    """
    named = [choice for choice in choices if choice.key == "device"]
    if not (named and named[-1].base and isinstance(named[-1].value, list)):
        return ()
    fleet = merge(named).device
    is_elsewhere = is_for_a_folder or any(choice.key in ("image", "prefix") for choice in choices)
    if len(fleet) < 2 and (is_elsewhere or "pyproject.toml" not in named[-1].origin):
        return ()
    choices[:] = [choice for choice in choices if choice.key != "device"]
    return fleet


def _given_choices(options: Mapping[str, object], devices: Sequence[DeviceLike]) -> list[Choice]:
    given = {key: value for key, value in options.items() if value is not None and value != ()}
    if names := [os.fspath(device) for device in devices if not isinstance(device, Device)]:
        given["device"] = names
    return [own_choice(key, value, f"`{key}`") for key, value in given.items()]


def _requirements_and_packages(
    wanted: Requirements | Iterable[str | Package] | Package | None,
) -> tuple[Requirements, list[Package]]:
    if wanted is None:
        raise InputError("nothing was chosen, so nothing can be installed. `failure` says why.")
    if isinstance(wanted, Requirements):
        return wanted, []
    items = [wanted] if isinstance(wanted, Package | str | os.PathLike) else list(wanted)
    lines = [os.fspath(item) for item in items if not isinstance(item, Package)]
    return Requirements(packages=lines), [item for item in items if isinstance(item, Package)]


def _names(upgrade: bool | Iterable[str]) -> bool | set[str]:
    return upgrade if isinstance(upgrade, bool) else set(map(normalise, as_tuple(upgrade)))
