"""Lays packages out as an install would, imports them, and remembers those that pass."""

from __future__ import annotations

import functools
import json
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from wheelhook.disk.workers import affordable_workers, map_in_threads
from wheelhook.environment.bytecode import BytecodeSupply
from wheelhook.environment.installation import Installation
from wheelhook.environment.installed import Distribution
from wheelhook.environment.installed_wheel import InstalledWheel
from wheelhook.inputs.graph import reachable
from wheelhook.model.environment import Environment
from wheelhook.model.errors import InputError, InstallError
from wheelhook.model.events import Reporter
from wheelhook.model.names import is_debian_package, project_in
from wheelhook.model.plan import Package, Plan
from wheelhook.model.systems import SYSTEMS
from wheelhook.model.text import counted
from wheelhook.model.verdict import Verdict
from wheelhook.model.wheel import Wheel
from wheelhook.operation import Operation
from wheelhook.store.wheels import StoredWheel
from wheelhook.systems.architectures import architecture_of
from wheelhook.systems.contents import Contents
from wheelhook.systems.machine import Command, Machine, ThisMachine
from wheelhook.systems.roots import DebianRoot, root_obstacle
from wheelhook.trying.failures import Failure, failure_in
from wheelhook.trying.modules import modules_to_import
from wheelhook.version import __version__

RULE = "try"
# For each import. A Pi Zero takes a minute over pandas.
SECONDS = 180
_MOST_ADDITIONS = 4
_IMPORT_BYTES = 256 * 2**20


class Result(NamedTuple):
    """How a package's imports went: the worst `failure`, and the Debian packages that it missed."""

    failure: Failure | None
    apt: tuple[str, ...] = ()

    @property
    def is_fatal(self) -> bool:
        return bool(self.failure and self.failure.is_fatal)

    @property
    def verdict(self) -> Verdict | None:
        if not self.failure:
            return None
        make = Verdict.reject if self.is_fatal else Verdict.warn
        return make(RULE, str(self.failure))


def try_imports(
    operation: Operation,
    new: Mapping[str, StoredWheel],
    staying: Mapping[str, Distribution],
    names: Collection[str],
    apt: Collection[str],
) -> dict[str, Result]:
    """Import the named packages from a system with `new`, `staying` and the Debian packages `apt`.

    A package that only fails because its dependency does has no result.
    """
    with operation.store.scratch() as scratch:
        trial = _Trial(operation, os.path.realpath(scratch), new, staying, apt)
        results = trial.results(names)
    fatal = {name for name, result in results.items() if result.is_fatal}
    return {
        name: result
        for name, result in results.items()
        if not any(name not in trial.closure(other) for other in fatal & trial.closure(name))
    }


def _machine_for(operation: Operation) -> Machine:
    """This machine if it is the device, else a root, else this machine if it can run the code."""
    device, store = operation.device, operation.store
    here = ThisMachine(operation.python, store, operation.install_apt)
    if here.builds_for(device) and device.board in ("", here.device.board):
        return here
    obstacle = root_obstacle(device)
    if not obstacle:
        return DebianRoot(device, store, operation.settings, operation.reporter, as_the_board=True)
    if here.builds_for(device):
        return here
    raise InputError(
        f"--try can't import for {device}: {obstacle}.\nRun it on the device, or drop --try."
    )


