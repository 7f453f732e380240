"""Applies the rules and the policy to files that come in without a plan of ours.

Those are the paths, URLs and locks that pip or uv is given, and the pip of a new venv.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from wheelhook.model.errors import Cause, InputError, NoFitError, VerificationError
from wheelhook.model.explanation import JudgedFile, refusal
from wheelhook.model.releases import DistFile
from wheelhook.model.requirements import Requirement, readable_requirements
from wheelhook.model.urls import file_url, is_local, local_path
from wheelhook.model.verdict import refused
from wheelhook.planning.builds import Builds
from wheelhook.planning.direct import open_direct
from wheelhook.planning.finder import Finder
from wheelhook.planning.operation import Operation
from wheelhook.planning.planner import plan
from wheelhook.planning.verifier import Verifier

_JUDGING_HOOKS = {
    "wheelhook_judge",
    "wheelhook_judge_release",
    "wheelhook_judge_request",
    "wheelhook_inspect",
}
# The installer itself keeps out a file that is for another machine, unless it is told to fetch it.
_OUR_CAUSES = {Cause.FORBIDDEN, Cause.UNFIT}


def has_own_rules(operation: Operation) -> bool:
    """Whether a plugin that the user installed can reject a file."""
    return not _JUDGING_HOOKS.isdisjoint(operation.plugins.others_hooks)


def admit_direct(verifier: Verifier, lines: Iterable[Requirement]) -> None:
    """Raise unless each path or URL may be installed, with those that it requires in turn.

    Only a rule or a constraint of the user's is worth a second download or build.
    """
    operation, waiting, seen = verifier.operation, list(lines), set()
    while waiting:
        line = waiting.pop()
        if not line.url or line.url in seen or not line.applies(operation.device):
            continue
        seen.add(line.url)
        path = local_path(line.url) if is_local(line.url) else ""
        is_at_hand = path.endswith(".whl") and os.path.isfile(path)
        if is_at_hand or has_own_rules(operation) or operation.policy.constraints_on(line.name):
            file = open_direct(line._replace(editable=False), verifier, Builds(verifier, plan)).file
            operation.policy.require_allowed(file.name, file.version)
            wheel = verifier.fetcher.wheel(file)
            _refuse_if_rejected(verifier, verifier.verify(verifier.finder.judge_alone(file), wheel))
            waiting += readable_requirements(wheel.metadata, operation.device)


def admit_locked(verifier: Verifier, files: Sequence[DistFile]) -> None:
    """Raise unless each of a locked package's files that the installer might take may be."""
    judged = map(verifier.finder.judge_alone, files)
    usable = [listed for listed in judged if listed.causes <= _OUR_CAUSES]
    for listed in [listed for listed in usable if listed.file.is_wheel] or usable:
        _refuse_if_rejected(verifier, verifier.verify(listed) if listed.file.is_wheel else listed)


def _refuse_if_rejected(verifier: Verifier, judged: JudgedFile) -> None:
    file = judged.file
    if rejections := [verdict for verdict in judged.rejected if verdict.cause in _OUR_CAUSES]:
        message = (
            f"{file.filename} {refusal(rejections, verifier.finder.device)}\n"
            "Name another file, or ask for the project by name."
        )
        raise refused(message, file.name, file.version, rejections)


def objection_to_pip(operation: Operation, wheel: Path) -> str | None:
    """Why the policy keeps this wheel of pip out of a new venv, if it does."""
    policy = operation.policy
    if not (has_own_rules(operation) or policy.requires_hashes or policy.constraints_on("pip")):
        return None
    verifier = Verifier(operation, Finder(operation))
    try:
        admit_direct(verifier, [Requirement("pip", url=file_url(wheel))])
    except (NoFitError, InputError, VerificationError) as error:
        return str(error).partition("\n")[0]
    return None
