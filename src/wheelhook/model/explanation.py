"""A project's releases and files with their verdicts, and those verdicts in a few lines."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from packaging.version import Version

from wheelhook.model.device import Device
from wheelhook.model.errors import Cause, Rejection
from wheelhook.model.plan import Package
from wheelhook.model.releases import DistFile, Release
from wheelhook.model.urls import is_local
from wheelhook.model.verdict import Effect, Verdict, as_rejections, having


@dataclass(frozen=True)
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


@dataclass(frozen=True)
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


@dataclass(frozen=True)
class Explanation:
    """The choice for one project, and every verdict behind it.

    `releases` is newest first. With nothing `chosen`, `failure` says why.
    A `provisional` choice stands only if inspecting the wheel clears it. `dependencies` are
    what an empty environment would get with it.
    """

    name: str
    device: Device
    chosen: Package | None
    releases: tuple[JudgedRelease, ...]
    warnings: tuple[Verdict, ...] = ()
    provisional: bool = False
    failure: str = ""
    dependencies: tuple[Package, ...] = ()

    def to_json(self) -> dict[str, Any]:
        return {
            "format": 1,
            "name": self.name,
            "device": self.device.to_json(),
            "chosen": self.chosen and self.chosen.to_json(),
            "dependencies": [package.to_json() for package in self.dependencies],
            "provisional": self.provisional,
            "failure": self.failure or None,
            "warnings": [warning.to_json() for warning in self.warnings],
            "releases": [release.to_json() for release in self.releases],
        }


# Such files are summed up by source; a popular project has dozens for each release.
_SUMMED_UP = {Cause.OTHER_PLATFORM, Cause.OTHER_ABI}


def refusal(rejections: Sequence[Verdict], device: object) -> str:
    """What to say after a file's name: that it doesn't fit or that it is forbidden, and why."""
    why = "; ".join(dict.fromkeys(verdict.message for verdict in rejections))
    if all(verdict.cause is Cause.FORBIDDEN for verdict in rejections):
        return f"is forbidden by policy: {why}"
    return f"does not fit {device}: {why}"


def is_forbidden(judged: JudgedRelease) -> bool:
    """Whether a policy is what keeps one of the release's files from being used, or built."""
    return any(map(_is_only_forbidden, judged.files))


def _is_only_forbidden(file: JudgedFile) -> bool:
    return file.causes - {Cause.NEEDS_BUILD} == {Cause.FORBIDDEN}


def reason(judged: JudgedRelease) -> str:
    """Why no file of a release was accepted."""
    general = [[said for said in file.rejected if said.every_build] for file in judged.files]
    if general and all(general):
        return general[0][0].message
    near, parts = _near_misses(judged), particular_reasons(judged)
    for source in dict.fromkeys(file.file.source for file in judged.files):
        own = [file for file in judged.files if file.file.source == source]
        is_side_folder = is_local(own[0].file.url) and len(own) < len(judged.files)
        if not is_side_folder and not any(file in near for file in own):
            parts.append(f"{source} has no wheel for this device{_what_there_is(own)}")
    return "; ".join(dict.fromkeys(parts)) or "it has no files"


def particular_reasons(judged: JudgedRelease) -> list[str]:
    """What there is to say of a release, beyond that its wheels are for other devices."""
    said = [note.message for note in judged.notes]
    rejections = [verdict for file in _near_misses(judged) for verdict in file.rejected]
    said += [verdict.message for verdict in rejections if verdict.cause is not Cause.NEEDS_BUILD]
    return list(dict.fromkeys(said))


def _near_misses(judged: JudgedRelease) -> list[JudgedFile]:
    return [
        file
        for file in judged.files
        if _is_only_forbidden(file) or (file.file.is_wheel and not file.causes & _SUMMED_UP)
    ]


def rejections_in(name: str, releases: Iterable[JudgedRelease]) -> list[Rejection]:
    """One rejection for each version and rule. Another device's file gives only that reason."""
    found = []
    for judged in releases:
        by_rule: dict[tuple[str, Cause], Verdict] = {}
        for file in sorted(judged.files, key=lambda file: bool(file.causes & _SUMMED_UP)):
            foreign = [verdict for verdict in file.rejected if verdict.cause in _SUMMED_UP]
            for verdict in foreign or file.rejected:
                by_rule.setdefault((verdict.rule, verdict.cause), verdict)
        found += as_rejections(name, judged.release.version, by_rule.values())
    return found


def _what_there_is(files: Sequence[JudgedFile]) -> str:
    wheels = [judged for judged in files if judged.file.is_wheel]
    if not wheels:
        return " (only source code)"
    near = [judged.file for judged in wheels if Cause.OTHER_PLATFORM not in judged.causes]
    pythons = {file.python_tags[0][0] for file in near}
    return f" (only for {', '.join(sorted(pythons))})" if pythons else ""


def grouped(releases: Iterable[JudgedRelease], most_groups: int) -> list[str]:
    """A line for each reason why releases were not used, with the versions that it holds for."""
    groups: dict[str, list[Version]] = {}
    for judged in releases:
        why = "it has a file that fits, but an install would not take it"
        if not judged.accepted:
            why = reason(judged)
        groups.setdefault(why, []).append(judged.release.version)
    rows = []
    for why, (newest, *older) in groups.items():
        rows.append((f"{newest} and {len(older)} older" if older else str(newest), why))
    if rest := sum(map(len, list(groups.values())[most_groups:])):
        rows[most_groups:] = [(f"{rest} more", "other reasons, which `Session.explain()` shows")]
    width = max(len(label) for label, _ in rows)
    return [f"  {label:{width}}   {why}" for label, why in rows]
