"""The loop: resolve, check the result, and go again with what that taught."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from wheelhook.environment.installation import Installation
from wheelhook.environment.installed import Distribution
from wheelhook.model import limits
from wheelhook.model.errors import (
    BlockedError,
    InstallError,
    NoFitError,
    UnpinnedError,
    VerificationError,
    VetoError,
    reworded,
)
from wheelhook.model.explanation import refusal
from wheelhook.model.imports import SearchPath
from wheelhook.model.plan import Package, Plan
from wheelhook.model.releases import Source
from wheelhook.model.requirements import Requirement, pin_of
from wheelhook.model.verdict import refused
from wheelhook.planning import replacements
from wheelhook.planning.artifacts import Artifacts, UnopenedError
from wheelhook.planning.building.builds import Builds, Waiting
from wheelhook.planning.checks import Round, first_lesson
from wheelhook.planning.choosing import Chooser
from wheelhook.planning.finder import Finder, identity
from wheelhook.planning.goal import Goal, LockFacts
from wheelhook.planning.installed import InstalledPackages
from wheelhook.planning.learned import Learned, address_of
from wheelhook.planning.operation import Operation
from wheelhook.planning.outcome import Outcome
from wheelhook.planning.pipeline import Pipeline
from wheelhook.planning.protection import choose_sparing
from wheelhook.planning.resolver.candidates import Candidate
from wheelhook.planning.resolver.resolver import Resolution
from wheelhook.planning.review import approved
from wheelhook.planning.sources import Elsewhere, LockedFiles
from wheelhook.planning.undeclared import why_added
from wheelhook.planning.verifier import UNPINNED, Verifier, depends_on_others
from wheelhook.store.text import table
from wheelhook.store.threads import cancellable


def plan(
    operation: Operation,
    goal: Goal | Plan,
    installed: Mapping[str, Distribution],
    installation: Installation | None = None,
    *,
    former: Iterable[Distribution] = (),
    search_path: SearchPath | None = None,
    waiting: Waiting | None = None,
) -> Outcome:
    """The plan that meets a goal, or an earlier plan that has passed every check again.

    It changes nothing but the cache. With an `installation`, each wheel is unpacked and compiled as
    it arrives. `waiting` are the builds whose requirements this plan is for.
    """
    earlier = None
    if isinstance(goal, Plan):
        # The pins keep a build that fails from trying older versions, which nobody approved.
        pins = [pin_of(package.name, package.version) for package in goal.packages]
        earlier, goal = (
            goal,
            Goal(requirements=(), constraints=pins, no_deps=True, lock=LockFacts()),
        )
    # A build uses only a part of each tool, and says for itself if that fails.
    search_path = None if waiting else search_path or SearchPath()
    verifier = Verifier(finder_for(operation, goal))
    if installation:
        installation.finder = verifier.finder
    with cancellable(), contextlib.closing(Pipeline(verifier, installation)) as pipeline:
        packages = InstalledPackages(verifier, installed, former, search_path)
        builds = Builds(verifier, plan, waiting)
        return _Planner(verifier, packages, pipeline, builds, earlier).plan(goal)


class _Planner:
    def __init__(
        self,
        verifier: Verifier,
        installed: InstalledPackages,
        pipeline: Pipeline,
        builds: Builds,
        earlier: Plan | None,
    ) -> None:
        self._operation, self._verifier = verifier.finder.operation, verifier
        self._installed, self._pipeline, self._builds = installed, pipeline, builds
        self._earlier = earlier
        self._artifacts = Artifacts(verifier, pipeline=pipeline)

    def plan(self, goal: Goal) -> Outcome:
        goal, learned = self._verifier.with_fresh_listings(lambda: self._start(goal))
        for _ in range(limits.PLANNER_ROUNDS):
            try:
                attempt = functools.partial(self._attempt, goal, learned)
                result = self._verifier.with_fresh_listings(attempt)
            except NoFitError as error:
                raise _explained(error, goal, learned) from None
            if isinstance(result, Outcome):
                return result
            learned = learned.with_(result)
        raise NoFitError(
            f"no plan held within the limit of {limits.PLANNER_ROUNDS:,} attempts: files kept "
            "being rejected, or changing. Run with -v to see which, and pin their versions."
        )

    def _start(self, goal: Goal) -> tuple[Goal, Learned]:
        """Open the user's own paths and URLs. Only then is it known what some are called."""
        operation, known = self._operation, self._installed.predecessors
        goal = goal.on(operation.device)
        in_force = {} if goal.lock else replacements.in_force(operation, known, goal.names)
        operation.policy.require_pins(
            replacements.applied(in_force, goal.requirements), "asked for"
        )
        learned = Learned()
        requirements = []
        for requirement in goal.requirements:
            if requirement.url:
                learned = learned.with_(self._opened(requirement))
                direct = self._artifacts.knowing(learned).direct(requirement)
                requirement = requirement._replace(name=direct.file.name)
            requirements.append(requirement)
        goal = replace(goal, requirements=requirements)
        if learned.directs and not goal.lock:
            in_force = replacements.in_force(operation, known, goal.names, learned.named)
        return goal, learned._replace(replacements=in_force)

    def _opened(self, requirement: Requirement) -> Learned:
        from wheelhook.planning.direct import open_direct

        direct = open_direct(requirement, self._verifier, self._builds)
        return Learned(directs={address_of(requirement): direct})

    def _attempt(self, goal: Goal, learned: Learned) -> Outcome | Learned:
        """One round: its outcome if every check passes, or else the first lesson."""
        try:
            round = self._resolve(goal, learned)
            with _naming_parents(round.resolution):
                return first_lesson(round) or _outcome(round)
        except UnopenedError as unopened:
            return self._opened(unopened.requirement)
        except UnpinnedError as error:
            key = identity(error.file)
            return Learned(rejected={key: (UNPINNED,)}, unpinned={key: error})

    def _resolve(self, goal: Goal, learned: Learned) -> Round:
        operation, installed = self._operation, self._installed
        operation.reporter.step("Resolving", phase="resolve")
        artifacts = self._artifacts.knowing(learned)
        # Another file of the same version may match the pin, but no other version will do.
        same_versions = [
            pin_of(error.file.name, error.file.version) for error in learned.unpinned.values()
        ]
        goal = replace(
            goal,
            requirements=replacements.applied(learned.replacements, goal.requirements),
            constraints=[*goal.constraints, *learned.requirements_of(None), *same_versions],
        )
        if self._earlier:
            resolution = _replayed(self._earlier, artifacts)
        else:
            reusable = installed.reusable(goal, learned)
            chooser = Chooser(artifacts, reusable)
            resolution = choose_sparing(chooser, goal, installed.all, operation.device)
        tools = artifacts, installed, self._pipeline, self._builds
        return Round(operation, goal, resolution, *tools, self._earlier)


