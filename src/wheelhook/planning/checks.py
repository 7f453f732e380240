"""The checks that a resolution must pass. One that fails says what the next attempt must know."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

from packaging.version import Version

from wheelhook.environment.installed import Distribution, InstalledWheel
from wheelhook.model import limits
from wheelhook.model.errors import InstallError, NoFitError
from wheelhook.model.explanation import JudgedFile, refusal
from wheelhook.model.plan import Plan
from wheelhook.model.requirements import Request, Requirement, with_replacements
from wheelhook.model.verdict import Verdict, refused
from wheelhook.planning.artifacts import Artifacts, Learned, Owner
from wheelhook.planning.blockers import blocked
from wheelhook.planning.builds import Builds, build_or_go_back
from wheelhook.planning.draft import draft_plan, refuse_namesakes, with_effects
from wheelhook.planning.faults import (
    broken_dependents,
    clashing_modules,
    import_faults,
    top_level,
    unmet_by_lock,
)
from wheelhook.planning.finder import identity
from wheelhook.planning.goal import Goal
from wheelhook.planning.imports.names import has_names
from wheelhook.planning.installed import InstalledPackages
from wheelhook.planning.operation import Operation
from wheelhook.planning.pipeline import Pipeline
from wheelhook.planning.resolver.candidates import Candidate
from wheelhook.planning.resolver.resolver import Resolution
from wheelhook.planning.review import AllowedFixes, Inspected, PackageSet, Review, review
from wheelhook.planning.undeclared import Lack, recipe_lacks
from wheelhook.planning.verifier import Clash, unfit_build_error

# Each costs a download, in the search for a version that has a name.
_MOST_SERIES = 12


@dataclass(frozen=True)
class Proposal:
    """One resolution, with what follows from it. Each part is worked out when a check needs it."""

    operation: Operation
    goal: Goal
    resolution: Resolution
    artifacts: Artifacts
    installed: InstalledPackages
    pipeline: Pipeline
    builds: Builds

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
            if candidate.listed and not self._is_installed(candidate, reusable.get(name))
        }

    def _is_installed(self, candidate: Candidate, present: Distribution | None) -> bool:
        """Whether a named file is the very one that is there. A folder may have changed."""
        if not present:
            return False
        if direct := candidate.direct:
            is_same = present.read_json("direct_url.json") == direct.record
            return is_same and "dir_info" not in direct.record
        file = self.goal.files.get(candidate.name)
        return bool(file and file.sha256 and file.sha256 == present.receipt.get("sha256"))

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
        plan = self.goal.saved_plan or draft_plan(
            self.goal, self.resolution, self.inspected, self.artifacts, self.installed
        )
        refuse_namesakes(self.artifacts.finder, self.goal, plan, self.installed.graph)
        return with_effects(self.operation, plan, self.installed.graph)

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
            allowed=AllowedFixes(
                self.may_add,
                self._may_name_package,
                self._board_requirements,
                self._has_wheel,
                self._version_with,
            ),
        )

    @property
    def _adds_requirements(self) -> bool:
        """A list that is meant to be complete gets nothing added."""
        is_complete = self.goal.no_deps or self.operation.policy.checks_hashes
        return not (is_complete or self.operation.settings.no_undeclared_deps)

    def _is_locked(self, name: str) -> bool:
        """Whether an earlier lock has this version, so that the lock must not change for it."""
        locked = self.goal.earlier_lock.get(name)
        return locked is not None and locked.version == self.resolution.versions.get(name)

    def may_add(self, lack: Lack) -> bool:
        assert lack.requirement
        if not self._adds_requirements or _attached(self, lack) in self.learned.added:
            return False
        if not self._is_locked(lack.project):
            return True
        (needed,) = with_replacements([lack.requirement], self.learned.replacements)
        locked = self.goal.earlier_lock.get(needed.name)
        return locked is not None and needed.allows(locked.version)

    def _has_wheel(self, name: str) -> bool:
        with contextlib.suppress(NoFitError):
            choices = (
                self.artifacts.finder.choices(Request(name)) if self._adds_requirements else ()
            )
            return any(choice.file.is_wheel for choice in choices)
        return False

    def _version_with(self, project: str, names: Collection[str]) -> Version | None:
        """The newest version that has these dotted names, trying the last of each minor series."""
        if not self._adds_requirements or project in self.artifacts.direct_names:
            return None
        choices = self.artifacts.finder.choices(Request(project), with_source=True)
        series = itertools.groupby(choices, key=lambda choice: choice.file.version.release[:2])
        for _, own in itertools.islice(series, _MOST_SERIES):
            version = next(own).file.version
            if (wheel := self.artifacts.any_wheel(project, version)) and has_names(wheel, names):
                return version
        return None

    def _may_name_package(self, lack: Lack) -> bool:
        name = lack.project
        return not self._is_locked(name) or lack.debian_package in self.goal.earlier_lock[name].apt

    def _board_requirements(self, name: str, ask: bool) -> list[Requirement]:
        if name not in self.inspected or not self._adds_requirements:
            return []
        judged, wheel = self.inspected[name]
        return self.artifacts.board_requirements(wheel, judged.file, ask=ask)

    def _is_affected(self, distribution: Distribution) -> bool:
        """Whether the plan counts on an installed package, or may change what it depends on.

        Compiled code can depend on a package that it doesn't declare.
        """
        if distribution.inherited:
            return False
        if distribution.name in self.resolution.chosen:
            return True
        if not self.new:
            return False
        if distribution not in self.installed.verified and distribution.is_compiled:
            return True
        requirements = self.installed.graph.requirements(distribution.name)
        return any(requirement.name in self.new for requirement in requirements)

    @functools.cached_property
    def review(self) -> Review:
        return review(self.operation, self.packages, self.plan)

    def faults(self) -> list[Verdict]:
        """The proof that something would not work afterwards. A build's tools are exempt."""
        operation, goal, packages = self.operation, self.goal, self.packages
        if packages.search_path is None:
            return []
        faults = [*broken_dependents(self.plan, self.installed.graph), *clashing_modules(packages)]
        if goal.lock and not (goal.saved_plan or goal.lock.is_complete):
            faults += unmet_by_lock(operation, packages)
        if goal.lock or not goal.no_deps:  # without dependencies, the user expects gaps
            faults += import_faults(operation, packages, self.review, self._requested())
        return faults

    def _requested(self) -> set[str]:
        """The packages that the user wants to use. A lock's are those that no other requires."""
        names = {package.name for package in self.plan.packages if package.requested}
        if self.goal.saved_plan:
            return names
        names |= self.goal.names - set(self.goal.implied)
        if self.goal.lock:
            names &= top_level(self.resolution.metadata)
        return names


