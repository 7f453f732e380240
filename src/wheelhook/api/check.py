"""`check` and `fix`: diagnoses an environment, whoever installed it, and carries out the advice."""

from __future__ import annotations

import contextlib
import functools
import os
import shlex
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from wheelhook.api.install import install, provide_system_packages
from wheelhook.environment import recovery as locking
from wheelhook.environment.damage import Damage
from wheelhook.environment.graph import SEEDS, PackageGraph
from wheelhook.environment.history import History
from wheelhook.environment.installed import (
    Distribution,
    InstalledWheel,
    all_distributions,
    distributions,
    nameless,
)
from wheelhook.environment.location import Location
from wheelhook.environment.venvs import moved_from, stranded_in
from wheelhook.model.environment import Environment
from wheelhook.model.errors import InputError
from wheelhook.model.imports import SearchPath
from wheelhook.model.plan import Plan
from wheelhook.model.reports import Finding, Repair
from wheelhook.model.requirements import Requirement, pin_of, unmet
from wheelhook.model.text import counted, one_line
from wheelhook.model.verdict import Effect, Verdict
from wheelhook.planning.faults import is_failed_import
from wheelhook.planning.finder import Finder
from wheelhook.planning.goal import Goal, Preference
from wheelhook.planning.operation import Operation
from wheelhook.planning.review import PackageSet, Present, Review, review
from wheelhook.planning.verifier import Verifier
from wheelhook.store.threads import map_in_threads, usable_cores
from wheelhook.version import __version__


class Diagnosis(NamedTuple):
    """A finding, with its fix in a form that can be carried out.

    That is to `reinstall` packages, to `install` a requirement, or to add `apt` packages.
    """

    finding: Finding
    reinstall: Sequence[Distribution] = ()
    install: Requirement | None = None
    apt: Sequence[str] = ()
    #: No metadata names what is to be installed, so it must count as requested.
    is_undeclared: bool = False


def diagnose(operation: Operation, location: Location, flags: str) -> list[Diagnosis]:
    """All that is wrong with it. `flags` make a suggested command act on the same place."""
    environment = location.as_if_mended(operation.device)
    found = list(_stranded(operation, location, environment, flags))
    if not environment.purelib.is_dir():
        if found:
            return found
        raise InputError(
            f"{environment.purelib} does not exist. Name the folder that was installed into."
        )
    with locking.locked(environment, operation.reporter):
        examination = _Examination(operation, environment, location.search_path(environment), flags)
        return [*found, *examination.diagnoses()]


def _stranded(
    operation: Operation, location: Location, environment: Environment, flags: str
) -> Iterator[Diagnosis]:
    packages = list(stranded_in(environment).values())
    if packages:
        python = packages[0].site.split("/")[-2].removeprefix("python")
        message = (
            f"{counted(len(packages), 'package')} stayed with Python {python}, "
            f"and its Python is now {operation.device.python_minor}"
        )
    elif location.broken_venv:
        message = "its Python is gone, or its pyvenv.cfg is empty"
    elif former := moved_from(environment):
        message = one_line(f"it was moved from {former}, which `activate` still names")
    else:
        return
    finding = Finding(
        one_line(environment.data.name), "venv", message, f"wheelhook check --fix{flags}"
    )
    yield Diagnosis(finding)


