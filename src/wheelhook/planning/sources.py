"""Asks the sources about a project, and merges their answers by role."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace

from packaging.version import Version

from wheelhook.model.errors import InputError, SourceError, UnreachableError, WheelhookError
from wheelhook.model.releases import DistFile, Home, Release, Role, Source
from wheelhook.model.settings import Settings
from wheelhook.model.urls import is_local, is_pypi, local_path
from wheelhook.model.verdict import Verdict
from wheelhook.planning.operation import Operation
from wheelhook.store.pages import Pages
from wheelhook.store.threads import Once

Listing = tuple[Source, list[Release]]
_ALL_SOURCES = '`change_source=":all:"`'


class Project:
    """One project's releases, merged from the sources that have it. `versions` is newest first.

    `is_complete` is false while an on-demand source is yet to be asked. `outage` is an optional
    source that is down, with the cause. `timed_out` says that such a source was given only a
    short time to answer. `notice` is what an index says of the project itself, and `kept_to` says
    why only one source was asked. `preferred_outage` is why a preferred source has not answered.
    """

    def __init__(
        self,
        name: str,
        listings: Sequence[Listing],
        *,
        is_complete: bool = True,
        outage: tuple[Source, str] | None = None,
        timed_out: bool = False,
        kept_to: str = "",
        preferred_outage: str = "",
    ) -> None:
        self.name, self.is_complete, self.kept_to = name, is_complete, kept_to
        self.outage, self.timed_out, self.preferred_outage = outage, timed_out, preferred_outage
        notices = (release.notice for _, releases in listings for release in releases)
        self.notice = next(filter(None, notices), "")
        self.sources = [source.name for source, _ in listings]
        self._parts: dict[Version, list[tuple[Source, Release]]] = {}
        self._merged: dict[Version, Release] = {}
        #: The main source's releases that a preferred source's take the place of.
        self.superseded = _superseded(listings)
        for source, releases in listings:
            for release in releases:
                if source.role is not Role.MAIN or release.version not in self.superseded:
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
            if twin := self.superseded.get(Version(version.public)) if self.superseded else None:
                # PyTorch's index gives no dates, and marks nothing as yanked.
                dates = filter(None, (file.upload_time for file in twin.files))
                releases.append(replace(twin, released=min(dates, default=twin.released)))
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


def _superseded(listings: Sequence[Listing]) -> dict[Version, Release]:
    def releases_of(role: Role) -> list[Release]:
        return [one for source, releases in listings if source.role is role for one in releases]

    preferred = {Version(release.version.public) for release in releases_of(Role.PREFERRED)}
    if not preferred:
        return {}
    newest, main = max(preferred), releases_of(Role.MAIN)
    return {one.version: one for one in main if one.version in preferred or one.version > newest}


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
        self._sources = usual_sources(operation, settings)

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


def usual_sources(operation: Operation, settings: Settings, *, refresh: bool = False) -> Sources:
    """The plugins' sources, and those that packages came from. Devices may share the result."""
    sources = plugins_sources(operation, settings, refresh=refresh)

    def made() -> Sources:
        return Sources(operation, sources, _Homes(operation, settings, sources, refresh))

    if refresh or not all(source.identity for source in sources):
        return made()
    key: tuple[object, ...] = tuple(
        (type(source), source.identity, source.name, source.role, source.on_demand, source.optional)
        for source in sources
    )
    return operation.shared(key, made)


