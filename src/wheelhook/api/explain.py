"""`explain` and `judge_document`: every release of one project with its verdicts."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from wheelhook.formats.settings import merge, own_choice
from wheelhook.model.device import Device
from wheelhook.model.errors import InputError, NoFitError
from wheelhook.model.events import Reporter
from wheelhook.model.explanation import Explanation, JudgedFile, JudgedRelease
from wheelhook.model.plan import Package
from wheelhook.model.policy import Policy
from wheelhook.model.releases import Release, Role, Source
from wheelhook.model.requirements import Request, RequestedFile, Requirement
from wheelhook.model.urls import PIWHEELS
from wheelhook.model.verdict import Effect, Verdict, having
from wheelhook.model.web import Page
from wheelhook.planning.artifacts import Artifacts, Reach
from wheelhook.planning.finder import Finder
from wheelhook.planning.goal import Goal
from wheelhook.planning.operation import Operation
from wheelhook.planning.planner import choose_versions
from wheelhook.planning.reasons import consulted
from wheelhook.planning.verifier import Verifier
from wheelhook.plugins.manager import Plugins
from wheelhook.plugins.sources import piwheels
from wheelhook.plugins.sources.simple import json_object
from wheelhook.store.cache import Store
from wheelhook.store.client import Client


def explain(operation: Operation, requirement: Requirement) -> Explanation:
    if requirement.url:
        raise InputError("explain takes a project's name. For a file, install it with `dry_run`.")
    verifier = Verifier(operation, Finder(operation))
    return _explanation(Artifacts(verifier, Reach.ESTIMATES), requirement._replace(marker=None))


def _explanation(artifacts: Artifacts, requirement: Requirement) -> Explanation:
    """What an install of one requirement would take, with every verdict."""
    name, finder, reporter = requirement.name, artifacts.finder, artifacts.operation.reporter
    constraints = artifacts.operation.policy.constraints_on(name)
    lines = artifacts.operation.overrides.in_place_of(requirement, finder.device)
    if not lines:
        raise InputError(f"{name} is left out on this device, by {artifacts.operation.overrides}.")
    request, goal = Request.of(name, [*lines, *constraints]), Goal(requirements=[requirement])
    choice, failure = None, ""
    try:
        choice, dependencies = _choice(artifacts, goal)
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
    asked = RequestedFile(requirement.extras, requirement.specifier)
    chosen = Package(
        choice.file,
        tuple(artifacts.operation.system.listed_packages(choice.file)),
        size=choice.file.size,
        _request=asked.to_text(),
    )
    return Explanation(
        name,
        finder.device,
        chosen,
        releases,
        reporter.warnings,
        provisional,
        dependencies=dependencies,
    )


def _choice(artifacts: Artifacts, goal: Goal) -> tuple[JudgedFile, tuple[Package, ...]]:
    """Resolve as an install would, since a dependency can decide the matter."""
    name, reporter = goal.requirements[0].name, artifacts.operation.reporter
    resolution = choose_versions(goal, artifacts)
    choice = resolution.chosen[name].listed
    assert choice
    for verdict in choice.warnings:
        reporter.tell(verdict.about(str(resolution.chosen[name])))
    for remark in resolution.remarks:
        if remark.project == name or remark.rule == "explain":
            reporter.tell(remark)
    return choice, tuple(
        Package(listed.file, required_by=resolution.required_by[other], size=listed.file.size)
        for other, candidate in sorted(resolution.chosen.items())
        if other != name and (listed := candidate.listed)
    )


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


class _Document(Source):
    name = piwheels.NAME
    role = Role.SUPPLEMENT

    def __init__(self, releases: list[Release]) -> None:
        self._releases = releases

    def releases(self, project: str) -> list[Release]:
        return self._releases


def judge_document(
    document: Mapping[str, Any] | str | bytes,
    device: Device | str,
    requirement: str | None = None,
    *,
    plugins: Iterable[object] = (),
    **settings: object,
) -> Explanation:
    """Apply the built-in rules, and `plugins`, to one of piwheels' JSON documents.

    It reads no variable, no network and no file but wheelhook's own. `requirement` defaults to any
    version of the document's project.
    """
    text = json.dumps(dict(document)) if isinstance(document, Mapping) else document
    body = text.encode(errors="replace") if isinstance(text, str) else text
    try:
        asked = Requirement.parse(requirement or str(json_object(body).get("package") or ""))
        digested = piwheels.digest(Page(f"{PIWHEELS}/", "", body), asked.name, PIWHEELS)
        releases = piwheels.releases(digested)
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"that is not a piwheels document, or not a requirement: {error}"
        ) from None

    merged = merge(own_choice(key, value, key) for key, value in settings.items())
    rules = Plugins(plugins, merged.disable_plugin, discover=False)
    chosen = rules.catalogue(merged).device(device) if isinstance(device, str) else device
    if merged.python_version:
        chosen = chosen.with_python(merged.python_version)
    store, python = Store(merged.cache_dir), Path(sys.executable)
    operation = Operation(
        merged, rules, Client(merged), store, Reporter(), chosen, python, lambda device: Policy()
    )
    verifier = Verifier(operation, Finder(operation, [_Document(releases)]))
    return _explanation(Artifacts(verifier, Reach.LISTINGS), asked)
