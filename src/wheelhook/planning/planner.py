"""From a Goal to a Plan, in one loop: resolve, check the result, and go again with what failed."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import TypeVar

from wheelhook.environment.graph import PackageGraph, Replacements
from wheelhook.environment.installed import Distribution
from wheelhook.model import limits
from wheelhook.model.errors import (
    BlockedError,
    GoneError,
    HashMismatchError,
    NoFitError,
    SourceError,
    UnpinnedError,
    VerificationError,
    VetoError,
    WayOut,
    reworded,
)
from wheelhook.model.imports import SearchPath
from wheelhook.model.releases import Source
from wheelhook.model.requirements import Requirement, pin_of, with_replacements
from wheelhook.planning.artifacts import Artifacts, Direct, Learned, Reach
from wheelhook.planning.attempts import Attempt, first_attempts
from wheelhook.planning.blockers import blocked
from wheelhook.planning.builds import Builds, Waiting
from wheelhook.planning.checks import Proposal, first_failure
from wheelhook.planning.cuda import with_implied_backend
from wheelhook.planning.cuda_stop import stop_for_cuda
from wheelhook.planning.dead_ends import stop_for_a_slide, stop_for_known_faults, stop_if_imported
from wheelhook.planning.draft import Outcome
from wheelhook.planning.faults import stop_for
from wheelhook.planning.finder import Finder, identity
from wheelhook.planning.goal import Goal, LockFacts
from wheelhook.planning.installed import InstalledPackages
from wheelhook.planning.operation import Operation
from wheelhook.planning.originals import original_wheels
from wheelhook.planning.pipeline import Pipeline
from wheelhook.planning.resolver.resolver import Resolution, UnresolvedError, resolve
from wheelhook.planning.review import approved
from wheelhook.planning.sources import LockedFiles, UsualSources
from wheelhook.planning.undeclared import why_added
from wheelhook.planning.verifier import UNPINNED, Verifier, depends_on_others
from wheelhook.store.threads import cancellable
from wheelhook.store.wheels import StoredWheel

Result = TypeVar("Result")


def plan(
    operation: Operation,
    goal: Goal,
    installed: PackageGraph | None = None,
    *,
    former: Iterable[Distribution] = (),
    search_path: SearchPath | None = None,
    will_install: bool = False,
    on_accepted: Callable[[StoredWheel], object] | None = None,
    waiting: Waiting | None = None,
    may_skim: bool = False,
) -> Outcome:
    """The plan that takes the `installed` packages to a goal. It changes nothing but the cache.

    `former` are packages that the environment no longer sees, and `search_path` is where its Python
    looks for modules. `waiting` are the builds whose requirements this plan is for. See `Pipeline`
    for `will_install`, `on_accepted` and `may_skim`.
    """
    # A build uses only a part of each tool, and says for itself if an import fails.
    search_path = None if waiting else search_path or SearchPath()
    operation = with_implied_backend(operation, goal, installed.packages if installed else {})
    verifier = Verifier(operation, finder_for(operation, goal))
    packages = InstalledPackages(verifier, installed or operation.graph({}), former, search_path)
    builds = Builds(verifier, plan, waiting)
    pipeline = Pipeline(verifier, will_install or bool(waiting), on_accepted, may_skim)
    operation.reporter.step("Resolving", phase="resolve")
    goal = goal.on(operation.device, operation.overrides)

    with cancellable(), contextlib.closing(pipeline):
        opener = functools.partial(_open_direct, verifier=verifier, builds=builds)
        artifacts = Artifacts(verifier, pipeline=pipeline, open_direct=opener)
        goal, artifacts = _with_names_known(goal, artifacts, packages)

        def check(goal: Goal, resolution: Resolution, artifacts: Artifacts) -> Outcome | Learned:
            proposal = Proposal(operation, goal, resolution, artifacts, packages, pipeline, builds)
            with _naming_parents(resolution):
                return first_failure(proposal) or _outcome(proposal)

        try:
            return _search(goal, artifacts, packages, check)
        except NoFitError as error:
            if not (waiting or goal.saved_plan):
                _add_ways_out(error, goal, artifacts, packages)
            raise


def _add_ways_out(
    error: NoFitError, goal: Goal, artifacts: Artifacts, installed: InstalledPackages
) -> None:
    from wheelhook.planning.ways_out import Adviser

    def resolve_in(operation: Operation) -> None:
        verifier = Verifier(operation, finder_for(operation, goal))
        others = Artifacts(verifier, Reach.ESTIMATES, open_direct=artifacts.direct)
        is_in_place = operation.device == artifacts.operation.device
        graph = operation.graph(installed.all if is_in_place else {})
        packages = InstalledPackages(verifier, graph)
        changed = goal.on(operation.device, operation.overrides)
        left_out = operation.overrides.excluded - artifacts.operation.overrides.excluded

        def check(goal: Goal, resolution: Resolution, artifacts: Artifacts) -> Resolution:
            stop_if_imported(left_out, resolution, artifacts)
            return _unblocked(goal, resolution, artifacts)

        _search(*_with_names_known(changed, others, packages), packages, check)

    artifacts.operation.reporter.step("Looking for a way out", phase="resolve")
    with contextlib.suppress(SourceError):  # the error at hand matters more
        adviser = Adviser(error, goal, artifacts.operation, artifacts.finder, resolve_in)
        error.ways_out = adviser.ways_out()


def choose_versions(
    goal: Goal, artifacts: Artifacts, installed: Mapping[str, Distribution] | None = None
) -> Resolution:
    """The versions that `plan` would start from. Nothing is built."""
    graph = PackageGraph(installed or {}, artifacts.operation.device, Replacements({}, ()))
    goal = goal.on(artifacts.operation.device, artifacts.operation.overrides)
    return _search(goal, artifacts, InstalledPackages(artifacts.verifier, graph), _unblocked)


def _unblocked(goal: Goal, resolution: Resolution, artifacts: Artifacts) -> Resolution:
    if resolution.blockers:
        raise blocked(resolution, goal, artifacts)
    return resolution


def _search(
    asked: Goal,
    artifacts: Artifacts,
    installed: InstalledPackages,
    check: Callable[[Goal, Resolution, Artifacts], Result | Learned],
) -> Result:
    """Try resolves until `check` gives a result. If it gives `Learned`, start afresh with that."""
    attempts: list[Attempt] = []
    failures: list[UnresolvedError] = []
    fresh_starts = 0
    while fresh_starts < limits.PLANNER_ROUNDS:
        learned = artifacts.learned
        if not attempts:
            goal = _amended(asked, learned)
            reusable = installed.reusable(goal, learned)
            attempts, failures = first_attempts(goal, learned, reusable), []

        attempt = attempts.pop(0)
        try:
            found = attempt.resolution or resolve(attempt.goal, artifacts, reusable, attempt.search)
            if improvements := attempt.improvements(
                found, installed.graph, artifacts.operation.settings
            ):
                attempts[:0] = improvements
                continue
            stop_for_cuda(found, goal, artifacts)
            stop_for_known_faults(found, goal, artifacts)
            stop_for_a_slide(found, goal, artifacts)
            result = check(goal, attempt.with_notes(found, installed.graph), artifacts)
        except UnresolvedError as failure:
            failures.append(failure)
            attempts[:0] = attempt.after_failure(failure)
            if attempts:
                continue
            raise _explained(failures[0].explain(), goal, learned) from None
        except NoFitError as error:
            raise _explained(error, goal, learned) from None
        except (HashMismatchError, GoneError) as error:
            artifacts.verifier.relist(error)  # it raises, unless a stale page explains the error
            result = Learned()
        except UnpinnedError as error:
            key = identity(error.file)
            result = Learned(rejected={key: (UNPINNED,)}, unpinned={key: error})

        if not isinstance(result, Learned):
            return result
        artifacts, attempts, fresh_starts = artifacts.knowing(result), [], fresh_starts + 1

    raise NoFitError(
        f"no plan held within the limit of {limits.PLANNER_ROUNDS:,} attempts: files kept being "
        "rejected, or changing. Run with `verbose` to see which, and pin their versions."
    )


def _with_names_known(
    goal: Goal, artifacts: Artifacts, installed: InstalledPackages
) -> tuple[Goal, Artifacts]:
    """Open the user's own paths and URLs, which gives their names and so the replacements."""
    operation = artifacts.operation

    def replacements(goal: Goal) -> dict[str, str]:
        if goal.lock:  # it is taken as it is
            return {}
        known, direct = installed.predecessors, artifacts.direct_names
        return operation.replacements.in_force(known, goal.names, direct)

    asked = with_replacements(goal.requirements, replacements(goal))
    operation.policy.require_pins([] if goal.saved_plan else asked, "asked for")
    named = [
        line._replace(name=artifacts.direct(line).file.name) if line.url else line
        for line in goal.requirements
    ]
    goal = replace(goal, requirements=named)
    return goal, artifacts.knowing(Learned(replacements=replacements(goal)))


