"""Tries imports: lays packages out as an install would, imports them, and reads the failures."""

from __future__ import annotations

import functools
import json
import os
import re
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from wheelhook.devices.machine import Command, Machine, ThisMachine
from wheelhook.environment.installed import Distribution, InstalledWheel
from wheelhook.model.containers import reachable
from wheelhook.model.device import THIS_MACHINE
from wheelhook.model.environment import Environment
from wheelhook.model.errors import InputError, InstallError
from wheelhook.model.events import Reporter
from wheelhook.model.names import is_system_package, project_in
from wheelhook.model.plan import Package, Plan
from wheelhook.model.text import counted
from wheelhook.model.verdict import Verdict
from wheelhook.model.wheel import Wheel
from wheelhook.planning.bytecode import BytecodeSupply
from wheelhook.planning.operation import Operation
from wheelhook.store.threads import affordable_workers, map_in_threads
from wheelhook.store.wheels import StoredWheel
from wheelhook.version import __version__

_MODULE = re.compile(
    r"(?:[^/]+\.data/(?:pure|plat)lib/)?((?:[^\W\d]\w*/)*[^\W\d]\w*)"
    r"\.(py|so|(?:abi3t?|cpython-[\w-]+|pypy[\w-]+)\.so)"
)
# Importing one of these runs a program, or is for a compiled package's own code to do.
_NEVER = re.compile(r"(^|\.)(setup|conftest|__main__|\w*__mypyc)$")
# At the top of a wheel that has other modules, these were packaged by mistake.
_STRAY = re.compile(r"(^|\.)(tests?|testing|docs?|examples?|benchmarks?|scripts|bin|main)(\.|$)")
# Compiled tests, and builds for CPUs that are chosen at run time.
_OPTIONAL = re.compile(
    r"(^|[._])(tests?|testing|neon|sve|avx\w*|sse\d\w*|x86|amd64|win32|cuda\w*)([._]|$)"
)
_LIBRARY = re.compile(r"(^|\.)lib")
# A large project has a hundred compiled modules, all from one compiler.
_MOST_INNER = 6


def modules_to_import(members: Sequence[str]) -> list[tuple[str, list[str]]]:
    """Each top-level module, with the few inside it that load compiled code.

    A namespace package is shared, so what is in it counts as top-level. Modules that look stray
    are left out, unless the wheel has no others.
    """
    suffixes = {
        found[1].replace("/", "."): found[2] for found in map(_MODULE.fullmatch, members) if found
    }
    packages = {name.removesuffix(".__init__") for name in suffixes if name.endswith(".__init__")}
    inner: dict[str, list[str]] = {}
    for name, suffix in sorted(suffixes.items(), key=lambda item: (item[0].count("."), item[0])):
        top = _outermost(name, packages)
        if _NEVER.search(name) or (suffix == "so" and _LIBRARY.search(name)):
            continue
        # A binding such as pyzbar opens its library in a module of the package's own name.
        is_loader = suffix not in ("py", "so") or name == f"{top}.{top}"
        names = inner.setdefault(top, [])
        inside = name.removesuffix(".__init__").removeprefix(top)
        if is_loader and inside and not _OPTIONAL.search(inside) and len(names) < _MOST_INNER:
            names.append(top + inside)
    tops = [top for top in inner if not _looks_stray(top, suffixes.get(top))] or list(inner)
    plain = [(top, inner[top]) for top in tops if "." not in top]
    return plain + [(top, inner[top]) for top in tops if "." in top][:_MOST_INNER]


def _looks_stray(top: str, suffix: str | None) -> bool:
    """Whether a top-level name suggests that users don't import it. A package has no `suffix`."""
    if _STRAY.search(top):
        return True
    if suffix not in (None, "py"):
        return bool(_OPTIONAL.search(top))
    prefixes = ("_", "test_") if suffix else ("_",)
    in_namespace = top.partition(".")[2]
    return top.rpartition(".")[2].startswith(prefixes) or bool(_OPTIONAL.search(in_namespace))


def _outermost(name: str, packages: set[str]) -> str:
    """The first package on the way to a module, or else the module."""
    parts = name.split(".")
    parents = (".".join(parts[:depth]) for depth in range(1, len(parts)))
    return next((parent for parent in parents if parent in packages), name)


_FATAL_SIGNALS = {signal.SIGILL, signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS, signal.SIGFPE}
# The words of glibc's and musl's loaders, then of numpy, Cython and pybind11 on another's ABI.
_FATAL_WORDS = re.compile(
    r"(?m)^.*(ELF load command|executable stack|undefined symbol|symbol not found"
    r"|version `\S+' not found|wrong ELF class|invalid ELF header|failed to map segment"
    r"|_ARRAY_API not found|may indicate binary incompatibility|multiarray failed to import"
    r"|compiled against (API|ABI) version|Python version mismatch).*$"
)
_MISSING = re.compile(
    r"(?:^|[ '])([\w.+-]+): cannot open shared object file|Error loading shared library ([\w.+-]+):"
)
_QUOTED_CHARACTERS = 300


