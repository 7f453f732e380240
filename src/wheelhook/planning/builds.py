"""Builds source code for the planner, and goes back to an older version if the newest can't."""

from __future__ import annotations

import bisect
import contextlib
import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from packaging.version import Version

from wheelhook.environment.installed import distributions
from wheelhook.formats.requirements_file import parse_requirement
from wheelhook.model.build import BuildFailure, Remedy
from wheelhook.model.errors import BlockedError, Blocker, NoFitError, SourceError, WayOut, reworded
from wheelhook.model.events import Event, Reporter
from wheelhook.model.facts import python_release_date
from wheelhook.model.names import parse_version
from wheelhook.model.plan import Plan
from wheelhook.model.releases import DistFile
from wheelhook.model.requirements import NO_OVERRIDES, Request, Requirement
from wheelhook.model.urls import without_variables
from wheelhook.model.verdict import Verdict
from wheelhook.planning.artifacts import Learned
from wheelhook.planning.building.failures import TooNewError
from wheelhook.planning.bytecode import BytecodeSupply
from wheelhook.planning.draft import Outcome
from wheelhook.planning.finder import FileId, Finder, identity
from wheelhook.planning.goal import Goal, preferences_of
from wheelhook.planning.operation import Operation
from wheelhook.planning.reasons import in_words, release_date, staleness
from wheelhook.planning.verifier import Verifier
from wheelhook.store.threads import affordable_workers, map_in_threads

if TYPE_CHECKING:
    from wheelhook.planning.building.attempt import Attempt
    from wheelhook.planning.building.builder import Builder
    from wheelhook.planning.building.failures import Healing
    from wheelhook.planning.building.sources import SourceCode

