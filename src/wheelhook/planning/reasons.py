"""Says why a request got an older version or none, and when an older one is stale."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from packaging.version import Version

from wheelhook.model.errors import Blocker, NoFitError, WayOut
from wheelhook.model.explanation import JudgedRelease, grouped, is_forbidden, reason, rejections_in
from wheelhook.model.releases import Release
from wheelhook.model.requirements import Request, Requirement
from wheelhook.model.text import counted
from wheelhook.model.verdict import Effect, Verdict, having
from wheelhook.planning.finder import Finder, is_ruled_out, matching
from wheelhook.planning.sources import Project


def series(version: Version) -> tuple[int, ...]:
    """The version up to its first number that isn't zero: what a breaking change moves."""
    numbers = version.release
    length = next((place + 1 for place, number in enumerate(numbers) if number), len(numbers))
    return version.epoch, *numbers[:length]


def staleness(
    finder: Finder, name: str, older: Version, newer: Version, *, within_series: bool = False
) -> timedelta | None:
    """How much older one version is than another, if that makes it stale.

    It must be older by more than `max-fallback` and, unless `within_series`, of an earlier series.
    Unknown dates never count.
    """
    limit = finder.settings.max_fallback
    if limit is None or older >= newer or (series(older) == series(newer) and not within_series):
        return None
    project = finder.project(name)
    if older not in project or newer not in project:
        project = finder.project(name, complete=True)
    if older not in project or newer not in project:
        return None
    then, now = release_date(project.release(older)), release_date(project.release(newer))
    return now - then if then and now and now - then > limit else None


def in_words(age: timedelta) -> str:
    if age.days >= 730:
        return counted(age.days // 365, "year")
    return counted(age.days // 30, "month") if age.days >= 60 else counted(age.days, "day")


def release_date(release: Release) -> datetime | None:
    """When it came out. Wheels may have been added years later."""
    times = [release.released, *(file.upload_time for file in release.files)]
    return min(
        (time if time.tzinfo else time.replace(tzinfo=UTC) for time in times if time), default=None
    )


_MOST_GROUPS = 6
_MOST_VERSIONS = 8


def consulted(finder: Finder, request: Request) -> Project:
    """The project as the choice saw it: with the on-demand sources only if it had to ask them."""
    project = finder.project(request.name)
    for version in matching(project.versions, request.specifier):
        judged = finder.judge(project.release(version), request)
        if is_ruled_out(judged):
            continue
        if judged.accepted:
            return project
        break
    return finder.project(request.name, complete=True)


def passed_over(
    finder: Finder,
    request: Request,
    chosen: Version,
    given_up: Mapping[tuple[str, Version], Requirement] | None = None,
) -> Verdict | None:
    """A note on the newest version that `request` allows, if that is not the one chosen.

    `given_up` has the requirement that made our resolver drop each version. Without it, another
    installer chose and may have had its own reasons, so only our rejections are reported.
    """
    project = consulted(finder, request)
    wants_prereleases = finder.settings.pre or request.specifier.prereleases or chosen.is_prerelease
    for version in matching(project.versions, request.specifier):
        if version <= chosen:
            break
        if version.is_prerelease and not wants_prereleases:
            continue
        judged = finder.judge(project.release(version), request)
        if not judged.accepted:
            why = reason(judged)
        elif given_up is None:
            return None
        elif last_resort := having(judged.accepted[0].verdicts, Effect.LAST_RESORT):
            why = last_resort[0].message
        elif requirement := given_up.get((request.name, version)):
            why = f"it requires {requirement}, which can't be had here"
        else:
            why = "its requirements can't be met along with the others"
        message = f"{request.name} {chosen} was chosen, not {version}: {why}"
        return Verdict("held-back", message, project=request.name)
    return None


def no_fit(
    finder: Finder, request: Request, chain: Sequence[str] = (), required_by: Sequence[str] = ()
) -> NoFitError:
    """Why a request has no file: the cause, versions by reason, who asked, and the next step."""
    name, asked = request.name, f"{request.name}{request.specifier}"
    project = finder.project(name, complete=True)
    blocker = Blocker(name, None, tuple(required_by))
    chain = [*chain, project.kept_to] if project.kept_to else chain
    if not project.versions:
        sources = ", ".join(finder.source_names) or "none is configured"
        state = "lists no files" if project.sources else "was not found"
        advice = "Check its spelling, and the index that it should come from."
        lines, ways = [f"{name} {state} (sources: {sources})", *chain], [WayOut(advice)]
        if project.kept_to:
            lines, ways = [f"{name} {state}", *chain], []
        blocker = blocker._replace(kind="no-such-version" if project.sources else "no-such-project")
        return NoFitError("\n".join(lines), blockers=[blocker], ways_out=ways)

    versions = matching(project.versions, request.specifier)
    releases = [finder.judge(project.release(version), request) for version in versions]
    if not releases:
        newest = ", ".join(map(str, project.versions[:_MOST_VERSIONS]))
        if len(project.versions) > _MOST_VERSIONS:
            newest += ", …"
        lines = [
            f"no version of {name} matches {asked}",
            f"  {' and '.join(project.sources)}: {newest}",
        ]
        return NoFitError(
            "\n".join([*lines, *chain]),
            blockers=[blocker._replace(kind="no-such-version")],
            ways_out=[WayOut("Ask for one of those.")],
        )

    steps = other_steps(releases, finder, request, with_builds=True)
    headline = f"no wheel of {asked} fits {finder.device}"
    if any(map(is_forbidden, releases)):
        headline = f"every usable file of {asked} is forbidden by policy"
    lines = [headline, *grouped(releases, _MOST_GROUPS), *chain]
    can_be_built = any(file.needs_build for judged in releases for file in judged.files)
    return NoFitError(
        "\n".join(lines),
        [name] if can_be_built else [],
        blockers=[blocker._replace(kind="needs-build") if can_be_built else blocker],
        rejections=rejections_in(name, releases),
        ways_out=map(WayOut, steps or [f'`Session.explain("{name}")` shows every file.']),
    )


def other_steps(
    releases: list[JudgedRelease], finder: Finder, request: Request, *, with_builds: bool
) -> list[str]:
    """The next steps that would work. A rule's hint is one if that rule alone is in the way."""
    hints: dict[str, str] = {}
    for judged in sorted(releases, key=lambda judged: judged.release.version.is_prerelease):
        for file in judged.files:
            if len(file.rejected) != 1 or (file.needs_build and not with_builds):
                continue
            if file.rejected[0].hint:
                hints.setdefault(file.rejected[0].rule, file.rejected[0].hint)
    return [*hints.values(), *_wider_os(releases, finder, request)]


def _wider_os(releases: list[JudgedRelease], finder: Finder, request: Request) -> Iterator[str]:
    device = finder.device
    if not (device.is_32_bit_arm and device.arm_level == 8) or any(map(is_forbidden, releases)):
        return
    wide = finder.for_device(replace(device, machine="aarch64"))
    for judged in releases:
        if any(file.file.is_native for file in wide.judge(judged.release, request).accepted):
            version = judged.release.version
            yield f"A 64-bit OS would fit: {request.name} {version} has an aarch64 wheel."
            return