@contextlib.contextmanager
def _naming_parents(resolution: Resolution) -> Iterator[None]:
    """A check knows which package is at fault, but only the resolution knows who needs it."""
    try:
        yield
    except NoFitError as error:
        error.blockers = tuple(
            blocker._replace(
                required_by=blocker.required_by or resolution.required_by.get(blocker.name, ())
            )
            for blocker in error.blockers
        )
        raise


def _replayed(earlier: Plan, artifacts: Artifacts) -> Resolution:
    """An earlier plan's choices, as a resolution. There is no other to fall back to."""
    device = artifacts.finder.device
    for name, rejection in artifacts.learned.misfits.items():
        raise InstallError(
            f"the plan counts on the installed {name}, which {refusal([rejection], device)}\n"
            "Resolve again."
        )
    chosen = {name: Candidate(name, version) for name, version in earlier.unchanged.items()}
    for package in earlier.packages:
        listed = artifacts.finder.judge_alone(package.file)
        if listed.rejected:
            message = (
                f"{package.file.filename} {refusal(listed.rejected, device)}\n"
                "Nothing was installed. Resolve again."
            )
            raise refused(
                message, package.name, package.version, listed.rejected, package.required_by
            )
        _require_still_cached(package, artifacts.verifier)
        chosen[package.name] = Candidate(package.name, package.version, listed)
    required_by = {package.name: package.required_by for package in earlier.packages}
    return Resolution(chosen, {}, required_by, {}, [])


def _require_still_cached(package: Package, verifier: Verifier) -> None:
    """A wheel that was built from a path or URL can't be fetched: its address is the source's."""
    file, record = package.file, package.direct_url
    if not (record and file.sha256):
        return
    was_built = table(record, "archive_info", "hashes").get("sha256") != file.sha256
    if was_built and not verifier.fetcher.holds(file.sha256):
        raise InstallError(
            f"the plan counts on the wheel that was built from {file.url}, "
            "which is not in this cache. Resolve again."
        )


def _outcome(round: Round) -> Outcome:
    """The outcome of a round that has passed every check."""
    found = round.review
    judged = {name: present.judged for name, present in round.packages.staying.items()}
    judged |= {name: inspected.judged for name, inspected in round.inspected.items()}
    provisional = {name for name, file in judged.items() if file and depends_on_others(file)}
    provisional.update(lack.project for lack, _ in found.lacks)
    # A package needs no second inspection only if its receipt says all that it needs.
    installed = round.installed.all
    round.installed.verified.add(
        installed[name]
        for name in set(round.kept) - provisional
        if judged[name] and set(found.apt[name]) <= set(installed[name].apt)
    )
    wheels = {name: wheel for name, (_, wheel) in sorted(round.inspected.items())}
    plan = approved(round.operation, round.plan, found)
    return Outcome(plan, wheels, provisional, found.needs_system)


def finder_for(operation: Operation, goal: Goal) -> Finder:
    """A finder for the goal's own files if it has any, or else for the indexes."""
    lock = goal.lock or LockFacts(goal.cached, may_look_elsewhere=True)
    if lock.files is None:
        return Finder(operation)
    settings = replace(
        operation.settings,
        build=(*operation.settings.build, *lock.builds),
        package_index=(*operation.settings.package_index, *lock.indexes),
    )
    sources: list[Source] = [LockedFiles(lock.files)]
    if lock.may_look_elsewhere:
        sources.append(Elsewhere(operation, settings))
    chosen = {file.url for files in lock.files.values() for file in files}
    return Finder(operation, sources, settings=settings, chosen_earlier=chosen)


def _explained(error: NoFitError, goal: Goal, learned: Learned) -> Exception:
    """Why nothing fits, with the causes that only earlier rounds saw and the lock's advice."""
    if isinstance(error, VetoError):
        return error
    if learned.unpinned:
        # Not the error itself, which the plan that waits for this one would take for a lesson.
        return VerificationError(str(next(iter(learned.unpinned.values()))))
    advice = goal.lock.advice if goal.lock else ""
    if learned.added:
        lines = [*dict.fromkeys(map(why_added, learned.added.values()))]
        advice = "\n".join([*lines, "To do without what was added, pass --no-undeclared-deps."])
    if isinstance(error, BlockedError):
        return error.amended(afterword="\n".join(filter(None, [advice, error.afterword])))
    clashes = {str(clash): clash.error() for clash in learned.clashes.values()}
    message = "\n".join(filter(None, [*clashes, str(error), advice]))
    return reworded(message, error, *clashes.values())
