"""A session's choices in the shape that another installer needs: listings and verified files."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO, NamedTuple

from packaging.version import Version

from wheelhook.api.admission import admit_direct, admit_locked, has_own_rules
from wheelhook.api.built_offers import BuiltOffers, CachedOffers, failure_report
from wheelhook.api.inputs import Asked
from wheelhook.api.privacy import needs_login, refuse_private_tools
from wheelhook.environment.installed import Distribution, InstalledWheel, distributions
from wheelhook.environment.location import Location
from wheelhook.formats.pylock import entries_for, pins_of
from wheelhook.formats.requirements_file import Inputs
from wheelhook.model.containers import frozen
from wheelhook.model.errors import (
    BlockedError,
    Blocker,
    GoneError,
    HashMismatchError,
    InputError,
    NoFitError,
    RelistedError,
    SourceError,
    UnpinnedError,
    VerificationError,
    VetoError,
    WheelhookError,
)
from wheelhook.model.events import Reporter
from wheelhook.model.explanation import JudgedFile, JudgedRelease, refusal
from wheelhook.model.plan import Package, Plan
from wheelhook.model.policy import Policy
from wheelhook.model.releases import DistFile, Release, Role
from wheelhook.model.requirements import (
    ANY_VERSION,
    Request,
    Requirement,
    by_project,
    pin_of,
    readable_requirements,
)
from wheelhook.model.text import counted, in_bytes
from wheelhook.model.urls import is_local, is_piwheels
from wheelhook.model.verdict import Effect, Verdict, as_rejections, having
from wheelhook.model.wheel import Wheel
from wheelhook.planning.artifacts import Artifacts
from wheelhook.planning.cuda import is_unwanted, with_implied_backend
from wheelhook.planning.faults import clashing_modules, import_faults, stop_for, top_level
from wheelhook.planning.finder import Finder, Rejections, matching
from wheelhook.planning.goal import Goal, Preference, preferences_of
from wheelhook.planning.operation import Operation
from wheelhook.planning.pipeline import DOWNLOADS
from wheelhook.planning.planner import choose_versions
from wheelhook.planning.reasons import no_fit, passed_over, staleness
from wheelhook.planning.resolver.candidates import Search
from wheelhook.planning.resolver.resolver import UnresolvedError, resolve
from wheelhook.planning.review import Inspected, PackageSet, Present, approved, review
from wheelhook.planning.verifier import UNPINNED, Verifier, missing_file
from wheelhook.store.disk import disk_errors
from wheelhook.store.threads import Calls, Latch, map_in_threads

# A download of this size is announced, since the installer is silent while it waits.
_SLOW_BYTES = 20 * 10**6


class Verified(NamedTuple):
    """A file in the cache, where it lasts until that is pruned.

    `metadata` is a wheel's METADATA.
    """

    path: Path
    metadata: bytes | None


class Mirror:
    """What a gateway serves for one device.

    Made by `Session.mirror`, and safe to share between threads.
    Its requirements only steer it: their files name indexes and hashes, and their specifiers say
    which version to inspect first.
    """

    def __init__(
        self,
        operation: Operation,
        asked: Asked,
        calls: Calls,
        *,
        build: bool = False,
        for_strangers: bool = False,
        always_requires_hashes: bool = False,
        location: Location | None = None,
        locked: Iterable[tuple[str, Version]] = (),
    ) -> None:
        inputs, self._lock, configured = asked.inputs, asked.lock, asked.configured
        self._for_strangers = for_strangers
        self._built: BuiltOffers | CachedOffers | None = None
        if build and for_strangers:
            self._built = CachedOffers()
        elif build and not operation.settings.no_binary:
            self._built = BuiltOffers()
        if for_strangers:
            check = functools.partial(refuse_private_tools, operation)
            operation = replace(operation, is_confined=True, check_build_tools=check)
        self.device = operation.device
        #: The text of each requirements file that was read, by its location.
        self.files: Mapping[str, str] = frozen(configured.texts | inputs.texts)
        #: The paths and URLs among its requirements. The installer fetches those itself.
        self.unread = tuple(line for line in inputs.requirements if line.url)
        self._constraints = [*inputs.constraints, *configured.constraints]
        self._calls, self._location = calls, location
        self._rejections: Rejections = {}
        #: By project, the oldest version that the installer can need. See `look_ahead`.
        self._oldest: dict[str, Version] = {}
        self._kept: set[str] = set()
        wanted = Goal(requirements=inputs.requirements).on(self.device, operation.overrides)
        self._goal = Goal(
            requirements=self._by_name(wanted.requirements),
            constraints=self._by_name(inputs.constraints),
        )
        own = [*self._goal.requirements, *self._goal.constraints]
        own += self._by_name(operation.overrides.lines)
        self._users = by_project([*own, *self._by_name(configured.constraints)])
        policy = _policy_of(operation, configured, always_requires_hashes)
        #: Whether the installer must be made to require hashes.
        self.requires_hashes = policy.requires_hashes
        #: Whether a plugin that the user installed can reject a file.
        self.has_own_rules = has_own_rules(operation)
        preferred = {name: Preference(version) for name, version in locked}
        goal = replace(self._goal, preferred=preferred)
        self._operation = with_implied_backend(operation.under(policy), goal, {})

    def _by_name(self, lines: Iterable[Requirement]) -> list[Requirement]:
        return [line for line in lines if line.name and not line.url and line.applies(self.device)]

    def admit_unlisted(self) -> None:
        """Raise if the rules keep out a path, a URL or a locked file among its requirements."""
        lines = [*self.unread, *(line for line in self._constraints if line.url)]
        with self._verifier(is_last=True) as verifier:
            entries = []
            if self._lock and (self.has_own_rules or self._constraints):
                entries = entries_for(self._lock, self.device)
            # A lock's editable projects are those that it was made for.
            admit_direct(verifier, [*lines, *(pin for pin in pins_of(entries) if not pin.editable)])
            for entry in entries if self.has_own_rules else ():
                admit_locked(verifier, entry.files)

    def look_ahead(self, *, upgrade: bool, ignores_installed: bool) -> None:
        """Resolve the requirements, and fetch and inspect their wheels side by side.

        If they need nothing but sound wheels, later listings leave out the versions that are older
        or that the requirements rule out. Judging those takes longer than all the rest.
        """
        operation = self._operation
        if self.unread or self._lock or operation.overrides or operation.settings.build:
            return
        goal = replace(self._goal, upgrade=self._goal.names if upgrade else ())
        self._operation = replace(operation, common={})  # so that no page is read twice
        # The installer will meet any error again.
        with contextlib.suppress(WheelhookError), self._verifier() as verifier:
            installed = {} if ignores_installed else self._installed()
            chosen = choose_versions(goal, Artifacts(verifier), installed).chosen.values()
            new = [candidate.listed for candidate in chosen if candidate.listed]
            remote = [listed for listed in new if not operation.store.has(listed.file.sha256)]
            if (size := sum(listed.file.size or 0 for listed in remote)) > _SLOW_BYTES:
                message = f"Fetching {counted(len(remote), 'wheel')}, {in_bytes(size)}"
                verifier.operation.reporter.step(message, is_slow=True, phase="download")
            new.sort(key=lambda listed: -(listed.file.size or 0))
            inspect = functools.partial(_is_out_on_inspection, verifier)
            is_any_out = any(map_in_threads(inspect, new, DOWNLOADS if remote else 1))
            if all(listed.file.is_wheel for listed in new) and not is_any_out:
                self._oldest = {listed.file.name: listed.file.version for listed in new}
                self._kept = {candidate.name for candidate in chosen if not candidate.listed}
        if not self._oldest:
            self._operation = operation

    def _installed(self) -> dict[str, Distribution]:
        environment = self._location.environment_at_hand(self.device) if self._location else None
        return distributions(environment) if environment else {}

    def listing(self, name: str) -> tuple[JudgedRelease, ...] | None:
        """Every release of a project, newest first; None if no source has it.

        Yanks and pre-releases are left to the caller. The likeliest wheel is inspected first.
        """
        with self._verifier() as verifier:
            finder, request = verifier.finder, self._request(name)
            finder.project(name, complete=True, lenient=True)
            # A wheel that can't be had stays listed, and fails whoever fetches it.
            # Hiding it would have the installer take an older one without a word.
            while best := None if name in self._kept else next(finder.choices(request), None):
                is_for_cuda = is_unwanted(best, Artifacts(verifier))
                if is_for_cuda and self._leads_past(verifier, best.file):
                    finder.reject(best.file, Verdict.reject("pytorch", "it is for CUDA"))
                elif is_for_cuda or not _is_out_on_inspection(verifier, best):
                    break
            project = finder.project(name, complete=True, lenient=True)
            if not project.sources:
                return None
            if best and self.is_to_be_built(best):
                if not self._for_strangers:
                    self._build_likeliest(verifier, best)
            elif best and not best.file.is_wheel:
                self._expect_build_requirements(best.file)
            anything = replace(request, specifier=ANY_VERSION, pinned=True)
            versions = project.versions
            if oldest := self._oldest.get(name):
                versions = [one for one in matching(versions, request.specifier) if one >= oldest]
            releases = (_judged(verifier, project.release(one), anything) for one in versions)
            return tuple(self._with_built(verifier, judged) for judged in releases)

    def _leads_past(self, verifier: Verifier, file: DistFile) -> bool:
        """Whether an install of the requirements would take another version of its project."""
        with contextlib.suppress(NoFitError):
            versions = choose_versions(self._goal, Artifacts(verifier)).versions
            return versions.get(file.name, file.version) != file.version
        return False

    def _with_built(self, verifier: Verifier, judged: JudgedRelease) -> JudgedRelease:
        """The release, with each sdist that was built replaced by its wheel."""
        if not (self._built and any(map(self.is_to_be_built, judged.files))):
            return judged
        if self._for_strangers and judged.accepted[0].file.is_wheel:  # so nobody needs a build
            files = [listed for listed in judged.files if not self.is_to_be_built(listed)]
        else:
            files = [
                (self.is_to_be_built(listed) and self._built.wheel_of(verifier, listed)) or listed
                for listed in judged.files
            ]
        return replace(judged, files=tuple(files))

    def _expect_build_requirements(self, sdist: DistFile) -> None:
        """The installer will build a pinned sdist, so it will ask for files that have no pin."""
        policy = self._operation.policy
        if policy.requires_hashes and policy.hashes(sdist.name):
            self._operation = self._operation.under(replace(policy, requires_hashes=False))

    def is_to_be_built(self, listed: JudgedFile) -> bool:
        """Whether it is source code that the mirror builds, and never hands over."""
        if self._operation.settings.wants_source(listed.file.name):
            return False
        # An installer holds a pinned project to its sdist's hash, so it has to build that itself.
        is_source = not listed.file.is_wheel and not listed.rejected
        is_pinned = self._operation.policy.hashes(listed.file.name)
        return self._built is not None and is_source and not is_pinned

    def _build_likeliest(self, verifier: Verifier, newest: JudgedFile) -> None:
        """Build the version that the requirements lead to, which may not be the newest."""
        assert self._built
        likeliest = newest
        with contextlib.suppress(NoFitError):
            if chosen := choose_versions(self._goal, Artifacts(verifier)).chosen.get(
                newest.file.name
            ):
                likeliest = chosen.listed or newest
        if self.is_to_be_built(likeliest):
            self._built.build(verifier, likeliest)

    def build(self, sdist: JudgedFile) -> None:
        """Build a file that `is_to_be_built`. Later listings have its wheel instead."""
        assert self._built
        with self._verifier(builds=True) as verifier:
            self._built.build(verifier, sdist)

    def failure_report(self, sdist: JudgedFile, error: Exception, since: float) -> str:
        """What a stranger may be shown of a build that began at `since`, and failed."""
        return failure_report(self._operation, sdist.file, error, since)

    def fetch(self, listed: JudgedFile) -> Verified:
        """The file's verified bytes. Raises NoFitError if it was accepted, and is so no longer."""
        with self._verifier() as verifier:
            return self._fetch(verifier, listed)

    def open(self, listed: JudgedFile) -> BinaryIO:
        """As `fetch`, for a file that is being handed over: its warnings are told.

        An open file outlasts any pruning of the cache.
        """
        with self._verifier() as verifier:
            return self._fetch(verifier, listed, is_taken=True).path.open("rb")

    def _fetch(self, verifier: Verifier, listed: JudgedFile, *, is_taken: bool = False) -> Verified:
        file, fetcher = listed.file, verifier.fetcher
        if self._built and self.is_to_be_built(listed):
            self._built.build(verifier, listed)
            raise RelistedError(f"{file.filename} has been built, and its wheel is listed now.")
        if not listed.rejected and is_unwanted(listed, Artifacts(verifier)):
            # Each raises the stop that an install would. The first knows who needs it.
            for goal in self._goal, Goal(requirements=[pin_of(file.name, file.version)]):
                choose_versions(goal, Artifacts(verifier))
        try:
            judged = self._admitted(verifier, listed)
            if is_taken and file.is_wheel and not listed.rejected:
                self._tell_of(verifier, judged)
            metadata = fetcher.wheel(file).metadata_file() if file.is_wheel else None
            return Verified(Path(fetcher.archive(file)), metadata)
        except (HashMismatchError, GoneError) as error:
            verifier.relist(error)
            raise RelistedError(
                f"{file.filename} has changed upstream since it was listed. It is listed afresh."
            ) from None

    def _admitted(self, verifier: Verifier, listed: JudgedFile) -> JudgedFile:
        try:
            verifier.admit(listed.file)
        except UnpinnedError:
            verifier.finder.reject(listed.file, UNPINNED)
            judged = JudgedFile(listed.file, (UNPINNED,))
        else:
            # A file that was listed as rejected is another platform's, for a universal lock.
            if listed.rejected or not listed.file.is_wheel:
                return listed
            judged = _verified(verifier, listed)
        if judged.rejected:
            file = listed.file
            raise RelistedError(
                f"{file.filename} {refusal(judged.rejected, self.device)}. It is no longer listed.",
                blockers=[Blocker(file.name, file.version)],
                rejections=as_rejections(file.name, file.version, judged.rejected),
            )
        return judged

    def _tell_of(self, verifier: Verifier, judged: JudgedFile) -> None:
        operation, file = verifier.operation, judged.file
        for verdict in _for_installer(judged).verdicts:
            if verdict.effect is not Effect.CONSTRAIN:
                operation.reporter.tell(verdict.about(f"{file.name} {file.version}"))
        policy = operation.policy
        if policy.checks_hashes and not policy.hashes(file.name, file.version):
            operation.reporter.warn("hash", f"no hash covers {file.name} {file.version}")

    def index_of(self, name: str, file: DistFile | None = None) -> str:
        """The index that a lock should name for a project, given one of its files."""
        settings = self._operation.settings
        if home := dict(settings.package_index).get(name):
            return home
        if file and file.role is Role.EXCLUSIVE:
            for url in settings.extra_index_url:
                if url.rstrip("/") == file.index:
                    return url
        return settings.index_url

    @property
    def indexes(self) -> list[str]:
        """The addresses of the indexes behind it."""
        settings = self._operation.settings
        named = [settings.index_url, *settings.extra_index_url, *settings.folder_index]
        return [] if settings.no_index else [url.rstrip("/") for url in named]

    @property
    def extra_indexes(self) -> list[str]:
        """Those that go before the main one."""
        settings = self._operation.settings
        extras = () if settings.no_index else settings.extra_index_url
        return [url for url in extras if not is_piwheels(url, settings.piwheels_url)]

    def needs_login(self, releases: Sequence[JudgedRelease]) -> bool:
        """Whether a listing is private. A built wheel is as private as its source."""
        files = (file for judged in releases for file in judged.release.files)
        return needs_login(self._operation, files)

    def review(self, taken: Sequence[JudgedFile], *, is_installed: bool = False) -> Plan:
        """The system packages, warnings and notes for the files that the installer took.

        If they are now installed in the session's environment, their imports are checked too.
        """
        with self._verifier(is_last=True) as verifier:
            finder, new = verifier.finder, {}
            settings = replace(finder.settings, try_imports=False)  # it sees no environment
            operation = replace(verifier.operation, settings=settings)
            for listed in taken:
                file = listed.file
                if notice := finder.project(file.name, complete=True, lenient=True).notice:
                    operation.reporter.tell(Verdict.note("project-status", notice))
                if note := passed_over(finder, self._request(file.name), file.version):
                    operation.reporter.tell(note)
                if file.is_wheel:
                    wheel = verifier.fetcher.wheel(file)
                    listed = verifier.verify(listed, wheel)
                    new[file.name] = Inspected(_for_installer(listed), wheel)
                self._tell_of(verifier, listed)
            versions = {listed.file.name: listed.file.version for listed in taken}
            packages = tuple(Package(wheel.file) for _, wheel in new.values())
            plan = Plan(self.device, packages, warnings=operation.reporter.warnings)
            whole = self._package_set(versions, new, is_installed)
            operation = operation.under_kept(
                present.distribution.overrides for present in whole.staying.values()
            )
            found = review(operation, whole, plan)
            if found.clashes:
                clash = found.clashes[0].error()
                raise VetoError(str(clash), blockers=clash.blockers, rejections=clash.rejections)
            wanted = top_level({name: wheel.metadata for name, (_, wheel) in new.items()})
            faults = list(import_faults(operation, whole, found, wanted)) if is_installed else []
            faults += clashing_modules(whole) if is_installed else ()
            plan = approved(operation, plan, found, faults)
            stop_for(operation, faults, versions)
            return plan

    def _package_set(
        self, versions: Mapping[str, Version], new: Mapping[str, Inspected], is_installed: bool
    ) -> PackageSet:
        location = self._location if is_installed else None
        environment = location.environment_at_hand(self.device) if location else None
        if not (location and environment):
            return PackageSet(versions, new)
        installed = distributions(environment)
        staying = {
            name: Present(distribution, InstalledWheel(distribution))
            for name, distribution in installed.items()
            if name not in new
        }
        versions = {name: installed[name].version for name in installed} | dict(versions)
        return PackageSet(versions, new, staying, search_path=location.search_path(environment))

    def stop_for(self, listed: JudgedFile, also_asked: Sequence[str] = ()) -> NoFitError | None:
        """The error that an install would stop with, rather than fall back to this stale file.

        The install is of the mirror's requirements and `also_asked`, or with none, of this project.
        """
        name, version = listed.file.name, listed.file.version
        goal = self._whole_goal(also_asked, name)
        is_named = name in goal.names and bool(self._goal.requirements or also_asked)
        with self._verifier() as verifier:
            finder, artifacts = verifier.finder, Artifacts(verifier)

            def is_stale_beside(newer: Version) -> bool:
                return bool(staleness(finder, name, version, newer, within_series=is_named))

            newest = next(finder.choices(self._request(name), with_source=True), None)
            if not (newest and is_stale_beside(newest.file.version)):
                return None
            try:
                wanted = resolve(goal, artifacts, {}, Search()).versions.get(name)
                if wanted and is_stale_beside(wanted):
                    choose_versions(goal, artifacts)
            except BlockedError as error:
                return error
            except (NoFitError, UnresolvedError):
                pass  # the installer will meet that too
        return None

    def stale_beside(self, newest: DistFile, versions: Iterable[Version]) -> list[Version]:
        """Those of a project's versions that are too old to stand in for this file."""
        with self._verifier() as verifier:
            return _stale(verifier.finder, newest, versions)

    def stale_among(
        self, name: str, versions: Sequence[Version]
    ) -> tuple[list[Version], BlockedError | None]:
        """The versions that an install of this project alone would stop at, and its error."""
        request = self._request(name)
        own = [line for line in self._goal.requirements if line.name == name]
        goal = replace(self._goal, requirements=own or [Requirement(name)]).on(self.device)
        with self._verifier() as verifier:
            finder = verifier.finder
            newest = next(finder.choices(request, with_source=True), None)
            stale = _stale(finder, newest.file, versions) if newest else []
            try:
                if stale:
                    choose_versions(goal, Artifacts(verifier))
            except BlockedError as error:
                return stale, error
            except (NoFitError, InputError, VerificationError):
                pass  # the installer will meet that too, if it goes that way
        return [], None

    def _whole_goal(self, also_asked: Sequence[str], default: str) -> Goal:
        requirements = list(self._goal.requirements)
        for line in also_asked:
            with contextlib.suppress(ValueError):
                requirements += self._by_name([Requirement.parse(line)])
        goal = replace(self._goal, requirements=requirements or [Requirement(default)])
        return goal.on(self.device, self._operation.overrides)

    def failures(self, asked: Iterable[str]) -> list[NoFitError]:
        """Why the installer may have found no version, given the projects that it asked for."""
        with self._verifier(is_last=True) as verifier:
            try:
                chosen = choose_versions(self._goal, Artifacts(verifier)).chosen.values()
            except NoFitError as error:
                return [error]
            except WheelhookError:
                pass  # the installer has met that too, and it is reported from there
            else:
                # Only a build asks for more than was resolved.
                builds = [new for new in chosen if new.file and not new.file.is_wheel]
                if self._goal.requirements and not builds:
                    return []
            failures = (self._failure_of(verifier, name) for name in asked)
            return [failure for failure in failures if failure]

    def _failure_of(self, verifier: Verifier, name: str) -> NoFitError | None:
        finder, request = verifier.finder, self._request(name)
        with contextlib.suppress(WheelhookError):
            best = next(finder.choices(request), None)
            if best is None:
                return no_fit(finder, request)
            if note := passed_over(finder, request, best.file.version):
                verifier.operation.reporter.tell(note)
        return None

    def _request(self, name: str) -> Request:
        return Request.of(name, self._users.get(name, ()))

    @contextlib.contextmanager
    def _verifier(self, *, is_last: bool = False, builds: bool = False) -> Iterator[Verifier]:
        """A new one for each call, so that a long-lived mirror sees new releases.

        After a call that `is_last` for its installer, nothing is spared from pruning.
        """
        reporter = Reporter(self._operation.reporter.emit)
        operation = replace(self._operation, reporter=reporter, went_online=Latch())
        store, limit = operation.store, operation.settings.cache_limit
        builds |= bool(self._built and operation.settings.build and not self._for_strangers)
        if is_last or builds:  # a build installs from the cache
            holding = store.in_use(limit, keep_used=not is_last)
        else:
            holding = store.tally.request(limit)
        with self._calls.running(), disk_errors(), holding:
            yield Verifier(operation, Finder(operation, rejections=self._rejections))


