"""Decides when a version is too old to be taken in place of a newer one that has no wheel."""

from __future__ import annotations

from datetime import UTC, datetime, timedelta

from packaging.version import Version

from wheelhook.finder.finder import Finder
from wheelhook.model.releases import Release
from wheelhook.model.text import counted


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