def check_replacements(proposal: Proposal) -> Learned | None:
    """A chosen project may be the replacement of another. A lock is taken as it is."""
    if proposal.goal.lock:
        return None
    chosen = proposal.resolution.chosen
    installed, direct = proposal.installed.predecessors, proposal.artifacts.direct_names
    found = proposal.operation.replacements.in_force(installed, chosen, direct)
    if found.items() <= proposal.learned.replacements.items():
        return None
    return Learned(replacements=found)


def check_blockers(proposal: Proposal) -> Learned | None:
    """Source that may not be built is a stop. What recipes require comes first, to be named too."""
    resolution, installed = proposal.resolution, proposal.installed
    if not resolution.blockers:
        return None
    present = {**installed.graph.versions, **resolution.versions}, proposal.learned.replacements
    names = proposal.new if installed.search_path else ()
    lacks = (lack for name in names for lack in recipe_lacks(proposal.operation, name, *present))
    if added := {_attached(proposal, lack): lack for lack in lacks if proposal.may_add(lack)}:
        return Learned(added=added)
    raise blocked(resolution, proposal.goal, proposal.artifacts)


def check_pins(proposal: Proposal) -> None:
    """Refuse every dependency that needs a hash and has none, before any is fetched."""
    asked = proposal.resolution.asked
    indirect = [lines[0] for name, lines in asked.items() if name not in proposal.goal.names]
    proposal.operation.policy.require_pins(indirect, "a dependency")


def check_kept_packages(proposal: Proposal) -> Learned | None:
    """An installed package may not fit the device, whoever installed it."""
    misfits = {}
    for name in proposal.kept:
        judged = proposal.installed.present(name, inspect=True).judged
        if judged and judged.rejected:
            misfits[name] = judged.rejected[0]
    return _ruled_out(proposal, misfits)


def check_wheels(proposal: Proposal) -> Learned | None:
    """A wheel's contents may not fit, or may differ from what its index said of them."""
    rejections, metadata = {}, {}
    for name, (judged, wheel) in proposal.inspected.items():
        if judged.rejected:
            rejections[name] = judged.rejected[0]
        elif wheel.metadata != proposal.resolution.metadata.get(name, wheel.metadata):
            metadata[identity(judged.file)] = wheel.metadata
    if not (rejections or metadata):
        return None
    return Learned(metadata=metadata).plus(_ruled_out(proposal, rejections) or Learned())


def check_source(proposal: Proposal) -> Learned | None:
    """Only a build shows what source code really requires."""
    sdists = [
        listed.file for name, listed in proposal.new.items() if name not in proposal.inspected
    ]
    if not sdists:
        return None
    goal = proposal.goal
    users = [*goal.requirements, *goal.constraints, *proposal.operation.policy.constraints]
    requests = {sdist: proposal.resolution.request(sdist.name, users) for sdist in sdists}
    return build_or_go_back(requests, proposal.artifacts.finder, proposal.builds)


