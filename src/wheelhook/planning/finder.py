"""Lists, judges and ranks one project's files."""

from __future__ import annotations

import bisect
import contextlib
import copy
import functools
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import replace

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from wheelhook.model.device import Device
from wheelhook.model.errors import Cause, SourceError, WheelhookError
from wheelhook.model.explanation import JudgedFile, JudgedRelease
from wheelhook.model.names import parse_version
from wheelhook.model.releases import DistFile, Release, Role, Source
from wheelhook.model.requirements import Request
from wheelhook.model.settings import Settings
from wheelhook.model.urls import index_above
from wheelhook.model.verdict import Effect, Verdict, having
from wheelhook.planning.operation import Operation
from wheelhook.planning.sources import Project, Sources, plugins_sources, usual_sources
from wheelhook.store.threads import raise_if_cancelled

#: Tells one file from another, wherever it is listed.
FileId = tuple[str, str]
#: The rejections that were found after a file was listed, in its metadata or its contents.
Rejections = dict[FileId, tuple[Verdict, ...]]


def identity(file: DistFile) -> FileId:
    return file.filename, file.sha256 or file.url


class Finder:
    """Answers, for one device, which of a project's files are acceptable and in what order.

    `sources` are used in place of the plugins', as a lock's files are, and `settings` in place of
    the operation's. `rejections` may be shared with earlier finders for the same device.
    `chosen_earlier` are the addresses of files that a lock has, often with no date.
    """

    def __init__(
        self,
        operation: Operation,
        sources: Sequence[Source] | None = None,
        *,
        settings: Settings | None = None,
        rejections: Rejections | None = None,
        chosen_earlier: Container[str] = (),
    ) -> None:
        self._operation, self.device = operation, operation.device
        self.settings = settings or operation.settings
        self._hook, self._fixed = operation.hook, sources is not None
        self._rejections = {} if rejections is None else rejections
        if sources is None:
            self._sources = usual_sources(operation, self.settings)
        else:
            self._sources = Sources(operation, sources)
        self._chosen_earlier = chosen_earlier
        self._relisted: set[str] = set()
        self._judged: dict[int, JudgedRelease] = {}  # each value keeps its key's release alive

    def for_device(self, device: Device) -> Finder:
        """A finder that judges the same listings for another device."""
        other = copy.copy(self)
        other.device, other._rejections, other._judged = device, {}, {}
        return other

    def without(self, rejections: Mapping[FileId, tuple[Verdict, ...]]) -> Finder:
        """A finder that offers the same files, less these."""
        other = copy.copy(self)
        other._rejections = {**self._rejections, **rejections}
        return other

    # Listing

    @property
    def source_names(self) -> list[str]:
        return self._sources.names

    def project(self, name: str, *, complete: bool = False, lenient: bool = False) -> Project:
        """What the sources list for a project. See `Sources.project`."""
        raise_if_cancelled()
        return self._sources_of(name).project(name, complete=complete, lenient=lenient)

    def _sources_of(self, name: str) -> Sources:
        return self._fresh_sources if name in self._relisted else self._sources

    def log_in(self) -> None:
        """Have the plugins make their sources, which give their logins, if a lock stood in."""
        if self._fixed:
            _ = self._fresh_sources

    def relist(self, name: str) -> bool:
        """List a project past every cache from now on. False if that can change nothing."""
        if self._fixed or self.settings.refresh or self.settings.offline or name in self._relisted:
            return False
        self._relisted.add(name)
        if self._operation.common:  # later finders must not share the stale listing
            self._operation.common.clear()
        return True

    def listed_now(self, file: DistFile) -> DistFile | None:
        """What the file's source lists at its address at this moment, if it can be asked."""
        return next((now for now in self._listed_afresh(file) if now.url == file.url), None)

    def moved(self, file: DistFile) -> DistFile | None:
        """The file at another address: piwheels moves old ones to an archive.

        If its bytes are nowhere, this is the rebuild that its source has under the same name.
        """
        listed = self._listed_afresh(file)
        rebuilt = None
        for now in (now for now in listed if now.filename == file.filename and now.url != file.url):
            if now.sha256 == file.sha256:
                return now
            if now.sha256 and (now.source == file.source or now.role is Role.EXCLUSIVE):
                rebuilt = now
        return rebuilt

    def _listed_afresh(self, file: DistFile) -> Iterator[DistFile]:
        """The files of its version, from the places that could have listed it."""
        places = []
        # A lock outlives the settings that made it.
        if self._fixed and (index := index_above(file.url, file.name)):
            settings = replace(self.settings, package_index=((file.name, index),), no_index=False)
            sources = plugins_sources(self._operation, settings, refresh=True)
            places.append(Sources(self._operation, sources))
        if not places or file.source in self._fresh_sources.names:
            places.append(self._fresh_sources)
        for place in places:
            with contextlib.suppress(WheelhookError):
                yield from place.patiently(file.name).files_of(file.version)

    @functools.cached_property
    def _fresh_sources(self) -> Sources:
        return usual_sources(self._operation, self.settings, refresh=True)

    # Judging

    def reject(self, file: DistFile, *rejections: Verdict) -> None:
        """Remember what a file's metadata or contents showed, so that it is not offered again."""
        known = self._rejections.get(identity(file), ())
        self._rejections[identity(file)] = tuple(dict.fromkeys([*known, *rejections]))

    def judge(self, release: Release, request: Request, *, thorough: bool = True) -> JudgedRelease:
        """A release with every rule's verdicts, and its accepted files first.

        Without `thorough`, the files that the device can't use are left out.
        """
        listed = self._judge_listing(release, request.name)
        files = [
            self._judge_request(judged, release, request)
            for judged in listed.files
            if thorough or not judged.rejected
        ]
        files.sort(key=lambda judged: bool(judged.rejected))
        return JudgedRelease(release, listed.notes, tuple(files))

    def judge_alone(self, file: DistFile) -> JudgedFile:
        """Judge a file that is chosen already: named by the user, planned earlier, or installed.

        So it needs no date, it is no last resort, and it may be a wheel or source.
        """
        alone = copy.copy(self)
        alone.settings = replace(self.settings, no_binary=())
        alone._chosen_earlier = {file.url}
        release = Release(file.version, (file,), released=file.upload_time)
        (judged,) = alone.judge(release, Request(file.name, pinned=True)).files
        verdicts = [
            verdict
            for verdict in judged.verdicts
            if verdict.effect is not Effect.LAST_RESORT and verdict.cause is not Cause.NEEDS_BUILD
        ]
        return JudgedFile(file, tuple(verdicts))

    def judge_declared(self, file: DistFile, requires_python: str | None) -> list[Verdict]:
        """What a wheel's own Requires-Python adds. A folder of wheels lists none."""
        if not requires_python or requires_python == file.requires_python:
            return []
        release = Release(file.version, (file,), released=file.upload_time)
        as_listed = self._judge_file(file, release)
        as_declared = self._judge_file(replace(file, requires_python=requires_python), release)
        return [verdict for verdict in as_declared if verdict not in as_listed]

    def _judge_file(self, file: DistFile, release: Release) -> list[Verdict]:
        settings = self.settings
        has_limit = settings.exclude_newer or settings.exclude_newer_package
        has_limit = has_limit or settings.exclude_newer_index
        if has_limit and not file.upload_time and file.url in self._chosen_earlier:
            settings = replace(
                settings, exclude_newer=None, exclude_newer_package=(), exclude_newer_index=()
            )
        verdicts: list[Verdict] = self._hook.wheelhook_judge(
            file=file, release=release, device=self.device, settings=settings
        )
        return verdicts

    def _judge_request(self, judged: JudgedFile, release: Release, request: Request) -> JudgedFile:
        file = judged.file
        verdicts = self._hook.wheelhook_judge_request(
            file=file, release=release, request=request, device=self.device, settings=self.settings
        )
        verdicts += self._rejections.get(identity(file), ())
        return JudgedFile(file, (*judged.verdicts, *verdicts)) if verdicts else judged

    def _judge_listing(self, release: Release, name: str) -> JudgedRelease:
        """All that doesn't depend on the request, worked out once."""
        if known := self._judged.get(id(release)):
            return known
        notes = self._hook.wheelhook_judge_release(
            release=release, name=name, device=self.device, settings=self.settings
        )
        binding = [note for note in notes if note.effect is not Effect.NOTE]
        accepted: list[JudgedFile] = []
        rejected: list[JudgedFile] = []
        for file in release.files:
            judged = JudgedFile(file, (*binding, *self._judge_file(file, release)))
            (rejected if judged.rejected else accepted).append(judged)
        listing = JudgedRelease(release, tuple(notes), (*self._ranked(accepted), *rejected))
        self._judged[id(release)] = listing
        return listing

    # Ranking

    def _ranked(self, files: list[JudgedFile]) -> list[JudgedFile]:
        """Best first, by the plugins' scores from the highest priority down."""
        if len(files) < 2:
            return files
        ranks = {
            judged.file: self._hook.wheelhook_rank(
                file=judged.file, device=self.device, settings=self.settings
            )
            for judged in files
        }
        priorities = sorted(
            {priority for rank in ranks.values() for priority, _ in rank}, reverse=True
        )

        def place(judged: JudgedFile) -> tuple[list[int], str]:
            rank = ranks[judged.file]
            scores = [sum(score for at, score in rank if at == priority) for priority in priorities]
            return [-score for score in scores], judged.file.filename

        return sorted(files, key=place)

    def choices(
        self, request: Request, dead_ends: Container[Version] = (), *, with_source: bool = False
    ) -> Iterator[JudgedFile]:
        """The best file of each version that satisfies `request`, newest first.

        It judges no more than is consumed. The `dead_ends` are skipped, but for the
        first choice, which shows why nothing works. `with_source` counts source that may not be
        built, as pip would.
        """
        project = self.project(request.name)
        last: Version | None = None
        last_resorts: list[JudgedFile] = []
        while True:
            for version in _within_bounds(project.versions, request.specifier):
                if last is not None and (version in dead_ends or version >= last):
                    continue
                if not request.allows(version):
                    continue
                best = self._best(project.release(version), request, with_source)
                has_wheel = best is not None and best.file.is_wheel
                if not has_wheel and self._another_source_could_help(project, version, request):
                    if project.timed_out or not project.outage:
                        break
                    # A build that is allowed holds no version back.
                    if best is None or best.rejected:
                        raise outage_error(
                            project, f"{request.name} {version} has no other wheel that fits"
                        )
                if best and having(best.verdicts, Effect.LAST_RESORT):
                    last_resorts.append(best)
                elif best:
                    last = version
                    yield best
            else:
                is_final = project.is_complete and not project.timed_out
                if last is not None or is_final or last_resorts:
                    break
            project, last_resorts = self._sources_of(request.name).patiently(request.name), []
        if last is None:
            if project.outage and not last_resorts:
                raise outage_error(
                    project, f"no other source has a wheel of {request.name} that fits"
                )
            yield from last_resorts

    def _best(self, release: Release, request: Request, with_source: bool) -> JudgedFile | None:
        if accepted := self.judge(release, request, thorough=False).accepted:
            return accepted[0]
        if not with_source:
            return None
        listing = self._judge_listing(release, request.name)
        sdists = (listed for listed in listing.files if listed.needs_build)
        judged = (self._judge_request(sdist, release, request) for sdist in sdists)
        return next((sdist for sdist in judged if sdist.needs_build), None)

    def _another_source_could_help(
        self, project: Project, version: Version, request: Request
    ) -> bool:
        if project.is_complete and not (project.outage or project.timed_out):
            return False
        return not is_ruled_out(self.judge(project.release(version), request))


