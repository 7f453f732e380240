"""Stops a resolution that is consistent, but is not what the user meant."""

from __future__ import annotations

from collections.abc import Iterator, Set
from dataclasses import replace

from packaging.version import Version

from wheelhook.model.errors import FOR_ANOTHER_DEVICE, NoFitError, WayOut, reworded
from wheelhook.model.names import normalise, project_in
from wheelhook.model.requirements import Request, pin_of
from wheelhook.planning.artifacts import Artifacts
from wheelhook.planning.faults import fault, stop_for
from wheelhook.planning.goal import Goal
from wheelhook.planning.imports.reading import certain_imports
from wheelhook.planning.reasons import release_date, series
from wheelhook.planning.resolver.candidates import Search
from wheelhook.planning.resolver.resolver import Resolution, UnresolvedError, resolve


def stop_for_known_faults(resolution: Resolution, goal: Goal, artifacts: Artifacts) -> None:
    """Raise if a project can't work on the device, before minutes are spent on building it."""
    operation, faults = artifacts.operation, []
    for name, chosen in resolution.chosen.items() if not goal.lock else ():
        is_new = chosen.listed and not chosen.direct
        if is_new and (message := operation.recipe(name, chosen.version).fault):
            parents = ", ".join(resolution.required_by[name])
            message += f" (required by {parents})" if parents else ""
            faults.append(fault(name, "recipe", message, ""))
    stop_for(operation, faults, resolution.versions)


def stop_if_imported(projects: Set[str], resolution: Resolution, artifacts: Artifacts) -> None:
    """Raise if a package that requires one of these projects can't be imported without it."""
    operation = artifacts.operation
    for name, metadata in resolution.metadata.items() if projects else ():
        chosen = resolution.chosen[name]
        required = projects & set(map(project_in, metadata.get_all("Requires-Dist")))
        wheel = required and not chosen.direct and artifacts.any_wheel(name, chosen.version)
        for item in certain_imports(wheel, operation.device) if wheel else ():
            top = item.choices[0][0].partition(".")[0]
            owners = {normalise(top), *operation.system.projects_with(top)}
            if len(item.choices) == 1 and not item.start and required & owners:
                raise NoFitError(f"{name} imports {top}")


def stop_for_a_slide(resolution: Resolution, goal: Goal, artifacts: Artifacts) -> None:
    """Raise if a wanted project went back a series, as its dependency has no file for the device.

    An earlier series has another API. Giving way to other requirements is no fault.
    """
    finder = artifacts.finder
    if finder.settings.max_fallback is None or goal.lock:
        return
    for name in _wanted(resolution, goal):
        chosen = resolution.chosen[name]
        if not chosen.listed or chosen.direct or name in goal.preferred or name in goal.files:
            continue
        request = resolution.request(
            name, [*goal.requirements, *goal.constraints, *artifacts.operation.policy.constraints]
        )
        if not (newest := _later_series(artifacts, request, chosen.version)):
            continue
        pin = pin_of(name, newest)._replace(extras=frozenset(resolution.extras.get(name, ())))
        try:
            resolve(replace(goal, requirements=[pin]), artifacts, {}, Search())
        except UnresolvedError as failure:
            error = failure.explain()
            if FOR_ANOTHER_DEVICE & {rejection.cause for rejection in error.rejections}:
                stop = reworded(f"{name} {newest} can't be installed: {error.cause}", error)
                reason = f"{name} {chosen.version} fits, but is from an earlier series. To take it"
                stop.ways_out += (WayOut(reason, (("override", f"{name}=={chosen.version}"),)),)
                raise stop from None


def _wanted(resolution: Resolution, goal: Goal) -> Iterator[str]:
    """The projects that the user has named, on the command line or in a project of their own."""
    for name, parents in resolution.required_by.items():
        is_named = name in goal.names and name not in goal.implied
        if is_named or any(resolution.chosen[parent].direct for parent in parents):
            yield name


def _later_series(artifacts: Artifacts, request: Request, chosen: Version) -> Version | None:
    """The newest version that fits the device by itself, if it is dated and of a later series."""
    project = artifacts.finder.project(request.name)
    if not project.versions or series(project.versions[0]) <= series(chosen):
        return None
    newest = next(artifacts.finder.choices(request, with_source=True), None)
    version = newest.file.version if newest else chosen
    is_later = series(version) > series(chosen) and version in project
    return version if is_later and release_date(project.release(version)) else None