# Most plans build nothing, so `building` is imported only when one does.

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
        self._verifier, self._operation = verifier, verifier.operation
        self._plan = plan
        self._waiting, self._reporter = waiting or Waiting((), self._operation.reporter)
        #: By project, the cures that a version needed before it proved too new.
        self._cures: dict[str, list[Any]] = {}

    def attempt_all(
        self, sdists: Sequence[DistFile]
    ) -> tuple[dict[FileId, DistFile], dict[DistFile, Exception]]:
        """The wheels and the failures of an index's sdists, built as many at once as can be.

        A failure doesn't stop the others, so that one run shows them all, and keeps what did build.
        """
        for sdist in sdists:
            self._verifier.admit(sdist)
        built, failures = {}, {}

        def attempt(sdist: DistFile) -> None:
            try:
                built[identity(sdist)] = self.of_sdist(sdist)
            except Exception as error:
                failures[sdist] = error

        workers = 1 if self._waiting else min(len(sdists), affordable_workers(_BUILD_BYTES))
        map_in_threads(attempt, sdists, workers)
        return built, failures

    def of_sdist(self, sdist: DistFile) -> DistFile:
        return self._build(self._builder_of(sdist, self._operation))

    def earlier(self, sdist: DistFile) -> DistFile | None:
        """The wheel that the cache has from a build of the sdist, in a root or not."""
        unconfined = replace(self._operation, is_confined=False)
        wheel = self._builder_of(sdist, unconfined).built_before()
        return wheel or self._builder_of(sdist, self._operation).built_before()

    def _builder_of(self, sdist: DistFile, operation: Operation) -> Builder:
        from wheelhook.planning.building.builder import Builder
        from wheelhook.planning.building.sources import SourceCode

        self._verifier.admit(sdist)
        archive = self._verifier.fetcher.with_hash(sdist)
        label = f"{sdist.name} {sdist.version}"
        source = SourceCode(label, archive, identity=archive.sha256, is_listed=True)
        return Builder(operation, self._verifier.fetcher, source)

    def of_named(self, source: SourceCode) -> DistFile:
        """The wheel of the user's own code. It is built here, unless it compiles for elsewhere."""
        from wheelhook.planning.building.builder import Builder

        here = Builder(self._operation, self._verifier.fetcher, source, only_here=True)
        if source.editable or not here.is_cross:
            return self._build(here)
        if not here.survey.has_compiled_code or self._operation.settings.no_build_isolation:
            wheel = self._build(here)
            if not wheel.is_native:
                return wheel
        return self._build(Builder(self._operation, self._verifier.fetcher, source))

    def _build(self, builder: Builder) -> DistFile:
        """The wheel. A failure names the package as a blocker, before any tool that it needs."""
        try:
            return self._build_with_remedies(builder)
        except NoFitError as error:
            if name := builder.survey.name:
                tools = [
                    tool._replace(required_by=tool.required_by or (name,))
                    for tool in error.blockers
                ]
                error.blockers = (
                    Blocker(name, parse_version(builder.survey.version), kind="build-failed"),
                    *tools,
                )
            raise

    def _build_with_remedies(self, builder: Builder) -> DistFile:
        from wheelhook.planning.building.failures import StepFailedError

        source = builder.source
        if wheel := builder.built_before() or builder.by_plugin():
            return wheel
        if source.label in self._waiting:
            chain = " needs ".join([*self._waiting, source.label])
            raise NoFitError(f"building {source.label} needs itself ({chain}). Use a wheel.")
        with builder.running(self._cures.get(builder.survey.name, ())) as healing:
            while True:
                with builder.attempt(healing) as attempt:
                    try:
                        return builder.finish(attempt, self._wheel(attempt, builder), healing)
                    except StepFailedError as error:
                        builder.require_root_if_compiled()
                        log = error.output
                    except NoFitError as error:
                        # Tools that can't be had together end a guess, but not the build.
                        if not healing.is_guessing:
                            raise
                        log = str(error).partition("\n")[0]
                    try:
                        remedy = self._remedy(attempt, source, log, healing)
                    except TooNewError:
                        if not healing.is_guessing:
                            self._cures[builder.survey.name] = healing.to_json()
                        raise
                attempt.report(f"Trying {source.label} again, with {remedy.message}")

    def _wheel(self, attempt: Attempt, builder: Builder) -> str:
        from wheelhook.planning.building.failures import StepFailedError, undeclared_calls

        backend, source = attempt.equip(), builder.source
        if not self._operation.settings.no_build_isolation:
            self._provide(attempt, backend.declared_requirements(), source)
            self._provide(attempt, backend.own_requirements(), source)
        path = backend.wheel(f"{attempt.work}/out")
        if errors := undeclared_calls(builder.log.tail(), path):
            _, proposed = self._diagnose(attempt, source, errors)
            if any(remedy.is_older_version for remedy in proposed):
                raise StepFailedError(errors)
        return path

    def _diagnose(
        self, attempt: Attempt, source: SourceCode, log: str
    ) -> tuple[BuildFailure, list[Remedy]]:
        """The failure that a log shows, and the remedies that the plugins propose."""
        from wheelhook.planning.building.failures import what_matters

        operation = self._operation
        tools = {name: tool.version for name, tool in attempt.tools.items()}
        inner = self._operation_for(attempt, [])
        finder = Finder(inner)
        released = _released(source, attempt.project, finder)
        dates_of = functools.partial(
            _dates_of_usable, finder, [*attempt.asked, *inner.policy.constraints]
        )
        failure = BuildFailure(log, *what_matters(log), released, tools, dates_of)
        answers = operation.hook.wheelhook_remedy(
            build=attempt, failure=failure, system=operation.system, settings=operation.settings
        )
        return failure, [remedy for answer in answers for remedy in answer]

    def _remedy(self, attempt: Attempt, source: SourceCode, log: str, healing: Healing) -> Remedy:
        """What to try after a failure. Raises if nothing is left."""
        operation = self._operation
        failure, proposed = self._diagnose(attempt, source, log)
        if not (dated := _dated_tools(operation, failure.tools)):
            return healing.next_after(failure, proposed, attempt.missing_apt)
        try:  # still older tools would be tried in vain
            cures = [remedy for remedy in proposed if not remedy.is_guess]
            return healing.next_after(failure, cures, attempt.missing_apt)
        except NoFitError as error:
            reason = (
                "The likely cause is `exclude_newer`, which dates the build's tools too, to before "
                f"Python {operation.device.python_minor} came out. To leave them undated"
            )
            options = tuple(("exclude_newer_package", f"{name}=false") for name in dated)
            error.ways_out = (WayOut(reason, options), *error.ways_out)
            raise

    def _provide(self, attempt: Attempt, lines: Collection[str], source: SourceCode) -> None:
        """Install a build's requirements. Wheels come first, whatever may be built."""
        origin = f"the build requirements of {source.label}"
        requirements = [
            parse_requirement(without_variables(line), origin) for line in sorted(lines)
        ]
        attempt.asked += requirements
        to_build: list[str] = []
        while requirements:
            try:
                self._install(attempt, requirements, to_build, source.label)
                return
            except BlockedError as error:
                # A program such as cmake comes from the root's own packages, if there is a root.
                packages = attempt.root.programs if attempt.root else {}
                names = {line.name for line in requirements}
                programs = names & packages.keys() & set(error.builds)
                others = [name for name in error.builds if name not in programs]
                # If an sdist may be built, so may its build requirements.
                may_build = self._operation.settings.may_build
                is_allowed = source.is_listed or all(map(may_build, others))
                if not is_allowed or set(others) & set(to_build):
                    raise
                if attempt.root:
                    attempt.root.add([packages[name] for name in programs])
                requirements = [line for line in requirements if line.name not in programs]
                to_build += others
            except NoFitError as error:
                raise reworded(f"{source.label} can't be built: {error.cause}", error) from None

    def _install(
        self, attempt: Attempt, requirements: list[Requirement], to_build: list[str], label: str
    ) -> None:
        operation = self._operation_for(attempt, to_build)
        goal = Goal(requirements=requirements, preferred=preferences_of(operation.policy.pins))
        waiting = Waiting([*self._waiting, label], self._reporter)
        installed = operation.graph(distributions(attempt.venv))
        with BytecodeSupply(operation, attempt.machine.bytecode_python) as supply:
            outcome = self._plan(
                operation, goal, installed, on_accepted=supply.start, waiting=waiting
            )
            self._name_unchecked(label, outcome.plan, operation)
            if check := operation.check_build_tools:
                check(attempt.name, [package.name for package in outcome.plan.packages])
            bytecode = supply.finish(outcome.wheels)
        operation.installation(attempt.venv).commit(
            outcome.plan, outcome.wheels, bytecode, originals=outcome.originals
        )
        attempt.tools |= {package.name: package for package in outcome.plan.packages}
        if attempt.root:
            attempt.root.add(outcome.plan.apt)

    def _operation_for(self, attempt: Attempt, to_build: list[str]) -> Operation:
        """The operation that installs an attempt's requirements."""
        outer = self._operation
        settings = replace(
            outer.settings,
            build=tuple(to_build),
            replace=(),
            override=(),
            exclude=(),
            try_imports=False,
            no_binary=(),
            config_settings=(),
        )

        def tell_if_slow(event: Event) -> None:
            if event.is_slow or event.seconds:
                self._reporter.emit(event)

        origin = f"the recipe for {attempt.name}"
        own = [parse_requirement(line, origin) for line in attempt.recipe.build_constraints]
        inner = replace(outer, settings=settings, reporter=Reporter(tell_if_slow))
        inner = replace(inner, overrides_in_files=NO_OVERRIDES, kept_overrides=NO_OVERRIDES)
        policy = outer.policy.for_build_requirements(own)
        return inner.for_device(attempt.machine.device).under(policy)

    def _name_unchecked(self, label: str, plan: Plan, inner: Operation) -> None:
        """A user who checks hashes is told of the code that will run without one."""
        unchecked = [
            f"{package.name} {package.version}"
            for package in plan.packages
            if not inner.policy.hashes(package.name, package.version)
        ]
        if unchecked and self._operation.policy.checks_hashes:
            self._reporter.warn(
                "hash",
                f"building {label} runs build requirements that no hash covers: "
                f"{', '.join(unchecked)}. Pin them too, and they will be checked",
            )


