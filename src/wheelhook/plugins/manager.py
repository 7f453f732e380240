"""Finds and registers plugins."""

from __future__ import annotations

import contextlib
import importlib
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

from wheelhook.model.errors import PluginError
from wheelhook.model.names import normalise
from wheelhook.store.threads import Once

if TYPE_CHECKING:
    import pluggy

    from wheelhook.model.events import Reporter
    from wheelhook.model.reports import PluginInfo
    from wheelhook.model.settings import Settings

_GROUP = "wheelhook"
_BUILT_IN_ORIGIN = "built in"
# pluggy calls the last one first.
BUILT_IN = {
    "find-links": "sources.find_links",
    "piwheels": "sources.piwheels",
    "index": "sources.indexes",
    "debian": "debian.projects",
    "older-tools": "remedies.older_tools",
    "old-library": "remedies.old_library",
    "missing-files": "remedies.missing_files",
    "jobs": "toolchains.jobs",
    "gcc": "toolchains.gcc",
    "rust": "toolchains.rust",
    "modules": "modules",
    "recipes": "recipes",
    "gpio": "rules.gpio",
    "numpy-abi": "binary.numpy_abi",
    "system-libraries": "binary.libraries",
    "binary": "binary.fitness",
    "ranking": "rules.ranking",
    "source-only": "rules.source_only",
    "too-new": "rules.too_new",
    "hash": "rules.hashes",
    "builder-os": "rules.builder_os",
    "not-built": "rules.not_built",
    "skip-reason": "rules.skip_reason",
    "prerelease": "rules.prerelease",
    "yanked": "rules.yanked",
    "requires-python": "rules.requires_python",
    "python-tag": "rules.python_tag",
    "platform": "rules.platform",
}
_ONLY_FOR_BUILDS = ("remedies.", "toolchains.")


class _Found(NamedTuple):
    """Someone else's plugin, not yet loaded."""

    name: str
    origin: str
    load: Callable[[], object]


