"""Reads a board's requirements from the twin of a pure wheel: the one that was built on a Pi.

A setup.py may add requirements for the board that it runs on. The project's own wheel was built on
a PC and lacks them, while a supplement such as piwheels has them.
"""

from __future__ import annotations

import contextlib

from wheelhook.model.dependencies import readable_requirements
from wheelhook.model.errors import SourceError, VerificationError
from wheelhook.model.releases import Role
from wheelhook.model.requirements import Requirement
from wheelhook.planning.artifacts import Artifacts
from wheelhook.planning.review import Inspected


def board_requirements(chosen: Inspected, artifacts: Artifacts, *, ask: bool) -> list[Requirement]:
    """What only the twin requires. A source that is on demand is asked only with `ask`."""
    file, device = chosen.judged.file, artifacts.finder.device
    if (
        not device.is_raspberry_pi
        or file.is_native
        or not file.is_wheel
        or file.role is not Role.MAIN
    ):
        return []
    with contextlib.suppress(SourceError, VerificationError):  # it is only a second opinion
        project = artifacts.finder.project(file.name, complete=ask, lenient=True)
        for twin in project.files_of(file.version):
            # Under another Python, the difference may be backports that would do harm here.
            is_alike = twin.builder_abi == f"cp{device.python.major}{device.python.minor}"
            if twin.role is not Role.SUPPLEMENT or twin.is_native or not is_alike:
                continue
            declared = {line.name for line in readable_requirements(chosen.wheel.metadata, device)}
            if declared.issuperset(twin.likely_needs) and not ask:
                continue
            theirs = readable_requirements(artifacts.verifier.fetcher.metadata(twin), device)
            return [line for line in theirs if line.name not in declared and not line.url]
    return []