def check_the_set(proposal: Proposal) -> Learned | None:
    """The packages may pass alone, and fail together."""
    found = proposal.review
    if found.clashes and proposal.goal.no_deps:
        raise found.clashes[0].error()
    if found.clashes:
        return Learned(clashes={_attached(proposal, clash): clash for clash in found.clashes})
    if found.additions:
        return Learned(added={_attached(proposal, lack): lack for lack in found.additions})
    learned = _ruled_out(proposal, found.rejections)
    if learned and found.trials:
        return learned._replace(failed_imports=_failed_imports(proposal))
    return learned


#: The cheapest come first, and each may count on those before it.
CHECKS: tuple[Callable[[Proposal], Learned | None], ...] = (
    check_replacements,
    check_blockers,
    check_pins,
    check_kept_packages,
    check_wheels,
    check_source,
    check_the_set,
)


def first_failure(proposal: Proposal) -> Learned | None:
    """What the first check that fails has found, or None if the proposal passes them all."""
    return next(filter(None, (check(proposal) for check in CHECKS)), None)


def _ruled_out(proposal: Proposal, rejections: Mapping[str, Verdict]) -> Learned | None:
    """Rule out these projects' chosen files, or their installed packages, from now on."""
    rejected, misfits = {}, {}
    for name, rejection in rejections.items():
        if name not in proposal.new:
            _report_misfit(proposal, proposal.installed.all[name], rejection)
            misfits[name] = rejection
            continue
        judged, wheel = proposal.inspected[name]
        if not judged.file.is_wheel:  # going on would build one older version after another
            raise unfit_build_error(wheel.file, proposal.operation.device, rejection)
        proposal.operation.reporter.detail(
            f"{judged.file.filename} is rejected: {rejection.message}"
        )
        rejected[identity(judged.file)] = judged.rejected or (rejection,)
        is_named = name in proposal.artifacts.direct_names
        if rejection.every_build and rejection.filenames and not is_named:
            project = proposal.artifacts.finder.project(name)  # its source is no way out either
            is_listed = judged.file.version in project.versions
            for file in project.release(judged.file.version).files if is_listed else ():
                rejected.setdefault(identity(file), (rejection,))
    return Learned(rejected=rejected, misfits=misfits) if rejections else None


def _report_misfit(proposal: Proposal, distribution: Distribution, rejection: Verdict) -> None:
    name, device = distribution.name, proposal.operation.device
    if proposal.goal.saved_plan:
        raise InstallError(
            f"the plan counts on the installed {name}, which {refusal([rejection], device)}\n"
            "Resolve again."
        )
    misfit = f"the installed {name} {distribution.version} {refusal([rejection], device.name)}"
    # An index's project of the same name is not the user's own code.
    origin = distribution.read_json("direct_url.json").get("url")
    if origin and not any(line.url and line.name == name for line in proposal.goal.requirements):
        message = f'{misfit}\nIt came from {origin}. Name that again, or pass `reinstall="{name}"`.'
        raise refused(message, name, distribution.version, [rejection])
    proposal.operation.reporter.tell(Verdict.note("installed", misfit))


def _attached(proposal: Proposal, need: Clash | Lack) -> tuple[Owner, Requirement]:
    """Return the package to attach an extra requirement to, and that requirement."""
    if isinstance(need, Clash):
        name, requirement = need.file.name, need.constraint
    else:
        assert need.requirement
        name, requirement = need.project, need.requirement
    if name in proposal.new:
        return identity(proposal.new[name].file), requirement
    if name in proposal.resolution.chosen:
        return name, requirement
    return None, requirement._replace(origin=f"by keeping {name}")


def _failed_imports(proposal: Proposal) -> dict[str, str]:
    """The wheels whose imports have just failed. Raises if a project has had its last try."""
    failed = {}
    earlier = list(proposal.learned.failed_imports.values())
    for name, rejection in proposal.review.rejections.items():
        member = proposal.packages.new.get(name) or proposal.packages.staying[name]
        file = member.wheel.file
        if earlier.count(name) + 1 >= limits.FAILED_IMPORTS:
            message = (
                f"{limits.FAILED_IMPORTS} wheels of {name} were tried, and none imports on "
                f"{proposal.operation.device}\n  {file.filename}: {rejection.message}\n"
                f"Ask for a version that you know to work, as in '{name}<{file.version}'."
            )
            raise refused(message, name, file.version, [rejection])
        failed[file.url] = name
    return failed
