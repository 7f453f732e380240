"""One attempt at a build: its folders, its machine, its toolchains and the project's backend."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple, TypeVar

import build
import pyproject_hooks

from wheelhook.devices.machine import BuildRoot, Command, Machine, ThisMachine
from wheelhook.model.build import Build
from wheelhook.model.errors import WheelhookError
from wheelhook.model.plan import Package
from wheelhook.model.recipe import Recipe, combined
from wheelhook.model.requirements import Requirement
from wheelhook.planning.building.failures import BuildLog, StepFailedError
from wheelhook.planning.building.needs import is_known_system_here, provide_build_packages
from wheelhook.planning.building.sources import SourceCode, Survey, build_requirements_in
from wheelhook.planning.operation import Operation
from wheelhook.store.text import load_toml
from wheelhook.store.threads import affordable_workers

# The clock and the order of a set would make each build's bytes differ. A zip's dates start here.
_REPRODUCIBLE = {"SOURCE_DATE_EPOCH": "315532800", "PYTHONHASHSEED": "0"}


class Place(NamedTuple):
    """Where an attempt runs. It writes only in `folder`, and in `project` if that is the user's."""

    machine: Machine
    folder: str
    project: str
    log: BuildLog
    #: Whether only a pure wheel will do, because code compiled here wouldn't run on the device.
    must_be_pure: bool


class Attempt(Build):
    """The Build that plugins are given."""

    root: BuildRoot | None = None
    #: The system packages that it needs, and that this machine lacks.
    missing_apt: tuple[str, ...] = ()

    def __init__(
        self, operation: Operation, source: SourceCode, survey: Survey, recipe: Recipe, place: Place
    ) -> None:
        self._operation, self._source, self._place = operation, source, place
        self.machine, self.project = place.machine, Path(place.project)
        self.name, self.device, self.recipe = survey.name, operation.device, recipe
        self.requirements = build_requirements_in(place.project)
        self.is_compiled = survey.has_compiled_code
        #: The build requirements so far, and the packages that were installed for them.
        self.asked: list[Requirement] = []
        self.tools: dict[str, Package] = {}
        self.work = Path(place.folder, "work")
        self.work.mkdir()

    def equip(self) -> Backend:
        """Set up the machine, an empty venv and the toolchains, and return the backend."""
        operation, machine, folder = self._operation, self.machine, self._place.folder
        self.root = machine.start_build(f"{os.path.dirname(folder)}/root", self.work, self._run)
        if self.root:
            self.root.add(self.recipe.build_packages)
        if isinstance(machine, ThisMachine) and operation.settings.no_build_isolation:
            self.venv = machine.interpreter.environment
        else:
            self.venv = machine.make_venv(f"{folder}/venv")

        if self._place.must_be_pure:
            toolchains = [Recipe(variables={"CC": "false", "CXX": "false"})]
        else:
            toolchains = operation.hook.wheelhook_toolchain(
                build=self, system=operation.system, settings=operation.settings
            )
        self.recipe = recipe = combined([self.recipe, *toolchains])
        if self.root:
            self.root.add(recipe.build_packages)
        else:
            label = self._source.label
            self.missing_apt = provide_build_packages(
                operation, label, recipe, is_compiled=self.is_compiled
            )
        config, editable = recipe.config_settings, self._source.editable
        return Backend(str(self.project), self.venv.shebang, config, self._run, editable=editable)

    def _run(self, command: Command) -> None:
        variables = {
            "PATH": f"{self.venv.scripts}:{self.machine.path}",
            "TMPDIR": str(self.work),
            "PYTHONUNBUFFERED": "1",  # else what a setup.py prints would follow its error
            **_REPRODUCIBLE,
            **self.recipe.variables,
            **command.variables,
        }
        # The venv's files may be hard links to the cache's.
        readable = [*command.readable, str(self.venv.data)]
        readable += self.root.readable if self.root else []
        log = self._place.log
        command = command._replace(
            variables=variables,
            readable=[path for path in dict.fromkeys(readable) if path not in command.writable],
            build_folder=self._place.folder,
        )
        with log.step():
            status = self.machine.run(command, log)
            if status > 128:
                log.write(f"\nThe build was killed by signal {status - 128}.\n".encode())
        if status:
            raise StepFailedError(log.tail())

    def jobs(self, bytes_each: int) -> int:
        return affordable_workers(bytes_each)

    def report(self, message: str) -> None:
        self._operation.reporter.step(message, is_slow=True, package=self.name, phase="build")

    def package_with(self, patterns: Sequence[str]) -> str | None:
        operation, system = self._operation, self._operation.system
        if self.root:
            return self.root.package_with(patterns)
        if not (is_known_system_here(operation) and operation.install_apt):
            return None
        package = system.file_package(patterns, operation.store, operation.reporter)
        return package if package and system.missing([package]) else None


T = TypeVar("T")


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
        if (declared := Path(project, "pyproject.toml")).is_file():  # `build` has no limits
            _step(lambda: load_toml(declared.read_text(errors="replace")))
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
