"""Cures builds that today's tools break: with the tools of their day, or with their old habits."""

import re
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime

from packaging.version import Version

from wheelhook.plugins.remedies.missing_files import missing_in
from wheelhook.plugins.toolchains.jobs import OUT_OF_MEMORY
from wheelhook.toolkit import Build, BuildFailure, Recipe, Remedy, hookimpl

# What a newer compiler or CMake refuses, and the variable that makes it do as it used to.
_OLD_HABITS = [
    # https://gcc.gnu.org/gcc-10/porting_to.html
    (r"multiple definition of", "CPPFLAGS", "-fcommon"),
    # https://gcc.gnu.org/gcc-14/porting_to.html
    (
        r"error: .{0,400}\[-W(implicit-int|implicit-function-declaration|int-conversion"
        r"|incompatible-pointer-types|return-mismatch)\]",
        "CPPFLAGS",
        "-fpermissive",
    ),
    # https://cmake.org/cmake/help/latest/variable/CMAKE_POLICY_VERSION_MINIMUM.html
    (r"Compatibility with CMake < 3\.5 has been removed", "CMAKE_POLICY_VERSION_MINIMUM", "3.5"),
]
# A call that Python has dropped would compile that way too, and then fail to import.
_DROPPED_BY_PYTHON = r"implicit declaration of function .(_?Py)"
# Earlier versions fail as they start on a newer Python, and their metadata doesn't say so:
# https://setuptools.pypa.io/en/latest/history.html#v66-1-0
_OLDEST = {"setuptools": Version("44.1.1"), "wheel": Version("0.37.1")}
_OLDEST_SINCE_PYTHON_3_12 = _OLDEST | {"setuptools": Version("66.1")}
# Earlier versions of setuptools ask for wheel, whose newest versions no longer serve them.
_SETUPTOOLS_WITHOUT_WHEEL = Version("70.1")


@hookimpl
def wheelhook_remedy(build: Build, failure: BuildFailure) -> Iterator[Remedy]:
    for pattern, name, value in _OLD_HABITS:
        if re.search(pattern, failure.excerpt) and not re.search(_DROPPED_BY_PYTHON, failure.log):
            message = f"{name}={value}, as older tools had it"
            yield Remedy.cure(message, Recipe(variables={name: value}))
    has_other_cause = any(missing_in(failure.cause)) or re.search(OUT_OF_MEMORY, failure.excerpt)
    if failure.released and not has_other_cause:
        yield from _tools_of_its_day(build, failure, failure.released)


def _tools_of_its_day(build: Build, failure: BuildFailure, released: datetime) -> Iterator[Remedy]:
    """Three sets of tools, each older than the last.

    They are those that knew both the source and this Python, then the last fixes of the series
    that the source knew, then the very versions that it knew.
    """
    choices: list[dict[str, Version]] = [{}, {}, {}]
    for name, installed in failure.tools.items():
        for choice, version in zip(
            choices, _versions(name, build, failure, released), strict=False
        ):
            if version < installed:
                choice[name] = version
    for number, choice in enumerate(choices):
        if choice.get("setuptools", _SETUPTOOLS_WITHOUT_WHEEL) < _SETUPTOOLS_WITHOUT_WHEEL:
            for version in _versions("wheel", build, failure, released)[number:][:1]:
                choice["wheel"] = version
    for tools in dict.fromkeys(tuple(sorted(choice.items())) for choice in choices if choice):
        named = ", ".join(f"{name} {version}" for name, version in tools)
        recipe = Recipe(build_constraints=tuple(f"{name}<={version}" for name, version in tools))
        yield Remedy.guess(f"older build tools ({named})", recipe)


def _versions(name: str, build: Build, failure: BuildFailure, released: datetime) -> list[Version]:
    """A tool's version in each of the three sets, or nothing if its index gives no dates."""
    minor = build.device.python.minor
    oldest = (_OLDEST_SINCE_PYTHON_3_12 if minor >= 12 else _OLDEST).get(name, Version("0.dev0"))
    dates = {version: date for version, date in failure.dates_of(name).items() if version >= oldest}
    if not dates:
        return []
    # Since 3.9, Python 3.N has come out in October of the year 2011 + N.
    python_known = datetime(2011 + minor, 12, 31, tzinfo=UTC)
    then = _newest_on(released, dates)
    last_fix = max(version for version in dates if _series(version) == _series(then))
    return [_newest_on(max(released, python_known), dates), last_fix, then]


def _newest_on(day: datetime, dates: Mapping[Version, datetime]) -> Version:
    """The newest version on that day, or else the oldest that can be used at all."""
    return max((version for version, date in dates.items() if date <= day), default=min(dates))


def _series(version: Version) -> tuple[int, ...]:
    return (version.major,) if version.major else (0, version.minor)