class Failure(NamedTuple):
    """An import that failed. `libraries` are those that it looked for in vain."""

    module: str
    message: str
    is_fatal: bool = False
    libraries: tuple[str, ...] = ()
    #: The exception's last line, as in "ImportError: …". Empty if the import raised none.
    error: str = ""

    def __str__(self) -> str:
        return f"`import {self.module}` {self.message}"


def failure_in(report: Mapping[str, Any], folder: str) -> Failure:
    """The meaning of a line that import_script.py wrote. Paths in `folder` are shortened."""
    module, output = report["module"], report["output"].replace(f"{folder}/", "")
    number = report.get("signal")
    if number == signal.SIGALRM:
        return Failure(module, "did not finish in time")
    if number:
        lines = [line for line in output.splitlines() if line.strip() and "qemu" not in line]
        last_words = f", saying: {_quoted(lines[-1])}" if lines else ""
        message = f"dies of {signal.strsignal(number)}{last_words}"
        return Failure(module, message, number in _FATAL_SIGNALS)

    error = report["error"].replace(f"{folder}/", "")
    linked = [by_glibc or by_musl for by_glibc, by_musl in _MISSING.findall(f"{error}\n{output}")]
    libraries = tuple(dict.fromkeys([*linked, *report.get("missed", ())]))
    # With a library missing, other errors, such as numpy's failing to import, prove nothing.
    if not linked and (fatal := _FATAL_WORDS.search(f"{error}\n{output}")):
        return Failure(module, f"fails: {_quoted(fatal[0])}", is_fatal=True)
    return Failure(module, f"fails: {_quoted(error)}", libraries=libraries, error=error)


def _quoted(text: str) -> str:
    return " ".join(text.split())[:_QUOTED_CHARACTERS]


RULE = "try"
# For each import. A Pi Zero takes a minute over pandas.
SECONDS = 180
_MOST_ADDITIONS = 4
_IMPORT_BYTES = 256 * 2**20


class Result(NamedTuple):
    """How a package's imports went: the worst `failure`, and the system packages that it missed."""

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
    """Import the named packages from a system with `new`, `staying` and the system packages `apt`.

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

    def install_missing(packages: Collection[str]) -> bool:
        missing = operation.system_of(here.device).missing(packages)
        if not (missing and operation.install_apt):
            return False
        operation.install_apt(missing)
        return True

    here = ThisMachine(operation.python, store, install_missing)
    is_this_board = device.name == THIS_MACHINE or device.board in ("", here.device.board)
    if here.builds_for(device) and is_this_board:
        return here
    obstacle = operation.system.why_no_root()
    if not obstacle:
        return operation.system.root(store, operation.reporter, as_the_board=True)
    if here.builds_for(device):
        return here
    raise InputError(
        f"`try_imports` can't import for {device}: {obstacle}.\n"
        "Run it on the device, or drop `try_imports`."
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
        results = {name: known for name in names if (known := self._cached_result(name))}
        to_try = sorted(set(names) - results.keys())
        if to_try:
            message = f"Trying {counted(len(to_try), 'package')}"
            self._operation.reporter.step(message, is_slow=True, phase="try")
            self._lay_out()
            results |= self._import_all(to_try)
            for name in to_try:
                self._cache_result(name, results[name])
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
        with BytecodeSupply(quiet, self._machine.bytecode_python) as supply:
            quiet.installation(folder).commit(plan, self._new, supply.finish(self._new))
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
        significant = [
            failure
            for failure in failures
            if failure.is_fatal or failure.libraries or failure.module in tops
        ]
        return max(
            significant, key=lambda found: (found.is_fatal, bool(found.libraries)), default=None
        )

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
                    f"`try_imports` can't run Python for {self._operation.device} "
                    f"(status {status}): {text}\nRun it on the device, or drop `try_imports`."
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

    def _cached_result(self, name: str) -> Result | None:
        apt = self._operation.store.fits.get(self._key(name))
        if apt is None or self._operation.settings.refresh:
            return None
        return Result(None, tuple(apt))

    def _cache_result(self, name: str, result: Result) -> None:
        # Even a crash or a loader's error may only mean that memory was short.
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
    """The package of "zbar" or "libzbar.so.0", from the plugins or the system's list of files."""
    system = operation.system
    package = operation.hook.wheelhook_library(name=name, device=operation.device)
    package = package or system.library_package(name)
    if not package:
        soname = re.escape(name) if ".so" in name else rf"lib{re.escape(name)}\.so\.\d+"
        patterns = [f"lib/(?:TRIPLET/)?{soname}"]
        package = system.file_package(patterns, operation.store, operation.reporter)
    return package if package and is_system_package(package) else None
