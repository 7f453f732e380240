"""Finds a session's plugins, and registers them with pluggy."""

from __future__ import annotations

import contextlib
import hashlib
import inspect
import pkgutil
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from importlib.metadata import entry_points
from typing import Any, NamedTuple

import pluggy
from packaging.version import Version

from wheelhook import hookspecs
from wheelhook.devices.boards import Catalogue
from wheelhook.devices.probe import Interpreter
from wheelhook.devices.system import System
from wheelhook.model.device import Device
from wheelhook.model.errors import InputError, PluginError
from wheelhook.model.names import normalise
from wheelhook.model.recipe import Recipe, combined
from wheelhook.model.recipe_tables import Subject
from wheelhook.model.reports import PluginInfo
from wheelhook.model.settings import Settings
from wheelhook.plugins.guards import blame, guarded
from wheelhook.store.threads import Once

_GROUP = "wheelhook"
_BUILT_IN_ORIGIN, _PASSED_ORIGIN = "built in", "passed to Session"
#: By name, the module or class of each, below this package. pluggy calls the last one first.
BUILT_IN = {
    "find-links": "sources.indexes:FindLinks",
    "piwheels": "sources.piwheels",
    "pytorch": "sources.pytorch",
    "index": "sources.indexes:Indexes",
    "boards": "facts:Boards",
    "debian-system": "debian.system",
    "debian": "debian.projects",
    "older-tools": "remedies:OlderTools",
    "old-library": "remedies:OldLibrary",
    "missing-files": "remedies:MissingFiles",
    "jobs": "toolchains:Jobs",
    "gcc": "toolchains:Gcc",
    "rust": "rust",
    "modules": "facts:Modules",
    "recipes": "facts:Recipes",
    "gpio": "facts:Gpio",
    "numpy-abi": "binary.numpy_abi",
    "system-libraries": "binary.libraries",
    "binary": "binary.fitness",
    "ranking": "rules:Ranking",
    "source-only": "rules:SourceOnly",
    "too-new": "rules:TooNew",
    "hash": "rules:Hashes",
    "builder-os": "rules:BuilderOs",
    "not-built": "rules:NotBuilt",
    "skip-reason": "rules:SkipReason",
    "prerelease": "rules:Prerelease",
    "yanked": "rules:Yanked",
    "requires-python": "rules:RequiresPython",
    "python-tag": "rules:PythonTag",
    "platform": "rules:Platform",
}


class _ThirdParty(NamedTuple):
    """Someone else's plugin, not yet loaded."""

    name: str
    origin: str
    load: Callable[[], object]