class _Homes:
    """Keeps each project at the source that it came from, whether or not the settings name that.

    A private index is also asked first about projects that are new, since a private package's
    dependencies may be private too.
    """

    def __init__(
        self, operation: Operation, settings: Settings, named: Sequence[Source], refresh: bool
    ) -> None:
        self._operation, self._settings, self._refresh = operation, settings, refresh
        self._named = named
        given_a_home = dict(settings.package_index)
        self._homes = {
            name: home for name, home in operation.homes.items() if name not in given_a_home
        }
        private = dict.fromkeys(home for home in self._homes.values() if not home.is_public)
        self._sources = {home: self._find(home) or self._make(home) for home in private}

    def _find(self, home: Home) -> Source | None:
        for source in self._named:
            is_same = source.address == home.address if home.address else source.name == home.name
            if not home.address and home.name == "local":  # an earlier lock's word for a folder
                is_same = is_local(source.address)
            # One that serves a single project has more than its address in its identity.
            if is_same and source.identity in ("", source.address or source.identity):
                return source
        return None

    def _make(self, home: Home) -> Source | None:
        if not (address := home.address or home.guess):
            return None
        if home.role is Role.ADDITIVE:
            settings = replace(self._settings, find_links=(address,))
        else:
            settings = replace(self._settings, extra_index_url=(address,), package_index=())
        made = plugins_sources(self._operation, settings, refresh=self._refresh)
        return next((source for source in made if source.address == address), None)

    def sources_of(self, project: str) -> tuple[Sequence[Source], str]:
        """The sources to ask about a project and, if they are not the named ones, why."""
        home = self._homes.get(project)
        if home is None:
            remembered = [
                source
                for home, source in self._sources.items()
                if source and source not in self._named and self._serves_new_projects(home)
            ]
            if not remembered or project in dict(self._settings.package_index):
                return self._named, ""
            places = ", ".join(source.name for source in remembered)
            why = f"Other packages here came from {places}. To forget that, pass {_ALL_SOURCES}."
            return [*remembered, *self._named], why

        source = self._sources.get(home)
        if home.is_public or (source in self._named and source and source.role is Role.MAIN):
            return self._named, ""
        folders = [each for each in self._named if each.role is Role.ADDITIVE]
        if self._settings.no_index and folders:
            return folders, ""  # the user has named the very files, and no stranger can add to them
        way_on = f'pass `change_source="{project}"`.'
        if source is None:
            raise InputError(
                f"{project} came from {home}, which is not among the sources now. Name that "
                f"source again or, to take the package from another, {way_on}"
            )
        if source not in self._named:
            message = f"packages that came from {home} are looked up there, unless you pass "
            self._operation.reporter.tell(Verdict.note("source", f"{message}`change_source`"))
        return [source], f"{project} came from {home}. To take it from another source, {way_on}"

    def _serves_new_projects(self, home: Home) -> bool:
        """All do, but a folder that has gone, and a main index that the user has replaced."""
        address = home.address or home.guess
        if self._settings.no_index:
            return False
        if home.role is Role.MAIN and not is_pypi(self._settings.index_url):
            return any(self._homes.get(name) == home for name in self._operation.asked_for)
        return not is_local(address) or os.path.exists(local_path(address))


class Sources:
    """A set of sources, each asked once per project. Safe to share between threads."""

    def __init__(
        self, operation: Operation, sources: Sequence[Source], homes: _Homes | None = None
    ) -> None:
        self.names = list(dict.fromkeys(source.name for source in sources))
        self._operation, self._sources, self._homes = operation, sources, homes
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
        outage, timed_out, preferred_outage = None, False, ""
        sources, kept_to = self._homes.sources_of(name) if self._homes else (self._sources, "")

        def ask(source: Source) -> bool:
            nonlocal outage, timed_out, preferred_outage
            try:
                releases = self._answer(source, name, patient)
            except WheelhookError as error:
                is_down = source.optional and isinstance(error, UnreachableError)
                timed_out |= is_down and not patient
                if source.role is Role.PREFERRED and isinstance(error, SourceError):
                    preferred_outage = str(error).partition("\n")[0]
                    reporter.warn("outage", f"going on without {source.name}'s index, which failed")
                elif lenient and source.on_demand and listings:
                    reporter.warn(
                        "outage", f"going on without {source.name}, which failed: {error}"
                    )
                elif is_down:
                    message = "can't be reached at once; going on without it where it isn't needed"
                    reporter.warn("outage", f"{source.name} {message}")
                    outage = (source, str(error))
                elif isinstance(error, SourceError):
                    hint = source.outage_hint if source in self._sources else kept_to
                    if not hint:
                        raise
                    raise SourceError(f"{error}\n{hint}") from None
                else:
                    raise
                return False
            if releases is not None:
                listings.append((source, releases))
            return releases is not None

        # Exclusive sources go first and alone, so a private name is never sent to a public index.
        is_private = any(ask(source) for source in sources if source.role is Role.EXCLUSIVE)
        public = [Role.PREFERRED, Role.MAIN, Role.ADDITIVE, Role.SUPPLEMENT]
        roles = [Role.ADDITIVE] if is_private else public
        due = [source for role in roles for source in sources if source.role is role]
        for source in due:
            if complete or not source.on_demand:
                ask(source)
        is_complete = complete or not any(source.on_demand for source in due)
        return Project(
            name,
            listings,
            is_complete=is_complete,
            outage=outage,
            timed_out=timed_out,
            kept_to=kept_to if len(sources) == 1 else "",
            preferred_outage=preferred_outage,
        )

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
