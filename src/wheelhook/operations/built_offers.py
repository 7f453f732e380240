"""Builds for pip or uv, which is then offered the wheel in place of the source."""

from __future__ import annotations

from dataclasses import replace

from wheelhook.disk.workers import Once
from wheelhook.finder.finder import FileId, identity
from wheelhook.finder.verifier import Verifier, built_in_vain
from wheelhook.model.explanation import JudgedFile, JudgedRelease


class BuiltOffers:
    """The wheels that a mirror has built. So pip and uv get its recipes, roots and cache."""

    def __init__(self) -> None:
        self._once: Once[FileId, JudgedFile] = Once()
        self._wheels: dict[FileId, JudgedFile] = {}

    def build(self, verifier: Verifier, sdist: JudgedFile) -> None:
        key = identity(sdist.file)
        self._wheels[key] = self._once.get(key, lambda: _built(verifier, sdist))

    def put_in(self, judged: JudgedRelease) -> JudgedRelease:
        """The release, with each sdist that was built replaced by its wheel."""
        if not self._wheels:
            return judged
        files = [self._wheels.get(identity(listed.file), listed) for listed in judged.files]
        return replace(judged, files=tuple(files))


def _built(verifier: Verifier, sdist: JudgedFile) -> JudgedFile:
    from wheelhook.planner.builds import Builds
    from wheelhook.planner.planner import plan

    listed = sdist.file
    wheel = Builds(verifier, plan).of_sdist(listed)
    judged = verifier.verify(sdist, verifier.fetcher.wheel(wheel))
    if judged.rejected:
        raise built_in_vain(wheel, verifier.finder.device, judged.rejected[0])
    wheel = replace(
        wheel,
        requires_python=listed.requires_python,
        upload_time=listed.upload_time,
        yanked=listed.yanked,
    )
    return JudgedFile(wheel, judged.verdicts)
