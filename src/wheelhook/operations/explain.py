"""`explain`: judges every release of one project, downloading nothing."""

from __future__ import annotations

from dataclasses import replace

from wheelhook.finder.finder import Finder
from wheelhook.finder.reasons import consulted
from wheelhook.finder.verifier import Verifier
from wheelhook.model.asked import Requirements
from wheelhook.model.errors import InputError, NoFitError
from wheelhook.model.explanation import Explanation, JudgedFile, JudgedRelease
from wheelhook.model.plan import Package
from wheelhook.model.requirements import Request, Requirement
from wheelhook.model.verdict import Effect, Verdict, having
from wheelhook.operations.setup import Setup
from wheelhook.planner.artifacts import Artifacts, Reach, UnopenedError
from wheelhook.planner.choosing import Chooser
from wheelhook.planner.goal import Goal


def explain(setup: Setup, text: str) -> Explanation:
    reading = setup.read(Requirements(packages=[text]))
    (requirement,) = reading.inputs.requirements
    if requirement.url:
        raise InputError("explain takes a project's name. For a file, use `install --dry-run`.")
    with setup.operation(reading) as operation:
        return explanation(Finder(operation), requirement._replace(marker=None), Reach.ESTIMATES)


def explanation(finder: Finder, requirement: Requirement, reach: Reach) -> Explanation:
    """What an install of one requirement would take, with every verdict."""
    name, reporter = requirement.name, finder.operation.reporter
    constraints = finder.operation.policy.constraints_on(name)
    request, goal = Request.of(name, [requirement, *constraints]), Goal(requirements=[requirement])
    choice, failure = None, ""
    try:
        choice = _choice(finder, goal, reach)
    except NoFitError as error:
        failure = str(error)

    project = consulted(finder, request)
    is_last_resort = bool(choice and having(choice.verdicts, Effect.LAST_RESORT))
    releases = tuple(
        _shown(finder.judge(project.release(version), request), request, is_last_resort)
        for version in project.versions
    )
    if choice is None:
        return Explanation(name, finder.device, None, releases, reporter.warnings, failure=failure)
    provisional = bool(having(choice.verdicts, Effect.SUSPECT))
    chosen = Package(choice.file, choice.file.apt)
    return Explanation(name, finder.device, chosen, releases, reporter.warnings, provisional)


def _choice(finder: Finder, goal: Goal, reach: Reach) -> JudgedFile:
    """Resolve as an install would, since a dependency can decide the matter."""
    name, reporter = goal.requirements[0].name, finder.operation.reporter
    artifacts = Artifacts(Verifier(finder), reach)
    chooser = Chooser(artifacts, installed={})
    try:
        resolution = chooser.choose(goal)
    except UnopenedError as unopened:
        reporter.warn(
            "explain", f"its dependencies were not followed, as one is {unopened.requirement}"
        )
        resolution = chooser.choose(replace(goal, no_deps=True))
    choice = resolution.chosen[name].listed
    assert choice
    for verdict in choice.warnings:
        reporter.tell(verdict.about(str(resolution.chosen[name])))
    for remark in resolution.remarks:
        if remark.project == name:
            reporter.tell(remark)
    return choice


def _shown(judged: JudgedRelease, request: Request, is_last_resort: bool) -> JudgedRelease:
    """Add what the choice leaves implicit: the specifier, and last resorts that weren't needed."""
    outside: tuple[Verdict, ...] = ()
    if not request.allows(judged.release.version):
        outside = (Verdict.reject("specifier", f"doesn't match {request.specifier}"),)

    def hardened(verdict: Verdict) -> Verdict:
        is_unneeded = verdict.effect is Effect.LAST_RESORT and not is_last_resort
        return replace(verdict, effect=Effect.REJECT) if is_unneeded else verdict

    files = tuple(
        JudgedFile(listed.file, (*map(hardened, listed.verdicts), *outside))
        for listed in judged.files
    )
    return JudgedRelease(judged.release, (*judged.notes, *outside), files)
