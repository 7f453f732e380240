"""What an install will do, or did."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from packaging.version import Version

from wheelhook.model.containers import frozen, settle
from wheelhook.model.device import Device
from wheelhook.model.names import is_system_package
from wheelhook.model.urls import is_web, split_login
from wheelhook.model.verdict import Effect, Verdict

if TYPE_CHECKING:
    from wheelhook.model.releases import DistFile

#: The file in a built wheel's .dist-info folder that says how it was made.
BUILD_RECORD = "wheelhook-build.json"
#: The version of what a plan's JSON has under "replay".
REPLAY_FORMAT = 1


@dataclass(frozen=True)
class Package:
    """A chosen file.

    `apt` is all the system packages that it needs, `direct_url` is PEP 610's record, and
    `required_by` names the packages that depend on it. `replaces` are the projects that it
    replaces. `built` says how wheelhook built it from source, if it did. `size` is the bytes of
    the file, and `installed_size` those of its contents, without bytecode. Either may be unknown.
    """

    file: DistFile
    apt: tuple[str, ...] = ()
    requested: bool = False
    direct_url: Mapping[str, Any] | None = field(default=None, compare=False)
    required_by: tuple[str, ...] = field(default=(), compare=False)
    replaces: tuple[str, ...] = field(default=(), compare=False)
    built: Mapping[str, Any] | None = field(default=None, compare=False)
    size: int | None = field(default=None, compare=False, kw_only=True)
    installed_size: int | None = field(default=None, compare=False, kw_only=True)
    _request: str = field(default="", compare=False, repr=False)
    #: The requirements that were added to those that it declares, each with its reason.
    _added: Mapping[str, str] = field(default_factory=dict, compare=False, repr=False)
    #: Whether its file was held to one of the user's hashes.
    _is_pinned: bool = field(default=False, compare=False, repr=False)

    def __post_init__(self) -> None:
        # The one gate between an index's words and a command line.
        apt = tuple(sorted(set(filter(is_system_package, self.apt))))
        settle(self, built=frozen(self.built), _added=frozen(self._added))
        settle(
            self, apt=apt, direct_url=frozen(self.direct_url), required_by=tuple(self.required_by)
        )

    @property
    def name(self) -> str:
        return self.file.name

    @property
    def version(self) -> Version:
        return self.file.version

    def to_json(self) -> dict[str, Any]:
        file = self.file
        return {
            "name": file.name,
            "version": str(file.version),
            "filename": file.filename,
            "url": split_login(file.url)[0] if is_web(file.url) else file.url,
            "sha256": file.sha256,
            "source": file.source,
            "apt": list(self.apt),
            "required_by": list(self.required_by),
            "built": self.built,
            "size": self.size,
            "installed_size": self.installed_size,
        }

    def _replay(self) -> dict[str, Any]:
        """What the rules and the installed records need, beyond `to_json`."""
        file = self.file
        return {
            "filename": file.filename,
            "size": file.size,
            "requires_python": file.requires_python,
            "upload_time": file.upload_time and file.upload_time.isoformat(),
            "yanked": bool(file.yanked),
            "has_metadata": bool(file.has_metadata),
            "builder_abi": file.builder_abi,
            "apt": list(file.apt),
            "likely_needs": list(file.likely_needs),
            "role": file.role.value,
            "index": file.index,
            "other_hash": file.other_hash,
            "requested": self.requested,
            "direct_url": self.direct_url,
            "replaces": list(self.replaces),
            "request": self._request,
            "added": self._added,
            "pinned": self._is_pinned,
        }


def versions_to_json(versions: Mapping[str, Version]) -> list[dict[str, str]]:
    return [{"name": name, "version": str(version)} for name, version in sorted(versions.items())]


def total_size(packages: Iterable[Package]) -> int:
    """The bytes of their files, as far as those are known."""
    return sum(package.size or 0 for package in packages)


def apt_needs(packages: Iterable[Package]) -> list[str]:
    """All the system packages that they need, whatever the device has already."""
    return sorted({name for package in packages for name in package.apt})


@dataclass(frozen=True)
class Plan:
    """What will change in an environment.

    `packages` go in. `unchanged` and `removed` map names to versions. `apt` is what the
    device lacks.
    """

    device: Device
    packages: tuple[Package, ...] = ()
    unchanged: Mapping[str, Version] = field(default_factory=dict)
    removed: Mapping[str, Version] = field(default_factory=dict)
    apt: tuple[str, ...] = ()
    warnings: tuple[Verdict, ...] = ()
    #: For unchanged packages that are now wanted in another way, their new REQUESTED files.
    _requests: Mapping[str, str] = field(default_factory=dict, compare=False, repr=False)

    def __post_init__(self) -> None:
        settle(self, packages=tuple(self.packages), apt=tuple(self.apt))
        settle(self, unchanged=frozen(self.unchanged), removed=frozen(self.removed))
        settle(self, warnings=tuple(self.warnings), _requests=frozen(self._requests))

    @property
    def size(self) -> int:
        """The bytes of its packages' files, whether or not the cache has them."""
        return total_size(self.packages)

    @property
    def installed_size(self) -> int:
        """The bytes that those unpack to."""
        return sum(package.installed_size or 0 for package in self.packages)

    def to_json(self) -> dict[str, Any]:
        """All of the plan. `read_plan` reads it back, and is the only reader of "replay"."""
        return {
            "format": 1,
            "device": self.device.to_json(),
            "packages": [package.to_json() for package in self.packages],
            "size": self.size,
            "installed_size": self.installed_size,
            "unchanged": versions_to_json(self.unchanged),
            "removed": versions_to_json(self.removed),
            "apt": list(self.apt),
            "warnings": [warning.to_json() for warning in self.warnings],
            "replay": {
                "format": REPLAY_FORMAT,
                "packages": [package._replay() for package in self.packages],
                "requests": self._requests,
                "notes": [
                    place
                    for place, warning in enumerate(self.warnings)
                    if warning.effect is Effect.NOTE
                ],
            },
        }
