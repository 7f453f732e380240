"""Remembers which installed packages were found to fit a device."""

from __future__ import annotations

import os
from collections.abc import Iterable

from wheelhook.environment.installed import Distribution
from wheelhook.planning.operation import Operation
from wheelhook.version import __version__

# These find, order, fetch or build new files, or hear of a change. The device is in the key.
_HOOKS_WITH_NO_SAY = {
    "wheelhook_devices",
    "wheelhook_sources",
    "wheelhook_rank",
    "wheelhook_fetch",
    "wheelhook_build",
    "wheelhook_prepare_source",
    "wheelhook_toolchain",
    "wheelhook_remedy",
    "wheelhook_installed",
}


class VerifiedPackages:
    """The installed packages that need not be verified again for an operation's device.

    It is kept in the cache, so losing it only costs time. The OS's own packages always count.
    A third-party plugin may judge by anything, so nothing is remembered while one has a say.
    """

    def __init__(self, operation: Operation) -> None:
        self._records = operation.store.fits
        self._is_usable = operation.plugins.others_hooks <= _HOOKS_WITH_NO_SAY
        disabled = sorted(operation.settings.disable_plugin)
        self._key = f"{__version__} with imports {operation.device!r} {disabled}"
        self._sites: dict[str, dict[str, list[int]]] = {}

    def __contains__(self, distribution: Distribution) -> bool:
        if distribution.inherited:
            return True
        known = self._signatures(distribution.site).get(distribution.name)
        return self._is_usable and known is not None and known == _signature(distribution)

    def add(self, distributions: Iterable[Distribution]) -> None:
        changed = set()
        for distribution in distributions:
            if self._is_usable and (signature := _signature(distribution)):
                self._signatures(distribution.site)[distribution.name] = signature
                changed.add(distribution.site)
        for site in changed:
            self._records.put(f"{self._key} {site}", self._sites[site])

    def _signatures(self, site: str) -> dict[str, list[int]]:
        if site not in self._sites:
            self._sites[site] = self._records.get(f"{self._key} {site}") or {}
        return self._sites[site]


def _signature(distribution: Distribution) -> list[int] | None:
    """Something that changes whenever any tool installs the package again."""
    try:
        status = os.stat(distribution.info)
    except OSError:
        return None
    return [status.st_ino, status.st_mtime_ns]
