"""Finds and registers plugins, and names the one at fault when a hook fails."""

from __future__ import annotations

import importlib
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import pluggy

from wheelhook import hookspecs
from wheelhook.model.device import Device
from wheelhook.model.errors import PluginError, WheelhookError
from wheelhook.model.releases import Source
from wheelhook.model.reports import PluginInfo
from wheelhook.model.verdict import Verdict

_GROUP = "wheelhook"
# pluggy calls the last one first.
BUILT_IN = {
    "find-links": "sources.find_links",
    "piwheels": "sources.piwheels",
    "index": "sources.indexes",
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


def _one(kind: type) -> Callable[[Any], Any]:
    def checked(value: Any) -> Any:
        if not isinstance(value, kind):
            raise TypeError(f"it gave a {type(value).__name__} where a {kind.__name__} belongs")
        return value

    return checked


def _many(kind: type) -> Callable[[Any], Any]:
    return lambda values: list(map(_one(kind), [values] if isinstance(values, kind) else values))


def _rank(value: Any) -> tuple[int, int]:
    priority, score = value
    return _one(int)(priority), _one(int)(score)


_RESULTS: dict[str, Callable[[Any], Any]] = {
    "wheelhook_sources": _many(Source),
    "wheelhook_judge_release": _one(Verdict),
    "wheelhook_judge": _one(Verdict),
    "wheelhook_judge_request": _one(Verdict),
    "wheelhook_rank": _rank,
    "wheelhook_inspect": _one(Verdict),
    "wheelhook_apt": lambda value: {name: _many(str)(names) for name, names in _one(Mapping)(value).items()},
    "wheelhook_planned": _many(Verdict),
    "wheelhook_devices": _many(Device),
}


class Plugins:
    """One session's plugins. `hook` calls them."""

    def __init__(self, extra: Iterable[object] = (), disabled: Iterable[str] = (), *, discover: bool = True) -> None:
        self._manager = pluggy.PluginManager(_GROUP)
        self._manager.add_hookspecs(hookspecs)
        self.hook = self._manager.hook
        self._disabled = set(disabled)
        self._origins: dict[str, str] = {}
        self.owners: dict[int, str] = {}
        for name, module in BUILT_IN.items():
            self._add(name, "built in", lambda: importlib.import_module(f"wheelhook.plugins.{module}"))  # noqa: B023
        for name, origin, load in _entry_points() if discover else ():
            self._add(name, origin, load)
        for plugin in extra:
            name = str(getattr(plugin, "name", None) or getattr(plugin, "__name__", type(plugin).__name__))
            while name in self._origins:
                name += "+"
            self._add(name, "passed to Session", lambda: plugin)  # noqa: B023

    def describe(self) -> tuple[PluginInfo, ...]:
        return tuple(
            PluginInfo(name, origin, tuple(hook.name for hook in self._hooks_of(name)), name not in self._disabled)
            for name, origin in sorted(self._origins.items(), key=lambda item: (item[1] != "built in", item[0]))
        )

    def implement(self, hook: str) -> bool:
        return bool(getattr(self.hook, hook).get_hookimpls())

    def _hooks_of(self, name: str) -> list[pluggy.HookCaller]:
        plugin = self._manager.get_plugin(name)
        return (self._manager.get_hookcallers(plugin) or []) if plugin is not None else []

    def _add(self, name: str, origin: str, load: Callable[[], object]) -> None:
        if name in self._origins and name not in self._disabled:
            raise PluginError(f"two plugins are called {name}: {origin}, and {self._origins[name]}. Uninstall one.")
        self._origins[name] = origin
        if name in self._disabled:
            return
        if origin == "built in":
            self._manager.register(load(), name)
            return
        try:
            plugin = load()
            self._manager.register(plugin() if isinstance(plugin, type) else plugin, name)
            self._manager.check_pending()
        except (Exception, SystemExit) as error:
            raise blame(name, f"({origin}) can't be loaded", error) from error
        for hook in self._hooks_of(name):
            for implementation in hook.get_hookimpls():
                if implementation.plugin_name == name:
                    implementation.function = self._guarded(name, hook.name, implementation)  # type: ignore[misc]

    def _guarded(self, name: str, hook: str, implementation: pluggy.HookImpl) -> Callable[..., Any]:
        function, check = implementation.function, _RESULTS.get(hook, lambda value: value)
        is_wrapper = implementation.wrapper or implementation.hookwrapper

        def streamed(values: Any) -> Any:
            try:
                return (yield from values)
            except WheelhookError:
                raise
            except Exception as error:
                raise blame(name, f"failed in {hook}", error) from error

        def call(*arguments: Any) -> Any:
            try:
                result = function(*arguments)
                if result is None:
                    return None
                if is_wrapper:
                    return streamed(result)
                if hook == "wheelhook_fetch":
                    return streamed(map(_one(bytes), _chunks(result)))
                result = check(result)
            except WheelhookError:
                raise
            except (Exception, SystemExit) as error:
                raise blame(name, f"failed in {hook}", error) from error
            if hook == "wheelhook_sources":
                self.owners.update({id(source): name for source in result})
            return result

        return call


def _chunks(result: Any) -> Iterable[Any]:
    """Forgive a plugin that returns its bytes whole, or an open file."""
    if isinstance(result, bytes):
        return [result]
    return _read_and_close(result) if hasattr(result, "read") else result


def _read_and_close(stream: Any) -> Iterator[bytes]:
    with stream:
        yield from iter(lambda: stream.read(2**18), b"")


def blame(name: str, what: str, error: BaseException) -> PluginError:
    return PluginError(
        f"the plugin {name} {what}: {type(error).__name__}: {' '.join(str(error).split())}\n"
        f"To go on without it, pass --disable-plugin {name} or set WHEELHOOK_DISABLE_PLUGIN={name}."
    )


def _entry_points() -> Iterator[tuple[str, str, Callable[[], object]]]:
    if not any(map(_may_hold_plugins, sys.path)):
        return
    from importlib.metadata import entry_points

    for entry in sorted(entry_points(group=_GROUP), key=lambda entry: entry.name):
        yield entry.name, f"{entry.dist.name} {entry.dist.version}" if entry.dist else entry.value, entry.load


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
