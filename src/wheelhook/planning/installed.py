"""Decides which installed packages a plan may keep, and remembers those that fit."""

from __future__ import annotations

import os
from collections.abc import Iterable

from wheelhook.environment.graph import PackageGraph
from wheelhook.environment.installed import Distribution, InstalledWheel
from wheelhook.model.imports import SearchPath
from wheelhook.planning.artifacts import Learned
from wheelhook.planning.goal import Goal
from wheelhook.planning.operation import Operation
from wheelhook.planning.review import Present
from wheelhook.planning.verifier import Verifier
from wheelhook.version import __version__

# These find, order, fetch or build new files, or hear of a change. The device is in the key.
_HOOKS_THAT_DO_NOT_JUDGE = {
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
    A third-party plugin may judge by anything, so nothing is remembered while there is one.
    """

    def __init__(self, operation: Operation) -> None:
        self._operation, self._records = operation, operation.store.fits
        self._is_usable = operation.plugins.others_hooks <= _HOOKS_THAT_DO_NOT_JUDGE
        disabled = sorted(operation.settings.disable_plugin)
        device, modules = operation.device, sorted(operation.settings.module.items())
        self._key = f"{__version__} with imports {device!r} {device.family} {disabled} {modules}"
        self._sites: dict[str, dict[str, list[object]]] = {}

    def __contains__(self, distribution: Distribution) -> bool:
        if distribution.inherited:
            return True
        known = self._signatures(distribution.site).get(distribution.name)
        return self._is_usable and known is not None and known == self._signature(distribution)

    def add(self, distributions: Iterable[Distribution]) -> None:
        changed = set()
        for distribution in distributions:
            if self._is_usable and (signature := self._signature(distribution)):
                self._signatures(distribution.site)[distribution.name] = signature
                changed.add(distribution.site)
        for site in changed:
            self._records.put(f"{self._key} {site}", self._sites[site])

    def _signatures(self, site: str) -> dict[str, list[object]]:
        if site not in self._sites:
            self._sites[site] = self._records.get(f"{self._key} {site}") or {}
        return self._sites[site]

    def _signature(self, distribution: Distribution) -> list[object] | None:
        """Something that changes if any tool installs the package again, or with its recipe."""
        try:
            status = os.stat(distribution.info)
        except OSError:
            return None
        recipe = self._operation.recipe(distribution.name, distribution.version)
        return [status.st_ino, status.st_mtime_ns, *recipe.run_packages, *recipe.requirements]


class InstalledPackages:
    """An environment's packages, each of which is inspected at most once.

    `former` are those that it no longer sees. What was requested of them carries over.
    """

    def __init__(
        self,
        verifier: Verifier,
        graph: PackageGraph,
        former: Iterable[Distribution] = (),
        search_path: SearchPath | None = None,
    ) -> None:
        self.graph, self.all, self.search_path = graph, graph.packages, search_path
        #: By project, the package whose request and replacements a new one inherits.
        self.predecessors = dict(self.all)
        for distribution in former:
            present = self.all.get(distribution.name)
            if present is None or present.inherited:
                self.predecessors[distribution.name] = distribution
        self._verifier, self._operation = verifier, verifier.operation
        self.verified = VerifiedPackages(self._operation)
        self._inspected: dict[str, Present] = {}

    def reusable(self, goal: Goal, learned: Learned) -> dict[str, Distribution]:
        """Those that the resolver may choose, in place of a file."""
        overwritten = self.graph.replacements.to_reinstall(learned.replacements, self.all)
        return {
            name: distribution
            for name, distribution in self.all.items()
            if not (goal.reinstalls(name) or name in learned.misfits or name in overwritten)
            and self._has_pinned_hash(distribution)
            and (distribution.inherited or distribution.metadata.fields)
        }

    def _has_pinned_hash(self, distribution: Distribution) -> bool:
        pinned = self._operation.policy.hashes(distribution.name, distribution.version)
        return not pinned or f"sha256:{distribution.receipt.get('sha256')}" in pinned

    def present(self, name: str, *, inspect: bool) -> Present:
        """A package, with the verifier's verdicts if `inspect` and it isn't known to fit."""
        if name in self._inspected and inspect:
            return self._inspected[name]
        distribution = self.all[name]
        wheel = InstalledWheel(distribution)
        if not inspect or distribution in self.verified:
            return Present(distribution, wheel)
        self._inspected[name] = Present(distribution, wheel, self._verifier.verify_installed(wheel))
        return self._inspected[name]
