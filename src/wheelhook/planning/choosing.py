"""Chooses versions: what pip would take, or wheels that are not much older, or else it stops."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from dataclasses import replace

from packaging.version import Version

from wheelhook.environment.installed import Distribution
from wheelhook.model.errors import NoFitError
from wheelhook.model.requirements import Requirement
from wheelhook.planning.artifacts import Artifacts
from wheelhook.planning.goal import Goal
from wheelhook.planning.resolver.resolver import Resolution, UnresolvedError, resolve
from wheelhook.planning.resolver.search import Search, Unbuilt


class Chooser:
    """Resolves goals against one set of files and installed packages."""

    def __init__(self, artifacts: Artifacts, installed: Mapping[str, Distribution]) -> None:
        self._artifacts, self._installed = artifacts, installed

    def choose(self, goal: Goal) -> Resolution:
        """A resolution with nothing stale, and no source that may not be built.

        Raises BlockedError if only builds would give one.
        """
        try:
            resolution = self._best(goal, Search())
        except UnresolvedError as failure:
            if wider := self._with_rivals(goal):
                with contextlib.suppress(NoFitError):
                    return self.choose(wider)
            raise failure.explain() from None
        if resolution.blockers:
            from wheelhook.planning.blockers import blocked

            raise blocked(resolution, goal, self._artifacts)
        return resolution

    def try_instead(
        self, goal: Goal, references: Mapping[str, Version], most_steps: int
    ) -> Resolution | None:
        """As `choose`, with nothing stale beside `references`. None if a short search fails."""
        with contextlib.suppress(UnresolvedError):
            resolution = self._best(goal, Search(references=references, most_steps=most_steps))
            return None if resolution.blockers else resolution
        return None

    def ideal(self, goal: Goal, search: Search) -> Resolution:
        """What pip would take: the newest that the requirements allow, wheel or not."""
        search = search._replace(unbuilt=Unbuilt.IN_ORDER)
        return resolve(goal, self._artifacts, self._installed, search)

    def _best(self, goal: Goal, search: Search) -> Resolution:
        """What pip would take if it needs no build, else older wheels, else the fewest builds."""
        try:
            ideal = self.ideal(goal, search)
        except UnresolvedError as failure:
            # What source requires was only estimated, so wheels alone may still do.
            if failure.has_met_unbuilt and (fallback := self._attempt(goal, search)):
                return fallback
            raise
        if not ideal.blockers:
            return ideal

        references, named = dict(search.references), set()
        for name, candidate in ideal.chosen.items():
            if candidate.listed:
                references[name] = max(candidate.version, references.get(name, candidate.version))
                if name in goal.names and not candidate.needs_build:
                    named.add(name)
        search = search._replace(references=references, named=named)
        return (
            self._attempt(goal, search)
            or self._attempt(goal, search._replace(unbuilt=Unbuilt.LAST))
            or ideal
        )

    def _with_rivals(self, goal: Goal) -> Goal | None:
        """The goal, with leave to move installed packages whose code conflicts with the plan's.

        Such a package is no part of the goal, so its constraint would otherwise be final. One from
        a path or URL is never replaced. None if there is no such package.
        """
        clashes = self._artifacts.learned.clashes
        contested = {constraint.name for holder, constraint in clashes if holder}
        rivals = {
            constraint: clash.file.name
            for (holder, constraint), clash in clashes.items()
            if not holder and constraint.name in contested and constraint in goal.constraints
            if clash.file.name in self._installed
            and not self._installed[clash.file.name].read_json("direct_url.json")
        }
        if not rivals:
            return None
        return replace(
            goal,
            requirements=[*goal.requirements, *map(Requirement, rivals.values())],
            constraints=[line for line in goal.constraints if line not in rivals],
        )

    def _attempt(self, goal: Goal, search: Search) -> Resolution | None:
        with contextlib.suppress(UnresolvedError):
            return resolve(goal, self._artifacts, self._installed, search)
        return None
