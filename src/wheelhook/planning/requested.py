"""Works out what to remember of a request, so that later upgrades keep to it."""

from __future__ import annotations

from collections.abc import Mapping

from packaging.version import Version

from wheelhook.environment.installed import Distribution
from wheelhook.model.requirements import ANY_VERSION, Request, Requested
from wheelhook.planning.goal import Goal


def request_after(
    goal: Goal, name: str, version: Version, predecessor: Distribution | None
) -> Requested | None:
    """What a package will have been requested with, or None if it is only a dependency.

    Extras add up. Bounds last until others are given, it is upgraded by name, or they are broken.
    """
    before = None
    if predecessor and predecessor.is_requested:
        before = predecessor.request or Requested()
    if before and not before.on(name).allows(version):
        before = before._replace(specifier=ANY_VERSION)
    if name in goal.implied or name not in goal.names:
        return before
    if goal.lock:  # its pins are the lock's, and it doesn't say who wanted what
        return before or Requested()

    lines = [line._replace(hashes=frozenset()) for line in goal.required[name]]
    extras = frozenset(extra for line in lines for extra in line.extras)
    specifier = Request.of(name, lines).specifier
    if before is None:
        return Requested(extras, specifier)
    if not (specifier or name in goal.upgrade):
        specifier = before.specifier
    return Requested(None if before.extras is None else before.extras | extras, specifier)


def changed_requests(goal: Goal, kept: Mapping[str, Distribution]) -> dict[str, str]:
    """The new REQUESTED text for the packages that stay, but are now wanted in another way."""
    if goal.lock:
        return {}
    changed = {}
    for name in goal.names & kept.keys() - set(goal.implied):
        present = kept[name]
        request = request_after(goal, name, present.version, present)
        is_ours_to_change = not present.inherited and present.info.endswith(".dist-info")
        if request is not None and request != present.request and is_ours_to_change:
            changed[name] = request.to_text()
    return changed
