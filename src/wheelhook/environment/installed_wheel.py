"""An installed package, shown to hooks as the wheel that it came from."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Callable
from typing import IO, Any

from wheelhook.environment.installed import Distribution
from wheelhook.model.names import parse_filename
from wheelhook.model.releases import DistFile
from wheelhook.model.urls import file_url
from wheelhook.model.wheel import Metadata


class InstalledWheel:
    """Implements `Wheel`. Nothing is read until it is asked for."""

    def __init__(self, distribution: Distribution) -> None:
        self._distribution = distribution
        self._remembered: dict[str, Any] = {}

    @functools.cached_property
    def file(self) -> DistFile:
        distribution = self._distribution
        return DistFile(
            self._filename(),
            file_url(distribution.info),
            requires_python=self.metadata.get("Requires-Python"),
            apt=distribution.apt,
            source=str(distribution.receipt.get("source") or "the environment"),
        )

    def _filename(self) -> str:
        """The name in our receipt, else one made from the tags in WHEEL."""
        distribution = self._distribution
        lines = Metadata.parse(distribution.read("WHEEL") or "").get_all("Tag")
        parts = zip(*(line.split("-") for line in lines), strict=False)
        tags = "-".join(".".join(dict.fromkeys(part)) for part in parts)
        # These tags name the kernel of the build, as in piwheels' armv6l files. Inspection
        # finds out which CPU the code needs.
        tags = re.sub(r"-linux_armv[78]l", "-linux_armv6l", tags)
        stem = f"{distribution.name.replace('-', '_')}-{distribution.version}"
        for name in (
            str(distribution.receipt.get("filename")),
            f"{stem}-{tags}.whl",
            f"{stem}-py3-none-any.whl",
        ):
            if name.endswith(".whl") and parse_filename(name):
                return name
        return "unknown-0-py3-none-any.whl"

    @property
    def metadata(self) -> Metadata:
        return self._distribution.metadata

    @functools.cached_property
    def members(self) -> tuple[str, ...]:
        site = self._distribution.site
        return tuple(
            os.path.relpath(file.path, site)
            for file in self._distribution.files or ()
            if os.path.isfile(file.path)
        )

    def open(self, member: str) -> IO[bytes]:
        return open(os.path.join(self._distribution.site, member), "rb")

    def head(self, member: str, size: int) -> bytes:
        with self.open(member) as stream:
            return stream.read(size)

    def remember(self, key: str, compute: Callable[[], Any]) -> Any:
        if key not in self._remembered:
            self._remembered[key] = compute()
        return self._remembered[key]
