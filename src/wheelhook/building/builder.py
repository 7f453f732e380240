"""Chooses the machine that builds some source code, and keeps the wheels in the cache.

A build's requirements are installed by the planner, which drives these steps.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from wheelhook.building.backend import Build, BuildEnvironment, BuildFailedError
from wheelhook.building.build_record import with_build_record
from wheelhook.building.failures import COMPILERS
from wheelhook.building.needs import provide_build_packages, rust_obstacle
from wheelhook.building.sources import SourceCode, copy_folder, extract
from wheelhook.building.survey import Survey, survey, survey_folder
from wheelhook.building.toolchain import ESSENTIALS, Toolchain, tools_for
from wheelhook.model.errors import InputError, NoFitError, VerificationError
from wheelhook.model.recipe import Recipe
from wheelhook.model.releases import DistFile
from wheelhook.model.urls import file_url
from wheelhook.operation import Operation
from wheelhook.store.fetcher import Fetcher
from wheelhook.systems.machine import ThisMachine
from wheelhook.systems.roots import DebianRoot, root_obstacle
from wheelhook.version import __version__

_SOURCE = "a source build"


class Builder:
    """Builds one piece of source code: here if that suits the device, or else in a Debian root.

    With no root to be had it builds here, and only a pure wheel will do. With `only_here` it
    builds for this machine, whatever the device.
    """

    def __init__(
        self, operation: Operation, fetcher: Fetcher, source: SourceCode, *, only_here: bool = False
    ) -> None:
        self._operation, self._fetcher, self.source = operation, fetcher, source
        device, settings = operation.device, operation.settings
        self._sdist, self._recipe = None, Recipe()
        if source.is_listed and source.archive:
            self._sdist = source.archive
            self._recipe = operation.recipe(source.archive.name, source.archive.version)
        name = self._sdist.name if self._sdist else source.label
        #: Under this key are the packages that earlier builds turned out to need.
        self._additions_key = f"needs {name} {device.os}"

        here = ThisMachine(operation.python, operation.store)
        #: Whether the device needs another machine's compilers.
        self.is_cross = not here.builds_for(device)
        needs_root = self.is_cross and not only_here
        if needs_root and settings.no_build_isolation:
            raise InputError(
                f"--no-build-isolation builds with this machine's packages, not for {device.name}. "
                "Drop it, or run the command on the device."
            )
        self._must_be_pure = needs_root and bool(root_obstacle(device))
        self._machine: ThisMachine | DebianRoot = here
        if needs_root and not self._must_be_pure:
            self._machine = DebianRoot(device, operation.store, settings, operation.reporter)

    def built_before(self) -> DistFile | None:
        """The wheel of an earlier build with the same source, system and recipe."""
        store = self._operation.store
        known = store.aliases.get(self._key()) if self.source.identity else None
        if not known or not self._fetcher.holds(known[1]):
            return None
        filename, sha256, apt = known
        url = file_url(f"{store.entry(sha256)}/archive")
        return DistFile(filename, url, sha256, apt=apt, source=_SOURCE)

    def is_compiled(self) -> bool:
        return self._survey(self.source.folder).has_compiled_code

    def by_plugin(self) -> DistFile | None:
        """The wheel from a plugin's own builder, if one takes the job."""
        operation = self._operation
        if not (self._sdist and operation.plugins.implementing("wheelhook_build")):
            return None
        with operation.store.scratch() as scratch:
            output = Path(scratch, "out")
            output.mkdir()
            path = operation.hook.wheelhook_build(
                sdist=self._sdist,
                project=Path(self._unpack(scratch)),
                output=output,
                recipe=self._recipe,
                device=operation.device,
                settings=operation.settings,
            )
            if not path:
                return None
            facts = self._facts(by="a plugin")
            return self._keep(with_build_record(os.fspath(path), scratch, facts, None))

    @contextlib.contextmanager
    def start(self) -> Iterator[Build]:
        """Unpack the source, and set up a build environment with an empty venv."""
        operation, source = self._operation, self.source
        with operation.store.scratch() as scratch:
            scratch = os.path.realpath(scratch)
            project = self._unpack(scratch)
            environment = self._environment(scratch, project)
            target = f" for {operation.device.name}" if environment.toolchain else ""
            operation.reporter.step(f"Building {source.label}{target}", is_slow=True)
            try:
                yield Build(source, environment, project, self._log(), self._config())
            except BuildFailedError:
                if self._must_be_pure and self._survey(project).has_compiled_code:
                    raise self._needs_root() from None
                raise

    def finish(self, build: Build) -> DistFile:
        """Build the wheel, whose requirements are in place, and move it into the cache."""
        operation, path, toolchain = self._operation, build.wheel(), build.environment.toolchain
        operation.reporter.step(f"Built {build.label}; its log is {build.log}", is_slow=True)
        if self._must_be_pure and not path.endswith("-any.whl"):
            raise self._needs_root()
        if toolchain:
            if toolchain.additions:
                additions = sorted({*self._earlier_additions(), *toolchain.additions})
                operation.store.aliases.put(self._additions_key, additions)
            by = f"Debian {operation.device.os} for {toolchain.root.architecture.name}"
            facts = self._facts(by=by, packages=sorted(toolchain.packages))
        elif self._sdist:
            facts = self._facts(by="this machine")
        else:
            return self._keep(path)
        with operation.store.scratch() as folder:
            path = with_build_record(path, folder, facts, operation.device.machine)
            return self._keep(path, toolchain.linked_packages(path) if toolchain else ())

    def _config(self) -> dict[str, str | list[str]]:
        """The backend's settings. As in pip, a key that is repeated gives a list."""
        names = ("", self._sdist.name) if self._sdist else ("", *self.source.names)
        given: dict[str, list[str]] = {}
        for project, key, value in self._operation.settings.config_settings:
            if project in names:
                given.setdefault(key, []).append(value)
        return {key: values if values[1:] else values[0] for key, values in given.items()}

    def _needs_root(self) -> NoFitError:
        device = self._operation.device
        return NoFitError(
            f"{self.source.label} has to be compiled for {device}, but {root_obstacle(device)}.\n"
            "Or run the command on the device, or make a bundle there and share it."
        )

    def _unpack(self, scratch: str) -> str:
        """Put the source where the machine can build it, and return the project's folder."""
        source, top, folder = self.source, self.source.folder, f"{scratch}/source"
        if source.archive:
            os.mkdir(folder)
            top = extract(self._fetcher.archive(source.archive), source.archive.filename, folder)
        elif isinstance(self._machine, DebianRoot):
            top = copy_folder(source.folder, folder)
        project = os.path.join(top, source.subdirectory)
        if not any(os.path.isfile(f"{project}/{name}") for name in ("pyproject.toml", "setup.py")):
            raise InputError(
                f"{source.label} has neither pyproject.toml nor setup.py. Name a Python project."
            )
        return project

    def _environment(self, scratch: str, project: str) -> BuildEnvironment:
        operation, machine = self._operation, self._machine
        variables, toolchain = dict(self._recipe.variables), None
        if isinstance(machine, DebianRoot):
            packages = self._build_packages(scratch, project)
            machine.start(f"{scratch}/root", ESSENTIALS)
            toolchain = Toolchain(machine, operation.device, operation.reporter)
            toolchain.add(packages)
        elif self._must_be_pure:
            # Code for this machine is no use, so don't wait for it.
            variables |= {"CC": "false", "CXX": "false"}
        elif self._sdist:
            provide_build_packages(operation, self._sdist, self._fetcher)
        if isinstance(machine, ThisMachine) and operation.settings.no_build_isolation:
            venv = machine.interpreter.environment
        else:
            venv = machine.make_venv(f"{scratch}/venv")
        os.mkdir(f"{scratch}/work")
        return BuildEnvironment(machine, venv, f"{scratch}/work", variables, toolchain)

    def _build_packages(self, scratch: str, project: str) -> set[str]:
        """The Debian packages that a root needs from the start."""
        found = self._survey(project)
        if obstacle := rust_obstacle(found):
            raise NoFitError(f"{self.source.label} can't be built: {obstacle}.")
        packages = tools_for(found.build_requirements)
        packages.update(self._recipe.build_packages, self._earlier_additions())
        if found.has_compiled_code:
            packages.add(COMPILERS)
        if os.path.isdir(f"{scratch}/source/.git"):
            packages.add("git")  # its version may come from its tags
        return packages

    def _earlier_additions(self) -> list[str]:
        return self._operation.store.aliases.get(self._additions_key) or []

    def _survey(self, project: str) -> Survey:
        archive = self.source.archive
        return survey(archive, self._fetcher) if archive else survey_folder(project)

    def _keep(self, path: str, apt: tuple[str, ...] = ()) -> DistFile:
        """Copy a new wheel into the cache, and note what it was built from."""
        source, sdist = self.source, self._sdist
        try:
            wheel = DistFile(os.path.basename(path), file_url(path), apt=apt, source=_SOURCE)
        except ValueError as error:
            message = f"building {source.label} failed: {error}. Tell its authors."
            raise NoFitError(message) from None
        wheel = self._fetcher.with_hash(wheel)
        wheel = replace(wheel, url=file_url(self._fetcher.archive(wheel)))
        built = (wheel.name, wheel.version) if wheel.is_wheel else None
        if sdist and built != (sdist.name, sdist.version):
            raise VerificationError(
                f"{sdist.filename} built {wheel.filename}, another release. Pin another version."
            )
        if source.identity:
            self._operation.store.aliases.put(self._key(), [wheel.filename, wheel.sha256, apt])
        return wheel

    def _facts(self, **how: Any) -> dict[str, Any]:
        """What the wheel's build record says. It has no variable's value, which may be a secret."""
        archive, variables = self.source.archive, sorted(self._recipe.variables)
        if archive:
            source = {"filename": archive.filename, "sha256": archive.sha256}
        else:
            source = {"commit": self.source.identity}
        return {"wheelhook": __version__, "source": source, "variables": variables, **how}

    def _system(self) -> str:
        """Everything about the machine that the wheel depends on."""
        operation, here = self._operation, self._machine.device
        if isinstance(self._machine, DebianRoot):
            return f"{operation.device.os} {operation.device.machine}"
        kind = "IF_PURE" if self._must_be_pure else "HERE"
        libc = f"{here.libc} {here.libc_version}"
        system = f"{here.machine} {here.arm_level} {here.abi} {libc} {kind}"
        return f"{system} {operation.python}" if operation.settings.no_build_isolation else system

    def _key(self) -> str:
        source, recipe = self.source, self._recipe
        builders = self._operation.plugins.implementing("wheelhook_build")
        device = repr(self._operation.device) if builders else ""
        parts = [
            source.identity,
            source.subdirectory,
            self._system(),
            recipe.build_packages,
            recipe.variables,
            builders,
            device,
            self._config(),
        ]
        return f"built {json.dumps(parts, sort_keys=True)}"

    def _log(self) -> Path:
        title = f"{os.path.basename(self.source.label)} {self._operation.device.name}"
        name = re.sub(r"[^\w.]+", "-", title)
        return Path(self._operation.store.logs, f"{name[-120:]}.log")
