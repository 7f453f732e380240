"""Builds source code for the planner, and installs what each build requires."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from wheelhook.disk.workers import affordable_workers, map_in_threads
from wheelhook.environment.bytecode import BytecodeSupply
from wheelhook.environment.installation import Installation
from wheelhook.environment.installed import distributions
from wheelhook.finder.finder import FileId, identity
from wheelhook.finder.verifier import Verifier
from wheelhook.inputs.requirement_text import parse_requirement
from wheelhook.model.errors import BlockedError, NoFitError
from wheelhook.model.events import Event, Reporter
from wheelhook.model.plan import Plan
from wheelhook.model.releases import DistFile
from wheelhook.model.requirements import Requirement
from wheelhook.operation import Operation
from wheelhook.planner.goal import Goal, preferences_of
from wheelhook.planner.outcome import Outcome

# Most plans build nothing, so `building` is imported only when one does.
if TYPE_CHECKING:
    from wheelhook.building.backend import Build
    from wheelhook.building.builder import Builder
    from wheelhook.building.sources import SourceCode

_BUILD_BYTES = 2**30


class Waiting(NamedTuple):
    """The builds that wait for a plan, outermost first, and the reporter of the user's own plan."""

    labels: Sequence[str]
    reporter: Reporter


class Builds:
    """The builds of one plan. `plan` is the planner, which each build's requirements need."""

    def __init__(
        self, verifier: Verifier, plan: Callable[..., Outcome], waiting: Waiting | None = None
    ) -> None:
        self._verifier, self._operation = verifier, verifier.finder.operation
        self._plan = plan
        self._waiting, self._reporter = waiting or Waiting((), self._operation.reporter)

    def of_sdists(self, sdists: Sequence[DistFile]) -> dict[FileId, DistFile]:
        """The wheel of each of an index's sdists, built as many at once as the machine allows.

        A failure doesn't stop the others, so that one run shows them all, and keeps what did build.
        """
        for sdist in sdists:
            self._verifier.admit(sdist)
        self._refuse_unbuildable(sdists)
        built, failures = {}, []

        def attempt(sdist: DistFile) -> None:
            try:
                built[identity(sdist)] = self._of_sdist(sdist)
            except Exception as error:
                failures.append(error)

        workers = 1 if self._waiting else min(len(sdists), affordable_workers(_BUILD_BYTES))
        map_in_threads(attempt, sdists, workers)
        if len(failures) > 1 and all(isinstance(failure, NoFitError) for failure in failures):
            raise NoFitError("\n".join(sorted(set(map(str, failures)))))
        if failures:
            raise failures[0]
        return built

    def _refuse_unbuildable(self, sdists: Sequence[DistFile]) -> None:
        """Name all that can't be built, before any build makes the user wait."""
        from wheelhook.building.needs import cannot_be_built

        lines = []
        for sdist in sdists:
            if obstacle := cannot_be_built(self._operation, sdist, self._verifier.fetcher):
                lines.append(f"{sdist.name} {sdist.version} can't be built: {obstacle}")
        if lines:
            lines.append(
                "Ask for a version that has a wheel, or build it on the device and share a bundle."
            )
            raise NoFitError("\n".join(lines))

    def _of_sdist(self, sdist: DistFile) -> DistFile:
        from wheelhook.building.builder import Builder
        from wheelhook.building.sources import SourceCode

        archive = self._verifier.fetcher.with_hash(sdist)
        label = f"{sdist.name} {sdist.version}"
        source = SourceCode(label, archive, identity=archive.sha256, is_listed=True)
        return self._build(Builder(self._operation, self._verifier.fetcher, source))

    def of_named(self, source: SourceCode) -> DistFile:
        """The wheel of the user's own code. It is built here, and in a root only if it compiles."""
        from wheelhook.building.backend import BuildFailedError
        from wheelhook.building.builder import Builder

        here = Builder(self._operation, self._verifier.fetcher, source, only_here=True)
        if source.editable or not here.is_cross:
            return self._build(here)
        try:
            wheel = self._build(here)
            if not wheel.is_native:
                return wheel
        except BuildFailedError:
            if not here.is_compiled():  # else it may only lack the headers that a root would find
                raise
        return self._build(Builder(self._operation, self._verifier.fetcher, source))

    def _build(self, builder: Builder) -> DistFile:
        source = builder.source
        if wheel := builder.built_before() or builder.by_plugin():
            return wheel
        if source.label in self._waiting:
            chain = " needs ".join([*self._waiting, source.label])
            raise NoFitError(f"building {source.label} needs itself ({chain}). Use a wheel.")
        with builder.start() as build:
            if not self._operation.settings.no_build_isolation:
                self._provide(build, build.declared_requirements(), source)
                self._provide(build, build.backend_requirements(), source)
            return builder.finish(build)

    def _provide(self, build: Build, lines: Collection[str], source: SourceCode) -> None:
        """Install a build's requirements. Wheels come first, whatever may be built."""
        from wheelhook.building.toolchain import PROGRAMS

        origin = f"the build requirements of {build.label}"
        requirements = [parse_requirement(line, origin) for line in sorted(lines)]
        to_build: list[str] = []
        while requirements:
            try:
                self._install(build, requirements, to_build)
                return
            except BlockedError as error:
                # A program such as cmake comes from Debian, where the build can have its packages.
                toolchain = build.environment.toolchain
                names = {line.name for line in requirements if toolchain}
                programs = names & PROGRAMS.keys() & set(error.builds)
                others = [name for name in error.builds if name not in programs]
                # If an sdist may be built, so may its build requirements.
                may_build = self._operation.settings.may_build
                is_allowed = source.is_listed or all(map(may_build, others))
                if not is_allowed or set(others) & set(to_build):
                    raise
                if toolchain:
                    toolchain.add([PROGRAMS[name] for name in programs])
                requirements = [line for line in requirements if line.name not in programs]
                to_build += others
            except NoFitError as error:
                raise NoFitError(f"{source.label} can't be built: {error}") from None

    def _install(self, build: Build, requirements: list[Requirement], to_build: list[str]) -> None:
        operation, environment = self._operation_for(build, to_build), build.environment
        goal = Goal(requirements=requirements, preferred=preferences_of(operation.policy.pins))
        waiting = Waiting([*self._waiting, build.label], self._reporter)
        bytecode = BytecodeSupply(operation, environment.machine.bytecode_python)
        with Installation(operation, environment.venv, bytecode) as installation:
            installed = distributions(environment.venv)
            outcome = self._plan(operation, goal, installed, installation, waiting=waiting)
            self._name_unchecked(build, outcome.plan, operation)
            installation.commit(outcome.plan, outcome.wheels)
        if environment.toolchain:
            environment.toolchain.add(outcome.plan.apt)

    def _operation_for(self, build: Build, to_build: list[str]) -> Operation:
        outer = self._operation
        settings = replace(
            outer.settings,
            build=tuple(to_build),
            replace=(),
            try_imports=False,
            no_binary=(),
            config_settings=(),
        )

        def tell_if_slow(event: Event) -> None:
            if event.is_slow:
                self._reporter.emit(event)

        inner = replace(outer, settings=settings, reporter=Reporter(tell_if_slow))
        device = build.environment.machine.device
        return inner.for_device(device).under(outer.policy.for_build_requirements())

    def _name_unchecked(self, build: Build, plan: Plan, inner: Operation) -> None:
        """A user who checks hashes is told of the code that will run without one."""
        unchecked = [
            f"{package.name} {package.version}"
            for package in plan.packages
            if not inner.policy.hashes(package.name, package.version)
        ]
        if unchecked and self._operation.policy.checks_hashes:
            self._reporter.warn(
                "hash",
                f"building {build.label} runs build requirements that no hash covers: "
                f"{', '.join(unchecked)}. Pin them too, and they will be checked",
            )
