"""Says which packages have no wheel, who needs them, and what would cure that."""

from __future__ import annotations

import contextlib

from wheelhook.devices.machine import ThisMachine
from wheelhook.model.errors import (
    BlockedError,
    Blocker,
    NoFitError,
    SourceError,
    VerificationError,
    WayOut,
)
from wheelhook.model.explanation import (
    JudgedRelease,
    is_forbidden,
    particular_reasons,
    rejections_in,
)
from wheelhook.model.requirements import Request
from wheelhook.model.text import counted
from wheelhook.model.verdict import Effect, having
from wheelhook.planning.artifacts import Artifacts
from wheelhook.planning.building.needs import missing_for_build
from wheelhook.planning.building.sources import survey
from wheelhook.planning.finder import Finder
from wheelhook.planning.goal import Goal
from wheelhook.planning.reasons import in_words, other_steps, staleness
from wheelhook.planning.resolver.candidates import Candidate
from wheelhook.planning.resolver.resolver import Resolution
from wheelhook.planning.verifier import Verifier

_MOST_PARENTS = 3


def blocked(resolution: Resolution, goal: Goal, artifacts: Artifacts) -> NoFitError:
    """The error for a resolution that needs builds which were not allowed."""
    finder, verifier, blockers = artifacts.finder, artifacts.verifier, resolution.blockers
    users = [*goal.requirements, *goal.constraints, *artifacts.operation.policy.constraints]
    requests = {blocker.name: resolution.request(blocker.name, users) for blocker in blockers}
    releases = {
        blocker.name: finder.judge(
            finder.project(blocker.name, complete=True).release(blocker.version),
            requests[blocker.name],
        )
        for blocker in blockers
    }
    lines = [_headline(list(releases.values()), finder)]
    width = max(len(str(blocker)) for blocker in blockers)
    for blocker in blockers:
        name = blocker.name
        first, *others = _facts(blocker, releases[name], requests[name], resolution, finder)
        lines.append(f"  {blocker!s:{width}}   {first}")
        lines += [f"  {'':{width}}   {fact}" for fact in others]

    apt = sorted({name for blocker in blockers for name in _build_packages(blocker, verifier)})
    ways = [_way_to_build(blockers, tuple(apt), verifier)]
    for name, release in releases.items():
        ways += map(WayOut, other_steps([release], finder, requests[name], with_builds=False))
    return BlockedError(
        "\n".join(lines),
        requests,
        ways_out=ways,
        blockers=[
            Blocker(
                blocker.name, blocker.version, resolution.required_by[blocker.name], "needs-build"
            )
            for blocker in blockers
        ],
        rejections=[
            rejection for name in releases for rejection in rejections_in(name, [releases[name]])
        ],
        apt=apt,
    )


def _headline(releases: list[JudgedRelease], finder: Finder) -> str:
    verb = "have" if releases[1:] else "has"
    forbidden = [is_forbidden(release) for release in releases]
    where = "" if all(forbidden) else f" for {finder.device}"
    allowed = " that policy allows" if any(forbidden) else ""
    return f"{counted(len(releases), 'package')} {verb} no wheel{where}{allowed}"


def _facts(
    blocker: Candidate,
    release: JudgedRelease,
    request: Request,
    resolution: Resolution,
    finder: Finder,
) -> list[str]:
    """Who needs it, what its newest wheel is, and anything else that the rules said."""
    name, facts = blocker.name, []
    if parents := [str(resolution.chosen[parent]) for parent in resolution.required_by[name]]:
        if more := parents[_MOST_PARENTS:]:
            parents[_MOST_PARENTS:] = [f"{len(more)} more"]
        facts.append(f"required by {', '.join(parents)}")
    if wheel := next(finder.choices(request), None):
        version = wheel.file.version
        if age := staleness(finder, name, version, blocker.version):
            facts.append(f"the newest wheel, {version}, is {in_words(age)} older")
    facts += particular_reasons(release)
    assert blocker.listed
    facts += [verdict.message for verdict in having(blocker.listed.verdicts, Effect.WARN)]
    return list(dict.fromkeys(facts)) or ["you asked for it"]


def _build_packages(blocker: Candidate, verifier: Verifier) -> tuple[str, ...]:
    assert blocker.file
    with contextlib.suppress(SourceError, VerificationError):  # the build will meet that again
        return missing_for_build(verifier.operation, blocker.file, verifier.fetcher)
    return ()


def _way_to_build(blockers: list[Candidate], apt: tuple[str, ...], verifier: Verifier) -> WayOut:
    """The option that builds them, unless this machine can't compile one for the device."""
    operation, them = verifier.operation, "them" if blockers[1:] else "it"
    is_cross = not ThisMachine(operation.python, operation.store).builds_for(operation.device)
    if is_cross and (obstacle := operation.system.why_no_root()):
        with contextlib.suppress(SourceError, VerificationError):
            sdists = [blocker.file for blocker in blockers if blocker.file]
            if any(survey(sdist, verifier.fetcher).has_compiled_code for sdist in sdists):
                flags = " ".join(f'`build="{blocker.name}"`' for blocker in blockers)
                return WayOut(
                    f"This machine can't compile for that device, since {obstacle}.\n"
                    f"To build {them}, run wheelhook on the device itself, with {flags}."
                )
    first = f", after {operation.system.manager} has installed {' '.join(apt)}" if apt else ""
    options = tuple(("build", blocker.name) for blocker in blockers)
    return WayOut(f"To build {them}{first}", options, apt)
