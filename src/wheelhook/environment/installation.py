"""Carries out a plan: unpack and compile in the cache, then one transaction."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Mapping, Sequence
from typing import Self

from wheelhook.disk.durable import flush_file_system
from wheelhook.environment.bytecode import BytecodeSupply
from wheelhook.environment.changes import Changes
from wheelhook.environment.history import History, HistoryUpdate, Summary, fingerprint
from wheelhook.environment.installed import Distribution, all_distributions, nameless
from wheelhook.environment.originals import original_files
from wheelhook.environment.placement import Layout, place, with_request
from wheelhook.environment.transaction import commit
from wheelhook.finder.finder import Finder
from wheelhook.model.environment import Environment
from wheelhook.model.plan import Plan
from wheelhook.model.text import counted
from wheelhook.operation import Operation
from wheelhook.store.filesets import FileSet
from wheelhook.store.wheels import StoredWheel


class Installation:
    """One change to an environment. Wheels may be handed to it while the plan is still forming.

    Every cached file is hashed again if the policy checks hashes. If the change
    `is_undoable`, the files that it replaces are kept in the venv's history.
    """

    def __init__(
        self,
        operation: Operation,
        environment: Environment,
        bytecode: BytecodeSupply | None = None,
        *,
        is_undoable: bool = False,
    ) -> None:
        self._operation, self._environment = operation, environment
        self._is_undoable = is_undoable
        #: Where to look first for the wheel of an installed package, such as in a lock.
        self.finder: Finder | None = None
        self._bytecode = bytecode

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._bytecode:
            self._bytecode.cancel()

    def unpack(self, wheel: StoredWheel) -> None:
        wheel.unpacked(rehash=self._operation.policy.checks_hashes)

    def compile(self, wheel: StoredWheel) -> None:
        """Start compiling the wheel, so that it overlaps with the other downloads."""
        if self._bytecode:
            self._bytecode.start(wheel)

    def commit(
        self, plan: Plan, wheels: Mapping[str, StoredWheel], stranded: Sequence[Distribution] = ()
    ) -> None:
        """Apply the plan atomically. The caller holds the environment's lock.

        The `stranded` packages, which were installed for another Python, are removed too.
        """
        if not (plan.packages or plan.removed or plan._requests or stranded):
            return
        operation, environment = self._operation, self._environment
        layout = Layout(environment)
        for wheel in wheels.values():
            self.unpack(wheel)
            self.compile(wheel)
            self._warn_of_stale_record(wheel)
        bytecode = self._bytecode.finish(wheels) if self._bytecode else {}

        operation.reporter.step("Installing", phase="install")
        going = {*plan.removed, *wheels}
        own = [package for package in all_distributions(environment) if not package.inherited]
        leaving = [package for package in [*own, *nameless(environment)] if package.name in going]
        staying = [package for package in own if package.name not in going]
        placed = (
            place(package, wheels[package.name], bytecode.get(package.name), layout)
            for package in plan.packages
        )
        originals = functools.partial(original_files, operation, layout, self.finder)
        changes = Changes(
            layout, placed, [*leaving, *stranded], staying, originals, operation.reporter
        )
        amended = [package for package in staying if package.name in plan._requests]
        for distribution in amended:
            changes.amend(with_request(distribution, plan._requests[distribution.name]))

        history = History(environment)
        is_kept = self._is_undoable and history.is_kept and bool(plan.packages or plan.removed)
        update = HistoryUpdate()
        if is_kept:
            summary = _summary(plan, changes, layout, amended)
            # What is too large to keep is pruned at once, and isn't worth hashing.
            fits = summary.size <= operation.settings.history_limit
            update = history.new_entry(summary, layout.base, changes.take_out if fits else ())
        is_one_disk = os.stat(operation.store.root).st_dev == os.stat(environment.purelib).st_dev
        link = operation.settings.link_mode == "hardlink" and is_one_disk
        commit(changes, layout, operation.reporter, update, link=link)
        if is_kept:
            self._prune(history)
        sources = [wheel.unpacked() for wheel in wheels.values()]
        self._seal([*sources, *(compiled.files for compiled in bytecode.values())], is_one_disk)

    def _prune(self, history: History) -> None:
        limit = self._operation.settings.history_limit
        with contextlib.suppress(OSError):  # the change is made, and the next one prunes again
            history.prune(limit)
        if limit and not history.entries():
            message = "this change can't be rolled back: history-limit or the disk is too small"
            self._operation.reporter.warn("history", message)

    def _warn_of_stale_record(self, wheel: StoredWheel) -> None:
        facts = wheel.unpacked().facts
        if count := facts["stale_count"]:
            self._operation.reporter.warn(
                "record",
                f"the RECORD in {wheel.file.filename} is wrong about {counted(count, 'file')}, "
                f"such as {facts['stale'][0]}; the wheel's hash is right, "
                "so a true RECORD is written",
            )

    def _seal(self, cached: Sequence[FileSet], is_one_disk: bool) -> None:
        """Mark cached files as sound and on the disk, so the next install need not hash them."""
        # On the environment's own file system, the commit has just flushed them.
        if not is_one_disk and not all(files.sealed for files in cached):
            flush_file_system(self._operation.store.root)
        for files in cached:
            files.seal()


def _summary(
    plan: Plan, changes: Changes, layout: Layout, amended: Sequence[Distribution]
) -> Summary:
    added = {package.name: str(package.version) for package in plan.packages}
    records = {
        file.owner: fingerprint(file.content.decode(errors="surrogateescape"))
        for path, file in changes.files.items()
        if isinstance(file.content, bytes) and path.endswith("/RECORD") and file.owner in added
    }
    return Summary(
        added,
        removed={name: str(version) for name, version in plan.removed.items()},
        fingerprints=records,
        requests={distribution.name: distribution.read("REQUESTED") for distribution in amended},
        amended=sorted(changes.amended),
        size=sum(os.lstat(f"{layout.base}/{path}").st_size for path in changes.take_out),
    )