def _dated_tools(operation: Operation, tools: Collection[str]) -> list[str]:
    """The build's tools that `exclude_newer` holds to a day before the device's Python was out."""
    settings, python = operation.settings, python_release_date(operation.device.python)
    own = dict(settings.exclude_newer_package)
    return [name for name in tools if (own.get(name, settings.exclude_newer) or python) < python]


def _released(source: SourceCode, project: Path, finder: Finder) -> datetime | None:
    """When an archive came out. A lock and a URL don't say, but an index or the archive may."""
    sdist = source.archive
    if not sdist or sdist.upload_time:
        return sdist.upload_time if sdist else None
    with contextlib.suppress(SourceError):
        listing = finder.project(sdist.name) if source.is_listed else None
        if listing and sdist.version in listing:
            return release_date(listing.release(sdist.version))
    with contextlib.suppress(OSError):
        return datetime.fromtimestamp((project / "PKG-INFO").stat().st_mtime, UTC)
    return None


def _dates_of_usable(
    finder: Finder, asked: Sequence[Requirement], name: str
) -> dict[Version, datetime]:
    own = [line for line in asked if line.name == name and line.applies(finder.device)]
    versions = [choice.file.version for choice in finder.choices(Request.of(name, own))]
    listing = finder.project(name, complete=True, lenient=True)
    dates = {version: release_date(listing.release(version)) for version in versions}
    return {version: date for version, date in dates.items() if date}


