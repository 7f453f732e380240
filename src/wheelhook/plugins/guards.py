"""Checks what third-party plugins return, and names the plugin when one fails."""

import contextlib
import copy
import functools
import os
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from typing import Any

import pluggy

from wheelhook.devices.system import System
from wheelhook.model.build import Remedy
from wheelhook.model.device import Device
from wheelhook.model.errors import OutOfMemoryError, PluginError, WheelhookError, is_out_of_memory
from wheelhook.model.facts import Board, OsRelease
from wheelhook.model.names import is_system_package, normalise
from wheelhook.model.recipe import ModuleProvider, Recipe
from wheelhook.model.releases import Source
from wheelhook.model.verdict import Verdict


def _one(*kinds: type) -> Callable[[Any], Any]:
    """A check that passes on a value of one of these types, and raises TypeError for any other."""

    def checked(value: Any) -> Any:
        if not isinstance(value, kinds):
            raise TypeError(f"it gave a {type(value).__name__} where a {kinds[0].__name__} belongs")
        return value

    return checked


def _many(*kinds: type) -> Callable[[Any], Any]:
    """A check that gives a list of these types. A lone value is accepted too."""

    def checked(values: Any) -> list[Any]:
        if isinstance(values, kinds):
            return [values]
        return list(map(_one(*kinds), values))

    return checked


def _rank(value: Any) -> tuple[int, int]:
    priority, score = value
    return _one(int)(priority), _one(int)(score)


def _apt(value: Any) -> dict[str, list[str]]:
    return {project: _many(str)(packages) for project, packages in _one(Mapping)(value).items()}


def _wheel_path(value: Any) -> str:
    path = os.fspath(value)
    if not (isinstance(path, str) and path.endswith(".whl") and os.path.isfile(path)):
        raise ValueError(f"it gave {path!r}, which is not a wheel's path")
    return path


def _names_by_name(value: Any) -> dict[str, str | list[str]]:
    return {
        normalise(name): normalise(other) if isinstance(other, str) else list(map(normalise, other))
        for name, other in _one(Mapping)(value).items()
    }


_RESULTS: dict[str, Callable[[Any], Any]] = {
    "wheelhook_sources": _many(Source),
    "wheelhook_judge_release": _one(Verdict),
    "wheelhook_judge": _one(Verdict),
    "wheelhook_judge_request": _one(Verdict),
    "wheelhook_rank": _rank,
    "wheelhook_inspect": _one(Verdict),
    "wheelhook_library": _one(str),
    "wheelhook_module": _one(ModuleProvider),
    "wheelhook_apt": _apt,
    "wheelhook_planned": _many(Verdict),
    "wheelhook_recipe": _one(Recipe),
    "wheelhook_stand_ins": _names_by_name,
    "wheelhook_build": _wheel_path,
    "wheelhook_toolchain": _one(Recipe),
    "wheelhook_remedy": _many(Remedy),
    "wheelhook_devices": _many(Device, Board, OsRelease),
    "wheelhook_system": _one(System),
}


def guarded(
    name: str, hook: str, implementation: pluggy.HookImpl, owners: dict[int, str]
) -> Callable[..., Any]:
    """The implementation's function, with its result checked and its failures blamed on `name`.

    `owners` learns which plugin gave each source.
    """
    function = implementation.function
    check = _RESULTS.get(hook, lambda value: value)

    def streamed(values: Any) -> Generator[Any, Any, Any]:
        with _blaming(name, f"failed in {hook}"):
            return (yield from values)

    @functools.wraps(function)
    def wrap(*arguments: Any) -> Generator[Any, Any, Any]:
        return (yield from streamed(function(*arguments)))

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        with _blaming(name, f"failed in {hook}"):
            result = function(*arguments)
            if result is None:
                return None
            if hook == "wheelhook_fetch":
                return streamed(map(_one(bytes), _chunks(result)))
            result = check(result)
        if hook == "wheelhook_sources":
            owners.update({id(source): name for source in result})
        return _guarded_system(name, result) if hook == "wheelhook_system" else result

    return wrap if implementation.wrapper or implementation.hookwrapper else call


def _package(value: Any) -> str | None:
    """A name that is not safe in a command is dropped: it may come from a wheel's contents."""
    return value if value is not None and is_system_package(_one(str)(value)) else None


def _packages(values: Any) -> list[str]:
    return list(filter(_package, _many(str)(values)))


_SYSTEM_RESULTS: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(
        ["library_package", "module_package", "file_package", "listed_package_with"], _package
    ),
    **dict.fromkeys(["tool_packages", "listed_packages", "missing", "dependents"], _packages),
    "install_command": _one(str),
}


def _guarded_system(name: str, system: System) -> System:
    """A copy whose methods have their results checked, and their failures blamed on `name`."""

    def call(method: str, *arguments: Any, **options: Any) -> Any:
        with _blaming(name, f"failed in its system's {method}"):
            result = getattr(system, method)(*arguments, **options)
            return _SYSTEM_RESULTS.get(method, lambda value: value)(result)

    checked = copy.copy(system)
    for method, member in vars(System).items():
        if callable(member) and not method.startswith("_"):
            setattr(checked, method, functools.partial(call, method))
    return checked


@contextlib.contextmanager
def _blaming(name: str, what: str) -> Iterator[None]:
    try:
        yield
    except WheelhookError:
        raise
    except (Exception, SystemExit) as error:
        raise blame(name, what, error) from error


def _chunks(result: Any) -> Iterable[Any]:
    """The chunks of a fetch, which a plugin may also return as bytes or as an open file."""
    if isinstance(result, bytes):
        return [result]
    return _read_and_close(result) if hasattr(result, "read") else result


def _read_and_close(stream: Any) -> Iterator[bytes]:
    with stream:
        yield from iter(lambda: stream.read(2**18), b"")


def blame(name: str, what: str, error: BaseException) -> WheelhookError:
    """The error that names a faulty plugin, and says how to go on without it."""
    if is_out_of_memory(error):  # that is no fault of the plugin's
        return OutOfMemoryError()
    return PluginError(
        f"the plugin {name} {what}: {type(error).__name__}: {' '.join(str(error).split())}\n"
        f'To go on without it, pass `disable_plugin="{name}"` '
        f"or set WHEELHOOK_DISABLE_PLUGIN={name}."
    )
