"""`rollback`: puts back what the last change replaced, with no index and no cache."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import IO

from packaging.version import Version

from wheelhook.environment import recovery as locking
from wheelhook.environment.changes import Changes
from wheelhook.environment.damage import Damage
from wheelhook.environment.history import (
    SUMMARY,
    History,
    HistoryUpdate,
    Summary,
    fingerprint,
    old_files,
    read_summary,
)
from wheelhook.environment.installation import commit
from wheelhook.environment.installed import Distribution, InstalledWheel, distributions
from wheelhook.environment.placement import Layout, NewFile, with_request
from wheelhook.model.environment import Environment
from wheelhook.model.errors import Cause, InputError, InstallError
from wheelhook.model.explanation import refusal
from wheelhook.model.names import normalise
from wheelhook.model.reports import Change
from wheelhook.model.verdict import refused
from wheelhook.planning.faults import fault, stop_for
from wheelhook.planning.finder import Finder
from wheelhook.planning.operation import Operation
from wheelhook.planning.verifier import Verifier


def history(operation: Operation, environment: Environment) -> tuple[Change, ...]:
    """The changes that can be rolled back, newest first."""
    kept = _history_of(environment)
    with locking.locked(environment, operation.reporter):
        return tuple(_change(entry, read_summary(entry)) for entry in kept.entries())


def rollback(operation: Operation, environment: Environment, *, dry_run: bool) -> Change:
    """Undo the newest change, whole or not at all, and return it."""
    kept = _history_of(environment)
    with locking.locked(environment, operation.reporter):
        entries = kept.entries()
        if not entries:
            raise InstallError(
                f"{environment.data} has no change to roll back. Install the versions by name."
            )
        entry, summary = entries[0], read_summary(entries[0])
        change = _change(entry, summary)
        installed = distributions(environment)
        own = {name: package for name, package in installed.items() if not package.inherited}
        differences = "".join(f"  {line}\n" for line in _changed_since(summary, own))
        if differences:
            raise InstallError(
                "the last change can't be rolled back: its packages have changed since\n"
                f"{differences}Nothing was touched. "
                "Install the versions by name, or mend them with `Session.fix()`."
            )
        layout = Layout(environment)
        files = old_files(entry, summary)
        _readmit(operation, change, files)
        restored = {path: _restored(file) for path, file in files.items()}
        leaving = [package for name, package in own.items() if name in summary.added]
        staying = [package for name, package in own.items() if name not in summary.added]
        changes = Changes(layout, [restored], leaving, staying, {}, operation.reporter)
        changes.unrecorded.update(restored)
        for distribution in staying:
            if distribution.name in summary.requests:
                changes.amend(with_request(distribution, summary.requests[distribution.name]))
        # Another installer may have added a package that needs what is about to go.
        broken = operation.graph(installed).broken_by(change.removed, change.added)
        hint = "Uninstall that first, or install the versions by name."
        faults = [
            fault(dependent.name, "conflict", f"still requires {requirement}", hint)
            for dependent, requirement in broken
            if not dependent.inherited and requirement.allows(installed[requirement.name].version)
        ]
        stop_for(operation, faults, {name: installed[name].version for name in installed})
        if not dry_run:
            commit(changes, layout, operation.reporter, HistoryUpdate(undoes=entry), link=True)
    return change


def _history_of(environment: Environment) -> History:
    kept = History(environment)
    if not kept.is_kept:
        raise InputError(
            f"{environment.data} is no venv, and only a venv keeps a history. Use one."
        )
    return kept


def _change(entry: str, summary: Summary) -> Change:
    # Its time is the file's, which is only ever shown.
    time = datetime.fromtimestamp(os.path.getmtime(f"{entry}/{SUMMARY}"), UTC)
    added = {name: Version(version) for name, version in summary.added.items()}
    removed = {name: Version(version) for name, version in summary.removed.items()}
    return Change(time, added, removed, summary.size)


def _changed_since(summary: Summary, own: Mapping[str, Distribution]) -> Iterator[str]:
    damage = Damage(own.values())
    for name, version in summary.added.items():
        if name not in own:
            yield f"{name} {version} has been removed"
        elif own[name].version != Version(version):
            yield f"{name} is {own[name].version} now, not {version}"
        elif fingerprint(own[name].read("RECORD") or "") != summary.fingerprints[name]:
            yield f"{name} {version} has been installed again"
        else:
            yield from (f"{name} {version}: {line}" for line in damage.of(own[name]))
    for name in sorted(summary.removed.keys() - summary.added.keys()):
        if name in own:
            yield f"{name} {own[name].version} has been installed since"


def _restored(kept: str) -> NewFile:
    size = os.lstat(kept).st_size
    return NewFile("the earlier state", kept, "", size, may_link=True, keeps_mode=True)


def _readmit(operation: Operation, change: Change, files: Mapping[str, str]) -> None:
    """Hold the packages that would come back to the policy and the plugins' rules."""
    folders = {path.rpartition("/")[0] for path in files if path.endswith(".dist-info/METADATA")}
    infos = {normalise(os.path.basename(info).partition("-")[0]): info for info in folders}
    verifier, misfits = Verifier(operation, Finder(operation, sources=[])), []
    for name, version in change.removed.items():
        package = _KeptPackage(name, infos.get(name, ""), version, files)
        operation.policy.readmit(name, version, package.receipt)
        for rejection in verifier.verify_installed(_KeptWheel(package)).rejected[:1]:
            why = refusal([rejection], operation.device)
            if rejection.cause is Cause.FORBIDDEN:
                message = (
                    f"the earlier {name} {version} {why}\nNothing was touched. {rejection.hint}"
                )
                raise refused(message.strip(), name, version, [rejection])
            misfits.append(
                fault(name, rejection.rule, f"{version} {why}", "Install another version by name.")
            )
    stop_for(operation, misfits, change.removed)


class _KeptPackage(Distribution):
    """A package in the history. `kept` says where each file is, by its path in the venv."""

    def __init__(self, name: str, info: str, version: Version, kept: Mapping[str, str]) -> None:
        self.kept = kept
        super().__init__(name, info, version, inherited=False)

    def read(self, filename: str) -> str | None:
        path = self.kept.get(f"{self.info}/{filename}")
        return Path(path).read_text(errors="surrogateescape") if path else None


class _KeptWheel(InstalledWheel):
    """Such a package, as hooks see it."""

    def __init__(self, package: _KeptPackage) -> None:
        super().__init__(package)
        paths = [
            file.path
            for file in package.files or ()
            if os.path.isfile(package.kept.get(file.path, ""))
        ]
        self._kept = {os.path.relpath(path, package.site): package.kept[path] for path in paths}
        self.members = tuple(self._kept)

    def open(self, member: str) -> IO[bytes]:
        return open(self._kept[member], "rb")