def _policy_of(operation: Operation, configured: Inputs, always_requires_hashes: bool) -> Policy:
    """The gateway's policy. Raises if the requirements break it, or if it can't be honoured."""
    policy = operation.policy
    # What was said only to pip or uv is theirs to apply, unless we can see the requirements.
    is_implied = any(line.hashes for line in configured.constraints)
    is_implied |= operation.settings.require_hashes and bool(policy.pins)
    is_waived = operation.settings.no_require_hashes
    is_required = always_requires_hashes or (is_implied and not is_waived)
    if is_required and not (policy.pins or policy.constraints):
        raise InputError(
            "require-hashes is set, but this command names no hashes that it could be held to. "
            "Install from a hashed requirements file or a pylock.toml, or unset require-hashes."
        )
    policy = policy.for_gateway(configured.constraints, is_required=is_required)
    policy.require_pins(policy.pins, "asked for")
    for name, (version, _) in preferences_of(policy.pins).items():
        policy.require_allowed(name, version)
    return policy


def _stale(finder: Finder, newest: DistFile, versions: Iterable[Version]) -> list[Version]:
    return [old for old in versions if staleness(finder, newest.name, old, newest.version)]


def _for_installer(judged: JudgedFile) -> JudgedFile:
    """A served file, less the verdicts that serving it has settled, or that are the installer's.

    Only the installer knows what was asked for, and so whether this was a last resort.
    """
    return JudgedFile(
        judged.file, having(judged.verdicts, Effect.WARN, Effect.NOTE, Effect.CONSTRAIN)
    )


