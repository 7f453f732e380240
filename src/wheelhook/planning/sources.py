"""Asks the sources about a project, and merges their answers by role."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from packaging.version import Version

from wheelhook.model.errors import UnreachableError, WheelhookError
from wheelhook.model.releases import DistFile, Release, Role, Source
from wheelhook.model.settings import Settings
from wheelhook.planning.operation import Operation
from wheelhook.store.pages import Pages
from wheelhook.store.threads import Once

Listing = tuple[Source, list[Release]]


class Project:
    """One project's releases, merged from the sources that have it. `versions` is newest first.

    `is_complete` is false while an on-demand source is yet to be asked. `outage` is an optional
    source that is down, with the cause. `timed_out` says that such a source was given only a
    short time to answer. `notice` is what an index says of the project itself.
    """

    def __init__(
        self,
        name: str,
        listings: Sequence[Listing],
        *,
        is_complete: bool = True,
        outage: tuple[Source, str] | None = None,
        timed_out: bool = False,
    ) -> None:
        self.name, self.is_complete = name, is_complete
        self.outage, self.timed_out = outage, timed_out
        notices = (release.notice for _, releases in listings for release in releases)
        self.notice = next(filter(None, notices), "")
        self.sources = [source.name for source, _ in listings]
        self._parts: dict[Version, list[tuple[Source, Release]]] = {}
        self._merged: dict[Version, Release] = {}
        for source, releases in listings:
            for release in releases:
                self._parts.setdefault(release.version, []).append((source, release))
        self.versions = sorted(self._parts, reverse=True)

    def __contains__(self, version: Version) -> bool:
        return version in self._parts

    def files_of(self, version: Version) -> Sequence[DistFile]:
        return self.release(version).files if version in self else ()

    def release(self, version: Version) -> Release:
        """One version, with every source's files and facts."""
        if version not in self._merged:
            parts = self._parts[version]
            releases = [release for _, release in parts]
            files = tuple(
                file
                if file.source
                else replace(file, source=source.name, role=source.role, index=source.address)
                for source, release in parts
                for file in release.files
                if (file.name, file.version) == (self.name, version)
            )
            self._merged[version] = Release(
                version,
                files,
                yanked=any(release.yanked for release in releases),
                yank_reason=next(filter(None, (release.yank_reason for release in releases)), ""),
                released=next(filter(None, (release.released for release in releases)), None),
                skip_reason=next(filter(None, (release.skip_reason for release in releases)), ""),
                unbuilt=any(release.unbuilt for release in releases),
            )
        return self._merged[version]


class LockedFiles(Source):
    """The files that a lock names, by project, as the only source."""

    name = "the lock"
    role = Role.MAIN

    def __init__(self, files: Mapping[str, Sequence[DistFile]]) -> None:
        self._files = files

    def releases(self, project: str) -> list[Release] | None:
        return [Release(file.version, (file,)) for file in self._files.get(project, ())] or None


class UsualSources(Source):
    """The usual sources as one, which is asked only where a lock has no wheel that fits."""

    name = "the indexes"
    role = Role.SUPPLEMENT
    on_demand = True

    def __init__(self, operation: Operation, settings: Settings) -> None:
        self._sources = Sources(operation, plugins_sources(operation, settings))

    def releases(self, project: str) -> list[Release] | None:
        found = self._sources.patiently(project)
        return [found.release(version) for version in found.versions] or None


def plugins_sources(
    operation: Operation, settings: Settings, *, refresh: bool = False
) -> list[Source]:
    """The sources that the plugins give. With `refresh`, they read past every cache."""
    web = Pages(
        operation.client,
        operation.store.pages,
        operation.reporter,
        operation.went_online,
        refresh=refresh,
    )
    answers = operation.hook.wheelhook_sources(settings=settings, device=operation.device, web=web)
    return [source for answer in answers for source in answer]


def shared_sources(operation: Operation, sources: Sequence[Source]) -> Sources:
    """The `Sources` for this list. Devices that have the same list share one."""
    if not all(source.identity for source in sources):
        return Sources(operation, sources)
    key: tuple[object, ...] = tuple(
        (type(source), source.identity, source.name, source.role, source.on_demand, source.optional)
        for source in sources
    )
    return operation.shared(key, lambda: Sources(operation, sources))


