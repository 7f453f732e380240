"""The checks that a resolution must pass. One that fails gives a lesson for the next resolve."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from wheelhook.environment.installed import Distribution, InstalledWheel
from wheelhook.model import limits
from wheelhook.model.explanation import JudgedFile, refusal
from wheelhook.model.plan import Plan
from wheelhook.model.requirements import Requirement
from wheelhook.model.verdict import Verdict, refused
from wheelhook.planning import replacements
from wheelhook.planning.artifacts import Artifacts
from wheelhook.planning.building.builds import Builds
from wheelhook.planning.dependencies import readable_requirements
from wheelhook.planning.finder import identity
from wheelhook.planning.goal import Goal
from wheelhook.planning.installed import InstalledPackages
from wheelhook.planning.learned import Holder, Learned
from wheelhook.planning.operation import Operation
from wheelhook.planning.outcome import draft_plan, with_removals
from wheelhook.planning.pipeline import Pipeline
from wheelhook.planning.resolver.resolver import Resolution
from wheelhook.planning.review import Inspected, PackageSet, Remedies, Review, review
from wheelhook.planning.twins import board_requirements
from wheelhook.planning.undeclared import Lack
from wheelhook.planning.verifier import Clash, built_in_vain


@dataclass(frozen=True)
class Round:
    """One resolution, with what follows from it. Each part is worked out when a check needs it.

    `earlier` is the plan that it came from, if it was not resolved now.
    """

    operation: Operation
    goal: Goal
    resolution: Resolution
    artifacts: Artifacts
    installed: InstalledPackages
    pipeline: Pipeline
    builds: Builds
    earlier: Plan | None = None

    @property
    def learned(self) -> Learned:
        return self.artifacts.learned

    @functools.cached_property
    def new(self) -> dict[str, JudgedFile]:
        """The chosen files that are to be installed."""
        reusable = self.installed.reusable(self.goal, self.learned)
        return {
            name: candidate.listed
            for name, candidate in self.resolution.chosen.items()
            if candidate.listed and not candidate.is_installed_as(reusable.get(name))
        }

    @functools.cached_property
    def kept(self) -> list[str]:
        return sorted(self.resolution.chosen.keys() - self.new.keys())

    @functools.cached_property
    def inspected(self) -> dict[str, Inspected]:
        """The wheels of the new files, but for source that is yet to be built."""
        ready = [listed for listed in self.new.values() if self.learned.wheel_of(listed.file)]
        results = self.pipeline.finished(ready, self.artifacts.fetch)
        return {result.judged.file.name: result for result in results}

    @functools.cached_property
    def plan(self) -> Plan:
        """The plan, before its review."""
        if self.earlier:
            return with_removals(self.operation, self.earlier, self.installed.all)
        return draft_plan(
            self.goal, self.resolution, self.inspected, self.artifacts, self.installed
        )

    @functools.cached_property
    def packages(self) -> PackageSet:
        staying = {
            name: self.installed.present(name, inspect=self._is_affected(distribution))
            for name, distribution in self.installed.all.items()
            if name not in self.new and name not in self.plan.removed
        }
        versions = {name: present.distribution.version for name, present in staying.items()}
        return PackageSet(
            versions | self.resolution.versions,
            self.inspected,
            staying,
            self.kept,
            leaving=[InstalledWheel(self.installed.all[name]) for name in self.plan.removed],
            search_path=self.installed.search_path,
            remedies=Remedies(self._may_add, self._may_name_apt, self._board_requirements),
        )

    @property
    def _adds_requirements(self) -> bool:
        """A list that is meant to be complete gets nothing added."""
        is_complete = self.goal.no_deps or self.operation.policy.checks_hashes
        return not (is_complete or self.operation.settings.no_undeclared_deps)

    def _is_settled(self, name: str) -> bool:
        """Whether an earlier lock has this version, so that the lock must not change for it."""
        settled = self.goal.settled.get(name)
        return settled is not None and settled.version == self.resolution.versions.get(name)

    def _may_add(self, lack: Lack) -> bool:
        assert lack.requirement
        if not self._adds_requirements or _held(self, lack) in self.learned.added:
            return False
        if not self._is_settled(lack.project):
            return True
        (needed,) = replacements.applied(self.learned.replacements, [lack.requirement])
        locked = self.goal.settled.get(needed.name)
        return locked is not None and needed.allows(locked.version)

    def _may_name_apt(self, lack: Lack) -> bool:
        name = lack.project
        return not self._is_settled(name) or lack.debian_package in self.goal.settled[name].apt

    def _board_requirements(self, name: str, ask: bool) -> list[Requirement]:
        if name not in self.inspected or not self._adds_requirements:
            return []
        return board_requirements(self.inspected[name], self.artifacts, ask=ask)

    def _is_affected(self, distribution: Distribution) -> bool:
        """Whether the plan counts on an installed package, or may change what it depends on.

        Compiled code can depend on a package that it doesn't declare.
        """
        if distribution.inherited:
            return False
        if distribution.name in self.resolution.chosen:
            return True
        if self.new and distribution not in self.installed.verified and distribution.is_compiled:
            return True
        requirements = readable_requirements(distribution.metadata, self.operation.device)
        return any(requirement.name in self.new for requirement in requirements)

    @functools.cached_property
    def review(self) -> Review:
        return review(self.operation, self.packages, self.plan)


def check_replacements(round: Round) -> Learned | None:
    """A chosen project may be the replacement of another. A lock is taken as it is."""
    if round.goal.lock:
        return None
    chosen = round.resolution.chosen
    installed, named = round.installed.predecessors, round.learned.named
    found = replacements.in_force(round.operation, installed, chosen, named)
    if found.items() <= round.learned.replacements.items():
        return None
    return Learned(replacements=found)


def check_pins(round: Round) -> None:
    """Refuse every dependency that needs a hash and has none, before any is fetched."""
    asked = round.resolution.asked
    indirect = [lines[0] for name, lines in asked.items() if name not in round.goal.names]
    round.operation.policy.require_pins(indirect, "a dependency")


def check_kept_packages(round: Round) -> Learned | None:
    """An installed package may not fit the device, whoever installed it."""
    misfits = {}
    for name in round.kept:
        judged = round.installed.present(name, inspect=True).judged
        if judged and judged.rejected:
            misfits[name] = judged.rejected[0]
    return _lesson_of(round, misfits)


def check_wheels(round: Round) -> Learned | None:
    """A wheel's contents may not fit, or may differ from what its index said of them."""
    rejections, metadata = {}, {}
    for name, (judged, wheel) in round.inspected.items():
        if judged.rejected:
            rejections[name] = judged.rejected[0]
        elif wheel.metadata != round.resolution.metadata.get(name, wheel.metadata):
            metadata[identity(judged.file)] = wheel.metadata
    if not (rejections or metadata):
        return None
    return Learned(metadata=metadata).with_(_lesson_of(round, rejections) or Learned())


