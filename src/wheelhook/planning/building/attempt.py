"""One attempt at a build: its folders, its machine, its toolchains and its commands."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from wheelhook.devices.machine import Command, ThisMachine
from wheelhook.devices.system import missing_packages
from wheelhook.model.build import Build
from wheelhook.model.plan import Package
from wheelhook.model.recipe import Recipe, combined
from wheelhook.model.requirements import Requirement
from wheelhook.model.systems import SYSTEMS
from wheelhook.planning.building.backend import Backend, StepFailedError
from wheelhook.planning.building.log import BuildLog
from wheelhook.planning.building.needs import provide_build_packages, uses_dpkg
from wheelhook.planning.building.root import ESSENTIALS, BuildRoot
from wheelhook.planning.building.sources import SourceCode
from wheelhook.planning.building.survey import Survey, build_requirements_in
from wheelhook.planning.operation import Operation
from wheelhook.plugins.debian.architectures import architecture_of
from wheelhook.plugins.debian.archive import Contents
from wheelhook.plugins.debian.roots import DebianRoot
from wheelhook.store.threads import affordable_workers

# The clock and the order of a set would make each build's bytes differ. A zip's dates start here.
_REPRODUCIBLE = {"SOURCE_DATE_EPOCH": "315532800", "PYTHONHASHSEED": "0"}


class Place(NamedTuple):
    """Where an attempt runs. `folder` holds all that it writes, but for a user's own `project`."""

    machine: ThisMachine | DebianRoot
    folder: str
    project: str
    log: BuildLog
    #: Code that is compiled there would be no use to the device.
    must_be_pure: bool


class Attempt(Build):
    """The Build that plugins are given."""

    root: BuildRoot | None = None
    #: The Debian packages that it needs, and that this machine lacks.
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
        if isinstance(machine, DebianRoot):
            machine.start(f"{os.path.dirname(folder)}/root", ESSENTIALS)
            caches = f"{operation.store.roots}/toolchains"
            self.root = BuildRoot(machine, caches, self.work, self._run)
            self.root.add(self.recipe.build_packages)
        if isinstance(machine, ThisMachine) and operation.settings.no_build_isolation:
            self.venv = machine.interpreter.environment
        else:
            self.venv = machine.make_venv(f"{folder}/venv")

        if self._place.must_be_pure:
            toolchains = [Recipe(variables={"CC": "false", "CXX": "false"})]
        else:
            hook = operation.plugins.build_hook
            toolchains = hook.wheelhook_toolchain(build=self, settings=operation.settings)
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
            **_REPRODUCIBLE,
            **self.recipe.variables,
            **command.variables,
        }
        # The venv's files are hard links to the cache's.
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
        operation, machine, device = self._operation, self.machine, self.device
        if isinstance(machine, DebianRoot):
            package = machine.contents.package_with(patterns)
            return None if not package or machine.files.has_package(package) else package
        architecture = architecture_of(device)
        is_debian = device.os in SYSTEMS and uses_dpkg(operation)
        if not (architecture and is_debian and operation.install_apt):
            return None
        package = Contents(
            operation.store.roots, device.os, architecture, operation.settings, operation.reporter
        ).package_with(patterns)
        return package if package and missing_packages(device, [package]) else None