class Plugins:
    """One session's plugins: the built-in ones, the installed ones and `extra`.

    `hook` calls them, but for the built-in toolchains and remedies, which most runs needn't import.
    `build_hook` calls all. `owners` gives a plugin's name by the `id` of a source that it made.
    """

    def __init__(
        self, extra: Iterable[object] = (), disabled: Iterable[str] = (), *, discover: bool = True
    ) -> None:
        self.owners: dict[int, str] = {}
        self._disabled = set(disabled)
        self._origins = dict.fromkeys(BUILT_IN, _BUILT_IN_ORIGIN)
        self._others = list(_entry_points()) if discover else []
        for plugin in extra:
            self._add_extra(plugin)
        #: A guarded copy of each of the others, and the hooks that they implement between them.
        self._copies: dict[str, ModuleType] = {}
        self.others_hooks: set[str] = set()
        if self._others:  # their faults show at once; ours can wait until a hook is called
            self._validate_others()
        self._managers: Once[bool, pluggy.PluginManager] = Once()

    @property
    def hook(self) -> pluggy.HookRelay:
        return self._manager(for_builds=False).hook

    @property
    def build_hook(self) -> pluggy.HookRelay:
        return self._manager(for_builds=True).hook

    def describe(self) -> tuple[PluginInfo, ...]:
        """Every plugin, disabled or not: the built-in ones first, then by name."""
        from wheelhook.model.reports import PluginInfo

        manager, described = self._manager(for_builds=True), []
        for name, origin in self._origins.items():
            hooks = tuple(hook.name for hook in _hooks_of(manager, name))
            described.append(PluginInfo(name, origin, hooks, name not in self._disabled))
        described.sort(key=lambda plugin: (plugin.origin != _BUILT_IN_ORIGIN, plugin.name))
        return tuple(described)

    def require(self, names: Iterable[str]) -> None:
        """Raise PluginError unless these plugins are all present and enabled."""
        for name in names:
            if name in self._disabled or name not in self._names:
                state = "disabled" if name in self._disabled else "not installed"
                raise PluginError(
                    f"the plugin {name} is required, but it is {state}, so nothing was done. "
                    "Install and enable it where wheelhook runs, or take it out of require-plugin."
                )

    def report_unused_tables(self, settings: Settings, reporter: Reporter) -> None:
        """Warn of each [plugin.NAME] table that has no plugin, since it may hold a policy."""
        known = set(map(normalise, self._names))
        for name in settings.plugin:
            if normalise(name) in known:
                continue
            reporter.warn(
                "settings",
                f"[plugin.{name}] has no effect, because no plugin of that name is installed. "
                f'Set require-plugin = ["{name}"] to make this an error',
            )

    @property
    def _names(self) -> set[str]:
        return {*BUILT_IN, *(other.name for other in self._others)}

    def implementing(self, hook: str) -> list[str]:
        """The names of the plugins that implement a hook."""
        return [impl.plugin_name for impl in getattr(self.build_hook, hook).get_hookimpls()]

    def fingerprint(self, hooks: Iterable[str], settings: Settings) -> dict[str, Any]:
        """By name, what each plugin with one of these hooks is: its code and its settings."""
        import hashlib
        import inspect

        tables = {normalise(name): table for name, table in settings.plugin.items()}
        found = {}
        for hook in hooks:
            for impl in getattr(self.build_hook, hook).get_hookimpls():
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
        self._others.append(_Found(name, "passed to Session", lambda: plugin))

    def _manager(self, *, for_builds: bool) -> pluggy.PluginManager:
        def load() -> pluggy.PluginManager:
            manager = _new_manager()
            for name, module in BUILT_IN.items():
                is_needed = for_builds or not module.startswith(_ONLY_FOR_BUILDS)
                if is_needed and name not in self._disabled:
                    manager.register(_hooks_in(f"wheelhook.plugins.{module}"), name)
            for name, copy in self._copies.items():
                manager.register(copy, name)
            return manager

        return self._managers.get(for_builds, load)

    def _claim_name(self, name: str, origin: str) -> None:
        if name in self._origins and name not in self._disabled:
            raise PluginError(
                f"two plugins are called {name}: {origin}, and {self._origins[name]}. "
                "Uninstall one."
            )
        self._origins[name] = origin

    def _validate_others(self) -> None:
        """Have pluggy validate each in a manager without the built-in ones, and keep a copy."""
        from wheelhook.plugins.guards import blame

        manager, seen = _new_manager(), []
        for name, origin, load in self._others:
            self._claim_name(name, origin)
            if name in self._disabled:
                continue
            try:
                plugin = load()
                if plugin in seen:
                    del self._origins[name]  # installed, and passed to Session too
                    continue
                if isinstance(plugin, type):
                    plugin = plugin()
                manager.register(plugin, name)
                manager.check_pending()
                hooks = _hooks_of(manager, name)
                self._copies[name] = self._guarded_copy(name, hooks)
            except (Exception, SystemExit) as error:
                raise blame(name, f"({origin}) can't be loaded", error) from error
            self.others_hooks.update(hook.name for hook in hooks)
            seen.append(plugin)

    def _guarded_copy(self, name: str, hooks: Iterable[pluggy.HookCaller]) -> ModuleType:
        """A plugin with the same implementations as a registered one, each of them guarded."""
        from wheelhook.hookspecs import hookimpl
        from wheelhook.plugins.guards import guarded

        copy = ModuleType(name)
        for hook in hooks:
            own = [impl for impl in hook.get_hookimpls() if impl.plugin_name == name]
            # pluggy registers in order of name, and puts each `trylast` before all the others.
            late = [impl for impl in reversed(own) if impl.trylast]
            usual = [impl for impl in own if not impl.trylast]
            for number, implementation in enumerate([*late, *usual]):
                options = implementation.opts.copy()
                options["specname"] = hook.name
                function = guarded(name, hook.name, implementation, self.owners)
                setattr(copy, f"{hook.name}_{number:04}", hookimpl(function, **options))
        return copy


def _new_manager() -> pluggy.PluginManager:
    import pluggy

    manager = pluggy.PluginManager(_GROUP)
    manager.add_hookspecs(_hooks_in("wheelhook.hookspecs"))
    return manager


def _hooks_in(module: str) -> ModuleType:
    """A module's hooks alone, since pluggy is slow to look at each of its other names."""
    names = vars(importlib.import_module(module))
    own = {name: function for name, function in names.items() if name.startswith(f"{_GROUP}_")}
    hooks = ModuleType(module)
    vars(hooks).update(own, __dir__=own.keys)  # or it would look at __doc__ and the like too
    return hooks


def _hooks_of(manager: pluggy.PluginManager, name: str) -> list[pluggy.HookCaller]:
    plugin = manager.get_plugin(name)
    if plugin is None:
        return []
    return manager.get_hookcallers(plugin) or []


def _entry_points() -> Iterator[_Found]:
    if not any(map(_may_hold_plugins, sys.path)):
        return
    from importlib.metadata import entry_points

    for entry in sorted(entry_points(group=_GROUP), key=lambda entry: entry.name):
        origin = f"{entry.dist.name} {entry.dist.version}" if entry.dist else entry.value
        yield _Found(entry.name, origin, entry.load)


def _may_hold_plugins(folder: str) -> bool:
    """A quick look, which spares most runs the import of importlib.metadata."""
    try:
        names = os.listdir(folder or ".")
    except OSError:
        return os.path.isfile(folder)
    for name in names:
        if name.endswith((".dist-info", ".egg-info")):
            try:
                with open(os.path.join(folder, name, "entry_points.txt"), "rb") as stream:
                    if f"[{_GROUP}]".encode() in stream.read():
                        return True
            except OSError:
                continue
    return False