def check_source(round: Round) -> Learned | None:
    """Only a build shows what source code really requires."""
    sdists = [listed.file for name, listed in round.new.items() if name not in round.inspected]
    if not sdists:
        return None
    from wheelhook.planning.older_versions import build_or_go_back

    return build_or_go_back(
        sdists, round.resolution, round.goal, round.artifacts.finder, round.builds
    )


def check_the_set(round: Round) -> Learned | None:
    """The packages may pass alone, and fail together."""
    found = round.review
    if found.clashes and round.goal.no_deps:
        raise found.clashes[0].error()
    if found.clashes:
        return Learned(clashes={_held(round, clash): clash for clash in found.clashes})
    if found.additions:
        return Learned(added={_held(round, lack): lack for lack in found.additions})
    lesson = _lesson_of(round, found.rejections)
    if lesson and found.trials:
        return lesson._replace(failed_imports=_failed_imports(round))
    return lesson


#: The cheapest come first, and each may count on those before it.
CHECKS: tuple[Callable[[Round], Learned | None], ...] = (
    check_replacements,
    check_pins,
    check_kept_packages,
    check_wheels,
    check_source,
    check_the_set,
)


def first_lesson(round: Round) -> Learned | None:
    return next(filter(None, (check(round) for check in CHECKS)), None)


def _lesson_of(round: Round, rejections: Mapping[str, Verdict]) -> Learned | None:
    """The lesson that these projects' files, or installed packages, are not to be chosen again."""
    rejected, misfits = {}, {}
    for name, rejection in rejections.items():
        if name not in round.new:
            _report_misfit(round, round.installed.all[name], rejection)
            misfits[name] = rejection
            continue
        judged, wheel = round.inspected[name]
        if not judged.file.is_wheel:  # going on would build one older version after another
            raise built_in_vain(wheel.file, round.operation.device, rejection)
        round.operation.reporter.detail(f"{judged.file.filename} is rejected: {rejection.message}")
        rejected[identity(judged.file)] = judged.rejected or (rejection,)
    return Learned(rejected=rejected, misfits=misfits) if rejections else None


def _report_misfit(round: Round, distribution: Distribution, rejection: Verdict) -> None:
    name, device = distribution.name, round.operation.device
    misfit = f"the installed {name} {distribution.version} {refusal([rejection], device.name)}"
    # An index's project of the same name is not the user's own code.
    origin = distribution.read_json("direct_url.json").get("url")
    if origin and not any(line.url and line.name == name for line in round.goal.requirements):
        message = f"{misfit}\nIt came from {origin}. Name that again, or pass --reinstall {name}."
        raise refused(message, name, distribution.version, [rejection])
    round.operation.reporter.tell(Verdict.note("installed", misfit))


def _held(round: Round, need: Clash | Lack) -> tuple[Holder, Requirement]:
    """The requirement that meets a need, with what brings it into the next resolve."""
    if isinstance(need, Clash):
        name, requirement = need.file.name, need.constraint
    else:
        assert need.requirement
        name, requirement = need.project, need.requirement
    if name in round.new:
        return identity(round.new[name].file), requirement
    if name in round.resolution.chosen:
        return name, requirement
    return None, requirement._replace(origin=f"by keeping {name}")


def _failed_imports(round: Round) -> dict[str, str]:
    """The wheels whose imports have just failed. Raises if a project has had its last try."""
    failed = {}
    earlier = list(round.learned.failed_imports.values())
    for name, rejection in round.review.rejections.items():
        member = round.packages.new.get(name) or round.packages.staying[name]
        file = member.wheel.file
        if earlier.count(name) + 1 >= limits.FAILED_IMPORTS:
            message = (
                f"{limits.FAILED_IMPORTS} wheels of {name} were tried, and none imports on "
                f"{round.operation.device}\n  {file.filename}: {rejection.message}\n"
                f"Ask for a version that you know to work, as in '{name}<{file.version}'."
            )
            raise refused(message, name, file.version, [rejection])
        failed[file.url] = name
    return failed