class Sources:
    """A set of sources, each asked once per project. Safe to share between threads."""

    def __init__(self, operation: Operation, sources: Sequence[Source]) -> None:
        self.names = list(dict.fromkeys(source.name for source in sources))
        self._operation, self._sources = operation, sources
        self._answers: Once[tuple[int, str, bool], list[Release] | None] = Once()
        self._projects: Once[tuple[str, bool, bool], Project] = Once()
        self._is_lenient: dict[tuple[str, bool], bool] = {}
        #: The projects for which an optional source is worth waiting for.
        self._awaited: set[str] = set()
        #: The sources that have been waited for in vain. Once is enough.
        self._given_up: set[int] = set()
        self._has_on_demand = any(source.on_demand for source in sources)

    def project(self, name: str, *, complete: bool = False, lenient: bool = False) -> Project:
        """What the sources list for a project.

        With `complete`, the on-demand ones are asked too. With `lenient`, their failure only warns.
        """
        complete = complete and self._has_on_demand
        lenient = self._is_lenient.setdefault((name, complete), lenient)
        key = name, complete, name in self._awaited
        return self._projects.get(key, lambda: self._gather(*key, lenient))

    def patiently(self, name: str) -> Project:
        """What all the sources list, with as long a wait for each as the settings allow."""
        if self.project(name, complete=True).timed_out:
            self._awaited.add(name)
        return self.project(name, complete=True)

    def _gather(self, name: str, complete: bool, patient: bool, lenient: bool) -> Project:
        reporter = self._operation.reporter
        listings: list[Listing] = []
        outage, timed_out = None, False

        def ask(source: Source) -> bool:
            nonlocal outage, timed_out
            try:
                releases = self._answer(source, name, patient)
            except WheelhookError as error:
                is_down = source.optional and isinstance(error, UnreachableError)
                timed_out |= is_down and not patient
                if lenient and source.on_demand and listings:
                    reporter.warn(
                        "outage", f"going on without {source.name}, which failed: {error}"
                    )
                elif is_down:
                    message = "can't be reached at once; going on without it where it isn't needed"
                    reporter.warn("outage", f"{source.name} {message}")
                    outage = (source, str(error))
                else:
                    raise
                return False
            if releases is not None:
                listings.append((source, releases))
            return releases is not None

        # Exclusive sources go first and alone, so a private name is never sent to a public index.
        is_private = any(ask(source) for source in self._sources if source.role is Role.EXCLUSIVE)
        roles = [Role.ADDITIVE] if is_private else [Role.MAIN, Role.ADDITIVE, Role.SUPPLEMENT]
        due = [source for role in roles for source in self._sources if source.role is role]
        for source in due:
            if complete or not source.on_demand:
                ask(source)
        is_complete = complete or not any(source.on_demand for source in due)
        return Project(name, listings, is_complete=is_complete, outage=outage, timed_out=timed_out)

    def _answer(self, source: Source, name: str, patient: bool) -> list[Release] | None:
        try:
            return self._answers.get((id(source), name, False), lambda: self._ask(source, name))
        except UnreachableError:
            if not (patient and source.optional) or id(source) in self._given_up:
                raise
        return self._answers.get((id(source), name, True), lambda: self._wait_for(source, name))

    def _wait_for(self, source: Source, name: str) -> list[Release] | None:
        message = f"Waiting for {source.name}, which may have a wheel of {name}"
        self._operation.reporter.step(message, is_slow=True, package=name, phase="resolve")
        try:
            return self._ask(source, name, patient=True)
        except UnreachableError:
            self._given_up.add(id(source))
            raise

    def _ask(self, source: Source, name: str, *, patient: bool = False) -> list[Release] | None:
        try:
            answer = source.releases_patiently(name) if patient else source.releases(name)
            if answer is None:
                return None
            releases = list(answer)
            if not all(map(_is_release, releases)):
                raise TypeError(
                    "releases() must give Release values, each with a packaging Version"
                )
        except WheelhookError:
            raise
        except Exception as error:
            from wheelhook.plugins.guards import blame

            plugin = self._operation.plugins.owners.get(id(source), source.name)
            raise blame(plugin, f"failed in its source {source.name}", error) from error
        return releases


def _is_release(value: object) -> bool:
    return isinstance(value, Release) and isinstance(value.version, Version)