class _Trial:
    """One set of packages, laid out in a scratch folder, and the machine that imports them."""

    def __init__(
        self,
        operation: Operation,
        scratch: str,
        new: Mapping[str, StoredWheel],
        staying: Mapping[str, Distribution],
        apt: Collection[str],
    ) -> None:
        self._operation, self._scratch, self._apt = operation, scratch, sorted(set(apt))
        self._new, self._staying = new, staying
        self._wheels: dict[str, Wheel] = {
            name: InstalledWheel(distribution) for name, distribution in staying.items()
        }
        self._wheels.update(new)
        self._site = f"{scratch}/site"
        self._machine = _machine_for(operation)
        self.closure = functools.cache(self._closure)

    def results(self, names: Collection[str]) -> dict[str, Result]:
        results = {name: known for name in names if (known := self._remembered(name))}
        due = sorted(set(names) - results.keys())
        if due:
            message = f"Trying {counted(len(due), 'package')}"
            self._operation.reporter.step(message, is_slow=True, phase="try")
            self._lay_out()
            results |= self._import_all(due)
            for name in due:
                self._remember(name, results[name])
        if names and self._machine.caveat:
            self._operation.reporter.tell(Verdict.note(RULE, self._machine.caveat))
        return results

    def _lay_out(self) -> None:
        """Copy every file: through a link, an import could write to the cache or a venv."""
        settings = replace(self._operation.settings, link_mode="copy")
        quiet = replace(self._operation, reporter=Reporter(), settings=settings)
        self._machine.start(f"{self._scratch}/root")
        os.mkdir(self._site)
        for distribution in self._staying.values():
            if not distribution.inherited:
                _copy_files(distribution, self._site)
        plan = Plan(quiet.device, tuple(Package(wheel.file) for wheel in self._new.values()))
        folder = Environment.in_folder(self._site)
        bytecode = BytecodeSupply(quiet, self._machine.bytecode_python)
        with Installation(quiet, folder, bytecode) as installation:
            installation.commit(plan, self._new)
        self._machine.add_packages(self._apt)

    def _import_all(self, names: Sequence[str]) -> dict[str, Result]:
        """Import each, and again whenever a library that it missed can be added."""
        results = dict.fromkeys(names, Result(None))
        for _ in range(_MOST_ADDITIONS + 1):
            failures = map_in_threads(self._import, names, affordable_workers(_IMPORT_BYTES))
            lacking = {}
            for name, failure in zip(names, failures, strict=True):
                package = self._package_for(failure, results[name].apt)
                results[name] = Result(failure, (*results[name].apt, *filter(None, [package])))
                if package:
                    lacking[name] = package
            if not self._machine.add_packages(set(lacking.values())):
                break
            names = list(lacking)
        return results

    def _package_for(self, failure: Failure | None, tried: Collection[str]) -> str | None:
        for library in failure.libraries if failure else ():
            package = _package_with_library(self._operation, library)
            if package and package not in tried:
                return package
        return None

    def _import(self, name: str) -> Failure | None:
        """The worst failure among a package's modules."""
        self._operation.reporter.progress(name, "try")
        modules = modules_to_import(self._wheels[name].members)
        failures = self._run_script(modules) if modules else []
        # An inner module may simply not be meant to be imported first.
        tops = dict(modules)
        telling = [
            failure
            for failure in failures
            if failure.is_fatal or failure.libraries or failure.module in tops
        ]
        return max(telling, key=lambda found: (found.is_fatal, bool(found.libraries)), default=None)

    def _run_script(self, modules: Sequence[tuple[str, list[str]]]) -> list[Failure]:
        folder = tempfile.mkdtemp(dir=self._scratch)
        inherited = [package.site for package in self._staying.values() if package.inherited]
        plan = {
            "sites": [self._site, *dict.fromkeys(inherited)],
            "modules": modules,
            "seconds": SECONDS,
            "folder": folder,
        }
        script = Path(__file__).with_name("import_script.py").read_text()
        arguments = [self._machine.python, "-I", "-S", "-B", "-c", script, json.dumps(plan)]
        # A package may take the script's alarm for its own.
        seconds = SECONDS * (1 + sum(1 + len(inner) for _, inner in modules))
        command = Command(arguments, folder, {}, [self._site], [folder], seconds)
        with tempfile.TemporaryFile(dir=folder) as output:
            try:
                status = self._machine.run(command, output)
            except subprocess.TimeoutExpired:
                return [Failure(modules[0][0], "did not finish in time")]
            if status:
                output.seek(0)
                text = output.read().decode(errors="replace").strip()[-400:]
                raise InstallError(
                    f"--try can't run Python for {self._operation.device} (status {status}): "
                    f"{text}\nRun it on the device, or drop --try."
                )
        reports = Path(folder, "failures")
        lines = reports.read_text().splitlines() if reports.exists() else []
        return [failure_in(json.loads(line), self._site) for line in lines]

    def _closure(self, name: str) -> frozenset[str]:
        """The package and its dependencies that are present, under any extra."""

        def dependencies(project: str, extra: str) -> list[tuple[str, str]]:
            names = map(project_in, self._wheels[project].metadata.get_all("Requires-Dist"))
            return [(needed, "") for needed in names if needed in self._wheels]

        return frozenset(reachable([(name, "")], dependencies))

    def _key(self, name: str) -> str:
        files = sorted(map(self._identity, self.closure(name)))
        system = [__version__, repr(self._operation.device), self._machine.fingerprint, self._apt]
        return f"imported {name} {files} {system}"

    def _identity(self, name: str) -> str:
        if name in self._new:
            return str(self._new[name].file.sha256)
        info = self._staying[name].info
        return f"{info} {os.stat(info).st_mtime_ns}"

    def _remembered(self, name: str) -> Result | None:
        apt = self._operation.store.fits.get(self._key(name))
        if apt is None or self._operation.settings.refresh:
            return None
        return Result(None, tuple(apt))

    def _remember(self, name: str, result: Result) -> None:
        # Even a crash or a loader's error may come of a moment when memory was short.
        if not result.failure:
            self._operation.store.fits.put(self._key(name), result.apt)


def _copy_files(distribution: Distribution, site: str) -> None:
    for recorded in distribution.files or ():
        relative = os.path.relpath(recorded.path, distribution.site)
        if relative.startswith("../") or not os.path.isfile(recorded.path):
            continue
        target = f"{site}/{relative}"
        if not os.path.exists(target):  # two packages may share it
            os.makedirs(os.path.dirname(target), exist_ok=True)
            shutil.copy2(recorded.path, target)


def _package_with_library(operation: Operation, name: str) -> str | None:
    """The Debian package of "zbar" or "libzbar.so.0", from the plugins or else Debian's list."""
    device = operation.device
    package = operation.hook.wheelhook_library(name=name, device=device)
    architecture = architecture_of(device)
    if not package and device.os in SYSTEMS and architecture and shutil.which("apt-get"):
        contents = Contents(
            operation.store.roots, device.os, architecture, operation.settings, operation.reporter
        )
        soname = re.escape(name) if ".so" in name else rf"lib{re.escape(name)}\.so\.\d+"
        package = contents.package_with([f"lib/(?:TRIPLET/)?{soname}"])
    return package if package and is_debian_package(package) else None