class _Examination:
    def __init__(
        self, operation: Operation, environment: Environment, search_path: SearchPath, flags: str
    ) -> None:
        self._environment, self._visible = environment, distributions(environment)
        operation = operation.under_kept(package.overrides for package in self._visible.values())
        self._operation, self._search_path, self._flags = operation, search_path, flags
        self._own = [package for package in all_distributions(environment) if not package.inherited]
        self._nameless = list(nameless(environment))
        self._graph = operation.graph(self._visible)
        self._versions = self._graph.versions
        self._damage = Damage(self._own)

    def diagnoses(self) -> Iterator[Diagnosis]:
        for distribution in self._nameless:
            # One beside a sound package of its name is only litter.
            if distribution.name not in self._visible or self._visible[distribution.name].inherited:
                yield self._reinstall(distribution, "record", next(self._damage.of(distribution)))
        lines = map_in_threads(lambda each: list(self._damage.of(each)), self._own, usable_cores())
        damage = dict(zip(self._own, lines, strict=True))
        with self._earlier_readings(is_intact=not any(lines)) as readings:
            found = self._review(readings)
        failed = {
            name: result
            for name, result in found.trials.items()
            if not result.apt
            and is_failed_import(self._operation, InstalledWheel(self._visible[name]), result)
        }
        for warning in found.warnings:
            if not any(warning.message.endswith(str(each.failure)) for each in failed.values()):
                self._operation.reporter.tell(warning)
        for name, result in failed.items():
            fix = "install a version of it, or of the package that it fails in, that works"
            yield Diagnosis(_finding(self._visible[name], "try", str(result.failure), fix))
        for distribution in self._own:
            visible = self._visible[distribution.name]
            if distribution.info != visible.info:
                message = f"installed twice, as {visible.version} and {distribution.version}"
                yield self._reinstall(distribution, "duplicate", message)
                continue
            yield from self._unmet_requirements(distribution)
            for line in damage[distribution]:
                yield self._reinstall(distribution, "record", line)
            yield from self._moved_commands(distribution)
            yield from self._misfits(distribution, found)
            yield from self._missing_imports(distribution, found)
            yield from self._missing_libraries(distribution, found)

    @contextlib.contextmanager
    def _earlier_readings(self, *, is_intact: bool) -> Iterator[dict[str, dict[str, Any]]]:
        """By package, what was read from its files. It is kept for as long as no file changes."""
        records = [package.read("RECORD") or "" for package in self._own]
        cache, key = self._operation.store.fits, f"readings {__version__} {records}"
        is_kept = is_intact and all(records)
        readings = (is_kept and cache.get(key)) or {}
        count = sum(map(len, readings.values()))
        yield readings
        if is_kept and sum(map(len, readings.values())) > count:
            cache.put(key, readings)

    def _review(self, readings: dict[str, dict[str, Any]]) -> Review:
        """The review that an install of all these packages would get."""
        verifier = Verifier(self._operation, Finder(self._operation, sources=[]))
        staying = {}
        for name, distribution in self._visible.items():
            own = None if distribution.inherited else readings.setdefault(name, {})
            wheel, judged = InstalledWheel(distribution, own), None
            if not (distribution.inherited or distribution.lost_records):
                judged = verifier.verify_installed(wheel)
            staying[name] = Present(distribution, wheel, judged)
        kept = [name for name, present in staying.items() if present.judged]
        packages = PackageSet(self._versions, {}, staying, kept, search_path=self._search_path)
        return review(self._operation, packages)

    def _unmet_requirements(self, distribution: Distribution) -> Iterator[Diagnosis]:
        for requirement in unmet(self._graph.requirements(distribution.name), self._versions):
            present = self._versions.get(requirement.name)
            state = f"{present} is installed" if present else "it is not installed"
            message = f"requires {requirement}, but {state}"
            yield self._install(distribution, "requirement", message, requirement)

    def _moved_commands(self, distribution: Distribution) -> Iterator[Diagnosis]:
        folder = os.path.realpath(self._environment.scripts)
        for path, _ in distribution.files or ():
            if os.path.dirname(path) == folder and (former := moved_from(self._environment, path)):
                message = f"its command {os.path.basename(path)} still runs the Python in {former}"
                yield self._reinstall(distribution, "moved", message)
                return

    def _misfits(self, distribution: Distribution, found: Review) -> Iterator[Diagnosis]:
        """What an install would have refused."""
        name = distribution.name
        if rejection := found.rejections.get(name):
            is_from_trying = name in found.trials and found.trials[name].verdict == rejection
            options = "--try " if is_from_trying else ""
            yield self._reinstall(distribution, rejection.rule, rejection.message, options)
            return
        for clash in found.clashes:
            if clash.file.name == name:
                other = f"{clash.constraint.name} {clash.version}"
                message = f"can't run beside {other}: {clash.verdict.message}"
                yield self._install(distribution, clash.verdict.rule, message, clash.constraint)

    def _missing_imports(self, distribution: Distribution, found: Review) -> Iterator[Diagnosis]:
        for lack, words in found.lacks:
            # One that was added has been reported already, among the unmet requirements.
            if lack.project != distribution.name or str(lack.requirement) in distribution.added:
                continue
            if lack.requirement:
                fix = self._install(distribution, words.rule, words.message, lack.requirement)
                yield fix._replace(is_undeclared=True)
            else:
                yield Diagnosis(_finding(distribution, words.rule, words.message, words.hint))

    def _missing_libraries(self, distribution: Distribution, found: Review) -> Iterator[Diagnosis]:
        """What the plugins have a fix for, and the system packages that it lacks."""
        name, reporter = distribution.name, self._operation.reporter
        missing = [
            package for package in found.apt.get(name, ()) if package in found.missing_packages
        ]
        unmentioned = missing
        for verdict in found.verdicts:
            if verdict.project != name:
                continue
            if verdict.hint:
                finding = _finding(distribution, verdict.rule, verdict.message, verdict.hint)
                unmentioned = [each for each in unmentioned if each != verdict.system_package]
                yield Diagnosis(finding, apt=missing)
            elif verdict.effect is Effect.REJECT:
                yield self._reinstall(distribution, verdict.rule, verdict.message)
            else:
                reporter.tell(verdict.about(name))
        if not unmentioned:
            return
        rule, message = "apt", f"needs {' and '.join(unmentioned)}"
        if name in found.trials and found.trials[name].apt:
            rule, message = "try", f"{message} to be imported"
        elif self._operation.device.root is None or not self._operation.system.name:
            # Its packages can't be read from here, and it may well have them.
            reporter.tell(Verdict.note(rule, f"{name} {message} on the device"))
            return
        fix = self._operation.system.install_command(unmentioned)
        yield Diagnosis(_finding(distribution, rule, message, fix), apt=missing)

    def _reinstall(
        self, distribution: Distribution, rule: str, message: str, options: str = ""
    ) -> Diagnosis:
        name = shlex.quote(distribution.name)
        fix = f"wheelhook install {options}--reinstall {name}{self._flags}"
        return Diagnosis(_finding(distribution, rule, message, fix), reinstall=[distribution])

    def _install(
        self, distribution: Distribution, rule: str, message: str, requirement: Requirement
    ) -> Diagnosis:
        fix = f"wheelhook install {shlex.quote(str(requirement))}{self._flags}"
        return Diagnosis(_finding(distribution, rule, message, fix), install=requirement)


