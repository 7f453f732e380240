"""Decides which installed packages a plan may keep."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from wheelhook.environment.installed import Distribution, InstalledWheel
from wheelhook.environment.verified import VerifiedPackages
from wheelhook.model.imports import SearchPath
from wheelhook.planning import replacements
from wheelhook.planning.goal import Goal
from wheelhook.planning.learned import Learned
from wheelhook.planning.review import Present
from wheelhook.planning.verifier import Verifier


class InstalledPackages:
    """An environment's packages, each of which is inspected at most once.

    `former` are those that it no longer sees. What was requested of them carries over.
    """

    def __init__(
        self,
        verifier: Verifier,
        installed: Mapping[str, Distribution],
        former: Iterable[Distribution],
        search_path: SearchPath | None,
    ) -> None:
        self.all, self.search_path = installed, search_path
        #: By project, the package whose request and replacements a new one inherits.
        self.predecessors = dict(installed)
        for distribution in former:
            present = installed.get(distribution.name)
            if present is None or present.inherited:
                self.predecessors[distribution.name] = distribution
        self._verifier, self._operation = verifier, verifier.finder.operation
        self.verified = VerifiedPackages(self._operation)
        self._inspected: dict[str, Present] = {}

    def reusable(self, goal: Goal, learned: Learned) -> dict[str, Distribution]:
        """Those that the resolver may choose, in place of a file."""
        settings = self._operation.settings
        overwritten = replacements.to_reinstall(learned.replacements, self.all, settings)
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
