"""Calls a project's build backend, with `build`."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Literal, TypeVar

import build
import pyproject_hooks

from wheelhook.devices.machine import Command
from wheelhook.model.errors import NoFitError, WheelhookError

T = TypeVar("T")


class BuildFailedError(NoFitError):
    """A build failed."""


class StepFailedError(BuildFailedError):
    """One step of an attempt failed. `output` is the end of what it printed."""

    def __init__(self, output: str) -> None:
        super().__init__("a step of the build failed")
        self.output = output


class Backend:
    """One project's backend. `run` carries out a command, or raises StepFailedError."""

    def __init__(
        self,
        project: str,
        python: str,
        config: Mapping[str, str | Sequence[str]],
        run: Callable[[Command], None],
        *,
        editable: bool,
    ) -> None:
        self._project, self._config, self._run = project, _plain(config) or None, run
        self._kind: Literal["wheel", "editable"] = "editable" if editable else "wheel"
        # The backend's warnings are repeated in this process, but are for the package's author.
        # This is a lasting filter because `catch_warnings` isn't safe in threads.
        if category := getattr(pyproject_hooks, "BuildBackendWarning", None):
            warnings.filterwarnings("ignore", category=category)
        self._builder = _step(lambda: build.ProjectBuilder(project, python, self._call_hook))

    def declared_requirements(self) -> set[str]:
        """What pyproject.toml says that the build needs."""
        return self._builder.build_system_requires

    def own_requirements(self) -> set[str]:
        """What the backend adds. Ask once the declared ones are installed."""
        return _step(lambda: self._builder.get_requires_for_build(self._kind, self._config))

    def wheel(self, folder: str) -> str:
        """Build the wheel into a folder, and return its path."""
        path = _step(lambda: self._builder.build(self._kind, folder, self._config))
        if os.path.dirname(os.path.realpath(path)) != folder or not os.path.isfile(path):
            raise StepFailedError("the backend named a wheel that it didn't make")
        return path

    def _call_hook(
        self,
        cmd: Sequence[str],
        cwd: str | None = None,
        extra_environ: Mapping[str, str] | None = None,
    ) -> None:
        # pyproject-hooks passes its script, a hook's name, and a folder for arguments and results.
        _, script, _, exchange = cmd
        self._run(Command(cmd, cwd or self._project, extra_environ or {}, [script], [exchange]))


def _step(call: Callable[[], T]) -> T:
    """Make one of `build`'s calls, which wraps every exception in its own."""
    try:
        return call()
    except build.BuildBackendException as error:
        if isinstance(error.exception, WheelhookError):
            raise error.exception from None
        raise StepFailedError(f"{getattr(error.exception, 'traceback', '')}\n{error}") from None
    except (build.BuildException, ValueError) as error:
        raise StepFailedError(str(error)) from None


def _plain(config: Mapping[str, str | Sequence[str]]) -> dict[str, str | list[str]]:
    return {key: value if isinstance(value, str) else list(value) for key, value in config.items()}