def _finding(distribution: Distribution, rule: str, message: str, fix: str) -> Finding:
    return Finding(one_line(distribution.name), rule, one_line(message), one_line(fix))


def repair(operation: Operation, location: Location, flags: str, *, dry_run: bool) -> Repair:
    """Mend what can be mended, and check again. See `diagnose` for `flags`."""
    diagnoses = diagnose(operation, location, flags)
    found = tuple(diagnosis.finding for diagnosis in diagnoses)
    environment = location.as_if_mended(operation.device)
    stranded = list(stranded_in(environment).values())

    plan = Plan(operation.device)
    if stranded or any(fix.reinstall or fix.install for fix in diagnoses):
        pinned = _under_earlier_pins(operation, [*all_distributions(environment), *stranded])
        goal = functools.partial(_goal, operation, diagnoses, stranded)
        plan = install(pinned, location, goal, dry_run=dry_run, is_repair=True)
    lacking = sorted({*plan.apt, *(package for fix in diagnoses for package in fix.apt)})
    if dry_run or not found:
        return Repair(found, replace(plan, apt=tuple(lacking)), found)

    provide_system_packages(operation, operation.system.missing(lacking))
    location.mend_venv(environment)
    if stranded:
        History(environment).prune(0)  # it has the other Python's files
    _tell_of_moves(operation, plan, stranded)
    remaining = tuple(diagnosis.finding for diagnosis in diagnose(operation, location, flags))
    return Repair(found, replace(plan, warnings=operation.reporter.warnings), remaining)


def _under_earlier_pins(operation: Operation, packages: Iterable[Distribution]) -> Operation:
    """Where hashes are required, a file that was installed under a pin may come in again."""
    if not operation.policy.requires_hashes:
        return operation
    pins = {
        package.name: pin_of(package.name, package.version, str(package.receipt.get("sha256")))
        for package in packages
        if package.receipt.get("pinned")
    }
    return operation.under(operation.policy.with_pins(pins.values()))


def _goal(
    operation: Operation,
    diagnoses: Sequence[Diagnosis],
    stranded: Sequence[Distribution],
    installed: PackageGraph,
) -> Goal:
    """The same versions again wherever they fit, from the cache if it has them."""
    broken = {package.name: package for fix in diagnoses for package in fix.reinstall}
    # What has been installed for the new Python since is the user's later word.
    coming = {package.name: package for package in stranded if package.name not in installed.own}
    graph = operation.graph({**installed.packages, **coming, **broken})
    names = [*broken, *(name for name in graph.roots() if name in coming)]
    names += [name for name in coming if coming[name].origin and name not in names]
    requirements = [_requirement(graph, name) for name in names]
    requirements += [fix.install._replace(marker=None) for fix in diagnoses if fix.install]
    undeclared = {fix.install.name for fix in diagnoses if fix.install and fix.is_undeclared}
    # An old pip or setuptools doesn't run on a new Python.
    same = {name: coming[name] for name in coming.keys() - SEEDS} | broken
    return Goal(
        requirements=requirements,
        preferred={name: Preference(package.version) for name, package in same.items()},
        cached={name: list(broken[name].cached_wheels(operation.store)) for name in broken},
        reinstall={*broken, *coming},
        implied={requirement.name for requirement in requirements} - undeclared,
    )


def _requirement(graph: PackageGraph, name: str) -> Requirement:
    requested, origin = graph.as_requested(name), graph.packages[name].origin
    return origin._replace(extras=requested.extras) if origin else requested


def _tell_of_moves(operation: Operation, plan: Plan, stranded: Sequence[Distribution]) -> None:
    versions = {package.name: package.version for package in stranded}
    for package in plan.packages:
        before = versions.get(package.name, package.version)
        if before != package.version:
            message = f"{package.name} moves from {before} to {package.version}, for the new Python"
            operation.reporter.tell(Verdict.note("venv", message))
