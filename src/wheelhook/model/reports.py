"""The results of the verbs that give more than a Plan."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, fields
from datetime import datetime
from pathlib import Path
from typing import Any

from packaging.version import Version

from wheelhook.model.containers import frozen, settle
from wheelhook.model.device import Device
from wheelhook.model.errors import WheelhookError
from wheelhook.model.plan import Plan, versions_to_json
from wheelhook.model.verdict import Verdict


def _fields(report: Any, *, without: Collection[str] = ()) -> dict[str, Any]:
    """A report's fields as JSON, in order. So a new field is a new key, unless it is left out."""
    names = [field.name for field in fields(report) if field.name not in without]
    return {name: _plain(getattr(report, name)) for name in names}


def _plain(value: Any) -> Any:
    if isinstance(value, tuple | list):
        return list(map(_plain, value))
    if isinstance(value, Path | Version):
        return str(value)
    return value.to_json() if hasattr(value, "to_json") else value


@dataclass(frozen=True)
class LockResult:
    """A plan per device. `changed` says that `path` differed from what was locked now."""

    path: Path
    plans: tuple[Plan, ...]
    changed: bool
    warnings: tuple[Verdict, ...]

    def to_json(self) -> dict[str, Any]:
        return {"format": 1, **_fields(self)}


@dataclass(frozen=True)
class Deployment:
    """How one host's deployment ended. It went well unless there is an `error`.

    `device` is None if the host never said what it is. `result` is what `tool install --json`, or
    `tool rollback --json`, printed there.
    """

    host: str
    device: Device | None = None
    sent_bytes: int = 0
    result: Mapping[str, Any] = field(default_factory=dict, hash=False)
    error: WheelhookError | None = None

    def to_json(self) -> dict[str, Any]:
        return _fields(self)


@dataclass(frozen=True)
class Finding:
    """Something wrong with an installed package, and what fixes it."""

    package: str
    rule: str
    message: str
    fix: str

    def to_json(self) -> dict[str, str]:
        return _fields(self)


@dataclass(frozen=True)
class PluginInfo:
    name: str
    origin: str
    hooks: tuple[str, ...]
    enabled: bool = True

    def to_json(self) -> dict[str, Any]:
        return _fields(self)


@dataclass(frozen=True)
class CacheInfo:
    """What the cache holds. Sizes are bytes, and `freed` is what the call removed.

    `roots` are the systems that builds run in, by name. They don't count towards `size` or `limit`.
    """

    path: Path
    wheels: int
    size: int
    limit: int
    freed: int = 0
    roots: Mapping[str, int] = field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        settle(self, roots=frozen(self.roots))

    def to_json(self) -> dict[str, Any]:
        roots = [{"name": name, "size": size} for name, size in self.roots.items()]
        return {"format": 1, **_fields(self), "roots": roots}


@dataclass(frozen=True)
class Installed:
    """A package in an environment.

    `asked` is the requirement that it was named with, and `url` where it came from if not from an
    index. `latest` is the newest version that fits the device, if that was looked up and is newer;
    it `needs_build` if only source is. `latest_source` is a still newer one that needs a build.
    """

    name: str
    version: Version
    requested: bool
    inherited: bool
    requires: tuple[str, ...] = ()
    required_by: tuple[str, ...] = ()
    asked: str | None = None
    url: str | None = None
    editable: bool = False
    latest: Version | None = None
    needs_build: bool = False
    latest_source: Version | None = None

    def to_json(self) -> dict[str, Any]:
        unknown = () if self.latest else ("latest", "needs_build", "latest_source")
        return _fields(self, without=unknown)


@dataclass(frozen=True)
class Why:
    """Why a package is installed.

    Each of `chains` leads from a package that nothing made necessary to this one: a name, then
    each requirement on the way. `reasons` say why it was added, for those that don't declare it.
    """

    package: Installed
    chains: tuple[tuple[str, ...], ...]
    reasons: tuple[str, ...] = ()

    def to_json(self) -> dict[str, Any]:
        return {"format": 1, **self.package.to_json(), **_fields(self, without=["package"])}


@dataclass(frozen=True)
class Details:
    """An installed package in full. `files` are relative to `location`.

    `wheel` is the file that wheelhook installed it from, and `apt` the system packages it needs.
    """

    package: Installed
    summary: str
    home_page: str
    license: str
    location: Path
    wheel: str
    apt: tuple[str, ...]
    commands: tuple[str, ...]
    files: tuple[str, ...]

    def to_json(self) -> dict[str, Any]:
        return {**self.package.to_json(), **_fields(self, without=["package"])}


@dataclass(frozen=True)
class Change:
    """A change that can be rolled back. `size` is the bytes that are kept for it."""

    time: datetime
    added: Mapping[str, Version] = field(hash=False)
    removed: Mapping[str, Version] = field(hash=False)
    size: int = 0

    def __post_init__(self) -> None:
        settle(self, added=frozen(self.added), removed=frozen(self.removed))

    def to_json(self) -> dict[str, Any]:
        return {
            "time": self.time.isoformat(timespec="seconds"),
            "added": versions_to_json(self.added),
            "removed": versions_to_json(self.removed),
            "size": self.size,
        }


@dataclass(frozen=True)
class Repair:
    """What `check --fix` `found`, the `plan` that it carried out, and the findings that remain."""

    found: tuple[Finding, ...]
    plan: Plan
    remaining: tuple[Finding, ...]

    def to_json(self) -> dict[str, Any]:
        return {
            **self.plan.to_json(),
            "found": [finding.to_json() for finding in self.found],
            "findings": [finding.to_json() for finding in self.remaining],
        }
