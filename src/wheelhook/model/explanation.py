"""Every release and file of a project, with what the rules said."""

from __future__ import annotations

from typing import Any

from wheelhook.model.device import Device
from wheelhook.model.frozen_dataclass import frozen_dataclass
from wheelhook.model.plan import Package
from wheelhook.model.releases import DistFile, Release
from wheelhook.model.verdict import Cause, Effect, Verdict, having


@frozen_dataclass
class JudgedFile:
    """A file, and what the rules said of it."""

    file: DistFile
    verdicts: tuple[Verdict, ...]

    @property
    def rejected(self) -> tuple[Verdict, ...]:
        """Why it can't be used; empty if it can."""
        return having(self.verdicts, Effect.REJECT)

    @property
    def causes(self) -> set[Cause]:
        """The kinds of its rejections."""
        return {verdict.cause for verdict in self.rejected}

    @property
    def needs_build(self) -> bool:
        """Whether it is source code, and would be accepted if it were allowed to be built."""
        return self.causes == {Cause.NEEDS_BUILD}

    @property
    def warnings(self) -> tuple[Verdict, ...]:
        return having(self.verdicts, Effect.WARN, Effect.LAST_RESORT, Effect.SUSPECT)


@frozen_dataclass
class JudgedRelease:
    """A release, and what the rules said of it. `files` has the accepted first, best first."""

    release: Release
    notes: tuple[Verdict, ...]
    files: tuple[JudgedFile, ...]

    @property
    def accepted(self) -> list[JudgedFile]:
        return [judged for judged in self.files if not judged.rejected]

    def to_json(self) -> dict[str, Any]:
        return {
            "version": str(self.release.version),
            "notes": [note.to_json() for note in self.notes],
            "files": [
                {
                    "filename": judged.file.filename,
                    "source": judged.file.source,
                    "rejected": [verdict.to_json() for verdict in judged.rejected],
                    "warnings": [verdict.to_json() for verdict in judged.warnings],
                }
                for judged in self.files
            ],
        }


@frozen_dataclass
class Explanation:
    """The choice for one project, and every verdict behind it.

    `releases` is newest first. With nothing `chosen`, `failure` says why.
    A `provisional` choice stands only if inspecting the wheel clears it.
    """

    name: str
    device: Device
    chosen: Package | None
    releases: tuple[JudgedRelease, ...]
    warnings: tuple[Verdict, ...] = ()
    provisional: bool = False
    failure: str = ""

    def to_json(self) -> dict[str, Any]:
        return {
            "format": 1,
            "name": self.name,
            "device": self.device.to_json(),
            "chosen": self.chosen and self.chosen.to_json(),
            "provisional": self.provisional,
            "failure": self.failure or None,
            "warnings": [warning.to_json() for warning in self.warnings],
            "releases": [release.to_json() for release in self.releases],
        }
