"""The wheels that a mirror lists in place of sdists. So pip and uv get its recipes and roots."""

from __future__ import annotations

import contextlib
import os
import re
from dataclasses import replace

from wheelhook.model.errors import NoFitError, WheelhookError
from wheelhook.model.explanation import JudgedFile
from wheelhook.model.releases import DistFile
from wheelhook.model.text import printable
from wheelhook.model.urls import is_local
from wheelhook.planning.builds import Builds
from wheelhook.planning.finder import FileId, identity
from wheelhook.planning.operation import Operation
from wheelhook.planning.planner import plan
from wheelhook.planning.verifier import Verifier, unfit_build_error
from wheelhook.store.threads import Once

_LOG_BYTES = 2**16
# A shorter value, such as "1" or "-O2", is no secret, and is part of many other words.
_SHORTEST_SECRET = 6


class BuiltOffers:
    """The builds of one wrapped command. Each is tried once, and its outcome kept."""

    def __init__(self) -> None:
        self._once: Once[FileId, JudgedFile] = Once()
        self._wheels: dict[FileId, JudgedFile] = {}

    def build(self, verifier: Verifier, sdist: JudgedFile) -> None:
        key = identity(sdist.file)
        self._wheels[key] = self._once.get(key, lambda: _built(verifier, sdist))

    def wheel_of(self, verifier: Verifier, sdist: JudgedFile) -> JudgedFile | None:
        return self._wheels.get(identity(sdist.file))


class CachedOffers:
    """A server's builds. It asks the cache each time, since other commands fill and prune that."""

    def __init__(self) -> None:
        self._built: set[FileId] = set()

    def build(self, verifier: Verifier, sdist: JudgedFile) -> None:
        _built(verifier, sdist)
        self._built.add(identity(sdist.file))

    def wheel_of(self, verifier: Verifier, sdist: JudgedFile) -> JudgedFile | None:
        file = sdist.file
        # The lookup reads the sdist, and a listing must not download every version's.
        is_at_hand = is_local(file.url) or verifier.fetcher.store.has(file.sha256)
        if is_at_hand or identity(file) in self._built:
            with contextlib.suppress(WheelhookError):  # a build will meet that too, and report it
                if wheel := Builds(verifier, plan).earlier(file):
                    return _in_place_of(verifier, sdist, wheel)
        return None


def _built(verifier: Verifier, sdist: JudgedFile) -> JudgedFile:
    return _in_place_of(verifier, sdist, Builds(verifier, plan).of_sdist(sdist.file))


def _in_place_of(verifier: Verifier, sdist: JudgedFile, wheel: DistFile) -> JudgedFile:
    listed = sdist.file
    judged = verifier.verify(sdist, verifier.fetcher.wheel(wheel))
    if judged.rejected:
        raise unfit_build_error(wheel, verifier.finder.device, judged.rejected[0])
    wheel = replace(
        wheel,
        requires_python=listed.requires_python,
        upload_time=listed.upload_time,
        yanked=listed.yanked,
    )
    return JudgedFile(wheel, judged.verdicts)


def failure_report(operation: Operation, sdist: DistFile, error: Exception, since: float) -> str:
    """A build's error and the end of its log, if written `since` that time, with no secrets."""
    from wheelhook.planning.building.failures import log_path

    text = str(error)
    path = log_path(operation.store.logs, f"{sdist.name} {sdist.version}", operation.device.name)
    with contextlib.suppress(OSError), path.open("rb") as log:
        status = os.fstat(log.fileno())
        if status.st_mtime >= since and status.st_size:
            if status.st_size > _LOG_BYTES:
                log.seek(-_LOG_BYTES, os.SEEK_END)
                log.readline()  # half a secret would not be recognised
            text += f"\n\nThe end of its log:\n{log.read().decode(errors='replace')}"
    for value in sorted(_given_to_build(operation, sdist, error), key=len, reverse=True):
        text = text.replace(value, "****")
    return printable(operation.client.secrets.mask(re.sub(r"\r\n?", "\n", text).expandtabs()))


def _given_to_build(operation: Operation, sdist: DistFile, error: Exception) -> set[str]:
    """The owner's values that reach a root: those for the sdist, and for a tool that failed."""
    values = [value for _, _, value in operation.settings.config_settings]
    tools = [blocker[:2] for blocker in error.blockers] if isinstance(error, NoFitError) else []
    for name, version in [(sdist.name, sdist.version), *tools]:
        if version:
            recipe = operation.recipe(name, version)
            for value in [*recipe.variables.values(), *recipe.config_settings.values()]:
                values += [value] if isinstance(value, str) else value
    lines = (line for value in values for line in value.splitlines())
    return {line for line in lines if len(line) >= _SHORTEST_SECRET}