def _judged(verifier: Verifier, release: Release, request: Request) -> JudgedRelease:
    """A release, with its best wheel inspected if that is at hand and so nearly free."""
    if objection := verifier.operation.policy.objection(request.name, release.version):
        for file in release.files:
            verifier.finder.reject(file, objection)
    while True:
        judged = verifier.finder.judge(release, request)
        best = next(iter(judged.accepted), None)
        if not best or not (
            is_local(best.file.url) or verifier.fetcher.store.has(best.file.sha256)
        ):
            return judged
        if not _is_out_on_inspection(verifier, best, may_relist=False):
            return judged


def _verified(verifier: Verifier, listed: JudgedFile) -> JudgedFile:
    """A wheel with its verdicts, beside only its own dependencies. A rejection is remembered."""
    try:
        judged = verifier.verify(listed)
    except UnpinnedError:
        judged = JudgedFile(listed.file, (UNPINNED,))
    if not judged.rejected and missing_file(judged, ()):
        rejection = missing_file(judged, _dependencies(verifier, listed.file))
        judged = JudgedFile(listed.file, (rejection,)) if rejection else judged
    if judged.rejected:
        verifier.finder.reject(listed.file, *judged.rejected)
        message = f"{listed.file.filename} is rejected: {judged.rejected[0].message}"
        verifier.operation.reporter.detail(message)
    return judged


def _dependencies(verifier: Verifier, file: DistFile) -> Iterator[Wheel]:
    declared = readable_requirements(verifier.fetcher.metadata(file), verifier.finder.device)
    requirements = [requirement for requirement in declared if not requirement.url]
    with contextlib.suppress(NoFitError):
        for candidate in choose_versions(
            Goal(requirements=requirements), Artifacts(verifier)
        ).chosen.values():
            if candidate.file and candidate.file.is_wheel:
                yield verifier.fetcher.wheel(candidate.file)


def _is_out_on_inspection(
    verifier: Verifier, listed: JudgedFile, *, may_relist: bool = True
) -> bool:
    """Whether verifying a wheel has taken it out of the finder's listing."""
    if not listed.file.is_wheel:
        return False
    try:
        return bool(_verified(verifier, listed).rejected)
    except (HashMismatchError, GoneError) as error:
        with contextlib.suppress(SourceError, VerificationError):
            if may_relist:
                verifier.relist(error)
                verifier.finder.project(listed.file.name, complete=True, lenient=True)
                return True
        return False
    except (SourceError, VerificationError):
        return False