def is_ruled_out(judged: JudgedRelease) -> bool:
    """Whether the version itself is unwanted, however it is built."""
    return bool(judged.files) and all(
        any(verdict.every_build for verdict in file.verdicts) for file in judged.files
    )


def outage_error(project: Project, consequence: str) -> SourceError:
    assert project.outage
    source, cause = project.outage
    headline = f"{source.name} can't be reached, and {consequence}"
    return SourceError(f"{headline}\n  {cause}\n{source.outage_hint}".strip())


def matching(versions: Sequence[Version], specifier: SpecifierSet) -> Iterator[Version]:
    """Those of `versions`, which is newest first, that match."""
    near = _within_bounds(versions, specifier)
    return (version for version in near if specifier.contains(version, prereleases=True))


def _within_bounds(versions: Sequence[Version], specifier: SpecifierSet) -> Sequence[Version]:
    """It bisects, because backtracking asks this of thousands of versions, often."""
    start, stop = 0, len(versions)
    for clause in specifier:
        if clause.operator != "===" and (bound := parse_version(clause.version)):
            key = _descending(bound)
            if clause.operator in ("<", "<=", "=="):
                start = max(start, bisect.bisect_left(versions, key, key=_descending))
            if clause.operator in (">", ">=", "==", "~="):
                stop = min(stop, bisect.bisect_right(versions, key, key=_descending))
    return versions[start:stop]


def _descending(version: Version) -> tuple[int, int, int, int]:
    major, minor, micro = (*version.release, 0, 0)[:3]
    return -version.epoch, -major, -minor, -micro