def build_or_go_back(sdists: Mapping[DistFile, Request], finder: Finder, builds: Builds) -> Learned:
    """Build these, and return their wheels, or that some versions are too new to build."""
    built, failures = builds.attempt_all(list(sdists))
    learned = Learned(built=built)
    for sdist, error in list(failures.items()):
        if isinstance(error, TooNewError):
            try:
                learned = learned.plus(_go_back(sdist, error, sdists[sdist], finder, builds))
                del failures[sdist]
            except NoFitError as final:
                failures[sdist] = final
    errors = sorted(
        (error for error in failures.values() if isinstance(error, NoFitError)), key=str
    )
    if len(errors) == len(failures) > 1:
        raise reworded("\n".join(dict.fromkeys(error.cause for error in errors)), *errors)
    if failures:
        raise next(iter(failures.values()))
    return learned


def _go_back(
    sdist: DistFile, error: TooNewError, request: Request, finder: Finder, builds: Builds
) -> Learned:
    """Rule out `sdist`, and each older one that fails in the same way.

    Raises if no version within the request builds, or if the one that does is stale.
    """
    name = sdist.name
    older = [
        choice.file for choice in finder.choices(request) if choice.file.version < sdist.version
    ]
    failures: dict[DistFile, NoFitError] = {}

    @functools.cache
    def is_old_enough(file: DistFile) -> bool:
        try:
            if not file.is_wheel:
                builds.of_sdist(file)
        except TooNewError:
            return False
        except NoFitError as failure:
            failures[file] = failure
        return True

    found = _newest(older, is_old_enough)
    if found is None:
        reason = f"No older version that fits '{name}{request.specifier}' does without that."
        stop = reworded(f"{error.cause}\n{reason}", error)
        stop.ways_out += (WayOut("Loosen the requirement, or use a newer OS."),)
        raise stop
    why = f"{name} {sdist.version} {error.need}"
    if found in failures:
        message = f"{why}, so {found.version} was tried, but {failures[found].cause}"
        raise reworded(message, error, failures[found])
    if age := staleness(finder, name, found.version, sdist.version):
        stop = reworded(
            f"{why}. The newest version that builds, {found.version}, is {in_words(age)} older.",
            error,
        )
        pin = ("override", f"{name}=={found.version}")
        stop.ways_out = (WayOut("To take it all the same", (pin,)), *stop.ways_out)
        raise stop
    rejection = Verdict.reject("too-new-to-build", f"its build {error.need}", every_build=True)
    newer = [sdist, *older[: older.index(found)]]
    return Learned(rejected={identity(file): (rejection,) for file in newer if not file.is_wheel})


def _newest(files: Sequence[DistFile], passes: Callable[[DistFile], bool]) -> DistFile | None:
    """The first of `files`, newest first, that passes, given that all after it would too.

    A failure comes early in a build and a success takes all of it, so it starts from the newest.
    Needs seldom change within a minor version, so it first tries only the last release of each.
    """
    minors = {file.version.release[:2]: file for file in reversed(files)}
    lasts = list(reversed(minors.values()))
    failed, tried, stride = -1, 0, 1
    while tried < len(lasts) and not passes(lasts[tried]):
        failed, tried = tried, tried + stride
        stride = 2 * stride if tried > 1 else 1
    first = bisect.bisect_left(lasts, True, failed + 1, min(tried, len(lasts)), key=passes)
    end = files.index(lasts[first]) if first < len(lasts) else len(files)
    start = files.index(lasts[first - 1]) + 1 if first else 0
    if start < end and passes(files[end - 1]):
        end = bisect.bisect_left(files, True, start, end - 1, key=passes)
    return files[end] if end < len(files) else None