def _open_direct(requirement: Requirement, verifier: Verifier, builds: Builds) -> Direct:
    from wheelhook.planning.direct import open_direct  # it loads git and archive handling

    return open_direct(requirement, verifier, builds)


def _amended(goal: Goal, learned: Learned) -> Goal:
    """The goal, with the replacements and constraints that earlier attempts have found."""
    # Another file of the same version may match a pinned hash, but no other version will do.
    same_versions = [
        pin_of(error.file.name, error.file.version) for error in learned.unpinned.values()
    ]
    return replace(
        goal,
        requirements=with_replacements(goal.requirements, learned.replacements),
        replaced=goal.names & learned.replacements.keys(),
        constraints=[*goal.constraints, *learned.requirements_of(None), *same_versions],
    )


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


def _outcome(proposal: Proposal) -> Outcome:
    """The outcome of a proposal that has passed every check. Raises if it is vetoed or broken."""
    operation, review, installed = proposal.operation, proposal.review, proposal.installed
    judged = {name: present.judged for name, present in proposal.packages.staying.items()}
    judged |= {name: inspected.judged for name, inspected in proposal.inspected.items()}
    sound = {name for name, file in judged.items() if file and not depends_on_others(file)}
    sound -= {lack.project for lack, _ in [*review.lacks, *review.system_lacks]}
    sound -= {verdict.project for verdict in review.verdicts if verdict.filenames}
    # A package needs no second inspection only if its receipt says all that it needs.
    installed.verified.add(
        installed.all[name]
        for name in sound.intersection(proposal.kept)
        if set(review.apt[name]) <= set(installed.all[name].apt)
    )

    faults = proposal.faults()
    plan = approved(operation, proposal.plan, review, faults)
    stop_for(operation, faults, proposal.packages.versions)
    plan = replace(plan, warnings=operation.reporter.warnings)
    wheels = {name: wheel for name, (_, wheel) in sorted(proposal.inspected.items())}
    finder = proposal.artifacts.finder
    originals = original_wheels(operation, finder, installed.graph, plan.removed, wheels.values())
    return Outcome(plan, wheels, originals, sound & wheels.keys(), review.needs_system)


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
        sources.append(UsualSources(operation, settings))
    chosen = {file.url for files in lock.files.values() for file in files}
    return Finder(operation, sources, settings=settings, chosen_earlier=chosen)


def _explained(error: NoFitError, goal: Goal, learned: Learned) -> Exception:
    """Why nothing fits, with the causes that only earlier attempts saw and the lock's advice."""
    if isinstance(error, VetoError):
        return error
    if learned.unpinned:
        # Not the error itself, which would make a plan that waits for this one try again.
        return VerificationError(str(next(iter(learned.unpinned.values()))))
    advice = goal.lock.advice if goal.lock else ""
    if learned.added:
        lines = [*dict.fromkeys(map(why_added, learned.added.values()))]
        advice = "\n".join([*lines, "To do without what was added, pass `no_undeclared_deps`."])
    if isinstance(error, BlockedError):
        error.ways_out += (WayOut(advice),) if advice else ()
        return error
    clashes = {str(clash): clash.error() for clash in learned.clashes.values()}
    message = "\n".join(filter(None, [*clashes, error.cause, advice]))
    return reworded(message, error, *clashes.values())
