"""Calls a project's build backend in a build environment, with `build`."""

from __future__ import annotations

import os
import subprocess
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple, TypeVar

import build
import pyproject_hooks

from wheelhook.building.sources import SourceCode
from wheelhook.building.toolchain import Toolchain
from wheelhook.disk.workers import affordable_workers
from wheelhook.model.environment import Environment
from wheelhook.model.errors import NoFitError
from wheelhook.systems.machine import Command, Machine

T = TypeVar("T")

_COMPILER_BYTES = 512 * 2**20
_JOBS_VARIABLES = (
    "CMAKE_BUILD_PARALLEL_LEVEL",
    "MAX_CONCURRENCY",
    "MAX_JOBS",
    "NPY_NUM_BUILD_JOBS",
)
_LOG_LINES = 25
_LOG_BYTES = 2**18
_FAILURES = (
    build.BuildException,
    build.BuildBackendException,
    subprocess.CalledProcessError,
    ValueError,
)


class BuildFailedError(NoFitError):
    """A backend failed."""


class BuildEnvironment(NamedTuple):
    """Where one build runs. `work` is the only folder that it may write to, beside its project.

    Only a root has a `toolchain`, to which Debian packages can be added.
    """

    machine: Machine
    venv: Environment
    work: str
    variables: Mapping[str, str]
    toolchain: Toolchain | None


class Build:
    """One build in progress."""

    def __init__(
        self,
        source: SourceCode,
        environment: BuildEnvironment,
        project: str,
        log: Path,
        config: Mapping[str, str | Sequence[str]],
    ) -> None:
        self.label, self.environment, self.log = source.label, environment, log
        self._project, self._config = project, dict(config) or None
        self._kind: Literal["wheel", "editable"] = "editable" if source.editable else "wheel"
        # The backend's warnings are repeated in this process, but are for the package's author.
        # This is a lasting filter because `catch_warnings` isn't safe in threads.
        if category := getattr(pyproject_hooks, "BuildBackendWarning", None):
            warnings.filterwarnings("ignore", category=category)
        log.parent.mkdir(parents=True, exist_ok=True)
        log.write_bytes(b"")
        python = environment.venv.shebang
        self._builder = self._step(lambda: build.ProjectBuilder(project, python, self._run))

    def declared_requirements(self) -> set[str]:
        """What pyproject.toml says that the build needs."""
        return self._builder.build_system_requires

    def backend_requirements(self) -> set[str]:
        """What the backend adds. Ask once the declared ones are installed."""
        return self._step(lambda: self._builder.get_requires_for_build(self._kind, self._config))

    def wheel(self) -> str:
        """Build the wheel, and return its path."""
        folder = f"{os.path.realpath(self.environment.work)}/out"
        path = self._step(lambda: self._builder.build(self._kind, folder, self._config))
        if os.path.dirname(os.path.realpath(path)) != folder or not os.path.isfile(path):
            raise BuildFailedError(
                f"the backend of {self.label} named a wheel that it didn't make. Tell its authors."
            )
        return path

    def _step(self, call: Callable[[], T]) -> T:
        """Run a step, and again whenever its failure shows a package that can be added."""
        while True:
            start = self.log.stat().st_size
            try:
                return call()
            except _FAILURES as error:
                output, toolchain = self._logged_since(start), self.environment.toolchain
                if not (toolchain and toolchain.add_what_is_missing(output)):
                    raise BuildFailedError(self._failure(output or str(error))) from None

    def _run(
        self,
        cmd: Sequence[str],
        cwd: str | None = None,
        extra_environ: Mapping[str, str] | None = None,
    ) -> None:
        # pyproject-hooks passes its script, a hook's name, and a folder for arguments and results.
        _, script, _, exchange = cmd
        environment, jobs = self.environment, str(affordable_workers(_COMPILER_BYTES))
        variables = {
            "PATH": f"{environment.venv.scripts}:{environment.machine.path}",
            "TMPDIR": environment.work,
            **{name: os.environ.get(name, jobs) for name in _JOBS_VARIABLES},
            **environment.variables,
            **(extra_environ or {}),
        }
        readable = [script, str(environment.venv.data)]
        writable = [environment.work, self._project, exchange]
        command = Command(cmd, cwd or self._project, variables, readable, writable)
        with self.log.open("ab") as log:
            status = environment.machine.run(command, log)
        if status:
            raise subprocess.CalledProcessError(status, cmd)

    def _logged_since(self, start: int) -> str:
        with self.log.open("rb") as log:
            log.seek(max(start, self.log.stat().st_size - _LOG_BYTES))
            return log.read().decode(errors="replace")

    def _failure(self, output: str) -> str:
        lines = [line[:300] for line in output.expandtabs().splitlines() if line.strip()]
        if self.environment.toolchain:
            advice = (
                "If it lacks a Debian package or a variable, "
                "give it a [recipe.NAME] in wheelhook.toml."
            )
        else:
            advice = (
                "If it lacks a compiler or a header: "
                "sudo apt install build-essential python3-dev, and that library's -dev."
            )
        quoted = [f"  | {line}" for line in lines[-_LOG_LINES:]]
        cause = f"building {self.label} failed; its log, {self.log}, ends:"
        return "\n".join([cause, *quoted, advice])