class Plugins:
    """One session's plugins: the built-in ones, the installed ones and `extra`."""

    def __init__(
        self, extra: Iterable[object] = (), disabled: Iterable[str] = (), *, discover: bool = True
    ) -> None:
        #: A third-party plugin's name, by the `id` of a source that it made.
        self.owners: dict[int, str] = {}
        #: The hooks that third-party plugins implement.
        self.others_hooks: set[str] = set()
        self._disabled = set(disabled)
        self._origins = dict.fromkeys(BUILT_IN, _BUILT_IN_ORIGIN)
        self._others = list(_entry_points()) if discover else []
        for plugin in extra:
            self._add_extra(plugin)
        self._loaded: Once[None, pluggy.PluginManager] = Once()
        if self._others:  # their faults show at once; ours can wait until a hook is called
            self._manager()

    @property
    def hook(self) -> pluggy.HookRelay:
        return self._manager().hook

    def catalogue(self, settings: Settings) -> Catalogue:
        """The devices that have a name. A third party's entry wins over a built-in one."""
        answers = self.hook.wheelhook_devices(settings=settings)
        return Catalogue(entry for answer in reversed(answers) for entry in answer)

    def recognised(self, python: Interpreter, settings: Settings) -> Device:
        """An interpreter's device, on whichever board its model is. A probe knows only ours."""
        if not python.model:
            return python.device
        return replace(python.device, board=self.catalogue(settings).board_of_model(python.model))

    def system(self, device: Device, settings: Settings) -> System:
        return self.hook.wheelhook_system(device=device, settings=settings) or System(device)

    def recipe(self, name: str, version: Version, device: Device, settings: Settings) -> Recipe:
        """What the user and the plugins say that a project needs on the device."""
        recipes = self.hook.wheelhook_recipe(
            name=name, version=version, device=device, settings=settings
        )
        if table := settings.recipe.get(name):
            boards = self.catalogue(settings).names_of(device.board) if table.named_boards else []
            recipes.insert(0, table.recipe_for(Subject(device, boards, version)))
        return combined(recipes, device.board)

    def describe(self) -> tuple[PluginInfo, ...]:
        """Every plugin, disabled or not: the built-in ones first, then by name."""
        manager, described = self._manager(), []
        for name, origin in self._origins.items():
            hooks = tuple(hook.name for hook in _hooks_of(manager, name))
            described.append(PluginInfo(name, origin, hooks, name not in self._disabled))
        described.sort(key=lambda plugin: (plugin.origin != _BUILT_IN_ORIGIN, plugin.name))
        return tuple(described)

    def require(self, settings: Settings) -> None:
        """Raise PluginError unless the required plugins, and those with settings, are present."""
        for name in settings.require_plugin:
            if name in self._disabled or name not in self._names:
                state = "disabled" if name in self._disabled else "not installed"
                raise PluginError(
                    f"the plugin {name} is required, but it is {state}, so nothing was done. "
                    "Install and enable it where wheelhook runs, or take it out of require-plugin."
                )
        accounted_for = set(map(normalise, [*self._names, *self._disabled]))
        # A plugin that a program passes in has no name by which to tell its table.
        is_any_passed = _PASSED_ORIGIN in self._origins.values()
        for name in settings.plugin:
            if normalise(name) not in accounted_for and not is_any_passed:
                raise PluginError(
                    f"[plugin.{name}] is set, but no plugin of that name is installed, so nothing "
                    "was done. Install it where wheelhook runs or, to go on without it, pass "
                    f'`disable_plugin="{name}"`.'
                )

    def check_tables(self, settings: Settings) -> None:
        """Refuse a table that names an unknown board."""
        for key, tables in ("recipe", settings.recipe), ("module", settings.module):
            for name, table in tables.items():
                for board in table.named_boards:
                    if ":" in board or not self.catalogue(settings).board_in(board):
                        raise InputError(
                            f"in [{key}.{name}], {board!r} is not a board, such as pi5 or "
                            "pi-zero-2. Correct it, or describe it in a [board.NAME] table."
                        )

    @property
    def _names(self) -> set[str]:
        return {*BUILT_IN, *(other.name for other in self._others)}

    def implementing(self, hook: str) -> list[str]:
        """The names of the plugins that implement a hook."""
        return [impl.plugin_name for impl in getattr(self.hook, hook).get_hookimpls()]

    def are_built_in(self, hooks: Iterable[str]) -> bool:
        """Whether only built-in plugins implement these hooks."""
        return all(name in BUILT_IN for hook in hooks for name in self.implementing(hook))

    def fingerprint(self, hooks: Iterable[str], settings: Settings) -> dict[str, Any]:
        """For a cache key: the origin, code and settings of each plugin with one of these hooks."""
        tables = {normalise(name): table for name, table in settings.plugin.items()}
        found = {}
        for hook in hooks:
            for impl in getattr(self.hook, hook).get_hookimpls():
                name, code = impl.plugin_name, ""
                if name not in BUILT_IN:
                    with contextlib.suppress(OSError, TypeError):  # it has no source
                        code = inspect.getsource(inspect.getmodule(inspect.unwrap(impl.function)))  # type: ignore[arg-type]
                digest = hashlib.sha256(code.encode()).hexdigest()
                found[name] = [self._origins[name], digest, repr(tables.get(normalise(name)))]
        return found

    def _add_extra(self, plugin: object) -> None:
        own_name = getattr(plugin, "name", None)
        name = str(own_name or getattr(plugin, "__name__", type(plugin).__name__))
        while name in self._names:
            name += "+"
        self._others.append(_ThirdParty(name, _PASSED_ORIGIN, lambda: plugin))

    def _manager(self) -> pluggy.PluginManager:
        return self._loaded.get(None, self._load)

    def _load(self) -> pluggy.PluginManager:
        manager = pluggy.PluginManager(_GROUP)
        manager.add_hookspecs(hookspecs)
        for name, place in BUILT_IN.items():
            if name not in self._disabled:
                manager.register(_instance(pkgutil.resolve_name(f"{__package__}.{place}")), name)
        registered: list[object] = []
        for name, origin, load in self._others:
            self._claim_name(name, origin)
            if name in self._disabled:
                continue
            try:
                plugin = load()
                if plugin in registered:
                    del self._origins[name]  # installed, and passed to Session too
                    continue
                manager.register(_instance(plugin), name)
                manager.check_pending()
            except (Exception, SystemExit) as error:
                raise blame(name, f"({origin}) can't be loaded", error) from error
            registered.append(plugin)
            self._guard(name, _hooks_of(manager, name))
        return manager

    def _claim_name(self, name: str, origin: str) -> None:
        if name in self._origins and name not in self._disabled:
            raise PluginError(
                f"two plugins are called {name}: {origin}, and {self._origins[name]}. "
                "Uninstall one."
            )
        self._origins[name] = origin

    def _guard(self, name: str, hooks: Iterable[pluggy.HookCaller]) -> None:
        """Wrap each of a plugin's functions, so that its faults are reported under its name."""
        for hook in hooks:
            self.others_hooks.add(hook.name)
            for impl in hook.get_hookimpls():
                if impl.plugin_name == name:
                    impl.function = guarded(name, hook.name, impl, self.owners)  # type: ignore[misc]


def _instance(plugin: object) -> object:
    return plugin() if isinstance(plugin, type) else plugin


def _hooks_of(manager: pluggy.PluginManager, name: str) -> list[pluggy.HookCaller]:
    plugin = manager.get_plugin(name)
    if plugin is None:
        return []
    return list(dict.fromkeys(manager.get_hookcallers(plugin) or []))


def _entry_points() -> Iterator[_ThirdParty]:
    for entry in sorted(entry_points(group=_GROUP), key=lambda entry: entry.name):
        origin = f"{entry.dist.name} {entry.dist.version}" if entry.dist else entry.value
        yield _ThirdParty(entry.name, origin, entry.load)
