"""Finds the newest version that builds, when a newer one needs more than the system has."""

from __future__ import annotations

import bisect
import functools
from collections.abc import Callable, Sequence

from wheelhook.model.errors import NoFitError, reworded
from wheelhook.model.releases import DistFile
from wheelhook.model.requirements import Request
from wheelhook.model.verdict import Verdict
from wheelhook.planning.blockers import request_for
from wheelhook.planning.building.builds import Builds
from wheelhook.planning.building.failures import TooNewError
from wheelhook.planning.finder import Finder, identity
from wheelhook.planning.goal import Goal
from wheelhook.planning.learned import Learned
from wheelhook.planning.reasons import in_words, staleness
from wheelhook.planning.resolver.resolver import Resolution


def build_or_go_back(
    sdists: Sequence[DistFile], resolution: Resolution, goal: Goal, finder: Finder, builds: Builds
) -> Learned:
    """The lesson of building these: their wheels, or that some versions are too new to build."""
    built, failures = builds.attempt_all(sdists)
    lesson = Learned(built=built)
    for sdist, error in list(failures.items()):
        if isinstance(error, TooNewError):
            request = request_for(sdist.name, resolution, goal, finder)
            try:
                lesson = lesson.with_(_go_back(sdist, error, request, finder, builds))
                del failures[sdist]
            except NoFitError as final:
                failures[sdist] = final
    errors = sorted(
        (error for error in failures.values() if isinstance(error, NoFitError)), key=str
    )
    if len(errors) == len(failures) > 1:
        raise reworded("\n".join(dict.fromkeys(map(str, errors))), *errors)
    if failures:
        raise next(iter(failures.values()))
    return lesson


def _go_back(
    sdist: DistFile, error: TooNewError, request: Request, finder: Finder, builds: Builds
) -> Learned:
    """The lesson that `sdist`, and each older one that fails in the same way, is not to be chosen.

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
        raise reworded(f"{error}\n{reason} Loosen the requirement, or use a newer OS.", error)
    why = f"{name} {sdist.version} {error.need}"
    if found in failures:
        message = f"{why}, so {found.version} was tried, but {failures[found]}"
        raise reworded(message, error, failures[found])
    if age := staleness(finder, name, found.version, sdist.version):
        raise reworded(
            f"{why}. The newest version that builds, {found.version}, is {in_words(age)} older.\n"
            f"To take it all the same, ask for '{name}=={found.version}'.",
            error,
        )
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
